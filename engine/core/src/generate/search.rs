//! Compares whole values, where choosing token by token would let the mask decide.
//!
//! A model that wants to write `hot dog` finds `h` likely, and the mask then makes that `hardware`. So the first value
//! is written as usual but held back, and each other token that was allowed on its way is kept as a branch. A branch
//! can only get less likely as it grows, so only one that is still likelier than the best whole value is followed.
//! Where the model wrote what it wanted there is none, and the search costs no step.

use std::collections::HashMap;

use qwen_run_format::constraint::ValueKind;
use qwen_run_kernels::{Candidate, MAX_TOP_K, TokenId};

use super::logprobs::Scored;
use crate::report::Sampling;

/// The mask has overruled the model where it allows less than half of the probability.
const OVERRULED: f32 = -std::f32::consts::LN_2;
/// A model that set out to write a grounded value has some reason to, so null must be this much likelier (as a
/// logarithm) to take its place.
const NULL_HANDICAP: f32 = 3.0;
/// A model that has written so many bytes of a span unhindered has chosen its place in the source. If the mask then ends
/// or respells the span, that is no reason to prefer another place.
const CHOSEN_BYTES: usize = 8;
/// Choices are compared down to a thousandth of the best one's probability, when their probabilities are reported.
const REPORTED_MARGIN: f32 = 6.9;

/// How far a search goes.
pub struct Thoroughness {
    /// The branches at each position.
    pub breadth: usize,
    /// The branches that are followed, each of which costs at least one step.
    jumps: usize,
    /// A longer value is searched in pieces of this many tokens.
    tokens: usize,
}

impl Thoroughness {
    pub fn of(kind: ValueKind) -> Self {
        match kind {
            ValueKind::Listed => Self { breadth: MAX_TOP_K, jumps: 64, tokens: usize::MAX },
            ValueKind::Copied => Self { breadth: 16, jumps: 8, tokens: 64 },
            // Enough to see null among its rivals.
            ValueKind::Literal { .. } => Self { breadth: 4, jumps: 0, tokens: 0 },
        }
    }
}

/// A token that may come next.
pub struct Step<'a> {
    pub scored: Scored,
    pub bytes: &'a [u8],
    /// Its log probability, after the penalties.
    pub score: f32,
}

#[derive(Clone, Default)]
struct Branch {
    tokens: Vec<Scored>,
    /// Without the blanks before the value.
    text: Vec<u8>,
    /// Whether its last token added to the text, as a blank before the value or an end of turn does not.
    has_grown: bool,
    score: f32,
}

/// What the search wants done with its [`Search::tokens`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// The last of them is new.
    Extend,
    /// They replace those that were held.
    Jump,
    /// They are the value.
    Settle,
}

pub struct Search {
    kind: ValueKind,
    /// Whether the search starts before the value, and not inside it.
    is_ahead: bool,
    sampling: Sampling,
    /// The reply's length at the value's start, which keys the draw among values.
    position: usize,
    /// How far below the best value another is still of interest.
    margin: f32,
    current: Branch,
    /// Whether no token has been added to `current` since it was jumped to.
    has_jumped: bool,
    open: Vec<Branch>,
    /// The best score with which each text has been continued.
    continued: HashMap<Vec<u8>, f32>,
    /// Whole values, best first.
    found: Vec<Branch>,
    overruled: bool,
    jumps: usize,
}

impl Search {
    /// `reports` asks for the probabilities of the other values too.
    pub fn new(kind: ValueKind, is_ahead: bool, sampling: Sampling, position: usize, reports: bool) -> Self {
        let margin = sampling.margin().max(if reports { REPORTED_MARGIN } else { 0.0 });
        let (current, has_jumped, open, continued, found, overruled, jumps) = Default::default();
        Self {
            kind,
            is_ahead,
            sampling,
            position,
            margin,
            current,
            has_jumped,
            open,
            continued,
            found,
            overruled,
            jumps,
        }
    }

    pub fn tokens(&self) -> &[Scored] {
        &self.current.tokens
    }

    /// Each whole value that was found, with its log probability.
    pub fn found(&self) -> impl Iterator<Item = (&[u8], f32)> {
        self.found.iter().map(|value| (&value.text[..], value.score))
    }

    /// Takes the tokens that may come next, best first, and the one among them that the sampler chose.
    pub fn expand(&mut self, steps: Vec<Step>, sampled: TokenId, allowed_logprob: f32) -> Move {
        let is_first = self.found.is_empty();
        if allowed_logprob < OVERRULED
            && !std::mem::replace(&mut self.overruled, true)
            && self.kind == ValueKind::Copied
        {
            let start = self.current.text.strip_prefix(b"\"").unwrap_or(&self.current.text);
            if let Some(rest) = start.len().checked_sub(CHOSEN_BYTES) {
                let chosen = &self.current.text[..self.current.text.len() - rest];
                self.open.retain(|branch| branch.text.starts_with(chosen));
            }
        }
        self.jumps += usize::from(std::mem::take(&mut self.has_jumped));
        self.continued.insert(self.current.text.clone(), self.current.score);

        let taken = steps.iter().position(|step| is_first && step.scored.token == sampled).unwrap_or(0);
        let mut branches: Vec<Branch> =
            steps.into_iter().map(|step| self.branch(step, is_first.then_some(sampled))).collect();
        self.current = branches.swap_remove(taken);
        self.open.append(&mut branches);
        if self.is_promising(&self.current) { Move::Extend } else { self.next() }
    }

    fn branch(&self, Step { scored, bytes, score }: Step, sampled: Option<TokenId>) -> Branch {
        let mut branch = self.current.clone();
        let begins = self.is_ahead && branch.text.is_empty();
        branch.text.extend(if begins { bytes.trim_ascii_start() } else { bytes });
        branch.has_grown = branch.text.len() > self.current.text.len();
        let gives_up = begins && branch.text.starts_with(b"n") && sampled != Some(scored.token);
        branch.score += score - if gives_up && self.kind == ValueKind::Copied { NULL_HANDICAP } else { 0.0 };
        branch.tokens.push(scored);
        branch
    }

    /// Whether the held tokens are too many to go on with.
    pub fn is_full(&self) -> bool {
        self.current.tokens.len() >= Thoroughness::of(self.kind).tokens
    }

    /// The held tokens are a whole value.
    pub fn finish(&mut self) -> Move {
        if self.kind == ValueKind::Copied && !self.overruled {
            return Move::Settle;
        }
        let value = std::mem::take(&mut self.current);
        if !self.found.iter().any(|other| other.text == value.text && other.score >= value.score) {
            self.found.retain(|other| other.text != value.text);
            self.found.insert(self.found.partition_point(|other| other.score >= value.score), value);
        }
        self.next()
    }

    /// The held tokens cannot go on. They stand if there is no whole value yet.
    pub fn cut(&mut self) -> Move {
        if self.found.is_empty() { Move::Settle } else { self.next() }
    }

    /// Whether a branch may still lead to a value of interest, and is not a worse spelling of one that was followed.
    fn is_promising(&self, branch: &Branch) -> bool {
        let is_known = branch.has_grown && self.continued.get(&branch.text).is_some_and(|&score| score >= branch.score);
        self.found.first().is_none_or(|best| branch.score > best.score - self.margin && !is_known)
    }

    fn next(&mut self) -> Move {
        let mut open = std::mem::take(&mut self.open);
        open.retain(|branch| self.jumps < Thoroughness::of(self.kind).jumps && self.is_promising(branch));
        let best = (0..open.len()).max_by(|&a, &b| open[a].score.total_cmp(&open[b].score).then(b.cmp(&a)));
        if let Some(best) = best {
            (self.current, self.has_jumped) = (open.remove(best), true);
            self.open = open;
            return Move::Jump;
        }
        let floor = self.found[0].score - self.sampling.margin();
        let rivals = (0..).zip(&self.found).filter(|(_, value)| value.score >= floor);
        let rivals: Vec<_> =
            rivals.map(|(index, value)| Candidate { token: TokenId(index), logit: value.score }).collect();
        let chosen = self.sampling.choose(&rivals, self.position).map_or(0, TokenId::index);
        self.current = self.found[chosen].clone();
        Move::Settle
    }
}
