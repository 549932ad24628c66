//! How much memory the KV cache may have, and the finished sequences that are kept in what running jobs leave of it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use qwen_run_kernels::{Runner, Sequence};

use super::salt::Salt;

/// Older prefixes are let go once the whole cache is larger than this, or than its share of the capacity. The newest
/// goes only when a job needs its memory, since it may be a long conversation.
const MAX_PREFIX_BYTES: u64 = 1 << 30;
const PREFIX_SHARE: u64 = 4;
/// Asking the system takes longer than a small model's step.
const MEASURE_EVERY: Duration = Duration::from_millis(250);

pub struct CacheMemory {
    /// The caller's limit.
    limit: u64,
    max_prefixes: usize,
    capacity: u64,
    measured: Option<Instant>,
    /// The prefix cache, oldest first.
    prefixes: VecDeque<(Salt, Sequence)>,
}

impl CacheMemory {
    pub fn new(limit: Option<u64>, max_prefixes: usize) -> Self {
        let limit = limit.unwrap_or(u64::MAX);
        Self { limit, max_prefixes, capacity: limit, measured: None, prefixes: VecDeque::new() }
    }

    /// The most bytes that the cache could have, with those that it has. Other programs change it.
    pub fn capacity(&mut self, runner: &Runner) -> u64 {
        if self.measured.is_none_or(|measured| measured.elapsed() > MEASURE_EVERY) {
            self.measure(runner);
        }
        self.capacity
    }

    pub fn measure(&mut self, runner: &Runner) -> u64 {
        // A device that cannot tell is lost, and says so in the next step.
        let room = runner.room().unwrap_or(u64::MAX);
        (self.capacity, self.measured) =
            (runner.bytes_in_use().saturating_add(room).min(self.limit), Some(Instant::now()));
        self.capacity
    }

    /// The bytes that a lone job of `tokens` may spend on what later jobs might use.
    pub fn spare(&mut self, tokens: usize, runner: &Runner) -> u64 {
        self.capacity(runner).saturating_sub(runner.state_bytes(tokens)) / (2 * PREFIX_SHARE)
    }

    /// Lets go of prefixes until the cache can grow by `bytes`. False if even that is not enough.
    pub fn make_room(&mut self, bytes: impl Fn() -> u64, runner: &Runner) -> bool {
        while bytes() > 0 && runner.bytes_in_use() + bytes() > self.capacity(runner) {
            if self.prefixes.pop_front().is_none() {
                return false;
            }
        }
        true
    }

    pub fn prefixes(&self, salt: Salt) -> impl Iterator<Item = &Sequence> {
        self.prefixes.iter().filter(move |kept| kept.0 == salt).map(|kept| &kept.1)
    }

    pub fn keep(&mut self, salt: Salt, sequence: Sequence, runner: &Runner) {
        if sequence.is_empty() {
            return;
        }
        self.prefixes.retain(|kept| kept.0 != salt || !sequence.tokens().starts_with(kept.1.tokens()));
        self.prefixes.push_back((salt, sequence));
        let budget = MAX_PREFIX_BYTES.min(self.capacity(runner) / PREFIX_SHARE);
        while self.prefixes.len() > self.max_prefixes || (self.prefixes.len() > 1 && runner.bytes_in_use() > budget) {
            self.prefixes.pop_front();
        }
    }

    /// Lets go of every prefix, and says whether there was any.
    pub fn clear(&mut self) -> bool {
        !std::mem::take(&mut self.prefixes).is_empty()
    }
}
