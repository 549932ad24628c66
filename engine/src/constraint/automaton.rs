//! One regular expression as a lazy automaton, for trying texts outside any grammar.

use llguidance::api::ParserLimits;
use llguidance::derivre::RegexAst;
use llguidance::earley::lexerspec::LexerSpec;
use llguidance::earley::regexvec::{RegexVec, StateID};

use super::FormatError;
use super::program::too_complex;

pub(crate) struct Automaton {
    lexer: RegexVec,
    pub start: StateID,
}

impl Automaton {
    /// `fuel` limits the work of starting, and again that of all later steps together.
    pub fn new(regex: RegexAst, fuel: u64) -> Result<Self, FormatError> {
        let mut spec = LexerSpec::new().map_err(too_complex)?;
        spec.setup_lexeme_class(RegexAst::NoMatch).map_err(too_complex)?;
        spec.add_greedy_lexeme(String::new(), regex, false, None, usize::MAX).map_err(too_complex)?;
        let mut limits = ParserLimits { initial_lexer_fuel: fuel, ..Default::default() };
        let mut lexer = spec.to_regex_vec(&mut limits).map_err(too_complex)?;
        lexer.set_fuel(fuel);
        Ok(Self { start: lexer.initial_state(&spec.all_lexemes()), lexer })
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
}
