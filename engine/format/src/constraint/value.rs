//! What sort of value a constraint stands in or before.

use llguidance::toktrie::Recognizer;

use super::error::contain;
use super::rules::{LexemeRole, Shape};
use super::scanner::Place;
use super::{Constraint, Language, REFUSAL_START};
use crate::pointer;

/// The values that are held until they are whole, because the mask may lead the model astray in them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// One of an `enum` or a choice.
    Listed,
    /// A span of the source.
    Copied,
    /// A number, or a string with a pattern or a format.
    Literal {
        /// Whether the source must have it.
        grounded: bool,
    },
}

/// Such a value, while the model still has a say in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenValue {
    /// Why it is held.
    pub kind: ValueKind,
    /// The length of the answer when the model first had that say.
    start: usize,
    /// Where it begins, or the blanks before it do.
    pub begins: usize,
    /// Whether it is a parameter of a call in tags, and so has no quotes and ends with its line.
    pub is_bare: bool,
    /// Whether the value had yet to begin then.
    is_ahead: bool,
}

impl OpenValue {
    /// Whether it has yet to begin, in an answer of `len` bytes.
    pub fn is_ahead(self, len: usize) -> bool {
        self.is_ahead && len == self.start
    }
}

/// How a token that the mask refuses goes against the value that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clash {
    /// The model has no value.
    Null,
    /// It has another value, or another spelling.
    Spelling,
}

/// A sort of place in an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// A string that is not a listed value, or an answer that is not JSON.
    Text,
    /// The key of an object.
    Key,
    /// Punctuation, numbers and listed values.
    Data,
}

impl Constraint {
    /// The answer so far.
    pub fn text(&self) -> &[u8] {
        self.cursor.text()
    }

    fn place(&mut self) -> Place {
        contain(|| Ok(self.cursor.place())).unwrap_or(Place::Prose)
    }

    /// Whether the answer ends inside the key of an object.
    pub fn is_in_key(&self) -> bool {
        matches!(self.cursor.scanner.place(), Place::InKey(_))
    }

    /// Whether this is inside a string that is neither listed nor grounded.
    pub fn is_in_free_string(&mut self) -> bool {
        matches!(self.place(), Place::InString(_))
            && matches!(self.role_after(b""), Some(LexemeRole::Literal | LexemeRole::Free))
    }

    /// The JSON pointer of the innermost value that holds the last `bytes` bytes, if the answer is JSON.
    pub fn pointer_around(&mut self, bytes: usize) -> Option<String> {
        if self.place() == Place::Unquoted {
            return Some(self.cursor.scanner.root_at(self.text().len()));
        }
        let (scanner, len) = (&self.cursor.scanner, self.text().len());
        let (first, last) = (scanner.pointer_at(len - bytes), scanner.pointer_at(len));
        let shared: Vec<&str> =
            first.split('/').zip(last.split('/')).take_while(|(a, b)| a == b).map(|it| it.0).collect();
        let around = shared.join("/");
        let around = if self.is_in_key() && around == last { pointer::parent(&around)?.into() } else { around };
        (scanner.place() != Place::Prose).then_some(around)
    }

    /// What a token with these `bytes` would add to.
    pub fn region(&mut self, bytes: &[u8]) -> Region {
        let is_text = match self.place() {
            Place::InKey(_) | Place::InTag => return Region::Key,
            Place::Unquoted => self.role_after(b"") >= Some(LexemeRole::Literal),
            Place::InString(_) | Place::Prose => self.role_after(b"") != Some(LexemeRole::Listed),
            _ => {
                let opening = memchr::memchr(b'"', bytes).filter(|&quote| quote + 1 < bytes.len());
                opening.is_some_and(|quote| self.role_after(&bytes[..=quote]) >= Some(LexemeRole::Literal))
            }
        };
        if is_text { Region::Text } else { Region::Data }
    }

    /// The value that the next token belongs to, given the one that the last token belonged to.
    pub fn open_value(&mut self, last: Option<OpenValue>) -> Option<OpenValue> {
        let is_json = matches!(self.cursor.program.language, Language::Json(_) | Language::Xml(_));
        // A refusal is compared by its first word alone, or its length would count against it.
        if self.text().starts_with(REFUSAL_START.as_bytes()) {
            return None;
        }
        // JSON's comma may turn out to have been a decimal one.
        let may_go_on =
            self.cursor.scanner.place() == Place::BeforeKey && matches!(self.text(), [.., b'0'..=b'9', b',']);
        let goes_on = |last: &OpenValue| {
            let is_literal = matches!(last.kind, ValueKind::Literal { .. });
            !is_json || !self.cursor.scanner.value_has_ended(last.start) || (is_literal && may_go_on)
        };
        if let Some(last) = last.filter(goes_on) {
            return Some(last);
        }
        let compares = |role: &LexemeRole| *role > LexemeRole::Syntax && *role != LexemeRole::Free;
        if !self.forced.is_empty() || !self.cursor.program.roles.iter().any(compares) {
            return None;
        }
        let place = self.place();
        let role = match place {
            Place::BeforeValue => self.role_before_value(),
            Place::InString(_) | Place::Unquoted => {
                let is_literal = |role: &LexemeRole| {
                    !matches!(role, LexemeRole::Listed | LexemeRole::Grounded(Shape::AnyText | Shape::LimitedText))
                };
                self.role_after(b"").filter(|role| compares(role) && (is_literal(role) || !self.is_settled()))
            }
            Place::Prose if !is_json => self.role_after(b""),
            _ => None,
        };
        let kind = match role? {
            LexemeRole::Listed => ValueKind::Listed,
            LexemeRole::Grounded(Shape::AnyText | Shape::LimitedText) => ValueKind::Copied,
            LexemeRole::Grounded(_) => ValueKind::Literal { grounded: true },
            LexemeRole::Literal => ValueKind::Literal { grounded: false },
            LexemeRole::Syntax | LexemeRole::Free => return None,
        };
        let (start, scanner) = (self.text().len(), &self.cursor.scanner);
        let is_bare = scanner.is_in_parameter() && scanner.bracket().is_none();
        let begins = scanner.value_start();
        // After its first line, a date or a number is over, and the closing tag has begun.
        if is_bare && matches!(kind, ValueKind::Literal { .. }) && self.text()[begins..].contains(&b'\n') {
            return None;
        }
        Some(OpenValue { kind, start, begins, is_bare, is_ahead: place == Place::BeforeValue })
    }

    /// A string is opened here only if null or a number is among its rivals, and otherwise after its quote.
    fn role_before_value(&mut self) -> Option<LexemeRole> {
        let is_grounded = self.cursor.program.roles.iter().any(|role| role.is_grounded());
        let number = b"-0123456789".iter().filter_map(|digit| self.role_after(std::slice::from_ref(digit))).max();
        // The lexer has left a number that can have only one digit.
        let short = if is_grounded { LexemeRole::Grounded(Shape::Number) } else { LexemeRole::Literal };
        let number = number.map(|role| if role == LexemeRole::Syntax { short } else { role });
        let string = self.role_after(b"\"");
        number.max(string.filter(|_| number.is_some() || self.cursor.admits(b"null")))
    }

    /// Whether the model's own wish for the next token would tell anything about a value.
    pub fn is_at_value(&self) -> bool {
        match self.cursor.scanner.place() {
            Place::BeforeValue => self.forced.is_empty() && self.cursor.scanner.bracket().is_some(),
            Place::InString(_) => self.forced.is_empty(),
            _ => false,
        }
    }

    /// What it means that the model wants a token with these `bytes`. Nothing, if it only wants other punctuation.
    pub fn clash(&mut self, bytes: &[u8]) -> Option<Clash> {
        let is_in_top_level = self.cursor.scanner.bracket().is_none();
        let is_spelling = match self.place() {
            Place::BeforeValue if is_in_top_level => false,
            Place::BeforeValue => {
                let start = bytes.trim_ascii_start();
                if start.starts_with(b"null") && !self.admits(b"null") {
                    // An empty list says the same, and an object's own values will.
                    return (!self.admits(b"[") && !self.admits(b"{")).then_some(Clash::Null);
                }
                !matches!(start, [] | [b']' | b'}' | b',', ..]) && !self.admits(start)
            }
            Place::InString(_) => {
                let inside = memchr::memchr(b'"', bytes).map_or(bytes, |quote| &bytes[..=quote]);
                !inside.iter().any(|&byte| byte < b' ' || byte == b'\\') && !self.admits(inside)
            }
            Place::InScalar => match bytes.trim_ascii_start() {
                [] | [b']' | b'}', ..] | [b',', b' ' | b'\n' | b'"', ..] => !self.could_end_number(),
                _ => true,
            },
            Place::Unquoted => !self.admits(bytes),
            Place::BeforeKey => bytes.first().is_some_and(u8::is_ascii_digit),
            _ => false,
        };
        is_spelling.then_some(Clash::Spelling)
    }

    fn could_end_number(&mut self) -> bool {
        [b",", b"}", b"]"].iter().any(|mark| self.admits(*mark)) || self.is_complete()
    }

    /// Whether `bytes` may come next, as one token or several.
    pub fn admits(&mut self, bytes: &[u8]) -> bool {
        contain(|| Ok(self.cursor.admits(bytes))).unwrap_or(false)
    }

    /// Whether `bytes` would make the answer whole.
    pub fn is_completed_by(&mut self, bytes: &[u8]) -> bool {
        let whole = contain(|| self.cursor.look_ahead(|cursor| Ok(cursor.push(bytes)? && cursor.is_complete())));
        whole.is_ok_and(|(is_whole, _)| is_whole)
    }

    /// The JSON pointer of the value that is being written, or comes next.
    pub fn pointer(&self) -> String {
        self.cursor.scanner.pointer()
    }

    /// The role of what is being written after `bytes`, if those may come next.
    fn role_after(&mut self, bytes: &[u8]) -> Option<LexemeRole> {
        let roles = &self.cursor.program.roles;
        let role = contain(|| {
            Ok(self.cursor.parser.with_recognizer(|parser| {
                parser.trie_started("role");
                let role = bytes.iter().all(|&byte| parser.try_push_byte(byte)).then(|| {
                    parser.lexer().possible_lexemes(parser.lexer_state()).iter().map(|it| roles[it.as_usize()]).max()
                });
                parser.trie_finished();
                role.flatten()
            }))
        });
        role.ok()?
    }

    /// Whether the string being written can go on in one way only.
    fn is_settled(&mut self) -> bool {
        let settled = contain(|| {
            self.cursor.look_ahead(|cursor| {
                while matches!(cursor.place(), Place::InString(_) | Place::Unquoted) {
                    let Some(byte) = cursor.only_byte(0..=u8::MAX) else { return Ok(false) };
                    if !cursor.push(&[byte])? {
                        return Ok(false);
                    }
                }
                Ok(true)
            })
        });
        settled.is_ok_and(|(settled, _)| settled)
    }
}
