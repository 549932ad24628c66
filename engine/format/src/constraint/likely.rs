//! Guesses the JSON that comes before the next free value: punctuation, blanks and the next declared key.

use super::FormatError;
use super::cursor::Cursor;
use super::program::Language;
use super::rules::Rules;
use super::scanner::{Place, Scanner};

const MAX_GUESS_BYTES: usize = 96;
/// An answer shows its spacing early.
const SAMPLE_BYTES: usize = 256;

/// Pushes the guess onto the cursor.
pub(super) fn extend(cursor: &mut Cursor, answer: &[u8]) -> Result<(), FormatError> {
    let (Language::Json(grammar) | Language::Xml(grammar)) = cursor.program.language.clone() else { return Ok(()) };
    let spacing = Spacing::of(&answer[..answer.len().min(SAMPLE_BYTES)]);
    let end = cursor.text().len() + MAX_GUESS_BYTES;
    while cursor.text().len() < end
        && let Some(piece) = next_piece(cursor, &grammar.rules)
    {
        let is_spaced = !matches!(cursor.place(), Place::InTag | Place::Unquoted);
        let gap = if is_spaced { spacing.before(&cursor.scanner, piece[0]) } else { Vec::new() };
        let spaced = [gap, piece.clone()].concat();
        if !cursor.push(&spaced)? && !cursor.push(&piece)? {
            break;
        }
    }
    // The blank before a number is a token of its own.
    if cursor.place() == Place::BeforeValue && !cursor.next_bytes(b'0'..=b'9', 1).is_empty() {
        cursor.push(&spacing.before(&cursor.scanner, b'0'))?;
    }
    Ok(())
}

/// The next text that is not spacing; never empty.
fn next_piece(cursor: &mut Cursor, rules: &Rules) -> Option<Vec<u8>> {
    let place = cursor.place();
    let guess = match place {
        Place::Prose => return None,
        Place::BeforeKey | Place::InKey(_) | Place::InTag => next_key(cursor, rules, b""),
        Place::AfterValue | Place::InScalar if cursor.scanner.bracket() == Some(b'{') => {
            // A blank after a value is nearly always the line break before a closing brace.
            let closing = cursor.text().last().is_some_and(u8::is_ascii_whitespace);
            let more = !closing && next_key(cursor, rules, b",").is_some();
            [more.then_some(b","), Some(b"}")].into_iter().flatten().find(|mark| cursor.admits(*mark)).map(Vec::from)
        }
        _ => None,
    };
    let lowest = match place {
        Place::InTag | Place::Unquoted => 0,
        Place::InKey(_) | Place::InString(_) => b' ',
        _ => b'!',
    };
    guess.or_else(|| cursor.only_byte(lowest..=u8::MAX).map(|byte| vec![byte]))
}

/// What remains of the key that is declared after the latest one, if it may follow `lead`. Once some key has to come,
/// the first one that its object still lacks will do.
fn next_key(cursor: &mut Cursor, rules: &Rules, lead: &[u8]) -> Option<Vec<u8>> {
    let written: Vec<Vec<u8>> = cursor.scanner.keys().map(Vec::from).collect();
    let declared_next = rules.next_keys.get(written.first().map_or(&[][..], Vec::as_slice));
    let is_this_object =
        |keys: &&Vec<Vec<u8>>| lead.is_empty() && written.first().is_some_and(|key| keys.contains(key));
    let keys = declared_next.into_iter().chain(rules.unordered_keys.iter().filter(is_this_object)).flatten();
    let partial = cursor.scanner.partial_key().unwrap_or_default().to_vec();
    let mut rests = keys.filter(|key| !written.contains(key)).filter_map(|key| key.strip_prefix(&partial[..]));
    rests.find(|rest| !rest.is_empty() && cursor.admits(&[lead, rest].concat())).map(Vec::from)
}

struct Spacing {
    after_colon: bool,
    after_comma: bool,
    /// One level of indentation, if members stand on lines of their own.
    indent: Option<Vec<u8>>,
}

impl Spacing {
    fn of(answer: &[u8]) -> Self {
        let mut scanner = Scanner::new(Place::BeforeValue);
        let (mut colon, mut comma, mut indent) = (None, None, None);
        for (at, &byte) in answer.iter().enumerate() {
            scanner.push(byte);
            let rest = &answer[at + 1..];
            let gap = &rest[..rest.len() - rest.trim_ascii_start().len()];
            if rest.is_empty() || !matches!(scanner.place(), Place::BeforeKey | Place::BeforeValue) {
                continue;
            }
            match (byte, gap) {
                (b':', _) => colon = Some(!gap.is_empty()),
                (b',', _) => comma = Some(!gap.is_empty()),
                // A line break whose indentation is yet to come is taken for the usual two blanks.
                (b'{' | b'[', [b'\n']) if rest.len() == 1 && indent.is_none() => indent = Some(b"  ".to_vec()),
                (b'{' | b'[', [b'\n', blanks @ ..]) if indent.is_none() => {
                    indent = Some(blanks[..blanks.len() / scanner.depth()].to_vec());
                }
                _ => {}
            }
        }
        let after_colon = colon.unwrap_or(true);
        Self { after_colon, after_comma: comma.unwrap_or(after_colon), indent }
    }

    /// The blanks still missing before `next`.
    fn before(&self, scanner: &Scanner, next: u8) -> Vec<u8> {
        if matches!(scanner.place(), Place::InKey(_) | Place::InString(_)) {
            return Vec::new();
        }
        let (text, written) = scanner.text().split_at(scanner.text().trim_ascii_end().len());
        let line = |indent: &[u8], depth| [b"\n".to_vec(), indent.repeat(depth)].concat();
        let gap = match (text.last(), next, &self.indent) {
            (Some(b'{' | b'['), b'}' | b']', _) => Vec::new(),
            (_, b'}' | b']', Some(indent)) => line(indent, scanner.depth().saturating_sub(1)),
            (Some(b'{' | b'[' | b','), _, Some(indent)) => line(indent, scanner.depth()),
            (Some(b':'), ..) if self.after_colon => b" ".to_vec(),
            (Some(b','), ..) if self.after_comma => b" ".to_vec(),
            _ => Vec::new(),
        };
        gap.strip_prefix(written).unwrap_or_default().to_vec()
    }
}
