//! Regular expressions as a lazy automaton, for trying texts outside any grammar.
//!
//! Its states are built as they are met, and *fuel* measures that work: about 100 ns a unit.

use std::collections::HashSet;

use llguidance::api::ParserLimits;
use llguidance::derivre::{NextByte, RegexAst};
use llguidance::earley::lexerspec::{LexemeIdx, LexerSpec};
use llguidance::earley::regexvec::{LexemeSet, RegexVec, StateID};

use super::FormatError;
use super::program::too_complex;

pub(crate) struct Automaton {
    lexer: RegexVec,
    pub start: StateID,
}

impl Automaton {
    /// What a rehearsal may use. One mask gets five times as much, since it tries more texts.
    pub const REHEARSAL_FUEL: u64 = 1_000_000;

    /// `fuel` limits the work of starting, and again that of all later steps together.
    pub fn new(regex: RegexAst, fuel: u64) -> Result<Self, FormatError> {
        let mut spec = LexerSpec::new().map_err(too_complex)?;
        spec.setup_lexeme_class(RegexAst::NoMatch).map_err(too_complex)?;
        spec.add_greedy_lexeme(String::new(), regex, false, None, usize::MAX).map_err(too_complex)?;
        Self::of_lexemes(&spec, fuel)
    }

    /// Matches any of a grammar's lexemes.
    pub(super) fn of_lexemes(spec: &LexerSpec, fuel: u64) -> Result<Self, FormatError> {
        let mut limits = ParserLimits { initial_lexer_fuel: fuel, ..Default::default() };
        let mut lexer = spec.to_regex_vec(&mut limits).map_err(too_complex)?;
        lexer.set_fuel(fuel);
        Ok(Self { start: lexer.initial_state(&spec.all_lexemes()), lexer })
    }

    /// From now on, matches only this one of the lexemes.
    pub(super) fn select(&mut self, lexeme: LexemeIdx) {
        let mut only = LexemeSet::new(self.lexer.lazy_regexes().len());
        only.add(lexeme);
        self.start = self.lexer.initial_state(&only);
    }

    /// Whether nothing matches.
    pub fn is_empty(&self) -> bool {
        self.start.is_dead()
    }

    pub fn set_fuel(&mut self, fuel: u64) {
        self.lexer.set_fuel(fuel);
    }

    pub fn fuel_spent(&self) -> u64 {
        self.lexer.total_fuel_spent()
    }

    pub fn after(&mut self, state: StateID, text: &str) -> StateID {
        text.bytes().fold(state, |state, byte| self.lexer.transition(state, byte))
    }

    /// Whether `text` leads from `state` to the end of a match.
    pub fn ends_with(&mut self, state: StateID, text: &str) -> bool {
        let end = self.after(state, text);
        self.lexer.state_desc(end).greedy_accepting.is_some()
    }

    pub fn matches(&mut self, text: &str) -> bool {
        self.ends_with(self.start, text)
    }

    /// Fails if the fuel has run out, after which nothing matches.
    pub fn check(&self) -> Result<(), FormatError> {
        self.lexer.get_error().map_or(Ok(()), |error| Err(too_complex(error)))
    }

    /// Builds every state that a first token could lead to.
    pub fn rehearse_first_mask(&mut self) -> Result<(), FormatError> {
        const TOKEN_BYTES: usize = 16;
        let (mut seen, mut states) = (HashSet::new(), vec![self.start]);
        for _ in 0..TOKEN_BYTES {
            let moves = states.iter().flat_map(|&state| (0..=u8::MAX).map(move |byte| (state, byte)));
            let next = moves.map(|(state, byte)| self.lexer.transition(state, byte));
            states = next.filter(|state| !state.is_dead() && seen.insert(state.as_u32())).collect();
        }
        self.check()
    }

    /// Writes a few texts that go on as long as they can, since the work tends to grow with the length, and to peak
    /// where the room runs out. The texts are the same every time, and so is the verdict.
    pub fn rehearse_long_texts(&mut self) -> Result<(), FormatError> {
        const ALPHABETS: [&[u8]; 3] = [b"etaoinshrdlu", b"etaoin  ", b"019AZaz .,-_/:@"];
        let mut random = fastrand::Rng::with_seed(0);
        ALPHABETS.into_iter().for_each(|alphabet| self.write_long_text(alphabet, &mut random));
        self.check()
    }

    fn write_long_text(&mut self, alphabet: &[u8], random: &mut fastrand::Rng) {
        const MAX_BYTES: usize = 4_096;
        /// A text that keeps to known states for so long has nothing more to show.
        const MAX_KNOWN_RUN: usize = 16;
        /// Every byte is tried this often, as a mask would.
        const MASK_INTERVAL: usize = 32;
        let (mut state, mut seen, mut known_run) = (self.start, HashSet::new(), 0);
        for length in 1..=MAX_BYTES {
            if state.is_dead() || known_run == MAX_KNOWN_RUN {
                break;
            }
            if length % MASK_INTERVAL == 0 {
                (0..=u8::MAX).for_each(|byte| _ = self.lexer.transition(state, byte));
            }
            state = match self.lexer.next_byte(state) {
                NextByte::ForcedByte(byte) => self.lexer.transition(state, byte),
                NextByte::ForcedEOI | NextByte::Dead => break,
                _ => {
                    let (first, others) = alphabet.split_at(random.usize(..alphabet.len()));
                    let mut bytes = others.iter().chain(first).copied().chain(b' '..=u8::MAX).chain(0..b' ');
                    bytes.find_map(|byte| self.continued(state, byte)).unwrap_or(StateID::DEAD)
                }
            };
            known_run = if seen.insert(state.as_u32()) { 0 } else { known_run + 1 };
        }
    }

    /// The state after `byte`, if the text can go on from there.
    fn continued(&mut self, state: StateID, byte: u8) -> Option<StateID> {
        let next = self.lexer.transition(state, byte);
        (!next.is_dead() && self.lexer.next_byte(next) != NextByte::ForcedEOI).then_some(next)
    }
}
