//! Grounding: the strings and numbers of an answer come from a source text.
//!
//! A [`Source`] is read once, into `units` of text and the `forms` of its `literals`: its dates, times and numbers.
//! `mask` intersects a schema's grounded lexemes with those, the strings through an automaton of all `spans`.
//! `locate` finds each value of the finished answer in the source again, without the mask: it looks for `copies`, and
//! chooses among them by `rows`.
//!
//! The literals also serve answers that are not grounded, to `respell` a value that the mask would bend.

mod copies;
mod forms;
mod literals;
mod locate;
mod mask;
mod offers;
mod respell;
mod rows;
mod spans;
#[cfg(test)]
mod tests;
mod units;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::forms::Forms;
pub use self::literals::{Conventions, Literals, Named};
pub use self::locate::Findings;
pub use self::offers::Literal;
pub use self::respell::{Respelled, Spelling};
use self::units::Units;
use crate::constraint::{FormatError, Program, on_stack};
use crate::pointer::places;
use crate::schema::Schema;

/// Twice the text that the longest context holds.
const MAX_SOURCE_BYTES: usize = 2 << 20;

/// Where in its source a value stands. Offsets count Unicode code points of the text as the caller gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// Whether the text could also be read as another value, as `04/05/18` can without a [`DateOrder`](qwen_run_literals::DateOrder).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    /// The page on which it begins, from 1, if the source is a PDF or has pictures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<usize>,
    /// A box for each of its lines there: the left, top, right and bottom, as shares of the page's width and height.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boxes: Vec<[f32; 4]>,
}

/// Its numbers are never NaN.
impl Eq for Span {}

/// What the answers to one request are grounded in.
pub struct Grounding {
    /// Which values are grounded, and what else they must be.
    pub schema: Schema,
    /// Whether values are grounded where `x-grounded` does not say.
    pub by_default: bool,
    /// Where they must be found.
    pub source: Source,
}

impl Grounding {
    /// The mask.
    pub(crate) fn program(&self) -> Result<Program, FormatError> {
        let template = self.schema.template(self.by_default)?;
        // Only the nesting of a pattern takes stack here.
        on_stack(16 << 20, || Program::json(self.source.grammar(template)?))?
    }

    /// The keywords that the mask enforces only without grounding.
    pub fn warnings(&self) -> &[String] {
        self.schema.template(self.by_default).map_or(&[], |template| &template.warnings)
    }

    /// Finds the grounded values of an answer.
    pub fn locate(&self, answer: &str) -> Result<Findings, String> {
        let value = serde_json::from_str(answer).map_err(|error| error.to_string())?;
        let values = self.schema.grounded_values(&value, self.by_default).map_err(|error| error.to_string())?;
        Ok(self.source.locate(answer, &values))
    }
}

impl Findings {
    /// Fails with the values that the source lacks.
    pub fn whole(self) -> Result<Self, String> {
        match self.absent.is_empty() {
            true => Ok(self),
            false => Err(format!("the source does not have the value written at {}", places(&self.absent))),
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

    fn overlaps(&self, other: &Self) -> bool {
        self.text == other.text && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

/// The texts that values must come from, each with an optional name. No value spans two of them.
pub struct Source {
    /// Its dates, times and numbers.
    pub literals: Arc<Literals>,
    units: Units,
    numbers: Forms,
    /// Times too.
    dates: Forms,
}

impl Source {
    /// With `unscaled`, a number before a scale word may also be written as it is printed.
    pub fn new(texts: Vec<Named>, conventions: Conventions, unscaled: bool) -> Result<Self, FormatError> {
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
        let units = Units::new(texts.iter().map(|(_, text)| text.as_str()));
        let literals = Literals::new(texts, conventions);
        let numbers = Forms::of_numbers(&literals.readings, unscaled);
        let dates = Forms::of_dates(&literals.readings, literals.conventions.zone.as_ref());
        Ok(Self { literals: Arc::new(literals), units, numbers, dates })
    }
}
