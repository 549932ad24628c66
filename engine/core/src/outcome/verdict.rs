//! Checks one finished attempt. The mask is not trusted: success is the word of the validator and the rules.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use qwen_run_format::edit::Edited;
use qwen_run_format::ground::{Findings, Literals};
use qwen_run_format::pointer::places;
use qwen_run_format::schema::Settled;
use qwen_run_format::{Doubt, DoubtKind, Format, Violation};
use qwen_run_models::ToolCall;
use serde_json::Value;

use super::{confidence, repair, repeats, unsure};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::generate::Generated;
use crate::options::{Options, Ruling};
use crate::report::{Action, Answer, Failure, Finish, Part, Status, describe_loop};

pub(super) const SOURCE_CHECK: &str = "source";
const CONFIDENCE_CHECK: &str = "confidence";

/// The formats that a reply is held to.
pub struct Formats {
    pub answer: Option<Format>,
    pub calls: Option<Format>,
    /// Of the texts that JSON answers and calls are about.
    pub literals: Option<Arc<Literals>>,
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
        if format.is_none() && calls.is_none() && !self.options.has_rules() && answer.doubts.is_empty() {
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
            (_, Some(format), _) => {
                read_calls(answer, &reply.calls, format);
                answer.doubts.extend(doubts(reply));
            }
            (_, None, Some(format)) if self.options.is_part => {
                self.check_part(answer, format, reply);
                return Ok(());
            }
            (_, None, Some(format)) => {
                self.check_format(answer, format, reply);
                self.revise_and_check(answer, format)?;
            }
        }
        self.hold(answer);
        Ok(())
    }

    /// Gives its status to an answer that was joined from parts, whose values have been found in the source.
    pub fn judge_joined(&self, answer: &mut Answer) -> Result<()> {
        let Some(format) = &self.formats.answer else { return Ok(()) };
        answer.set_status(Status::Valid);
        let settled = self.settle(answer, format);
        for all in answer.confidence.iter_mut().chain([&mut answer.shares]) {
            *all = moved(std::mem::take(all), &settled.edited);
        }
        answer.sources = answer.sources.take().map(|all| moved(all, &settled.edited));
        answer.conflicts = moved(std::mem::take(&mut answer.conflicts), &settled.edited);
        check_shape(answer, format, &settled);
        if self.options.grounds() && answer.usable {
            answer.note_check(SOURCE_CHECK, true);
        }
        note_omitted(answer, format);
        super::places::add(answer, format, self.options, |_| true);
        self.revise_and_check(answer, format)?;
        self.hold(answer);
        Ok(())
    }

    pub(super) fn check_meaning(&self, answer: &mut Answer) -> Result<()> {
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
        answer.doubts.extend(doubts(reply));
        match (format.validate_shape(&answer.content), format.grounding()) {
            (Err(violation @ Violation::Parse(_)), _) => answer.note_violation(violation),
            (_, Some(grounding)) => check_source(answer, grounding.locate(&answer.content)),
            (_, None) => {}
        }
        self.check_repeats(answer, format);
        let unedited = Edited::new(&answer.content, &Default::default());
        self.explain(answer, format, reply, &unedited.text, &unedited);
    }

    fn check_format(&self, answer: &mut Answer, format: &Format, reply: &Generated) {
        if !self.options.mask && format.is_json() {
            repair::unwrap_json(answer);
        }
        answer.doubts.extend(doubts(reply));
        let written = answer.content.clone();
        let settled = self.settle(answer, format);
        if answer.finish == Finish::Closed {
            let reason = format!("{}, and the engine wrote its ending", cut_after(answer));
            answer.note_fault(Failure::Incomplete, Action::Repair, reason);
            let filled = format.is_json().then(|| qwen_run_format::schema::filled_fields(&written, reply.written));
            answer.filled = filled.iter().flatten().filter_map(|pointer| settled.edited.moved(pointer)).collect();
        }
        check_shape(answer, format, &settled);
        if is_sound(answer) {
            format
                .grounding()
                .into_iter()
                .for_each(|grounding| check_source(answer, grounding.locate(&answer.content)));
            self.check_repeats(answer, format);
        }
        note_omitted(answer, format);
        self.explain(answer, format, reply, &written, &settled.edited);
        super::places::add(answer, format, self.options, |_| true);
    }

    /// Takes the nulls out that stand for no value.
    pub(super) fn settle(&self, answer: &mut Answer, format: &Format) -> Settled {
        let settled = match format.schema().filter(|_| self.options.mask) {
            Some(schema) => schema.settle(&answer.content, self.options.grounds()),
            None => Settled::untouched(&answer.content),
        };
        answer.content.clone_from(&settled.edited.text);
        for doubt in &mut answer.doubts {
            doubt.pointer = settled.edited.moved(&doubt.pointer).unwrap_or_else(|| doubt.pointer.clone());
        }
        settled
    }

    fn check_repeats(&self, answer: &mut Answer, format: &Format) {
        let is_known = answer.doubts.iter().any(|doubt| doubt.kind == DoubtKind::Loop);
        if let (Some(literals), Ok(value), false) =
            (&self.formats.literals, serde_json::from_str(&answer.content), is_known)
        {
            answer.doubts.extend(repeats::doubts(&value, format.schema(), literals));
        }
    }

    /// Adds what the model thought of each value, as far as that was asked for. `written` is the answer before its edits.
    fn explain(&self, answer: &mut Answer, format: &Format, reply: &Generated, written: &str, edited: &Edited) {
        let (wants_fields, wants_confidence) = (self.options.logprobs.is_some(), self.options.wants_confidence());
        let values = (wants_fields || wants_confidence).then(|| confidence::values(written, reply, format));
        let Some(values) = values.flatten() else { return };
        let values: Vec<_> = values.iter().filter_map(|value| Some((edited.moved(&value.pointer)?, value))).collect();
        if wants_fields {
            answer.fields = Some(values.iter().map(|(pointer, value)| (pointer.clone(), value.field())).collect());
        }
        if wants_confidence {
            let is_copy = |text: String| self.formats.literals.as_ref().is_some_and(|it| it.count(&text.into(), 1) > 0);
            let odds =
                |pointer, value: &confidence::Written| match answer.sources.as_ref().and_then(|all| all.get(pointer)) {
                    None if value.sentence().is_some_and(|text| !is_copy(text)) => value.odds_by_token(),
                    span => value.odds(span.map(|span| span.text.as_str())),
                };
            let odds: Vec<_> = values.iter().map(|(pointer, value)| (pointer, odds(pointer, value))).collect();
            answer.confidence =
                Some(odds.iter().map(|&(pointer, odds)| (pointer.clone(), odds.confidence())).collect());
            answer.shares = odds.iter().map(|&(pointer, odds)| (pointer.clone(), odds.share)).collect();
            answer.choices = format.choices().filter(|_| self.options.mask).map(|it| confidence::choices(it, reply));
        }
    }

    /// Holds an answer that has a doubt which is not accepted. This is the one place where doubts become a status.
    pub(super) fn hold(&self, answer: &mut Answer) {
        const MAX_REASONS: usize = 5;
        let doubts: Vec<_> = answer.doubts.iter().filter(|it| !self.options.accept.contains(&it.kind)).collect();
        if doubts.is_empty() || !is_sound(answer) {
            return;
        }
        let mut reasons: Vec<String> = doubts.iter().take(MAX_REASONS).map(ToString::to_string).collect();
        reasons.extend((doubts.len() > MAX_REASONS).then(|| format!("And {} more", doubts.len() - MAX_REASONS)));
        match answer.attempts.iter_mut().flatten().last().filter(|last| last.action == Action::Review) {
            Some(last) if last.failure == Failure::Source => last.reason = reasons.join(". "),
            Some(last) => last.reason = format!("{}. {}", last.reason, reasons.join(". ")),
            None => drop(answer.note_fault(Failure::Doubt, Action::Review, reasons.join(". "))),
        }
    }

    /// Holds an answer that has passed all else, if one of its values is doubtful.
    fn check_confidence(&self, answer: &mut Answer) {
        let Some(threshold) = self.options.review_below.filter(|_| answer.usable) else { return };
        let doubt = unsure::doubt("confidence", answer.confidence.iter().flatten(), threshold, self.options);
        answer.note_check(CONFIDENCE_CHECK, doubt.is_none());
        if let Some(reason) = doubt {
            answer.note_fault(Failure::Confidence, Action::Review, reason);
        }
    }

    /// Applies the rules in order, up to the first that rejects. So a rejection outranks a call for review.
    fn apply_rules(&self, answer: &mut Answer) -> Result<()> {
        let mut doubts = Vec::new();
        for rule in self.options.all_rules() {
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

/// Whether it has passed every check so far, or is merely held.
pub(super) fn is_sound(answer: &Answer) -> bool {
    answer.usable || answer.status == Some(Status::NeedsHumanReview)
}

/// Those that arose while the reply was written.
fn doubts(reply: &Generated) -> impl Iterator<Item = Doubt> {
    let loops = reply.loops.iter().filter(|it| it.part != Part::Thinking);
    let doubt = |it: &crate::report::Loop| {
        let reason =
            format!("{}; take out the repeats", describe_loop(&crate::report::Loop { pointer: None, ..it.clone() }));
        Doubt::new(DoubtKind::Loop, it.pointer.clone().unwrap_or_default(), reason)
    };
    reply.doubts.iter().cloned().chain(loops.map(doubt))
}

fn moved<T>(all: BTreeMap<String, T>, edited: &Edited) -> BTreeMap<String, T> {
    all.into_iter().filter_map(|(pointer, value)| Some((edited.moved(&pointer)?, value))).collect()
}

pub(super) fn check_shape(answer: &mut Answer, format: &Format, settled: &Settled) {
    match settled.required.is_empty() {
        true => note_format_checks(answer, format, format.validate_shape(&answer.content)),
        false => note_missing(answer, settled),
    }
}

pub(super) fn note_omitted(answer: &mut Answer, format: &Format) {
    if let Some(schema) = format.schema().filter(|_| answer.usable) {
        answer.omitted = serde_json::from_str::<Value>(&answer.content).ok().map(|value| schema.omitted(&value));
    }
}

/// An answer that lacks a required value is held, so that its other values are not lost. One without any is rejected.
fn note_missing(answer: &mut Answer, Settled { required, has_values, .. }: &Settled) {
    const REMEDY: &str = "allow null there if it may be absent";
    if required.iter().any(|pointer| answer.filled.contains(pointer)) {
        return note_cut(answer);
    }
    answer.note_check("parse", true);
    answer.note_check(SOURCE_CHECK, false);
    let reason = format!("the source has no value for {}; {REMEDY}", places(required));
    answer.note_fault(Failure::Source, if *has_values { Action::Review } else { Action::Stop }, reason);
    let known: HashSet<String> = answer.doubts.iter().map(|doubt| doubt.pointer.clone()).collect();
    let doubt = |pointer| Doubt::new(DoubtKind::Missing, pointer, format!("the source has no value; {REMEDY}"));
    answer.doubts.extend(required.iter().filter(|pointer| !known.contains(*pointer)).map(doubt));
}

/// A value that the source lacks rejects the answer, unless the engine let it through itself, with a doubt.
pub(super) fn check_source(answer: &mut Answer, located: Result<Findings, String>) {
    let doubted: HashSet<&String> = answer.doubts.iter().map(|doubt| &doubt.pointer).collect();
    let mut is_whole = true;
    let located = located.and_then(|mut located| {
        is_whole = located.absent.is_empty();
        located.absent.retain(|pointer| !doubted.contains(pointer));
        located.whole()
    });
    if answer.usable {
        answer.note_check(SOURCE_CHECK, is_whole && located.is_ok());
    }
    match located {
        Ok(located) => {
            answer.sources = Some(located.spans);
            answer.doubts.extend(located.doubts);
        }
        Err(reason) => answer.note_violation(Violation::Source(reason)),
    }
}

fn read_calls(answer: &mut Answer, calls: &[String], format: &Format) {
    let checked = calls
        .iter()
        .map(|text| format.read_call(text).map(|(name, arguments)| ToolCall::new(name, arguments)))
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
        Some(found) => format!("{}; retry, raise the temperature, or use a larger model", describe_loop(found)),
        None => format!("{}; raise the token limit or the context", cut_after(answer)),
    };
    answer.note_fault(Failure::Incomplete, Action::Stop, reason);
}

fn cut_after(answer: &Answer) -> String {
    format!("the answer was cut after {} tokens", answer.usage.thinking_tokens + answer.usage.answer_tokens)
}
