//! `qwen-run [OPTIONS] [PROMPT]`: one prompt, one reply.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use qwen_run::{Finish, Options};

use crate::exit::{self, BadInput};
use crate::flags::{self, DraftFlag, ModelFlags, ReplyFlags};
use crate::{chat, explain, input, interrupt, reply, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// What to ask. Piped input is the prompt, or follows it. With neither, a chat begins
    pub prompt: Option<String>,
    /// Print one JSON object in place of the stream
    #[arg(long)]
    report: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    draft: DraftFlag,
    #[command(flatten)]
    reply: ReplyFlags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.reply.options()?;
    let explaining = args.reply.outcome.explain;
    if options.logprobs.is_some() && !args.report && !explaining {
        terminal::warning("log probabilities appear only in the report; add --report");
    }
    let is_one_reply = args.report || args.reply.raw || explaining || options.source.is_some();
    let chatting = args.prompt.is_none() && io::stdin().is_terminal() && !is_one_reply;
    let prompt = if chatting { None } else { Some(Prompt::read(args.prompt, args.reply.raw, &options)?) };
    interrupt::install()?;
    let engine = args.draft.apply(args.model.builder()).load()?;
    flags::announce(&engine);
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
    fn read(argument: Option<String>, raw: bool, options: &Options) -> Result<Self> {
        let stdin = io::stdin();
        let piped = if stdin.is_terminal() { String::new() } else { input::read_all(stdin, "the piped input")? };
        let parts = argument.into_iter().chain([input::with_plain_line_ends(&piped)]);
        let parts: Vec<String> = parts.filter(|part| !part.is_empty()).collect();
        if parts.iter().chain(&options.source).all(|part| !raw && part.trim().is_empty()) {
            return Err(BadInput("there is no prompt; give one as an argument, or pipe one in".into()).into());
        }
        Ok(Self { text: parts.join("\n\n"), piped })
    }
}
