//! Embeddings: a vector for each text, from a model such as Qwen3-Embedding.

use std::collections::VecDeque;
use std::sync::mpsc;

use qwen_run_kernels::{MAX_OUTPUTS, TokenId};

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generate::{Goal, Job, Readout, Salt};
use crate::model::Engine;

/// What Qwen3-Embedding was trained to find at the end of a text.
const END_OF_TEXT: &str = "<|endoftext|>";

/// A request has enough texts in the scheduler to fill the next step, and no more, so that others get their turn.
const AHEAD_TEXTS: usize = 2 * MAX_OUTPUTS;
const AHEAD_TOKENS: usize = 2048;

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
    engine: Engine,
    texts: Vec<String>,
    instruction: Option<String>,
    dimensions: Option<usize>,
    context: usize,
    truncate: bool,
    salt: Salt,
    cancel: Cancel,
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
        let (texts, context) = (texts.into_iter().map(Into::into).collect(), self.info().context);
        let (instruction, dimensions, truncate, cancel) = Default::default();
        EmbedRequest {
            engine: self.clone(),
            texts,
            instruction,
            dimensions,
            context,
            truncate,
            salt: Salt::new(None),
            cancel,
        }
    }
}

impl EmbedRequest {
    /// Treats the texts as search queries for this task. Documents get no instruction.
    pub fn instruction(self, task: impl Into<String>) -> Self {
        Self { instruction: Some(task.into()), ..self }
    }

    /// Keeps only the first values of each vector, and scales those to length 1.
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }

    /// Lowers the most tokens in a text from the engine's context.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: tokens.clamp(1, self.engine.info().context), ..self }
    }

    /// Cuts a text that is longer than the context, and lists it in [`Embeddings::truncated`]. Without this, such a
    /// text is an error.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate, ..self }
    }

    /// See [`Options::cache_salt`](crate::Options::cache_salt).
    pub fn cache_salt(self, salt: impl AsRef<str>) -> Self {
        Self { salt: Salt::new(Some(salt.as_ref())), ..self }
    }

    /// Ends the request with [`Error::Cancelled`] once `cancel` is thrown.
    pub fn cancel_on(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Computes the embeddings. Short texts share steps, with each other and with other requests.
    pub fn run(&self) -> Result<Embeddings> {
        let info = self.engine.info();
        let width = info.embedding_width.ok_or_else(|| {
            Error::Options(format!("{} is not an embedding model; use one such as qwen3-embedding:0.6b", info.name))
        })?;
        let dimensions = self.dimensions.unwrap_or(width);
        if !(1..=width).contains(&dimensions) {
            return Err(Error::Options(format!("the dimensions must be from 1 to {width}, not {dimensions}")));
        }
        let mut truncated = Vec::new();
        let texts =
            (0..self.texts.len()).map(|index| self.tokens(index, &mut truncated)).collect::<Result<Vec<_>>>()?;
        let (tokens, cancel) = (texts.iter().map(Vec::len).sum(), self.cancel.child());
        let vectors = self.vectors(texts, dimensions, &cancel).inspect_err(|_| cancel.cancel())?;
        Ok(Embeddings { vectors, tokens, truncated })
    }

    /// Runs a job for each text.
    fn vectors(&self, texts: Vec<Vec<TokenId>>, dimensions: usize, cancel: &Cancel) -> Result<Vec<Vec<f32>>> {
        let (mut texts, mut running, mut running_tokens) = (texts.into_iter(), VecDeque::new(), 0);
        let mut vectors = Vec::new();
        loop {
            while (running.len() < 2 || running.len() < AHEAD_TEXTS && running_tokens < AHEAD_TOKENS)
                && let Some(tokens) = texts.next()
            {
                let (caller, output) = mpsc::channel();
                running.push_back((tokens.len(), output));
                running_tokens += tokens.len();
                let goal = Goal::Readout(Readout::new(tokens, self.salt, caller));
                self.engine.submit(Job::new(goal, vec![cancel.clone()]))?;
            }
            let Some((tokens, output)) = running.pop_front() else { return Ok(vectors) };
            vectors.push(unit(&output.recv().map_err(|_| crate::model::stopped())??[..dimensions]));
            running_tokens -= tokens;
        }
    }

    fn tokens(&self, index: usize, truncated: &mut Vec<usize>) -> Result<Vec<TokenId>> {
        if self.cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let (tokenizer, text, context) = (&self.engine.loaded().vocabulary.tokenizer, &self.texts[index], self.context);
        let query = self.instruction.as_ref().map(|task| format!("Instruct: {task}\nQuery:{text}"));
        let mut tokens = tokenizer.encode(query.as_ref().unwrap_or(text)).map_err(Error::from_model)?;
        if tokens.len() >= context {
            if !self.truncate {
                let (number, length) = (index + 1, tokens.len() + 1);
                let fault = format!("text {number} has {length} tokens but the context holds {context}");
                return Err(Error::Options(format!("{fault}; split it, or allow it to be cut with truncate")));
            }
            tokens.truncate(context - 1);
            truncated.push(index);
        }
        tokens.push(tokenizer.added(END_OF_TEXT).unwrap_or(tokenizer.end_of_turn()[0]));
        Ok(tokens)
    }
}

/// `values`, scaled to length 1 unless they are all 0.
fn unit(values: &[f32]) -> Vec<f32> {
    let length = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    values.iter().map(|&value| (f64::from(value) / length) as f32).collect()
}
