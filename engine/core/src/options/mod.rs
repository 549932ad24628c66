//! Everything about a request but its text. Each option is declared here, once.
//!
//! Batch journals store the names of flags and the serde names of enum values, so neither may change.

mod check;
pub mod declaration;
mod input;
pub(crate) mod rule;
mod tool;

use std::collections::BTreeMap;
use std::sync::Arc;

use qwen_run_documents::{Document, Reader};
use qwen_run_format::ground::Conventions;
use qwen_run_format::schema::Variant;
use qwen_run_format::{Doubt, DoubtKind, Format, KeyOrder};
use qwen_run_learn::{Guess, Learned};
use qwen_run_literals::{DateOrder, TimeZone};
use qwen_run_models::Image;
use qwen_run_models::vision::MAX_IMAGE_TOKENS;
use serde::{Deserialize, Serialize};

pub use self::check::{Sample, SchemaReport};
use self::declaration::{Offer, declare};
pub use self::input::Input;
pub use self::rule::{Rule, Ruling};
pub use self::tool::{Tool, ToolChoice};
use crate::error::{Error, Result};

/// Whether the model thinks before it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Think {
    /// As the model's template and the model itself decide.
    #[default]
    #[serde(rename = "auto")]
    Auto,
    /// Always. It is an error for a model that cannot think.
    #[serde(rename = "on")]
    On,
    /// Never, even where the template opens a thought.
    #[serde(rename = "off")]
    Off,
    /// Only in a second attempt, if the answer without thinking fails a check or has a value that is doubtful by
    /// [`Options::think_below`]. It is an error for a model that cannot think.
    #[serde(rename = "when-unsure")]
    WhenUnsure,
}

/// How long a model is asked to think, if its chat template has such levels, as Qwen3.8's does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Effort {
    /// Briefly.
    #[serde(rename = "low")]
    Low,
    /// Neither briefly nor at length.
    #[serde(rename = "medium")]
    Medium,
    /// At length.
    #[serde(rename = "high")]
    High,
    /// As long as it can.
    #[serde(rename = "xhigh")]
    ExtraHigh,
}

/// What becomes of a constrained answer that reaches the token limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OnLimit {
    /// It is [`Incomplete`](crate::report::Status::Incomplete).
    #[default]
    #[serde(rename = "fail")]
    Fail,
    /// The engine writes a short valid ending, and it is [`Repaired`](crate::report::Status::Repaired).
    #[serde(rename = "close")]
    Close,
}

/// Numbers from -100 to 100, by the id of a token. It is collected from pairs of the two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogitBias(pub(crate) BTreeMap<u32, f32>);

impl FromIterator<(u32, f32)> for LogitBias {
    fn from_iter<I: IntoIterator<Item = (u32, f32)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

const THINK_BELOW: f32 = 0.5;

const FORMAT: &str = "Format";
const GROUNDING: &str = "Grounding";
const GENERATION: &str = "Generation";
const SAMPLING: &str = "Sampling";
const OUTCOMES: &str = "Outcomes";

declare! {
    /// The options of a request. [`Request`](crate::run::Request) has a method for each.
    ///
    /// A sampling option that is `None` takes the model's own default, or else its family's for the mode.
    #[derive(Clone, Debug)]
    #[non_exhaustive]
    pub struct Options {
        /// What the answer is held to.
        pub format: Option<Format>,
        /// What the answer must satisfy beyond its format, in the order in which it is checked.
        pub rules: Vec<Rule>,
        /// The tools that the model may call.
        pub tools: Vec<Tool>,
        /// Whether it must call one.
        pub tool_choice: ToolChoice,
        /// What was [learned](crate::run::Request::learn) from labelled records. It turns grounding and confidence on.
        pub learned: Option<Learned>,
        /// Images that the last message from the user shows, before its text.
        pub images: Vec<Image>,
        /// What reads the text of images for grounding, in place of a default one.
        pub reader: Option<Reader>,
        /// That text, by each image's name, once it has been read.
        pub(crate) image_texts: Option<Vec<(String, Arc<Document>)>>,
        /// What [`Self::learned`] makes of this request's source.
        pub(crate) guess: Option<Arc<Guess>>,
        /// Texts to ground in that the prompt already has, each with the name of its field, if any.
        pub(crate) source_fields: Vec<(Option<String>, String)>,
        /// The document that the source is, or the field of that name.
        pub(crate) document: Option<(Option<String>, Arc<Document>)>,
        /// Whether the source is one part of a text, so that the answer may lack values.
        pub(crate) is_part: bool,
        /// What is known to be wrong with the prompt.
        pub(crate) doubts: Vec<Doubt>,
        /// Whether this is one of several answers to the same prompt, which should differ.
        pub(crate) is_one_of_several: bool,
    }
    macro option_setters;

    /// Show the schema to the model in the system prompt. On by default.
    schema_prompt(bool): bool = true =>
        Offer::flag(FORMAT, "Do not show the schema to the model");
    /// The order of an object's keys. By default an answer follows its schema, and a tool's arguments come in any order.
    key_order(KeyOrder): Option<KeyOrder> = None =>
        Offer::flag(FORMAT, "The order of an object's keys [default: schema, and any for a tool's arguments]")
            .value("ORDER");
    /// Let the model write keys that a schema does not declare but does not forbid. It needs no such leave where
    /// `additionalProperties` or `patternProperties` invites them, or where an object declares no properties.
    extra_keys(bool): bool = false =>
        Offer::flag(FORMAT, "Let the model write keys that the schema neither declares nor forbids");
    /// What becomes of a constrained answer that reaches the token limit.
    on_limit(OnLimit): OnLimit = OnLimit::Fail =>
        Offer::flag(FORMAT, "At the token limit: fail, or close the answer with a short valid ending").value("WHAT");
    /// Give the model a way to decline inside the grammar.
    allow_refusal(bool): bool = false =>
        Offer::flag(FORMAT, "Give the model a way to decline inside the grammar").no_server_field();

    /// Take every string and number of the answer from the source. Enums, constants and booleans stay free.
    ///
    /// The source is [`Self::source`], or else the texts given to [`Request::ground_in`](crate::run::Request::ground_in), and
    /// the text that OCR finds in any images. Without those, it is the last message from the user.
    ground(bool): bool = false =>
        Offer::flag(GROUNDING, "Take every string and number of the answer from the source");
    /// The text to ground in. It is added to the end of the last message from the user.
    source(impl Into<String> as String): Option<String> = None =>
        Offer::flag(GROUNDING, "The text to ground in, which also follows the prompt [default: the piped input, \
            a batch's fields, or the prompt]").file().no_server_flag();
    /// How the text writes a date such as `04/05/18`. Without it, the text's other dates decide, or else it is a doubt.
    date_order(DateOrder): Option<DateOrder> = None =>
        Offer::flag(GROUNDING, "How the text writes a date such as 04/05/18 [default: as its other dates show]")
            .value("ORDER");
    /// The zone of the times that the text gives without one. Without it, such a time is a doubt if its format needs one.
    time_zone(TimeZone): Option<TimeZone> = None =>
        Offer::flag(GROUNDING, "The zone of the times that the text gives without one, as in Asia/Tokyo or +09:00")
            .value("NAME");
    /// Read a text that is longer than the context in overlapping parts, and join their answers into one.
    ///
    /// The text is [`Self::source`], or else the longest given to [`Request::ground_in`](crate::run::Request::ground_in), or
    /// else the last message from the user. It needs a format.
    split(bool): bool = false =>
        Offer::flag(GROUNDING, "Read a text that is longer than the context in overlapping parts, and give one answer")
            .no_server_flag();
    /// With [`Self::split`] and [`Self::learned`], read only the parts in which the values are likely to stand.
    likely_parts(bool): bool = false =>
        Offer::flag(GROUNDING, "With --split and --learn, read only the parts in which the values are likely to stand")
            .no_server_flag().no_server_field();

    /// The system prompt, for a conversation that does not begin with one.
    system(impl Into<String> as String): Option<String> = None =>
        Offer::flag(GENERATION, "The system prompt").value("TEXT").no_server_field();
    /// If the conversation ends with text of the assistant, go on from there, without thinking, and do not begin a new
    /// turn. The answer is what follows that text, so it cannot have a format.
    continue_final_message(bool): bool = false =>
        Offer::NO_FLAG;
    /// Whether the model thinks.
    think(Think): Think = Think::Auto =>
        Offer::flag(GENERATION, "Whether the model thinks first; auto follows its template, and when-unsure answers at \
            once and thinks only if that answer fails a check or is doubtful").value("WHEN");
    /// With [`Think::WhenUnsure`], a value is doubtful if its probability among those that the format allows is below this.
    think_below(f32): f32 = THINK_BELOW =>
        Offer::flag(GENERATION, "With --think when-unsure, think if a value's probability among the allowed ones is below P").value("P");
    /// How long the model is asked to think. A template that lacks this level gets its nearest one.
    reasoning_effort(Effort): Option<Effort> = None =>
        Offer::flag(GENERATION, "How long to think, for a model with such levels, as Qwen3.8 [default: its template's]")
            .value("LEVEL");
    /// The most tokens of thinking, after which the engine closes the thought.
    think_budget(usize): Option<usize> = None =>
        Offer::flag(GENERATION, "Close the thought after this many tokens").value("N");
    /// The most tokens of thinking and answer together. Thinking is closed in time to leave the answer half of them,
    /// or 1,024 if that is less. The context is the limit otherwise.
    max_tokens(usize): Option<usize> = None =>
        Offer::flag(GENERATION, "The most tokens of thinking and answer together; the answer keeps half, up to 1,024")
            .value("N").no_server_field();
    /// The most tokens of prompt and reply together, if fewer than the engine allows.
    context(usize): Option<usize> = None =>
        Offer::NO_FLAG.named("ctx").no_server_field();
    /// The most tokens of one image, up to 8,192. A larger image is scaled down. More tokens show smaller print.
    image_tokens(usize): usize = 2048 =>
        Offer::flag(GENERATION, "Scale an image down to this many tokens; more show smaller print, and take longer").value("N");
    /// Strings that end a free answer. They never cut thinking or a constrained answer.
    stop: Vec<String> = Vec::new() =>
        Offer::flag(GENERATION, "End a free answer at this string; may be repeated").value("TEXT");
    /// End a reply that has a format or tools early when it repeats itself without end. On by default.
    loop_check(bool): bool = true =>
        Offer::flag(GENERATION, "Let a reply that has a format and is stuck in a loop run on to the token limit");
    /// Report each token's log probability, with this many of the likeliest tokens, up to 20.
    logprobs(usize): Option<usize> = None =>
        Offer::flag(GENERATION, "Report each token's log probability with the N likeliest (up to 20), before the mask \
            and the temperature").value("N").no_server_field();
    /// Feed forced tokens together, draft, and compute only the allowed logits. On by default; the answer is the same.
    shortcuts(bool): bool = true =>
        Offer::flag(GENERATION, "Take one token a step, with the whole output head; the answer is the same")
            .no_server_field().not_stored();
    /// A secret that keeps callers apart. A request reuses the prompts and replies only of those with the same salt, so
    /// its speed and its count of cached tokens tell it nothing about the others.
    cache_salt(impl Into<String> as String): Option<String> = None =>
        Offer::NO_FLAG.not_stored();
    /// Allow several tool calls in one turn. On by default.
    parallel_tool_calls(bool): bool = true =>
        Offer::NO_FLAG;

    /// See [`Sampling::temperature`](crate::report::Sampling::temperature).
    temperature(f32): Option<f32> = None =>
        Offer::flag(SAMPLING, "0 always takes the likeliest token [default: 0 for an answer with a format; \
            otherwise the model's]").value("T");
    /// See [`Sampling::top_k`](crate::report::Sampling::top_k).
    top_k(usize): Option<usize> = None =>
        Offer::flag(SAMPLING, "Keep the K likeliest tokens; 0 keeps all [default: the model's]").value("K");
    /// See [`Sampling::top_p`](crate::report::Sampling::top_p).
    top_p(f32): Option<f32> = None =>
        Offer::flag(SAMPLING, "Keep the fewest tokens that hold this much probability [default: the model's]").value("P");
    /// See [`Sampling::min_p`](crate::report::Sampling::min_p).
    min_p(f32): Option<f32> = None =>
        Offer::flag(SAMPLING, "Drop tokens less likely than this share of the likeliest [default: the model's]").value("P");
    /// See [`Sampling::presence_penalty`](crate::report::Sampling::presence_penalty).
    presence_penalty(f32): Option<f32> = None =>
        Offer::flag(SAMPLING, "Subtract this from the logits of tokens that the reply already has [default: the model's]")
            .value("X");
    /// See [`Sampling::repeat_penalty`](crate::report::Sampling::repeat_penalty).
    repeat_penalty(f32): Option<f32> = None =>
        Offer::flag(SAMPLING, "Divide the logits of tokens that the reply already has by this [default: the model's]").value("X");
    /// See [`Sampling::frequency_penalty`](crate::report::Sampling::frequency_penalty).
    frequency_penalty(f32): Option<f32> = None =>
        Offer::flag(SAMPLING, "Subtract this from a token's logit for each time that the reply has it [default: 0]")
            .value("X");
    /// See [`Sampling::penalty_window`](crate::report::Sampling::penalty_window).
    penalty_window(usize): Option<usize> = None =>
        Offer::flag(SAMPLING, "The penalties count only the reply's last N tokens [default: all]").value("N");
    /// What is added to the logits of some tokens. The mask still holds.
    logit_bias(LogitBias): LogitBias = LogitBias::default() =>
        Offer::flag(SAMPLING, "Add X, from -100 to 100, to the logit of the token with this id; may be repeated")
            .value("ID=X");
    /// The seed. Without one, one is drawn and reported.
    seed(u64): Option<u64> = None =>
        Offer::flag(SAMPLING, "Makes the answer repeatable [default: drawn, and reported]").value("N");

    /// Report a confidence from 0 to 1 for each field of the answer.
    confidence(bool): bool = false =>
        Offer::flag(OUTCOMES, "Report a confidence from 0 to 1 for each field");
    /// Hold an answer for review if the confidence of one of its fields is below this, which is from 0 to 1.
    review_below(f32): Option<f32> = None =>
        Offer::flag(OUTCOMES, "Hold an answer for review if a field's confidence is below P").value("P");
    /// [Doubts](crate::report::Answer::doubts) of these kinds are reported, and do not hold the answer.
    accept: Vec<DoubtKind> = Vec::new() =>
        Offer::flag(OUTCOMES, "Report doubts of these kinds without holding the answer for review").value("KIND,…");
    /// Rules in jq's language, which come before the other [rules](Self::rules). One that gives false or null, or fails,
    /// rejects the answer. Arithmetic is in decimals.
    rule: Vec<String> = Vec::new() =>
        Offer::flag(OUTCOMES, "Reject an answer for which this jq expression is false, as in \
            '(.items | map(.amount) | add) == .total'; may be repeated").value("EXPR").no_server_field();
    /// How many more attempts may follow a rejected or cut answer, up to 100. Each is told the reason.
    retries(usize): usize = 0 =>
        Offer::flag(OUTCOMES, "Answer again up to N times after a rejected or cut answer, telling the model why")
            .value("N").no_server_field();
    /// Hold the answer to its format while it is written. On by default; without it, the format is only checked.
    mask(bool): bool = true =>
        Offer::flag(OUTCOMES, "Let the model write freely, and check the format afterwards; a code fence or prose \
            around JSON is taken off").no_server_field();
    /// Copied into the answer's record: a prompt's version, say, or where the input came from.
    labels: BTreeMap<String, String> = BTreeMap::new() =>
        Offer::flag(OUTCOMES, "Add this to the report's labels, as in prompt=v3; may be repeated")
            .named("label").value("KEY=VALUE").no_server_field();
}

const MAX_LOGPROBS: usize = 20;
const MAX_RETRIES: usize = 100;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

impl Options {
    /// Refuses what is out of range for any model, so that a caller can find out before loading one.
    pub fn check(&self) -> Result<()> {
        self.check_sampling()?;
        self.rule.iter().try_for_each(|rule| qwen_run_format::jq::check(rule)).map_err(Error::Options)?;
        let fault = if self.max_tokens == Some(0) {
            "the token limit must be at least 1".to_owned()
        } else if self.context.is_some_and(|context| context < 2) {
            "the context must hold at least 2 tokens".to_owned()
        } else if self.logprobs.is_some_and(|top| top > MAX_LOGPROBS) {
            format!("log probabilities list at most {MAX_LOGPROBS} tokens")
        } else if self.stop.len() > MAX_STOPS || self.stop.iter().any(|s| !(1..=MAX_STOP_BYTES).contains(&s.len())) {
            format!("there may be up to {MAX_STOPS} stop strings, each of 1 to {MAX_STOP_BYTES} bytes")
        } else if self.allow_refusal && self.format.is_none() {
            "a refusal can be allowed only within a format; give a schema or another constraint".to_owned()
        } else if let Some(threshold) = self.review_below.filter(|threshold| !(0.0..=1.0).contains(threshold)) {
            format!("the review threshold must be from 0 to 1, not {threshold}")
        } else if !(0.0..=1.0).contains(&self.think_below) {
            format!("the threshold for thinking must be from 0 to 1, not {}", self.think_below)
        } else if self.ground && self.format.as_ref().is_some_and(|it| !it.is_json() && it.choices().is_none()) {
            "only JSON can be grounded; give a schema, such as a string with this pattern".to_owned()
        } else if self.split && (self.format.is_none() || !self.tools.is_empty()) {
            "only answers in a format can be joined from parts; give a schema or choices, and no tools".to_owned()
        } else if let Some(bias) = self.logit_bias.0.values().find(|bias| !(-100.0..=100.0).contains(*bias)) {
            format!("a logit bias must be from -100 to 100, not {bias}")
        } else if !(1..=MAX_IMAGE_TOKENS).contains(&self.image_tokens) {
            format!("an image may take from 1 to {MAX_IMAGE_TOKENS} tokens")
        } else if self.retries > MAX_RETRIES {
            format!("there may be up to {MAX_RETRIES} retries")
        } else if !self.mask && self.on_limit == OnLimit::Close {
            "an answer can be closed at the limit only under the mask; turn the mask on, or let it fail".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Options(fault))
    }

    fn check_sampling(&self) -> Result<()> {
        let ranges = [
            ("the temperature", self.temperature, 0.0, 100.0),
            ("top-p", self.top_p, 0.0, 1.0),
            ("min-p", self.min_p, 0.0, 1.0),
            ("the presence penalty", self.presence_penalty, -100.0, 100.0),
            ("the repeat penalty", self.repeat_penalty.filter(|&penalty| penalty != 0.0), 0.01, 100.0),
            ("the frequency penalty", self.frequency_penalty, -100.0, 100.0),
        ];
        ranges.into_iter().try_for_each(|(name, value, least, most)| match value {
            Some(value) if !(least..=most).contains(&value) => {
                Err(Error::Options(format!("{name} must be from {least} to {most}, not {value}")))
            }
            _ => Ok(()),
        })
    }

    /// Says that the prompt lacks some of its document, which is a doubt about any answer.
    pub fn add_unread(&mut self, reason: impl Into<String>) {
        self.doubts.push(Doubt::new(DoubtKind::Unread, "", reason));
    }

    /// Makes a document's text the [source](Self::source). What it lacks is a doubt, and the answer's sources get their
    /// pages and boxes.
    pub fn set_document(&mut self, document: impl Into<Arc<Document>>) {
        let document = document.into();
        document.warnings.iter().for_each(|reason| self.add_unread(reason));
        (self.source, self.document) = (Some(document.text.clone()), Some((None, document)));
    }

    /// The document that the source is and those that its images are, each with the name of its text.
    #[doc(hidden)]
    pub fn documents(&self) -> impl Iterator<Item = (Option<&str>, &Arc<Document>)> {
        // The source may have been replaced since. That of a text in parts is left empty.
        let is_current =
            |it: &Document| self.source.as_ref().is_none_or(|source| source.is_empty() || *source == it.text);
        let own = self.document.iter().filter(move |it| is_current(&it.1)).map(|(name, it)| (name.as_deref(), it));
        own.chain(self.image_texts.iter().flatten().map(|(name, it)| (Some(name.as_str()), it)))
    }

    /// Pitfalls of the schema, and options that will have no effect.
    pub fn warnings(&self) -> Vec<String> {
        let schema = self.format.as_ref().and_then(Format::schema);
        let masked = schema.and_then(|schema| schema.variant(self.variant(KeyOrder::Schema)).ok());
        let mut warnings = masked.as_ref().or(schema).map_or_else(Vec::new, |schema| schema.warnings().to_vec());
        warnings.extend(self.tools.iter().flat_map(|tool| tool.order_warnings(self)));
        let free = self.format.is_none();
        let unchecked = free && self.tools.is_empty();
        let pitfalls = [
            (self.ground && !self.grounds(), "grounding has no effect without a schema"),
            (unchecked && self.date_order.is_some(), "the order of dates has no effect without a format"),
            (unchecked && self.time_zone.is_some(), "the time zone has no effect without a format"),
            (
                self.tools.iter().any(|tool| self.ground || tool.grounds()),
                "the arguments of a tool call are not grounded",
            ),
            (unchecked && self.key_order.is_some(), "the order of keys has no effect without a format"),
            (free && self.wants_confidence(), "only an answer that has a format gets a confidence"),
            (self.likely_parts && !self.split, "only a text that is split has parts to leave out"),
            (!free && !self.stop.is_empty(), "stop strings have no effect on an answer that has a format"),
            (self.retries > 0 && unchecked && !self.has_rules(), "retries have no effect without a format or a rule"),
            (free && self.on_limit == OnLimit::Close, "only an answer that has a format can be closed at the limit"),
            (free && !self.mask, "there is no mask to turn off without a format"),
            (
                !free && !self.mask && (schema.is_none() || !self.schema_prompt),
                "without the mask, only your prompt tells the model the format",
            ),
            (self.must_think() && self.leaves_no_thought(), "the token limits leave no room to think"),
            (
                self.think == Think::WhenUnsure && unchecked && !self.has_rules(),
                "without a format or a rule no answer is doubtful, so the model will not think",
            ),
            (
                self.think != Think::WhenUnsure && self.think_below != THINK_BELOW,
                "the threshold for thinking has no effect unless thinking is set to when-unsure",
            ),
        ];
        warnings.extend(pitfalls.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned()));
        warnings
    }

    /// The mask of the schema, with its keys in `usual` order unless another is asked for.
    pub(crate) fn variant(&self, usual: KeyOrder) -> Variant {
        Variant { key_order: self.key_order.unwrap_or(usual), extra_keys: self.extra_keys, asks: true }
    }

    /// Turns on what learning needs. Its format must be a schema or some choices.
    #[doc(hidden)]
    pub fn prepare_to_learn(&mut self) -> Result<()> {
        let Some(format) = self.format.as_ref().filter(|it| it.schema().is_some() || it.choices().is_some()) else {
            return Err(Error::Options("only an answer with a schema or choices can be learned; give one".into()));
        };
        (self.ground, self.confidence) = (self.ground || format.schema().is_some(), true);
        Ok(())
    }

    pub(crate) fn conventions(&self) -> Conventions {
        Conventions { order: self.date_order, zone: self.time_zone.clone() }
    }

    /// Whether any value of the answer must come from the source.
    pub(crate) fn grounds(&self) -> bool {
        self.format.as_ref().is_some_and(|format| format.grounds(self.ground))
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.rule.is_empty() || !self.rules.is_empty()
    }

    /// In the order in which they are checked.
    pub(crate) fn all_rules(&self) -> impl Iterator<Item = Rule> {
        self.rule.iter().map(|rule| Rule::jq(rule)).chain(self.rules.iter().cloned())
    }

    pub(crate) fn wants_confidence(&self) -> bool {
        self.confidence || self.review_below.is_some() || (self.think == Think::WhenUnsure && self.format.is_some())
    }

    /// Whether it takes a model that can think.
    pub(crate) fn must_think(&self) -> bool {
        matches!(self.think, Think::On | Think::WhenUnsure)
    }

    pub(crate) fn leaves_no_thought(&self) -> bool {
        self.think_budget == Some(0) || self.max_tokens == Some(1)
    }

    /// Fills what is unset from the parameters that came with a model in Ollama's store.
    pub(crate) fn or_defaults(mut self, defaults: &qwen_run_models::Defaults) -> Self {
        let number = |name: &str| defaults.options.get(name).and_then(serde_json::Value::as_f64).map(|n| n as f32);
        let count = |name: &str| defaults.options.get(name).and_then(serde_json::Value::as_u64);
        self.system = self.system.or_else(|| defaults.system.clone());
        self.temperature = self.temperature.or(number("temperature"));
        self.top_k = self.top_k.or(count("top_k").map(|k| k as usize));
        self.top_p = self.top_p.or(number("top_p"));
        self.min_p = self.min_p.or(number("min_p"));
        self.presence_penalty = self.presence_penalty.or(number("presence_penalty"));
        self.repeat_penalty = self.repeat_penalty.or(number("repeat_penalty"));
        self.frequency_penalty = self.frequency_penalty.or(number("frequency_penalty"));
        self.penalty_window = self.penalty_window.or(count("repeat_last_n").map(|n| n as usize));
        self.seed = self.seed.or(count("seed"));
        self.max_tokens = self.max_tokens.or(count("num_predict").filter(|&n| n > 0).map(|n| n as usize));
        if self.stop.is_empty() && self.format.is_none() {
            let stops = defaults.options.get("stop").and_then(serde_json::Value::as_array).into_iter().flatten();
            self.stop = stops.filter_map(|stop| stop.as_str()).map(str::to_owned).collect();
        }
        self
    }
}
