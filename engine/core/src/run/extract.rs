//! Requests for Rust values.

use qwen_run_format::Schema;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::Request;
use crate::error::{Error, Result};
use crate::options::Rule;
use crate::outcome::{Decision, Outcome};

impl Request {
    /// Waits for a `T` that has passed every check. Any other outcome is [`Error::Unusable`].
    ///
    /// The answer is held to [`Schema::of`] the type, unless the request already has a format. Without a
    /// seed it has the seed 0, so the same request gives the same answer.
    ///
    /// ```no_run
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Purchase {
    ///     /// The price, tax included.
    ///     yen: u32,
    ///     shop: Option<String>,
    /// }
    ///
    /// # use qwen_run_core as qwen_run;
    /// let engine = qwen_run::Engine::load("qwen3:1.7b")?;
    /// let purchase: Purchase = engine.ask("森さんは傘を3,960円で買った。").extract()?;
    /// # Ok::<(), qwen_run_core::Error>(())
    /// ```
    pub fn extract<T: JsonSchema + DeserializeOwned>(&self) -> Result<T> {
        match self.decide()? {
            Decision { outcome: Outcome::Accepted(value), .. } => Ok(value),
            Decision { answer, .. } => Err(Error::Unusable(Box::new(answer))),
        }
    }

    /// The same as [`Self::extract`], but gives every outcome as a value, with its record.
    pub fn decide<T: JsonSchema + DeserializeOwned>(&self) -> Result<Decision<T>> {
        let mut request = self.clone();
        if request.options.format.is_none() {
            request.options.format = Some(Schema::of::<T>()?.into());
        }
        request.options.seed.get_or_insert(0);
        // A type may demand more than its schema says, and that fault too is worth a retry.
        request.options.rules.insert(0, Rule::fits::<T>());
        Ok(request.run()?.parse())
    }
}
