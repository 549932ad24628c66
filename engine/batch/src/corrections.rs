//! The file that a review page saves: one JSON object a line, with a record's `id` and its right `answer`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use qwen_run_documents as documents;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::identity::Digests;
use super::input::fields::as_typed;
use super::line::Line;
use super::reader::MAX_LINE_BYTES;
use crate::error::{BatchError, Result};

/// A person's word on one record.
pub struct Correction {
    id: String,
    pub answer: Box<RawValue>,
    pub value: Value,
    review: Review,
    /// From 1, counting on through all files.
    pub line: usize,
}

/// What a review page adds. A file that is written by hand needs none of it.
#[derive(Default, Deserialize)]
struct Review {
    record: Option<u64>,
    decision: Option<String>,
    /// The [mark](super::line::Provenance::mark) of the record's line.
    run: Option<String>,
    /// Of the record's texts, which the correction itself has unless the journal had none.
    #[serde(default)]
    digests: Digests,
}

/// A record, as far as a correction can name it.
pub struct Subject {
    pub record: u64,
    pub digests: Digests,
    /// Those that a page may have saved for it.
    pub marks: Vec<String>,
    /// Whether a page that saved no marks can have shown it.
    pub may_be_unmarked: bool,
}

impl Subject {
    pub fn of(line: &Line) -> Self {
        let origin = line.origin();
        let marks = vec![origin.mark().into()];
        Self { record: origin.record, digests: origin.text_digests(), marks, may_be_unmarked: origin.run.is_none() }
    }
}

impl Correction {
    fn parse(text: &str, line: usize) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Saved {
            id: Box<RawValue>,
            answer: Box<RawValue>,
            #[serde(default)]
            review: Review,
        }
        let text = qwen_run_core::wire::json::mend_surrogates(text);
        let members: Map<String, Value> = serde_json::from_str(&text)?;
        let Saved { id, answer, review } = serde_json::from_str(&text)?;
        let review = Review { digests: Digests::of(&members).or(&review.digests), ..review };
        Ok(Self { id: key(&id), value: serde_json::from_str(answer.get())?, answer, review, line })
    }

    /// Whether a page saved it with nothing but its record's id and number, as the first pages did for want of texts.
    pub fn is_unmarked(&self) -> bool {
        self.review.decision.is_some() && self.review.run.is_none() && self.review.digests.is_empty()
    }

    pub fn says_accepted(&self) -> bool {
        self.review.decision.as_deref() == Some("accepted")
    }

    pub fn has_texts_of(&self, subject: &Subject) -> bool {
        self.review.digests.agree(&subject.digests) == Some(true)
    }

    /// `subject` has its id. Texts decide where both have them, and otherwise the run that answered the record.
    fn fits(&self, subject: &Subject) -> bool {
        let Review { record, decision, run, digests } = &self.review;
        digests.agree(&subject.digests).unwrap_or_else(|| {
            let is_of_batch = match (run, decision) {
                (Some(run), _) => subject.marks.contains(run),
                (None, Some(_)) => subject.may_be_unmarked && (digests.is_empty() || *digests == subject.digests),
                (None, None) => true,
            };
            is_of_batch && record.is_none_or(|number| number == subject.record)
        })
    }
}

#[derive(Default)]
pub struct Corrections {
    pub name: String,
    /// Each file's name, after the count of the lines before it.
    files: Vec<(usize, String)>,
    all: Vec<Correction>,
    by_id: HashMap<String, Last>,
}

/// The indexes of an id's last corrections.
#[derive(Default)]
struct Last {
    by_record: HashMap<Option<u64>, usize>,
    by_texts: HashMap<Digests, usize>,
    of_all: usize,
}

impl Corrections {
    /// Reads files as if they had been joined.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let (mut corrections, mut line) = (Self::default(), 0);
        for path in paths.iter().map(AsRef::as_ref) {
            let unreadable = |error| BatchError::Input(format!("cannot read {}: {error}", path.display()));
            let mut file = BufReader::new(documents::decoded(File::open(path).map_err(unreadable)?, None));
            corrections.files.push((line, path.display().to_string()));
            let mut whole = String::new();
            while file.by_ref().take(MAX_LINE_BYTES).read_line(&mut whole).map_err(unreadable)? > 0 {
                line += 1;
                let text = whole.trim_start_matches('\u{feff}').trim();
                if !text.is_empty() {
                    let wrong = |error| format!("is no correction ({error}); it needs an id and an answer");
                    let parsed =
                        Correction::parse(text, line).map_err(|error| corrections.refuse(line, &wrong(error)))?;
                    corrections.add(parsed);
                }
                whole.clear();
            }
        }
        corrections.name = corrections.files.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(" or ");
        Ok(corrections)
    }

    fn add(&mut self, correction: Correction) {
        let (last, index) = (self.by_id.entry(correction.id.clone()).or_default(), self.all.len());
        last.by_record.insert(correction.review.record, index);
        last.by_texts.insert(correction.review.digests.clone(), index);
        last.of_all = index;
        self.all.push(correction);
    }

    pub fn refuse(&self, line: usize, fault: &str) -> BatchError {
        let (before, name) = self.files.iter().rfind(|(before, _)| *before < line).cloned().unwrap_or_default();
        BatchError::Input(format!("line {} of {name} {fault}", line - before))
    }

    pub fn has(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// The right answer to a record, when the records that follow are not known. Lines that fit none do no harm.
    pub fn label(&self, id: &str, subject: &Subject) -> Option<&Correction> {
        let last = self.by_id.get(id)?;
        let fitting = |index: Option<&usize>| index.map(|&index| &self.all[index]).filter(|it| it.fits(subject));
        let own = [Some(subject.record), None].into_iter().filter_map(|record| fitting(last.by_record.get(&record)));
        own.max_by_key(|it| it.line)
            .or_else(|| fitting(last.by_texts.get(&subject.digests)))
            .or_else(|| fitting(Some(&last.of_all)))
    }

    /// Gives each correction to exactly one record, by number. Files of several sittings may be joined, so the last counts.
    ///
    /// `subjects` has the records of `journal` by id, in order.
    pub fn assign(&self, subjects: &HashMap<String, Vec<Subject>>, journal: &Path) -> Result<HashMap<u64, usize>> {
        let mut by_texts = HashMap::<_, Vec<_>>::new();
        for (id, subjects) in subjects {
            subjects.iter().for_each(|it| by_texts.entry((id, &it.digests)).or_default().push(it));
        }
        let assign = |(correction, index): (&Correction, usize)| {
            let Correction { id, review, line, .. } = correction;
            let of_id = subjects.get(id).map_or(&[][..], Vec::as_slice);
            let own = review.record.and_then(|record| of_id.binary_search_by_key(&record, |it| it.record).ok());
            let others = by_texts.get(&(id, &review.digests)).filter(|_| !review.digests.is_empty());
            let fitting: Vec<_> = match (own.map(|at| &of_id[at]).filter(|own| correction.fits(own)), others) {
                (Some(own), _) => vec![own],
                (None, Some(others)) => others.iter().copied().filter(|it| correction.fits(it)).take(2).collect(),
                (None, None) => of_id.iter().filter(|it| correction.fits(it)).take(2).collect(),
            };
            match fitting[..] {
                [subject] => Ok((subject.record, index)),
                [first, second] => Err(self.refuse(*line, &ambiguous(first.record, second.record))),
                _ => {
                    let remedy = "use the corrections that its own review page saved";
                    let journal = journal.display();
                    Err(self.refuse(*line, &format!("is for a record or a text that {journal} lacks; {remedy}")))
                }
            }
        };
        self.all.iter().zip(0..).map(assign).collect()
    }

    pub fn get(&self, index: usize) -> &Correction {
        &self.all[index]
    }
}

/// What to say of a line that fits two records.
pub fn ambiguous(first: u64, second: u64) -> String {
    format!(
        "fits records {first} and {second}, which have one id; say which, as in \"review\": {{\"record\": {first}}}"
    )
}

/// An id as a table shows it, so that `7` is `"7"`.
pub fn key(id: &RawValue) -> String {
    match as_typed(id) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
