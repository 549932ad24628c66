//! Shows a reply as it is written: the answer on stdout, all else on stderr.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use console::style;
use qwen_run_core::{Action, Answer, Event, Finish, Options, Request, Status, Usage};

use crate::command::evidence;
use crate::command::terminal::{self, printable};

/// Streams the reply to `request`, with its thinking dimmed.
pub fn stream(request: &Request) -> Result<Answer> {
    let mut out = io::stdout();
    let to_terminal = out.is_terminal();
    let mut thinking = false;
    for event in request.stream()? {
        let event = event?;
        if matches!(event, Event::Content(_) | Event::Retry(_) | Event::Done(_)) && std::mem::take(&mut thinking) {
            terminal::to_stderr("\n\n");
        }
        match event {
            Event::Thinking(text) => {
                thinking = true;
                terminal::to_stderr(style(printable(&text)).for_stderr().dim());
            }
            Event::Content(text) => {
                let shown = if to_terminal { printable(&text) } else { text.as_str().into() };
                out.write_all(shown.as_bytes())?;
                out.flush()?;
            }
            Event::Retry(attempt) if attempt.action == qwen_run_core::Action::Think => {
                terminal::note(format_args!("thinking it over: {}", attempt.reason));
            }
            Event::Retry(attempt) => terminal::note(format_args!("trying again: {}", attempt.reason)),
            Event::Done(answer) => {
                if !answer.content.is_empty() && !answer.content.ends_with('\n') {
                    writeln!(out)?;
                }
                evidence::show(&answer);
                return Ok(*answer);
            }
            _ => {}
        }
    }
    bail!("the reply ended without an answer")
}

/// Says how the reply ended, if not plainly, and how fast it came. The warnings of `options` have been given already.
pub fn summarize(answer: &Answer, options: &Options) {
    let Usage { prompt_tokens, cached_tokens, thinking_tokens, answer_tokens, steps, .. } = answer.usage;
    let rate =
        |tokens: usize, ms: f64| if ms >= 1.0 { format!(", {:.1}/s", tokens as f64 * 1e3 / ms) } else { String::new() };
    terminal::note(format_args!(
        "prompt: {prompt_tokens} tokens ({cached_tokens} cached){}; reply: {thinking_tokens} thinking and {answer_tokens} answer tokens in {steps} steps{}",
        rate(prompt_tokens - cached_tokens, answer.timings.prompt_ms),
        rate(thinking_tokens + answer_tokens, answer.timings.decode_ms),
    ));
    let given = options.warnings();
    answer.warnings.iter().filter(|warning| !given.contains(warning)).for_each(terminal::warning);
    answer.doubts.iter().filter(|doubt| options.accept.contains(&doubt.kind)).for_each(terminal::warning);
    if let Some(omitted) = answer.omitted.as_ref().filter(|omitted| !omitted.is_empty()) {
        terminal::note(format_args!("optional fields left out: {}", omitted.join(", ")));
    }
    match (answer.attempts.iter().flatten().last(), answer.finish) {
        (_, Finish::Cancelled) => terminal::note("cancelled"),
        (Some(attempt), _) if !answer.usable => {
            let verdict = match answer.status {
                Some(Status::NeedsHumanReview) => "the answer needs human review: ",
                Some(Status::Rejected) => "the answer was rejected: ",
                Some(Status::Refusal) => "the model refused: ",
                _ => "",
            };
            terminal::error(format_args!("{verdict}{}", attempt.reason));
        }
        (Some(attempt), Finish::Closed) if answer.filled.is_empty() => terminal::warning(&attempt.reason),
        (Some(attempt), Finish::Closed) => {
            terminal::warning(format_args!("{}: {}", attempt.reason, answer.filled.join(", ")))
        }
        (Some(attempt), _) if attempt.action == Action::Repair => {
            terminal::note(format_args!("repaired: {}", attempt.reason))
        }
        (_, Finish::Length) => terminal::warning("the answer stopped at the token limit"),
        _ => {}
    }
}
