//! What the generation loop asks of a format, in tokens.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::earley::Parser;
use lru::LruCache;

use super::cursor::Cursor;
use super::error::contain;
use super::token_index::{Encode, MaskCache, TokenIndex};
use super::{Compiled, FormatError, Program, close, likely};
use crate::constraint::Token;

const CACHED_FORMATS: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// A lexer that has grown past this is dropped, which bounds memory and leaves each answer room below the hard limit.
const MAX_CACHED_LEXER_STATES: usize = 30_000;
/// A longer forced text is taken in several runs.
const MAX_FORCED_BYTES: usize = 256;

/// Starts constraints over one model's vocabulary.
pub struct Grammars {
    index: Arc<TokenIndex>,
    cached: Mutex<LruCache<String, CachedParser>>,
}

/// A parser at the start of an answer. Its clones share one lexer, whose states are built as they are met.
#[derive(Clone)]
struct CachedParser {
    program: Arc<Program>,
    parser: Parser,
    masks: Arc<MaskCache>,
}

impl CachedParser {
    fn new(program: Arc<Program>) -> Self {
        Self { parser: program.parser.deep_clone(), program, masks: Arc::new(MaskCache::new()) }
    }

    fn is_usable(&self) -> bool {
        let stats = contain(|| Ok(self.parser.lexer_stats()));
        stats.is_ok_and(|stats| !stats.error && stats.num_states <= MAX_CACHED_LEXER_STATES)
    }
}

impl Grammars {
    /// Takes the bytes of each logit's token, empty where it is not text, and the tokenizer's encoding.
    pub fn new(words: Vec<Vec<u8>>, encode: Encode) -> Result<Self, FormatError> {
        let index = contain(|| Ok(Arc::new(TokenIndex::new(words, encode))))?;
        Ok(Self { index, cached: Mutex::new(LruCache::new(CACHED_FORMATS)) })
    }

    /// A constraint at the start of an answer.
    pub fn start(&self, format: &impl AsRef<Compiled>) -> Result<Constraint, FormatError> {
        let cached = self.cached(format.as_ref());
        contain(|| {
            let (cursor, index) = (Cursor::new(cached.program, cached.parser), self.index.clone());
            let mut constraint = Constraint { cursor, index, masks: cached.masks, forced: vec![], past: vec![] };
            constraint.forced = constraint.find_forced()?;
            Ok(constraint)
        })
    }

    fn cached(&self, Compiled { program, cache_key }: &Compiled) -> CachedParser {
        let Some(key) = cache_key else { return CachedParser::new(program.clone()) };
        let mut cache = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        let cached =
            cache.pop(key).filter(CachedParser::is_usable).unwrap_or_else(|| CachedParser::new(program.clone()));
        cache.put(key.clone(), cached.clone());
        cached
    }
}

/// One answer's progress through its format. Everything it says depends only on the tokens that stand pushed.
pub struct Constraint {
    pub(super) cursor: Cursor,
    index: Arc<TokenIndex>,
    masks: Arc<MaskCache>,
    pub(super) forced: Vec<Token>,
    /// The text's length and the forced tokens before each pushed token.
    past: Vec<(usize, Vec<Token>)>,
}

impl Constraint {
    /// Writes one bit for each logit, set if its token may come next. Only text tokens are ever set, so the mask is
    /// empty once the answer is finished.
    pub fn mask(&mut self, out: &mut [u32]) -> Result<(), FormatError> {
        let words = self.index.len().div_ceil(32);
        let out = out.get_mut(..words).ok_or_else(|| FormatError::grammar("the mask's buffer is too short"))?;
        if let Some(&token) = self.forced.first() {
            out.fill(0);
            out[token as usize / 32] = 1 << (token % 32);
            return Ok(());
        }
        contain(|| {
            let mask = self.index.mask(&mut self.cursor, &self.masks);
            self.cursor.check()?;
            if mask.is_zero() && !self.cursor.is_complete() {
                return Err(FormatError::grammar("the format leaves no way to finish this answer; loosen it"));
            }
            out.copy_from_slice(&mask.as_slice()[..words]);
            Ok(())
        })
    }

    /// Whether the text so far is a whole answer.
    pub fn is_complete(&mut self) -> bool {
        contain(|| Ok(self.cursor.is_complete())).unwrap_or(false)
    }

    /// Whether the answer is whole and nothing more can follow.
    pub fn is_finished(&mut self) -> bool {
        self.is_complete() && contain(|| Ok(self.cursor.next_bytes(0..=u8::MAX, 1).is_empty())).unwrap_or(false)
    }

    /// The token's bit of the mask, without computing the rest.
    pub fn allows(&mut self, token: Token) -> bool {
        let bytes = self.index.bytes(token);
        match self.forced.first() {
            Some(&forced) => token == forced,
            None => !bytes.is_empty() && contain(|| Ok(self.cursor.admits(bytes))).unwrap_or(false),
        }
    }

    /// Appends a token. One whose text breaks the format is an error, and changes nothing.
    pub fn push(&mut self, token: Token) -> Result<(), FormatError> {
        let index = self.index.clone();
        self.push_as(token, index.bytes(token))
    }

    /// The same for a token that stands for `bytes`.
    pub fn push_as(&mut self, token: Token, bytes: &[u8]) -> Result<(), FormatError> {
        contain(|| {
            let len = self.cursor.text().len();
            if bytes.is_empty() || !self.cursor.push(bytes)? {
                return Err(FormatError::grammar(format!("the format does not allow token {token} here")));
            }
            // A run is worked out once, so that taking it whole or token by token gives the same tokens.
            let forced = match self.forced.split_first() {
                Some((&first, rest)) if first == token && !rest.is_empty() => rest.to_vec(),
                _ => self.find_forced()?,
            };
            self.past.push((len, std::mem::replace(&mut self.forced, forced)));
            Ok(())
        })
    }

    /// Takes back the last `tokens` tokens.
    pub fn rollback(&mut self, tokens: usize) -> Result<(), FormatError> {
        let kept = self.past.len().checked_sub(tokens);
        let kept = kept.ok_or_else(|| FormatError::grammar("cannot take back more tokens than were pushed"))?;
        let Some((len, forced)) = self.past.drain(kept..).next() else { return Ok(()) };
        self.forced = forced;
        contain(|| self.cursor.truncate(len))
    }

    /// The tokens that must come next. While there are any, the mask allows only the first.
    pub fn forced(&mut self) -> Vec<Token> {
        self.forced.clone()
    }

    /// The canonical tokens of the text that must come next, short of any that a longer token could replace.
    fn find_forced(&mut self) -> Result<Vec<Token>, FormatError> {
        let index = &self.index;
        let explore = |cursor: &mut Cursor| {
            let start = cursor.text().len();
            while cursor.text().len() - start < MAX_FORCED_BYTES
                && let Some(byte) = cursor.only_byte(0..=u8::MAX)
                && !cursor.is_complete()
                && cursor.push(&[byte])?
            {}
            let text = cursor.text()[start..].to_vec();
            let settled = (0..text.len()).find(|&at| index.can_extend(cursor, &text[at..])).unwrap_or(text.len());
            let mut tokens = if settled == 0 { Vec::new() } else { index.encode(&text) };
            let mut end = 0;
            tokens.retain(|&token| {
                end += index.bytes(token).len();
                end <= settled
            });
            Ok(tokens)
        };
        Ok(self.cursor.look_ahead(explore)?.0)
    }

    /// A guess at the next tokens, for drafting: the forced ones, then punctuation and keys up to the next free value,
    /// in the spacing of `answer_so_far`.
    pub fn likely(&mut self, answer_so_far: &[u8]) -> Vec<Token> {
        let forced: Vec<u8> = self.forced.iter().flat_map(|&token| self.index.bytes(token)).copied().collect();
        let explore = |cursor: &mut Cursor| {
            cursor.push(&forced)?;
            likely::extend(cursor, answer_so_far)
        };
        let Ok(((), text)) = contain(|| self.cursor.look_ahead(explore)) else { return Vec::new() };
        [self.forced.clone(), self.index.encode(text.get(forced.len()..).unwrap_or_default())].concat()
    }

    /// The usual tokens of some text.
    pub fn encode(&self, bytes: &[u8]) -> Vec<Token> {
        self.index.encode(bytes)
    }

    /// A short text that makes the answer whole, found without the model. The constraint itself stays as it is.
    pub fn close(&mut self) -> Option<Vec<u8>> {
        super::on_deep_stack(|| close::completion(&mut self.cursor)).ok()?
    }
}
