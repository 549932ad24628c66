//! A vision tower as data: a transformer over the patches of one picture, which gives rows for the decoder.

mod linear;
pub mod sample;

pub use self::linear::Linear;
use crate::{Error, Result};

/// The most patches of one picture.
pub const MAX_PATCHES: usize = 1 << 15;

/// Everything that a back end needs to run a tower.
#[derive(Clone, Debug)]
pub struct Tower {
    /// The width of a patch's residual stream.
    pub width: usize,
    /// The heads that attention divides it into.
    pub heads: usize,
    /// Added to the variance in every norm.
    pub norm_eps: f32,
    /// Whether the CPU may round the blocks' weights and inputs to 8 bits.
    pub rounds: bool,
    /// Makes a patch's values a row, which is added to the residual stream.
    pub patch: Linear,
    /// The blocks, in order.
    pub blocks: Vec<Block>,
    /// So many patches that follow each other become one row of the decoder.
    pub group: usize,
    /// Each gives one plane of the results. The first reads the last block.
    pub mergers: Vec<Merger>,
}

/// The weights and the biases of a layer norm.
#[derive(Clone, Debug)]
pub struct LayerNorm(pub Vec<f32>, pub Vec<f32>);

/// Attention among all patches, and then a network with the tanh form of GELU. Each has its norm before it.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "they are a transformer's usual parts")]
pub struct Block {
    pub norms: [LayerNorm; 2],
    pub qkv: Linear,
    pub output: Linear,
    pub up: Linear,
    pub down: Linear,
}

/// Makes a row of the decoder from each group of patches.
#[derive(Clone, Debug)]
pub struct Merger {
    /// The block whose result it reads.
    pub block: usize,
    /// It is as wide as a patch or as a group.
    pub norm: LayerNorm,
    /// An inner layer, with the exact form of GELU.
    pub up: Option<Linear>,
    /// Gives the decoder's width.
    pub down: Linear,
}

/// What a tower reads. Each field has one row for each patch.
#[derive(Clone, Debug, Default)]
pub struct Patches {
    /// The pixels, padded to [`Linear::inputs`].
    pub values: Vec<f32>,
    /// What the residual stream begins as.
    pub positions: Vec<f32>,
    /// `[cos, sin]` for each pair `(i, i + half)` of a head's queries and keys.
    pub rotations: Vec<[f32; 2]>,
}

/// Where an operation reads or writes. Rows lie end to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// The residual stream.
    Hidden,
    /// The same after a norm, or attention's result.
    Normed,
    /// The patches' values at first, and then what a product has widened.
    Wide,
    /// This plane of the results.
    Results(usize),
}

/// What becomes of a product with its bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "their names say it")]
pub enum Finish {
    Set,
    Add,
    TanhGelu,
    ExactGelu,
}

/// An operation on every patch. Weights go by their place in [`Tower::norms`] and [`Tower::linears`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's formula names its fields")]
pub enum Op {
    /// `Normed = norm(Hidden)`, in rows as wide as the norm.
    Norm(usize),
    /// `to = finish(linear · from)`, where a row stands for `group` patches.
    Product { linear: usize, from: Rows, to: Rows, group: usize, finish: Finish },
    /// `Normed` = the attention of the queries, keys and values in `Wide`.
    Attend,
}

/// A loaded tower. It runs a stretch at a time, so that its caller can do other work in between.
pub trait Encoder: Send {
    /// Begins a picture that [suits](Tower::count) the tower, and gives up any other.
    fn start(&mut self, patches: &Patches) -> Result<()>;

    /// Runs the next of the tower's [`stretches`](Tower::stretches).
    fn run(&mut self, ops: &[Op]) -> Result<()>;

    /// Plane after plane, a row for each group of patches.
    fn results(&mut self) -> Result<Vec<f32>>;

    /// Gives back the memory that pictures have needed.
    fn rest(&mut self);
}

impl Tower {
    /// The values of a head.
    pub fn head_width(&self) -> usize {
        self.width / self.heads
    }

    /// The width of a row of the results.
    pub fn result_width(&self) -> usize {
        self.mergers[0].down.outputs()
    }

    /// The values of each of [`Rows`] for so many patches. The last is for all planes of the results.
    pub fn sizes(&self, patches: usize) -> [usize; 4] {
        let of_blocks = self.blocks.iter().flat_map(|it| [it.qkv.outputs(), it.up.outputs()]);
        let of_mergers = self.mergers.iter().flat_map(|it| &it.up).map(|it| it.outputs().div_ceil(self.group));
        let wide = of_blocks.chain(of_mergers).fold(self.patch.inputs(), usize::max);
        let results = self.mergers.len() * patches / self.group * self.result_width();
        [patches * self.width, patches * self.width, patches * wide, results]
    }

    /// Every norm, in the order of their numbers.
    pub fn norms(&self) -> impl Iterator<Item = &LayerNorm> {
        self.blocks.iter().flat_map(|it| &it.norms).chain(self.mergers.iter().map(|it| &it.norm))
    }

    /// Every linear layer, likewise.
    pub fn linears(&self) -> impl Iterator<Item = &Linear> {
        let of_blocks = self.blocks.iter().flat_map(|it| [&it.qkv, &it.output, &it.up, &it.down]);
        let of_mergers = self.mergers.iter().flat_map(|it| it.up.iter().chain([&it.down]));
        [&self.patch].into_iter().chain(of_blocks).chain(of_mergers)
    }

    /// All operations, cut after each half of a block.
    pub fn stretches(&self) -> Vec<Vec<Op>> {
        use {Finish::*, Rows::*};
        let product = |linear, from, to, group, finish| Op::Product { linear, from, to, group, finish };
        let mut all = vec![vec![product(0, Wide, Hidden, 1, Add)]];
        for block in 0..self.blocks.len() {
            let ([qkv, output, up, down], norm) = ([1, 2, 3, 4].map(|it| 4 * block + it), 2 * block);
            let attention = [product(qkv, Normed, Wide, 1, Set), Op::Attend, product(output, Normed, Hidden, 1, Add)];
            all.push([&[Op::Norm(norm)], &attention[..]].concat());
            all.push(vec![
                Op::Norm(norm + 1),
                product(up, Normed, Wide, 1, TanhGelu),
                product(down, Wide, Hidden, 1, Add),
            ]);
            let mut first = 1 + 4 * self.blocks.len();
            for (plane, merger) in self.mergers.iter().enumerate() {
                let (has_up, mut ops) = (merger.up.is_some(), vec![Op::Norm(2 * self.blocks.len() + plane)]);
                ops.extend(has_up.then(|| product(first, Normed, Wide, self.group, ExactGelu)));
                first += usize::from(has_up) + 1;
                ops.push(product(first - 1, if has_up { Wide } else { Normed }, Results(plane), self.group, Set));
                all.extend((merger.block == block).then_some(ops));
            }
        }
        all
    }

    /// Runs all of a picture at once.
    pub fn encode(&self, encoder: &mut dyn Encoder, patches: &Patches) -> Result<Vec<f32>> {
        encoder.start(patches)?;
        self.stretches().iter().try_for_each(|ops| encoder.run(ops))?;
        encoder.results()
    }

    /// How many patches there are, unless they do not suit it. Kernels index memory on the strength of this.
    pub fn count(&self, Patches { values, positions, rotations }: &Patches) -> Result<usize> {
        let count = positions.len() / self.width;
        let lengths = [self.patch.inputs(), self.width, self.head_width() / 2].map(|width| count * width);
        let is_sound = (1..=MAX_PATCHES).contains(&count) && count.is_multiple_of(self.group);
        match is_sound && lengths == [values.len(), positions.len(), rotations.len()] {
            true => Ok(count),
            false => Err(Error::Shape(format!("a picture needs whole groups of up to {MAX_PATCHES} patches"))),
        }
    }

    /// Checks every size, likewise.
    pub fn validate(&self) -> Result<()> {
        let (width, joined) = (self.width, self.width * self.group);
        let has_heads =
            (1..=256).contains(&self.heads) && width.is_multiple_of(4 * self.heads) && self.head_width() <= 256;
        let is = |linear: &Linear, outputs, inputs| linear.shape() == Some([outputs, inputs]);
        let inner = |linear: &Linear| linear.shape().map_or(0, |[outputs, _]| outputs);
        let spans = |LayerNorm(weights, biases): &LayerNorm, len| [weights.len(), biases.len()] == [len; 2];
        let is_block = |Block { norms, qkv, output, up, down }: &Block| {
            let has_network = is(up, inner(up), width) && is(down, width, inner(up));
            has_network
                && is(qkv, 3 * width, width)
                && is(output, width, width)
                && norms.iter().all(|it| spans(it, width))
        };
        let is_merger = |Merger { block, norm, up, down }: &Merger| {
            let has_products = up.iter().all(|up| is(up, inner(up), joined))
                && is(down, self.result_width(), up.as_ref().map_or(joined, inner));
            has_products && *block < self.blocks.len() && (spans(norm, width) || spans(norm, joined))
        };
        let fault = if width == 0 || !width.is_multiple_of(32) || !has_heads {
            "its width must be a multiple of 32, in heads that are a multiple of 4 and at most 256 wide"
        } else if inner(&self.patch) != width || !self.blocks.iter().all(is_block) {
            "the matrices of its blocks do not fit together"
        } else if !(1..=crate::MAX_INSET_PLANES).contains(&self.mergers.len()) || !self.mergers.iter().all(is_merger) {
            "its mergers do not fit its blocks"
        } else {
            return Ok(());
        };
        Err(Error::Shape(format!("the vision tower cannot run: {fault}")))
    }
}
