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

impl VulkanWeights {
    /// Given the address of each matrix, and then that of the vectors.
    pub fn at(graph: &Graph, addresses: &[u64]) -> Result<Self> {
        let matrices = graph.matrices.iter().zip(addresses).map(|(matrix, &address)| TiledMatrix::new(matrix, address));
        let vectors = graph.vectors.iter().scan(addresses[graph.matrices.len()], |next, vector| {
            Some(std::mem::replace(next, *next + 4 * vector.len().next_multiple_of(4) as u64))
        });
        Ok(Self { matrices: matrices.collect::<Result<_>>()?, vectors: vectors.collect() })
    }
}

fn tile_bytes(matrix: &Matrix) -> usize {
    (TILE_ROWS * matrix.row_bytes()).max(1)
}

/// All vectors, each padded to a multiple of four values.
fn joined_vectors(graph: &Graph) -> Vec<f32> {
    let padded = |vector: &Vec<f32>| [vector, &[0.0; 3][..vector.len().wrapping_neg() % 4]].concat();
    graph.vectors.iter().flat_map(padded).collect()
}

/// Room for each matrix of a converted graph, and then for its vectors.
pub fn allocate(context: &Arc<Context>, graph: &Graph) -> Result<Arena> {
    let sizes = graph.matrices.iter().map(|matrix| matrix.rows.div_ceil(TILE_ROWS) * tile_bytes(matrix));
    let sizes: Vec<u64> = sizes.chain([4 * joined_vectors(graph).len()]).map(|size| size.max(1) as u64).collect();
    Arena::new(context, &sizes, MemoryKind::Weights)
}

/// A buffer for the weights of that graph to pass through.
pub fn staging(context: &Arc<Context>, graph: &Graph, arena: &Arena) -> Result<Buffer> {
    let largest = arena.regions.iter().fold(0, |largest, region| largest.max(region.bytes as usize));
    let whole = graph.matrices.iter().map(tile_bytes).chain([arena.regions[graph.matrices.len()].bytes as usize]);
    Buffer::new(context, whole.fold(largest.min(STAGING_BYTES), usize::max) as u64, MemoryKind::Host)
}

/// Fills the arena, once all earlier work is done with it.
pub fn upload(context: &Arc<Context>, graph: &Graph, arena: &mut Arena, staging: &mut Buffer) -> Result<()> {
    crate::threads::start_rayon()?;
    context.wait_idle()?;
    for (matrix, region) in graph.matrices.iter().zip(arena.regions.clone()) {
        let (tiles, tile_bytes) = (TiledMatrix::new(matrix, region.address)?, tile_bytes(matrix));
        let at_once = staging.all().bytes as usize / tile_bytes;
        for first in (0..tiles.count).step_by(at_once) {
            let part = region.part((first * tile_bytes) as u64, (at_once.min(tiles.count - first) * tile_bytes) as u64);
            send(context, arena, staging, part, |bytes| {
                let tiles_here = bytes.par_chunks_mut(tile_bytes).enumerate();
                tiles_here.try_for_each_init(<(Vec<u8>, Vec<u8>)>::default, |(rows, packed), (i, tile)| {
                    let start = (first + i) * TILE_ROWS;
                    matrix.read_rows(start..matrix.rows.min(start + TILE_ROWS), rows)?;
                    // A GPU's memory may be uncached, and is then quick only when written in order.
                    packed.resize(tile.len(), 0);
                    tiles.format.repack(rows, packed);
                    tile.copy_from_slice(packed);
                    Ok(())
                })
            })?;
        }
    }
    let vectors = arena.regions[graph.matrices.len()];
    send(context, arena, staging, vectors, |bytes| {
        bytes.copy_from_slice(bytemuck::cast_slice(&joined_vectors(graph)));
        Ok(())
    })
}

fn send(
    context: &Arc<Context>,
    arena: &mut Arena,
    staging: &mut Buffer,
    to: Region,
    write: impl Fn(&mut [u8]) -> Result<()>,
) -> Result<()> {
    // SAFETY: `upload` has waited for the device, and each submission below is waited for.
    if let Some(bytes) = unsafe { arena.mapped(to) } {
        return write(bytes);
    }
    // SAFETY: the only submissions that use the buffer are the ones below, which are waited for.
    write(&mut unsafe { staging.contents() }[..to.bytes as usize])?;
    Commands::run(context, |commands| commands.copy(staging.all().part(0, to.bytes), to))
}
