//! A vision tower on the kernels that the decoder uses. Its results have the same bits on any number of threads.

mod attend;

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bytemuck::cast_slice_mut;

use self::attend::Attention;
use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::isa::WithSimd;
use super::math::product::STRIP_TILES;
use super::math::rows::{layer_norm, times_sigmoid};
use super::math::{Floats, LANES, Simd};
use super::pool::ThreadPool;
use super::project::{Projector, strip_sums};
use super::weights::PackedWeights;
use crate::tower::{Encoder, Finish, LayerNorm, Op, Patches, Rows, Tower};
use crate::{MatrixId, Result, TensorType, memory};

/// The rows that are multiplied together, and those that one task normalizes.
const CHUNK_ROWS: usize = 256;
const NORM_ROWS: usize = 16;

/// Loads a valid tower.
pub struct Load<'a> {
    pub tower: &'a Tower,
    pub pool: ThreadPool,
}

impl WithSimd for Load<'_> {
    type Output = Result<Box<dyn Encoder>>;

    fn run<S: Simd>(self, s: S) -> Self::Output {
        let Self { tower, mut pool } = self;
        let kind = |index| if tower.rounds && index > 0 { TensorType::Q8_0 } else { TensorType::F16 };
        let matrices: Vec<_> = tower.linears().enumerate().map(|(index, it)| it.matrix(kind(index))).collect();
        memory::require(super::ID, PackedWeights::size(&matrices))?;
        let weights = PackedWeights::of_matrices(&matrices, vec![None; matrices.len()], &mut pool)?;
        let widest = matrices.iter().map(|it| it.cols).max().unwrap_or(0);
        Ok(Box::new(CpuEncoder {
            projector: Projector::new(s, weights, widest, pool.threads())?,
            linears: tower.linears().map(|it| (it.inputs(), it.padded_bias())).collect(),
            norms: tower.norms().cloned().collect(),
            tower: tower.clone(),
            picture: None,
            pool,
        }))
    }
}

struct CpuEncoder<S> {
    tower: Tower,
    pool: ThreadPool,
    projector: Projector<S>,
    /// The inputs and the bias of each.
    linears: Vec<(usize, Vec<f32>)>,
    norms: Vec<LayerNorm>,
    picture: Option<Picture>,
}

/// The memory for so many patches.
struct Picture {
    patches: usize,
    /// As [`Tower::sizes`] lists them.
    rows: [MappedBuffer<f32>; 4],
    attention: Attention,
}

impl Picture {
    fn new(tower: &Tower, patches: usize, threads: usize) -> Result<Self> {
        let sizes = tower.sizes(patches);
        memory::require(super::ID, 4 * (sizes.iter().sum::<usize>() + 2 * sizes[0]) as u64)?;
        let [hidden, normed, wide, results] = sizes.map(MappedBuffer::huge);
        Ok(Self {
            patches,
            rows: [hidden?, normed?, wide?, results?],
            attention: Attention::new(tower, patches, threads)?,
        })
    }
}

impl<S: Simd> Encoder for CpuEncoder<S> {
    fn start(&mut self, patches: &Patches) -> Result<()> {
        let count = self.tower.count(patches)?;
        let kept = self.picture.take().filter(|it| it.patches == count);
        let mut picture = kept.map_or_else(|| Picture::new(&self.tower, count, self.pool.threads()), Ok)?;
        picture.rows[0].copy_from_slice(&patches.positions);
        picture.rows[2][..patches.values.len()].copy_from_slice(&patches.values);
        picture.attention.rotations.clone_from(&patches.rotations);
        self.picture = Some(picture);
        Ok(())
    }

    fn run(&mut self, ops: &[Op]) -> Result<()> {
        let Self { tower, pool, projector, linears, norms, picture } = self;
        let (s, Picture { patches, rows, attention }) = (projector.s, picture.as_mut().expect("it has started"));
        let plane_len = *patches / tower.group * tower.result_width();
        let place = |rows| match rows {
            Rows::Hidden => (0, 0),
            Rows::Normed => (1, 0),
            Rows::Wide => (2, 0),
            Rows::Results(plane) => (3, plane * plane_len),
        };
        for &op in ops {
            let [hidden, normed, wide, _] = &mut *rows;
            match op {
                Op::Norm(index) => normalize(s, pool, &norms[index], tower.norm_eps, hidden, normed),
                Op::Attend => attention.run(s, pool, wide, normed),
                Op::Product { linear, from, to, group, finish } => {
                    let ((from, _), (to, start), (inputs, bias)) = (place(from), place(to), &linears[linear]);
                    let [from, to] = rows.get_disjoint_mut([from, to]).expect("no product is made in place");
                    let chunks = from[..*patches / group * inputs].chunks(CHUNK_ROWS * inputs);
                    for (from, to) in chunks.zip(to[start..].chunks_mut(CHUNK_ROWS * bias.len())) {
                        projector.encode(pool, from, *inputs, None, &[MatrixId(linear)]);
                        project(pool, projector, MatrixId(linear), bias, finish, to);
                    }
                }
            }
        }
        Ok(())
    }

    fn results(&mut self) -> Result<Vec<f32>> {
        Ok(self.picture.as_ref().expect("it has started").rows[3].to_vec())
    }

    fn rest(&mut self) {
        self.picture = None;
    }
}

fn normalize<S: Simd>(s: S, pool: &mut ThreadPool, norm: &LayerNorm, eps: f32, hidden: &[f32], normed: &mut [f32]) {
    let (LayerNorm(weights, biases), normed) = (norm, SharedSlice::new(normed));
    let size = NORM_ROWS * weights.len();
    pool.run(&mut vec![(); pool.threads()], hidden.len().div_ceil(size), |(), task| {
        let values = piece(task, size, hidden.len());
        // SAFETY: each task has rows of its own.
        let normed = unsafe { normed.part(values.start, values.len()) };
        s.enter(
            #[inline(always)]
            || {
                for (row, normed) in hidden[values].chunks(weights.len()).zip(normed.chunks_mut(weights.len())) {
                    layer_norm(s, row, [weights, biases], eps, normed);
                }
            },
        );
    });
}

/// Multiplies the projector's inputs by `matrix`, into rows as wide as `bias`.
fn project<S: Simd>(
    pool: &mut ThreadPool,
    Projector { s, weights, inputs, scratch }: &mut Projector<S>,
    matrix: MatrixId,
    bias: &[f32],
    finish: Finish,
    out: &mut [f32],
) {
    let (s, bias, whole) = (*s, bias.as_chunks::<LANES>().0, out.len() / LANES * LANES);
    let out = SharedSlice::new(cast_slice_mut::<_, Floats>(&mut out[..whole]));
    pool.run(scratch, bias.len().div_ceil(STRIP_TILES), |scratch, task| {
        let tiles = piece(task, STRIP_TILES, bias.len());
        let sums = strip_sums(s, weights, matrix, &tiles, &inputs.all(), scratch);
        s.enter(
            #[inline(always)]
            || {
                for (row, sums) in sums.chunks_exact(tiles.len()).enumerate() {
                    // SAFETY: each task has columns of its own.
                    let out = unsafe { out.part(row * bias.len() + tiles.start, tiles.len()) };
                    for ((out, sum), own) in out.iter_mut().zip(sums).zip(&bias[tiles.start..]) {
                        s.prefetch(std::ptr::from_ref(out).wrapping_add(8 * bias.len()).cast());
                        *out = finished(s, finish, s.add(s.load(sum), s.load(own)), out);
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn finished<S: Simd>(s: S, finish: Finish, x: S::Float, old: &Floats) -> Floats {
    // (1 + tanh y) / 2 is the sigmoid of 2 y.
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    match finish {
        Finish::Set => s.to_array(x),
        Finish::Add => s.to_array(s.add(s.load(old), x)),
        Finish::TanhGelu => {
            s.to_array(times_sigmoid(s, x, s.mul(x, s.mul_add(s.mul(x, x), s.float(0.044715 * SLOPE), s.float(SLOPE)))))
        }
        Finish::ExactGelu => s.to_array(x).map(|x| 0.5 * x * (1.0 + candle_core::cpu::erf::erf_f32(x * FRAC_1_SQRT_2))),
    }
}
