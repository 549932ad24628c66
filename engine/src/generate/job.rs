//! One request's part in each step: plan its rows, mask its outputs, accept its tokens.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use qwen_run_kernels::{Candidate, Feed, Penalties, Pick, Sequence, TokenId};

use super::draft::{Allowance, Drafter, Experience};
use super::guide::{Checkpoint, Guide, Next};
use super::logprobs::Distribution;
use super::transcript::Transcript;
use super::vocabulary::{Vocabulary, set};
use crate::{Cancel, Error, Finish, OnLimit, Part, Result, Sampling, Timings, Usage};

/// What a request asks of generation.
pub struct Order {
    pub prompt: Vec<TokenId>,
    pub sampling: Sampling,
    pub logprobs: Option<usize>,
    pub shortcuts: bool,
    pub on_limit: OnLimit,
    /// The digest of the answer's format.
    pub format: Option<String>,
    pub cancels: Vec<Cancel>,
}

/// A position at which the step gives logits.
struct Output {
    before: Checkpoint,
    forced: Option<TokenId>,
    mask: Vec<u32>,
    penalized: Vec<TokenId>,
}

pub struct Job {
    order: Order,
    vocabulary: Arc<Vocabulary>,
    guide: Guide,
    drafter: Drafter,
    transcript: Transcript,
    /// The prompt and the reply. The sequence has read a start of it, never the last token.
    tokens: Vec<TokenId>,
    sequence: Sequence,
    /// The distinct tokens of the reply, kept only if there are penalties.
    seen: BTreeSet<TokenId>,
    /// This step's rows, and how many of the last want logits.
    rows: Vec<TokenId>,
    wanted: usize,
    outputs: Vec<Output>,
    usage: Usage,
    started: Option<Instant>,
    prompt_read: Option<Instant>,
    end: Option<Result<Finish>>,
}

impl Job {
    pub fn new(mut order: Order, vocabulary: Arc<Vocabulary>, guide: Guide, transcript: Transcript) -> Self {
        let tokens = std::mem::take(&mut order.prompt);
        let text = tokens.iter().flat_map(|&token| vocabulary.tokenizer.bytes(token)).copied().collect();
        Self {
            drafter: Drafter::new(text, order.logprobs.is_some()),
            usage: Usage { prompt_tokens: tokens.len(), ..Usage::default() },
            order,
            vocabulary,
            guide,
            transcript,
            tokens,
            sequence: Sequence::default(),
            seen: BTreeSet::new(),
            rows: Vec::new(),
            wanted: 0,
            outputs: Vec::new(),
            started: None,
            prompt_read: None,
            end: None,
        }
    }

    pub fn tokens(&self) -> &[TokenId] {
        &self.tokens
    }

    pub fn sequence(&self) -> &Sequence {
        &self.sequence
    }

    pub fn is_decoding(&self) -> bool {
        self.prompt_read.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.end.is_some() || self.order.cancels.iter().any(Cancel::is_cancelled)
    }

    pub fn wants_logprobs(&self) -> bool {
        self.wanted > 0 && self.order.logprobs.is_some()
    }

    pub fn wants_whole_head(&self) -> bool {
        self.wants_logprobs() || (self.wanted > 0 && !self.order.shortcuts)
    }

    /// The rows and the outputs that it has in this step.
    pub fn width(&self) -> (usize, usize) {
        (self.rows.len(), self.wanted)
    }

    /// Does `work`, and ends this job alone if it fails.
    pub fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = work(self) {
            self.fail(error);
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.end = Some(Err(error));
    }

    /// Begins from `cached`, a start of the prompt.
    pub fn start(&mut self, cached: Sequence, experience: &Experience) -> Result<()> {
        self.started = Some(Instant::now());
        self.usage.cached_tokens = cached.len();
        self.sequence = cached;
        self.order.format.iter().for_each(|format| self.drafter.recall(experience.answers(format)));
        self.take_forced()
    }

    pub fn sit_out(&mut self) {
        self.rows.clear();
        self.outputs.clear();
        self.drafter.clear();
        self.wanted = 0;
    }

    /// Chooses up to `rows` rows: the tokens not yet read and, if that is all of them, a draft.
    pub fn plan(&mut self, rows: usize, draft: Allowance, experience: &Experience) -> Result<()> {
        let unread = &self.tokens[self.sequence.len()..];
        self.rows.extend(unread.iter().take(rows));
        if let Some(spare) = rows.checked_sub(unread.len()) {
            if self.order.shortcuts {
                let allowance = Allowance { tokens: draft.tokens.min(spare), ..draft };
                self.drafter.draft(&mut self.guide, &self.vocabulary.tokenizer, experience, allowance)?;
            }
            self.rows.extend(&self.drafter.tokens);
            self.wanted = 1 + self.drafter.tokens.len();
        }
        Ok(())
    }

    pub fn feed(&mut self) -> Option<Feed<'_>> {
        (!self.rows.is_empty()).then_some(Feed {
            sequence: &mut self.sequence,
            tokens: &self.rows,
            outputs: self.wanted,
        })
    }

    /// Computes the mask at each output, supposing that the draft before it is right. The device is at work meanwhile.
    pub fn mask_outputs(&mut self) -> Result<()> {
        let mut seen = self.seen.clone();
        for position in 0..self.wanted {
            let mut mask = vec![0; self.vocabulary.text.len()];
            let forced = if let Next::Forced(token) = self.guide.next() { Some(token) } else { None };
            match forced {
                Some(token) => set(&mut mask, token, true),
                None => self.guide.mask(&mut mask)?,
            }
            self.outputs.push(Output {
                before: self.guide.checkpoint(),
                forced,
                mask,
                penalized: seen.iter().copied().collect(),
            });
            if let Some(&token) = self.drafter.tokens.get(position) {
                self.guide.push(token)?;
                seen.extend(self.penalizes().then_some(token));
            }
        }
        Ok(())
    }

    /// The selections that it needs, given the step's index of its first output.
    pub fn picks(&self, first: usize) -> impl Iterator<Item = Pick<'_>> {
        let needed = self.outputs.iter().zip(first..).filter(|(output, _)| self.needs_pick(output));
        needed.map(|(Output { mask, penalized, .. }, output)| Pick {
            output,
            mask,
            penalized,
            penalties: self.order.sampling.penalties(),
            k: self.order.sampling.candidates(),
        })
    }

    /// Samples at each output for as long as the draft agrees. `selected` answers its picks, and `logits` holds its
    /// outputs if it wants log probabilities.
    pub fn accept(&mut self, selected: &[Vec<Candidate>], logits: &[f32], experience: &mut Experience) -> Result<()> {
        self.usage.steps += usize::from(self.is_decoding() && !self.rows.is_empty());
        if self.wanted == 0 || self.end.is_some() {
            return Ok(());
        }
        self.prompt_read.get_or_insert_with(Instant::now);
        let vocabulary = self.vocabulary.clone();
        let mut selected = selected.iter();
        let outputs = std::mem::take(&mut self.outputs);
        // The guide stands at the end of the draft, and must be walked from its start to sort each token.
        self.guide.restore(outputs[0].before)?;
        for (position, output) in outputs.iter().enumerate() {
            let candidates = if self.needs_pick(output) { selected.next() } else { None };
            let sampled = || self.order.sampling.choose(candidates?, output.before.tokens);
            let token = output.forced.or_else(sampled).ok_or_else(|| {
                Error::Model("no allowed token has a finite logit; the model's weights may be damaged".into())
            })?;
            self.drafter.score(position, token, &vocabulary.tokenizer, experience);
            let Some(part) = self.guide.push(token)? else { break };
            let logprob = self.order.logprobs.map(|top| {
                let vocab = logits.len() / outputs.len();
                let logits = &logits[position * vocab..][..vocab];
                Distribution { vocabulary: &vocabulary, logits, mask: &output.mask }.describe(token, part, top)
            });
            self.write(token, part, logprob);
            if self.drafter.tokens.get(position) != Some(&token) || self.transcript.is_stopped() {
                break;
            }
        }
        self.sequence.truncate(self.tokens.len() - 1);
        self.take_forced()
    }

    /// Tells the caller how it ended, and gives up its sequence.
    pub fn retire(mut self, experience: &mut Experience) -> Sequence {
        let finish = match self.end.unwrap_or(Ok(Finish::Cancelled)) {
            Ok(finish) => finish,
            Err(error) => {
                self.transcript.fail(error);
                return Sequence::default();
            }
        };
        if let (Finish::Stop, Some(format)) = (finish, self.order.format) {
            experience.remember(format, self.drafter.answer());
        }
        let closes = finish == Finish::Length && self.order.on_limit == OnLimit::Close;
        let ending = closes.then(|| self.guide.close()).flatten();

        let Checkpoint { thinking_tokens, answer_tokens, .. } = self.guide.checkpoint();
        let now = Instant::now();
        let (started, prompt_read) = (self.started.unwrap_or(now), self.prompt_read.unwrap_or(now));
        self.transcript.finish(
            if ending.is_some() { Finish::Closed } else { finish },
            &ending.unwrap_or_default(),
            Usage { thinking_tokens, answer_tokens, ..self.usage },
            Timings::new(prompt_read - started, now - prompt_read),
        );
        self.sequence
    }

    /// Writes the tokens that the model has no say in, to be read in the next step, and notices the reply's end.
    fn take_forced(&mut self) -> Result<()> {
        while !self.transcript.is_stopped() {
            match self.guide.next() {
                Next::Forced(token) if self.order.shortcuts && self.order.logprobs.is_none() => {
                    self.guide.push(token)?.into_iter().for_each(|part| self.write(token, part, None));
                }
                Next::Forced(_) | Next::Free => return Ok(()),
                Next::Done(finish) => {
                    self.end = Some(Ok(finish));
                    return Ok(());
                }
            }
        }
        self.end = Some(Ok(Finish::Stop));
        Ok(())
    }

    fn write(&mut self, token: TokenId, part: Part, logprob: Option<crate::TokenLogprob>) {
        let bytes = self.vocabulary.tokenizer.bytes(token);
        self.transcript.push(part, bytes, logprob);
        self.drafter.push(part, bytes);
        self.tokens.push(token);
        self.seen.extend(self.penalizes().then_some(token));
    }

    fn penalizes(&self) -> bool {
        self.order.sampling.penalties() != Penalties::OFF
    }

    fn needs_pick(&self, output: &Output) -> bool {
        output.forced.is_none() || !self.order.shortcuts
    }
}
