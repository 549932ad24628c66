//! Embeddings: a vector for each text, from a model such as Qwen3-Embedding.

use super::readouts::{Readouts, readout_setters};
use crate::error::{Error, Result};
use crate::generate::Wanted;
use crate::model::Engine;

/// What Qwen3-Embedding was trained to find at the end of a text.
const END_OF_TEXT: &str = "<|endoftext|>";

/// Texts share an instruction or a heading, and no more is worth keeping in the cache.
const SHARED_TOKENS: usize = 256;

/// A request for embeddings, made by [`Engine::embed`].
///
/// ```no_run
/// # use qwen_run_core as qwen_run;
/// let engine = qwen_run::Engine::load("qwen3-embedding:0.6b")?;
/// let documents = engine.embed(["Tea is a drink.", "Oslo is a city."]).run()?.vectors;
/// let query = engine.embed(["What can I drink?"]).instruction("Find the passage that answers the question").run()?;
/// let similarity: f32 = documents[0].iter().zip(&query.vectors[0]).map(|(a, b)| a * b).sum();
/// # Ok::<(), qwen_run_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is computed until `run` is called"]
pub struct EmbedRequest {
    all: Readouts,
    dimensions: Option<usize>,
}

/// The result of an [`EmbedRequest`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each text, in order. Each has length 1, so a dot product is a cosine similarity.
    pub vectors: Vec<Vec<f32>>,
    /// The tokens that were read.
    pub tokens: usize,
    /// The index of each text that was cut to fit the context.
    pub truncated: Vec<usize>,
}

impl Engine {
    /// A request for an embedding of each text. Nothing in them is read as a control token.
    pub fn embed(&self, texts: impl IntoIterator<Item = impl Into<String>>) -> EmbedRequest {
        EmbedRequest { all: Readouts::new(self, texts), dimensions: None }
    }
}

impl EmbedRequest {
    /// Treats the texts as search queries for this task. Documents get no instruction.
    pub fn instruction(mut self, task: impl Into<String>) -> Self {
        self.all.instruction = Some(task.into());
        self
    }

    /// Keeps only the first values of each vector, and scales those to length 1.
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }

    readout_setters!();

    /// Computes the embeddings. Short texts share steps, with each other and with other requests.
    pub fn run(&self) -> Result<Embeddings> {
        let (all, info) = (&self.all, self.all.engine.info());
        let width = info.embedding_width.ok_or_else(|| {
            Error::Options(format!("{} is not an embedding model; use one such as qwen3-embedding:0.6b", info.name))
        })?;
        let dimensions = self.dimensions.unwrap_or(width);
        if !(1..=width).contains(&dimensions) {
            return Err(Error::Options(format!("the dimensions must be from 1 to {width}, not {dimensions}")));
        }
        let tokenizer = all.engine.tokenizer();
        let around = [&[][..], &[tokenizer.added(END_OF_TEXT).unwrap_or(tokenizer.end_of_turn()[0])]];
        let written = |text: &str| {
            all.instruction.as_ref().map_or_else(|| text.into(), |task| format!("Instruct: {task}\nQuery:{text}"))
        };
        let ((texts, truncated), wanted) =
            (all.tokens(around, written)?, Wanted { salt: all.salt, shared: SHARED_TOKENS, only: None });
        let (vectors, tokens) = all.run(around, texts, wanted, |values| unit(&values[..dimensions]))?;
        Ok(Embeddings { vectors, tokens, truncated })
    }
}

/// `values`, scaled to length 1 unless they are all 0.
fn unit(values: &[f32]) -> Vec<f32> {
    let length = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    values.iter().map(|&value| (f64::from(value) / length) as f32).collect()
}
