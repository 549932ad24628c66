//! The goal of a job that ends at its first output: an embedding, or the logits of a reranker's verdicts.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use qwen_run_kernels::{Pick, TokenId};

use super::job::Results;
use super::salt::Salt;
use crate::error::{Error, Result};

/// What the readouts of one request have in common.
pub struct Wanted {
    pub salt: Salt,
    /// So many of their first tokens are worth keeping in the cache.
    pub shared: usize,
    /// The only logits to give, and the mask that allows them.
    pub only: Option<([TokenId; 2], Vec<u32>)>,
}

pub struct Readout {
    /// Never empty.
    pub(super) tokens: Vec<TokenId>,
    pub(super) wanted: Arc<Wanted>,
    values: Option<Vec<f32>>,
    caller: Sender<Result<Vec<f32>>>,
}

impl Readout {
    /// `caller` gets the values of the output at the last of `tokens`.
    pub fn new(tokens: Vec<TokenId>, wanted: Arc<Wanted>, caller: Sender<Result<Vec<f32>>>) -> Self {
        Self { tokens, wanted, values: None, caller }
    }

    pub(super) fn reusable(&self) -> &[TokenId] {
        &self.tokens[..self.wanted.shared.min(self.tokens.len() - 1)]
    }

    pub(super) fn needs_logits(&self) -> bool {
        self.wanted.only.is_none()
    }

    pub(super) fn pick(&self, output: usize) -> Option<Pick<'_>> {
        self.wanted.only.as_ref().map(|(tokens, mask)| Pick::new(output, mask, tokens.len()))
    }

    pub(super) fn accept(&mut self, results: &Results<'_>) -> Result<()> {
        let logit =
            |token| results.selected[0].best.iter().find(|it| it.token == token).map_or(f32::NAN, |it| it.logit);
        let values =
            self.wanted.only.as_ref().map_or_else(|| results.logits.to_vec(), |(tokens, _)| tokens.map(logit).into());
        if !values.iter().all(|value| value.is_finite()) {
            return Err(Error::Model("an output is not finite; the model's weights may be damaged".into()));
        }
        self.values = Some(values);
        Ok(())
    }

    /// Tells the caller how it ended. False if it has no output.
    pub(super) fn retire(self, error: Option<Error>) -> bool {
        let result = self.values.ok_or(error.unwrap_or(Error::Cancelled));
        let has_output = result.is_ok();
        // A caller that has gone away has cancelled it too.
        let _ = self.caller.send(result);
        has_output
    }
}
