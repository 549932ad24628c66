//! The phases of a reply. One phase value decides both what may be sampled and where a token belongs.
//!
//! Everything here is a function of the tokens pushed so far. So a draft can be pushed and taken back, and the
//! shortcuts cannot change an answer.

use std::sync::Arc;

use qwen_run_format::Format;
use qwen_run_format::constraint::{Constraint, OpenValue};
use qwen_run_kernels::TokenId;

use super::untagged::{Held, Untagged};
use super::vocabulary::{Vocabulary, allows, set};
use crate::error::Result;
use crate::report::{Finish, Part};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A hybrid model may open a thought or begin its answer.
    Undecided,
    /// `<think>` must come.
    OpeningThought,
    Thinking,
    /// This token of [`Vocabulary::thought_ending`] must come.
    EndingThought(usize),
    Answer,
    /// `<tool_call>` must come.
    OpeningCall,
    Call,
    /// The turn may end, or a line break lead to another call.
    AfterCall,
    Ended,
}

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Forced(TokenId),
    /// The model chooses within the mask.
    Free,
    Done(Finish),
}

impl Next {
    pub fn forced(self) -> Option<TokenId> {
        if let Self::Forced(token) = self { Some(token) } else { None }
    }
}

/// The tokens whose probabilities are needed. That takes the whole output head, and a row even for a forced token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    /// Those at which the mask may overrule the model in a value.
    Values,
    /// Those of all the answer's values.
    Answer,
    Everything,
}

/// Limits in tokens. The tags and line breaks around a thought count only towards `room`.
#[derive(Clone, Copy, Debug)]
pub struct TokenLimits {
    pub thinking: usize,
    pub thinking_and_answer: usize,
    /// What is left of the context.
    pub room: usize,
}

/// The tool calls that a reply may make.
pub struct Calls {
    pub format: Format,
    pub required: bool,
    pub several: bool,
    /// If the model may leave out the token that opens a call.
    pub untagged: Option<Untagged>,
}

/// All that [`Guide::restore`] needs to go back to a point.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    phase: Phase,
    pub thinking_tokens: usize,
    pub answer_tokens: usize,
    pub tokens: usize,
    pub held: Held,
    /// The length of [`Guide::constraints`], and the tokens pushed to the last of them.
    constraints: usize,
    constrained_tokens: usize,
    value: Option<OpenValue>,
    /// Whether the model writes without the mask, what will be taken back.
    pub is_aside: bool,
}

impl Checkpoint {
    pub fn is_thinking(self) -> bool {
        self.phase == Phase::Thinking
    }
}

pub struct Guide {
    pub scoring: Scoring,
    vocabulary: Arc<Vocabulary>,
    limits: TokenLimits,
    calls: Option<Calls>,
    /// Whether free text may hold added tokens, as the continuation of a raw prompt may.
    raw: bool,
    has_format: bool,
    /// The answer's constraint, if it has one, then that of each call, with how many tokens each has had.
    constraints: Vec<(Constraint, usize)>,
    at: Checkpoint,
}

impl Guide {
    pub fn new(
        vocabulary: Arc<Vocabulary>,
        first: Phase,
        format: Option<&Format>,
        calls: Option<Calls>,
        limits: TokenLimits,
        raw: bool,
        scoring: Scoring,
    ) -> Result<Self> {
        let answer = format.map(|format| vocabulary.grammars.start(format)).transpose()?;
        let constraints: Vec<_> = answer.into_iter().map(|constraint| (constraint, 0)).collect();
        let at = Checkpoint {
            phase: first,
            thinking_tokens: 0,
            answer_tokens: 0,
            tokens: 0,
            held: Held::default(),
            constraints: constraints.len(),
            constrained_tokens: 0,
            value: None,
            is_aside: false,
        };
        let mut guide = Self { scoring, vocabulary, limits, calls, raw, has_format: format.is_some(), constraints, at };
        if first == Phase::Answer {
            guide.at.phase = guide.answer_phase();
        }
        guide.at.value = guide.find_open_value();
        Ok(guide)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.at
    }

    pub fn next(&mut self) -> Next {
        let (at, limits) = (self.at, self.limits);
        let exhausted = self.constraint().is_some_and(Constraint::is_finished);
        let last_call = at.phase == Phase::AfterCall && !self.calls.as_ref().is_some_and(|calls| calls.several);
        if at.phase == Phase::Ended || (at.phase == Phase::Answer && exhausted) || last_call {
            return Next::Done(Finish::Stop);
        }
        if at.thinking_tokens + at.answer_tokens >= limits.thinking_and_answer || at.tokens >= limits.room {
            return Next::Done(Finish::Length);
        }
        let forced = match at.phase {
            _ if at.is_aside => None,
            Phase::OpeningThought => self.vocabulary.think.map(|tags| tags.open),
            Phase::Thinking if at.thinking_tokens >= limits.thinking => Some(self.vocabulary.thought_ending[0]),
            Phase::EndingThought(index) => Some(self.vocabulary.thought_ending[index]),
            Phase::OpeningCall => self.vocabulary.call.map(|tags| tags.open),
            Phase::Call if exhausted => self.vocabulary.call.map(|tags| tags.close),
            Phase::Answer if self.may_call() => None,
            Phase::Answer | Phase::Call => self.constraint().and_then(|c| c.forced().first().copied().map(TokenId)),
            Phase::Undecided | Phase::Thinking | Phase::AfterCall | Phase::Ended => None,
        };
        forced.map_or(Next::Free, Next::Forced)
    }

    /// The value that the next token belongs to, if it is one that is held until it is whole.
    pub fn open_value(&self) -> Option<OpenValue> {
        self.at.value
    }

    fn find_open_value(&mut self) -> Option<OpenValue> {
        let phase = if self.at.phase == Phase::Undecided { self.answer_phase() } else { self.at.phase };
        let (constraint, _) = self.constraints.last_mut().filter(|_| matches!(phase, Phase::Answer | Phase::Call))?;
        constraint.open_value(self.at.value)
    }

    /// Whether the probability of the next token is needed.
    pub fn needs_survey(&mut self) -> bool {
        let in_answer = matches!(self.at.phase, Phase::Undecided | Phase::Answer);
        match self.scoring {
            _ if self.at.value.is_some() => true,
            Scoring::Values => self.constraint().is_some_and(|constraint| constraint.is_at_value()),
            Scoring::Answer if !in_answer => self.constraint().is_some_and(|constraint| constraint.is_at_value()),
            Scoring::Answer => !self.constraint().is_some_and(|constraint| constraint.is_in_key()),
            Scoring::Everything => true,
        }
    }

    /// What has been written under the answer's format.
    pub fn answer_text(&self) -> &[u8] {
        self.constraints.first().map_or(&[], |(constraint, _)| constraint.text())
    }

    /// What has been written under the latest constraint.
    pub fn constrained_text(&self) -> &[u8] {
        self.constraints.last().map_or(&[], |(constraint, _)| constraint.text())
    }

    /// Lifts the mask, until the guide is [restored](Self::restore) to a point before.
    pub fn step_aside(&mut self) {
        self.at.is_aside = true;
    }

    /// Whether the answer is whole, and has not ended yet.
    pub fn may_end(&mut self) -> bool {
        self.at.phase == Phase::Answer && self.constraint().is_some_and(Constraint::is_complete)
    }

    /// Counts `tokens` as part of the answer, while its constraint gets `bytes`. False if the limits leave no room.
    pub fn push_instead(&mut self, tokens: &[TokenId], bytes: &[u8]) -> Result<bool> {
        let (at, count) = (&mut self.at, tokens.len());
        let spare =
            (self.limits.thinking_and_answer - at.thinking_tokens - at.answer_tokens).min(self.limits.room - at.tokens);
        let Some((constraint, pushed)) = self.constraints.last_mut().filter(|_| (1..=spare).contains(&count)) else {
            return Ok(false);
        };
        constraint.push_as(tokens[0].0, bytes)?;
        *pushed += 1;
        (at.tokens, at.answer_tokens, at.constrained_tokens) = (at.tokens + count, at.answer_tokens + count, *pushed);
        self.at.value = self.find_open_value();
        Ok(true)
    }

    /// Closes the thought next, as a spent budget does.
    pub fn end_thought(&mut self) {
        self.limits.thinking = self.at.thinking_tokens;
    }

    /// Writes the tokens that the model may choose from when [`Self::next`] leaves it free.
    pub fn mask(&mut self, mask: &mut [u32]) -> Result<()> {
        let vocabulary = self.vocabulary.clone();
        let undecided = self.at.phase == Phase::Undecided;
        let phase = if undecided { self.answer_phase() } else { self.at.phase };
        if phase == Phase::Thinking {
            mask.copy_from_slice(&vocabulary.anything);
            return Ok(());
        }
        if self.at.is_aside {
            mask.copy_from_slice(&vocabulary.text);
            vocabulary.tokenizer.end_of_turn().iter().for_each(|&token| set(mask, token, true));
            return Ok(());
        }
        let may_end = match (phase, self.constraints.last_mut()) {
            (Phase::Answer | Phase::Call, Some((constraint, _))) => {
                constraint.mask(mask)?;
                phase == Phase::Answer && constraint.is_complete()
            }
            (Phase::Answer, None) => {
                mask.copy_from_slice(if self.raw { &vocabulary.anything } else { &vocabulary.text });
                true
            }
            _ => {
                mask.fill(0);
                vocabulary.newline.into_iter().for_each(|token| set(mask, token, phase == Phase::AfterCall));
                phase == Phase::AfterCall
            }
        };
        vocabulary.tokenizer.end_of_turn().iter().for_each(|&token| set(mask, token, may_end));
        if let Some(tags) = vocabulary.think {
            set(mask, tags.open, undecided);
            set(mask, tags.close, false);
        }
        if let Some(tags) = vocabulary.call.filter(|_| self.may_call()) {
            set(mask, tags.open, true);
        }
        Ok(())
    }

    /// Whether `token` is known to be allowed next, without the cost of a mask.
    pub fn allows(&mut self, token: TokenId) -> bool {
        match self.at.phase {
            Phase::Thinking => allows(&self.vocabulary.anything, token),
            Phase::Answer | Phase::Call if allows(&self.vocabulary.text, token) => {
                self.constraint().is_none_or(|constraint| constraint.allows(token.0))
            }
            _ => false,
        }
    }

    /// Takes an allowed token and says where it belongs. An end of turn belongs nowhere, and is never read.
    pub fn push(&mut self, token: TokenId) -> Result<Option<Part>> {
        if self.at.is_aside {
            self.at.tokens += 1;
            return Ok(Some(if self.at.phase == Phase::Call { Part::ToolCall } else { Part::Answer }));
        }
        let vocabulary = &self.vocabulary;
        let ending = &vocabulary.thought_ending;
        let after_ending = |index: usize| match index + 1 {
            next if next < ending.len() => Phase::EndingThought(next),
            _ => self.answer_phase(),
        };
        let opens_thought = vocabulary.think.is_some_and(|tags| tags.open == token);
        let closes_thought = vocabulary.think.is_some_and(|tags| tags.close == token);
        let opens_call = self.may_call() && vocabulary.call.is_some_and(|tags| tags.open == token);
        let closes_call = vocabulary.call.is_some_and(|tags| tags.close == token);

        let (phase, part) = match self.at.phase {
            Phase::Thinking if vocabulary.ends_turn(token) => (Phase::EndingThought(0), None),
            _ if vocabulary.ends_turn(token) => (Phase::Ended, None),
            Phase::Undecided | Phase::OpeningThought if opens_thought => (Phase::Thinking, Some(Part::Marker)),
            Phase::Thinking if closes_thought || self.at.thinking_tokens >= self.limits.thinking => {
                (after_ending(ending.iter().position(|&step| step == token).unwrap_or(0)), Some(Part::Marker))
            }
            // Trained models repeat the tag that their prompt ends with, and begin calls without closing the thought.
            Phase::Thinking if opens_thought && self.at.tokens <= 1 => (Phase::Thinking, Some(Part::Marker)),
            Phase::Thinking if !opens_call => (Phase::Thinking, Some(Part::Thinking)),
            Phase::EndingThought(index) => (after_ending(index), Some(Part::Marker)),
            Phase::Call if closes_call => (Phase::AfterCall, Some(Part::Marker)),
            Phase::Call => (Phase::Call, Some(Part::ToolCall)),
            Phase::AfterCall => (Phase::OpeningCall, Some(Part::Marker)),
            _ if opens_call => (Phase::Call, Some(Part::Marker)),
            _ => (Phase::Answer, Some(Part::Answer)),
        };
        self.enter(phase, part, token)?;
        Ok(part)
    }

    fn enter(&mut self, mut phase: Phase, part: Option<Part>, token: TokenId) -> Result<()> {
        match (part, &mut self.calls, self.constraints.last_mut()) {
            (Some(Part::Marker), Some(calls), _) if phase == Phase::Call => {
                self.constraints.push((self.vocabulary.grammars.start(&calls.format)?, 0));
            }
            (Some(Part::Answer | Part::ToolCall), _, Some((constraint, tokens))) => {
                constraint.push(token.0)?;
                *tokens += 1;
            }
            (Some(Part::Answer), Some(Calls { untagged: Some(untagged), format, .. }), None) => {
                let bytes = self.vocabulary.tokenizer.bytes(token);
                if let Some(call) = untagged.push(&mut self.at.held, bytes, &self.vocabulary, format)? {
                    self.constraints.push((call, 0));
                    phase = Phase::Call;
                }
            }
            _ => {}
        }
        let at = &mut self.at;
        at.phase = phase;
        at.tokens += usize::from(part.is_some());
        at.thinking_tokens += usize::from(part == Some(Part::Thinking));
        at.answer_tokens += usize::from(matches!(part, Some(Part::Answer | Part::ToolCall)));
        at.constraints = self.constraints.len();
        at.constrained_tokens = self.constraints.last().map_or(0, |(_, tokens)| *tokens);
        self.at.value = self.find_open_value();
        Ok(())
    }

    /// Takes back every token pushed since `to`.
    pub fn restore(&mut self, to: Checkpoint) -> Result<()> {
        self.constraints.truncate(to.constraints);
        if let Some((constraint, tokens)) = self.constraints.last_mut().filter(|last| last.1 > to.constrained_tokens) {
            constraint.rollback(*tokens - to.constrained_tokens)?;
            *tokens = to.constrained_tokens;
        }
        self.at = to;
        Ok(())
    }

    /// The constraint on the next token, if there is one.
    pub fn constraint(&mut self) -> Option<&mut Constraint> {
        let active = matches!(self.at.phase, Phase::Answer | Phase::Call) && !self.at.is_aside;
        self.constraints.last_mut().filter(|_| active).map(|(constraint, _)| constraint)
    }

    /// A short valid ending for a cut answer. A cut tool call has none: its arguments would be acted on.
    pub fn close(&mut self) -> Option<Vec<u8>> {
        match self.constraints.as_mut_slice() {
            [(answer, _)] if self.has_format => answer.close(),
            _ => None,
        }
    }

    fn answer_phase(&self) -> Phase {
        if self.calls.as_ref().is_some_and(|calls| calls.required) { Phase::OpeningCall } else { Phase::Answer }
    }

    /// A call may follow free text, but only take the place of an answer that has a format.
    fn may_call(&self) -> bool {
        self.calls.is_some()
            && match self.at.phase {
                Phase::Undecided | Phase::Thinking | Phase::OpeningCall => true,
                Phase::Answer => !self.has_format || self.at.answer_tokens == 0,
                _ => false,
            }
    }
}
