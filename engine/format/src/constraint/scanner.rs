//! Knows where in a JSON text each byte falls. It trusts the grammar for syntax, and can be cut back to any length.
//!
//! In a call that is written in [tags], each tag's line counts as a key. A parameter's value is followed as if it were
//! JSON, because only the grammar knows whether it is.

use super::tags::{self, FUNCTION_END, PARAMETER, PARAMETER_END};
use crate::pointer::child;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    BeforeValue,
    BeforeKey,
    BeforeColon,
    AfterValue,
    /// In a number, `true`, `false` or `null`.
    InScalar,
    InKey(Escape),
    InString(Escape),
    /// In the line of a tag that is not a parameter's closing one.
    InTag,
    /// In a parameter's value that is not an array or an object. Only the cursor can tell.
    Unquoted,
    /// The text is not JSON.
    Prose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Escape {
    None,
    Backslash,
    HexDigitsLeft(u8),
}

impl Escape {
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::None, b'\\') => Self::Backslash,
            (Self::Backslash, b'u') => Self::HexDigitsLeft(4),
            (Self::HexDigitsLeft(left @ 2..), _) => Self::HexDigitsLeft(left - 1),
            _ => Self::None,
        }
    }
}

#[derive(Clone, Copy)]
enum Tags {
    Absent,
    Outside,
    /// In a value or its closing tag: the line break of its opening tag, and the start of this line.
    InParameter {
        key_end: u32,
        line: u32,
    },
}

/// Offsets into the text link each state to earlier ones, in place of a stack.
#[derive(Clone, Copy)]
struct State {
    place: Place,
    /// The innermost open bracket.
    bracket: Option<u32>,
    /// The opening quote of the key being written.
    key_start: u32,
    /// The closing quote of the innermost object's latest key.
    key_end: Option<u32>,
    /// Commas so far in the innermost array.
    index: u32,
    tags: Tags,
}

impl State {
    /// Outside all brackets.
    fn top(place: Place, key_end: Option<u32>, tags: Tags) -> Self {
        Self { place, bracket: None, key_start: 0, key_end, index: 0, tags }
    }
}

pub struct Scanner {
    text: Vec<u8>,
    /// The state before each byte, and the one after the last.
    states: Vec<State>,
}

impl Scanner {
    pub fn new(place: Place) -> Self {
        Self { text: Vec::new(), states: vec![State::top(place, None, Tags::Absent)] }
    }

    /// At the start of a call in tags.
    pub fn of_tags() -> Self {
        Self { text: Vec::new(), states: vec![State::top(Place::BeforeKey, None, Tags::Outside)] }
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    fn state(&self) -> State {
        self.states[self.text.len()]
    }

    pub fn place(&self) -> Place {
        self.state().place
    }

    /// Whether the scalar that is being written at `start`, or that comes next there, is over. An array or an object
    /// counts as over once it has opened.
    pub fn value_has_ended(&self, start: usize) -> bool {
        if let State { tags: Tags::InParameter { .. }, bracket: None, .. } = self.states[start] {
            return self.text[start..].iter().any(|byte| b"\n[{".contains(byte));
        }
        let is_gap = |&at: &usize| self.states[at].place == Place::BeforeValue && self.text[at].is_ascii_whitespace();
        let first = start + (start..self.text.len()).take_while(is_gap).count();
        !self.states[first + 1..].iter().all(|state| matches!(state.place, Place::InString(_) | Place::InScalar))
    }

    /// Where the string or the parameter that is being written begins, or else the end of the text.
    pub fn value_start(&self) -> usize {
        if let State { tags: Tags::InParameter { key_end, .. }, bracket: None, .. } = self.state() {
            return key_end as usize + 1;
        }
        self.states.iter().rposition(|state| !matches!(state.place, Place::InString(_))).unwrap_or(0)
    }

    /// `{`, `[`, or nothing at the top level.
    pub fn bracket(&self) -> Option<u8> {
        self.state().bracket.map(|at| self.text[at as usize])
    }

    pub fn is_in_parameter(&self) -> bool {
        matches!(self.state().tags, Tags::InParameter { .. })
    }

    /// Whether this line of a parameter could turn out to be its closing tag.
    pub fn may_close_parameter(&self) -> bool {
        let Tags::InParameter { line, .. } = self.state().tags else { return false };
        PARAMETER_END.as_bytes().starts_with(&self.text[line as usize..])
    }

    pub fn push(&mut self, byte: u8) {
        let (state, here) = (self.state(), self.text.len() as u32);
        let next = match (state.tags, state.place, byte) {
            (Tags::Outside, Place::BeforeKey, b'<') => State { place: Place::InTag, key_start: here, ..state },
            (Tags::Outside, Place::InTag, b'\n') => {
                let line = &self.text[state.key_start as usize..];
                if line.starts_with(PARAMETER.as_bytes()) {
                    State::top(Place::BeforeValue, Some(here), Tags::InParameter { key_end: here, line: here + 1 })
                } else {
                    State {
                        place: if line == FUNCTION_END.as_bytes() { Place::Prose } else { Place::BeforeKey },
                        ..state
                    }
                }
            }
            (Tags::Outside, ..) => state,
            (Tags::InParameter { key_end, line }, _, b'\n') => {
                match &self.text[line as usize..] == PARAMETER_END.as_bytes() {
                    true => State::top(Place::BeforeKey, Some(key_end), Tags::Outside),
                    false => State { tags: Tags::InParameter { key_end, line: here + 1 }, ..self.after_json(byte) },
                }
            }
            (tags, ..) => State { tags, ..self.after_json(byte) },
        };
        self.text.push(byte);
        self.states.push(next);
    }

    fn after_json(&self, byte: u8) -> State {
        let (state, here) = (self.state(), self.text.len() as u32);
        let at = |place| State { place, ..state };
        let open = |place| State { bracket: Some(here), ..State::top(place, None, state.tags) };
        match (state.place, byte) {
            (Place::Prose, _) => state,
            (Place::InKey(Escape::None), b'"') => State { key_end: Some(here), ..at(Place::BeforeColon) },
            (Place::InKey(escape), _) => at(Place::InKey(escape.after(byte))),
            (Place::InString(Escape::None), b'"') => at(Place::AfterValue),
            (Place::InString(escape), _) => at(Place::InString(escape.after(byte))),
            (_, b'}' | b']') => {
                let outer = state.bracket.map_or(state, |at| self.states[at as usize]);
                State { place: Place::AfterValue, ..outer }
            }
            (_, b',') if self.bracket() == Some(b'{') => at(Place::BeforeKey),
            (_, b',') => State { index: state.index + 1, ..at(Place::BeforeValue) },
            (Place::InScalar, _) if byte.is_ascii_whitespace() => at(Place::AfterValue),
            (Place::BeforeColon, b':') => at(Place::BeforeValue),
            (Place::BeforeKey, b'"') => State { key_start: here, ..at(Place::InKey(Escape::None)) },
            (Place::BeforeValue, b'"') => at(Place::InString(Escape::None)),
            (Place::BeforeValue, b'{') => open(Place::BeforeKey),
            (Place::BeforeValue, b'[') => open(Place::BeforeValue),
            (Place::BeforeValue, b'-' | b'0'..=b'9' | b't' | b'f' | b'n') => at(Place::InScalar),
            (Place::BeforeValue, _) if !byte.is_ascii_whitespace() => at(Place::Prose),
            _ => state,
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.text.truncate(len);
        self.states.truncate(len + 1);
    }

    /// The finished keys of the innermost object with their quotes, latest first.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let ends = std::iter::successors(self.state().key_end, |&end| self.states[end as usize].key_end);
        ends.map(|end| self.key_ending_at(end))
    }

    fn key_ending_at(&self, end: u32) -> &[u8] {
        &self.text[self.states[end as usize].key_start as usize..=end as usize]
    }

    /// The key being written, from its opening quote; empty before that.
    pub fn partial_key(&self) -> Option<&[u8]> {
        match self.place() {
            Place::BeforeKey => Some(&[]),
            Place::InKey(_) | Place::InTag => Some(&self.text[self.state().key_start as usize..]),
            _ => None,
        }
    }

    /// What remains of each earlier key that the one being written could still turn into.
    pub fn rivals(&self) -> impl Iterator<Item = &[u8]> {
        self.partial_key().into_iter().flat_map(|partial| self.keys().filter_map(move |key| key.strip_prefix(partial)))
    }

    /// Whether the last byte finished a key that its object already has. The grammar spells each key in one way.
    pub fn repeats_key(&self) -> bool {
        if self.state().key_end.is_none_or(|end| end as usize + 1 != self.text.len()) {
            return false;
        }
        let mut keys = self.keys();
        keys.next().is_some_and(|latest| keys.any(|key| key == latest))
    }

    fn enclosing(&self, len: usize) -> impl Iterator<Item = (u8, State)> {
        let states = std::iter::successors(Some(self.states[len]), |state| Some(self.states[state.bracket? as usize]));
        states.filter_map(|state| Some((self.text[state.bracket? as usize], state)))
    }

    pub fn depth(&self) -> usize {
        self.enclosing(self.text.len()).count()
    }

    /// The JSON pointer of the value that is being written, or was just finished.
    pub fn pointer(&self) -> String {
        self.pointer_at(self.text.len())
    }

    /// The same, when the text had `len` bytes.
    pub fn pointer_at(&self, len: usize) -> String {
        let steps = self.enclosing(len).map(|(bracket, state)| match (bracket, state.key_end) {
            (b'{', Some(end)) => serde_json::from_slice(self.key_ending_at(end)).unwrap_or_default(),
            _ => state.index.to_string(),
        });
        steps.collect::<Vec<String>>().iter().rev().fold(self.root_at(len), |path, step| child(&path, step))
    }

    /// The pointer of all that is outside brackets. A call in tags has the pointers that it would have in JSON.
    pub fn root_at(&self, len: usize) -> String {
        const ARGUMENTS: &str = "/arguments";
        match self.states[len].tags {
            Tags::Absent => String::new(),
            Tags::Outside => ARGUMENTS.into(),
            Tags::InParameter { key_end, .. } => {
                let line = String::from_utf8_lossy(self.key_ending_at(key_end));
                child(ARGUMENTS, tags::name(PARAMETER, &line).unwrap_or_default())
            }
        }
    }
}
