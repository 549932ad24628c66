//! All that a study keeps.

use std::fmt;
use std::sync::Arc;

use qwen_run_format::FormatError;
use rustc_hash::FxHashMap;

use crate::blend::Blend;
use crate::candidates::Candidates;
use crate::features::Vocabulary;
use crate::field::Field;
use crate::label::{Label, Record};
use crate::neighbours::Neighbours;
use crate::ranker::Ranker;
use crate::tokens::{Key, Tokens};
use crate::{Guess, Lesson, Task};

/// The most labels that a prompt is shown, and the most bytes of their texts together with its own.
const EXAMPLES: (usize, usize) = (4, 10_000);

/// What was learned from some labels. Clones are cheap.
#[derive(Clone)]
pub struct Learned(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub knowledge: Knowledge,
    /// By judge and field.
    pub verdicts: Vec<Vec<Verdict>>,
    pub lesson: Lesson,
}

/// How one field is decided.
pub(crate) struct Verdict {
    pub blend: Blend,
    pub is_used: bool,
}

/// What needs no answers of the model.
///
/// The labels are dealt into folds. A *judge* is the index of a fold, for what was fitted without that fold, or their
/// count, for what was fitted on all.
pub(crate) struct Knowledge {
    pub task: Task,
    pub labels: Vec<Label>,
    /// Of each label.
    pub folds: Vec<usize>,
    pub label_of: FxHashMap<Key, usize>,
    pub fields: Vec<Field>,
    /// By field and value, the labels that have it.
    pub values: Vec<FxHashMap<Key, Vec<usize>>>,
    pub vocabulary: Vocabulary,
    /// By judge and field.
    pub rankers: Vec<Vec<Ranker>>,
    pub neighbours: Neighbours,
}

impl Knowledge {
    /// The one that has not seen the record's label.
    pub fn judge(&self, record: &Record) -> usize {
        self.label_of.get(&record.key()).map_or(self.rankers.len() - 1, |&label| self.folds[label])
    }

    /// The candidates that are a field's value in some label, each with those labels.
    pub fn known<'a>(&'a self, field: usize, tokens: &Tokens) -> Vec<(u32, &'a [usize])> {
        let mut known = Vec::new();
        let candidates = Candidates { tokens, field: &self.fields[field] };
        candidates.each_key(|index, key| {
            known.extend(self.values[field].get(&key).map(|labels| (index as u32, &labels[..])))
        });
        known
    }

    /// Those of them that a judge has from another label than `own`.
    pub fn known_to(&self, known: &[(u32, &[usize])], judge: usize, own: Option<usize>) -> Vec<u32> {
        let counts = |label: &usize| self.folds[*label] != judge && Some(*label) != own;
        known.iter().filter(|(_, labels)| labels.iter().any(counts)).map(|it| it.0).collect()
    }

    /// The labels to show before a record, the nearest last.
    pub fn examples(&self, tokens: &Tokens, judge: usize) -> Vec<&Label> {
        let mut bytes: usize = tokens.texts.iter().map(|(_, text)| text.len()).sum();
        let nearest =
            self.neighbours.nearest(tokens).into_iter().filter(|&it| self.folds[it] != judge).take(EXAMPLES.0);
        let fits = |label: &&Label| {
            bytes += label.record.bytes();
            bytes <= EXAMPLES.1
        };
        let mut examples: Vec<_> = nearest.map(|it| &self.labels[it]).take_while(fits).collect();
        examples.reverse();
        examples
    }
}

impl Learned {
    /// What it has learned, and how much that helps.
    pub fn lesson(&self) -> &Lesson {
        &self.0.lesson
    }

    /// What it was learned for.
    #[doc(hidden)]
    pub fn task(&self) -> &Task {
        &self.0.knowledge.task
    }

    /// Fails for a record that is empty or too long to ground in.
    #[doc(hidden)]
    pub fn guess(&self, record: &Record) -> Result<Guess, FormatError> {
        Guess::new(self.clone(), record)
    }
}

impl fmt::Debug for Learned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lesson().fmt(f)
    }
}
