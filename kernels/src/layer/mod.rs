//! The kinds of layer, each with its own sizes and weights. A back end matches on them.

mod attention;
mod delta_net;
mod feed_forward;

pub use self::attention::{Attention, Heads, QkNorm};
pub use self::delta_net::{CONVOLUTION_TAPS, DeltaHeads, DeltaNet};
pub use self::feed_forward::{Dense, Experts, SharedExpert};
use crate::{Graph, MatrixId, Result, VectorId};

/// One layer of a decoder. Each half reads the residual stream through its own RMS norm, and adds its result to it.
///
/// A model's layers have both halves. A [check](crate::check) or a [split](crate::split) takes them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer {
    /// The half that looks at earlier tokens, and so has state.
    pub mixer: Option<Mixer>,
    /// The half that works on each token alone.
    pub ffn: Option<FeedForward>,
}

/// How a layer mixes a token with those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mixer {
    /// Its state is keys and values in the cache.
    Attention(Attention),
    /// Its state is recurrent, and has a fixed size.
    DeltaNet(DeltaNet),
}

/// A layer's feed-forward network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedForward {
    /// Every token uses every weight.
    Dense(Dense),
    /// Each token uses a few of many networks.
    Experts(Experts),
}

impl Layer {
    /// Its mixer, if that is attention.
    pub fn attention(&self) -> Option<&Attention> {
        if let Some(Mixer::Attention(attention)) = &self.mixer { Some(attention) } else { None }
    }

    /// Its mixer, if that is a delta net.
    pub fn delta_net(&self) -> Option<&DeltaNet> {
        if let Some(Mixer::DeltaNet(delta_net)) = &self.mixer { Some(delta_net) } else { None }
    }

    /// Its feed-forward network, if that is a mixture of experts.
    pub fn experts(&self) -> Option<&Experts> {
        if let Some(FeedForward::Experts(experts)) = &self.ffn { Some(experts) } else { None }
    }

    /// For each half, the width of what it projects back to the residual stream for a row, routed experts aside.
    pub(crate) fn inner_widths(&self) -> impl Iterator<Item = usize> {
        let mixer = self.mixer.map(|mixer| match mixer {
            Mixer::Attention(it) => it.heads.q_width(),
            Mixer::DeltaNet(it) => it.heads.v_width(),
        });
        let ffn = self.ffn.and_then(|ffn| match ffn {
            FeedForward::Dense(it) => Some(it.width),
            FeedForward::Experts(it) => it.shared.map(|shared| shared.network.width),
        });
        mixer.into_iter().chain(ffn)
    }

    /// Its mixer alone, and its feed-forward network alone.
    pub(crate) fn halves(&self) -> [Option<Self>; 2] {
        [self.mixer.map(|_| Self { ffn: None, ..*self }), self.ffn.map(|_| Self { mixer: None, ..*self })]
    }

    /// Every weight that it names.
    pub(crate) fn weights_mut(&mut self) -> (Vec<&mut MatrixId>, Vec<&mut VectorId>) {
        let (mut matrices, mut vectors, mut networks) = (Vec::new(), Vec::new(), Vec::new());
        match &mut self.mixer {
            Some(Mixer::Attention(it)) => {
                matrices.extend([&mut it.q, &mut it.k, &mut it.v, &mut it.output].into_iter().chain(&mut it.gate));
                vectors.push(&mut it.norm);
                vectors.extend(it.qk_norm.iter_mut().flat_map(|norms| [&mut norms.q, &mut norms.k]));
            }
            Some(Mixer::DeltaNet(it)) => {
                matrices.extend([&mut it.qkv, &mut it.gate, &mut it.beta, &mut it.alpha, &mut it.output]);
                vectors.extend([
                    &mut it.norm,
                    &mut it.convolution,
                    &mut it.decay,
                    &mut it.alpha_bias,
                    &mut it.head_norm,
                ]);
            }
            None => {}
        }
        match &mut self.ffn {
            Some(FeedForward::Dense(it)) => networks.push((it, None)),
            Some(FeedForward::Experts(it)) => {
                networks.push((&mut it.stacked, Some(&mut it.router)));
                networks.extend(it.shared.as_mut().map(|shared| (&mut shared.network, Some(&mut shared.weight))));
            }
            None => {}
        }
        for (network, router) in networks {
            matrices.extend([&mut network.gate, &mut network.up, &mut network.down].into_iter().chain(router));
            vectors.push(&mut network.norm);
        }
        (matrices, vectors)
    }

    pub(crate) fn validate(&self, graph: &Graph) -> Result<()> {
        match self.mixer {
            Some(Mixer::Attention(it)) => it.validate(graph)?,
            Some(Mixer::DeltaNet(it)) => it.validate(graph)?,
            None => {}
        }
        match self.ffn {
            Some(FeedForward::Dense(it)) => it.validate(graph, 1),
            Some(FeedForward::Experts(it)) => it.validate(graph),
            None => Ok(()),
        }
    }
}
