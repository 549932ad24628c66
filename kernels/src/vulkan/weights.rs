//! Puts a graph's weights on the device.

use std::sync::Arc;

use rayon::prelude::*;

use super::memory::{Arena, Buffer, MemoryKind, Region};
use super::repack::{TILE_ROWS, TileType};
use super::{commands::Commands, context::Context};
use crate::{Graph, Matrix, Result};

/// Weights pass through a host buffer of about this size.
const STAGING_BYTES: usize = 32 << 20;

/// A repacked matrix on the device.
#[derive(Clone, Copy, Debug)]
pub struct TiledMatrix {
    pub address: u64,
    pub format: TileType,
    /// Tiles of 32 rows.
    pub count: usize,
    /// Blocks of 32 columns.
    pub blocks: usize,
}

impl TiledMatrix {
    pub fn new(matrix: &Matrix, address: u64) -> Result<Self> {
        let (count, blocks) = (matrix.rows.div_ceil(TILE_ROWS), matrix.cols / 32);
        Ok(Self { address, format: TileType::of(matrix.kind)?, count, blocks })
    }
}

/// Where the matrices and the vectors of a graph are, in the graph's order.
pub struct VulkanWeights {
    pub matrices: Vec<TiledMatrix>,
    pub vectors: Vec<u64>,
}

/// Uploads the weights of a converted graph. They last as long as the arena.
pub fn upload(context: &Arc<Context>, graph: &Graph) -> Result<(VulkanWeights, Arena)> {
    crate::threads::start_rayon()?;
    let tile_bytes = |matrix: &Matrix| TILE_ROWS * matrix.row_bytes();
    let (mut vectors, mut starts) = (Vec::<f32>::new(), Vec::new());
    for vector in &graph.vectors {
        starts.push(size_of_val(&vectors[..]) as u64);
        vectors.extend(vector);
        vectors.resize(vectors.len().next_multiple_of(4), 0.0);
    }
    let vectors: &[u8] = bytemuck::cast_slice(&vectors);
    let sizes = graph.matrices.iter().map(|matrix| matrix.rows.div_ceil(TILE_ROWS) * tile_bytes(matrix));
    let sizes: Vec<u64> = sizes.chain([vectors.len()]).map(|size| size.max(1) as u64).collect();
    let arena = Arena::new(context, &sizes)?;

    let largest = sizes.iter().fold(0, |largest, &size| largest.max(size as usize));
    let room = graph.matrices.iter().map(tile_bytes).fold(largest.min(STAGING_BYTES).max(vectors.len()), usize::max);
    let mut staging = Buffer::new(context, room as u64, MemoryKind::Host)?;
    let mut matrices = Vec::new();
    for (matrix, &region) in graph.matrices.iter().zip(&arena.regions) {
        let (tiles, tile_bytes) = (TiledMatrix::new(matrix, region.address)?, tile_bytes(matrix).max(1));
        for first in (0..tiles.count).step_by(room / tile_bytes) {
            let count = (room / tile_bytes).min(tiles.count - first);
            send(
                context,
                &mut staging,
                region.part((first * tile_bytes) as u64, (count * tile_bytes) as u64),
                |bytes| {
                    bytes.par_chunks_mut(tile_bytes).enumerate().try_for_each_init(Vec::new, |rows, (i, tile)| {
                        let start = (first + i) * TILE_ROWS;
                        matrix.read_rows(start..matrix.rows.min(start + TILE_ROWS), rows)?;
                        tiles.format.repack(rows, tile);
                        Ok(())
                    })
                },
            )?;
        }
        matrices.push(tiles);
    }
    let region = arena.regions[graph.matrices.len()];
    send(context, &mut staging, region, |bytes| {
        bytes.copy_from_slice(vectors);
        Ok(())
    })?;
    Ok((VulkanWeights { matrices, vectors: starts.iter().map(|start| region.address + start).collect() }, arena))
}

fn send(
    context: &Arc<Context>,
    staging: &mut Buffer,
    to: Region,
    write: impl Fn(&mut [u8]) -> Result<()>,
) -> Result<()> {
    // SAFETY: the only submissions that use the buffer are the ones below, which are waited for.
    write(&mut unsafe { staging.contents() }[..to.bytes as usize])?;
    Commands::run(context, |commands| commands.copy(staging.all().part(0, to.bytes), to))
}
