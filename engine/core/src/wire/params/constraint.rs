//! What an answer is held to. A constraint is kept or refused, and never ignored.

use qwen_run_format::{Format, FormatError, Schema, SchemaOptions};
use serde_json::Value;

use super::Params;
use crate::error::Error;
use crate::wire::error::{Result, WireError};
use crate::wire::field::BodyField;

#[derive(Clone, Copy)]
enum Kind {
    /// An object with a `type`, as in `response_format`.
    Typed,
    /// Ollama's: `"json"`, or a schema.
    Ollama,
    Schema,
    /// `true` for any JSON object.
    Object,
    Regex,
    Choice,
    Grammar,
    Unsupported,
}

/// Each field's path, with dots.
const SPELLINGS: &[(&str, Kind)] = &[
    ("format", Kind::Ollama),
    ("response_format", Kind::Typed),
    ("text.format", Kind::Typed),
    ("output_config.format", Kind::Typed),
    ("output_format", Kind::Typed),
    ("json_schema", Kind::Schema),
    ("guided_json", Kind::Schema),
    ("structured_outputs.json", Kind::Schema),
    ("guided_json_object", Kind::Object),
    ("structured_outputs.json_object", Kind::Object),
    ("regex", Kind::Regex),
    ("guided_regex", Kind::Regex),
    ("structured_outputs.regex", Kind::Regex),
    ("guided_choice", Kind::Choice),
    ("structured_outputs.choice", Kind::Choice),
    ("grammar", Kind::Grammar),
    ("ebnf", Kind::Grammar),
    ("guided_grammar", Kind::Grammar),
    ("structured_outputs.grammar", Kind::Grammar),
    ("allowed_token_ids", Kind::Unsupported),
    ("bad_words", Kind::Unsupported),
];

/// A field that has one of these in its name is taken for a constraint.
const SIGNS: [&str; 8] =
    ["guided", "structur", "grammar", "schema", "regex", "ebnf", "response_format", "logit_processor"];
/// Every member of this is one.
const STRUCTURED: &str = "structured_outputs";
const REMEDY: &str = "give a schema as response_format, or use regex, guided_choice or grammar";

pub fn read(params: &Params) -> Result<Option<Format>> {
    let require_all = params.get("require_all").read()?.unwrap_or(params.defaults.require_all);
    let reader = Reader(SchemaOptions::default().require_all(require_all));
    params.get("guided_decoding_backend");
    for field in params.each(STRUCTURED) {
        if !(field.is_absent() || field.value.is_boolean() || field.value.is_object()) {
            return Err(field.fault("it must be an object"));
        }
        field.pass_over(&["disable_fallback", "_backend", "_backend_was_auto"]);
    }

    let mut found = None::<(BodyField, Format)>;
    for &(path, kind) in SPELLINGS {
        for field in params.each(path) {
            let Some(format) = reader.format(&field, kind)? else { continue };
            // A schema says more than "any object", and clients send both.
            let adds_nothing = |it: &Format, to: &Format| {
                it.digest() == to.digest() || (it.digest() == Format::json().digest() && to.is_json())
            };
            match &found {
                Some((_, earlier)) if adds_nothing(&format, earlier) => {}
                Some((other, earlier)) if !adds_nothing(earlier, &format) => {
                    return Err(field.fault(format_args!("{} is another constraint; send only one", other.path())));
                }
                _ => found = Some((field, format)),
            }
        }
    }
    Ok(found.map(|(_, format)| format))
}

/// Refuses a field that nobody has read, if it or a member of it seems to constrain the answer.
pub fn refuse_unknown(field: &BodyField) -> Result<()> {
    let has_sign = |name: &str| SIGNS.iter().any(|sign| name.to_lowercase().contains(sign));
    let mut members = field.value.as_object().into_iter().flatten();
    let name = field.path().rsplit('.').next().unwrap_or_default();
    let is_constraint = has_sign(name)
        || name == "format"
        || field.path().contains(STRUCTURED)
        || members.any(|(name, value)| has_sign(name) && !value.is_null());
    if is_constraint { field.unsupported(REMEDY) } else { Ok(()) }
}

struct Reader(SchemaOptions);

impl Reader {
    fn format(&self, field: &BodyField, kind: Kind) -> Result<Option<Format>> {
        // An empty schema allows any JSON, and `false` or an empty list of choices allows nothing.
        let says_something = match kind {
            Kind::Schema => field.value.is_object() || field.value.is_boolean(),
            Kind::Ollama => field.value.is_object(),
            Kind::Choice => field.value.is_array(),
            _ => false,
        };
        if field.is_empty() && !says_something {
            return Ok(None);
        }
        let compiled = match (kind, field.value) {
            (Kind::Typed, _) => return self.typed(field),
            (Kind::Ollama, Value::String(name)) if name == "text" => return Ok(None),
            (Kind::Ollama, Value::String(name)) if name.eq_ignore_ascii_case("json") => Ok(Format::json()),
            (Kind::Schema, Value::String(text)) => Schema::parse(text, self.0).map(Format::from),
            (Kind::Schema, schema) | (Kind::Ollama, schema @ Value::Object(_)) => {
                Schema::with_options(schema.clone(), self.0).map(Format::from)
            }
            (Kind::Ollama, _) => return Err(field.fault("it must be \"json\" or a JSON Schema, as an object")),
            (Kind::Object, _) => return Ok(field.flag()?.then(Format::json)),
            (Kind::Regex, _) => Format::regex(field.need()?),
            (Kind::Choice, _) => Format::choice(field.need::<Vec<&str>>()?),
            (Kind::Grammar, _) => Format::grammar(field.need()?),
            (Kind::Unsupported, _) => return field.unsupported(REMEDY).map(|()| None),
        };
        compiled.map(Some).map_err(|error| refusal(field, error))
    }

    fn typed(&self, field: &BodyField) -> Result<Option<Format>> {
        let (kind, wrapper) = (field.get("type"), field.object("json_schema")?);
        [field, &wrapper].iter().for_each(|it| it.pass_over(&["name", "description", "strict"]));
        let schema = wrapper.get("schema").or(field.get("schema"));
        let schema = if wrapper.is_absent() { field.get("schema") } else { schema };
        let needed =
            |field: BodyField, kind| self.format(&field, kind)?.ok_or_else(|| field.fault("it is required")).map(Some);
        match kind.need()? {
            "text" => self.format(&schema, Kind::Schema),
            "json_object" if schema.is_absent() && wrapper.is_empty() => Ok(Some(Format::json())),
            "json_object" | "json_schema" => needed(schema, Kind::Schema),
            "regex" => needed(field.get("regex").or(field.get("pattern")).or(field.get("value")), Kind::Regex),
            "grammar" => needed(field.get("grammar"), Kind::Grammar),
            _ => Err(kind.fault("it must be \"text\", \"json_object\", \"json_schema\", \"regex\" or \"grammar\"")),
        }
    }
}

fn refusal(field: &BodyField, error: FormatError) -> WireError {
    match Error::from(error) {
        error if error.is_input() => field.fault(error).code("invalid_schema"),
        error => error.into(),
    }
}
