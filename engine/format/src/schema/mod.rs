//! JSON Schema, compiled to a grammar. Each keyword is enforced by the mask, or reported and checked afterwards, or
//! gets the schema refused.
//!
//! `document` and `references` prepare the schema. `read` turns it into a formula (`term`). `build` narrows the formula
//! to each kind of value (`narrow`) and writes rules: regular expressions for a `number` or a `string`, and automata
//! that `step` through an `array` or an `object`, unless its keys may come in `any_order`. A tool call's
//! `parameters` are an object in another notation. `compile` runs all that within work limits, for each
//! `variant` of the mask. The rest `walk` a finished answer beside its schema.

mod absent;
mod any_order;
mod array;
mod build;
mod compile;
pub mod declared;
mod document;
mod empty;
mod fields;
mod formats;
mod grounding;
mod keywords;
mod narrow;
mod number;
mod object;
mod of_type;
mod parameters;
mod pattern;
mod prompt;
mod read;
mod references;
mod require;
mod slot;
mod steady;
mod step;
mod string;
mod term;
#[cfg(test)]
mod tests;
mod unevaluated;
mod validate;
mod variant;
mod walk;
mod warnings;

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use jsonschema::{Validator, ValidatorMap};
use lru::LruCache;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::absent::Settled;
use self::compile::{Compilation, Purpose};
use self::document::SchemaDocument;
pub use self::fields::filled_fields;
pub(crate) use self::grounding::{GroundedValue, SourceGrammar};
pub(crate) use self::pattern::whole_match;
use self::references::Targets;
pub use self::steady::Steady;
pub use self::validate::is_same_value;
pub use self::variant::Variant;
use crate::constraint::{FormatError, Program, on_deep_stack};
use crate::pointer::{child, place};

const MAX_BYTES: usize = 8 << 20;
const CACHED_SCHEMAS: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// Larger schemas are not kept, which bounds the cache's memory.
const MAX_CACHED_BYTES: usize = 256 << 10;

/// How a schema is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchemaOptions {
    /// The model must give a value for every declared property, at every depth, wherever an answer can still end.
    pub require_all: bool,
    /// A keyword that the mask cannot enforce gets the schema refused.
    pub strict: bool,
}

impl SchemaOptions {
    /// The schema as it stands, with what the mask cannot enforce checked afterwards.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the model must write every declared property.
    #[must_use]
    pub fn require_all(self, require_all: bool) -> Self {
        Self { require_all, ..self }
    }

    /// Sets whether a keyword that the mask cannot enforce gets the schema refused.
    #[must_use]
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }
}

/// A keyword that the mask does not enforce. The finished answer is still checked against it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Unenforced {
    /// The JSON pointer of the keyword in the schema, such as `/properties/tags/uniqueItems`.
    pub pointer: String,
    /// The keyword.
    pub keyword: String,
}

/// A compiled JSON Schema, of drafts 4 to 2020-12. It needs no model, and is cheap to clone.
///
/// ```
/// # use qwen_run_format as qwen_run;
/// use qwen_run::{Format, Schema};
///
/// let schema = Schema::new(serde_json::json!({"type": "integer", "minimum": 1, "not": {"const": 13}}))?;
/// assert!(schema.unenforced().is_empty());
/// let format = Format::from(schema);
/// assert!(format.can_produce("12") && !format.can_produce("13"));
/// # Ok::<(), qwen_run::FormatError>(())
/// ```
#[derive(Clone)]
pub struct Schema(Arc<Inner>);

struct Inner {
    document: Arc<SchemaDocument>,
    targets: Arc<Targets>,
    validator: Arc<Validator>,
    /// For telling which branch of a union an answer took.
    branches: Arc<OnceLock<Option<ValidatorMap>>>,
    options: SchemaOptions,
    /// What the program was compiled for.
    variant: Variant,
    /// The others that have been asked for.
    variants: Mutex<HashMap<Variant, Schema>>,
    program: Arc<Program>,
    /// Whether `x-grounded` is true anywhere.
    grounds: bool,
    /// Without and with grounding for the values that `x-grounded` says nothing of.
    templates: [OnceLock<Result<SourceGrammar, FormatError>>; 2],
    /// As a call's parameters in tags, for each way to spell literals.
    parameters: [OnceLock<Result<Arc<Program>, FormatError>>; 2],
    unenforced: Vec<Unenforced>,
    warnings: Vec<String>,
    /// Those of the warnings that are about the order of keys.
    order_warnings: Vec<String>,
    prompt: String,
    digest: String,
}

impl Schema {
    /// Compiles a schema with the default options.
    pub fn new(schema: Value) -> Result<Self, FormatError> {
        Self::with_options(schema, SchemaOptions::default())
    }

    /// Compiles a schema from its JSON text.
    pub fn parse(text: &str, options: SchemaOptions) -> Result<Self, FormatError> {
        check_size(text.len())?;
        let schema = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        Self::with_options(
            schema.map_err(|error| FormatError::schema("", format!("it is not JSON: {error}")))?,
            options,
        )
    }

    /// Compiles a schema, or finds it among those that this process compiled recently.
    pub fn with_options(schema: Value, options: SchemaOptions) -> Result<Self, FormatError> {
        static CACHE: LazyLock<Mutex<LruCache<String, Schema>>> =
            LazyLock::new(|| Mutex::new(LruCache::new(CACHED_SCHEMAS)));
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);

        document::check_limits(&schema)?;
        let text = schema.to_string();
        check_size(text.len())?;
        let digest = digest(&if options.require_all { format!("require_all {text}") } else { text.clone() });
        let cached = cache().get(&digest).cloned();
        let compiled = cached.map_or_else(|| on_deep_stack(|| Self::compile(&schema, options, &digest))?, Ok)?;
        if text.len() <= MAX_CACHED_BYTES {
            cache().put(digest, compiled.clone());
        }
        match compiled.unenforced().first().filter(|_| options.strict) {
            Some(Unenforced { pointer, keyword }) => Err(FormatError::schema(
                pointer,
                format!(
                    "the mask cannot enforce this {keyword}; remove it, or turn strict off to have it checked afterwards"
                ),
            )),
            None => Ok(compiled),
        }
    }

    fn compile(schema: &Value, options: SchemaOptions, digest: &str) -> Result<Self, FormatError> {
        let (document, validator) = SchemaDocument::new(schema)?;
        let targets = references::resolve(&document);
        let Compilation { program, unenforced, warnings, grounds, order_warnings } =
            compile::compile(&document, &targets, options, Variant::WHOLE, Purpose::Json)?;
        let prompt = prompt::write(&document, &targets, prompt::Optional::new(options, Variant::WHOLE));
        let (program, branches, digest) = (Arc::new(program), Arc::default(), digest.into());
        Ok(Self(Arc::new(Inner {
            document: Arc::new(document),
            targets: Arc::new(targets),
            validator: Arc::new(validator),
            branches,
            options,
            variant: Variant::WHOLE,
            variants: Mutex::default(),
            program,
            grounds,
            templates: Default::default(),
            parameters: Default::default(),
            unenforced,
            warnings,
            order_warnings,
            prompt,
            digest,
        })))
    }

    /// One line for each thing that the schema's author should know, including each unenforced keyword.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// The keywords that only [`validate`](Self::validate) checks. If there are none, every finished answer is valid.
    pub fn unenforced(&self) -> &[Unenforced] {
        &self.0.unenforced
    }

    /// The schema as the validator reads it.
    #[doc(hidden)]
    pub fn definition(&self) -> &Value {
        &self.0.document.root
    }

    /// The schema's `title`.
    pub fn title(&self) -> Option<&str> {
        self.0.document.root["title"].as_str()
    }

    /// A SHA-256 digest in hexadecimal of the schema's compact JSON, and of `require_all` if that is set.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    /// Instructions for a system message that show the model the schema's shape and descriptions.
    pub fn prompt(&self) -> &str {
        &self.0.prompt
    }

    pub(crate) fn program(&self) -> &Arc<Program> {
        &self.0.program
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Schema").field("title", &self.title()).field("digest", &self.digest()).finish()
    }
}

fn check_size(bytes: usize) -> Result<(), FormatError> {
    match bytes <= MAX_BYTES {
        true => Ok(()),
        false => Err(FormatError::schema("", format!("it is over {} MiB; shorten it", MAX_BYTES >> 20))),
    }
}

/// Skips the validator, which takes longer to set up than this grammar.
pub(crate) fn any_object() -> Result<Program, FormatError> {
    let document = SchemaDocument { root: json!({ "type": "object" }), draft: jsonschema::Draft::Draft202012 };
    Ok(compile::compile(&document, &Targets::new(), SchemaOptions::default(), Variant::WHOLE, Purpose::Json)?.program)
}

pub(crate) fn digest(identity: &impl ToString) -> String {
    hex::encode(Sha256::digest(identity.to_string()))
}
