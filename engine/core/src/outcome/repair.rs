//! Takes the wrapper off one JSON value. Nothing is guessed: the value itself is never changed.

use serde::de::IgnoredAny;

use crate::report::{Action, Answer, Failure};

const FENCE: &str = "```";
const BRACKETS: [char; 4] = ['{', '}', '[', ']'];

/// If the content is one JSON value in a code fence or in prose, makes it that value and records the repair.
pub fn unwrap_json(answer: &mut Answer) {
    if let Some((value, reason)) = wrapped(&answer.content) {
        let value = value.to_owned();
        let written = std::mem::replace(&mut answer.content, value);
        answer.note_fault(Failure::Parse, Action::Repair, reason).content = Some(written);
    }
}

/// The value, and what was wrong.
fn wrapped(text: &str) -> Option<(&str, &'static str)> {
    let is_json = |text: &&str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    if is_json(&text) {
        return None;
    }
    let fenced = fenced(text).filter(is_json).map(|value| (value, "the JSON was inside a code fence"));
    fenced.or_else(|| bracketed(text).filter(is_json).map(|value| (value, "the JSON had other text around it")))
}

/// The body of a code fence, unless the text around it may hold another value of its kind.
fn fenced(text: &str) -> Option<&str> {
    let (before, rest) = text.split_once(FENCE)?;
    let (body, after) = rest.rsplit_once(FENCE)?;
    let body = body.strip_prefix("json").or_else(|| body.strip_prefix("JSON")).unwrap_or(body);
    let rivals: &[char] = if body.trim().starts_with('[') { &['{', '['] } else { &['{'] };
    (!before.contains(rivals) && !after.contains(rivals)).then(|| body.trim())
}

/// From the first bracket to the last. So a part of a broken value, or one of two values, never parses.
fn bracketed(text: &str) -> Option<&str> {
    let start = text.find(BRACKETS)?;
    let value = &text[start..=text.rfind(BRACKETS)?];
    let may_be_citation = value.chars().all(|c| "[0123456789, ]".contains(c));
    let is_set_apart = text[..start].trim_end_matches(' ').ends_with(['\n', ':', '：']);
    (is_set_apart || !may_be_citation).then_some(value)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_is_certain_is_repaired() {
        for (text, expected) in [
            ("```json\n{\"a\": 1}\n```", Some("{\"a\": 1}")),
            ("See [1]:\r\n```\r\n\"森\"\r\n```\r\nDone.", Some("\"森\"")),
            ("```json\n{\"a\": \"```\"}\n```", Some("{\"a\": \"```\"}")),
            ("```js\n[1]\n```", Some("[1]")),
            ("結果は {\"a\": [\"}\"]} です。", Some("{\"a\": [\"}\"]}")),
            (" {\"a\": 1}\n", None),
            ("\"{}\"", None),
            ("{\"a\": 1} or {\"a\": 2}", None),
            ("```json\n{\"a\": 1}\n``` or {\"a\": 2}", None),
            ("```\n1\n```\n```\n2\n```", None),
            ("{\"outer\": {\"a\": 1}", None),
            ("{\"a\": 1,}", None),
            ("} {", None),
            ("It is 7.", None),
            ("It is 7 [1].", None),
            ("The numbers: [1, 2]", Some("[1, 2]")),
            ("```json\n[1]\n``` or [2]", None),
        ] {
            assert_eq!(super::wrapped(text).map(|(value, _)| value), expected, "{text}");
        }
    }
}
