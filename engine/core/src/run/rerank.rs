//! Reranking: how well each text answers a query, from a model such as Qwen3-Reranker.

use qwen_run_kernels::TokenId;
use qwen_run_models::Purpose;

use super::readouts::{Readouts, readout_setters};
use crate::error::{Error, Result};
use crate::generate::Wanted;
use crate::model::Engine;

// What Qwen3-Reranker was trained on.
const OPENING: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the \
    Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
const CLOSING: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
const USUAL_TASK: &str = "Given a web search query, retrieve relevant passages that answer the query";
const VERDICTS: [&str; 2] = ["yes", "no"];

/// A request for a ranking, made by [`Engine::rerank`].
///
/// ```no_run
/// # use qwen_run_core as qwen_run;
/// let engine = qwen_run::Engine::load("qwen3-reranker:0.6b")?;
/// let ranking = engine.rerank("What can I drink?", ["Oslo is a city.", "Tea is a drink."]).run()?;
/// assert_eq!(ranking.order(), [1, 0]);
/// # Ok::<(), qwen_run_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is computed until `run` is called"]
pub struct RerankRequest {
    all: Readouts,
    query: String,
}

/// The result of a [`RerankRequest`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ranking {
    /// For each text, in order, the model's probability that it answers the query.
    pub scores: Vec<f64>,
    /// The tokens of all prompts. The query counts for each text, although it is read once.
    pub tokens: usize,
    /// The index of each text that was cut to fit the context.
    pub truncated: Vec<usize>,
    /// What a user should know, such as that the model is no reranker.
    pub warnings: Vec<String>,
}

impl Ranking {
    /// The indices of the texts, best first.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.scores.len()).collect();
        order.sort_by(|&a, &b| self.scores[b].total_cmp(&self.scores[a]));
        order
    }
}

impl Engine {
    /// A request for a score of each text. Nothing in them or in the query is read as a control token.
    pub fn rerank(
        &self,
        query: impl Into<String>,
        texts: impl IntoIterator<Item = impl Into<String>>,
    ) -> RerankRequest {
        RerankRequest { all: Readouts::new(self, texts), query: query.into() }
    }
}

impl RerankRequest {
    /// Says what makes a text relevant, in place of a web search.
    pub fn instruction(mut self, task: impl Into<String>) -> Self {
        self.all.instruction = Some(task.into());
        self
    }

    readout_setters!();

    /// Computes the scores. The query is read once, and the texts share steps.
    pub fn run(&self) -> Result<Ranking> {
        let (all, model, tokenizer) = (&self.all, self.all.engine.loaded(), self.all.engine.tokenizer());
        let (name, verdicts) = (&model.info.name, VERDICTS.map(|word| tokenizer.encode_bytes(word.as_bytes())));
        let verdicts = match (model.purpose, [&verdicts[0][..], &verdicts[1]], tokenizer.added("<|im_start|>")) {
            (Purpose::Ranking, ..) => [0, 1].map(TokenId),
            (Purpose::Generation, [&[yes], &[no]], Some(_)) => [yes, no],
            _ => return Err(Error::Options(format!("{name} cannot rerank; use a model such as qwen3-reranker:0.6b"))),
        };
        if self.query.trim().is_empty() {
            return Err(Error::Options("the query is empty".into()));
        }
        let task = all.instruction.as_deref().unwrap_or(USUAL_TASK);
        let asked = tokenizer.encode(&format!("<Instruct>: {task}\n<Query>: {}\n<Document>:", self.query));
        let [opening, closing] = [OPENING, CLOSING].map(|text| tokenizer.encode_raw(text).map_err(Error::from_model));
        let (before, after) = ([opening?, asked.map_err(Error::from_model)?].concat(), closing?);
        if let tokens = before.len() + after.len()
            && tokens >= all.context
        {
            let fault =
                format!("the query and its instruction have {tokens} tokens but the context holds {}", all.context);
            return Err(Error::Options(format!("{fault}, text included; shorten them")));
        }

        let mut mask = vec![0; model.logits.div_ceil(32)];
        verdicts.iter().for_each(|token| mask[token.index() / 32] |= 1 << (token.0 % 32));
        let wanted = Wanted { salt: all.salt, shared: before.len(), only: Some((verdicts, mask)) };
        let (texts, truncated) = all.tokens([&before, &after], |text| format!(" {text}"))?;
        let (scores, tokens) =
            all.run([&before, &after], texts, wanted, |it| 1.0 / (1.0 + f64::from(it[1] - it[0]).exp()))?;
        let warning =
            (!model.is_reranker).then(|| format!("{name} is not known as a reranker, so its scores may mean little"));
        Ok(Ranking { scores, tokens, truncated, warnings: warning.into_iter().collect() })
    }
}
