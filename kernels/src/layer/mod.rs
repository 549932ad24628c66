//! The kinds of layer, each with its own sizes and weights. A back end matches on them.

mod attention;
mod delta_net;
mod feed_forward;

pub use self::attention::{Attention, Heads, QkNorm};
pub use self::delta_net::{CONVOLUTION_TAPS, DeltaHeads, DeltaNet};
pub use self::feed_forward::{Dense, Experts, SharedExpert};
use crate::{Graph, Result};

/// One layer of a decoder. Each half reads the residual stream through its own RMS norm, and adds its result to it.
///
/// A model's layers have both halves. A [check](crate::check) leaves one out to test the other alone.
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
