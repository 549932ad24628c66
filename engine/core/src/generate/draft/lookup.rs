//! Finds where the end of a text has occurred before, and what followed it.
//!
//! It compares bytes and not tokens, because a copied value is tokenized differently after a quote than after a blank.

/// Stands before each remembered answer. No UTF-8 text holds it.
pub const SEPARATOR: u8 = 0xff;

/// A match this long is as good as any.
const MAX_MATCH: usize = 24;
/// The same among answers, where a longer match would only reach into a value that happens to be equal.
const MAX_ANSWER_MATCH: usize = 8;
const MAX_CONTINUATION: usize = 48;

/// The length of the longest occurrence in `text` of the end of `tail`, and what followed the latest such.
pub fn continuation<'a>(text: &'a [u8], tail: &[u8]) -> Option<(usize, &'a [u8])> {
    let in_word = |text: &[u8]| text.last().is_some_and(u8::is_ascii_alphanumeric);
    let mut best = None;
    for (end, matched) in occurrences(&text[..text.len().checked_sub(1)?], tail, MAX_MATCH) {
        // Of equal matches, one that begins a word in both places is the likelier source of a copy.
        let score = (matched, !in_word(&text[..end - matched]) && !in_word(&tail[..tail.len() - matched]));
        if best.is_none_or(|(best, _)| score > best) {
            best = Some((score, end));
        }
        if matched == MAX_MATCH {
            break;
        }
    }
    best.map(|((matched, _), end)| (matched, following(text, end)))
}

/// What followed the end of `answer` in earlier `answers`: as far as the latest two agree, if there are two.
pub fn in_answers<'a>(answers: &'a [u8], answer: &[u8]) -> Option<(bool, &'a [u8])> {
    let tail = [&[SEPARATOR], &answer[answer.len().saturating_sub(MAX_ANSWER_MATCH)..]].concat();
    let found: Vec<_> = occurrences(answers, &tail, MAX_ANSWER_MATCH).collect();
    let longest = found.iter().map(|&(_, matched)| matched).max()?;
    let mut best = found.iter().filter(|&&(_, matched)| matched == longest).map(|&(end, _)| following(answers, end));
    let latest = best.next()?;
    Some(match best.next() {
        Some(other) => (true, &latest[..latest.iter().zip(other).take_while(|(a, b)| a == b).count()]),
        None => (false, latest),
    })
}

/// The rest of the expected value of the key that `answer` has come to. A closing quote is left to other guessers, as it
/// shares a token with what follows. So is the blank that may follow a colon.
pub fn in_values<'a>(values: &'a [(String, String)], answer: &[u8]) -> Option<&'a [u8]> {
    values.iter().find_map(|(key, value)| {
        let tail = &answer[answer.len().saturating_sub(key.len() + value.len() + MAX_ANSWER_MATCH)..];
        let after = tail[memchr::memmem::rfind(tail, key.as_bytes())? + key.len()..].strip_prefix(b":")?;
        let (begun, value) = (after.trim_ascii_start(), value.strip_suffix('"').unwrap_or(value).as_bytes());
        let is_ready = if value.starts_with(b"\"") { !begun.is_empty() } else { !after.is_empty() };
        value.strip_prefix(begun).filter(|rest| is_ready && !rest.is_empty())
    })
}

/// The end and the length of each match of an end of `tail` in `text`, latest first.
fn occurrences(text: &[u8], tail: &[u8], most: usize) -> impl Iterator<Item = (usize, usize)> {
    let ends = tail.last().into_iter().flat_map(|&last| memchr::memrchr_iter(last, text)).map(|at| at + 1);
    ends.map(move |end| {
        let pairs = text[..end].iter().rev().zip(tail.iter().rev());
        (end, pairs.take(most).take_while(|(a, b)| a == b).count())
    })
}

fn following(text: &[u8], end: usize) -> &[u8] {
    let rest = &text[end..text.len().min(end + MAX_CONTINUATION)];
    &rest[..memchr::memchr(SEPARATOR, rest).unwrap_or(rest.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_wins_and_then_the_start_of_a_word() {
        let continuation = |text| continuation(text, text);
        assert_eq!(continuation(b"Mori, Mary: Mo"), Some((2, &b"ri, Mary: Mo"[..])));
        assert_eq!(continuation(b"30 of 1300: \"3"), Some((1, &b"0 of 1300: \"3"[..])));
        assert_eq!(continuation(b"abc"), None);
        assert_eq!(continuation(b""), None);
    }

    #[test]
    fn an_expected_value_is_followed_while_the_answer_agrees() {
        let values = [("\"a\"".into(), "\"Mori\"".into()), ("\"b\"".into(), "12.5".into())];
        let rest = |answer: &str| in_values(&values, answer.as_bytes());
        assert_eq!(
            [rest("{\"a\": \""), rest("{\"a\":\"Mo"), rest("{\"a\": \"Mori\", \"b\": ")],
            [b"Mori", &b"ri"[..], b"12.5"].map(Some)
        );
        assert_eq!([rest("{\"a\":"), rest("{\"a\": \"K"), rest("{\"a\": \"Mori")], [None; 3]);
    }

    #[test]
    fn earlier_answers_are_followed_as_far_as_they_agree() {
        let answers = b"\xff{\"a\":1,\"b\":2}\xff{\"a\":7,\"b\":3}";
        assert_eq!(in_answers(answers, b""), Some((true, &b"{\"a\":"[..])));
        assert_eq!(in_answers(answers, b"{\"a\":5,"), Some((true, &b"\"b\":"[..])));
        assert_eq!(in_answers(answers, b"{\"a\":1"), Some((false, &b",\"b\":2}"[..])));
    }
}
