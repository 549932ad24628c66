//! A model on several devices: some layers on the CPU, and the rest on one GPU after another.
//!
//! [`Split::choose`] decides where each layer goes, and [`Pipeline::load`] puts it there.

mod choose;
mod guest;
mod pipeline;
mod race;
mod slice;
#[cfg(test)]
pub(crate) mod tests;

pub use self::choose::{Room, Wishes};
pub use self::pipeline::Pipeline;
pub use self::race::Race;
use self::slice::{Ends, slice};
use crate::{Graph, Layer};

/// Where the layers of a graph are. The last GPU has the head, and the CPU has the embedding if it has any layer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Split {
    /// How many of the first layers run wholly on the CPU.
    pub cpu_layers: usize,
    /// How many of the first layers keep their experts on the CPU.
    pub cpu_experts: usize,
    /// How many of the other layers each GPU takes, in order. There is at least one GPU.
    pub gpu_layers: Vec<usize>,
    /// From so many rows on, the feed-forward networks that the CPU holds *visit* the first GPU: each is sent there,
    /// runs, and makes way for the next.
    pub visit_rows: Option<usize>,
}

/// Where half a layer is: on the GPU with this index, or else on the CPU.
type Home = Option<usize>;

impl Split {
    /// Every half of every layer, in order.
    fn halves(&self, graph: &Graph) -> Vec<(Home, Layer)> {
        let gpus = self.gpu_layers.iter().enumerate().flat_map(|(gpu, &count)| std::iter::repeat_n(Some(gpu), count));
        let homes = std::iter::repeat_n(None, self.cpu_layers).chain(gpus);
        let halves = homes.zip(&graph.layers).enumerate().flat_map(|(index, (home, layer))| {
            let stays = index < self.cpu_experts && layer.experts().is_some();
            let [mixer, ffn] = layer.halves();
            [mixer.map(|half| (home, half)), ffn.map(|half| (home.filter(|_| !stays), half))]
        });
        halves.flatten().collect()
    }

    /// Whether the CPU has any part of the graph.
    pub fn uses_cpu(&self, graph: &Graph) -> bool {
        self.halves(graph).iter().any(|(home, _)| home.is_none())
    }

    /// The part of the graph that is at `home`.
    fn share(&self, graph: &Graph, home: Home) -> Graph {
        let first = if self.uses_cpu(graph) { None } else { Some(0) };
        let ends = Ends { embedding: home == first, head: home == Some(self.gpu_layers.len() - 1) };
        slice(graph, self.halves(graph).into_iter().filter(|half| half.0 == home).map(|half| half.1), ends)
    }

    /// The bytes of the weights that the CPU holds.
    pub fn cpu_bytes(&self, graph: &Graph) -> u64 {
        if self.uses_cpu(graph) { self.share(graph, None).weight_bytes() } else { 0 }
    }

    /// The weight bytes that a decoded token reads on each GPU, and then on the CPU if it has a share.
    pub fn step_bytes(&self, graph: &Graph) -> Vec<u64> {
        let homes = (0..self.gpu_layers.len()).map(Some).chain(self.uses_cpu(graph).then_some(None));
        homes.map(|home| self.share(graph, home).step_bytes()).collect()
    }

    /// A graph for each network that visits, in order.
    fn visitors(&self, graph: &Graph) -> Vec<Graph> {
        let visits = |(home, half): &(Home, Layer)| self.visit_rows.is_some() && home.is_none() && half.ffn.is_some();
        self.halves(graph).into_iter().filter(visits).map(|(_, half)| slice(graph, [half], Ends::NEITHER)).collect()
    }

    /// The first visitor of each shape. The GPU keeps room for these, which the others of that shape take in turn.
    fn guests(&self, graph: &Graph) -> Vec<Graph> {
        let mut guests: Vec<Graph> = Vec::new();
        for visitor in self.visitors(graph) {
            if !guests.iter().any(|guest| have_one_shape(guest, &visitor)) {
                guests.push(visitor);
            }
        }
        guests
    }
}

fn have_one_shape(a: &Graph, b: &Graph) -> bool {
    let shapes = |graph: &Graph| graph.matrices.iter().map(|it| (it.kind, it.rows, it.cols)).collect::<Vec<_>>();
    a.layers == b.layers && shapes(a) == shapes(b)
}
