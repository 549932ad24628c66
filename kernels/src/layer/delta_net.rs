//! The gated delta net, a recurrent layer.

use crate::{Error, Graph, MatrixId, Result, VectorId};

/// The inputs that the convolution sees: a token's own, and those of the tokens just before it.
pub const CONVOLUTION_TAPS: usize = 4;

/// Linear attention with a state of fixed size: for each value head, a square matrix `S` from keys to values.
///
/// For each token in turn:
///
/// 1. Each channel of `qkv` is convolved over the last [`CONVOLUTION_TAPS`] tokens, and passes through SiLU.
/// 2. Each query and key head is divided by `sqrt(sum(x²) + eps)`, and each query also by `sqrt(width)`.
/// 3. Each value head has `b = sigmoid(beta)` and `g = exp(decay * softplus(alpha + alpha_bias))`.
/// 4. `S = g S`, then `S += b k (v - Sᵀk)ᵀ`, and the head's result is `Sᵀq`.
/// 5. That is RMS-normalized by `head_norm`, and multiplied by the SiLU of its gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaNet {
    /// Its sizes.
    pub heads: DeltaHeads,
    /// The norm of its input.
    pub norm: VectorId,
    /// Projects to all queries, then all keys, then all values.
    pub qkv: MatrixId,
    /// Projects to the gates of the results.
    pub gate: MatrixId,
    /// Projects to how strongly each value head is written.
    pub beta: MatrixId,
    /// Projects to how much each value head forgets.
    pub alpha: MatrixId,
    /// For each tap, the oldest first, a weight for each channel.
    pub convolution: VectorId,
    /// For each value head. It is negative.
    pub decay: VectorId,
    /// For each value head.
    pub alpha_bias: VectorId,
    /// The norm of each head's result.
    pub head_norm: VectorId,
    /// Projects the results back to the residual stream.
    pub output: MatrixId,
}

/// The sizes of a delta net.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaHeads {
    /// Query heads, and as many key heads.
    pub keys: usize,
    /// Value heads. Head `h` has query and key head `h % keys`.
    pub values: usize,
    /// The values in each head.
    pub width: usize,
}

impl DeltaHeads {
    /// The widest head.
    pub const MAX_WIDTH: usize = 128;

    /// The width of all value heads.
    pub fn v_width(&self) -> usize {
        self.values * self.width
    }

    /// The width of all queries, keys and values.
    pub fn channels(&self) -> usize {
        2 * self.keys * self.width + self.v_width()
    }

    /// Where the query, the key and the value of a value head begin among the channels.
    pub fn channels_of(&self, head: usize) -> [usize; 3] {
        [head % self.keys, self.keys + head % self.keys, 2 * self.keys + head].map(|head| head * self.width)
    }

    /// The values of every `S`.
    pub fn matrix_len(&self) -> usize {
        self.v_width() * self.width
    }

    /// The values of the state: every `S`, and then `qkv` of the last tokens, the oldest first.
    pub fn snapshot_len(&self) -> usize {
        self.matrix_len() + (CONVOLUTION_TAPS - 1) * self.channels()
    }

    /// The values that advance the state by a token: its `qkv`, `beta` and `alpha`, padded to a multiple of 32.
    pub fn input_len(&self) -> usize {
        self.channels() + (2 * self.values).next_multiple_of(32)
    }
}

impl DeltaNet {
    pub(super) fn validate(&self, graph: &Graph) -> Result<()> {
        let (heads @ DeltaHeads { keys, values, width }, widest) = (self.heads, DeltaHeads::MAX_WIDTH);
        Graph::expect_width("a head", width)?;
        if width > widest || values == 0 || !values.is_multiple_of(keys) {
            let rule =
                format!("a delta net needs heads at most {widest} wide, and a multiple of its key heads as values");
            return Err(Error::Shape(format!("{rule}, but a layer has {heads:?}")));
        }
        graph.expect_vector(self.norm, graph.hidden)?;
        graph.expect_matrix(self.qkv, heads.channels(), graph.hidden)?;
        graph.expect_matrix(self.gate, heads.v_width(), graph.hidden)?;
        [self.beta, self.alpha].into_iter().try_for_each(|id| graph.expect_matrix(id, values, graph.hidden))?;
        graph.expect_vector(self.convolution, CONVOLUTION_TAPS * heads.channels())?;
        [self.decay, self.alpha_bias].into_iter().try_for_each(|id| graph.expect_vector(id, values))?;
        graph.expect_vector(self.head_norm, width)?;
        graph.expect_matrix(self.output, graph.hidden, heads.v_width())
    }
}
