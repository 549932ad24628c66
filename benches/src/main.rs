//! Compares qwen-run with its peers and with the machine's limits.

mod chart;
mod clients;
mod compare;
mod extraction;
mod latency;
mod learning;
mod masks;
mod ollama;
mod planted;
mod process;
mod results;
mod server;
mod stats;
mod table;
mod throughput;

use clap::Parser;

/// Benchmarks of qwen-run.
#[derive(Parser)]
enum Command {
    /// Run qwen-run and its peers on the same files, and write JSON, a table and a chart
    Compare(Box<compare::Args>),
    /// Count the valid answers a minute that several clients at once get from `serve` and from llama.cpp's server
    Clients(clients::Args),
    /// Time the first token about an image, or the ranking of texts, in `serve` and in llama.cpp's server
    Latency(latency::Args),
    /// Measure by cross-validation what learning from labels is worth
    Learning(learning::Args),
    /// Count the payments that are found of those planted in a long text
    Planted(planted::Args),
    /// Time the compiling of schemas and their masks
    Masks(masks::Args),
    /// One engine's turn in a comparison
    #[command(hide = true)]
    Worker { task: String },
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Compare(args) => compare::run(&args),
        Command::Clients(args) => clients::run(&args),
        Command::Latency(args) => latency::run(&args),
        Command::Learning(args) => learning::run(&args),
        Command::Planted(args) => planted::run(&args),
        Command::Masks(args) => masks::run(&args),
        Command::Worker { task } => throughput::worker::run(&task),
    }
}
