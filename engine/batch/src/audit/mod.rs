//! Has a random sample of the answers checked, and says how many of all may be wrong.

mod binomial;

use std::fmt;
use std::path::{Path, PathBuf};

use qwen_run_format::pointer::places;
use serde::Serialize;
use serde_json::value::RawValue;

use super::contents::{Contents, Sources, Written};
use super::stored_settings::digest;
use super::{ReviewPage, corrections};
use crate::error::{BatchError, Result};

/// The bounds that further checks are counted for, in percent.
const GOALS: [f64; 9] = [20.0, 10.0, 5.0, 3.0, 2.0, 1.0, 0.5, 0.2, 0.1];

/// A random sample of the records of a batch that have a usable answer, and so would pass without review.
///
/// One journal always gives the same sample, and a larger one begins with it. Once any answer, the model, the prompt or
/// the labels learned from have changed, it gives another.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until a method is called"]
pub struct Audit {
    journal: PathBuf,
    size: usize,
}

/// The records to check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Sample {
    /// As the journal has them, in the order in which they were drawn.
    pub ids: Vec<Box<RawValue>>,
    /// How many records they were drawn from.
    pub passed: u64,
    /// What a user should know, such as that the batch is not finished.
    #[serde(skip)]
    pub warnings: Vec<String>,
    #[serde(skip)]
    records: Vec<u64>,
}

/// What a sample that has been checked says of all. It displays as a sentence or two.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Bound {
    /// The records that passed without review.
    pub passed: u64,
    /// Those that were checked.
    pub checked: u64,
    /// Those of them that were wrong.
    pub wrong: u64,
    /// With 95% confidence, at most this share of those that passed is wrong. It is exact if all were checked.
    pub upper_bound: f64,
    /// A lower such share, and the further checks that would show it if they found no error.
    pub next: Option<(f64, u64)>,
}

impl Audit {
    /// Of `size` records, or of all if there are fewer.
    pub fn new(journal: impl Into<PathBuf>, size: usize) -> Self {
        Self { journal: journal.into(), size }
    }

    /// Where the command writes the page unless it is told: `answers.audit.html` for `answers.jsonl`.
    pub fn default_path(journal: &Path) -> PathBuf {
        journal.with_extension("audit.html")
    }

    /// Draws the records.
    pub fn sample(&self) -> Result<Sample> {
        if self.size == 0 {
            return Err(BatchError::Options("an audit checks at least one record; 59 can show a bound of 5%".into()));
        }
        let (contents, mut seed, mut all) =
            (Contents::open(&Sources::new(self.journal.clone()))?, String::new(), Vec::new());
        contents.each(|entry| {
            let (line, origin) = (&entry.line, entry.line.origin());
            if line.report.usable {
                seed = digest(&(
                    &seed,
                    origin.record,
                    &origin.input,
                    &origin.settings,
                    &origin.learned,
                    &line.report.content,
                ));
                all.push((origin.record, line.id.clone()));
            }
            Ok(())
        })?;
        if all.is_empty() {
            return Err(BatchError::Input(format!(
                "no record of {} passes without review; review them all",
                self.journal.display()
            )));
        }
        let passed = all.len() as u64;
        let (records, ids) = draw(all, &seed, self.size).into_iter().unzip();
        Ok(Sample { ids, passed, warnings: contents.written.warnings, records })
    }

    /// Writes a [`ReviewPage`] that has only the sample.
    pub fn write_page(&self, path: impl AsRef<Path>) -> Result<Written> {
        let mut page = ReviewPage::new(&self.journal);
        page.sample = Some(self.sample()?.records.into_iter().collect());
        page.write(path)
    }

    /// Counts the errors by the files that the page saved, which must have a decision on every record of the sample.
    pub fn bound(&self, corrections: &[PathBuf]) -> Result<Bound> {
        let Sample { mut records, passed, .. } = self.sample()?;
        records.sort_unstable();
        let (sources, mut wrong, mut unchecked) =
            (Sources { corrections: corrections.into(), ..Sources::new(self.journal.clone()) }, 0, Vec::new());
        Contents::open(&sources)?.each(|entry| {
            if records.binary_search(&entry.line.origin().record).is_ok() {
                wrong += u64::from(entry.decision == Some("corrected"));
                unchecked.extend(entry.decision.is_none().then(|| corrections::key(&entry.line.id)));
            }
            Ok(())
        })?;
        if !unchecked.is_empty() {
            let (count, all, ids) = (unchecked.len(), records.len(), places(&unchecked));
            let remedy = "check them on the page and save again. If the journal has changed, so has its sample: write the page again";
            return Err(BatchError::Input(format!(
                "the sample is not complete, as {count} of its {all} records are not checked ({ids}); {remedy}"
            )));
        }
        Ok(Bound::new(passed, records.len() as u64, wrong))
    }
}

/// The first `size` in an order that only `seed` decides.
fn draw<T>(mut all: Vec<(u64, T)>, seed: &str, size: usize) -> Vec<(u64, T)> {
    all.sort_by_cached_key(|(record, _)| digest(&(seed, record)));
    all.truncate(size);
    all
}

impl Bound {
    fn new(passed: u64, checked: u64, wrong: u64) -> Self {
        let upper_bound =
            if checked == passed { wrong as f64 / passed as f64 } else { binomial::upper_bound(wrong, checked) };
        let goal = GOALS.into_iter().map(|it| it / 100.0).find(|&goal| goal < upper_bound);
        let needed = |goal| (checked..passed).find(|&count| binomial::rules_out(goal, wrong, count)).unwrap_or(passed);
        let next = goal
            .filter(|goal| checked < passed && wrong as f64 <= goal * passed as f64)
            .map(|goal| (goal, needed(goal) - checked));
        Self { passed, checked, wrong, upper_bound, next }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self { passed, checked, wrong, upper_bound, .. } = self;
        let found = match wrong {
            0 => "none was wrong".into(),
            1 => "1 was wrong".into(),
            _ => format!("{wrong} were wrong"),
        };
        if checked == passed {
            return write!(f, "Every record that passed without review was checked, {passed} in all, and {found}.");
        }
        let (percent, records) = ((1000.0 * upper_bound).ceil() / 10.0, (upper_bound * passed as f64).floor());
        write!(
            f,
            "Of the {passed} records that passed without review, a random sample of {checked} was checked, and {found}. "
        )?;
        write!(f, "With 95% confidence, no more than {percent}% of all {passed} are wrong, which is at most {records}.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_holds_in_95_of_100_audits_even_where_errors_come_together() {
        const AUDITS: usize = 400;
        for (passed, wrong, size) in [(120, 7, 59), (150, 30, 20), (100, 11, 29)] {
            let holds = |audit: &usize| {
                let sample = draw((1..=passed).map(|it| (it, ())).collect(), &audit.to_string(), size);
                let found = sample.iter().filter(|(record, _)| *record <= wrong).count();
                Bound::new(passed, size as u64, found as u64).upper_bound >= wrong as f64 / passed as f64
            };
            let held = (0..AUDITS).filter(holds).count();
            assert!((AUDITS * 95 / 100..AUDITS).contains(&held), "{held} for {wrong} of {passed}");
        }
    }

    #[test]
    fn the_sentence_rounds_against_the_batch() {
        let bound = Bound::new(1000, 59, 0);
        assert!(bound.to_string().ends_with("no more than 5% of all 1000 are wrong, which is at most 49."), "{bound}");
        assert_eq!(
            [bound.next, Bound::new(70, 59, 0).next, Bound::new(59, 59, 2).next],
            [Some((0.03, 40)), Some((0.03, 11)), None]
        );
    }
}
