//! The choices in dividing work that depend on the card. They change the speed, and the results only by rounding.

use crate::tune::{Knob, Settings, Workload};

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// How many chunks of weights ahead a warp asks the L2 cache for.
    pub prefetch_chunks: usize,
    /// How much of the next product's weights a decoding step asks for early, so that memory stays busy between kernels.
    pub upcoming_kib: usize,
    /// Smaller blocks cost more to start than they gain in balance.
    pub min_block_warps: usize,
    /// How many times over the blocks of a product may fill the card.
    pub waves: usize,
    /// Whether a narrow product may divide its columns among blocks, as 0 or 1.
    pub split_products: usize,
    /// Whether a kernel starts before the one ahead of it ends, where the card can do that, as 0 or 1.
    pub dependent_launch: usize,
    /// The most rows whose experts are routed, chosen and grouped in one launch. One block then takes them in turn.
    pub fused_routing_rows: usize,
    /// The fewest positions worth a block of attention, in whole blocks of the cache.
    pub min_span: usize,
    /// The warps a multiprocessor from which whole rows fill the card, so that a prompt's columns need no dividing.
    pub staged_warps: usize,
    /// The warps a multiprocessor from which such a product takes blocks of eight.
    pub large_block_warps: usize,
    /// Whether a prompt's attention stages keys and values in shared memory, as 0 or 1.
    pub staged_attention: usize,
    /// Whether several blocks share each head of a prompt's delta net, where multiprocessors would be idle, as 0 or 1.
    pub sliced_recurrence: usize,
}

impl Tuning {
    pub const DEFAULT: Self = Self {
        prefetch_chunks: 2,
        upcoming_kib: 2048,
        min_block_warps: 4,
        waves: 1,
        split_products: 1,
        dependent_launch: 1,
        fused_routing_rows: 2,
        min_span: 256,
        staged_warps: 3,
        large_block_warps: 7,
        staged_attention: 1,
        sliced_recurrence: 1,
    };

    /// Each knob, and where its value is.
    fn fields(&mut self) -> Vec<(Knob, &mut usize)> {
        use Workload::{Batch, Decode, Deep, Prompt};
        vec![
            Knob::of("prefetch_chunks", &[1, 2, 4, 8], &[Decode, Batch], &mut self.prefetch_chunks),
            Knob::of("upcoming_kib", &[0, 512, 2048, 8192], &[Decode, Batch], &mut self.upcoming_kib),
            Knob::of("waves", &[1, 2, 4], &[Decode, Batch], &mut self.waves),
            Knob::of("min_block_warps", &[2, 4, 8], &[Decode, Batch], &mut self.min_block_warps),
            Knob::of("split_products", &[0, 1], &[Decode, Batch], &mut self.split_products),
            Knob::of("dependent_launch", &[0, 1], &[Decode, Batch], &mut self.dependent_launch),
            Knob::of("fused_routing_rows", &[0, 2, 8], &[Decode, Batch], &mut self.fused_routing_rows),
            Knob::of("min_span", &[64, 128, 256, 512], &[Deep], &mut self.min_span),
            Knob::of("staged_warps", &[1, 3, 6, 12], &[Prompt], &mut self.staged_warps),
            Knob::of("large_block_warps", &[4, 7, 14], &[Prompt], &mut self.large_block_warps),
            Knob::of("staged_attention", &[0, 1], &[Prompt], &mut self.staged_attention),
            Knob::of("sliced_recurrence", &[0, 1], &[Prompt], &mut self.sliced_recurrence),
        ]
    }

    pub fn knobs() -> Vec<Knob> {
        { Self::DEFAULT }.fields().into_iter().map(|(knob, _)| knob).collect()
    }

    pub fn with(settings: &Settings) -> Self {
        let mut tuning = Self::DEFAULT;
        settings.apply(tuning.fields());
        tuning
    }
}
