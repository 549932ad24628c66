//! Grounding: the strings and numbers of an answer come from a source text.
//!
//! A [`Source`] is read once, into `units` of text and the `forms` of the dates and numbers that `read` finds in it.
//! `mask` intersects a schema's grounded lexemes with those, the strings through an automaton of all `spans`.
//! `locate` finds each value of the finished answer in the source again, without the mask. `missing` deals with the
//! values that the model said the source lacks.

mod forms;
mod locate;
mod mask;
mod missing;
mod read;
mod spans;
#[cfg(test)]
mod tests;
mod units;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::forms::Forms;
pub(crate) use self::locate::Located;
pub(crate) use self::missing::{BLANK, Missing, leave_out};
use self::units::Units;
use crate::constraint::{FormatError, Program, on_stack};
use crate::pointer::places;
use crate::{DateOrder, Schema};

/// Twice the text that the longest context holds.
const MAX_SOURCE_BYTES: usize = 2 << 20;

/// Where in its source a value stands. Offsets count Unicode code points of the text as the caller gave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    /// The offset of its first character.
    pub start: usize,
    /// The offset after its last character.
    pub end: usize,
    /// What is written there.
    pub text: String,
    /// The name of the text, where the source has named ones, as the fields of a batch's record are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// Whether the text could also be read as another value, as `04/05/18` can without a [`DateOrder`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
}

/// What the answers to one request are grounded in.
pub(crate) struct Grounding {
    pub schema: Schema,
    /// Whether values are grounded where `x-grounded` does not say.
    pub by_default: bool,
    pub source: Source,
}

impl Grounding {
    /// The mask.
    pub fn program(&self) -> Result<Program, FormatError> {
        let template = self.schema.template(self.by_default)?;
        // Only the nesting of a pattern takes stack here.
        on_stack(16 << 20, || Program::json(self.source.grammar(template)?))?
    }

    /// The keywords that the mask enforces only without grounding.
    pub fn warnings(&self) -> &[String] {
        self.schema.template(self.by_default).map_or(&[], |template| &template.warnings)
    }

    /// Finds the grounded values of a valid answer. The error names those that the source lacks.
    pub fn locate(&self, answer: &str) -> Result<Located, String> {
        let value = serde_json::from_str(answer).map_err(|error| error.to_string())?;
        let values = self.schema.grounded_values(&value, self.by_default).map_err(|error| error.to_string())?;
        let located = self.source.locate(answer, values);
        match located.absent.is_empty() {
            true => Ok(located),
            false => Err(format!("the source does not have the value written at {}", places(&located.absent))),
        }
    }
}

/// Some bytes of one of a source's texts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Place {
    text: usize,
    bytes: Range<usize>,
}

impl Place {
    fn start(&self) -> (usize, usize) {
        (self.text, self.bytes.start)
    }
}

/// The texts that values must come from, each with an optional name. No value spans two of them.
pub(crate) struct Source {
    texts: Vec<(Option<String>, String)>,
    units: Units,
    numbers: Forms,
    /// Times too.
    dates: Forms,
}

impl Source {
    pub fn new(texts: Vec<(Option<String>, String)>, order: Option<DateOrder>) -> Result<Self, FormatError> {
        let bytes: usize = texts.iter().map(|(_, text)| text.len()).sum();
        if bytes > MAX_SOURCE_BYTES {
            let limit = MAX_SOURCE_BYTES >> 20;
            return Err(FormatError::grammar(format!(
                "the source has {bytes} bytes; split it into parts of up to {limit} MiB"
            )));
        }
        if texts.iter().all(|(_, text)| text.trim().is_empty()) {
            return Err(FormatError::grammar("the source is empty; give the text that the values are to come from"));
        }
        let readings: Vec<_> = texts.iter().map(|(_, text)| read::readings(text, order)).collect();
        let units = Units::new(texts.iter().map(|(_, text)| text.as_str()));
        Ok(Self { numbers: Forms::of_numbers(&readings), dates: Forms::of_dates(&readings), units, texts })
    }
}
