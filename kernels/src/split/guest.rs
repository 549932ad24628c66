//! One feed-forward network on a device, whose weights can be exchanged.

use crate::{BLOCK_POSITIONS, BlockId, BlockKind, Graph, Result, Run, Segment, Stage, Step, TokenId};

/// A network has no state, so all its positions can share one empty block.
const BLOCK: BlockId = BlockId(0);

pub struct Guest(Box<dyn Stage>);

impl Guest {
    /// Takes a stage whose graph is one network.
    pub fn new(mut stage: Box<dyn Stage>) -> Result<Self> {
        stage.allocate_block(BlockKind::Kv, BLOCK).map(|()| Self(stage))
    }

    /// Takes the weights of another network of the same shape.
    pub fn receive(&mut self, network: &Graph) -> Result<()> {
        self.0.replace_weights(network)
    }

    /// Adds the network's results to `rows` rows of the residual stream.
    pub fn run(&mut self, rows: usize, hidden: &mut [f32]) -> Result<()> {
        let blocks = vec![BLOCK; rows.div_ceil(BLOCK_POSITIONS)];
        let runs = vec![Run { rows: 0..rows, start: 0, blocks: 0..blocks.len() }];
        let step = Step { tokens: vec![TokenId(0); rows], runs, blocks, ..Step::default() };
        self.0.run(&step, &Segment { layers: 0..1, hands_on: true }, hidden)?;
        self.0.hand_on(hidden)
    }
}
