//! What the mask makes of a schema, and whether it can produce some sample answers.

use qwen_run_format::schema::Variant;
use qwen_run_format::{Format, KeyOrder, Unenforced, Violation};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::options::Options;

/// What [`Options::check_schema`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SchemaReport {
    /// The keywords that are checked only afterwards.
    pub unenforced: Vec<Unenforced>,
    /// Pitfalls of the schema.
    pub warnings: Vec<String>,
    /// In the order in which they were given.
    pub samples: Vec<Sample>,
}

/// How a sample answer fares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sample {
    /// Whether the mask alone can produce it.
    pub accepted: bool,
    /// Why the validator rejects it, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violation: Option<String>,
}

impl Options {
    /// Says how much of the schema the mask enforces, and tries `samples` against it, without a model. The options for
    /// keys count, and so does grounding in [`Self::source`].
    pub fn check_schema(&self, samples: &[impl AsRef<str>]) -> Result<SchemaReport> {
        let schema = self.format.as_ref().and_then(Format::schema);
        let schema = schema.ok_or_else(|| Error::Options("there is no schema to check; give one".into()))?;
        let schema = schema.variant(Variant { asks: false, ..self.variant(KeyOrder::Schema) })?;
        let (plain, mut warnings) = (Format::from(schema.clone()), schema.warnings().to_vec());
        let format = match (&self.source, plain.grounds(self.ground)) {
            (Some(source), true) => plain.grounded(vec![(None, source.clone())], self.ground, self.conventions())?,
            (Some(_), false) => return Err(Error::Options("nothing is grounded in the source; add --ground".into())),
            (None, grounds) => {
                warnings.extend(
                    (grounds && !samples.is_empty()).then(|| "x-grounded is checked only with --source".into()),
                );
                plain.clone()
            }
        };
        let sample = |text: &str| {
            let violation = format.validate(text).err();
            // The grounded mask lets null stand for a value that the source lacks, which is no answer.
            let is_answer = !matches!(violation, Some(Violation::Schema(_))) || plain.can_produce(text);
            Sample { accepted: is_answer && format.can_produce(text), violation: violation.map(|it| it.to_string()) }
        };
        let samples = samples.iter().map(|text| sample(trimmed(text.as_ref()))).collect();
        Ok(SchemaReport { unenforced: schema.unenforced().to_vec(), warnings, samples })
    }
}

/// Takes off the few blanks that editors and shells leave. A long run stays, since the mask is meant to refuse one.
fn trimmed(text: &str) -> &str {
    const MAX_BLANKS: usize = 64;
    Some(text.trim()).filter(|trimmed| text.len() - trimmed.len() <= MAX_BLANKS).unwrap_or(text)
}
