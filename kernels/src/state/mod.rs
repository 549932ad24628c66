//! What a sequence holds between steps. These are the books; the back end holds the contents.

mod blocks;
mod layout;
mod recurrent;
mod sequence;

pub(crate) use blocks::BlockAllocator;
pub use blocks::{BLOCK_POSITIONS, BlockId, BlockKind};
pub use layout::{KvType, StateLayout};
pub use sequence::Sequence;
