//! Prompt and decode speed, latency and memory, beside the peers.

mod peers;
pub mod plan;
pub mod worker;

use std::path::Path;

use anyhow::{Context, Result};

use self::peers::{Peer, Round};
use self::worker::Library;
use crate::results::{OURS, Results};
use crate::{compare::Args, ollama::Ollama};

/// Measures every engine on `model`, taking turns, so that a noisy minute hits them all.
pub fn run(args: &Args, model: &Path, results: &mut Results) -> Result<()> {
    let mut peers = Vec::new();
    for (name, peer) in wanted(args)? {
        match peer.and_then(|peer| peer.take_model(model).map(|()| peer)) {
            Ok(peer) => peers.push((name, peer)),
            Err(reason) => results.note_absent(&name, model, &reason),
        }
    }
    let round = Round { model, device: &args.device, threads: args.threads, plan: &args.plan };
    for number in 1..=args.runs {
        peers.retain_mut(|(name, peer)| {
            eprintln!("{}, round {number}: {name}", model.display());
            let measured = peer.measure(&round);
            measured
                .map(|(version, samples)| results.add(model, name, version, samples))
                .map_err(|reason| results.note_absent(name, model, &reason))
                .is_ok()
        });
    }
    Ok(())
}

fn wanted(args: &Args) -> Result<Vec<(String, Result<Peer>)>> {
    let mut peers = vec![(OURS.to_owned(), Ok(Peer::Library(Library::QwenRun)))];
    for spec in &args.llama_bench {
        let (name, command) =
            spec.split_once('=').with_context(|| format!("{spec:?} should be NAME=PROGRAM [ARGUMENTS]"))?;
        peers.push((name.to_owned(), Ok(Peer::LlamaBench(command.split_whitespace().map(str::to_owned).collect()))));
    }
    if !args.skips("Ollama") {
        peers.push(("Ollama".into(), Ollama::open(args.ollama.as_deref(), args.threads).map(Peer::Ollama)));
    }
    peers.push(("candle".into(), Ok(Peer::Library(Library::Candle))));
    peers.retain(|(name, _)| !args.skips(name));
    Ok(peers)
}
