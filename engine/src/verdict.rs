//! Checks a finished reply against its format. The mask is not trusted: success is the validator's word.

use serde_json::Value;

use crate::generate::Generated;
use crate::{Action, Attempt, Failure, Finish, Format, Status, ToolCall, Violation};

/// The formats that a reply was held to.
pub struct Formats {
    pub answer: Option<Format>,
    pub calls: Option<Format>,
}

/// What the checks found.
#[derive(Default)]
pub struct Verdict {
    pub status: Option<Status>,
    pub attempt: Option<Attempt>,
    pub tool_calls: Vec<ToolCall>,
    pub omitted: Option<Vec<String>>,
    pub filled: Vec<String>,
}

impl Verdict {
    fn fault(status: Status, failure: Failure, action: Action, reason: impl Into<String>) -> Self {
        Self {
            status: Some(status),
            attempt: Some(Attempt { failure, action, reason: reason.into() }),
            ..Self::default()
        }
    }

    fn rejected(violation: Violation) -> Self {
        match violation {
            Violation::Parse(reason) => Self::fault(Status::Rejected, Failure::Parse, Action::Stop, reason),
            Violation::Schema(reason) => Self::fault(Status::Rejected, Failure::Schema, Action::Stop, reason),
        }
    }
}

pub fn judge(reply: &Generated, formats: &Formats) -> Verdict {
    let tokens = reply.usage.thinking_tokens + reply.usage.answer_tokens;
    let cut = |reason| Verdict::fault(Status::Incomplete, Failure::Incomplete, Action::Stop, reason);
    let calls = formats.calls.as_ref().filter(|_| reply.began_call);
    match (reply.finish, calls, &formats.answer) {
        (_, None, None) => Verdict::default(),
        (Finish::Cancelled, ..) => cut("the request was cancelled".to_owned()),
        (_, None, Some(format)) if let Some(reason) = format.refusal(&reply.content) => {
            Verdict::fault(Status::Refusal, Failure::Refusal, Action::Stop, reason)
        }
        (Finish::Length, ..) => {
            cut(format!("the answer was cut after {tokens} tokens; raise the token limit or the context"))
        }
        (_, Some(format), _) => judge_calls(reply, format).unwrap_or_else(Verdict::rejected),
        (_, None, Some(format)) => judge_answer(reply, format, tokens).unwrap_or_else(Verdict::rejected),
    }
}

fn judge_answer(reply: &Generated, format: &Format, tokens: usize) -> Result<Verdict, Violation> {
    format.validate(&reply.content)?;
    let value = serde_json::from_str::<Value>(&reply.content).ok();
    let omitted = format.schema().zip(value).map(|(schema, value)| schema.omitted(&value));
    if reply.finish != Finish::Closed {
        return Ok(Verdict { status: Some(Status::Valid), omitted, ..Verdict::default() });
    }
    let filled =
        if format.is_json() { crate::schema::filled_fields(&reply.content, reply.written) } else { Vec::new() };
    let reason = format!("the answer was cut after {tokens} tokens, and the engine wrote its ending");
    Ok(Verdict { omitted, filled, ..Verdict::fault(Status::Repaired, Failure::Incomplete, Action::Repair, reason) })
}

fn judge_calls(reply: &Generated, format: &Format) -> Result<Verdict, Violation> {
    let parse = |text: &String| {
        format.validate(text)?;
        serde_json::from_str(text).map_err(|error| Violation::Parse(error.to_string()))
    };
    let tool_calls = reply.calls.iter().map(parse).collect::<Result<_, _>>()?;
    Ok(Verdict { status: Some(Status::Valid), tool_calls, ..Verdict::default() })
}
