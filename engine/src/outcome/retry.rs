//! Decides whether a failed attempt is followed by another, and what that one is asked.
//!
//! A retry is the request's own conversation, the latest failed answer, and the reason. So it starts from the cached
//! prompt, and does not grow with the attempts.

use crate::engine::Loaded;
use crate::prepare::Prepared;
use crate::prompt::Input;
use crate::{Action, Answer, Attempt, Error, Failure, Finish, Message, Options, Result, Role, Status, Timings, Usage};

/// The attempts of one request that have been given up.
#[derive(Default)]
pub struct Retries {
    /// What each retry was shown: an answer, and what was wrong with it.
    shown: Vec<[Message; 2]>,
    attempts: Vec<Attempt>,
    usage: Usage,
    timings: Timings,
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
        let mut give_up = |why: &str| {
            answer.warnings.push(format!("no further attempt was made, as {why}"));
            Ok(None)
        };
        let sampling = answer.sampling;
        if !is_new && (sampling.candidates() == 1 || sampling.top_p == 0.0) {
            return give_up("it would repeat an earlier one; raise the temperature for different answers");
        }
        let seed = options.seed.map(|seed| seed.wrapping_add(self.shown.len() as u64 + 1));
        let prepared = match Prepared::new(model, input, &shown, &Options { seed, ..options.clone() }) {
            Err(Error::PromptTooLong { .. }) => return give_up("the context has no room for one"),
            prepared => prepared?,
        };

        let retried = Attempt { action: Action::Retry, content: Some(answer.content.clone()), ..fault };
        let faults = answer.attempts.as_deref().unwrap_or_default();
        self.attempts.extend(faults[..faults.len() - 1].iter().chain([&retried]).cloned());
        self.shown.push(shown);
        self.add_cost(answer);
        Ok(Some((prepared, retried)))
    }

    /// Adds the earlier attempts, and what they cost, to the final one.
    pub fn conclude(&mut self, answer: &mut Answer) {
        if self.shown.is_empty() {
            return;
        }
        self.add_cost(answer);
        (answer.usage, answer.timings) = (self.usage, self.timings);
        answer.attempts.get_or_insert_default().splice(..0, self.attempts.drain(..));
        if answer.status == Some(Status::Valid) {
            answer.set_status(Status::RetriedValid);
        }
    }

    fn add_cost(&mut self, Answer { usage, timings, .. }: &Answer) {
        self.usage.prompt_tokens += usage.prompt_tokens;
        self.usage.cached_tokens += usage.cached_tokens;
        self.usage.thinking_tokens += usage.thinking_tokens;
        self.usage.answer_tokens += usage.answer_tokens;
        self.usage.steps += usage.steps;
        self.timings.load_ms = timings.load_ms;
        self.timings.prompt_ms += timings.prompt_ms;
        self.timings.decode_ms += timings.decode_ms;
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
