//! A small byte-level vocabulary that grows by the pieces of text that it is taught.

use std::collections::HashMap;

use crate::tokenizer::{PreTokenizer, TokenType, TokenizerData, alphabet::spell};

/// Qwen3's added tokens, apart from those for vision and code.
const ADDED: [&str; 9] = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
];

/// Those around an image, and the one for its rows.
const FOR_IMAGES: [&str; 3] = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"];

/// Pieces are separated by `|`.
const COMMON: &str = "\n\n|  |    |{\"|\":|\",|\"}|\":\"|\",\"| \"| {| {\"| [| [\"|[\"|\"]|{\n|,\n|\",\n|\"\n|}\n|]\n|},|],|]}|}}|\
    [{|}]|[]|{}|\"\"|\":{\"|\":[|.\n|.\n\n|```|json|true|false|null| true| false| null|system|user|assistant|name|type|\
    arguments|function|object|string|value|text|items|total|date|answer|age|id|ok|yes|no|The|Hello| the| and| of| to| in| is|\
    \x20a| it| you| that| for| with| on| are| this| be| not| or| as| world| tool| call| JSON|ing|ed|er|es|ly|tion|\
    の|は|を|に|で|た|。|、|です|ます|日|本|日本|円|年|月|東京";

/// Ids are in order of learning, after the bytes and the added tokens.
pub(super) struct Pieces {
    tokens: Vec<Vec<u8>>,
    ids: HashMap<Vec<u8>, usize>,
    /// The rank of each pair of ids that merges.
    ranks: HashMap<(usize, usize), usize>,
    merges: Vec<String>,
}

impl Pieces {
    /// The bytes, the added tokens, JSON's punctuation and some everyday words.
    pub fn common() -> Self {
        // Visible characters come first, as in Qwen's vocabulary, since ties go to the lowest id.
        let mut bytes: Vec<u8> = (0..=u8::MAX).collect();
        bytes.sort_by_cached_key(|&byte| spell(&[byte]));
        let tokens: Vec<Vec<u8>> = bytes.iter().map(|&byte| vec![byte]).chain(ADDED.map(Vec::from)).collect();
        let ids = tokens.iter().cloned().zip(0..).collect();
        let mut pieces = Self { tokens, ids, ranks: HashMap::new(), merges: Vec::new() };
        for piece in COMMON.split('|') {
            pieces.learn(piece.as_bytes());
        }
        pieces
    }

    #[cfg(feature = "scripted")]
    pub fn with_image_tokens(mut self) -> Self {
        self.tokens.extend(FOR_IMAGES.map(Vec::from));
        self
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// The id of a piece, which must not be empty. A new one gets the merges that make its bytes one token. They rank
    /// last, so what was learned before still encodes as it did.
    pub fn learn(&mut self, piece: &[u8]) -> usize {
        if let Some(&id) = self.ids.get(piece) {
            return id;
        }
        let mut parts: Vec<usize> = piece.chunks(1).map(|byte| self.ids[byte]).collect();
        while parts.len() > 1 {
            let joined = |at: usize| [self.tokens[parts[at]].as_slice(), &self.tokens[parts[at + 1]]].concat();
            let rank = |at: usize| self.ranks.get(&(parts[at], parts[at + 1])).copied().unwrap_or(usize::MAX);
            // No merge may make an added token, though a longer piece can hold one's text.
            let allowed = (0..parts.len() - 1).filter(|&at| !ADDED.iter().any(|added| added.as_bytes() == joined(at)));
            let at = allowed.min_by_key(|&at| rank(at)).unwrap_or(0);
            let (pair, joined) = ((parts[at], parts[at + 1]), joined(at));
            self.ranks.entry(pair).or_insert_with(|| {
                self.merges.push(format!("{} {}", spell(&self.tokens[pair.0]), spell(&self.tokens[pair.1])));
                self.merges.len()
            });
            parts[at] = *self.ids.entry(joined).or_insert_with_key(|joined| {
                self.tokens.push(joined.clone());
                self.tokens.len() - 1
            });
            parts.remove(at + 1);
        }
        parts[0]
    }

    pub fn vocabulary(&self, template: Option<String>) -> TokenizerData {
        let describe =
            |token: &Vec<u8>| match ADDED.into_iter().chain(FOR_IMAGES).find(|added| added.as_bytes() == token) {
                Some(added) if added.starts_with("<|") => (added.into(), TokenType::Control),
                Some(added) => (added.into(), TokenType::UserDefined),
                None => (spell(token), TokenType::Normal),
            };
        TokenizerData {
            scheme: PreTokenizer::Qwen2,
            tokens: self.tokens.iter().map(describe).collect(),
            merges: self.merges.clone(),
            bos: Some(self.ids["<|endoftext|>".as_bytes()]),
            add_bos: false,
            eos: self.ids["<|im_end|>".as_bytes()],
            template,
        }
    }
}
