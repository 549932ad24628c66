//! What drafting has learned from the requests so far.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use lru::LruCache;

use super::lookup::SEPARATOR;
use crate::generate::Salt;

/// The weight of the latest guess in an origin's record.
const LEARNING_RATE: f32 = 0.1;
const MAX_FORMATS: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// How much of the latest answers in a format is remembered.
const MAX_ANSWER_BYTES: usize = 8 << 10;

/// Where a guess comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guesser {
    /// The grammar's likely continuation.
    Grammar,
    /// Two earlier answers that agree.
    TwoAnswers,
    OneAnswer,
    /// What was learned from labels.
    Ranker,
    /// The prompt or the reply.
    Text,
    /// The draft model.
    Model,
}

/// The reason for a guess.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub origin: Guesser,
    /// The bytes of the origin that have matched so far, or the draft model's lead in quarters of a logit.
    pub strength: usize,
}

impl Evidence {
    /// Guesses share a record when their strengths have the same number of binary digits.
    fn class(self) -> (Guesser, u32) {
        (self.origin, (usize::BITS - self.strength.leading_zeros()).min(5))
    }

    /// What to expect before anything has been learned.
    fn prior(self) -> f32 {
        let (origin, digits) = self.class();
        let by_strength = match origin {
            Guesser::Grammar => [0.75, 0.85, 0.85, 0.85, 0.85, 0.85],
            Guesser::TwoAnswers => [0.9; 6],
            Guesser::OneAnswer => [0.6; 6],
            Guesser::Ranker => [0.85; 6],
            Guesser::Text => [0.0, 0.35, 0.5, 0.6, 0.7, 0.7],
            Guesser::Model => [0.35, 0.45, 0.55, 0.7, 0.85, 0.97],
        };
        by_strength[digits as usize]
    }
}

pub struct DraftHistory {
    records: HashMap<(Guesser, u32), f32>,
    /// By the digest of a format, its latest answers, each after a [`SEPARATOR`].
    answers: LruCache<(Salt, String), Vec<u8>>,
}

impl Default for DraftHistory {
    fn default() -> Self {
        Self { records: HashMap::new(), answers: LruCache::new(MAX_FORMATS) }
    }
}

impl DraftHistory {
    /// The share of recent guesses like this one that were right.
    pub fn likelihood(&self, evidence: Evidence) -> f32 {
        self.records.get(&evidence.class()).copied().unwrap_or_else(|| evidence.prior())
    }

    pub fn learn(&mut self, evidence: Evidence, right: bool) {
        let record = self.records.entry(evidence.class()).or_insert_with(|| evidence.prior());
        *record += LEARNING_RATE * (f32::from(right) - *record);
    }

    pub fn answers(&self, salt: Salt, format: &str) -> &[u8] {
        self.answers.peek(&(salt, format.into())).map_or(&[], Vec::as_slice)
    }

    pub fn remember(&mut self, salt: Salt, format: String, answer: &[u8]) {
        let answers = self.answers.get_or_insert_mut((salt, format), Vec::new);
        answers.push(SEPARATOR);
        answers.extend(answer);
        answers.drain(..answers.len().saturating_sub(MAX_ANSWER_BYTES));
    }
}
