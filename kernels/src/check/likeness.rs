//! Graphs that each have one part of a model, in its true sizes and types but with random weights.
//!
//! A GPU picks its kernels by those sizes and types, so these graphs run the variants that the model will. The model's
//! own weights would not do: their outliers make rounding look like a fault.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{FeedForward, Graph, Layer, Matrix, MatrixId, Mixer, Result, TensorType, random};

/// The tokens of a graph that is not about the head.
const VOCAB: usize = 333;

/// The embedding and the head, or one half of a layer.
pub struct Specimen {
    pub name: String,
    layer: Option<Layer>,
}

/// The parts of `graph`, without those that have the sizes and types of an earlier one.
pub fn parts(graph: &Graph) -> Vec<Specimen> {
    let halves = graph.layers.iter().zip(0..).flat_map(|(&Layer { mixer, ffn }, index)| {
        let part = |what, layer| Specimen { name: format!("the {what} of layer {index}"), layer: Some(layer) };
        let mixer_name = if let Some(Mixer::DeltaNet(_)) = mixer { "delta net" } else { "attention" };
        let ffn_name = if let Some(FeedForward::Experts(_)) = ffn { "experts" } else { "feed-forward network" };
        let first = mixer.map(|_| part(mixer_name, Layer { mixer, ffn: None }));
        first.into_iter().chain(ffn.map(|_| part(ffn_name, Layer { mixer: None, ffn })))
    });
    let (ends, mut seen) = (Specimen { name: "the embedding and the head".into(), layer: None }, HashSet::new());
    halves.chain([ends]).filter(|part| seen.insert(part.shape(graph))).collect()
}

/// All about `graph` that decides which kernels it runs.
pub fn shapes(graph: &Graph) -> String {
    parts(graph).iter().map(|part| part.shape(graph) + "\n").collect()
}

impl Specimen {
    /// Whether rows depend on those before them.
    pub fn mixer(&self) -> Option<Mixer> {
        self.layer?.mixer
    }

    fn matrices(&self, graph: &Graph) -> Vec<MatrixId> {
        let Some(mut layer) = self.layer else { return vec![graph.embedding, graph.head.matrix] };
        layer.weights_mut().0.into_iter().map(|id| *id).collect()
    }

    fn shape(&self, graph: &Graph) -> String {
        let sizes = match (self.mixer(), self.layer.as_ref().and_then(Layer::experts)) {
            (Some(Mixer::Attention(it)), _) => {
                let rope = it.rotates.then(|| (graph.rope.pairs, graph.rope.width()));
                format!("{:?} {rope:?} {}", it.heads, it.qk_norm.is_some())
            }
            (Some(Mixer::DeltaNet(it)), _) => format!("{:?}", it.heads),
            (None, experts) => format!("{:?}", experts.map(|it| it.used)),
        };
        format!("{sizes} {:?}", self.matrices(graph).iter().map(|&id| &graph[id]).collect::<Vec<_>>())
    }

    /// The graph of this part of `model`. Every weight keeps its id.
    pub fn graph(&self, model: &Graph) -> Result<Graph> {
        let mut rng = fastrand::Rng::with_seed(7);
        // A back end may choose by the types of all matrices, so each leaves a row of its type. Routers are no part
        // of any product, and so of no such choice.
        let mut matrices: Vec<_> = model.matrices.iter().map(|matrix| empty_row(matrix.kind)).collect();
        for experts in model.layers.iter().filter_map(Layer::experts) {
            let routers = experts.shared.map(|it| it.weight).into_iter().chain([experts.router]);
            routers.for_each(|id| matrices[id.0] = empty_row(TensorType::Q8_0));
        }
        for id in self.matrices(model) {
            matrices[id.0] = random::matrix(model[id].kind, model[id].rows, model[id].cols, &mut rng)?;
        }
        let mut vocab = model.vocab;
        if self.layer.is_some() {
            vocab = VOCAB;
            for id in [model.embedding, model.head.matrix] {
                matrices[id.0] = random::matrix(model[id].kind, vocab, model.hidden, &mut rng)?;
            }
        }

        let mut vectors: Vec<_> = model.vectors.iter().map(|it| random::norm(it.len(), 1.0, &mut rng)).collect();
        if let Some(Mixer::DeltaNet(net)) = self.mixer() {
            for (id, range) in [(net.convolution, -0.9..0.9), (net.decay, -0.3..-0.01), (net.alpha_bias, -2.0..0.0)] {
                vectors[id.0].fill_with(|| range.start + (range.end - range.start) * rng.f32());
            }
        }
        let (layers, rope) = (self.layer.into_iter().collect(), model.rope.clone());
        Ok(Graph { vocab, matrices, vectors, layers, rope, ..*model })
    }
}

fn empty_row(kind: TensorType) -> Matrix {
    let cols = 256;
    Matrix { kind, rows: 1, cols, source: Arc::new(vec![0; cols / kind.block_size() * kind.type_size()]), offset: 0 }
}
