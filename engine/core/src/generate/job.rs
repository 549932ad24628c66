//! A sequence in the scheduler. It reads its tokens step by step, and hands the outputs to its [`Goal`].

use std::sync::Arc;

use qwen_run_kernels::{Feed, Inset, Pick, Selection, Sequence, TokenId};

use super::draft::{DraftBudget, DraftHistory, DraftSources};
use super::look::View;
use super::readout::Readout;
use super::salt::Salt;
use super::writer::Writer;
use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// What a job's outputs are for.
pub enum Goal {
    /// Each adds to the tokens, until the reply is finished.
    Reply(Box<Writer>),
    /// The first is the result.
    Readout(Readout),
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
    goal: Goal,
    cancels: Vec<Cancel>,
    /// The rows of its prompt that come from images, in order.
    insets: Vec<(Inset, Arc<View>)>,
    /// It has read a start of the tokens. In a reply, that never has the last one.
    sequence: Sequence,
    /// The tokens that it had to read when it last started.
    prefill_tokens: usize,
    /// Whether it has read those.
    is_decoding: bool,
    /// The steps that it has had while decoding.
    steps: usize,
    /// The sequence's length before this step.
    read: usize,
    /// This step's rows, and how many of the last want logits.
    rows: Vec<TokenId>,
    wanted: usize,
    error: Option<Error>,
}

impl Job {
    /// Any of `cancels` ends it.
    pub fn new(goal: Goal, cancels: Vec<Cancel>) -> Self {
        let (sequence, prefill_tokens, is_decoding, steps, read, rows, wanted, error) = Default::default();
        Self {
            goal,
            cancels,
            insets: Vec::new(),
            sequence,
            prefill_tokens,
            is_decoding,
            steps,
            read,
            rows,
            wanted,
            error,
        }
    }

    pub fn showing(self, insets: Vec<(Inset, Arc<View>)>) -> Self {
        Self { insets, ..self }
    }

    /// The first view that it has yet to read, of those that the tower has not been through.
    pub fn next_view(&self) -> Option<&Arc<View>> {
        let is_awaited = |inset: &Inset| inset.tokens.end > self.sequence.len() && inset.values.get().is_none();
        self.insets.iter().find(|(inset, _)| is_awaited(inset)).map(|(_, view)| view)
    }

    /// Where the last image of its prompt ends.
    pub fn images_end(&self) -> Option<usize> {
        self.insets.last().map(|(inset, _)| inset.tokens.end)
    }

    fn writer(&self) -> Option<&Writer> {
        if let Goal::Reply(writer) = &self.goal { Some(writer) } else { None }
    }

    /// Does `work` if the goal is a reply.
    fn with_writer(&mut self, work: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        if let Goal::Reply(writer) = &mut self.goal { work(writer) } else { Ok(()) }
    }

    /// The prompt, and any reply so far.
    pub fn tokens(&self) -> &[TokenId] {
        self.goal.tokens()
    }

    pub fn sequence(&self) -> &Sequence {
        &self.sequence
    }

    pub fn salt(&self) -> Salt {
        match &self.goal {
            Goal::Reply(writer) => writer.salt(),
            Goal::Readout(readout) => readout.wanted.salt,
        }
    }

    pub fn is_decoding(&self) -> bool {
        self.is_decoding
    }

    /// The tokens that may come from another sequence.
    pub fn reusable(&self) -> &[TokenId] {
        match &self.goal {
            Goal::Reply(writer) => writer.reusable(),
            Goal::Readout(readout) => readout.reusable(),
        }
    }

    /// How many of its reusable tokens `tokens` begin with.
    pub fn common_prefix(&self, tokens: &[TokenId]) -> usize {
        tokens.iter().zip(self.reusable()).take_while(|(a, b)| a == b).count()
    }

    /// How much of the prompt a later job may have too.
    pub fn lasting_prompt(&self) -> usize {
        self.writer().map_or(self.reusable().len(), Writer::lasting_prompt)
    }

    /// Where the prompt's last turn begins.
    pub fn last_turn(&self) -> usize {
        self.writer().map_or(0, Writer::last_turn)
    }

    pub fn unread(&self) -> usize {
        self.tokens().len() - self.sequence.len()
    }

    pub fn prefill_tokens(&self) -> usize {
        self.prefill_tokens
    }

    pub fn is_over(&self) -> bool {
        let is_finished = self.writer().map_or(self.is_decoding, Writer::is_finished);
        self.error.is_some() || is_finished || self.cancels.iter().any(Cancel::is_cancelled)
    }

    pub fn needs_logits(&self) -> bool {
        match &self.goal {
            Goal::Reply(writer) => writer.needs_logits(),
            Goal::Readout(readout) => self.wanted > 0 && readout.needs_logits(),
        }
    }

    pub fn needs_whole_head(&self) -> bool {
        self.writer().map_or(self.needs_logits(), Writer::needs_whole_head)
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
        let read = cached.len();
        self.sequence = cached;
        self.sequence.set_insets(self.insets.iter().map(|(inset, _)| inset.clone()).collect());
        self.prefill_tokens = self.unread();
        self.with_writer(|writer| writer.start(read, history))
    }

    /// Gives up its cache. A reply stays, and is read again like a prompt.
    pub fn preempt(&mut self) {
        (self.sequence, self.is_decoding) = (Sequence::default(), false);
        self.leave_draft_model();
        self.sit_out();
    }

    /// See [`Writer::leave_draft_model`].
    pub fn leave_draft_model(&mut self) {
        if let Goal::Reply(writer) = &mut self.goal {
            writer.leave_draft_model();
        }
    }

    /// Goes back to before a step that has failed.
    pub fn undo_step(&mut self) -> Result<()> {
        self.sequence.truncate(self.read);
        self.with_writer(Writer::undo_step)
    }

    pub fn sit_out(&mut self) {
        (self.read, self.wanted) = (self.sequence.len(), 0);
        self.rows.clear();
        if let Goal::Reply(writer) = &mut self.goal {
            writer.sit_out();
        }
    }

    /// Chooses up to `rows` rows: the tokens not yet read and, if that is all of them, a draft.
    pub fn plan(&mut self, rows: usize, budget: DraftBudget, sources: &mut DraftSources) -> Result<()> {
        self.sequence.commit_ahead(self.writer().map_or(self.tokens().len(), |writer| writer.reusable().len()));
        // Images are read once the tower has been through them all, so that their rows fill whole steps.
        let first = self.insets.iter().map(|(inset, _)| &inset.tokens).find(|it| it.end > self.sequence.len());
        let first = first.filter(|_| self.next_view().is_some());
        let rows = first.map_or(rows, |it| rows.min(it.start.saturating_sub(self.sequence.len())));
        self.rows.extend(self.goal.tokens()[self.sequence.len()..].iter().take(rows));
        let Some(spare) = rows.checked_sub(self.unread()) else { return Ok(()) };
        let draft = match &mut self.goal {
            Goal::Reply(writer) => writer.draft(DraftBudget { tokens: budget.tokens.min(spare), ..budget }, sources)?,
            Goal::Readout(_) => &[],
        };
        self.rows.extend(draft);
        self.wanted = 1 + draft.len();
        Ok(())
    }

    pub fn feed(&mut self) -> Option<Feed<'_>> {
        (!self.rows.is_empty()).then_some(Feed {
            sequence: &mut self.sequence,
            tokens: &self.rows,
            outputs: self.wanted,
        })
    }

    /// See [`Writer::mask_outputs`].
    pub fn mask_outputs(&mut self) -> Result<()> {
        let count = self.wanted;
        self.with_writer(|writer| writer.mask_outputs(count))
    }

    /// See [`Writer::picks`].
    pub fn picks(&self, first: usize) -> impl Iterator<Item = Pick<'_>> {
        let own = if let Goal::Readout(readout) = &self.goal {
            readout.pick(first).filter(|_| self.wanted > 0)
        } else {
            None
        };
        self.writer().into_iter().flat_map(move |writer| writer.picks(first)).chain(own)
    }

    pub fn accept(&mut self, results: Results<'_>, sources: &mut DraftSources) -> Result<()> {
        self.steps += usize::from(self.is_decoding && !self.rows.is_empty());
        if self.wanted == 0 || self.error.is_some() {
            return Ok(());
        }
        self.is_decoding = true;
        match &mut self.goal {
            Goal::Reply(writer) => writer.accept(results, &mut self.sequence, sources),
            Goal::Readout(readout) => readout.accept(&results),
        }
    }

    /// Tells the caller how it ended, and gives what is worth keeping of its sequence.
    pub fn retire(mut self, history: &mut DraftHistory) -> Sequence {
        self.sequence.commit(self.sequence.len());
        self.sequence.set_insets(Vec::new());
        let kept = match self.goal {
            Goal::Reply(writer) => writer.retire(self.error, self.steps, history).then_some(self.sequence),
            Goal::Readout(readout) => {
                let shared = self.sequence.shared_with(readout.reusable());
                readout.retire(self.error).then(|| self.sequence.fork(shared))
            }
        };
        kept.unwrap_or_default()
    }
}

impl Goal {
    fn tokens(&self) -> &[TokenId] {
        match self {
            Self::Reply(writer) => writer.tokens(),
            Self::Readout(readout) => &readout.tokens,
        }
    }
}
