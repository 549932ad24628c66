//! Checks a request against its model and makes a job of it. Whatever can be refused is refused here.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use qwen_run_format::ground::{Literals, Named};
use qwen_run_format::{Format, KeyOrder};
use qwen_run_models::{Message, Prompt, Purpose};

use super::calls;
use super::images::Shown;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generate::{
    Basis, Decoding, Goal, Guide, Job, Phase, Reply, Salt, Scoring, TokenLimits, Transcript, Update, Writer,
    WriterOptions,
};
use crate::model::Loaded;
use crate::options::{Input, OnLimit, Options, Think};
use crate::outcome::Formats;
use crate::report::{CONFIDENCE_ALTERNATIVES, Sampling};

/// The most tokens that thinking must leave to the answer.
const ANSWER_RESERVE: usize = 1024;
/// A text is refused unread beyond this many bytes for each token of the context, which is ten times a usual text's.
const MAX_BYTES_A_TOKEN: usize = 32;
/// Shorter texts are always read, so that a refusal can give their length in tokens.
const ALWAYS_READ_BYTES: usize = 2 << 20;

/// What a request's options came to, with the model's defaults and the source.
pub struct Resolved {
    pub sampling: Sampling,
    pub formats: Formats,
    pub warnings: Vec<String>,
}

/// A request that is fit to run.
pub struct Prepared {
    pub prompt: Prompt,
    pub resolved: Resolved,
    options: Options,
    shown: Option<Shown>,
    guide: Guide,
    /// For the thought, and for the answer.
    samplings: [Sampling; 2],
    /// Whether the reply goes on from text of the assistant, so that its first blank counts.
    continues: bool,
}

impl Prepared {
    /// `retry` has the turns that follow the conversation in a further attempt.
    pub fn new(model: &Loaded, input: &Input, retry: &[Message], options: &Options) -> Result<Self> {
        let raw = matches!(input, Input::Raw(_));
        check(model, input, options)?;
        let mut warnings = options.warnings();
        if options.system.is_some() && input.has_system_prompt() {
            warnings.push("the conversation's own system message replaces the system prompt option".into());
        }
        let (own, options) = (options, options.clone().or_defaults(&model.defaults));
        options.check()?;
        let context = options.context.map_or(model.info.context, |context| context.min(model.info.context));
        let whole = input.clone().showing(&options.images).extended(options.source.as_deref(), retry);
        if whole.bytes() > ALWAYS_READ_BYTES.max(context * MAX_BYTES_A_TOKEN) {
            let message = format!(
                "the prompt has {} bytes, far beyond the context of {context} tokens; shorten it, or read it in parts with the option split",
                whole.bytes()
            );
            return Err(Error::Options(message));
        }

        let shown = Shown::of(model, &whole, &options)?;
        let think =
            if options.leaves_no_thought() || options.think == Think::WhenUnsure { Think::Off } else { options.think };
        let begun = options.continue_final_message.then(|| whole.without_final_text()).flatten();
        let continues = begun.as_ref().is_some_and(|(_, text)| !text.is_empty());
        let (prompt, phase) = match begun {
            Some((before, text)) => {
                warnings.extend(
                    options.must_think().then(|| "the model does not think when it goes on with a message".into()),
                );
                model.render_begun(&before, text, shown.as_ref(), &options)?
            }
            None => model.render(&whole, shown.as_ref(), &options, think)?,
        };
        let room = match prompt.tokens.len() {
            0 => return Err(Error::Options("the prompt is empty".into())),
            tokens if tokens >= context => {
                return Err(Error::PromptTooLong { tokens, context, limit: model.max_context });
            }
            tokens => context - tokens,
        };
        let thinking = phase != Phase::Answer;
        if thinking && options.reasoning_effort.is_some_and(|effort| raw || model.habits.level(effort).is_none()) {
            warnings.push(
                "the level of effort has no effect, as no template reads it; limit the thought with a budget".into(),
            );
        }
        let markers = if thinking { 1 + model.vocabulary.thought_ending.len() } else { 0 };
        let total = options.max_tokens.unwrap_or(usize::MAX).min(room.saturating_sub(markers).max(1));
        let in_time = total - total.div_ceil(2).min(ANSWER_RESERVE);
        let limits = TokenLimits {
            thinking: options.think_budget.unwrap_or(usize::MAX).min(in_time),
            thinking_and_answer: total,
            room,
        };

        let answer = answer_format(input, &options)?;
        warnings.extend(answer.iter().filter_map(Format::grounding).flat_map(|it| it.warnings()).cloned());
        let calls = calls::permitted(&options, &model.habits)?;
        let literals = match answer.as_ref().and_then(Format::grounding) {
            Some(grounding) => Some(grounding.source.literals.clone()),
            None => (calls.is_some() || answer.as_ref().is_some_and(Format::is_json))
                .then(|| Arc::new(Literals::new(texts(input, &options), options.conventions()))),
        };
        let formats = Formats { answer, calls: calls.as_ref().map(|calls| calls.format.clone()), literals };
        let masked = formats.answer.as_ref().filter(|_| options.mask);
        let scoring = match options.logprobs {
            Some(_) => Scoring::Everything,
            None if options.wants_confidence() && formats.answer.is_some() => Scoring::Answer,
            None => Scoring::Values,
        };
        let guide = Guide::new(model.vocabulary.clone(), phase, masked, calls, limits, raw, scoring)?;
        let thought = Sampling::new(&options, model.vocabulary.chat.sampling(model.sampling, thinking));
        let greedy = thought.greedy(own);
        let sampling = greedy.filter(|_| !thinking).unwrap_or(Sampling { greedy_answer: greedy.is_some(), ..thought });
        let (resolved, samplings) = (Resolved { sampling, formats, warnings }, [thought, greedy.unwrap_or(thought)]);
        Ok(Self { prompt, resolved, options, shown, guide, samplings, continues })
    }

    /// The job, and what its caller needs to judge the reply.
    pub fn into_job(
        self,
        model: &Loaded,
        caller: Sender<Update>,
        streaming: bool,
        cancels: Vec<Cancel>,
    ) -> Result<(Job, Resolved)> {
        let Self { mut prompt, options, mut resolved, shown, guide, samplings, continues } = self;
        let salt = Salt::new(options.cache_salt.as_deref());
        let insets = shown.map(|it| it.insets(model, &mut prompt.tokens, salt, &mut resolved.warnings)).transpose()?;
        let Formats { answer, calls, literals } = &resolved.formats;
        let decoding = Decoding {
            thought: samplings[0],
            answer: samplings[1],
            shortcuts: options.shortcuts,
            loop_check: options.loop_check && (answer.is_some() || calls.is_some()),
            compares_choices: options.wants_confidence() && answer.as_ref().is_some_and(|it| it.choices().is_some()),
        };
        let top_logprobs =
            options.logprobs.unwrap_or(0).max(if options.wants_confidence() { CONFIDENCE_ALTERNATIVES } else { 0 });
        let stops = if answer.is_some() { Vec::new() } else { options.stop };
        let transcript = Transcript::new(caller, streaming, stops, calls.is_some() && answer.is_none() && !continues);
        let writing = WriterOptions {
            top_logprobs,
            closes: options.on_limit == OnLimit::Close,
            format: answer.as_ref().map(|format| format.digest().to_owned()),
            logit_bias: options.logit_bias,
            guessed: options.guess.map(|guess| guess.values()).unwrap_or_default(),
            salt,
        };
        let grounded = answer.as_ref().and_then(Format::grounding).map(|grounding| grounding.schema.clone());
        let basis = literals.clone().map(|literals| Basis { literals, grounded });
        let reply = Reply::new(prompt.tokens, decoding, model.vocabulary.clone(), guide, transcript, basis);
        let job = Job::new(Goal::Reply(Writer::new(reply, writing).into()), cancels);
        Ok((job.showing(insets.unwrap_or_default()), resolved))
    }
}

/// The request's format, with its source and the way to refuse.
fn answer_format(input: &Input, options: &Options) -> Result<Option<Format>> {
    let Some(format) = &options.format else { return Ok(None) };
    let mut format = format.variant(options.variant(KeyOrder::Schema))?;
    if options.grounds() {
        let fault = || Error::Options("there is no text to ground in; give a source or a message from the user".into());
        let texts = given_texts(options).or_else(|| Some(vec![(None, input.last_user_text()?.to_owned())]));
        format = format.grounded(texts.ok_or_else(fault)?, options.ground, options.conventions())?;
    }
    Ok(Some(if options.allow_refusal { format.or_refusal()? } else { format }))
}

/// The texts that a request has named as its source, and those of its images.
pub(super) fn given_texts(options: &Options) -> Option<Vec<Named>> {
    let mut texts = options.source.clone().map_or_else(|| options.source_fields.clone(), |source| vec![(None, source)]);
    texts.extend(options.image_texts.iter().flatten().map(|(name, it)| (Some(name.clone()), it.text.clone())));
    Some(texts).filter(|texts| !texts.is_empty())
}

/// The texts that an answer which is not grounded may take its dates and numbers from, the likeliest first.
fn texts(input: &Input, options: &Options) -> Vec<Named> {
    let turns = match input {
        Input::Raw(text) => vec![text.as_str()],
        Input::Chat(messages) => {
            let texts =
                messages.iter().rev().flat_map(|it| [&it.content].into_iter().chain(it.images.iter().map(|it| &it.0)));
            texts.map(String::as_str).chain(options.system.as_deref()).collect()
        }
    };
    options.source.as_deref().into_iter().chain(turns).map(|text| (None, text.to_owned())).collect()
}

fn check(model: &Loaded, input: &Input, options: &Options) -> Result<()> {
    let name = &model.info.name;
    match model.purpose {
        Purpose::Generation => {}
        Purpose::Embedding => {
            return Err(Error::Options(format!("{name} is an embedding model; use embed, or a chat model")));
        }
        Purpose::Ranking => return Err(Error::Options(format!("{name} is a reranker; use rerank, or a chat model"))),
    }
    if matches!(input, Input::Chat(_)) && model.template.is_none() {
        return Err(lacks_template(name));
    }
    let fault = match input {
        _ if options.must_think() && !model.info.can_think => {
            format!("{name} cannot think; set thinking to auto or off")
        }
        _ if let Some(id) = options.logit_bias.0.keys().find(|&&id| !model.vocabulary.has(id)) => {
            format!("{name} has no token {id}; bias the ids of its own vocabulary")
        }
        _ if !options.tools.is_empty() && !model.info.can_call_tools => {
            format!("{name} cannot call tools; use a Qwen3 model")
        }
        Input::Raw(_) if options.system.is_some() => "a raw prompt has no system prompt; write it into the text".into(),
        Input::Raw(_) if options.source.is_some() => {
            "a source cannot follow a raw prompt; write it into the text".into()
        }
        Input::Raw(_) if !options.images.is_empty() => "a raw prompt cannot show images; use the chat template".into(),
        Input::Chat(messages) if messages.is_empty() => "the conversation has no messages".into(),
        _ => return Ok(()),
    };
    Err(Error::Options(fault))
}

/// Ollama builds some models' prompts in its own code, so its files need no template.
fn lacks_template(name: &str) -> Error {
    let other = match qwen_run_models::repository_of(name) {
        Some(repository) => format!("name {repository} in its place"),
        None => "use an instruction-tuned model's GGUF file from Hugging Face".into(),
    };
    Error::Model(format!("the file of {name} has no chat template; {other}, or write a raw prompt"))
}
