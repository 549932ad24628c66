//! `qwen-run [OPTIONS] [PROMPT]`: one prompt, one reply.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use qwen_run_batch::BatchError;
use qwen_run_core::{Error, Finish, Options};
use qwen_run_documents::Document;

use crate::command::exit::{self, BadInput, ExitCode};
use crate::command::flags::{self, ModelFlags, ReplyFlags};
use crate::command::{chat, explain, input, interrupt, learning, reply, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// What to ask. Piped input is the prompt, or follows it. With neither, a chat begins
    pub prompt: Option<String>,
    #[command(flatten)]
    flags: AskFlags,
}

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.env(None).hide(true).conflicts_with("name")))]
pub struct RunArgs {
    /// A GGUF file, a Hugging Face folder, owner/repo[:QUANT], a short name or a model in Ollama's store
    #[arg(value_name = "MODEL")]
    name: String,
    /// What to ask. Piped input is the prompt, or follows it. With neither, a chat begins
    #[arg(value_name = "PROMPT")]
    words: Vec<String>,
    /// Ollama's flag for timings, which are always shown
    #[arg(long, hide = true)]
    verbose: bool,
    #[command(flatten)]
    flags: AskFlags,
}

impl From<RunArgs> for Args {
    fn from(RunArgs { name, words, mut flags, .. }: RunArgs) -> Self {
        flags.model.model = name;
        Self { prompt: (!words.is_empty()).then(|| words.join(" ")), flags }
    }
}

#[derive(clap::Args)]
struct AskFlags {
    /// Print one JSON object in place of the stream
    #[arg(long)]
    report: bool,
    /// Learn from records with the fields `text` and `answer`, or from saved corrections; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "raw", help_heading = "Grounding")]
    learn: Vec<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    reply: ReplyFlags,
}

pub fn run(Args { prompt, flags: args }: Args) -> Result<ExitCode> {
    if let Some(path) = prompt.as_ref().filter(|prompt| Path::new(prompt).is_file()) {
        terminal::warning(format_args!(
            "the prompt is the name of a file, which is not read; give its text with `--source {path}` or `< {path}`, or show it with --image"
        ));
    }
    let mut options = args.reply.options(&args.reply.reader(&args.model))?;
    if !args.learn.is_empty() {
        options.prepare_to_learn()?;
    }
    let explaining = args.reply.outcome.explain;
    if options.logprobs.is_some() && !args.report && !explaining {
        terminal::warning("log probabilities appear only in the report; add --report");
    }
    let is_one_reply = args.report
        || args.reply.raw
        || explaining
        || options.source.is_some()
        || !options.images.is_empty() && options.format.is_some();
    let chatting = prompt.is_none() && io::stdin().is_terminal() && !is_one_reply;
    let argument = prompt.clone();
    let prompt = if chatting { None } else { Some(Prompt::read(prompt, &args.reply, &options)?) };
    interrupt::install()?;
    let engine = args.model.builder().load()?;
    flags::announce(&engine);
    if !args.learn.is_empty() {
        // The argument is an instruction if the text comes apart from it, and otherwise the text itself.
        let has_text = options.source.is_some()
            || !options.images.is_empty()
            || prompt.as_ref().is_some_and(|it| !it.piped.trim().is_empty());
        let request = engine.ask(argument.filter(|_| has_text).unwrap_or_default()).options(options.clone());
        let learn =
            |cancel: &_| qwen_run_batch::learn_from(&request.cancel_on(cancel), &args.learn, learning::listener());
        options.learned = match interrupt::cancellable(learn) {
            Err(BatchError::Engine(Error::Cancelled)) => return Ok(exit::INTERRUPTED.into()),
            learned => Some(learned?),
        };
    }
    let Some(prompt) = prompt else { return chat::run(&engine, options) };

    let request = if args.reply.raw { engine.raw(prompt.text) } else { engine.ask(prompt.text) };
    let mut request = request.options(options.clone());
    if options.source.is_none() && !prompt.piped.trim().is_empty() {
        request = request.ground_in(None, prompt.piped);
    }
    let answer = interrupt::cancellable(|cancel| {
        let request = request.cancel_on(cancel);
        if args.report { Ok(request.run()?) } else { reply::stream(&request) }
    })?;
    if args.report {
        writeln!(io::stdout(), "{}", terminal::printable(&serde_json::to_string(&answer)?))?;
    }
    if explaining {
        explain::draw(&answer);
    }
    reply::summarize(&answer, &options);
    Ok(match answer.finish {
        Finish::Cancelled => exit::INTERRUPTED.into(),
        _ if answer.usable => ExitCode::SUCCESS,
        _ => exit::UNUSABLE.into(),
    })
}

struct Prompt {
    /// The argument, then after a blank line what is piped in.
    text: String,
    /// What is piped in, as it was written.
    piped: String,
}

impl Prompt {
    fn read(argument: Option<String>, flags: &ReplyFlags, options: &Options) -> Result<Self> {
        let stdin = io::stdin();
        let piped =
            (!stdin.is_terminal()).then(|| Document::read_text(stdin, "the piped input", flags.reading.encoding));
        let piped = piped.transpose()?.unwrap_or_default().text;
        let parts = argument.into_iter().chain([input::with_plain_line_ends(&piped)]);
        let parts: Vec<String> = parts.filter(|part| !part.is_empty()).collect();
        if options.images.is_empty()
            && parts.iter().chain(&options.source).all(|part| !flags.raw && part.trim().is_empty())
        {
            return Err(BadInput("there is no prompt; give one as an argument, or pipe one in".into()).into());
        }
        Ok(Self { text: parts.join("\n\n"), piped })
    }
}
