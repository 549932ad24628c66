//! Streams a reply: `cargo run --release --example stream -- [MODEL]`.

use std::io::Write;

use qwen_run::{Engine, Event};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::load(std::env::args().nth(1).unwrap_or("qwen3:1.7b".into()))?;
    // Dropping the stream, as by leaving this loop early, cancels the request.
    for event in engine.ask("Why is the sky blue?").think_budget(256).max_tokens(400).stream()? {
        match event? {
            Event::Thinking(text) => eprint!("{text}"),
            Event::Content(text) => print!("{text}"),
            Event::Done(answer) => println!("\n[{:?} after {} tokens]", answer.finish, answer.usage.answer_tokens),
            _ => {}
        }
        std::io::stdout().flush()?;
    }
    Ok(())
}
