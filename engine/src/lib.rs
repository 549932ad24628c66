//! x

mod constraint;
mod schema;

pub use constraint::{Format, FormatError, Violation};
pub use schema::{Schema, SchemaOptions, Unenforced};

/// For this project's benchmarks. Not part of the stable interface.
#[doc(hidden)]
pub mod internals {
    pub use crate::constraint::{Constraint, Grammars, REFUSAL_PROMPT};
    pub use crate::schema::filled_fields;
}
