//! A reply as it grows. Each token that the sampler chooses is written, or held until its value is whole: while labels and
//! spans are [compared](compare), or while the model [spells](spell) a date or a number.

mod compare;
mod spell;
mod written;

use std::sync::Arc;

use qwen_run_format::constraint::{Clash, OpenValue, Region, ValueKind};
use qwen_run_format::doubt::quoted;
use qwen_run_format::{Doubt, DoubtKind};
use qwen_run_kernels::{Candidate, TokenId};

pub use self::spell::Basis;
use self::spell::{Aside, WANTED_NULL};
use super::draft::Drafter;
use super::guide::{Checkpoint, Guide, Next, Scoring};
use super::logprobs::{self, Distribution, Scored};
use super::loops::{Context, LoopCheck};
use super::penalties::{Penalized, Tally};
use super::search::{Search, Thoroughness};
use super::transcript::Transcript;
use super::vocabulary::{Vocabulary, allows};
use crate::error::Result;
use crate::report::{Finish, Part, Sampling};

/// How much likelier (as a logarithm) the model's wish must be than what the source offers, to be heard out.
const GROUNDED_LEAD: f32 = 1.4;

/// How a reply is written.
#[derive(Clone, Copy)]
pub struct Decoding {
    /// For the thought.
    pub thought: Sampling,
    /// For all else.
    pub answer: Sampling,
    pub shortcuts: bool,
    pub loop_check: bool,
    /// Whether the probability of each choice is wanted.
    pub compares_choices: bool,
}

/// All that is needed to take back the tokens held since a point.
struct Mark {
    guide: Checkpoint,
    tokens: usize,
    /// The length of the text under the constraint.
    text: usize,
    drafter: (usize, usize),
}

/// A value whose tokens can still be taken back.
struct Hold {
    value: OpenValue,
    mark: Mark,
    held: Held,
}

enum Held {
    Compared {
        search: Box<Search>,
        /// Whether the model has wanted a token that the mask refused.
        clashed: bool,
    },
    Followed {
        tokens: Vec<Scored>,
        /// The log probability of null in place of the value, if the mask allows that.
        null: Option<f32>,
    },
    Aside(Aside),
}

pub struct Reply {
    pub decoding: Decoding,
    pub vocabulary: Arc<Vocabulary>,
    pub guide: Guide,
    pub drafter: Drafter,
    pub transcript: Transcript,
    /// The prompt and the reply, with the tokens that are held.
    pub tokens: Vec<TokenId>,
    prompt_tokens: usize,
    pub finish: Option<Finish>,
    basis: Option<Basis>,
    hold: Option<Hold>,
    /// The latest value that is no longer held, although it may still be open.
    released: Option<OpenValue>,
    loops: Option<LoopCheck>,
    tally: Tally,
}

impl Reply {
    pub fn new(
        prompt: Vec<TokenId>,
        decoding: Decoding,
        vocabulary: Arc<Vocabulary>,
        guide: Guide,
        transcript: Transcript,
        basis: Option<Basis>,
    ) -> Self {
        let text = prompt.iter().flat_map(|&token| vocabulary.tokenizer.bytes(token)).copied().collect();
        let (drafter, loops) = (Drafter::new(text), decoding.loop_check.then(LoopCheck::new));
        let (prompt_tokens, (finish, hold, released, tally)) = (prompt.len(), Default::default());
        Self {
            decoding,
            vocabulary,
            guide,
            drafter,
            transcript,
            tokens: prompt,
            prompt_tokens,
            finish,
            basis,
            hold,
            released,
            loops,
            tally,
        }
    }

    /// How many of the tokens can no longer be taken back.
    pub fn settled(&self) -> usize {
        self.hold.as_ref().map_or(self.tokens.len(), |hold| hold.mark.tokens)
    }

    /// How the next token is drawn.
    pub fn sampling(&self) -> Sampling {
        match self.guide.checkpoint() {
            at if at.is_aside => Sampling { temperature: 0.0, ..self.decoding.answer },
            at if at.is_thinking() => self.decoding.thought,
            _ => self.decoding.answer,
        }
    }

    /// The tokens that are penalized after the first `drafted` of the draft.
    pub fn penalized(&mut self, drafted: usize) -> Penalized {
        let (sampling, (settled, held)) = (self.sampling(), self.tokens.split_at(self.settled()));
        self.tally.at(&sampling, &settled[self.prompt_tokens..], [held, &self.drafter.tokens[..drafted]])
    }

    /// How many of the best allowed tokens [`Self::accept`] needs.
    pub fn candidates(&self) -> usize {
        self.sampling()
            .candidates()
            .max(self.guide.open_value().map_or(0, |value| Thoroughness::of(value.kind).breadth))
    }

    /// Takes the sampler's choice among `candidates`. `distribution` is there if the guide needs a survey.
    pub fn accept(
        &mut self,
        sampled: TokenId,
        candidates: &[Candidate],
        distribution: Option<&Distribution>,
    ) -> Result<()> {
        let Some(distribution) = distribution.filter(|_| !self.vocabulary.opens_part(sampled)) else {
            return self.write(sampled, distribution.map(|it| it.score(sampled)).as_ref());
        };
        if self.guide.checkpoint().is_aside {
            return self.listen_to(sampled, distribution);
        }
        let (wish, vocabulary) = (distribution.wish(), self.vocabulary.clone());
        let wanted = wish
            .map(|(token, _)| if allows(&vocabulary.text, token) { vocabulary.tokenizer.bytes(token) } else { &[] });
        let clash = wanted.and_then(|bytes| self.guide.constraint()?.clash(bytes));
        let value = self.guide.open_value();
        if clash == Some(Clash::Null) {
            self.doubt(DoubtKind::Missing, WANTED_NULL.into());
            self.released = value;
        }
        match value.filter(|_| value != self.released) {
            Some(value @ OpenValue { kind: ValueKind::Literal { grounded }, .. }) => {
                let lead = if grounded { GROUNDED_LEAD } else { 0.0 };
                let wish =
                    wish.filter(|&(_, logprob)| clash.is_some() && logprob > distribution.allowed_logprob() + lead);
                let is_null = |it: &&Candidate| vocabulary.tokenizer.bytes(it.token).trim_ascii_start() == b"null";
                let null = candidates.iter().find(is_null).map(|it| distribution.logprob(it.logit));
                self.follow(value, distribution.score(sampled), wish, null)
            }
            Some(value) => self.compare(value, sampled, candidates, distribution, clash.is_some()),
            None => {
                if clash.is_some() && self.guide.constraint().is_some_and(|constraint| constraint.is_in_free_string()) {
                    let wanted = quoted(&String::from_utf8_lossy(wanted.unwrap_or_default()));
                    let reason =
                        format!("the model wanted to go on with {wanted}, which the schema forbids; loosen its limits");
                    self.doubt(DoubtKind::Forced, reason);
                }
                self.write(sampled, Some(&distribution.score(sampled)))
            }
        }
    }

    /// Writes the tokens that the model has no say in, to be read in the next step, and notices the reply's end.
    pub fn take_forced(&mut self) -> Result<()> {
        while self.finish.is_none() {
            match self.guide.next() {
                Next::Forced(token) if self.decoding.shortcuts && !self.guide.needs_survey() => {
                    self.write(token, None)?
                }
                Next::Forced(_) | Next::Free => break,
                Next::Done(finish) => self.finish = Some(finish),
            }
        }
        Ok(())
    }

    /// Drops what is still held, and gives the transcript the loops that were found.
    pub fn conclude(&mut self) -> Result<()> {
        if let Some(Hold { mark, .. }) = self.hold.take() {
            self.rewind(&mark)?;
        }
        if self.finish == Some(Finish::Length) {
            self.check_loops(LoopCheck::cut_short);
        }
        self.transcript.loops = self.loops.take().map_or_else(Vec::new, |loops| loops.found);
        Ok(())
    }

    /// Notes a doubt about the value that is being written, unless it has one.
    fn doubt(&mut self, kind: DoubtKind, reason: String) {
        let pointer = self.guide.constraint().map(|constraint| constraint.pointer()).unwrap_or_default();
        if self.transcript.doubts.last().is_none_or(|last| last.pointer != pointer) {
            self.transcript.doubts.push(Doubt::new(kind, pointer, reason));
        }
    }

    fn mark(&self) -> Mark {
        let (guide, text) = (self.guide.checkpoint(), self.guide.constrained_text().len());
        Mark { guide, tokens: self.tokens.len(), text, drafter: self.drafter.mark() }
    }

    /// Adds a token in a way that [`Self::rewind`] can undo.
    fn advance(&mut self, token: TokenId) -> Result<Option<Part>> {
        let Some(part) = self.guide.push(token)? else { return Ok(None) };
        self.drafter.push(part, self.vocabulary.tokenizer.bytes(token));
        self.tokens.push(token);
        Ok(Some(part))
    }

    fn rewind(&mut self, mark: &Mark) -> Result<()> {
        self.tokens.truncate(mark.tokens);
        self.drafter.rewind(mark.drafter);
        self.guide.restore(mark.guide)
    }

    /// Adds tokens for good, as far as the limits allow.
    fn write_all(&mut self, tokens: &[Scored]) -> Result<()> {
        for scored in tokens {
            if self.finish.is_none() && !matches!(self.guide.next(), Next::Done(_)) {
                self.write(scored.token, Some(scored))?;
            }
        }
        Ok(())
    }

    /// Adds tokens that the mask does not allow, and tells it of `bytes` in their place.
    fn write_instead(&mut self, tokens: &[Scored], bytes: &[u8]) -> Result<()> {
        let ids: Vec<_> = tokens.iter().map(|scored| scored.token).collect();
        if !self.guide.push_instead(&ids, bytes)? {
            self.finish = Some(Finish::Length);
            return Ok(());
        }
        for scored in tokens {
            self.drafter.push(Part::Answer, self.vocabulary.tokenizer.bytes(scored.token));
            self.transcribe(scored.token, Part::Answer, Some(scored));
        }
        self.tokens.extend(ids);
        Ok(())
    }

    fn transcribe(&mut self, token: TokenId, part: Part, scored: Option<&Scored>) {
        let bytes = self.vocabulary.tokenizer.bytes(token);
        let is_scored = match self.guide.scoring {
            Scoring::Values => false,
            Scoring::Answer => part == Part::Answer,
            Scoring::Everything => true,
        };
        self.transcript.hold(self.guide.checkpoint().held);
        self.transcript.push(part, bytes, is_scored.then(|| logprobs::describe(token, bytes, part, scored)));
    }

    /// Adds a token for good.
    fn write(&mut self, token: TokenId, scored: Option<&Scored>) -> Result<()> {
        let region = self.check_loops(|loops, context| {
            let bytes = context.tokenizer.bytes(token);
            let region = context.guide.constraint().map_or(Region::Text, |constraint| constraint.region(bytes));
            loops.before(token, context);
            region
        });
        let Some(part) = self.advance(token)? else { return Ok(()) };
        self.transcribe(token, part, scored);

        // Free text may repeat itself as it likes.
        let is_checked = part != Part::Answer || self.guide.constraint().is_some();
        let region = region.filter(|_| is_checked);
        let is_loop = region.and_then(|region| self.check_loops(|loops, it| loops.after(token, part, region, it)));
        match is_loop {
            _ if self.transcript.is_stopped() => self.finish = Some(Finish::Stop),
            Some(true) if part == Part::Thinking => self.guide.end_thought(),
            Some(true) => self.finish = Some(Finish::Loop),
            _ => {}
        }
        Ok(())
    }

    fn check_loops<T>(&mut self, check: impl FnOnce(&mut LoopCheck, Context) -> T) -> Option<T> {
        let context =
            Context { guide: &mut self.guide, tokenizer: &self.vocabulary.tokenizer, prompt: self.drafter.prompt() };
        self.loops.as_mut().map(|loops| check(loops, context))
    }
}
