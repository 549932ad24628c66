//! Takes only the requests that a limit on the process's data or address space leaves room for.
//!
//! Weights and the KV cache are refused with an error. But an ordinary allocation that fails would end the process, and
//! each request that is taken has a thread, whose whole stack counts against such a limit.

use qwen_run_kernels::memory::below_process_limits;

use super::Shared;
use super::api_error::{ApiError, OUT_OF_MEMORY, Result};

/// For a request that is alone.
const LEAST: u64 = 32 << 20;
/// Beside others, whose KV cache must still be able to grow.
const SHARED: u64 = 96 << 20;
/// Of a request's thread.
const STACK: u64 = 2 << 20;
/// For the largest tokenizer, while a model is being loaded.
const TOKENIZER: u64 = 150 << 20;

const MESSAGE: &str = "the server is short of memory; try again shortly, or raise its limit on memory";

/// How many requests are open beside the one that asks.
fn others(server: &Shared) -> u64 {
    (server.max_queue - server.queue.available_permits()).saturating_sub(1) as u64
}

/// The memory that the threads of other requests will give back.
pub fn lent(server: &Shared) -> u64 {
    below_process_limits().map_or(0, |_| others(server) * STACK)
}

/// Whether a request may start, which has its place in the queue.
pub fn admit(server: &Shared) -> Result<()> {
    let Some(room) = below_process_limits() else { return Ok(()) };
    match others(server) {
        0 if room >= LEAST || (server.pool.relieve(None) && below_process_limits() >= Some(LEAST)) => Ok(()),
        0 => Err(server.pool.lacks(OUT_OF_MEMORY, MESSAGE)),
        // Their stacks count twice, so that waiting requests cannot take the room of the model that they wait for.
        others if room >= SHARED + others * STACK + if server.pool.is_awaited() { TOKENIZER } else { 0 } => Ok(()),
        _ => Err(ApiError::unavailable(OUT_OF_MEMORY, MESSAGE)),
    }
}

/// After the system has refused something, such as a thread: an idle model may have the memory for it.
pub fn make(server: &Shared) {
    if below_process_limits().is_some() {
        server.pool.relieve(None);
    }
}
