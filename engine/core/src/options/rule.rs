//! Business rules: what an application demands of an answer beyond its format.

use std::fmt;
use std::sync::Arc;

use qwen_run_format::Violation;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// The name of the check that an answer can be read as the caller's type.
pub const TYPE_CHECK: &str = "type";

/// What a rule says of an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ruling {
    /// It may be handed on, as far as this rule goes.
    Accept,
    /// It is wrong for this reason, which a retry tells the model.
    Reject(String),
    /// A person should look at it for this reason. It is not retried.
    Review(String),
}

/// A rule's ruling, or why the answer could not be read as the rule's type.
pub type Finding = Result<Ruling, Violation>;

type Apply = dyn Fn(&str, &Cancel) -> Result<Finding> + Send + Sync;

/// A named check on an answer that has satisfied its format.
///
/// It runs on the thread that waits for the answer, so it holds up no other request. Clones are cheap.
#[derive(Clone)]
pub struct Rule {
    name: String,
    apply: Arc<Apply>,
}

impl Rule {
    /// A rule on the answer read as JSON into a `T`. An answer that is no `T` is rejected.
    pub fn new<T: DeserializeOwned>(
        name: impl Into<String>,
        rule: impl Fn(&T) -> Ruling + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), apply: Arc::new(move |text, _| Ok(read(text).map(|value| rule(&value)))) }
    }

    /// A rule on the answer's text.
    pub fn text(name: impl Into<String>, rule: impl Fn(&str) -> Ruling + Send + Sync + 'static) -> Self {
        Self::fallible(name, move |text, _| Ok(rule(text)))
    }

    /// A rule on the answer's text that may be slow or fail to decide, as one that asks a database may.
    ///
    /// It is given the request's switch, to give up early. Its error, usually [`Error::Rule`],
    /// becomes the request's: the answer is neither rejected nor retried.
    pub fn fallible(
        name: impl Into<String>,
        rule: impl Fn(&str, &Cancel) -> Result<Ruling> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), apply: Arc::new(move |text, cancel| rule(text, cancel).map(Ok)) }
    }

    /// A rule in jq's language, which is its name too.
    pub(crate) fn jq(rule: &str) -> Self {
        let own = rule.to_owned();
        Self::fallible(rule, move |text, _| {
            Ok(qwen_run_format::jq::complaint(&own, text).map_err(Error::Rule)?.map_or(Ruling::Accept, Ruling::Reject))
        })
    }

    /// Accepts whatever can be read as a `T`.
    pub(crate) fn fits<T: DeserializeOwned>() -> Self {
        // A closure that named `T` would demand `T: 'static`.
        let fits: fn(&str) -> Finding = |text| read::<T>(text).map(|_| Ruling::Accept);
        Self::from_pointer(fits)
    }

    fn from_pointer(apply: fn(&str) -> Finding) -> Self {
        Self { name: TYPE_CHECK.into(), apply: Arc::new(move |text, _| Ok(apply(text))) }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn apply(&self, text: &str, cancel: &Cancel) -> Result<Finding> {
        (self.apply)(text, cancel)
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Rule").field(&self.name).finish()
    }
}

/// `text` as a `T`.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, Violation> {
    serde_json::from_str(text).map_err(|error| match serde_json::from_str::<Value>(text) {
        Ok(_) => Violation::Schema(format!("it does not fit the type: {error}")),
        Err(error) => Violation::Parse(format!("it is not JSON: {error}")),
    })
}
