//! Some layers of a graph, as a graph of their own.

use std::sync::Arc;

use crate::{Graph, Layer, Matrix, MatrixId, OutputHead, TensorType, VectorId};

/// The rows of the matrix that stands in for a head.
const STAND_IN_ROWS: usize = 32;

/// Which ends of the whole graph a slice has.
#[derive(Clone, Copy)]
pub struct Ends {
    pub embedding: bool,
    pub head: bool,
}

impl Ends {
    pub const NEITHER: Self = Self { embedding: false, head: false };
}

/// A graph with only the weights that `layers` and `ends` need. An end that it lacks is a stand-in, never to be run.
pub fn slice(graph: &Graph, layers: impl IntoIterator<Item = Layer>, ends: Ends) -> Graph {
    let (mut matrices, mut vectors) = (Vec::new(), vec![graph.head.norm]);
    let mut layers: Vec<Layer> = layers.into_iter().collect();
    for (its_matrices, its_vectors) in layers.iter_mut().map(Layer::weights_mut) {
        its_matrices.into_iter().for_each(|id| id.0 = index_of(*id, &mut matrices));
        its_vectors.into_iter().for_each(|id| id.0 = index_of(*id, &mut vectors));
    }
    let [embedding, head] = [(ends.embedding, graph.embedding), (ends.head, graph.head.matrix)]
        .map(|(has, id)| has.then(|| MatrixId(index_of(id, &mut matrices))));
    let mut matrices: Vec<Matrix> = matrices.into_iter().map(|id| graph[id].clone()).collect();
    let head = head.unwrap_or_else(|| {
        let (kind, rows, cols) = (TensorType::Q8_0, STAND_IN_ROWS, graph.hidden);
        let zeros = vec![0; rows * cols / kind.block_size() * kind.type_size()];
        matrices.push(Matrix { kind, rows, cols, source: Arc::new(zeros), offset: 0 });
        MatrixId(matrices.len() - 1)
    });
    Graph {
        vocab: matrices[head.0].rows,
        rope: graph.rope.clone(),
        matrices,
        vectors: vectors.into_iter().map(|id| graph[id].to_vec()).collect(),
        embedding: embedding.unwrap_or(head),
        layers,
        head: OutputHead { norm: VectorId(0), matrix: head },
        ..*graph
    }
}

/// Adds `id` to `seen` unless it is there.
fn index_of<T: PartialEq>(id: T, seen: &mut Vec<T>) -> usize {
    seen.iter().position(|it| *it == id).unwrap_or_else(|| {
        seen.push(id);
        seen.len() - 1
    })
}
