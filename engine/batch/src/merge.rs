//! Joins the journals of shards.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;

use super::line::{Line, Provenance};
use super::output::{self, Inputs, Output};
use super::reader::{Lines, revisions_path};
use super::stored_settings::StoredSettings;
use crate::error::{BatchError, Result};

/// The most runs of missing records that are listed.
const MAX_GAPS: usize = 1000;
const ONE_BATCH: &str = "merge only the shards of one batch";

/// What [`merge`] wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The records that have their line.
    pub records: u64,
    /// How many have none. Of an input that was a pipe, only those before the last that has one are known.
    pub missing: u64,
    /// The numbers of those, up to 1,000 runs of them.
    pub gaps: Vec<RangeInclusive<u64>>,
}

impl Merged {
    /// Notes that the records up to `last` have no further line.
    fn pass(&mut self, last: u64) {
        let known = self.records + self.missing;
        if last > known {
            self.missing += last - known;
            self.gaps.extend((self.gaps.len() < MAX_GAPS).then(|| known + 1..=last));
        }
    }
}

/// Writes the lines of `shards` to `output` in the order of the input, holding one line of each in memory.
///
/// If no record is missing, `output` is the journal of the whole input, and a batch without shards can go on with it.
/// Shards of different inputs or settings are refused. So is an `output` that is not an earlier merge of these shards.
pub fn merge(shards: &[impl AsRef<Path>], output: impl AsRef<Path>) -> Result<Merged> {
    let path = output.as_ref();
    let (mut output, old) = Output::over_journal(path, &Inputs::of(shards))?;
    let mut old = old.revised()?;
    let mut old_head = old.next()?;
    let lost = || output::refusal(path, "has answers that these shards lack");
    if old_head.is_none() && output.has_old() {
        return Err(lost());
    }
    let mut readers = shards.iter().map(|shard| Lines::open(shard.as_ref())).collect::<Result<Vec<_>>>()?;
    let mut heads = readers.iter_mut().map(Lines::next).collect::<Result<Vec<_>>>()?;
    // Of two lines for one record, the better comes first.
    let key = |line: &Line, shard: usize| (Reverse(line.origin().record), line.report.worth(), Reverse(shard));
    let mut order: BinaryHeap<_> =
        heads.iter().zip(0..).filter_map(|(line, shard)| Some(key(line.as_ref()?, shard))).collect();

    let mut batch = OneBatch::new(&heads);
    let (mut merged, mut total, mut last) = (Merged::default(), 0, None::<(Line, usize)>);
    while let Some((Reverse(record), _, Reverse(shard))) = order.pop() {
        let Some(mut line) = heads[shard].take() else { continue };
        line.edit_origin(|origin| {
            origin.settings = origin.settings.clone().without_shard();
            origin.first_settings = origin.first_settings.take().map(StoredSettings::without_shard);
            origin.set_files(origin.files(shards[shard].as_ref()), path);
        });
        batch.check(&line, last.as_ref(), shard).map_err(|fault| readers[shard].refuse(&fault))?;
        total = total.max(line.origin().records.unwrap_or(0));
        if last.as_ref().is_none_or(|(last, _)| last.origin().record < record) {
            if old_head.take_if(|old| is_dispensable(old, &line)).is_some() {
                old_head = old.next()?;
            }
            merged.pass(record - 1);
            merged.records += 1;
            output.put(line.bytes())?;
            last = Some((line, shard));
        }
        heads[shard] = readers[shard].next()?;
        order.extend(heads[shard].as_ref().map(|line| key(line, shard)));
    }
    if merged.records == 0 {
        return Err(BatchError::Input("the shards have no lines; run their batches first".into()));
    }
    if let Some(&shard) = batch.unproven.first().filter(|_| batch.whole.is_some()) {
        let name = shards[shard].as_ref().display();
        return Err(BatchError::Input(format!(
            "{name} does not say which input it is a shard of; finish it, and {ONE_BATCH}"
        )));
    }
    if old_head.is_some() {
        return Err(lost());
    }
    merged.pass(total);
    output::remove(&revisions_path(path))?;
    output.finish().map(|_| merged)
}

/// Whether `new` is the line that an earlier merge wrote, or what a redo of its shard has made of that.
fn is_dispensable(old: &Line, new: &Line) -> bool {
    let is_kept = match old.report.whole_answer() {
        Some(answer) => new.report.whole_answer() == Some(answer) || new.report.worth() > old.report.worth(),
        None => true,
    };
    let (old, new) = (old.origin(), new.origin());
    is_kept && (old.record, old.mark()) == (new.record, new.mark()) && old.batch_settings() == new.batch_settings()
}

/// A record, its shard, and the number of records that the input had then.
type Seen = (u64, usize, Option<u64>);

/// What the lines so far were made from.
struct OneBatch {
    settings: Option<StoredSettings>,
    whole: Option<String>,
    /// Where each prompt was first seen. Only kept if a shard does not name its input.
    prompts: Option<HashMap<String, Seen>>,
    /// The journals that could name their input and do not, until they share a record with another.
    unproven: BTreeSet<usize>,
}

impl OneBatch {
    fn new(first_lines: &[Option<Line>]) -> Self {
        let origins = first_lines.iter().zip(0..).filter_map(|(line, shard)| Some((line.as_ref()?.origin(), shard)));
        let unnamed: Vec<_> = origins.filter(|(origin, _)| origin.whole.is_none()).collect();
        let unproven = unnamed.iter().filter(|(origin, _)| origin.run.is_some()).map(|&(_, shard)| shard).collect();
        Self { settings: None, whole: None, prompts: (!unnamed.is_empty()).then(HashMap::new), unproven }
    }

    /// The error goes on from the line's name. `last` is the line that was written last, with its shard.
    fn check(&mut self, line: &Line, last: Option<&(Line, usize)>, shard: usize) -> Result<(), String> {
        let origin = line.origin();
        let Provenance { record, records, input, whole, .. } = origin;
        let settings = self.settings.get_or_insert_with(|| origin.batch_settings().clone());
        if origin.batch_settings() != settings {
            let differences = origin.batch_settings().differences(settings).join(", ");
            return Err(format!("was made with other settings: {differences}; {ONE_BATCH}"));
        }
        if whole.as_ref().is_some_and(|whole| self.whole.get_or_insert_with(|| whole.clone()) != whole) {
            let remedy = "if its input has grown or been mended, first run each shard again";
            return Err(format!("was made from another input than the lines before it; {ONE_BATCH}, and {remedy}"));
        }
        if let Some(prompts) = &mut self.prompts {
            let (first, its_shard, its_records) = *prompts.entry(input.clone()).or_insert((*record, shard, *records));
            if first != *record && its_shard != shard && its_records != *records {
                return Err(format!("repeats record {first}, as the input changed between the shards; {ONE_BATCH}"));
            }
        }
        if let Some((last, its_shard)) = last.filter(|(last, _)| last.origin().record == *record) {
            if !is_same_record(last, line) {
                return Err(format!("is for record {record} of another input; {ONE_BATCH}"));
            }
            self.unproven.retain(|it| ![shard, *its_shard].contains(it));
        }
        Ok(())
    }
}

/// One of them may have been redone, from a mended record or with another template.
fn is_same_record(a: &Line, b: &Line) -> bool {
    let (first, second) = (a.origin(), b.origin());
    let has_same_texts =
        || first.input == second.input || first.text_digests().agree(&second.text_digests()) == Some(true);
    first.run.is_some() && first.run == second.run || a.id.get() == b.id.get() && has_same_texts()
}
