//! Counts how the records of a batch came out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use qwen_run_core::{Finish, Lesson, Status};
use qwen_run_format::{Doubt, DoubtKind};
use serde_json::json;

use super::BatchBuilder;
use super::expected::Expected;
use super::line::Report;
use super::score::{Score, Scorer};

/// How far a batch has come, over this run and all earlier ones.
///
/// It displays as `5 of 8 records: 4 valid, 1 error`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// How many records have their line.
    pub done: u64,
    /// How many of those have a usable answer.
    pub usable: u64,
    /// How many records there are. It is not known for a pipe.
    pub total: Option<u64>,
    /// Whether the run was cancelled.
    pub cancelled: bool,
    /// For each kind of doubt, how many records have one, and the first of those doubts.
    pub doubts: BTreeMap<DoubtKind, (u64, Doubt)>,
    /// What the batch has learned, if it was given labels.
    pub lesson: Option<Lesson>,
    counts: BTreeMap<Tally, u64>,
    scorer: Option<Scorer>,
}

impl Summary {
    pub(super) fn new(total: Option<u64>, plan: &BatchBuilder) -> Self {
        let is_scored = !plan.settings.expect.is_empty() || plan.settings.expect_corrections.is_some();
        let scorer = is_scored.then(|| Scorer::new(plan.answers_are_json()));
        Self {
            done: 0,
            usable: 0,
            total,
            cancelled: false,
            doubts: BTreeMap::new(),
            lesson: None,
            counts: BTreeMap::new(),
            scorer,
        }
    }

    pub(super) fn add(&mut self, report: &Report, expected: Option<&Expected>) {
        self.done += 1;
        self.usable += u64::from(report.usable);
        *self.counts.entry(Tally::of(report)).or_default() += 1;
        let mut kinds = BTreeSet::new();
        for doubt in report.doubts.iter().filter(|doubt| kinds.insert(doubt.kind)) {
            self.doubts.entry(doubt.kind).or_insert_with(|| (0, doubt.clone())).0 += 1;
        }
        if let Some(scorer) = &mut self.scorer {
            scorer.add(report, expected);
        }
    }

    /// How right the answers are, for a batch with [`BatchBuilder::expect`].
    pub fn score(&self) -> Option<Score> {
        self.scorer.as_ref().map(Scorer::score)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { done, total, counts, .. } = self;
        let of_total = total.filter(|total| total != done).map_or_else(String::new, |total| format!(" of {total}"));
        write!(f, "{done}{of_total} {}", if total.unwrap_or(*done) == 1 { "record" } else { "records" })?;
        let separators = [": "].into_iter().chain(std::iter::repeat(", "));
        counts.iter().zip(separators).try_for_each(|((tally, count), before)| write!(f, "{before}{count} {tally}"))
    }
}

/// How one record came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tally {
    /// Free text, which has no status.
    Answered,
    /// Free text that reached the token limit.
    Cut,
    Judged(Status),
    Error,
}

impl Tally {
    pub fn of(report: &Report) -> Self {
        match (&report.error, report.status, report.finish) {
            (Some(_), ..) => Self::Error,
            (_, Some(status), _) => Self::Judged(status),
            (.., Some(Finish::Length)) => Self::Cut,
            _ => Self::Answered,
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered => f.write_str("answered"),
            Self::Cut => f.write_str("cut at the token limit"),
            Self::Judged(status) => f.write_str(json!(status).as_str().unwrap_or_default()),
            Self::Error => f.write_str("error"),
        }
    }
}
