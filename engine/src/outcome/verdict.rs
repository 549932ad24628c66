//! Checks one finished attempt. The mask is not trusted: success is the word of the validator and the rules.

use serde_json::Value;

use super::repair;
use crate::generate::Generated;
use crate::{Action, Answer, Cancel, Failure, Finish, Format, Options, Result, Ruling, Status, Violation};

/// The formats that a reply was held to.
pub struct Formats {
    pub answer: Option<Format>,
    pub calls: Option<Format>,
}

/// All that an attempt is judged by.
pub struct Judge<'a> {
    pub formats: &'a Formats,
    pub options: &'a Options,
    pub cancel: &'a Cancel,
}

impl Judge<'_> {
    /// Gives `answer`, which was made from `reply`, its status. Free text with no rules gets none.
    pub fn judge(&self, answer: &mut Answer, reply: &Generated) -> Result<()> {
        let format = self.formats.answer.as_ref();
        let calls = self.formats.calls.as_ref().filter(|_| reply.began_call);
        if format.is_none() && calls.is_none() && self.options.rules.is_empty() {
            return Ok(());
        }
        answer.set_status(Status::Valid);
        match (answer.finish, calls, format) {
            (Finish::Cancelled, ..) => note_cancelled(answer),
            (_, None, Some(format)) if let Some(reason) = format.refusal(reply.content.trim_start()) => {
                answer.note_fault(Failure::Refusal, Action::Stop, reason);
            }
            (Finish::Length, ..) => note_cut(answer),
            (_, None, None) => self.apply_rules(answer)?,
            (_, Some(format), _) => read_calls(answer, &reply.calls, format),
            (_, None, Some(format)) => {
                self.check_format(answer, format, reply.written);
                if answer.usable {
                    self.apply_rules(answer)?;
                }
            }
        }
        Ok(())
    }

    fn check_format(&self, answer: &mut Answer, format: &Format, written: usize) {
        if !self.options.mask && format.is_json() {
            repair::unwrap_json(answer);
        }
        if answer.finish == Finish::Closed {
            let reason = format!("{}, and the engine wrote its ending", cut_after(answer));
            answer.note_fault(Failure::Incomplete, Action::Repair, reason);
            if format.is_json() {
                answer.filled = crate::schema::filled_fields(&answer.content, written);
            }
        }
        let checked = format.validate(&answer.content);
        note_format_checks(answer, format, checked);
        if let Some(schema) = format.schema().filter(|_| answer.usable) {
            answer.omitted = serde_json::from_str::<Value>(&answer.content).ok().map(|value| schema.omitted(&value));
        }
    }

    /// Applies the rules in order, up to the first that rejects. So a rejection outranks a call for review.
    fn apply_rules(&self, answer: &mut Answer) -> Result<()> {
        let mut doubts = Vec::new();
        for rule in &self.options.rules {
            let finding = rule.apply(&answer.content, self.cancel);
            if self.cancel.is_cancelled() {
                note_cancelled(answer);
                return Ok(());
            }
            let finding = finding?;
            answer.note_check(rule.name(), finding == Ok(Ruling::Accept));
            match finding {
                Ok(Ruling::Accept) => {}
                Ok(Ruling::Review(reason)) => doubts.push(reason),
                Ok(Ruling::Reject(reason)) => {
                    answer.note_fault(Failure::Rule, Action::Stop, reason);
                }
                Err(violation) => answer.note_violation(violation),
            }
            if !answer.usable {
                return Ok(());
            }
        }
        if !doubts.is_empty() {
            answer.note_fault(Failure::Rule, Action::Review, doubts.join("; "));
        }
        Ok(())
    }
}

fn read_calls(answer: &mut Answer, calls: &[String], format: &Format) {
    let parse = |text: &String| {
        format.validate(text)?;
        serde_json::from_str(text).map_err(|error| Violation::Parse(error.to_string()))
    };
    let checked = calls.iter().map(parse).collect::<Result<_, _>>().map(|calls| answer.tool_calls = calls);
    note_format_checks(answer, format, checked);
}

fn note_format_checks(answer: &mut Answer, format: &Format, checked: Result<(), Violation>) {
    let parsed = !matches!(checked, Err(Violation::Parse(_)));
    answer.note_check("parse", parsed);
    if parsed && format.is_json() {
        answer.note_check("schema", checked.is_ok());
    }
    if let Err(violation) = checked {
        answer.note_violation(violation);
    }
}

pub(super) fn note_cancelled(answer: &mut Answer) {
    answer.finish = Finish::Cancelled;
    answer.note_fault(Failure::Incomplete, Action::Stop, "the request was cancelled");
}

pub(super) fn note_cut(answer: &mut Answer) {
    let reason = format!("{}; raise the token limit or the context", cut_after(answer));
    answer.note_fault(Failure::Incomplete, Action::Stop, reason);
}

fn cut_after(answer: &Answer) -> String {
    format!("the answer was cut after {} tokens", answer.usage.thinking_tokens + answer.usage.answer_tokens)
}
