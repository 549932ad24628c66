//! The tokens that steer generation, and masks over the vocabulary.

use std::sync::Arc;

use qwen_run_format::constraint::Grammars;
use qwen_run_kernels::TokenId;
use qwen_run_models::{Chat, TokenKind, Tokenizer};

use crate::error::{Error, Result};

/// The added tokens around a thought or a tool call.
#[derive(Clone, Copy)]
pub struct Tags {
    pub open: TokenId,
    pub close: TokenId,
}

impl Tags {
    /// The tokens of these texts, if the model has both.
    pub fn of(tokenizer: &Tokenizer, [open, close]: [&str; 2]) -> Option<Self> {
        Some(Self { open: tokenizer.added(open)?, close: tokenizer.added(close)? })
    }
}

/// What generation needs to know of a model's tokens.
pub struct Vocabulary {
    pub chat: &'static Chat,
    pub tokenizer: Arc<Tokenizer>,
    pub grammars: Grammars,
    pub think: Option<Tags>,
    pub call: Option<Tags>,
    /// A line break, `</think>` and a blank line: how a thought ends in the model's training.
    pub thought_ending: Vec<TokenId>,
    pub newline: Option<TokenId>,
    /// Allows the tokens that are text.
    pub text: Vec<u32>,
    /// Allows everything but padding.
    pub anything: Vec<u32>,
}

impl Vocabulary {
    /// Whether a token has this id.
    pub fn has(&self, id: u32) -> bool {
        self.anything.get(id as usize / 32).is_some_and(|word| word >> (id % 32) & 1 == 1)
    }

    pub fn new(tokenizer: Tokenizer, logits: usize, chat: &'static Chat) -> Result<Self> {
        let encode = |text| tokenizer.encode(text).map_err(Error::from_model);
        let mask = |allowed: fn(TokenKind) -> bool| {
            let mut mask = vec![0; logits.div_ceil(32)];
            let tokens = (0..logits as u32).map(TokenId);
            tokens.filter(|&token| allowed(tokenizer.kind(token))).for_each(|token| set(&mut mask, token, true));
            mask
        };
        let (think, call) = (Tags::of(&tokenizer, chat.thought), Tags::of(&tokenizer, chat.call));
        let thought_ending = [encode("\n")?, think.iter().map(|tags| tags.close).collect(), encode("\n\n")?].concat();
        let newline = encode("\n")?.first().copied();
        let (text, anything) = (mask(|kind| kind == TokenKind::Text), mask(|kind| kind != TokenKind::Padding));
        let tokenizer = Arc::new(tokenizer);
        let grammars = grammars(tokenizer.clone(), logits)?;
        Ok(Self { chat, tokenizer, grammars, think, call, thought_ending, newline, text, anything })
    }

    /// Whether `token` opens a thought or a tool call.
    pub fn opens_part(&self, token: TokenId) -> bool {
        [self.think, self.call].into_iter().flatten().any(|tags| tags.open == token)
    }

    pub fn ends_turn(&self, token: TokenId) -> bool {
        self.tokenizer.end_of_turn().contains(&token)
    }
}

/// Arranges the text tokens among the first `logits` ids for computing masks.
pub fn grammars(tokenizer: Arc<Tokenizer>, logits: usize) -> Result<Grammars> {
    let word =
        |token| if tokenizer.kind(token) == TokenKind::Text { tokenizer.bytes(token).to_vec() } else { Vec::new() };
    let words = (0..logits as u32).map(TokenId).map(word).collect();
    let encode = move |bytes: &[u8]| tokenizer.encode_bytes(bytes).into_iter().map(|token| token.0).collect();
    Ok(Grammars::new(words, Box::new(encode))?)
}

/// Allows or forbids `token`.
pub fn set(mask: &mut [u32], token: TokenId, allowed: bool) {
    let (word, bit) = (&mut mask[token.index() / 32], 1 << (token.0 % 32));
    *word = if allowed { *word | bit } else { *word & !bit };
}

/// Whether `mask` allows `token`.
pub fn allows(mask: &[u32], token: TokenId) -> bool {
    mask[token.index() / 32] >> (token.0 % 32) & 1 == 1
}
