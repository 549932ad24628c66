//! One request at a time to `serve` and to llama.cpp's server: a question about an image, or texts to rank.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::extraction::cases;
use crate::results::OURS;
use crate::server::Server;
use crate::stats::{median, spread};

const CONTEXT: usize = 4096;
const QUERY: &str = "Which of these records show a payment that was made in the spring, and who made it?";

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file: a reranker, unless there is an image
    model: PathBuf,
    /// The page to ask about
    #[arg(long, requires = "mmproj")]
    image: Option<PathBuf>,
    /// The model's vision tower
    #[arg(long)]
    mmproj: Option<PathBuf>,
    /// How many texts are ranked
    #[arg(long, default_value_t = 20)]
    texts: usize,
    /// The sentences in each
    #[arg(long, default_value_t = 3)]
    sentences: usize,
    /// CPU threads, for both servers
    #[arg(long, default_value_t = 2)]
    threads: usize,
    /// Rounds, in each of which both servers are started anew and take a turn
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The qwen-run command
    #[arg(long, value_name = "PROGRAM", default_value = "qwen-run")]
    qwen_run: String,
    /// llama.cpp's server with its own arguments
    #[arg(long, value_name = "PROGRAM [ARGUMENTS]", default_value = "llama-server -fa on")]
    llama_server: String,
}

pub fn run(args: &Args) -> Result<()> {
    let tower = args.mmproj.as_ref().map(|path| format!("--mmproj {}", path.display()));
    let ours = format!("{} {}", args.qwen_run, tower.as_deref().unwrap_or(""));
    let peer = format!("{} {}", args.llama_server, tower.as_deref().unwrap_or("--rerank"));
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..args.runs {
        times[0].push(seconds(OURS, Server::ours(&ours, &args.model, args.threads, 4)?, args)?);
        times[1].push(seconds("llama-server", Server::llama_cpp(&peer, &args.model, args.threads, CONTEXT)?, args)?);
    }
    let [ours, theirs] = times.each_ref().map(|it| format!("{:.2} s ± {:.0}%", median(it), 100.0 * spread(it)));
    println!("Median: {ours} against {theirs}, which is {:.2} times as fast", median(&times[1]) / median(&times[0]));
    Ok(())
}

/// The server has read a text first, but none that the request has. Ours loads its tower within the time.
fn seconds(name: &str, server: Server, args: &Args) -> Result<f64> {
    let model = args.model.file_stem().map(|stem| stem.to_string_lossy());
    let chat =
        |content: Value| json!({"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 1});
    let rank = |query: &str, texts: &[String]| json!({"model": model, "query": query, "documents": texts});
    let (path, warming, timed) = if let Some(image) = &args.image {
        let url = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(std::fs::read(image)?));
        let parts =
            json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is the total?"}]);
        ("/v1/chat/completions", chat("Hello".into()), chat(parts))
    } else {
        let cases = cases::all();
        let mut sentences = cases.iter().map(|case| case.text.as_str()).cycle();
        let text = |number| format!("{number}. {}", Vec::from_iter(sentences.by_ref().take(args.sentences)).join(" "));
        ("/v1/rerank", rank("Hello", &["Hello".into()]), rank(QUERY, &Vec::from_iter((1..=args.texts).map(text))))
    };
    server.post(path, warming)?;
    let start = Instant::now();
    let (reply, seconds) = (server.post(path, timed)?, start.elapsed().as_secs_f64());
    println!("{name}: {} tokens in {seconds:.2} s", reply["usage"]["prompt_tokens"]);
    Ok(seconds)
}
