//! A model's text tokens, arranged to compute masks quickly.
//!
//! Nearly all tokens are *plain*: whole characters that need no escape in a JSON string. Inside a string or a tag they
//! cannot end the lexeme, so their part of the mask depends on the lexer's state alone, and comes from a table or a
//! cache. Only the few thousand others are walked through the parser every time.

use std::num::NonZeroUsize;
use std::sync::{Mutex, PoisonError};

use llguidance::earley::{BiasComputer, ParserRecognizer};
use llguidance::toktrie::{INVALID_TOKEN, Recognizer, SimpleVob, TokRxInfo, TokTrie};
use lru::LruCache;

use super::cursor::Cursor;
use super::program::Language;
use super::rules::{Breadth, Keys};
use super::scanner::{Escape, Place};
use crate::constraint::Token;

/// Plain tokens up to this many characters are tabled by length; the few longer ones are listed.
const TABLED_CHARS: usize = 32;
/// Walking to fewer tokens than this is too quick to be worth a place in the cache.
const MIN_CACHED_TOKENS: usize = 1_000;

/// Gives the usual tokens of some bytes.
pub type Encode = Box<dyn Fn(&[u8]) -> Vec<Token> + Send + Sync>;

pub(super) struct TokenIndex {
    plain: TokTrie,
    others: TokTrie,
    /// The plain tokens of at most so many characters.
    plain_up_to: Vec<SimpleVob>,
    /// The longer plain tokens as (characters, token), shortest first.
    long: Vec<(usize, u32)>,
    all_plain: SimpleVob,
    /// Tokens with a quote, which can finish a key.
    quoting: Vec<u32>,
    /// Tokens with a quote and then a comma or another quote, which can get from inside one string to the next key.
    /// Likewise those with a line break and then the start of a tag.
    reopening: Vec<u32>,
    /// Tokens with a line break, which can finish a tag.
    breaking: Vec<u32>,
    encode: Encode,
}

impl TokenIndex {
    /// `words` has the bytes of each logit's token, and is empty for tokens that are not text.
    pub fn new(mut words: Vec<Vec<u8>>, encode: Encode) -> Self {
        let info = TokRxInfo::new(words.len() as u32, INVALID_TOKEN);
        let none = SimpleVob::alloc_with_capacity(words.len(), words.len() + 1);
        let (mut plain_up_to, mut all_plain) = (vec![none.clone(); TABLED_CHARS + 1], none);
        let (mut long, mut quoting, mut reopening, mut breaking) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut others = vec![Vec::new(); words.len()];
        for (token, word) in (0u32..).zip(&mut words).filter(|(_, word)| !word.is_empty()) {
            if let Some(chars) = plain_chars(word) {
                all_plain.allow_token(token);
                match plain_up_to.get_mut(chars) {
                    Some(set) => set.allow_token(token),
                    None => long.push((chars, token)),
                }
                continue;
            }
            if let Some(quote) = word.iter().position(|&byte| byte == b'"') {
                quoting.push(token);
                reopening.extend(word[quote + 1..].iter().any(|byte| b"\",".contains(byte)).then_some(token));
            }
            breaking.extend(word.contains(&b'\n').then_some(token));
            reopening.extend(word.windows(2).any(|pair| pair == b"\n<").then_some(token));
            others[token as usize] = std::mem::take(word);
        }
        for chars in 1..=TABLED_CHARS {
            let (shorter, rest) = plain_up_to.split_at_mut(chars);
            rest[0].or(&shorter[chars - 1]);
        }
        long.sort_unstable();
        let (plain, others) = (TokTrie::from(&info, &words), TokTrie::from(&info, &others));
        Self { plain, others, plain_up_to, long, all_plain, quoting, reopening, breaking, encode }
    }

    pub fn len(&self) -> usize {
        self.plain.vocab_size()
    }

    /// Empty for a token that is not text.
    pub fn bytes(&self, token: Token) -> &[u8] {
        match self.plain.token(token) {
            [] => self.others.token(token),
            bytes => bytes,
        }
    }

    /// The canonical tokens of `bytes`, or none if they would not spell exactly those.
    pub fn encode(&self, bytes: &[u8]) -> Vec<Token> {
        if bytes.is_empty() {
            return Vec::new();
        }
        let tokens = (self.encode)(bytes);
        let spelled = tokens.iter().map(|&token| self.bytes(token));
        if spelled.clone().all(|word| !word.is_empty()) && spelled.flatten().eq(bytes) { tokens } else { Vec::new() }
    }

    /// Whether an allowed token starts with `tail`, the last bytes pushed, and goes beyond it.
    pub fn can_extend(&self, cursor: &mut Cursor, tail: &[u8]) -> bool {
        let tries = [&self.others, &self.plain];
        cursor.parser.with_recognizer(|parser| tries.iter().any(|trie| trie.has_valid_extensions(parser, tail)))
    }

    /// Every token that the cursor admits.
    pub fn mask(&self, cursor: &mut Cursor, cache: &MaskCache) -> SimpleVob {
        let (place, may_close) = (cursor.place(), cursor.scanner.may_close_parameter());
        let computer = MaskComputer { index: self, cache, place, may_close, program: &cursor.program };
        let mut mask = cursor.parser.compute_bias(&computer, &[]);
        if cursor.program.keys() != Keys::Declared {
            self.forbid_repeated_keys(cursor, place, &mut mask);
        }
        mask
    }

    fn forbid_repeated_keys(&self, cursor: &mut Cursor, place: Place, mask: &mut SimpleVob) {
        let scanner = &cursor.scanner;
        let mut suspects = match place {
            Place::Prose => return,
            Place::InKey(_) | Place::InTag if scanner.rivals().next().is_some() => {
                let along = |rest| [self.plain.all_prefixes(rest), self.others.all_prefixes(rest)].concat();
                let finishing = if place == Place::InTag { &self.breaking } else { &self.quoting };
                scanner.rivals().flat_map(along).chain(finishing.iter().copied()).collect()
            }
            Place::InKey(_) | Place::InString(_) | Place::InTag | Place::Unquoted => self.reopening.clone(),
            _ => mask.to_list(),
        };
        suspects.retain(|&token| mask.is_allowed(token));
        cursor.probe(|probe| suspects.retain(|&token| !probe.keeps_keys_distinct(self.bytes(token))));
        suspects.into_iter().for_each(|token| mask.disallow_token(token));
    }

    fn plain_within(&self, chars: usize) -> SimpleVob {
        let mut set = self.plain_up_to[chars.min(TABLED_CHARS)].clone();
        self.long.iter().take_while(|&&(length, _)| length <= chars).for_each(|&(_, token)| set.allow_token(token));
        set
    }
}

fn plain_chars(word: &[u8]) -> Option<usize> {
    let text = str::from_utf8(word).ok()?;
    (!text.contains(|c: char| c == '"' || c == '\\' || c.is_ascii_control())).then(|| text.chars().count())
}

/// The plain tokens allowed in states of one lexer.
pub(super) struct MaskCache(Mutex<LruCache<u32, SimpleVob>>);

impl MaskCache {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(const { NonZeroUsize::new(64).unwrap() })))
    }
}

struct MaskComputer<'a> {
    index: &'a TokenIndex,
    cache: &'a MaskCache,
    program: &'a super::Program,
    place: Place,
    /// Whether this line could be a parameter's closing tag.
    may_close: bool,
}

impl MaskComputer<'_> {
    /// How many plain characters may follow, if that is all there is to know.
    fn room(&self, parser: &mut ParserRecognizer<'_>) -> Option<usize> {
        match self.place {
            Place::InKey(Escape::None) | Place::InString(Escape::None) => {}
            Place::Unquoted if !self.may_close => {}
            _ => return None,
        }
        let lexemes = parser.lexer().possible_lexemes(parser.lexer_state());
        let breadths = || lexemes.iter().map(|lexeme| self.program.breadths[lexeme.as_usize()]);
        let open = breadths().any(|breadth| breadth == Breadth::Open);
        if !open && breadths().any(|breadth| breadth == Breadth::Narrow) {
            return None;
        }
        // Even an open string has no room in the middle of a character.
        let longest = if open { 1 } else { self.index.plain.max_token_len() };
        parser.trie_started("room");
        let room = (0..longest).take_while(|_| parser.try_push_byte(b'a')).count();
        parser.trie_finished();
        Some(if room == longest { usize::MAX } else { room })
    }

    fn plain_tokens(&self, parser: &mut ParserRecognizer<'_>) -> SimpleVob {
        const PROOF_FUEL: u64 = 1_000;
        let state = parser.lexer_state();
        match self.room(parser) {
            Some(usize::MAX) => return self.index.all_plain.clone(),
            Some(chars) => return self.index.plain_within(chars),
            None => {}
        }
        let lexer = parser.lexer_mut();
        if lexer.subsume_possible(state) && lexer.check_subsume(state, 0, PROOF_FUEL, None).unwrap_or(false) {
            return self.index.all_plain.clone();
        }
        let stays_in_lexeme = match self.program.language {
            Language::Xml(_) if self.place == Place::Unquoted => self.program.are_unquoted(parser).all(|it| it),
            Language::Json(_) | Language::Xml(_) => {
                matches!(self.place, Place::InKey(_) | Place::InString(_) | Place::InTag | Place::Prose)
            }
            Language::Text(_) => true,
            Language::Lark(_) => false,
        };
        let mut cache = self.cache.0.lock().unwrap_or_else(PoisonError::into_inner);
        if stays_in_lexeme && let Some(set) = cache.get(&state.as_u32()) {
            return set.clone();
        }
        let mut set = self.trie().alloc_token_set();
        self.trie().add_bias(parser, &mut set, &[]);
        if stays_in_lexeme && set.num_set() >= MIN_CACHED_TOKENS {
            cache.put(state.as_u32(), set.clone());
        }
        set
    }
}

impl BiasComputer for MaskComputer<'_> {
    fn compute_bias(&self, parser: &mut ParserRecognizer<'_>, _: &[u8]) -> SimpleVob {
        let mut set = self.plain_tokens(parser);
        self.index.others.add_bias(parser, &mut set, &[]);
        set
    }

    fn trie(&self) -> &TokTrie {
        &self.index.plain
    }
}
