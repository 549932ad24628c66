//! The shape that an answer must have.

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use llguidance::derivre::RegexAst;
use serde_json::{Value, json};

use crate::call::CallSyntax;
use crate::constraint::gbnf::{self, Gbnf, Lexemes};
use crate::constraint::rules::{Grammar, Lexeme, LexemeRole};
use crate::constraint::{Compiled, FormatError, Language, Program, REFUSAL_START, on_deep_stack, rehearse};
use crate::ground::{Conventions, Findings, Grounding, Named, Source};
use crate::schema::{self, Schema, Variant};

/// The limit on a pattern, a grammar, or all choices together.
const MAX_SOURCE_BYTES: usize = 4 << 20;

/// What an answer must look like: JSON, a [`Schema`], a pattern, one of several texts, or a grammar.
///
/// A format is compiled when it is made, without a model, and is cheap to clone.
#[derive(Clone)]
pub struct Format(Arc<Inner>);

struct Inner {
    kind: Kind,
    compiled: Compiled,
    grounding: Option<Arc<Grounding>>,
    may_refuse: bool,
    digest: String,
    with_refusal: OnceLock<Result<Format, FormatError>>,
}

#[derive(Clone, Debug)]
enum Kind {
    Json,
    Schema(Schema),
    ToolCall(CallSyntax, Vec<(String, Schema)>),
    Regex,
    Choice(Arc<[String]>),
    Lark,
}

/// How a text fails its format.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// It is not JSON, or does not match the pattern, choice or grammar.
    #[error("{0}")]
    Parse(String),
    /// It is JSON, but breaks the schema.
    #[error("{0}")]
    Schema(String),
    /// It satisfies the schema, but a grounded value is not in the source.
    #[error("{0}")]
    Source(String),
}

impl Format {
    /// Any JSON object.
    pub fn json() -> Self {
        static JSON: LazyLock<Format> = LazyLock::new(|| {
            let program = schema::any_object().expect("the grammar of any object compiles");
            Format::assemble(Kind::Json, Arc::new(program), schema::digest(&json!("json")), false, None)
        });
        JSON.clone()
    }

    /// Any text that `pattern` matches from start to end. The syntax is that of a schema's `pattern`.
    pub fn regex(pattern: &str) -> Result<Self, FormatError> {
        Self::compile(Kind::Regex, json!(["regex", pattern]), || {
            let regex = schema::whole_match(pattern);
            let regex = regex.map_err(|reason| FormatError::grammar(format!("the pattern is refused: {reason}")))?;
            Ok(Language::Text(Arc::new(Grammar::of_lexeme(Lexeme::narrow(regex, 1)))))
        })
    }

    /// Exactly one of `choices`.
    pub fn choice(choices: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, FormatError> {
        let choices: Vec<String> = choices.into_iter().map(|choice| choice.as_ref().into()).collect();
        if choices.is_empty() || choices.iter().any(String::is_empty) {
            return Err(FormatError::grammar("give at least one choice, and no empty one"));
        }
        Self::compile(Kind::Choice(choices.as_slice().into()), json!(["choice", choices]), || {
            let regex = RegexAst::Or(choices.into_iter().map(RegexAst::Literal).collect());
            Ok(Language::Text(Arc::new(Grammar::of_lexeme(Lexeme {
                role: LexemeRole::Listed,
                ..Lexeme::narrow(regex, 1)
            }))))
        })
    }

    /// A context-free grammar: in llguidance's dialect of Lark with a rule named `start`, or in llama.cpp's GBNF with a
    /// rule named `root`. It cannot name tokens.
    pub fn grammar(grammar: &str) -> Result<Self, FormatError> {
        let of_lark = |lark: &str| Self::compile(Kind::Lark, json!(["lark", lark]), || Ok(Language::Lark(lark.into())));
        if !gbnf::is_gbnf(grammar) {
            return of_lark(grammar);
        }
        let gbnf =
            Gbnf::parse(grammar).map_err(|why| FormatError::grammar(format!("the GBNF grammar is refused: {why}")))?;
        let fast = of_lark(&gbnf.lark(Lexemes::Rules))
            .ok()
            .filter(|format| gbnf.sentences().all(|it| format.can_produce(&it)));
        fast.map_or_else(|| of_lark(&gbnf.lark(Lexemes::Characters)), Ok)
    }

    /// The text between `<tool_call>` and `</tool_call>`: one of `tools` by name, with arguments that fit its schema.
    #[doc(hidden)]
    pub fn tool_call(syntax: CallSyntax, tools: &[(impl AsRef<str>, Schema)]) -> Result<Self, FormatError> {
        let tools: Vec<(String, Schema)> = tools.iter().map(|(name, of)| (name.as_ref().into(), of.clone())).collect();
        let language = syntax.language(&tools)?;
        let digests: Vec<_> = tools.iter().map(|(name, arguments)| (name, arguments.digest())).collect();
        let identity = json!(["tools", format!("{syntax:?}"), digests]);
        Self::compile(Kind::ToolCall(syntax, tools), identity, || Ok(language))
    }

    fn compile(
        kind: Kind,
        identity: Value,
        language: impl FnOnce() -> Result<Language, FormatError> + Send,
    ) -> Result<Self, FormatError> {
        if identity.to_string().len() > MAX_SOURCE_BYTES {
            return Err(FormatError::grammar(format!("the format is over {} MiB; shorten it", MAX_SOURCE_BYTES >> 20)));
        }
        let program = Arc::new(on_deep_stack(|| Program::new(language()?, false))??);
        if program.is_empty()? {
            return Err(FormatError::grammar("no text fits the format; loosen it"));
        }
        if matches!(kind, Kind::Regex | Kind::Lark) {
            on_deep_stack(|| rehearse(&program))??;
        }
        Ok(Self::assemble(kind, program, schema::digest(&identity), false, None))
    }

    fn assemble(
        kind: Kind,
        program: Arc<Program>,
        digest: String,
        may_refuse: bool,
        grounding: Option<Arc<Grounding>>,
    ) -> Self {
        let compiled = Compiled { program, cache_key: grounding.is_none().then(|| digest.clone()) };
        Self(Arc::new(Inner { kind, compiled, grounding, may_refuse, digest, with_refusal: OnceLock::new() }))
    }

    /// This format, or one line that starts with `REFUSED: `. An error if an answer could be taken for such a line.
    #[doc(hidden)]
    pub fn or_refusal(&self) -> Result<Self, FormatError> {
        if self.0.may_refuse {
            return Ok(self.clone());
        }
        self.0.with_refusal.get_or_init(|| on_deep_stack(|| self.add_refusal())?).clone()
    }

    fn add_refusal(&self) -> Result<Self, FormatError> {
        // The lexer does not back up, so a Lark grammar's short lexemes would lose to the start of a refusal.
        let start = if matches!(self.0.kind, Kind::Lark) { &REFUSAL_START[..1] } else { REFUSAL_START };
        if self.program().may_start_with(start) {
            return Err(FormatError::grammar(format!(
                "an answer may start with {start:?}, as a refusal does; narrow the format, or do not allow refusals"
            )));
        }
        let program = Arc::new(Program::new(self.program().language.clone(), true)?);
        let digest = schema::digest(&json!(["refusal", self.digest()]));
        Ok(Self::assemble(self.0.kind.clone(), program, digest, true, self.0.grounding.clone()))
    }

    /// This format with another of its schema's masks. Grounding and refusals are added afterwards.
    #[doc(hidden)]
    pub fn variant(&self, variant: Variant) -> Result<Self, FormatError> {
        self.schema().map_or_else(|| Ok(self.clone()), |schema| Ok(schema.variant(variant)?.into()))
    }

    /// Whether any value is grounded, if `by_default` says so of those that `x-grounded` does not speak of.
    #[doc(hidden)]
    pub fn grounds(&self, by_default: bool) -> bool {
        (by_default && self.is_json()) || self.schema().is_some_and(Schema::grounds)
    }

    /// This format with its grounded values held to `texts`, each of which may have a name.
    #[doc(hidden)]
    pub fn grounded(&self, texts: Vec<Named>, by_default: bool, conventions: Conventions) -> Result<Self, FormatError> {
        let schema = match &self.0.kind {
            Kind::Schema(schema) => schema.clone(),
            Kind::Json => Schema::new(json!({ "type": "object" }))?,
            _ => return Err(FormatError::grammar("only JSON can be grounded; give a schema")),
        };
        let source = Source::new(texts, conventions, schema.names_a_scale())?;
        let grounding = Grounding { schema, by_default, source };
        let program = Arc::new(grounding.program()?);
        Ok(Self::assemble(self.0.kind.clone(), program, self.0.digest.clone(), false, Some(Arc::new(grounding))))
    }

    /// What its values must come from, once it is [grounded](Self::grounded).
    #[doc(hidden)]
    pub fn grounding(&self) -> Option<&Grounding> {
        self.0.grounding.as_deref()
    }

    /// The texts to choose from, if the format is a choice.
    #[doc(hidden)]
    pub fn choices(&self) -> Option<&[String]> {
        if let Kind::Choice(choices) = &self.0.kind { Some(choices) } else { None }
    }

    /// The model's reason, if this format allows a refusal and `text` is one.
    #[doc(hidden)]
    pub fn refusal<'a>(&self, text: &'a str) -> Option<&'a str> {
        text.strip_prefix(REFUSAL_START).filter(|_| self.0.may_refuse).map(str::trim)
    }

    /// The schema, if the format was made from one.
    pub fn schema(&self) -> Option<&Schema> {
        match &self.0.kind {
            Kind::Schema(schema) => Some(schema),
            _ => None,
        }
    }

    /// Whether answers are JSON, with or without a schema.
    pub fn is_json(&self) -> bool {
        matches!(self.0.kind, Kind::Json | Kind::Schema(_) | Kind::ToolCall(..))
    }

    /// A SHA-256 digest in hexadecimal that identifies the format and its options.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    fn program(&self) -> &Arc<Program> {
        &self.0.compiled.program
    }

    /// Checks a finished answer against the whole format, including what the mask leaves out. A refusal fails.
    pub fn validate(&self, text: &str) -> Result<(), Violation> {
        self.validate_shape(text)?;
        let located = self.grounding().map(|grounding| grounding.locate(text).and_then(Findings::whole));
        located.transpose().map(drop).map_err(Violation::Source)
    }

    /// The same, without looking in the source.
    #[doc(hidden)]
    pub fn validate_shape(&self, text: &str) -> Result<(), Violation> {
        let parse = || {
            serde_json::from_str::<Value>(text).map_err(|error| Violation::Parse(format!("it is not JSON: {error}")))
        };
        let matches = |what: &str| match self.refusal(text).is_none() && self.can_produce(text) {
            true => Ok(()),
            false => Err(Violation::Parse(format!("it does not match {what}"))),
        };
        match &self.0.kind {
            Kind::Json if parse()?.is_object() => Ok(()),
            Kind::Json => Err(Violation::Schema("it is not a JSON object".into())),
            Kind::Schema(schema) => schema.validate(&parse()?).map_err(Violation::Schema),
            Kind::ToolCall(..) => self.read_call(text).map(drop),
            Kind::Regex => matches("the pattern"),
            Kind::Choice(_) => matches("any of the choices"),
            Kind::Lark => matches("the grammar"),
        }
    }

    /// The name and the arguments of the call that `text` makes, if it is a valid one of this format's.
    #[doc(hidden)]
    pub fn read_call(&self, text: &str) -> Result<(String, Value), Violation> {
        match &self.0.kind {
            Kind::ToolCall(syntax, tools) => syntax.read(tools, text),
            _ => Err(Violation::Schema("no tools are offered".into())),
        }
    }

    /// Whether the mask lets a model write exactly this text, and stop.
    pub fn can_produce(&self, text: &str) -> bool {
        self.program().can_produce(text)
    }
}

impl From<Schema> for Format {
    fn from(schema: Schema) -> Self {
        let (program, digest) = (schema.program().clone(), schema.digest().into());
        Self::assemble(Kind::Schema(schema), program, digest, false, None)
    }
}

#[doc(hidden)]
impl AsRef<Compiled> for Format {
    fn as_ref(&self) -> &Compiled {
        &self.0.compiled
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Format").field("kind", &self.0.kind).field("digest", &self.0.digest).finish()
    }
}
