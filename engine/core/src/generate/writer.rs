//! A reply's part in each step: draft, mask the outputs, and accept tokens.

use std::time::Instant;

use qwen_run_kernels::{Candidate, Pick, Selection, Sequence, TokenId};

use super::draft::{DraftBudget, DraftHistory, DraftSources, Subject};
use super::guide::{Checkpoint, Next};
use super::job::Results;
use super::logprobs::Distribution;
use super::penalties::Penalized;
use super::reply::{Decoding, Reply};
use super::salt::Salt;
use super::vocabulary::set;
use crate::error::{Error, Result};
use crate::options::LogitBias;
use crate::report::{Finish, Sampling, Timings, Usage};

/// The most tokens that a template puts after the last turn of a prompt, to begin the reply.
const REPLY_OPENING: usize = 16;

/// What a writer needs beyond its reply.
pub struct WriterOptions {
    /// How many of the likeliest tokens are listed with a log probability.
    pub top_logprobs: usize,
    /// Whether an answer that is cut gets an ending.
    pub closes: bool,
    /// The digest of the answer's format.
    pub format: Option<String>,
    pub logit_bias: LogitBias,
    pub salt: Salt,
    /// Keys of the answer and their likely values, as JSON.
    pub guessed: Vec<(String, String)>,
}

/// A position at which the step gives logits.
struct Output {
    before: Checkpoint,
    sampling: Sampling,
    forced: Option<TokenId>,
    mask: Vec<u32>,
    penalized: Penalized,
    /// How many of the best allowed tokens it needs, if any.
    candidates: Option<usize>,
    is_surveyed: bool,
    is_free_text: bool,
}

pub struct Writer {
    options: WriterOptions,
    reply: Reply,
    outputs: Vec<Output>,
    usage: Usage,
    started: Option<Instant>,
    prefilled: Option<Instant>,
}

impl Writer {
    pub fn new(mut reply: Reply, mut options: WriterOptions) -> Self {
        reply.drafter.guessed = std::mem::take(&mut options.guessed);
        reply.drafter.keep_apart(options.salt);
        let usage = Usage { prompt_tokens: reply.tokens.len(), ..Usage::default() };
        Self { options, reply, outputs: Vec::new(), usage, started: None, prefilled: None }
    }

    /// The prompt and the reply.
    pub fn tokens(&self) -> &[TokenId] {
        &self.reply.tokens
    }

    pub fn salt(&self) -> Salt {
        self.options.salt
    }

    /// The tokens that are final, short of one that must give logits.
    pub fn reusable(&self) -> &[TokenId] {
        &self.reply.tokens[..self.reply.settled() - 1]
    }

    /// How much of the prompt the next turn of a chat will have too. Templates rewrite what follows the last turn.
    pub fn lasting_prompt(&self) -> usize {
        let prompt = &self.reply.tokens[..self.usage.prompt_tokens - 1];
        let mut ending = (prompt.len().saturating_sub(REPLY_OPENING)..prompt.len()).rev();
        ending.find(|&at| self.reply.vocabulary.ends_turn(prompt[at])).map_or(prompt.len(), |at| at + 1)
    }

    /// Where the prompt's last turn begins, which is after the system prompt if there are only those two.
    pub fn last_turn(&self) -> usize {
        let earlier = &self.reply.tokens[..self.lasting_prompt().saturating_sub(1)];
        earlier.iter().rposition(|&token| self.reply.vocabulary.ends_turn(token)).map_or(0, |at| at + 1)
    }

    pub fn is_finished(&self) -> bool {
        self.reply.finish.is_some()
    }

    pub fn needs_logits(&self) -> bool {
        self.selects_itself() && self.outputs.iter().any(|output| output.candidates.is_some())
    }

    /// Whether its logits are changed in ways that no back end knows.
    fn selects_itself(&self) -> bool {
        let Decoding { thought, answer, .. } = self.reply.decoding;
        thought.frequency_penalty != 0.0 || answer.frequency_penalty != 0.0 || !self.options.logit_bias.0.is_empty()
    }

    pub fn needs_whole_head(&self) -> bool {
        self.needs_logits() || (!self.outputs.is_empty() && !self.reply.decoding.shortcuts)
    }

    /// Begins, or goes on after it was preempted, with `cached` of its tokens read.
    pub fn start(&mut self, cached: usize, history: &DraftHistory) -> Result<()> {
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.usage.cached_tokens = cached;
            let earlier = self.options.format.as_ref().map(|format| history.answers(self.salt(), format));
            self.reply.drafter.recall(earlier.unwrap_or_default());
        }
        self.reply.take_forced()
    }

    /// Gives up what the draft model has read for it, and does without that model from now on.
    pub fn leave_draft_model(&mut self) {
        self.reply.drafter.reading.close();
    }

    /// Goes back to before a step that has failed.
    pub fn undo_step(&mut self) -> Result<()> {
        self.outputs.first().map_or(Ok(()), |output| self.reply.guide.restore(output.before))
    }

    pub fn sit_out(&mut self) {
        self.outputs.clear();
        self.reply.drafter.clear();
    }

    /// Guesses the tokens that follow its own.
    pub fn draft(&mut self, budget: DraftBudget, sources: &mut DraftSources) -> Result<&[TokenId]> {
        let (settled, sampling) = (self.reply.settled(), self.reply.sampling());
        let Reply { tokens, drafter, guide, vocabulary, decoding, .. } = &mut self.reply;
        if decoding.shortcuts {
            drafter.draft(Subject { tokens, settled, guide, vocabulary, sampling }, sources, budget)?;
        }
        Ok(&drafter.tokens)
    }

    /// Computes the mask at each output, supposing that the draft before it is right. The device is at work meanwhile.
    pub fn mask_outputs(&mut self, count: usize) -> Result<()> {
        let reply = &mut self.reply;
        for position in 0..count {
            let mut mask = vec![0; reply.vocabulary.text.len()];
            let forced = reply.guide.next().forced();
            match forced {
                Some(token) => set(&mut mask, token, true),
                None => reply.guide.mask(&mut mask)?,
            }
            let is_surveyed = reply.guide.needs_survey();
            let is_picked = forced.is_none() || is_surveyed || !reply.decoding.shortcuts;
            let penalized = reply.penalized(position);
            self.outputs.push(Output {
                before: reply.guide.checkpoint(),
                sampling: reply.sampling(),
                forced,
                mask,
                penalized,
                candidates: is_picked.then(|| reply.candidates()),
                is_surveyed,
                is_free_text: forced.is_none()
                    && reply.guide.open_value().is_none()
                    && reply.guide.constraint().is_none(),
            });
            if let Some(&token) = reply.drafter.tokens.get(position) {
                reply.guide.push(token)?;
            }
        }
        Ok(())
    }

    /// The selections that it needs of the back end, given the step's index of its first output.
    pub fn picks(&self, first: usize) -> impl Iterator<Item = Pick<'_>> {
        let outputs = self.outputs.iter().filter(|_| !self.selects_itself());
        outputs.zip(first..).filter_map(|(output, index)| self.pick(output, index))
    }

    fn pick<'a>(&self, at: &'a Output, output: usize) -> Option<Pick<'a>> {
        let penalties = at.sampling.penalties();
        let survey = if at.is_surveyed { self.options.top_logprobs.max(1) } else { 0 };
        Some(Pick { output, mask: &at.mask, penalized: &at.penalized.tokens, penalties, k: at.candidates?, survey })
    }

    /// What [`Self::picks`] leaves out.
    fn select(&self, logits: &[f32]) -> Vec<Selection> {
        let rows = logits.chunks((logits.len() / self.outputs.len()).max(1));
        let select = |(output, row): (&Output, _)| {
            let (pick, frequency) = (self.pick(output, 0)?, output.sampling.frequency_penalty);
            let best = output.penalized.select(pick, &self.options.logit_bias, frequency, row);
            Some(Selection { best, ..Pick { k: 1, ..pick }.select(row) })
        };
        self.outputs.iter().zip(rows).filter_map(select).collect()
    }

    /// Samples at each output for as long as the draft agrees, and rolls `sequence` back to there.
    pub fn accept(&mut self, results: Results<'_>, sequence: &mut Sequence, sources: &mut DraftSources) -> Result<()> {
        let Results { selected, logits, residuals } = results;
        self.prefilled.get_or_insert_with(Instant::now);
        let own = self.selects_itself().then(|| self.select(logits));
        let selected = own.as_deref().unwrap_or(selected);
        let (reply, outputs) = (&mut self.reply, std::mem::take(&mut self.outputs));
        let (read, settled, first) = (sequence.tokens(), reply.settled(), reply.tokens.len());
        let (mut selected, vocab) = (selected.iter(), logits.len() / outputs.len());
        let unpicked = Selection::default();
        let mut next_pick = |output: &Output| output.candidates.and_then(|_| selected.next()).unwrap_or(&unpicked);
        let picked: Vec<_> = outputs.iter().map(&mut next_pick).collect();
        let nucleus = |(output, picked): (&Output, &&Selection)| output.sampling.nucleus(&picked.best).collect();
        let nuclei: Vec<Vec<_>> = outputs.iter().zip(&picked).map(nucleus).collect();
        for (position, _) in outputs.iter().enumerate().filter(|(_, output)| output.is_free_text) {
            sources.observe(self.options.salt, &read[..first + position], &nuclei[position]);
        }
        // The guide stands at the end of the draft, and must be walked from its start to sort each token.
        reply.guide.restore(outputs[0].before)?;
        for (position, (output, Selection { best, survey })) in outputs.iter().zip(picked).enumerate() {
            let is_foreseen = reply.tokens[settled..] == read[settled..first + position]
                && reply.finish.is_none()
                && reply.guide.checkpoint().is_aside == output.before.is_aside
                && reply.guide.next() == output.forced.map_or(Next::Free, Next::Forced);
            if !is_foreseen {
                break;
            }
            let sampled = || output.sampling.noise(output.before.tokens).draw(nuclei[position].iter().copied());
            let token = output.forced.or_else(sampled).ok_or_else(|| {
                Error::Model("no allowed token has a finite logit; the model's weights may be damaged".into())
            })?;
            reply.drafter.score(position, token, &reply.vocabulary.tokenizer, sources);
            let unpenalized = |&Candidate { token, logit }: &Candidate| match own {
                Some(_) => Candidate { token, logit: logits[position * vocab + token.index()] },
                None if output.penalized.tokens.binary_search(&token).is_err() => Candidate { token, logit },
                None => Candidate { token, logit: output.sampling.penalties().restore(logit) },
            };
            let distribution = survey.as_ref().map(|survey| {
                Distribution::new(&reply.vocabulary, survey, &output.mask, best.iter().map(unpenalized).collect())
            });
            reply.accept(token, if output.forced.is_some() { &[] } else { best }, distribution.as_ref())?;
        }
        let agreed = read[settled..].iter().zip(&reply.tokens[settled..]).take_while(|(a, b)| a == b).count();
        sequence.roll_back((settled + agreed).min(reply.tokens.len() - 1));
        if !residuals.is_empty() {
            let kept = sequence.len().saturating_sub(first - 1);
            reply.drafter.reading.observe(first - 1, residuals.chunks(residuals.len() / outputs.len()).take(kept));
        }
        reply.take_forced()
    }

    /// Tells the caller how it ended, after so many `steps` of decoding. False if it has failed.
    pub fn retire(mut self, error: Option<Error>, steps: usize, history: &mut DraftHistory) -> bool {
        if let Some(error) = error.or_else(|| self.reply.conclude().err()) {
            self.reply.transcript.fail(error);
            return false;
        }
        let Reply { finish, drafter, mut guide, transcript, .. } = self.reply;
        let finish = finish.unwrap_or(Finish::Cancelled);
        if let (Finish::Stop, Some(format)) = (finish, self.options.format) {
            history.remember(self.options.salt, format, drafter.answer());
        }
        let closes = matches!(finish, Finish::Length | Finish::Loop) && self.options.closes;
        let ending = closes.then(|| guide.close()).flatten();

        let Checkpoint { thinking_tokens, answer_tokens, .. } = guide.checkpoint();
        let now = Instant::now();
        let (started, prefilled) = (self.started.unwrap_or(now), self.prefilled.unwrap_or(now));
        transcript.finish(
            if ending.is_some() { Finish::Closed } else { finish },
            &ending.unwrap_or_default(),
            Usage { thinking_tokens, answer_tokens, steps, ..self.usage },
            Timings::new(prefilled - started, now - prefilled),
        );
        true
    }
}
