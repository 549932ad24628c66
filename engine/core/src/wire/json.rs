//! JSON as other programs write it.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// `text` as a `T`. Errors call it `what`.
pub fn parse<T: DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    serde_json::from_str(&mend_surrogates(text)).map_err(|error| Error::Options(format!("cannot read {what}: {error}")))
}

/// `json` with U+FFFD for each escaped half of a surrogate pair that lacks its other half. JavaScript and Python write
/// those when a string is cut within an emoji.
pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut at) = (Cow::Borrowed(json), 0);
    while let Some(found) = json.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        match (unit_at(at), unit_at(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at += 6,
            (Some(0xd800..=0xdfff), _) => mended.to_mut().replace_range(at + 2..at + 6, "fffd"),
            _ => {}
        }
        at += 2;
    }
    mended
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_halves_without_a_partner_are_replaced() {
        let json = r#""\ud83d\ude00 \ud83d\ud83d\ude00 \ude00 \\ud83d \森\uD83D""#;
        assert_eq!(super::mend_surrogates(json), r#""\ud83d\ude00 \ufffd\ud83d\ude00 \ufffd \\ud83d \森\ufffd""#);
    }
}
