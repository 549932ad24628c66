//! Choosing among a back end's kernel variants by measuring them.

mod search;

use std::collections::BTreeMap;
use std::fmt;

pub use self::search::{Sizes, Trial, Tuned, tune};
use crate::{Error, Result};

/// A use of a model whose speed a knob can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// Decoding one sequence.
    Decode,
    /// Decoding eight at once, which takes the same kernels as a draft.
    Batch,
    /// Decoding one deep in its context.
    Deep,
    /// Reading a prompt.
    Prompt,
}

/// One choice among kernel variants. It changes the speed, and the results only by rounding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Knob {
    /// Stored settings have this name.
    pub name: &'static str,
    /// Its value unless settings say otherwise.
    pub default: usize,
    /// The values worth trying.
    pub values: &'static [usize],
    /// What it is judged by.
    pub workloads: &'static [Workload],
}

impl Knob {
    /// The knob whose default is in `field`, and that field.
    pub fn of<'a>(
        name: &'static str,
        values: &'static [usize],
        workloads: &'static [Workload],
        field: &'a mut usize,
    ) -> (Self, &'a mut usize) {
        (Self { name, default: *field, values, workloads }, field)
    }

    /// Its values other than the default.
    pub fn alternatives(&self) -> impl Iterator<Item = usize> {
        self.values.iter().copied().filter(|&value| value != self.default)
    }
}

/// The knobs that are not at their defaults, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(pub BTreeMap<String, usize>);

impl Settings {
    /// The same, with `knob` at `value`.
    #[must_use]
    pub fn with(&self, knob: &Knob, value: usize) -> Self {
        let mut settings = self.clone();
        match value == knob.default {
            true => settings.0.remove(knob.name),
            false => settings.0.insert(knob.name.into(), value),
        };
        settings
    }

    /// Writes each of its values to the field of its knob.
    pub fn apply(&self, fields: Vec<(Knob, &mut usize)>) {
        for (knob, field) in fields {
            *field = self.0.get(knob.name).copied().unwrap_or(*field);
        }
    }

    /// Refuses a value that no knob has. Kernels index memory by these values.
    pub(crate) fn check(&self, knobs: &[Knob]) -> Result<()> {
        let is_known = |name: &str, value| knobs.iter().any(|it| it.name == name && it.values.contains(value));
        match self.0.iter().find(|(name, value)| !is_known(name, value)) {
            Some((name, value)) => Err(Error::Shape(format!("this device has no setting {name:?} of {value}"))),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&if pairs.is_empty() { "the defaults".into() } else { pairs.join(" ") })
    }
}
