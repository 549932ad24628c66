//! Checks a request against its model and makes a job of it. Whatever can be refused is refused here.

use std::sync::mpsc::Sender;

use qwen_run_models::Prompt;

use crate::engine::Loaded;
use crate::generate::{Guide, Job, Limits, Order, Phase, Transcript, Update};
use crate::outcome::Formats;
use crate::prompt::Input;
use crate::request::tool;
use crate::{Cancel, Error, Options, Result, Sampling, Think};

/// The most tokens that thinking must leave to the answer.
const ANSWER_RESERVE: usize = 1024;
/// A text is refused unread beyond this many bytes for each token of the context, which is ten times a usual text's.
const MAX_BYTES_A_TOKEN: usize = 32;
/// Shorter texts are always read, so that a refusal can give their length in tokens.
const ALWAYS_READ_BYTES: usize = 2 << 20;

/// A request that is fit to run.
pub struct Prepared {
    pub prompt: Prompt,
    pub options: Options,
    pub sampling: Sampling,
    pub formats: Formats,
    pub warnings: Vec<String>,
    guide: Guide,
}

impl Prepared {
    pub fn new(model: &Loaded, input: &Input, options: &Options) -> Result<Self> {
        let raw = matches!(input, Input::Raw(_));
        check(model, input, options)?;
        let mut warnings = options.warnings();
        if options.system.is_some() && input.has_system_prompt() {
            warnings.push("the conversation's own system message replaces the system prompt option".into());
        }
        let options = options.clone().or_defaults(&model.defaults);
        options.check()?;
        let context = options.context.map_or(model.info.context, |context| context.min(model.info.context));
        if input.bytes() > ALWAYS_READ_BYTES.max(context * MAX_BYTES_A_TOKEN) {
            let message = format!(
                "the prompt has {} bytes, far beyond the context of {context} tokens; shorten it",
                input.bytes()
            );
            return Err(Error::Options(message));
        }

        let think = if options.leaves_no_thought() { Think::Off } else { options.think };
        let (prompt, phase) = model.prompter.render(input, &options, think)?;
        let room = match prompt.tokens.len() {
            0 => return Err(Error::Options("the prompt is empty".into())),
            tokens if tokens >= context => return Err(Error::PromptTooLong { tokens, context }),
            tokens => context - tokens,
        };
        let thinking = phase != Phase::Answer;
        let markers = if thinking { 1 + model.vocabulary.thought_ending.len() } else { 0 };
        let total = options.max_tokens.unwrap_or(usize::MAX).min(room.saturating_sub(markers).max(1));
        let in_time = total - total.div_ceil(2).min(ANSWER_RESERVE);
        let limits = Limits {
            thinking: options.think_budget.unwrap_or(usize::MAX).min(in_time),
            thinking_and_answer: total,
            room,
        };

        let answer = match &options.format {
            Some(format) if options.allow_refusal => Some(format.or_refusal()?),
            format => format.clone(),
        };
        let calls = tool::calls(&options)?;
        let formats = Formats { answer, calls: calls.as_ref().map(|calls| calls.format.clone()) };
        let masked = formats.answer.as_ref().filter(|_| options.mask);
        let guide = Guide::new(model.vocabulary.clone(), phase, masked, calls, limits, raw)?;
        let sampling = Sampling::new(&options, thinking)?;
        Ok(Self { prompt, warnings, options, sampling, formats, guide })
    }

    /// The job, and what its caller needs to judge the reply.
    pub fn into_job(
        self,
        model: &Loaded,
        caller: Sender<Update>,
        streaming: bool,
        cancels: Vec<Cancel>,
    ) -> (Job, Terms) {
        let Self { prompt, options, sampling, formats, warnings, guide } = self;
        let Options { logprobs, shortcuts, on_limit, stop, .. } = options;
        let stops = if formats.answer.is_some() { Vec::new() } else { stop };
        let transcript = Transcript::new(caller, streaming, stops, formats.calls.is_some() && formats.answer.is_none());
        let format = formats.answer.as_ref().map(|format| format.digest().to_owned());
        let order = Order { prompt: prompt.tokens, sampling, logprobs, shortcuts, on_limit, format, cancels };
        let job = Job::new(order, model.vocabulary.clone(), guide, transcript);
        (job, Terms { sampling, formats, warnings, logprobs: logprobs.is_some() })
    }
}

/// The terms on which a job runs.
pub struct Terms {
    pub sampling: Sampling,
    pub formats: Formats,
    pub warnings: Vec<String>,
    pub logprobs: bool,
}

fn check(model: &Loaded, input: &Input, options: &Options) -> Result<()> {
    let name = &model.info.name;
    let fault = match input {
        _ if options.think == Think::On && !model.info.can_think => {
            format!("{name} cannot think; set thinking to auto or off")
        }
        _ if !options.tools.is_empty() && !model.info.can_call_tools => {
            format!("{name} cannot call tools; use a Qwen3 model")
        }
        Input::Raw(_) if options.system.is_some() => "a raw prompt has no system prompt; write it into the text".into(),
        Input::Chat(messages) if messages.is_empty() => "the conversation has no messages".into(),
        _ => return Ok(()),
    };
    Err(Error::Options(fault))
}
