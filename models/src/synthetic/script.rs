//! Models whose next token depends on the last token alone, as a script says.
//!
//! The layers add nothing. Each token with a rule embeds as an axis of its own, and all others as axis 0, so a column
//! of the output matrix holds the logits that follow a token.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use half::f16;
use qwen_run_kernels::{Matrix, TensorType};

use super::{Shape, TemplateKind, vocabulary::Pieces};
use crate::{Dims, Error, Mix, Result, decoder::Weights, hyperparameters::Hyperparameters};

/// The logit of a certain follower. Tokens that a script does not name have 0.
const CERTAIN: f32 = 32.0;
/// The logit of the first token of the default ranking, and the ratio of each one's probability to the one before.
const FALLBACK: f32 = 16.0;
const FALLBACK_RATIO: f32 = 0.4;
/// Logits past the vocabulary, at least.
const PADDING: usize = 8;

const CLOSE_EARLY: [&str; 7] = ["<|im_end|>", "\"", "}", "]", ",", ":", "7"];

type Piece = Vec<u8>;

/// The rules of a scripted model.
///
/// Every piece that a script names, as text or as bytes, is one token: an added one if it is `<think>`, `<|im_end|>` or
/// the like. Text encodes to that token too, unless the pre-tokenizer cuts the piece, as it cuts digits apart and words
/// from punctuation. Every template ends in `"\n"`, or in `"\n\n"` after a closed thought.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Script {
    rules: BTreeMap<Piece, Vec<(Piece, f32)>>,
    ranking: Vec<Piece>,
    extra: Vec<Piece>,
    template: TemplateKind,
    context: Option<usize>,
    ballast: usize,
    prediction: Option<[f32; 2]>,
    sees: bool,
}

impl Script {
    /// A script with no rules, under the hybrid template.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets which tokens follow `piece`, and their probabilities. It replaces an earlier rule for `piece`.
    pub fn after<P: AsRef<[u8]>>(mut self, piece: impl AsRef<[u8]>, next: impl IntoIterator<Item = (P, f32)>) -> Self {
        let next = next.into_iter().map(|(follower, probability)| (follower.as_ref().to_vec(), probability));
        self.rules.insert(piece.as_ref().to_vec(), next.collect());
        self
    }

    /// Makes each piece certain after the one before it. A piece has one rule, so its last place in a chain counts.
    pub fn chain(self, pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        owned(pieces).windows(2).fold(self, |script, pair| script.after(&pair[0], [(&pair[1], 1.0)]))
    }

    /// Sets what follows a token with no rule, best first and at most 17 pieces. It also ranks what is left when a
    /// mask forbids a rule's tokens.
    pub fn otherwise(self, ranking: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self { ranking: owned(ranking), ..self }
    }

    /// Adds tokens to the vocabulary.
    pub fn pieces(mut self, pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.extra.extend(owned(pieces));
        self
    }

    /// Sets the chat template.
    pub fn template(self, template: TemplateKind) -> Self {
        Self { template, ..self }
    }

    /// Sets the context limit, which is otherwise Qwen3's.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Adds about so many megabytes of weights that change nothing, so that a step costs more.
    pub fn ballast(self, megabytes: usize) -> Self {
        Self { ballast: megabytes, ..self }
    }

    /// Adds a prediction layer. It takes the next token for the sum of that token and the first follower of the one
    /// before, with these weights.
    pub fn predicting(self, token: f32, follower: f32) -> Self {
        Self { prediction: Some([token, follower]), ..self }
    }

    /// Adds the tokens for images, a template that shows them, and a [tower](super::random_tower) in a file beside the model.
    pub fn seeing(self) -> Self {
        Self { sees: true, template: self.template.with_images(), ..self }
    }

    /// Thinks `Okay [ maybe𩸽?` (𩸽 is four tokens), then prefers a code fence (76%) to `{"` (23%), and closes
    /// everything as early as it may.
    pub fn thinker() -> Self {
        let thought: [&[u8]; 8] = [b"Okay", b" [", b" maybe", b"\xf0", b"\xa9", b"\xb8", b"\xbd", b"?"];
        Self::new()
            .chain(["\n", "<think>", "Okay"])
            .chain(thought)
            .chain(["?", "</think>", "\n\n"])
            .after("\n\n", [("```", 0.7619), ("{\"", 0.2255), ("{\n", 0.0123), ("{", 0.0003)])
            .chain(["```", "json", "<|im_end|>"])
            .otherwise(CLOSE_EARLY)
    }

    /// The same, under a template whose prompt opens `<think>`.
    pub fn always_thinker() -> Self {
        Self::thinker().template(TemplateKind::AlwaysThinks).chain(["\n", "Okay"])
    }

    /// Thinks under a template like Qwen3.5's, and then calls a tool in tags. As far as its mask allows, it writes
    /// `urgent` as `True`, `note` as two lines, `days` as `[1, 2]` and `zip` as `90210`, in that order.
    pub fn xml_caller() -> Self {
        let [urgent, note, days, zip] = ["urgent", "note", "days", "zip"].map(|key| format!("parameter={key}>\n"));
        let values = [(&urgent, "True"), (&note, "say \"hi\" \\\n  <b>"), (&days, "[1, 2]"), (&zip, "90210")];
        let (close, end) = ("\n</parameter>\n", "/function>\n");
        let script = Self::always_thinker().template(TemplateKind::Xml { thinks: true }).chain(["\n\n", "<tool_call>"]);
        let script = values.iter().fold(script, |script, (key, value)| script.chain([key.as_str(), value, close]));
        script.otherwise([&urgent, &note, &days, &zip, end, close, "<|im_end|>"])
    }

    /// Never stops thinking.
    pub fn endless_thinker() -> Self {
        Self::thinker().chain(["Okay", " hmm", " hmm"])
    }

    /// Ends its turn in mid-thought.
    pub fn quitter() -> Self {
        Self::thinker().chain(["Okay", "<|im_end|>"])
    }

    /// Prefers blanks to anything else.
    pub fn spacer() -> Self {
        Self::thinker().otherwise([" ", "\t"].into_iter().chain(CLOSE_EARLY))
    }

    /// Writes the model as a GGUF file.
    pub fn write(&self, path: &Path) -> Result<()> {
        let followers = self.rules.values().flatten();
        let named = self.rules.keys().chain(followers.clone().map(|(piece, _)| piece));
        let named = named.chain(&self.ranking).chain(&self.extra);
        if named.clone().any(Vec::is_empty) || !followers.clone().all(|&(_, p)| p > 0.0 && p <= 1.0) {
            return Err(Error::file(
                path,
                "a script's pieces must not be empty, and its probabilities must be in (0, 1]",
            ));
        }
        let mut pieces = Pieces::common();
        let ids: BTreeMap<_, _> = named.map(|piece| (piece, pieces.learn(piece))).collect();

        let hidden = (self.rules.len() + 1).next_multiple_of(256);
        if self.sees {
            pieces = pieces.with_image_tokens();
            super::random_tower(path, hidden, 0)?;
        }
        let vocab = (pieces.len() + PADDING).next_multiple_of(64);
        let (mut embedding, mut output) = (vec![f16::ZERO; vocab * hidden], vec![f16::ZERO; vocab * hidden]);
        embedding.iter_mut().step_by(hidden).for_each(|first_axis| *first_axis = f16::ONE);
        // The final norm stretches a unit vector to the length of this.
        let stretch = (hidden as f32).sqrt();
        let mut set =
            |follower, axis, logit: f32| output[ids[follower] * hidden + axis] = f16::from_f32(logit / stretch);
        for axis in 0..=self.rules.len() {
            for (rank, follower) in self.ranking.iter().enumerate() {
                let first = if axis == 0 { CERTAIN } else { FALLBACK };
                set(follower, axis, first + rank as f32 * FALLBACK_RATIO.ln());
            }
        }
        for ((piece, next), axis) in self.rules.iter().zip(1..) {
            embedding[ids[piece] * hidden..].swap(0, axis);
            next.iter().for_each(|(follower, probability)| set(follower, axis, CERTAIN + probability.ln()));
        }

        let join = self.prediction.map(|weights| self.join(weights, hidden));
        let ffn = ((self.ballast << 20) / (3 * hidden * size_of::<f16>())).max(1).next_multiple_of(256);
        // A prediction layer saves time only if it is one of several.
        let layers = if self.prediction.is_some() { 8 } else { 1 };
        let dims = Dims { layers, hidden, ffn, heads: 2, kv_heads: 1, vocab, ..Shape::TINY.dims };
        let usual = Shape { dims, tied: false }.hyperparameters();
        let hyperparameters = Hyperparameters { context: self.context.unwrap_or(usual.context), ..usual };
        super::write(
            path,
            hyperparameters,
            Mix::F16,
            &pieces,
            &self.template,
            &mut Scripted { embedding, output, join },
        )
    }

    /// The matrix that joins a token's axis and that of the token before it.
    fn join(&self, [token, follower]: [f32; 2], hidden: usize) -> Vec<f16> {
        let mut join = vec![f16::ZERO; hidden * 2 * hidden];
        (0..hidden).for_each(|axis| join[axis * 2 * hidden + axis] = f16::from_f32(token));
        for (next, axis) in self.rules.values().zip(1..) {
            let first = next.first().and_then(|(first, _)| self.rules.keys().position(|piece| piece == first));
            join[first.map_or(0, |at| at + 1) * 2 * hidden + hidden + axis] = f16::from_f32(follower);
        }
        join
    }
}

fn owned(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Piece> {
    pieces.into_iter().map(|piece| piece.as_ref().to_vec()).collect()
}

struct Scripted {
    embedding: Vec<f16>,
    output: Vec<f16>,
    join: Option<Vec<f16>>,
}

impl Weights for Scripted {
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix> {
        let bytes = match name {
            "token_embd.weight" => bytemuck::cast_slice(&self.embedding).to_vec(),
            "output.weight" => bytemuck::cast_slice(&self.output).to_vec(),
            _ if self.has_variant(name) => bytemuck::cast_slice(self.join.as_deref().unwrap_or_default()).to_vec(),
            _ => vec![0u8; rows * cols * size_of::<f16>()],
        };
        Ok(Matrix { kind: TensorType::F16, rows, cols, source: Arc::new(bytes), offset: 0 })
    }

    fn has_variant(&self, name: &str) -> bool {
        self.join.is_some() && name.ends_with("nextn.eh_proj.weight")
    }

    fn vector(&mut self, _name: &str, len: usize) -> Result<Vec<f32>> {
        Ok(vec![1.0; len])
    }
}
