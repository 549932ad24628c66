//! A conversation on a terminal.

use std::path::PathBuf;

use anyhow::Result;
use qwen_run_core::{Engine, Finish, Image, Message, Options, Role, Think};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use crate::command::exit::ExitCode;
use crate::command::{interrupt, reply, terminal};

const HELP: &str = "\
/clear       forget the conversation
/image FILE  show an image with the next message
/think WHEN  whether the model thinks first: auto, on, off or when-unsure
/bye         leave, as Ctrl-D does
Ctrl-C stops an answer. End a line with \\ to go on with another.
";

/// Chats until the user leaves. Each turn begins with the one before, so earlier turns come from the cache.
pub fn run(engine: &Engine, mut options: Options) -> Result<ExitCode> {
    let config = Config::builder().auto_add_history(true).history_ignore_space(true).behavior(Behavior::PreferTerm);
    let mut editor = DefaultEditor::with_config(config.build())?;
    let mut history = history_file();
    // There is none on the first run.
    let _ = history.as_ref().map(|file| editor.load_history(file));
    terminal::note("Type /help for commands, Ctrl-D to leave.");

    let mut messages = Vec::new();
    while let Some(text) = read_message(&mut editor)? {
        if let Some(Err(error)) = history.as_ref().map(|file| editor.append_history(file)) {
            terminal::warning(format_args!("the line history will not be saved: {error}"));
            history = None;
        }
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["/bye" | "/exit" | "/quit"] => break,
            ["/clear"] => {
                messages.clear();
                options.images.clear();
                terminal::note("The conversation is forgotten.");
            }
            ["/image", _, ..] => match Image::read(text.trim()["/image".len()..].trim().trim_matches(['"', '\''])) {
                Ok(image) => options.images.push(image),
                Err(error) => terminal::error(&error),
            },
            ["/think", "auto"] => options.think = Think::Auto,
            ["/think", "on"] => options.think = Think::On,
            ["/think", "off"] => options.think = Think::Off,
            ["/think", "when-unsure"] => options.think = Think::WhenUnsure,
            ["/think", ..] => terminal::to_stderr(HELP),
            [word] if word.rfind('/') == Some(0) => terminal::to_stderr(HELP),
            _ => take_turn(engine, &mut options, &mut messages, text)?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Adds `text`, with the images that wait, and its answer to `messages`. A turn that is refused, or stopped before its answer, is left out.
fn take_turn(engine: &Engine, options: &mut Options, messages: &mut Vec<Message>, text: String) -> Result<()> {
    let question = options.images.drain(..).fold(Message::new(Role::User, text), Message::image);
    let request = engine.chat(messages.iter().chain([&question]).cloned()).options(options.clone());
    match interrupt::cancellable(|cancel| reply::stream(&request.cancel_on(cancel))) {
        Ok(answer) => {
            reply::summarize(&answer, options);
            if answer.finish != Finish::Cancelled || !answer.content.is_empty() {
                messages.extend([question, Message::new(Role::Assistant, answer.content)]);
            }
        }
        Err(error) => match error.downcast_ref() {
            Some(qwen_run_core::Error::PromptTooLong { .. }) => terminal::error(format_args!("{error}, or /clear")),
            Some(cause) if cause.is_input() => terminal::error(&error),
            _ => return Err(error),
        },
    }
    terminal::to_stderr("\n");
    Ok(())
}

/// The next message, which is empty after Ctrl-C and `None` after Ctrl-D.
fn read_message(editor: &mut DefaultEditor) -> Result<Option<String>> {
    let mut text = String::new();
    loop {
        match editor.readline(if text.is_empty() { ">>> " } else { "... " }) {
            Ok(line) => match line.strip_suffix('\\') {
                Some(start) => text.extend([start, "\n"]),
                None => return Ok(Some(text + &line)),
            },
            Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
}

fn history_file() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".qwen-run_history"))
}
