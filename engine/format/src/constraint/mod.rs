//! Holds an answer to a format, token by token.
//!
//! A format is compiled once, with no tokenizer: to `rules` (or a Lark grammar), then to a `program` for
//! llguidance's parser. [`Grammars`] pairs programs with a model's vocabulary and starts a [`Constraint`] for each
//! answer. Underneath, a `cursor` follows the answer's bytes, and everything else is a question put to the cursor.

mod automaton;
mod close;
mod cursor;
mod error;
pub(crate) mod gbnf;
mod likely;
mod matcher;
mod program;
mod rehearse;
pub(crate) mod rules;
pub(crate) mod scanner;
pub mod tags;
#[cfg(test)]
pub(crate) mod tests;
mod token_index;
mod value;

pub(crate) use automaton::Automaton;
pub use error::FormatError;
pub(crate) use error::{on_deep_stack, on_stack};
pub use matcher::{Constraint, Grammars};
pub use program::Compiled;
pub(crate) use program::{Language, Program, REFUSAL_START};
pub(crate) use rehearse::rehearse;
pub use token_index::Encode;
pub use value::{Clash, OpenValue, Region, ValueKind};

/// The id of a token, which is the index of its logit.
pub type Token = u32;

/// Tells the model how to decline, under a format that allows a refusal.
pub const REFUSAL_PROMPT: &str = "If you cannot or should not answer, write only one line instead: \
    \"REFUSED: \" followed by a short reason.";
