//! Finished sequences, kept so that a later prompt can start from their cache.

use std::collections::VecDeque;

use qwen_run_kernels::{Runner, Sequence, TokenId};

const MAX_SEQUENCES: usize = 16;
/// The cache beyond which older sequences are let go. The newest always stays: it may be a long conversation.
const MAX_BYTES: usize = 1 << 30;

/// The sequences, oldest first.
#[derive(Default)]
pub struct Prefixes(VecDeque<Sequence>);

impl Prefixes {
    pub fn iter(&self) -> impl Iterator<Item = &Sequence> {
        self.0.iter()
    }

    pub fn keep(&mut self, sequence: Sequence, runner: &Runner) {
        if sequence.is_empty() {
            return;
        }
        self.0.retain(|kept| !sequence.tokens().starts_with(kept.tokens()));
        self.0.push_back(sequence);
        let too_large = || runner.bytes_in_use() > MAX_BYTES as u64;
        while self.0.len() > MAX_SEQUENCES || (self.0.len() > 1 && too_large()) {
            self.0.pop_front();
        }
    }

    /// Lets go of everything, and says whether there was anything.
    pub fn clear(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }
}

/// The longest start of `tokens` that one of `sequences` has read, short of the last token, which must give logits.
pub fn longest<'a>(sequences: impl Iterator<Item = &'a Sequence>, tokens: &[TokenId]) -> Sequence {
    let tokens = &tokens[..tokens.len() - 1];
    let best = sequences.map(|sequence| (sequence.shared_with(tokens), sequence)).max_by_key(|(shared, _)| *shared);
    best.map_or_else(Sequence::default, |(shared, sequence)| sequence.prefix(shared))
}
