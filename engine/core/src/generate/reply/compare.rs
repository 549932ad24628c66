//! Holds a label or a span of the source back while the [`Search`] compares whole values.

use qwen_run_format::constraint::{OpenValue, ValueKind};
use qwen_run_kernels::{Candidate, TokenId};

use super::{Decoding, Held, Hold, Reply};
use crate::error::Result;
use crate::generate::guide::Next;
use crate::generate::logprobs::Distribution;
use crate::generate::search::{Move, Search, Step, Thoroughness};
use crate::report::Finish;

/// A span that the model finds less likely than this (as a logarithm) may not be what it meant.
const UNLIKELY: f32 = -3.0;

impl Reply {
    /// `clashes` says that the model wants a token which the mask refuses.
    pub(super) fn compare(
        &mut self,
        value: OpenValue,
        sampled: TokenId,
        candidates: &[Candidate],
        distribution: &Distribution,
        clashes: bool,
    ) -> Result<()> {
        let (mut search, clashed, mark) = match self.hold.take() {
            Some(Hold { held: Held::Compared { search, clashed }, mark, .. }) => (search, clashed || clashes, mark),
            _ => {
                let (mark, Decoding { answer, compares_choices, .. }) = (self.mark(), self.decoding);
                let search =
                    Search::new(value.kind, value.is_ahead(mark.text), answer, mark.guide.tokens, compares_choices);
                (Box::new(search), clashes, mark)
            }
        };
        let steps = self.steps(value, sampled, candidates, distribution);
        let mut next = search.expand(steps, sampled, distribution.allowed_logprob());
        while next != Move::Settle {
            if next == Move::Jump {
                self.rewind(&mark)?;
            }
            let new = if next == Move::Jump { 0 } else { search.tokens().len() - 1 };
            search.tokens()[new..].iter().try_for_each(|scored| self.advance(scored.token).map(drop))?;
            next = match self.guide.next() {
                next if next == Next::Done(Finish::Stop) || self.guide.open_value() != Some(value) => search.finish(),
                next if matches!(next, Next::Done(_)) || search.is_full() => search.cut(),
                _ => {
                    self.hold = Some(Hold { value, mark, held: Held::Compared { search, clashed } });
                    return Ok(());
                }
            };
        }
        self.rewind(&mark)?;
        if self.decoding.compares_choices {
            let start = self.guide.answer_text();
            self.transcript.choices = search.found().map(|(rest, score)| ([start, rest].concat(), score)).collect();
        }
        let is_suspect =
            search.found().next().is_some_and(|(text, score)| score < UNLIKELY && !text.starts_with(b"null"));
        if value.kind == ValueKind::Copied && clashed && is_suspect {
            self.step_aside(value, mark, search.tokens().to_vec(), 0.0);
            return Ok(());
        }
        self.write_all(search.tokens())
    }

    /// The tokens by which a value may go on, best first. A forced one is no candidate.
    fn steps(
        &self,
        value: OpenValue,
        sampled: TokenId,
        candidates: &[Candidate],
        distribution: &Distribution,
    ) -> Vec<Step<'_>> {
        let step = |token, score: Option<f32>| {
            let scored = distribution.score(token);
            let bytes = if self.vocabulary.ends_turn(token) { &[] } else { self.vocabulary.tokenizer.bytes(token) };
            Step { score: score.unwrap_or(scored.logprob()), scored, bytes }
        };
        if candidates.is_empty() {
            return vec![step(sampled, None)];
        }
        let breadth = Thoroughness::of(value.kind).breadth;
        let kept = candidates.iter().enumerate().filter(|(rank, it)| *rank < breadth || it.token == sampled);
        let kept = kept.filter(|(_, it)| !self.vocabulary.opens_part(it.token));
        kept.map(|(_, it)| step(it.token, Some(distribution.logprob(it.logit)))).collect()
    }
}
