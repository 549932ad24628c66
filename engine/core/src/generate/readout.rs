//! The goal of a job that ends at its first output, which is an embedding if the model is made for that.

use std::sync::mpsc::Sender;

use qwen_run_kernels::TokenId;

use super::salt::Salt;
use crate::error::{Error, Result};

/// Texts share an instruction or a heading, and no more is worth keeping in the cache.
const MAX_SHARED_TOKENS: usize = 256;

pub struct Readout {
    /// Never empty.
    pub(super) tokens: Vec<TokenId>,
    pub(super) salt: Salt,
    values: Option<Vec<f32>>,
    caller: Sender<Result<Vec<f32>>>,
}

impl Readout {
    /// `caller` gets all the values of the output at the last of `tokens`.
    pub fn new(tokens: Vec<TokenId>, salt: Salt, caller: Sender<Result<Vec<f32>>>) -> Self {
        Self { tokens, salt, values: None, caller }
    }

    pub(super) fn reusable(&self) -> &[TokenId] {
        &self.tokens[..MAX_SHARED_TOKENS.min(self.tokens.len() - 1)]
    }

    pub(super) fn accept(&mut self, output: &[f32]) -> Result<()> {
        if !output.iter().all(|value| value.is_finite()) {
            return Err(Error::Model("an output is not finite; the model's weights may be damaged".into()));
        }
        self.values = Some(output.into());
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
