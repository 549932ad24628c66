//! Classifies texts from several threads, which share the engine's steps: `cargo run --release --example threads -- [MODEL]`.

use qwen_run::{Engine, Format, Think};

fn main() -> qwen_run::Result<()> {
    let engine = Engine::load(std::env::args().nth(1).unwrap_or("qwen3:1.7b".into()))?;
    let moods = Format::choice(["positive", "negative"])?;
    let reviews = ["I love this umbrella.", "It broke on the first day.", "とても使いやすいです。"];

    let callers = reviews.map(|review| {
        let question = format!("Review: {review}\nIs the review positive or negative?");
        let request = engine.ask(question).format(moods.clone()).think(Think::Off).temperature(0.0);
        std::thread::spawn(move || request.run())
    });
    for (review, caller) in reviews.into_iter().zip(callers) {
        println!("{}\t{review}", caller.join().expect("a caller panicked")?.content);
    }
    Ok(())
}
