//! The Jinja that transformers gives chat templates, where minijinja lacks a part of it or differs.

use std::{fmt::Write, sync::LazyLock};

use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value, syntax::SyntaxConfig, value::ValueKind};
use regex::{Captures, Regex};

use super::{json, shield};

/// A string literal of Jinja or Python.
const QUOTED: &str = r#"'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*""#;

/// An environment that holds `source` as the template `name`.
pub(super) fn compile(name: &'static str, source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", json::tojson);
    environment.add_filter("string", string);
    environment.add_test("iterable", |value: &Value| !value.is_none() && minijinja::tests::is_iterable(value));
    environment.add_test("sequence", |value: &Value| {
        minijinja::tests::is_sequence(value) || matches!(value.kind(), ValueKind::String | ValueKind::Map)
    });
    environment.add_function("strftime_now", strftime_now);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    // Jinja reads every kind of line end in a template as a line feed.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    environment.add_template_owned(name, without_generation_tags(&source))?;
    Ok(environment)
}

/// `{% generation %}` marks the assistant's text for training, and otherwise only opens a scope, as `{% with %}` does.
fn without_generation_tags(source: &str) -> String {
    // Comments, raw blocks and other tags are matched too, so that nothing within one is taken for the tag.
    static TAGS: LazyLock<Regex> = LazyLock::new(|| {
        let (open, close) = (r"\{%[-+]?\s*", r"\s*[-+]?%\}");
        let others = format!(r"\{{#.*?#\}}|{open}raw{close}.*?{open}endraw{close}|\{{[{{%](?:{QUOTED}|.)*?[%}}]\}}");
        Regex::new(&format!("(?s)({open}(?:end)?)generation({close})|{others}")).expect("the pattern is fixed")
    });
    let renamed = |tag: &Captures| match (tag.get(1), tag.get(2)) {
        (Some(open), Some(close)) => format!("{}with{}", open.as_str(), close.as_str()),
        _ => tag[0].to_owned(),
    };
    if source.contains("endgeneration") { TAGS.replace_all(source, renamed).into_owned() } else { source.to_owned() }
}

/// The local date and time.
fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| Error::new(ErrorKind::InvalidOperation, format!("strftime_now cannot read {format:?}")))?;
    Ok(text)
}

/// Python's `str`. minijinja's differs in the exponents of floats, and in leaving invisible characters unescaped.
fn string(state: &State, value: &Value) -> Result<Value, Error> {
    static DIFFERENT: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let unprintable = format!(r"[\p{{C}}\p{{Z}}--[ {}{}]]", shield::BREAK, shield::QUOTE);
        [format!(r"{QUOTED}|[0-9.]+e-?[0-9]+"), unprintable].map(|it| Regex::new(&it).expect("the patterns are fixed"))
    });
    let text = minijinja::filters::string(state, value)?;
    match value.kind() {
        ValueKind::Number if !value.is_integer() => Ok(json::python_float(value.clone().try_into()?).into()),
        ValueKind::Seq | ValueKind::Map => {
            let [literals, unprintable] = &*DIFFERENT;
            let text = literals.replace_all(text.as_str().unwrap_or_default(), |literal: &Captures| {
                literal[0].parse().map_or_else(|_| literal[0].to_owned(), json::python_float)
            });
            let escaped = |found: &Captures| match found[0].chars().next().map_or(0, u32::from) {
                code @ ..=0xff => format!(r"\x{code:02x}"),
                code @ ..=0xffff => format!(r"\u{code:04x}"),
                code => format!(r"\U{code:08x}"),
            };
            Ok(unprintable.replace_all(&text, escaped).as_ref().into())
        }
        _ => Ok(text),
    }
}
