//! A vision tower as launches of four kernels, which every GPU back end has.
//!
//! Weights are rows of f16, and activations rows of f32. Attention is two products, in which a head's keys and then its
//! values take the place of the weights.

use std::f32::consts::LOG2_E;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::tower::{Encoder, Finish, LayerNorm, Op, Patches, Rows, Tower};
use crate::{Result, TensorType};

/// The rows, and the outputs, of one workgroup of a product.
const TILE: usize = 64;
/// The threads of any workgroup.
pub const THREADS: usize = 128;
/// About the most scores that are held at once.
const SCORES: usize = 32 << 20;
/// About how much of a matrix is sent at a time.
const PIECE_BYTES: usize = 8 << 20;

/// What a launch does with its [`Args`]. Widths and strides count values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// Workgroup `x` sets row `x` of `to` to the layer norm of that of `from`. Both are `columns` wide.
    Norm,
    /// Workgroup `(x, y, z)` has tile `(x, y)` of the `rows` by `columns` sums of product `z`, each over `depth` inputs.
    Product,
    /// For the head `y`, which is `columns` wide, and the `rows` patches in `from`: rotates the queries by `bias` and
    /// multiplies them by `factor` in place, sets `weights` to rows of `depth` rotated keys, and `to` to a row of
    /// `to_stride` values for each column. A thread has two patches and two columns. All padding becomes zero.
    Rotate,
    /// Workgroup `(x, y)` turns the `columns` scores of row `y * rows + x` of `to` into weights, and the rest of its stride into zeros.
    Softmax,
}

/// The arguments of every kernel. `tower.glsl` and `tower.cuh` have its twins.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Args {
    from: u64,
    to: u64,
    weights: u64,
    bias: u64,
    rows: u32,
    columns: u32,
    depth: u32,
    from_stride: u32,
    to_stride: u32,
    /// How far apart the parts of two products are: in `from`, `to` and `weights`.
    steps: [u32; 3],
    /// A [`Finish`], or [`WITHOUT_BIAS`].
    finish: u32,
    /// The norm's epsilon, or what the queries are multiplied by.
    factor: f32,
}

const WITHOUT_BIAS: u32 = 4;

/// A kernel, its workgroups and its arguments.
pub type Launch = (Kernel, [usize; 3], Args);

/// Memory and a queue on a device. Each call waits for the device.
pub trait Queue: Send + 'static {
    /// An allocation.
    type Buffer: Send;

    /// Allocates.
    fn buffer(&mut self, bytes: usize) -> Result<Self::Buffer>;

    /// Where a buffer begins, as the kernels see it.
    fn address(buffer: &Self::Buffer) -> u64;

    /// Sends `bytes`, a multiple of four.
    fn write(&mut self, buffer: &Self::Buffer, at: usize, bytes: &[u8]) -> Result<()>;

    /// Fills `bytes` from the buffer's start.
    fn read(&mut self, buffer: &Self::Buffer, bytes: &mut [u8]) -> Result<()>;

    /// Runs launches in order.
    ///
    /// # Safety
    /// All that they touch must lie in buffers of this queue that are alive.
    unsafe fn launch(&mut self, launches: &[Launch]) -> Result<()>;
}

/// An [`Encoder`] over a [`Queue`].
pub struct GpuEncoder<Q: Queue> {
    tower: Tower,
    /// Each has its matrix and then its bias. The numbers are its outputs and inputs.
    linears: Vec<(Q::Buffer, [usize; 2])>,
    /// Each has its weights and then its biases. The number is its width.
    norms: Vec<(Q::Buffer, usize)>,
    picture: Option<Picture<Q>>,
    queue: Q,
}

/// The memory for so many patches.
struct Picture<Q: Queue> {
    patches: usize,
    /// As [`Tower::sizes`] lists them, and then the rotations, keys, values and scores.
    buffers: Vec<Q::Buffer>,
    /// The queries whose scores are held at once.
    queries: usize,
}

impl<Q: Queue> GpuEncoder<Q> {
    /// Sends the weights.
    pub fn load(mut queue: Q, tower: &Tower) -> Result<Box<dyn Encoder>> {
        tower.validate()?;
        let (mut linears, mut norms, mut piece) = (Vec::new(), Vec::new(), Vec::new());
        for linear in tower.linears() {
            let (matrix, bias) = (linear.matrix(TensorType::F16), linear.padded_bias());
            let (buffer, step) =
                (queue.buffer(matrix.bytes() as usize + 4 * bias.len())?, PIECE_BYTES.div_ceil(matrix.row_bytes()));
            for row in (0..matrix.rows).step_by(step) {
                matrix.read_rows(row..matrix.rows.min(row + step), &mut piece)?;
                queue.write(&buffer, row * matrix.row_bytes(), &piece)?;
            }
            queue.write(&buffer, matrix.bytes() as usize, cast_slice(&bias))?;
            linears.push((buffer, [matrix.rows, matrix.cols]));
        }
        for LayerNorm(weights, biases) in tower.norms() {
            let buffer = queue.buffer(8 * weights.len())?;
            queue.write(&buffer, 0, cast_slice(&[&weights[..], biases].concat()))?;
            norms.push((buffer, weights.len()));
        }
        Ok(Box::new(Self { tower: tower.clone(), linears, norms, picture: None, queue }))
    }

    fn allocate(&mut self, patches: usize) -> Result<Picture<Q>> {
        let (heads, head, padded) = (self.tower.heads, self.tower.head_width(), patches.next_multiple_of(32));
        let queries = (SCORES / (heads * padded)).next_multiple_of(TILE).clamp(TILE, patches.max(TILE));
        let cache = heads * padded * head.next_multiple_of(32) / 2;
        let words =
            self.tower.sizes(patches).into_iter().chain([patches * head, cache, cache, heads * queries * padded]);
        Ok(Picture { patches, buffers: words.map(|it| self.queue.buffer(4 * it)).collect::<Result<_>>()?, queries })
    }

    fn plan(&self, op: Op, picture: &Picture<Q>) -> Vec<Launch> {
        let (tower, patches) = (&self.tower, picture.patches);
        let at = |rows| match rows {
            Rows::Hidden => Q::address(&picture.buffers[0]),
            Rows::Normed => Q::address(&picture.buffers[1]),
            Rows::Wide => Q::address(&picture.buffers[2]),
            Rows::Results(plane) => {
                Q::address(&picture.buffers[3]) + (4 * plane * patches / tower.group * tower.result_width()) as u64
            }
        };
        match op {
            Op::Norm(index) => {
                let (weights, width) = (Q::address(&self.norms[index].0), self.norms[index].1);
                let (from, to, bias) = (at(Rows::Hidden), at(Rows::Normed), weights + 4 * width as u64);
                let args =
                    Args { from, to, weights, bias, columns: width as u32, factor: tower.norm_eps, ..Args::default() };
                vec![(Kernel::Norm, [patches * tower.width / width, 1, 1], args)]
            }
            Op::Product { linear, from, to, group, finish } => {
                let (weights, [outputs, inputs]) = (Q::address(&self.linears[linear].0), self.linears[linear].1);
                let (launch, grid, args) =
                    product([at(from), at(to), weights], [patches / group, outputs, inputs], [inputs, outputs]);
                vec![(
                    launch,
                    grid,
                    Args { bias: weights + (2 * outputs * inputs) as u64, finish: finish as u32, ..args },
                )]
            }
            Op::Attend => self.attend(picture, at(Rows::Wide), at(Rows::Normed)),
        }
    }

    fn attend(&self, &Picture { patches, ref buffers, queries }: &Picture<Q>, qkv: u64, out: u64) -> Vec<Launch> {
        let (&Tower { width, heads, .. }, head) = (&self.tower, self.tower.head_width());
        let (padded, depth) = (patches.next_multiple_of(32), head.next_multiple_of(32));
        let [rotations, keys, values, scores] = [4, 5, 6, 7].map(|index| Q::address(&buffers[index]));
        let (_, _, args) = product([qkv, values, keys], [patches, head, depth], [3 * width, padded]);
        let args = Args { bias: rotations, factor: LOG2_E / (head as f32).sqrt(), ..args };
        let mut launches = vec![(Kernel::Rotate, [(padded * depth / 4).div_ceil(THREADS), heads, 1], args)];
        let of_heads = |(kernel, [x, y, _], args): Launch, steps: [usize; 3]| {
            (kernel, [x, y, heads], Args { steps: steps.map(|it| it as u32), ..args })
        };
        for first in (0..patches).step_by(queries) {
            let (rows, [qkv, out]) =
                (queries.min(patches - first), [qkv + (12 * first * width) as u64, out + (4 * first * width) as u64]);
            // A query is read past its end, where the keys have zeros.
            let scoring = product([qkv, scores, keys], [rows, padded, depth], [3 * width, padded]);
            let mixing = product([scores, out, values], [rows, head, padded], [padded, width]);
            launches.extend([
                of_heads(scoring, [head, rows * padded, padded * depth]),
                (Kernel::Softmax, [rows, heads, 1], Args { columns: patches as u32, ..scoring.2 }),
                of_heads(mixing, [rows * padded, head, padded * depth]),
            ]);
        }
        launches
    }
}

fn product([from, to, weights]: [u64; 3], sizes: [usize; 3], strides: [usize; 2]) -> Launch {
    let ([rows, columns, depth], [from_stride, to_stride]) = (sizes.map(|it| it as u32), strides.map(|it| it as u32));
    // An address that a kernel has no use for must be valid all the same.
    let (bias, finish) = (to, WITHOUT_BIAS);
    let args =
        Args { from, to, weights, bias, rows, columns, depth, from_stride, to_stride, finish, ..Args::default() };
    (Kernel::Product, [sizes[0].div_ceil(TILE), sizes[1].div_ceil(TILE), 1], args)
}

const _: () = assert!(Finish::ExactGelu as u32 + 1 == WITHOUT_BIAS);

impl<Q: Queue> Encoder for GpuEncoder<Q> {
    fn start(&mut self, patches: &Patches) -> Result<()> {
        let count = self.tower.count(patches)?;
        let picture = self.picture.take().filter(|it| it.patches == count).map_or_else(|| self.allocate(count), Ok)?;
        for (index, values) in
            [(0, &patches.positions[..]), (2, &patches.values), (4, patches.rotations.as_flattened())]
        {
            self.queue.write(&picture.buffers[index], 0, cast_slice(values))?;
        }
        self.picture = Some(picture);
        Ok(())
    }

    fn run(&mut self, ops: &[Op]) -> Result<()> {
        let picture = self.picture.as_ref().expect("it has started");
        let launches: Vec<_> = ops.iter().flat_map(|&op| self.plan(op, picture)).collect();
        // SAFETY: the buffers are sized by the validated tower and the count of patches, as every launch is.
        unsafe { self.queue.launch(&launches) }
    }

    fn results(&mut self) -> Result<Vec<f32>> {
        let picture = self.picture.as_ref().expect("it has started");
        let mut results = vec![0.0; self.tower.sizes(picture.patches)[3]];
        self.queue.read(&picture.buffers[3], cast_slice_mut(&mut results)).map(|()| results)
    }

    fn rest(&mut self) {
        self.picture = None;
    }
}
