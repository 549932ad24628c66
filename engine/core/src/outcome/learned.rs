//! Lets what was learned revise an answer. The revision passes every check that the model's own answer must.

use std::collections::HashSet;

use qwen_run_format::{Doubt, Format};
use qwen_run_learn::{FirstAnswer, Guess, Revision};

use super::Judge;
use super::verdict::{SOURCE_CHECK, check_shape, check_source, is_sound, note_omitted};
use crate::error::Result;
use crate::report::{Action, Answer, Finish, Status};

impl Judge<'_> {
    /// Judges a stored answer again, from what the model itself wrote.
    pub fn judge_again(&self, answer: &mut Answer) -> Result<()> {
        if let Some(format) = self.formats.answer.as_ref().filter(|_| is_sound(answer) && answer.finish == Finish::Stop)
        {
            self.revise_and_check(answer, format)?;
            self.hold(answer);
            let was_retried =
                answer.attempts.iter().flatten().any(|it| matches!(it.action, Action::Retry | Action::Think));
            if answer.status == Some(Status::Valid) && was_retried {
                answer.set_status(Status::RetriedValid);
            }
        }
        Ok(())
    }

    /// The last checks of an answer that has been through those of its format. If they reject its revision, the model's
    /// own values stand.
    pub(super) fn revise_and_check(&self, answer: &mut Answer, format: &Format) -> Result<()> {
        let Some(guess) = self.options.guess.as_ref().filter(|_| is_sound(answer) && answer.finish == Finish::Stop)
        else {
            return self.check_meaning(answer);
        };
        let first = answer.first();
        for revision in [true, false].into_iter().filter_map(|may_change| guess.revise(&first, may_change)) {
            let mut revised = answer.clone();
            self.adopt(&mut revised, format, guess, &first, &revision);
            self.check_meaning(&mut revised)?;
            if is_sound(&revised) || revision.content == first.content || revised.finish == Finish::Cancelled {
                *answer = revised;
                return Ok(());
            }
        }
        self.check_meaning(answer)
    }

    fn adopt(&self, answer: &mut Answer, format: &Format, guess: &Guess, first: &FirstAnswer, revision: &Revision) {
        let is_same = std::mem::replace(&mut answer.content, revision.content.clone()) == revision.content;
        let moved = |doubt: &Doubt| Some(Doubt::new(doubt.kind, revision.moved(&doubt.pointer)?, &doubt.reason));
        let of_whole = |doubt: &Doubt| doubt.pointer.is_empty().then(|| doubt.clone());
        answer.doubts = first.doubts.iter().filter_map(|it| of_whole(it).or_else(|| moved(it))).collect();
        answer.conflicts = std::mem::take(&mut answer.conflicts)
            .into_iter()
            .filter_map(|(at, it)| Some((revision.moved(&at)?, it)))
            .collect();
        // A thought would not help where the ranker has the last word.
        let shares =
            std::mem::take(&mut answer.shares).into_iter().filter_map(|(at, it)| Some((revision.moved(&at)?, it)));
        answer.shares = shares.filter(|(at, _)| !revision.decided.contains(at)).collect();
        (answer.confidence, answer.before_learning) = (Some(revision.confidence.clone()), Some(first.clone()));

        answer.checks.clear();
        answer.attempts.iter_mut().for_each(|all| all.retain(|it| it.action != Action::Review));
        let is_repaired = answer.attempts.iter().flatten().last().is_some_and(|it| it.action == Action::Repair);
        answer.set_status(if is_repaired { Status::Repaired } else { Status::Valid });
        let settled = self.settle(answer, format);
        check_shape(answer, format, &settled);
        match self.options.grounds() && is_sound(answer) {
            true if is_same && answer.parts.is_some() && answer.usable => answer.note_check(SOURCE_CHECK, true),
            true => check_source(answer, guess.locate(&answer.content)),
            false => {}
        }
        note_omitted(answer, format);
        super::places::add(answer, format, self.options, |pointer| revision.changed.contains(pointer));
        let mut seen = HashSet::new();
        answer.doubts.retain(|doubt| seen.insert((doubt.kind, doubt.pointer.clone(), doubt.reason.clone())));
    }
}
