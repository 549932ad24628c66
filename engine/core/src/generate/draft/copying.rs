//! Guesses for an answer that has a format, which mostly copies: from its grammar, its prompt and earlier answers.

use qwen_run_kernels::TokenId;
use qwen_run_models::Tokenizer;

use super::history::{DraftHistory, Evidence, Guesser};
use super::lookup;
use crate::generate::guide::Guide;

/// What there is to copy from.
#[derive(Clone, Copy)]
pub struct Texts<'a> {
    /// The prompt and the reply.
    pub all: &'a [u8],
    pub answer: &'a [u8],
    /// Earlier answers in the same format.
    pub earlier: &'a [u8],
    /// Keys and their expected values.
    pub guessed: &'a [(String, String)],
}

/// Bytes that may come next, and the reason to think so.
pub struct Copied {
    pub evidence: Evidence,
    bytes: Vec<u8>,
    /// Their first token, unless they are too unlikely to be drafted.
    pub token: Option<TokenId>,
}

impl Copied {
    pub fn foresaw(&self, sampled: TokenId, tokenizer: &Tokenizer) -> bool {
        self.token.map_or_else(|| self.bytes.starts_with(tokenizer.bytes(sampled)), |token| token == sampled)
    }
}

/// The rest of the continuation that a draft is following.
#[derive(Default)]
pub struct Following {
    evidence: Option<Evidence>,
    tokens: Vec<TokenId>,
}

impl Following {
    /// The likeliest continuation that `guide` allows. It has a token if its likelihood is at least `least`.
    pub fn guess(
        &mut self,
        texts: Texts,
        guide: &mut Guide,
        tokenizer: &Tokenizer,
        history: &DraftHistory,
        least: f32,
    ) -> Option<Copied> {
        if let (Some(evidence), Some(&token)) = (self.evidence, self.tokens.first())
            && history.likelihood(evidence) >= least
            && guide.allows(token)
        {
            return Some(Copied { evidence, bytes: Vec::new(), token: Some(token) });
        }
        let mut guesses = continuations(texts, guide, tokenizer);
        guesses.sort_by(|a, b| history.likelihood(b.evidence).total_cmp(&history.likelihood(a.evidence)));
        guesses.into_iter().find_map(|guess| {
            if history.likelihood(guess.evidence) < least {
                return Some(guess);
            }
            let tokens = tokenizer.encode_bytes(&guess.bytes);
            let token = tokens.first().copied().filter(|&token| guide.allows(token))?;
            *self = Self { evidence: Some(guess.evidence), tokens };
            Some(Copied { token: Some(token), ..guess })
        })
    }

    pub fn advance(&mut self, token: TokenId, tokenizer: &Tokenizer) {
        match &mut self.evidence {
            Some(evidence) if self.tokens.first() == Some(&token) => {
                evidence.strength += tokenizer.bytes(self.tokens.remove(0)).len();
            }
            _ => *self = Self::default(),
        }
    }
}

/// What each origin expects next.
fn continuations(texts: Texts, guide: &mut Guide, tokenizer: &Tokenizer) -> Vec<Copied> {
    let mut guesses = Vec::new();
    let mut offer = |origin, strength, bytes: &[u8]| {
        let guess = || Copied { evidence: Evidence { origin, strength }, bytes: bytes.to_vec(), token: None };
        guesses.extend((!bytes.is_empty()).then(guess));
    };
    if let Some((matched, bytes)) = lookup::continuation(texts.all, texts.all) {
        offer(Guesser::Text, matched, bytes);
    }
    let likely = guide.constraint().map(|constraint| constraint.likely(texts.answer)).unwrap_or_default();
    offer(
        Guesser::Grammar,
        0,
        &likely.iter().flat_map(|&token| tokenizer.bytes(TokenId(token))).copied().collect::<Vec<_>>(),
    );
    if let Some((agreed, bytes)) = lookup::in_answers(texts.earlier, texts.answer) {
        offer(if agreed { Guesser::TwoAnswers } else { Guesser::OneAnswer }, 0, bytes);
    }
    if let Some(bytes) = lookup::in_values(texts.guessed, texts.answer) {
        offer(Guesser::Ranker, 0, bytes);
    }
    guesses
}
