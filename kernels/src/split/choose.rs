//! Finds the split that puts the most on the GPUs.

use super::Split;
use crate::{BLOCK_POSITIONS, BlockKind, Device, Error, Graph, MAX_OUTPUTS, Result, StateLayout};

/// The snapshots of recurrent state that are counted with a context: its own, and those kept for later prompts.
const SNAPSHOTS: u64 = 6;

/// Several GPUs are filled to the same share of their memory, to within one part of this many.
const SHARES: usize = 64;

/// A GPU, and the bytes that may be taken on it.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    /// The GPU.
    pub device: &'a dyn Device,
    /// For weights, activations and state.
    pub bytes: u64,
}

/// What a split is to be like.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    /// The layers on all GPUs together, if that is not to be chosen.
    pub gpu_layers: Option<usize>,
    /// See [`Split::cpu_experts`], likewise.
    pub cpu_experts: Option<usize>,
    /// The tokens whose state is to fit beside the weights.
    pub context: usize,
    /// See [`Split::visit_rows`].
    pub visit_rows: Option<usize>,
}

impl Split {
    /// Moves experts to the CPU, and then whole layers, until the rest fits on `gpus`. There is at least one.
    pub fn choose(graph: &Graph, gpus: &[Room<'_>], wishes: Wishes) -> Result<Self> {
        graph.validate()?;
        let layers = graph.layers.len();
        let most_experts = graph.layers.iter().rposition(|layer| layer.experts().is_some()).map_or(0, |last| last + 1);
        let range = |wish: Option<usize>, most: usize| wish.map_or(0..=most, |it| it..=it);
        let on_cpu = range(wishes.gpu_layers.map(|it| layers.saturating_sub(it)), layers.saturating_sub(1));
        let experts = range(wishes.cpu_experts.map(|it| it.min(most_experts)), most_experts);
        let first = experts.clone().map(|experts| (*on_cpu.start(), experts));
        let steps: Vec<_> = first.chain(on_cpu.clone().skip(1).map(|layers| (layers, *experts.end()))).collect();

        let fill = |&(cpu_layers, cpu_experts): &(usize, usize), share: usize| {
            let split =
                Self { cpu_layers, cpu_experts, gpu_layers: vec![0; gpus.len()], visit_rows: wishes.visit_rows };
            split.filled(graph, gpus, wishes.context, share)
        };
        // Each step frees memory, but for the first, which may add the room for visitors.
        let fits = |step: &(usize, usize)| fill(step, SHARES).is_ok();
        let index = if fits(&steps[0]) { 0 } else { 1 + steps[1..].partition_point(|step| !fits(step)) };
        let step = &steps[index.min(steps.len() - 1)];
        let shares: Vec<_> = (if gpus.len() == 1 { SHARES } else { 1 }..SHARES).collect();
        let least = shares.get(shares.partition_point(|&share| fill(step, share).is_err()));
        fill(step, least.copied().unwrap_or(SHARES))
    }

    /// Gives each GPU from the last to the second what fits in a share of its room, and the first one the rest.
    fn filled(mut self, graph: &Graph, gpus: &[Room<'_>], context: usize, share: usize) -> Result<Self> {
        self.gpu_layers[0] = graph.layers.len() - self.cpu_layers;
        for (gpu, room) in gpus.iter().enumerate().rev() {
            let available = room.bytes / SHARES as u64 * share as u64 + room.bytes % SHARES as u64;
            let taking = |count: usize| {
                let mut split = self.clone();
                split.gpu_layers[0] -= count;
                split.gpu_layers[gpu] += count;
                split
            };
            let counts: Vec<_> = (1..=if gpu == 0 { 0 } else { self.gpu_layers[0] }).collect();
            let needs = |split: &Self| split.needs(graph, gpu, room.device, context);
            self = taking(counts.partition_point(|&count| needs(&taking(count)).is_ok_and(|it| it <= available)));
            let needed = needs(&self)?;
            if needed > available {
                return Err(Error::OutOfMemory { device: room.device.info().id, needed, available });
            }
        }
        Ok(self)
    }

    /// The bytes that the GPU with this index takes, with the state of `context` tokens.
    pub fn needs(&self, graph: &Graph, gpu: usize, device: &dyn Device, context: usize) -> Result<u64> {
        let (share, guests) = (self.share(graph, Some(gpu)), if gpu == 0 { self.guests(graph) } else { Vec::new() });
        let [kv, snapshot, input] = BlockKind::ALL.map(|kind| StateLayout::new(&share).block_bytes(kind) as u64);
        let recurrent = if context == 0 { 0 } else { SNAPSHOTS * snapshot + MAX_OUTPUTS as u64 * input };
        let loaded = guests.iter().chain([&share]).map(|graph| device.needs(graph)).sum::<Result<u64>>()?;
        Ok(loaded + context.div_ceil(BLOCK_POSITIONS) as u64 * kv + recurrent)
    }
}
