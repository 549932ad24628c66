//! A small tower and a picture with random values, for checks.

use super::{Block, LayerNorm, Linear, Merger, Patches, Tower};
use crate::{Result, TensorType, random};

/// Two blocks, whose network is no multiple of 32 wide, and a merger of each kind.
pub fn tower(heads: usize, head_width: usize) -> Result<Tower> {
    let (width, mut rng) = (heads * head_width, fastrand::Rng::with_seed(1));
    let mut for_norms = rng.fork();
    let mut norm = |len| LayerNorm(random::norm(len, 1.5, &mut for_norms), around_zero(len, &mut for_norms));
    let mut linear = |parts: usize, rows, cols| {
        let bias = around_zero(parts * rows, &mut rng);
        let parts = (0..parts).map(|_| random::matrix(TensorType::F16, rows, cols, &mut rng));
        parts.collect::<Result<_>>().map(|parts| Linear { parts, bias })
    };
    let mut blocks = Vec::new();
    for _ in 0..2 {
        let (qkv, output) = (linear(3, width, width)?, linear(1, width, width)?);
        let (up, down) = (linear(1, 80, width)?, linear(1, width, 80)?);
        blocks.push(Block { norms: [norm(width), norm(width)], qkv, output, up, down });
    }
    let mergers = vec![
        Merger { block: 1, norm: norm(width), up: None, down: linear(1, 96, 4 * width)? },
        Merger { block: 0, norm: norm(4 * width), up: Some(linear(1, 64, 4 * width)?), down: linear(1, 96, 64)? },
    ];
    Ok(Tower { width, heads, norm_eps: 1e-6, rounds: false, patch: linear(1, width, 48)?, blocks, group: 4, mergers })
}

/// So many patches for `tower`.
pub fn patches(tower: &Tower, count: usize) -> Patches {
    let rng = &mut fastrand::Rng::with_seed(count as u64);
    let angles = around_zero(count * tower.head_width() / 2, rng).into_iter().map(|it| 6.0 * it);
    Patches {
        values: around_zero(count * tower.patch.inputs(), rng),
        positions: around_zero(count * tower.width, rng),
        rotations: angles.map(|angle| [angle.cos(), angle.sin()]).collect(),
    }
}

fn around_zero(len: usize, rng: &mut fastrand::Rng) -> Vec<f32> {
    (0..len).map(|_| rng.f32() - 0.5).collect()
}
