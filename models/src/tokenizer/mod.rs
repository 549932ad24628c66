//! Byte-level byte-pair encoding, in which text becomes an added token only where the caller asks for that.

pub(crate) mod alphabet;
mod split;
mod vocabulary;

use std::{borrow::Cow, fmt, ops::Range};

use aho_corasick::AhoCorasick;
use qwen_run_kernels::TokenId;
use tokenizers::{Model as _, NormalizedString, models::bpe::BPE};

pub(crate) use self::{
    split::PreTokenizer,
    vocabulary::{TokenType, TokenizerData},
};
use crate::{Error, Result};

/// What a token is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// Some bytes of ordinary text.
    Text,
    /// A marker such as `<|im_end|>` or `<think>`, which no ordinary text encodes to.
    Added,
    /// A logit with no token behind it. It must never be sampled.
    Padding,
}

/// Turns text into tokens and tokens into bytes.
pub struct Tokenizer {
    splitter: split::Splitter,
    /// Knows the text tokens alone.
    merges: BPE,
    /// Token `i` is `bytes[starts[i]..starts[i + 1]]`.
    bytes: Vec<u8>,
    starts: Vec<u32>,
    kinds: Vec<TokenKind>,
    /// Whether a byte has a token of its own. Some vocabularies lack rare control characters.
    encodable: [bool; 256],
    /// Pattern `i` of the finder is `added[i]`.
    added: Vec<TokenId>,
    finder: AhoCorasick,
    end_of_turn: Vec<TokenId>,
    /// What raw text begins with, if the file asks for that.
    raw_prefix: Option<TokenId>,
}

impl Tokenizer {
    /// Encodes plain text: the result has no added token, whatever the text says.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>> {
        let mut tokens = Vec::new();
        self.append(text, &mut tokens)?;
        Ok(tokens)
    }

    /// Encodes a whole prompt in which added tokens are written out, after a BOS token if the file asks for one and
    /// the text does not begin with it.
    pub fn encode_raw(&self, text: &str) -> Result<Vec<TokenId>> {
        let (mut tokens, mut done) = (Vec::new(), 0);
        for (place, token) in self.find_added(text) {
            self.append(&text[done..place.start], &mut tokens)?;
            tokens.push(token);
            done = place.end;
        }
        self.append(&text[done..], &mut tokens)?;
        if let Some(prefix) = self.raw_prefix.filter(|prefix| tokens.first() != Some(prefix)) {
            tokens.insert(0, prefix);
        }
        Ok(tokens)
    }

    /// Text tokens that spell exactly these bytes, which need not be UTF-8. Should the vocabulary lack one of the
    /// bytes, the tokens end before it.
    pub fn encode_bytes(&self, bytes: &[u8]) -> Vec<TokenId> {
        let mut tokens = Vec::new();
        for chunk in bytes[..self.first_unencodable(bytes).unwrap_or(bytes.len())].utf8_chunks() {
            for word in self.splitter.words(chunk.valid()).map(str::as_bytes).chain([chunk.invalid()]) {
                let merged = self.merges.tokenize(&alphabet::spell(word));
                let merged = merged.expect("merging fails only on an unknown-token setting, and there is none");
                tokens.extend(merged.iter().map(|token| TokenId(token.id)));
            }
        }
        tokens
    }

    /// The bytes of a text token, which may be part of a character; the text of an added one; nothing for padding.
    pub fn bytes(&self, token: TokenId) -> &[u8] {
        match self.starts.get(token.index()..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    /// What a token is. Ids past the vocabulary are padding.
    pub fn kind(&self, token: TokenId) -> TokenKind {
        self.kinds.get(token.index()).copied().unwrap_or(TokenKind::Padding)
    }

    /// The added token with this text.
    pub fn added(&self, text: &str) -> Option<TokenId> {
        self.find_added(text).next().filter(|(place, _)| place.len() == text.len()).map(|(_, token)| token)
    }

    /// The added tokens that end a turn, the file's own EOS first. Never empty.
    pub fn end_of_turn(&self) -> &[TokenId] {
        &self.end_of_turn
    }

    /// Where `text` spells added tokens, leftmost and longest.
    pub(crate) fn find_added(&self, text: &str) -> impl Iterator<Item = (Range<usize>, TokenId)> {
        self.finder.find_iter(text).map(|found| (found.range(), self.added[found.pattern().as_usize()]))
    }

    /// The text of every added token.
    pub(crate) fn added_texts(&self) -> impl Iterator<Item = &[u8]> {
        self.added.iter().map(|&token| self.bytes(token))
    }

    /// Appends the tokens of plain text.
    pub(crate) fn append(&self, text: &str, tokens: &mut Vec<TokenId>) -> Result<()> {
        let text = self.normalize(text);
        if let Some(at) = self.first_unencodable(text.as_bytes()) {
            return Err(Error::Unencodable(text[text.floor_char_boundary(at)..].chars().next().unwrap_or_default()));
        }
        tokens.extend(self.encode_bytes(text.as_bytes()));
        Ok(())
    }

    fn normalize<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.splitter.scheme.composes() || text.is_ascii() {
            return text.into();
        }
        // Nothing composes across a line break, and the normalizer keeps tens of bytes for each one that it reads.
        text.split_inclusive('\n').map(|line| NormalizedString::from(line).nfc().get().to_owned()).collect()
    }

    fn first_unencodable(&self, bytes: &[u8]) -> Option<usize> {
        bytes.iter().position(|&byte| !self.encodable[usize::from(byte)])
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} tokenizer of {} tokens", self.splitter.scheme.name(), self.kinds.len())
    }
}
