//! Joins the journals of shards.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use super::line::Line;
use super::reader::Lines;
use super::replace::{Replacement, cannot_write, check_apart};
use super::settings::Settings;
use crate::{Error, Result};

/// The most runs of missing records that are listed.
const MAX_GAPS: usize = 1000;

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
    /// Notes the gap before `record`.
    fn reach(&mut self, record: u64) {
        let next = self.records + self.missing + 1;
        if record > next {
            self.missing += record - next;
            self.gaps.extend((self.gaps.len() < MAX_GAPS).then(|| next..=record - 1));
        }
    }
}

/// Writes the lines of `shards` to `output` in the order of the input, holding one line of each in memory.
///
/// If no record is missing, `output` is the journal of the whole input, and a batch without shards can go on with it.
pub fn merge(shards: &[impl AsRef<Path>], output: impl AsRef<Path>) -> Result<Merged> {
    let output = output.as_ref();
    check_apart(output, shards.iter().map(AsRef::as_ref))?;
    if output.is_file() {
        // Only a journal is written over.
        Lines::open(output)?.next()?;
    }
    let mut readers = shards.iter().map(|shard| Lines::open(shard.as_ref())).collect::<Result<Vec<_>>>()?;
    let mut heads = readers.iter_mut().map(Lines::next).collect::<Result<Vec<_>>>()?;
    // Of two lines for one record, a usable one comes first.
    let key = |line: &Line, shard: usize| Reverse((line.origin().record, !line.report.usable, shard));
    let mut order: BinaryHeap<_> =
        heads.iter().zip(0..).filter_map(|(line, shard)| Some(key(line.as_ref()?, shard))).collect();

    let mut new = Replacement::of(output)?;
    let mut out = BufWriter::new(new.file());
    let (mut merged, mut total, mut first, mut last) = (Merged::default(), 0, None::<Settings>, None::<Line>);
    while let Some(Reverse((record, _, shard))) = order.pop() {
        let Some(mut line) = heads[shard].take() else { continue };
        line.edit_origin(|origin| {
            origin.settings = origin.settings.clone().without_shard();
            origin.first_settings = origin.first_settings.take().map(Settings::without_shard);
        });
        check(&line, first.get_or_insert_with(|| line.origin().batch_settings().clone()), last.as_ref())
            .map_err(|fault| readers[shard].refuse(&fault))?;
        total = total.max(line.origin().records.unwrap_or(0));
        if last.as_ref().is_none_or(|last| last.origin().record < record) {
            merged.reach(record);
            merged.records += 1;
            out.write_all(line.bytes()).map_err(|error| cannot_write(output, error))?;
            last = Some(line);
        }
        heads[shard] = readers[shard].next()?;
        order.extend(heads[shard].as_ref().map(|line| key(line, shard)));
    }
    if merged.records == 0 {
        return Err(Error::Input("the shards have no lines; run their batches first".into()));
    }
    merged.reach(total + 1);
    out.flush().map_err(|error| cannot_write(output, error))?;
    drop(out);
    new.finish().map(|_| merged)
}

fn check(line: &Line, first: &Settings, last: Option<&Line>) -> Result<(), String> {
    let (origin, remedy) = (line.origin(), "merge only the shards of one batch");
    match last.map(|last| (last.origin().record.cmp(&origin.record), last)) {
        _ if origin.batch_settings() != first => Err(format!(
            "was made with other settings: {}; {remedy}",
            origin.batch_settings().differences(first).join(", ")
        )),
        Some((std::cmp::Ordering::Greater, _)) => {
            Err("is out of order; name journals as the batches wrote them".into())
        }
        Some((std::cmp::Ordering::Equal, last)) if last.id.get() != line.id.get() => {
            Err(format!("is for record {} of another input; {remedy}", origin.record))
        }
        _ => Ok(()),
    }
}
