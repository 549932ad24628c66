//! Decides whether a failed attempt is followed by another, and what that one is asked.
//!
//! A retry is the request's own conversation, the latest failed answer, and the reason. So it starts from the cached
//! prompt, and does not grow with the attempts. An attempt that only adds thinking is shown nothing of the one before.

use qwen_run_models::{Message, Role};

use crate::error::{Error, Result};
use crate::model::Loaded;
use crate::options::{Input, Options, Think};
use crate::outcome::unsure;
use crate::report::{Action, Answer, Attempt, Failure, Finish, Status, Timings, Usage};
use crate::run::prepare::Prepared;

/// The attempts of one request that have been given up.
#[derive(Default)]
pub struct Retries {
    /// What each retry was shown: an answer, and what was wrong with it.
    shown: Vec<[Message; 2]>,
    attempts: Vec<Attempt>,
    usage: Usage,
    timings: Timings,
    /// The answer that was given at once, before the model was made to think.
    quick: Option<Answer>,
}

impl Retries {
    /// The attempt that follows `answer`, with the fault that calls for it. `options` has the request's seed.
    pub fn after(
        &mut self,
        answer: &mut Answer,
        model: &Loaded,
        input: &Input,
        options: &Options,
    ) -> Result<Option<(Prepared, Attempt)>> {
        if options.think == Think::WhenUnsure
            && self.quick.is_none()
            && self.shown.is_empty()
            && !options.leaves_no_thought()
            && let Some(fault) = unsure::reason_to_think(answer, options)
        {
            self.quick = Some(answer.clone());
            let prepared = match Prepared::new(model, input, &[], &self.next_options(options)) {
                Err(Error::PromptTooLong { .. }) => {
                    answer.warnings.push("the model did not think, as the context has no room for that".into());
                    self.quick = None;
                    return Ok(None);
                }
                prepared => prepared?,
            };
            self.give_up(answer, &fault);
            return Ok(Some((prepared, fault)));
        }
        let Some(fault) = answer.fault().filter(|_| self.shown.len() < options.retries).cloned() else {
            return Ok(None);
        };
        if answer.finish == Finish::Cancelled || fault.failure == Failure::Refusal || fault.action == Action::Review {
            return Ok(None);
        }
        // Under the mask, the model has said that the source lacks a value. Asking again would press it to make one up.
        if fault.failure == Failure::Source && options.mask {
            return Ok(None);
        }
        let shown = [
            Message::new(Role::Assistant, &answer.content),
            Message::new(Role::User, correction(&fault, answer.finish)),
        ];
        let is_new = matches!(input, Input::Chat(_)) && !self.shown.contains(&shown);
        let mut stop = |why: &str| {
            answer.warnings.push(format!("no further attempt was made, as {why}"));
            Ok(None)
        };
        let sampling = answer.sampling;
        if !is_new && (sampling.candidates() == 1 || sampling.top_p == 0.0) {
            return stop("it would repeat an earlier one; raise the temperature for different answers");
        }
        let seed = options.seed.map(|seed| seed.wrapping_add(self.shown.len() as u64 + 1));
        let prepared = match Prepared::new(model, input, &shown, &Options { seed, ..self.next_options(options) }) {
            Err(Error::PromptTooLong { .. }) => return stop("the context has no room for one"),
            prepared => prepared?,
        };

        let retried = Attempt { action: Action::Retry, content: Some(answer.content.clone()), ..fault };
        self.give_up(answer, &retried);
        self.shown.push(shown);
        Ok(Some((prepared, retried)))
    }

    /// Adds the earlier attempts, and what they cost, to the final one.
    pub fn conclude(&mut self, answer: &mut Answer) {
        if self.attempts.is_empty() {
            return;
        }
        self.add_cost(answer);
        let quick = self.quick.take().filter(|quick| quick.usable);
        if let Some((mut quick, reason)) = quick.zip(unsure::reason_to_go_back(answer)) {
            quick.warnings.push(format!("this doubtful answer was kept, as the one after thinking failed: {reason}"));
            *answer = quick;
        } else {
            answer.attempts.get_or_insert_default().splice(..0, self.attempts.drain(..));
            if answer.status == Some(Status::Valid) {
                answer.set_status(Status::RetriedValid);
            }
        }
        (answer.usage, answer.timings) = (self.usage, self.timings);
    }

    /// Once the model has had to think, it does so in every further attempt.
    fn next_options(&self, options: &Options) -> Options {
        match self.quick {
            Some(_) => Options { think: Think::On, confidence: options.wants_confidence(), ..options.clone() },
            None => options.clone(),
        }
    }

    /// Notes what was repaired in `answer`, the fault for which it is replaced, and its cost.
    fn give_up(&mut self, answer: &Answer, fault: &Attempt) {
        let repairs = answer.attempts.iter().flatten().filter(|attempt| attempt.action == Action::Repair);
        self.attempts.extend(repairs.chain([fault]).cloned());
        self.add_cost(answer);
    }

    fn add_cost(&mut self, Answer { usage, timings, .. }: &Answer) {
        self.usage.add(usage);
        self.timings.add(timings);
    }
}

/// What the model is told of a fault.
fn correction(fault: &Attempt, finish: Finish) -> String {
    match fault.failure {
        _ if finish == Finish::Loop => {
            "That answer kept repeating itself. Answer again, and say each thing once.".into()
        }
        Failure::Incomplete => "That answer was cut off because it was too long. Answer again, more briefly.".into(),
        _ => format!("That answer was rejected: {}\nAnswer again in full, with that corrected.", fault.reason),
    }
}
