//! Checks one finished attempt. The mask is not trusted: success is the word of the validator and the rules.

use serde_json::Value;

use super::answer::describe_loop;
use super::{confidence, repair, unsure};
use crate::generate::Generated;
use crate::ground::{self, Grounding, Missing};
use crate::pointer::places;
use crate::prepare::Formats;
use crate::{Action, Answer, Cancel, Failure, Finish, Format, Options, Result, Ruling, Status, Violation};

const SOURCE_CHECK: &str = "source";
const CONFIDENCE_CHECK: &str = "confidence";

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
            (Finish::Length | Finish::Loop, ..) => note_cut(answer),
            (_, None, None) => self.apply_rules(answer)?,
            (_, Some(format), _) => read_calls(answer, &reply.calls, format),
            (_, None, Some(format)) if self.options.is_part => self.check_part(answer, format, reply),
            (_, None, Some(format)) => {
                self.check_format(answer, format, reply);
                self.check_meaning(answer)?;
            }
        }
        Ok(())
    }

    /// Gives its status to an answer that was joined from parts, whose values have been found in the source.
    pub fn judge_joined(&self, answer: &mut Answer) -> Result<()> {
        let Some(format) = &self.formats.answer else { return Ok(()) };
        answer.set_status(Status::Valid);
        let schema = format.schema().filter(|_| self.options.grounds());
        let missing = schema.map_or_else(Missing::default, |schema| ground::leave_out(schema, &mut answer.content));
        check_shape(answer, format, &missing);
        if self.options.grounds() && answer.usable {
            answer.note_check(SOURCE_CHECK, true);
        }
        note_omitted(answer, format);
        for all in answer.confidence.iter_mut().chain([&mut answer.shares]) {
            all.retain(|pointer, _| !missing.left_out.contains(pointer));
        }
        note_left_out(answer, &missing);
        self.check_meaning(answer)
    }

    fn check_meaning(&self, answer: &mut Answer) -> Result<()> {
        if answer.usable {
            self.apply_rules(answer)?;
        }
        self.check_confidence(answer);
        Ok(())
    }

    /// The answer to a part of a text need only parse, and have its values from that part.
    fn check_part(&self, answer: &mut Answer, format: &Format, reply: &Generated) {
        if !self.options.mask && format.is_json() {
            repair::unwrap_json(answer);
        }
        match (format.validate_shape(&answer.content), format.grounding()) {
            (Err(violation @ Violation::Parse(_)), _) => answer.note_violation(violation),
            (_, Some(grounding)) => check_source(answer, grounding),
            (_, None) => {}
        }
        self.explain(answer, format, reply);
    }

    fn check_format(&self, answer: &mut Answer, format: &Format, reply: &Generated) {
        if !self.options.mask && format.is_json() {
            repair::unwrap_json(answer);
        }
        let masked = format.grounding().filter(|_| self.options.mask);
        let missing = masked.map_or_else(Missing::default, |it| ground::leave_out(&it.schema, &mut answer.content));
        if answer.finish == Finish::Closed {
            let reason = format!("{}, and the engine wrote its ending", cut_after(answer));
            answer.note_fault(Failure::Incomplete, Action::Repair, reason);
            if format.is_json() {
                answer.filled = crate::schema::filled_fields(&answer.content, reply.written);
            }
        }
        check_shape(answer, format, &missing);
        if let Some(grounding) = format.grounding().filter(|_| answer.usable) {
            check_source(answer, grounding);
        }
        note_omitted(answer, format);
        self.explain(answer, format, reply);
        // Only now, when nothing more needs the offsets of the model's own text.
        note_left_out(answer, &missing);
    }

    /// Adds what the model thought of each value, as far as that was asked for.
    fn explain(&self, answer: &mut Answer, format: &Format, reply: &Generated) {
        let (wants_fields, wants_confidence) = (self.options.logprobs.is_some(), self.options.wants_confidence());
        let values = (wants_fields || wants_confidence).then(|| confidence::values(&answer.content, reply, format));
        let Some(values) = values.flatten() else { return };
        if wants_fields {
            answer.fields = Some(values.iter().map(|value| (value.pointer.clone(), value.field())).collect());
        }
        if wants_confidence {
            let source = |pointer| Some(answer.sources.as_ref()?.get(pointer)?.text.as_str());
            let odds: Vec<_> = values.iter().map(|it| (&it.pointer, it.odds(source(&it.pointer)))).collect();
            answer.confidence =
                Some(odds.iter().map(|&(pointer, odds)| (pointer.clone(), odds.confidence())).collect());
            answer.shares = odds.iter().map(|&(pointer, odds)| (pointer.clone(), odds.share)).collect();
            answer.choices = format.choices().filter(|_| self.options.mask).map(|it| confidence::choices(it, reply));
        }
    }

    /// Holds an answer that has passed all else, if one of its values is doubtful.
    fn check_confidence(&self, answer: &mut Answer) {
        let Some(threshold) = self.options.review_below.filter(|_| answer.usable) else { return };
        let doubt = unsure::doubt("confidence", answer.confidence.iter().flatten(), threshold);
        answer.note_check(CONFIDENCE_CHECK, doubt.is_none());
        if let Some(reason) = doubt {
            answer.note_fault(Failure::Confidence, Action::Review, reason);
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

fn check_shape(answer: &mut Answer, format: &Format, missing: &Missing) {
    match missing.required.is_empty() {
        true => note_format_checks(answer, format, format.validate_shape(&answer.content)),
        false => note_missing(answer, &missing.required),
    }
}

fn note_omitted(answer: &mut Answer, format: &Format) {
    if let Some(schema) = format.schema().filter(|_| answer.usable) {
        answer.omitted = serde_json::from_str::<Value>(&answer.content).ok().map(|value| schema.omitted(&value));
    }
}

fn note_left_out(answer: &mut Answer, missing: &Missing) {
    if !missing.left_out.is_empty() {
        let cause = if answer.finish == Finish::Closed {
            "the model found or reached no value for"
        } else {
            "the source has no value for"
        };
        answer.content.retain(|c| c != ground::BLANK);
        answer.warnings.push(format!("{cause} {}, which was left out", places(&missing.left_out)));
    }
}

fn note_missing(answer: &mut Answer, required: &[String]) {
    if required.iter().any(|pointer| answer.filled.contains(pointer)) {
        return note_cut(answer);
    }
    answer.note_check("parse", true);
    answer.note_check(SOURCE_CHECK, false);
    let reason = format!("the source has no value for {}; allow null there if it may be absent", places(required));
    answer.note_violation(Violation::Source(reason));
}

/// For an answer that satisfies its schema.
fn check_source(answer: &mut Answer, grounding: &Grounding) {
    let located = grounding.locate(&answer.content);
    answer.note_check(SOURCE_CHECK, located.is_ok());
    match located {
        Ok(located) => {
            answer.sources = Some(located.spans);
            answer.warnings.extend(located.warnings);
        }
        Err(reason) => answer.note_violation(Violation::Source(reason)),
    }
}

fn read_calls(answer: &mut Answer, calls: &[String], format: &Format) {
    let checked = calls
        .iter()
        .map(|text| format.read_call(text))
        .collect::<Result<_, _>>()
        .map(|calls| answer.tool_calls = calls);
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
    let reason = match answer.loops.last().filter(|_| answer.finish == Finish::Loop) {
        Some(found) => {
            format!("{}; bound it with maxItems or maxLength, or raise the temperature", describe_loop(found))
        }
        None => format!("{}; raise the token limit or the context", cut_after(answer)),
    };
    answer.note_fault(Failure::Incomplete, Action::Stop, reason);
}

fn cut_after(answer: &Answer) -> String {
    format!("the answer was cut after {} tokens", answer.usage.thinking_tokens + answer.usage.answer_tokens)
}
