//! The settings that all APIs share. Each is read in every spelling that Ollama, OpenAI, Anthropic, llama.cpp, vLLM and
//! SGLang have for it, on every route.

mod constraint;
mod mend;
mod thinking;
pub mod tools;

use serde_json::{Value, json};

pub use self::thinking::Thinking;
pub use self::tools::Groups;
use super::error::Result;
use super::field::BodyField;
use crate::options::Options;
use crate::options::declaration::{Declaration, Declared, Kind};

/// The fields that only steer another server's use of its machine or its accounts, or that tune something that is off.
const HINTS: &[&str] = &[
    "num_thread",
    "num_gpu",
    "num_batch",
    "num_gqa",
    "main_gpu",
    "numa",
    "low_vram",
    "f16_kv",
    "use_mmap",
    "use_mlock",
    "logits_all",
    "vocab_only",
    "embedding_only",
    "num_keep",
    "mirostat_tau",
    "mirostat_eta",
    "penalize_newline",
    "cache_prompt",
    "id_slot",
    "n_keep",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "cache_control",
    "request_id",
    "separate_reasoning",
    "stream_reasoning",
];

/// The most unknown fields that are named.
const MAX_UNKNOWN: usize = 20;

/// What applies where a request is silent.
pub struct ReplyDefaults {
    /// All but `require_all`.
    pub options: Options,
    /// For the schemas that requests bring.
    pub require_all: bool,
}

/// What a body asks of its reply.
pub struct Demands {
    /// But for `think`, which [`Thinking::resolve`] gives once the model is known.
    pub options: Options,
    /// Whether the model thinks, and whether that is shown.
    pub thinking: Thinking,
    /// Of the tools that came in groups.
    pub groups: Groups,
    /// Of tools that were mended or left out.
    pub warnings: Vec<String>,
}

/// A request's body, where a setting may stand at the top or in `options`. Some clients also send `extra_body` as it is,
/// where OpenAI's own would spread it.
pub struct Params<'a> {
    /// Its top level.
    pub body: BodyField<'a>,
    containers: [BodyField<'a>; 2],
    defaults: &'a ReplyDefaults,
}

impl<'a> Params<'a> {
    /// Refuses containers that are no objects.
    pub fn new(body: &BodyField<'a>, defaults: &'a ReplyDefaults) -> Result<Self> {
        Ok(Self { body: body.clone(), containers: [body.object("options")?, body.object("extra_body")?], defaults })
    }

    /// A setting in each place where it may stand. Its `path` is a name, or two with a dot between them.
    fn each(&self, path: &str) -> [BodyField<'a>; 3] {
        let [options, extra] = &self.containers;
        [&self.body, options, extra].map(|place| match path.split_once('.') {
            Some((outer, inner)) => place.within(outer, inner),
            None => place.get(path),
        })
    }

    /// A setting, wherever it stands.
    pub fn get(&self, path: &str) -> BodyField<'a> {
        let [top, options, extra] = self.each(path);
        top.or(options).or(extra)
    }

    /// The first of these that is there.
    pub fn any(&self, names: &[&str]) -> BodyField<'a> {
        names.iter().map(|name| self.get(name)).reduce(BodyField::or).unwrap_or_else(|| self.body.clone())
    }

    /// Reads what every API has.
    pub fn demands(&self) -> Result<Demands> {
        let (mut options, thinking, mut warnings) = (self.common()?, thinking::read(self)?, Vec::new());
        if self.get("think_budget").is_absent() {
            options.think_budget = thinking.budget.or(options.think_budget);
        }
        options.reasoning_effort = thinking.effort.or(options.reasoning_effort);
        let groups = tools::read(self, &mut options, &mut warnings)?;
        Ok(Demands { options, thinking, groups, warnings })
    }

    /// The options but for thinking and tools.
    fn common(&self) -> Result<Options> {
        let mut options = self.defaults.options.clone();
        for option in Options::DECLARATIONS.iter().filter(|option| option.offer.server_field) {
            let field = self.any(&[&[option.name], other_names(option.name)].concat());
            if !field.is_absent() {
                option.set(&mut options, &respelled(option, &field)?).map_err(|why| field.fault(why))?;
            }
        }
        HINTS.iter().for_each(|name| drop(self.get(name)));
        options.context = self.get("num_ctx").count()?.filter(|&tokens| tokens > 0).or(options.context);

        // There are several ways to say that there is no limit. Each overrides a limit that came with the model.
        let limit = self.any(&["max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict", "n_predict"]);
        let unless_unlimited =
            |tokens: i128| usize::try_from(tokens).ok().filter(|&tokens| tokens > 0).unwrap_or(usize::MAX);
        options.max_tokens = limit.integer()?.map(unless_unlimited).or(options.max_tokens);

        let (top, wanted) = (self.get("top_logprobs").count()?.unwrap_or(0), self.get("logprobs"));
        let asked =
            if wanted.value.is_number() { wanted.count()? } else { wanted.read()?.unwrap_or(top > 0).then_some(top) };
        options.logprobs = asked.or(options.logprobs);
        options.format = constraint::read(self)?.or(options.format);
        Ok(options)
    }

    /// Names the fields that have not been read. One that looks like a constraint is refused.
    pub fn unknown(&self) -> Result<Option<String>> {
        let unread = self.body.unread();
        unread.iter().try_for_each(constraint::refuse_unknown)?;
        let names =
            unread.iter().take(MAX_UNKNOWN).map(|field| format!("{:.80}", field.path().trim_start_matches("options.")));
        let names: Vec<_> = names.chain((unread.len() > MAX_UNKNOWN).then(|| "and more".into())).collect();
        Ok((!names.is_empty()).then(|| names.join(", ")))
    }
}

fn other_names(option: &str) -> &'static [&'static str] {
    match option {
        "repeat_penalty" => &["repetition_penalty"],
        "penalty_window" => &["repeat_last_n"],
        "stop" => &["stop_sequences"],
        _ => &[],
    }
}

/// An option's value as the library spells it. The APIs' clients have other ways to write some.
fn respelled(option: &Declaration<Options>, field: &BodyField) -> Result<Value> {
    Ok(match option.name {
        "think" => json!(thinking::switch(field)?),
        "reasoning_effort" => json!(thinking::level(field)),
        "top_k" => json!(field.integer()?.map(|k| usize::try_from(k).unwrap_or(0))),
        "penalty_window" | "think_budget" => json!(field.integer()?.and_then(|tokens| usize::try_from(tokens).ok())),
        "seed" => json!(field.integer()?.map(|seed| if seed == -1 { fastrand::u32(..).into() } else { seed as u64 })),
        "stop" => {
            let stops: Vec<&str> = if field.value.is_string() { vec![field.need()?] } else { field.need()? };
            stops.into_iter().filter(|stop| !stop.is_empty()).collect()
        }
        // llama.cpp has a list of pairs, and `false` for a token that is banned.
        "logit_bias" => {
            let pairs: Vec<(String, Value)> = match field.value {
                Value::Object(members) => members.clone().into_iter().collect(),
                _ => field.need::<Vec<(u32, Value)>>()?.into_iter().map(|(id, bias)| (id.to_string(), bias)).collect(),
            };
            pairs.into_iter().map(|(id, bias)| (id, if bias == false { json!(-100) } else { bias })).collect()
        }
        _ if option.kind() == Kind::Count => json!(field.count()?),
        _ => field.value.clone(),
    })
}
