//! Where a job keeps the state of recurrent layers, so that later jobs can start from it.
//!
//! Such state cannot be cut, so the places must be chosen before the prompt is read. Other jobs show where they part
//! from this one. For a prompt that is the first of its kind, the end of its instruction can only be guessed.

use super::job::Job;

/// The most memory for the guesses of one job.
pub const MAX_GUESS_BYTES: u64 = 192 << 20;
/// The least distance between guesses.
const GUESS_STRIDE: usize = 64;

/// Up to `count` lengths at which the instruction in a job's prompt may end: before the last turn, and at even steps.
pub fn guesses(job: &Job, count: usize) -> Vec<usize> {
    let (end, last_turn) = (job.lasting_prompt(), job.last_turn());
    let turn = (last_turn >= GUESS_STRIDE && count > 0).then_some(last_turn);
    let stride = end.div_ceil(count - turn.iter().len() + 1).max(GUESS_STRIDE);
    (stride..end).step_by(stride).chain(turn).collect()
}
