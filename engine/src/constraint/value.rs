//! What sort of value a constraint stands in or before.

use llguidance::toktrie::Recognizer;

use super::error::contain;
use super::rules::{Role, Shape};
use super::scanner::Place;
use super::{Constraint, Language, REFUSAL_START};
use crate::pointer;

/// The values that are worth comparing whole, because the mask leaves few of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueKind {
    /// One of an `enum` or a choice.
    Listed,
    Grounded,
}

/// Such a value, while the model still has a say in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OpenValue {
    pub kind: ValueKind,
    /// The length of the answer when the model first had that say.
    start: usize,
    /// Whether the value had yet to begin then.
    is_ahead: bool,
}

impl OpenValue {
    /// Whether it has yet to begin, in an answer of `len` bytes.
    pub fn is_ahead(self, len: usize) -> bool {
        self.is_ahead && len == self.start
    }
}

/// A sort of place in an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Region {
    /// A string that is not a listed value, or an answer that is not JSON.
    Text,
    Key,
    /// Punctuation, numbers and listed values.
    Data,
}

impl Constraint {
    /// The answer so far.
    pub(crate) fn text(&self) -> &[u8] {
        self.cursor.text()
    }

    fn place(&mut self) -> Place {
        contain(|| Ok(self.cursor.place())).unwrap_or(Place::Prose)
    }

    pub(crate) fn is_in_key(&self) -> bool {
        matches!(self.cursor.scanner.place(), Place::InKey(_))
    }

    /// The JSON pointer of the innermost value that holds the last `bytes` bytes, if the answer is JSON.
    pub(crate) fn pointer_around(&mut self, bytes: usize) -> Option<String> {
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
    pub(crate) fn region(&mut self, bytes: &[u8]) -> Region {
        let is_text = match self.place() {
            Place::InKey(_) | Place::InTag => return Region::Key,
            Place::Unquoted => self.role_after(b"") == Some(Role::Free),
            Place::InString(_) | Place::Prose => self.role_after(b"") != Some(Role::Listed),
            _ => {
                let opening = memchr::memchr(b'"', bytes).filter(|&quote| quote + 1 < bytes.len());
                opening.is_some_and(|quote| self.role_after(&bytes[..=quote]) >= Some(Role::Free))
            }
        };
        if is_text { Region::Text } else { Region::Data }
    }

    /// The value that the next token belongs to, given the one that the last token belonged to.
    pub(crate) fn open_value(&mut self, last: Option<OpenValue>) -> Option<OpenValue> {
        let is_json = matches!(self.cursor.program.language, Language::Json(_) | Language::Xml(_));
        // A refusal is compared by its first word alone, or its length would count against it.
        if self.text().starts_with(REFUSAL_START.as_bytes()) {
            return None;
        }
        if let Some(last) = last.filter(|last| !is_json || !self.cursor.scanner.value_has_ended(last.start)) {
            return Some(last);
        }
        let compares = |role: &Role| *role == Role::Listed || role.is_grounded();
        if !self.forced.is_empty() || !self.cursor.program.roles.iter().any(compares) {
            return None;
        }
        let place = self.place();
        let role = match place {
            Place::BeforeValue => self.role_before_value(),
            Place::InString(_) | Place::Unquoted => {
                self.role_after(b"").filter(|role| compares(role) && !self.is_settled())
            }
            Place::Prose if !is_json => self.role_after(b""),
            _ => None,
        };
        let kind = match role? {
            Role::Listed => ValueKind::Listed,
            Role::Grounded(_) => ValueKind::Grounded,
            Role::Syntax | Role::Free => return None,
        };
        Some(OpenValue { kind, start: self.text().len(), is_ahead: place == Place::BeforeValue })
    }

    /// A string is opened here only if null is among its rivals, and otherwise after its quote. A date never is: a
    /// model that wants to write `March` finds every normal form unlikely, and null would win.
    fn role_before_value(&mut self) -> Option<Role> {
        let is_grounded = self.cursor.program.roles.iter().any(|role| role.is_grounded());
        let number = b"-0123456789".iter().filter_map(|digit| self.role_after(std::slice::from_ref(digit))).max();
        // The lexer has left a number that can have only one digit.
        let number =
            number.map(|role| if role == Role::Syntax && is_grounded { Role::Grounded(Shape::Number) } else { role });
        let string = self.role_after(b"\"").filter(|&role| role != Role::Grounded(Shape::Calendar));
        number.max(string.filter(|_| self.cursor.admits(b"null")))
    }

    /// The role of what is being written after `bytes`, if those may come next.
    fn role_after(&mut self, bytes: &[u8]) -> Option<Role> {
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
