//! One request's part in each step: plan its rows, mask its outputs, accept its tokens.

use std::time::Instant;

use qwen_run_kernels::{Candidate, Feed, Pick, Selection, Sequence, TokenId};

use super::draft::{DraftBudget, DraftHistory, DraftSources, Subject};
use super::guide::{Checkpoint, Next};
use super::logprobs::Distribution;
use super::penalties::Penalized;
use super::reply::{Decoding, Reply};
use super::salt::Salt;
use super::vocabulary::set;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::options::LogitBias;
use crate::report::{Finish, Sampling, Timings, Usage};

/// The most tokens that a template puts after the last turn of a prompt, to begin the reply.
const REPLY_OPENING: usize = 16;

/// What a job needs beyond its reply.
pub struct JobOptions {
    /// How many of the likeliest tokens are listed with a log probability.
    pub top_logprobs: usize,
    /// Whether an answer that is cut gets an ending.
    pub closes: bool,
    /// The digest of the answer's format.
    pub format: Option<String>,
    pub logit_bias: LogitBias,
    pub salt: Salt,
    pub cancels: Vec<Cancel>,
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

/// What a step gave one job.
pub struct Results<'a> {
    /// For each of its picks.
    pub selected: &'a [Selection],
    /// For each of its outputs, if any job needs them.
    pub logits: &'a [f32],
    /// For each of its outputs, if drafts need them.
    pub residuals: &'a [f32],
}

pub struct Job {
    options: JobOptions,
    reply: Reply,
    /// It has read a start of the reply's tokens, never the last one.
    sequence: Sequence,
    /// The tokens that it had to read when it last started.
    prefill_tokens: usize,
    /// Whether it has read those.
    is_decoding: bool,
    /// The sequence's length before this step.
    read: usize,
    /// This step's rows, and how many of the last want logits.
    rows: Vec<TokenId>,
    wanted: usize,
    outputs: Vec<Output>,
    usage: Usage,
    started: Option<Instant>,
    prefilled: Option<Instant>,
    error: Option<Error>,
}

impl Job {
    pub fn new(mut reply: Reply, options: JobOptions) -> Self {
        reply.drafter.keep_apart(options.salt);
        let usage = Usage { prompt_tokens: reply.tokens.len(), ..Usage::default() };
        let (sequence, prefill_tokens, is_decoding, read, rows, wanted, outputs, started, prefilled, error) =
            Default::default();
        Self {
            options,
            reply,
            sequence,
            prefill_tokens,
            is_decoding,
            read,
            rows,
            wanted,
            outputs,
            usage,
            started,
            prefilled,
            error,
        }
    }

    /// The prompt and the reply.
    pub fn tokens(&self) -> &[TokenId] {
        &self.reply.tokens
    }

    pub fn sequence(&self) -> &Sequence {
        &self.sequence
    }

    pub fn salt(&self) -> Salt {
        self.options.salt
    }

    pub fn is_decoding(&self) -> bool {
        self.is_decoding
    }

    /// The tokens that may come from another sequence: those that are final, short of one that must give logits.
    pub fn reusable(&self) -> &[TokenId] {
        &self.reply.tokens[..self.reply.settled() - 1]
    }

    /// How many of its reusable tokens `tokens` begin with.
    pub fn common_prefix(&self, tokens: &[TokenId]) -> usize {
        tokens.iter().zip(self.reusable()).take_while(|(a, b)| a == b).count()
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

    pub fn unread(&self) -> usize {
        self.reply.tokens.len() - self.sequence.len()
    }

    pub fn prefill_tokens(&self) -> usize {
        self.prefill_tokens
    }

    pub fn is_over(&self) -> bool {
        self.error.is_some() || self.reply.finish.is_some() || self.options.cancels.iter().any(Cancel::is_cancelled)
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
        self.needs_logits() || (self.wanted > 0 && !self.reply.decoding.shortcuts)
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
        self.error = Some(error);
    }

    /// Begins, or goes on after it was preempted, from `cached`: a start of its [`reusable`](Self::reusable) tokens.
    pub fn start(&mut self, cached: Sequence, history: &DraftHistory) -> Result<()> {
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.usage.cached_tokens = cached.len();
            let earlier = self.options.format.as_ref().map(|format| history.answers(self.salt(), format));
            self.reply.drafter.recall(earlier.unwrap_or_default());
        }
        self.sequence = cached;
        self.prefill_tokens = self.unread();
        self.reply.take_forced()
    }

    /// Gives up its cache. The reply stays, and is read again like a prompt.
    pub fn preempt(&mut self) {
        (self.sequence, self.is_decoding) = (Sequence::default(), false);
        self.leave_draft_model();
        self.sit_out();
    }

    /// Gives up what the draft model has read for it, and does without that model from now on.
    pub fn leave_draft_model(&mut self) {
        self.reply.drafter.reading.close();
    }

    /// Goes back to before a step that has failed.
    pub fn undo_step(&mut self) -> Result<()> {
        self.sequence.truncate(self.read);
        self.outputs.first().map_or(Ok(()), |output| self.reply.guide.restore(output.before))
    }

    pub fn sit_out(&mut self) {
        self.read = self.sequence.len();
        self.rows.clear();
        self.outputs.clear();
        self.reply.drafter.clear();
        self.wanted = 0;
    }

    /// Chooses up to `rows` rows: the tokens not yet read and, if that is all of them, a draft.
    pub fn plan(&mut self, rows: usize, budget: DraftBudget, sources: &mut DraftSources) -> Result<()> {
        self.sequence.commit_ahead(self.reusable().len());
        let (settled, sampling) = (self.reply.settled(), self.reply.sampling());
        let Reply { tokens, drafter, guide, vocabulary, decoding, .. } = &mut self.reply;
        let unread = &tokens[self.sequence.len()..];
        self.rows.extend(unread.iter().take(rows));
        if let Some(spare) = rows.checked_sub(unread.len()) {
            if decoding.shortcuts {
                let subject = Subject { tokens, settled, guide, vocabulary, sampling };
                drafter.draft(subject, sources, DraftBudget { tokens: budget.tokens.min(spare), ..budget })?;
            }
            self.rows.extend(&drafter.tokens);
            self.wanted = 1 + drafter.tokens.len();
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
        let reply = &mut self.reply;
        for position in 0..self.wanted {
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

    /// Samples at each output for as long as the draft agrees.
    pub fn accept(&mut self, results: Results<'_>, sources: &mut DraftSources) -> Result<()> {
        let Results { selected, logits, residuals } = results;
        self.usage.steps += usize::from(self.is_decoding && !self.rows.is_empty());
        if self.wanted == 0 || self.error.is_some() {
            return Ok(());
        }
        self.is_decoding = true;
        self.prefilled.get_or_insert_with(Instant::now);
        let own = self.selects_itself().then(|| self.select(logits));
        let selected = own.as_deref().unwrap_or(selected);
        let (reply, outputs) = (&mut self.reply, std::mem::take(&mut self.outputs));
        let (read, settled, first) = (self.sequence.tokens(), reply.settled(), reply.tokens.len());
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
        self.sequence.roll_back((settled + agreed).min(reply.tokens.len() - 1));
        if !residuals.is_empty() {
            let kept = self.sequence.len().saturating_sub(first - 1);
            reply.drafter.reading.observe(first - 1, residuals.chunks(residuals.len() / outputs.len()).take(kept));
        }
        reply.take_forced()
    }

    /// Tells the caller how it ended, and gives up its sequence.
    pub fn retire(mut self, history: &mut DraftHistory) -> Sequence {
        if let Some(error) = self.error.or_else(|| self.reply.conclude().err()) {
            self.reply.transcript.fail(error);
            return Sequence::default();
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
            Usage { thinking_tokens, answer_tokens, ..self.usage },
            Timings::new(prefilled - started, now - prefilled),
        );
        self.sequence.commit(self.sequence.len());
        self.sequence
    }
}
