//! `bench --plan`: what a step asks of each GPU back end.

use std::io::{self, Write};

use anyhow::Result;
use qwen_run_kernels::Graph;
use qwen_run_kernels::gpu::counts::Counts;
use qwen_run_kernels::memory::Bytes;
use serde_json::json;

use crate::command::exit::ExitCode;
use crate::command::terminal;

pub fn print(model: &str, graph: &Graph, as_json: bool) -> Result<ExitCode> {
    let backends = [
        #[cfg(feature = "vulkan")]
        ("vulkan", qwen_run_kernels::vulkan::count(graph)?),
        #[cfg(feature = "cuda")]
        ("cuda", qwen_run_kernels::cuda::count(graph)?),
    ];
    let out = &mut io::stdout();
    if as_json {
        let mut report = json!({ "model": model, "layers": graph.layers.len() });
        backends.iter().for_each(|(name, counts)| report[name] = json!(counts));
        writeln!(out, "{report}")?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(out, "{}: {} layers, all on one GPU\n", terminal::printable(model), graph.layers.len())?;
    writeln!(out, "        step       rows  dispatches  heads  waits   weights read       sent   returned")?;
    for (name, counts) in backends {
        for Counts { step, rows, dispatches, head_passes, waits, bytes_read, bytes_sent, bytes_returned } in counts {
            let [read, sent, back] =
                [bytes_read, bytes_sent as u64, bytes_returned as u64].map(|it| Bytes::at_least(it).to_string());
            writeln!(
                out,
                "{name:<8}{step:<10}{rows:>5}{dispatches:>12}{head_passes:>7}{waits:>7}{read:>15}{sent:>11}{back:>11}"
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
