//! `qwen-run [OPTIONS] [PROMPT]`: one prompt, one reply.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use qwen_run::Finish;

use crate::exit::{self, BadInput};
use crate::flags::{self, ModelFlags, ReplyFlags};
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
    reply: ReplyFlags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.reply.options()?;
    let explaining = args.reply.outcome.explain;
    if args.reply.logprobs.is_some() && !args.report && !explaining {
        terminal::warning("log probabilities appear only in the report; add --report");
    }
    let chatting = args.prompt.is_none() && io::stdin().is_terminal() && !args.report && !args.reply.raw && !explaining;
    let prompt = if chatting { None } else { Some(read_prompt(args.prompt, args.reply.raw)?) };
    interrupt::install()?;
    let engine = args.model.builder().load()?;
    flags::announce(&engine);
    let Some(prompt) = prompt else { return chat::run(&engine, options) };

    let request = if args.reply.raw { engine.raw(prompt) } else { engine.ask(prompt) }.options(options.clone());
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

/// The argument, then after a blank line what is piped in.
fn read_prompt(argument: Option<String>, raw: bool) -> Result<String> {
    let stdin = io::stdin();
    let piped = if stdin.is_terminal() { String::new() } else { input::read_all(stdin, "the piped input")? };
    let parts: Vec<String> = argument.into_iter().chain([piped]).filter(|part| !part.is_empty()).collect();
    if parts.iter().all(|part| !raw && part.trim().is_empty()) {
        return Err(BadInput("there is no prompt; give one as an argument, or pipe one in".into()).into());
    }
    Ok(parts.join("\n\n"))
}
