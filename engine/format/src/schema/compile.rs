//! From a document to a program, with as much of the schema enforced as the work limits allow.

use super::build::Builder;
use super::document::SchemaDocument;
use super::read::Reader;
use super::references::Targets;
use super::term::{Enforcement, FALSE};
use super::{SchemaOptions, Unenforced, Variant, require, warnings};
use crate::constraint::tags::Dialect;
use crate::constraint::{FormatError, Language, Program};

pub(super) struct Compilation {
    pub program: Program,
    pub unenforced: Vec<Unenforced>,
    pub warnings: Vec<String>,
    /// Of the objects that cannot have their keys in any order.
    pub order_warnings: Vec<String>,
    /// Whether `x-grounded` is true anywhere.
    pub grounds: bool,
}

/// What a program is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Json,
    /// A [`SourceGrammar`](super::SourceGrammar), and whether values are grounded where `x-grounded` does not say.
    SourceGrammar(bool),
    /// A tool call in tags, from its first parameter on.
    Parameters(Dialect),
}

/// Recursive: call it on the deep stack.
pub(super) fn compile(
    document: &SchemaDocument,
    targets: &Targets,
    options: SchemaOptions,
    variant: Variant,
    purpose: Purpose,
) -> Result<Compilation, FormatError> {
    let levels = [Enforcement::Everything, Enforcement::NoNegation, Enforcement::StructureOnly];
    let reader = |enforcement| {
        Reader::new(document, targets, enforcement, matches!(purpose, Purpose::SourceGrammar(_)), variant.extra_keys)
    };
    let mut attempts = levels.into_iter().map(|enforcement| attempt(reader(enforcement), options, variant, purpose));
    let too_large = || Err(FormatError::schema("", "it is too large to compile; split it, or drop what is not needed"));
    attempts.find_map(Result::transpose).unwrap_or_else(too_large)
}

/// `None` if it is too much work at the reader's level of enforcement.
fn attempt(
    mut reader: Reader,
    options: SchemaOptions,
    variant: Variant,
    purpose: Purpose,
) -> Result<Option<Compilation>, FormatError> {
    let root = reader.read_all()?;
    let grounded = purpose == Purpose::SourceGrammar(true);
    let mut builder = Builder::new(&mut reader.terms, variant, options.require_all, grounded);
    let start = match purpose {
        Purpose::Parameters(literals) => builder.parameters(root, literals),
        Purpose::Json | Purpose::SourceGrammar(_) => builder.value(root),
    };
    if let Some(key) = &builder.unwritable_key {
        return Err(FormatError::schema("", format!("this model cannot write the line break in {key:?}; rename it")));
    }
    if !builder.build() {
        return Ok(None);
    }
    let Builder { mut rules, omissions, values, order_warnings, .. } = builder;

    let cheapest = rules.cheapest();
    let is_impossible =
        |id| id == FALSE || values.get(&(id, grounded)).is_some_and(|rule| cheapest[rule.index()].is_none());
    let is_meant = |pointer: &str| reader.document.root.pointer(pointer).is_some_and(|it| it.get("not").is_some());
    let impossible = reader.read.iter().filter(|&(pointer, &id)| is_impossible(id) && !is_meant(pointer));
    let mut impossible: Vec<String> = impossible.map(|(pointer, _)| pointer.clone()).collect();
    impossible.sort_by(|a, b| (b.matches('/').count(), a).cmp(&(a.matches('/').count(), b)));

    if options.require_all {
        require::forbid(omissions, &mut rules);
    }
    let Some(grammar) = rules.finish(start) else {
        let reason = "no value can satisfy it; look for limits that contradict each other, or recursion with no end";
        return Err(FormatError::schema(impossible.into_iter().next().unwrap_or_default(), reason));
    };
    let language = if matches!(purpose, Purpose::Parameters(_)) { Language::Xml } else { Language::Json };
    let Ok(program) = Program::new(language(grammar.into()), false) else { return Ok(None) };

    let unenforced: Vec<Unenforced> = reader.terms.unenforced.into_iter().collect();
    reader.warnings.impossible = impossible;
    let warnings = reader.warnings.into_lines(&unenforced);
    let order_warnings = warnings::shortened(order_warnings.into_iter());
    Ok(Some(Compilation { program, unenforced, warnings, order_warnings, grounds: reader.grounds }))
}
