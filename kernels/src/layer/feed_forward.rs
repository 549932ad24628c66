//! Feed-forward networks: one for all tokens, or a few of many for each.

use crate::{Error, Graph, MatrixId, Result, VectorId};

/// SwiGLU: `down · (silu(gate · x) * (up · x))`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dense {
    /// The outputs of `gate` and of `up`.
    pub width: usize,
    /// The norm that gives `x`.
    pub norm: VectorId,
    /// Projects to the values that pass through SiLU.
    pub gate: MatrixId,
    /// Projects to the values that those multiply.
    pub up: MatrixId,
    /// Projects back to the residual stream.
    pub down: MatrixId,
}

/// A mixture of experts, each of which is a [`Dense`] network.
///
/// A token uses the `used` experts with the highest router logits, the lowest index first among equals. Their results
/// are weighted by the softmax of those logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Experts {
    /// How many there are.
    pub count: usize,
    /// How many each token uses.
    pub used: usize,
    /// Projects the normalized input to a logit for each expert.
    pub router: MatrixId,
    /// The width of one expert, and the matrices of all: those of each lie below those of the one before.
    pub stacked: Dense,
    /// An expert that every token uses as well.
    pub shared: Option<SharedExpert>,
}

/// An expert that is not routed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedExpert {
    /// It has the norm of the other experts.
    pub network: Dense,
    /// Projects the normalized input to one value, whose sigmoid is this expert's weight.
    pub weight: MatrixId,
}

impl Dense {
    /// Checks `count` networks that are stacked.
    pub(super) fn validate(&self, graph: &Graph, count: usize) -> Result<()> {
        Graph::expect_width("a feed-forward network", self.width)?;
        graph.expect_vector(self.norm, graph.hidden)?;
        graph.expect_matrix(self.gate, count * self.width, graph.hidden)?;
        graph.expect_matrix(self.up, count * self.width, graph.hidden)?;
        graph.expect_matrix(self.down, count * graph.hidden, self.width)
    }
}

impl Experts {
    /// The most experts in a layer.
    pub const MAX_COUNT: usize = 1024;
    /// The most that a token uses.
    pub const MAX_USED: usize = 16;

    pub(super) fn validate(&self, graph: &Graph) -> Result<()> {
        let (&Self { count, used, .. }, most, most_used) = (self, Self::MAX_COUNT, Self::MAX_USED);
        if count > most || !(1..=count.min(most_used)).contains(&used) {
            let rule = format!("a token can use 1 to {most_used} of up to {most} experts");
            return Err(Error::Shape(format!("{rule}, but a layer uses {used} of {count}")));
        }
        graph.expect_matrix(self.router, count, graph.hidden)?;
        if let Some(SharedExpert { network, weight }) = self.shared {
            if network.norm != self.stacked.norm {
                return Err(Error::Shape("a shared expert must have the norm of the others".into()));
            }
            graph.expect_matrix(weight, 1, graph.hidden)?;
            network.validate(graph, 1)?;
        }
        self.stacked.validate(graph, count)
    }
}
