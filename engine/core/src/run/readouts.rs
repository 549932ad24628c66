//! Runs a job for each of many texts, which ends at its first output.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use qwen_run_kernels::{MAX_OUTPUTS, TokenId};

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generate::{Goal, Job, Readout, Salt, Wanted};
use crate::model::Engine;

/// A request has enough texts in the scheduler to fill the next step, and no more, so that others get their turn.
const AHEAD_TEXTS: usize = 2 * MAX_OUTPUTS;
const AHEAD_TOKENS: usize = 2048;

/// What requests for embeddings and for rankings have in common.
#[derive(Clone, Debug)]
pub struct Readouts {
    pub engine: Engine,
    pub texts: Vec<String>,
    pub instruction: Option<String>,
    pub context: usize,
    pub truncate: bool,
    pub salt: Salt,
    pub cancel: Cancel,
}

/// The setters of a request whose field `all` is [`Readouts`].
macro_rules! readout_setters {
    () => {
        /// Lowers the most tokens that are read for a text from the engine's context.
        pub fn context(mut self, tokens: usize) -> Self {
            self.all.context = tokens.clamp(1, self.all.engine.info().context);
            self
        }

        /// Cuts a text that is longer than the context, and lists it in the result's `truncated`. Without this, such a
        /// text is an error.
        pub fn truncate(mut self, truncate: bool) -> Self {
            self.all.truncate = truncate;
            self
        }

        /// See [`Options::cache_salt`](crate::Options::cache_salt).
        pub fn cache_salt(mut self, salt: impl AsRef<str>) -> Self {
            self.all.salt = crate::generate::Salt::new(Some(salt.as_ref()));
            self
        }

        /// Ends the request with [`Error::Cancelled`] once `cancel` is thrown.
        pub fn cancel_on(mut self, cancel: &crate::cancel::Cancel) -> Self {
            self.all.cancel = cancel.clone();
            self
        }
    };
}
pub(super) use readout_setters;

impl Readouts {
    pub fn new(engine: &Engine, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let (texts, context) = (texts.into_iter().map(Into::into).collect(), engine.info().context);
        let (instruction, truncate, salt, cancel) = Default::default();
        Self { engine: engine.clone(), texts, instruction, context, truncate, salt, cancel }
    }

    /// Each text, as `written`, between the tokens `before` and `after`, and the indices of those that were cut.
    pub fn tokens(
        &self,
        [before, after]: [&[TokenId]; 2],
        written: impl Fn(&str) -> String,
    ) -> Result<(Vec<Vec<TokenId>>, Vec<usize>)> {
        let (mut all, mut truncated, context) = (Vec::new(), Vec::new(), self.context);
        for (index, text) in self.texts.iter().enumerate() {
            if self.cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            let mut tokens = self.engine.tokenizer().encode(&written(text)).map_err(Error::from_model)?;
            let length = before.len() + tokens.len() + after.len();
            if length > context {
                if !self.truncate {
                    let fault = format!("text {} has {length} tokens but the context holds {context}", index + 1);
                    return Err(Error::Options(format!("{fault}; split it, or allow it to be cut with truncate")));
                }
                tokens.truncate(context.saturating_sub(length - tokens.len()));
                truncated.push(index);
            }
            all.push(tokens);
        }
        Ok((all, truncated))
    }

    /// What `keep` makes of the output for each of `texts` between those tokens, and the tokens in all.
    pub fn run<T>(
        &self,
        [before, after]: [&[TokenId]; 2],
        texts: Vec<Vec<TokenId>>,
        wanted: Wanted,
        keep: impl Fn(Vec<f32>) -> T,
    ) -> Result<(Vec<T>, usize)> {
        let total = texts.iter().map(|text| before.len() + text.len() + after.len()).sum();
        let (wanted, cancel, mut kept) = (Arc::new(wanted), self.cancel.child(), Vec::new());
        let (mut texts, mut running, mut running_tokens) = (texts.into_iter(), VecDeque::new(), 0);
        loop {
            while (running.len() < 2 || running.len() < AHEAD_TEXTS && running_tokens < AHEAD_TOKENS)
                && let Some(text) = texts.next()
            {
                let (caller, output) = mpsc::channel();
                running.push_back((text.len(), output));
                running_tokens += text.len();
                let goal = Goal::Readout(Readout::new([before, &text, after].concat(), wanted.clone(), caller));
                self.engine.submit(Job::new(goal, vec![cancel.clone()]))?;
            }
            let Some((tokens, output)) = running.pop_front() else { return Ok((kept, total)) };
            kept.push(keep(output.recv().map_err(|_| crate::model::stopped())?.inspect_err(|_| cancel.cancel())?));
            running_tokens -= tokens;
        }
    }
}
