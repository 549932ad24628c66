//! Several clients at once, who send the same requests to `serve` and to llama.cpp's server.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use qwen_run::Schema;
use serde_json::{Value, json};

use crate::extraction::{ANSWER_TOKENS, INSTRUCTION, SYSTEM, cases};
use crate::results::OURS;
use crate::server::Server;
use crate::stats::median;

/// For each client, in llama.cpp's server.
const CONTEXT: usize = 512;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file
    model: PathBuf,
    /// How many clients call at once
    #[arg(long, default_value_t = 8)]
    clients: usize,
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
    #[arg(long, value_name = "PROGRAM [ARGUMENTS]", default_value = "llama-server -fa on --spec-default")]
    llama_server: String,
}

pub fn run(args: &Args) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..args.runs {
        let server = Server::ours(&args.qwen_run, &args.model, args.threads, args.clients)?;
        ours.push(valid_a_minute(OURS, &server.url, args)?);
        drop(server);

        let command = format!("{} --parallel {}", args.llama_server, args.clients);
        let peer = Server::llama_cpp(&command, &args.model, args.threads, CONTEXT * args.clients)?;
        theirs.push(valid_a_minute("llama-server", &peer.url, args)?);
    }
    let (ours, theirs) = (median(&ours), median(&theirs));
    println!(
        "Median valid answers a minute: {ours:.1} against {theirs:.1}, which is {:.2} times as many",
        ours / theirs
    );
    Ok(())
}

/// Has the clients work through the extraction suite's sentences, after one request that warms the server.
fn valid_a_minute(name: &str, url: &str, args: &Args) -> Result<f64> {
    let (cases, schema, next) = (cases::all(), Schema::new(cases::schema())?, AtomicUsize::new(0));
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let ask = |text: &str| -> Result<Option<Value>> {
        let body = json!({
            "model": args.model.file_stem().map(|stem| stem.to_string_lossy()),
            "messages": [{"role": "system", "content": format!("{SYSTEM} {INSTRUCTION}")}, {"role": "user", "content": text}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "payment", "schema": cases::schema()}},
            "chat_template_kwargs": {"enable_thinking": false},
            "temperature": 0,
            "max_tokens": ANSWER_TOKENS,
        });
        let reply: Value = agent.post(format!("{url}/v1/chat/completions")).send_json(body)?.body_mut().read_json()?;
        Ok(reply["choices"][0]["message"]["content"].as_str().and_then(|content| serde_json::from_str(content).ok()))
    };
    let client = || -> Result<Vec<bool>> {
        let mut are_right = Vec::new();
        while let Some(case) = cases.get(next.fetch_add(1, Relaxed)) {
            are_right.extend(
                ask(&case.text)?.filter(|value| schema.validate(value).is_ok()).map(|value| value == case.expected),
            );
        }
        Ok(are_right)
    };

    ask("Nobody paid anything on January 1, 2020.")?;
    let start = Instant::now();
    let valid = thread::scope(|scope| {
        let clients: Vec<_> = (0..args.clients).map(|_| scope.spawn(client)).collect();
        clients
            .into_iter()
            .map(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?
    .concat();
    let (seconds, right) = (start.elapsed().as_secs_f64(), valid.iter().filter(|&&is_right| is_right).count());
    println!("{name}: {} of {} valid and {right} right, in {seconds:.1} s", valid.len(), cases.len());
    Ok(60.0 * valid.len() as f64 / seconds)
}
