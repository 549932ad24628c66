//! [`Think::WhenUnsure`](crate::options::Think::WhenUnsure): which quick answers are worth a thought.

use qwen_run_format::pointer::places;
use qwen_run_format::{DoubtKind, Format};

use crate::options::Options;
use crate::report::{Action, Answer, Attempt, Failure, Finish};

/// Why the model should answer again with thinking, if it should.
pub fn reason_to_think(quick: &Answer, options: &Options) -> Option<Attempt> {
    let (failure, reason) = match quick.fault() {
        _ if quick.finish == Finish::Cancelled => return None,
        // A refusal is an answer, and a rule that calls for a person would call for one again.
        Some(Attempt { failure: Failure::Refusal, .. })
        | Some(Attempt { failure: Failure::Rule, action: Action::Review, .. }) => return None,
        Some(Attempt { failure: Failure::Doubt, .. }) if !quick.doubts.iter().any(|it| may_help(it.kind)) => {
            return None;
        }
        Some(fault) => (fault.failure, fault.reason.clone()),
        // Where the mask overruled the model and left one clear value, it would do so again after a thought.
        None => (
            Failure::Confidence,
            doubt("probability among the allowed values", &quick.shares, options.think_below, options)?,
        ),
    };
    Some(Attempt { failure, action: Action::Think, reason, content: Some(quick.content.clone()) })
}

/// Whether a thought may settle such a doubt, which it cannot where the text itself is at fault.
fn may_help(kind: DoubtKind) -> bool {
    !matches!(kind, DoubtKind::Ambiguous | DoubtKind::TimeZone | DoubtKind::Unread | DoubtKind::Illegible)
}

/// Names the values whose `measure` is below `threshold`, if there are any.
pub fn doubt<'a>(
    measure: &str,
    values: impl IntoIterator<Item = (&'a String, &'a f32)>,
    threshold: f32,
    options: &Options,
) -> Option<String> {
    let mut doubtful: Vec<_> = values.into_iter().filter(|(_, value)| **value < threshold).collect();
    if let Some(schema) = options.format.as_ref().and_then(Format::schema) {
        doubtful = schema.reviewed(doubtful);
    }
    let doubtful: Vec<String> = doubtful.into_iter().map(|(pointer, _)| pointer.clone()).collect();
    (!doubtful.is_empty()).then(|| format!("the {measure} is below {threshold} at {}", places(&doubtful)))
}

/// Why the answer after thinking is worse than a usable quick one, if it is. One that declines, finds that the source
/// lacks a value, or is held for review has said something of its own, and stands.
pub fn reason_to_go_back(considered: &Answer) -> Option<&str> {
    let fault = considered.fault().filter(|_| considered.finish != Finish::Cancelled)?;
    let stands = fault.action == Action::Review || matches!(fault.failure, Failure::Refusal | Failure::Source);
    (!stands).then_some(&fault.reason)
}
