//! A position in an answer, byte by byte: llguidance's parser, plus the rule that no key comes twice.

use std::sync::Arc;

use llguidance::earley::{BiasComputer, Parser, ParserRecognizer};
use llguidance::toktrie::{INVALID_TOKEN, Recognizer, SimpleVob, TokTrie};

use super::FormatError;
use super::program::{Language, NO_VOCABULARY, Program, too_complex};
use super::rules::{Keys, Members};
use super::scanner::{Place, Scanner};

pub(super) struct Cursor {
    pub program: Arc<Program>,
    pub parser: Parser,
    pub scanner: Scanner,
}

impl Cursor {
    pub fn new(program: Arc<Program>, parser: Parser) -> Self {
        let scanner = match program.language {
            Language::Json(_) => Scanner::new(Place::BeforeValue),
            Language::Xml(_) => Scanner::of_tags(),
            Language::Text(_) | Language::Lark(_) => Scanner::new(Place::Prose),
        };
        let mut cursor = Self { program, parser, scanner };
        cursor.refuel();
        cursor
    }

    pub fn text(&self) -> &[u8] {
        self.scanner.text()
    }

    /// The scanner's place, unless it is following a value that only looks like JSON.
    pub fn place(&mut self) -> Place {
        let is_unquoted = self.scanner.is_in_parameter() && self.probe(|probe| probe.is_unquoted());
        if is_unquoted { Place::Unquoted } else { self.scanner.place() }
    }

    /// The lexer's allowance of work is renewed only by a mask, so compute an empty one.
    fn refuel(&mut self) {
        self.parser.compute_bias(&NoTokens, b" ");
    }

    /// Fails once a work limit has been hit, after which the parser allows nothing.
    pub fn check(&self) -> Result<(), FormatError> {
        self.parser.get_error().map_or(Ok(()), |error| Err(too_complex(error.message())))
    }

    /// Whether `bytes` may come next, with some way to finish after them.
    pub fn admits(&mut self, bytes: &[u8]) -> bool {
        self.probe(|probe| probe.admits(bytes))
    }

    /// The first `limit` of `candidates` that may come next.
    pub fn next_bytes(&mut self, candidates: impl Iterator<Item = u8>, limit: usize) -> Vec<u8> {
        self.probe(|probe| candidates.filter(|&byte| probe.admits(&[byte])).take(limit).collect())
    }

    /// The one byte among `candidates` that may come next, if there is exactly one.
    pub fn only_byte(&mut self, candidates: impl Iterator<Item = u8>) -> Option<u8> {
        match self.next_bytes(candidates, 2)[..] {
            [byte] => Some(byte),
            _ => None,
        }
    }

    /// Advances if the bytes are admitted, and otherwise stays.
    pub fn push(&mut self, bytes: &[u8]) -> Result<bool, FormatError> {
        self.refuel();
        if !self.admits(bytes) {
            return self.check().map(|()| false);
        }
        self.parser.apply_token(bytes, INVALID_TOKEN).map_err(too_complex)?;
        bytes.iter().for_each(|&byte| self.scanner.push(byte));
        Ok(true)
    }

    pub fn truncate(&mut self, len: usize) -> Result<(), FormatError> {
        if len < self.text().len() {
            self.parser.rollback(self.text().len() - len).map_err(too_complex)?;
            // The parser's cached mask is keyed by a row's number, which another text may now take.
            self.parser.invalidate_bias_cache();
            self.scanner.truncate(len);
        }
        Ok(())
    }

    /// Lets `explore` push bytes, then takes them back. Returns its result and the bytes.
    pub fn look_ahead<T>(
        &mut self,
        explore: impl FnOnce(&mut Self) -> Result<T, FormatError>,
    ) -> Result<(T, Vec<u8>), FormatError> {
        let start = self.text().len();
        let result = explore(self);
        let bytes = self.text()[start..].to_vec();
        self.truncate(start)?;
        Ok((result?, bytes))
    }

    pub fn is_complete(&mut self) -> bool {
        self.parser.is_accepting()
    }

    /// Tries bytes without committing to them, which is far cheaper than pushing and truncating.
    pub fn probe<T>(&mut self, explore: impl FnOnce(&mut Probe) -> T) -> T {
        let (program, scanner) = (&*self.program, &mut self.scanner);
        self.parser.with_recognizer(|parser| {
            parser.trie_started("probe");
            let result = explore(&mut Probe { parser: &mut *parser, scanner, program, keys: program.keys() });
            parser.trie_finished();
            result
        })
    }
}

pub(super) struct Probe<'a, 'b> {
    parser: &'a mut ParserRecognizer<'b>,
    scanner: &'a mut Scanner,
    program: &'a Program,
    keys: Keys,
}

impl Probe<'_, '_> {
    fn admits(&mut self, bytes: &[u8]) -> bool {
        self.admits_within(bytes, Members::MAX_KEY_BYTES)
    }

    /// Past `lookahead` bytes shared with an earlier key, we stop looking for another way to finish the key.
    fn admits_within(&mut self, bytes: &[u8], lookahead: usize) -> bool {
        let (start, mut parsed) = (self.scanner.text().len(), 0);
        let admitted =
            bytes.iter().all(|&byte| {
                let is_parsed = self.parser.try_push_byte(byte);
                parsed += usize::from(is_parsed);
                is_parsed && (self.keys == Keys::Declared || self.scan(&[byte]) || self.is_seeming_key())
            }) && (!self.may_run_out() || lookahead == 0 || self.is_unquoted() || self.has_unused_key(lookahead - 1));
        self.scanner.truncate(start);
        self.parser.pop_bytes(parsed);
        admitted
    }

    /// Whether bytes that the parser allows also keep the keys distinct.
    pub fn keeps_keys_distinct(&mut self, bytes: &[u8]) -> bool {
        let start = self.scanner.text().len();
        let (distinct, may_run_out) = (self.scan(bytes), self.may_run_out());
        self.scanner.truncate(start);
        (distinct && !may_run_out) || self.admits(bytes)
    }

    fn scan(&mut self, bytes: &[u8]) -> bool {
        bytes.iter().all(|&byte| {
            self.scanner.push(byte);
            !self.scanner.repeats_key()
        })
    }

    /// Whether this is in an unquoted value, which has no keys whatever it looks like.
    fn is_unquoted(&self) -> bool {
        self.scanner.is_in_parameter() && self.program.are_unquoted(self.parser).any(|is_unquoted| is_unquoted)
    }

    /// Whether the key that has just ended is mere text in such a value.
    fn is_seeming_key(&self) -> bool {
        self.scanner.place() == Place::BeforeColon && self.is_unquoted()
    }

    fn may_run_out(&self) -> bool {
        self.keys == Keys::Limited && self.scanner.rivals().next().is_some()
    }

    fn has_unused_key(&mut self, lookahead: usize) -> bool {
        match self.scanner.place() {
            // The fixed text around a tool's arguments has a blank before its key.
            Place::BeforeKey => ["\"", " \"", "<"].iter().any(|start| self.admits_within(start.as_bytes(), lookahead)),
            Place::InTag if self.admits_within(b"\n", lookahead) => true,
            _ => (b' '..=u8::MAX).any(|byte| self.admits_within(&[byte], lookahead)),
        }
    }
}

struct NoTokens;

impl BiasComputer for NoTokens {
    fn compute_bias(&self, _: &mut ParserRecognizer<'_>, _: &[u8]) -> SimpleVob {
        self.trie().alloc_token_set()
    }

    fn trie(&self) -> &TokTrie {
        NO_VOCABULARY.tok_trie()
    }
}
