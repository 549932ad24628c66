//! A convolution with its bias and its activation, in one pass. A vector holds consecutive channels of one pixel.

use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Gelu, Sigmoid};

use super::layers::{Map, Spare, Window};

/// The pixels whose sums are in registers together.
const PIXELS: usize = 6;
/// The pixels of a task, which stay in the cache while each panel passes over them.
const TASK_PIXELS: usize = 16 * PIXELS;
/// The vectors that a depthwise convolution takes together.
const VECTORS: usize = 3;
/// Those of the widest instruction set.
const MAX_LANES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    None,
    Relu,
    Gelu,
    Sigmoid,
    /// The slope and the offset.
    HardSigmoid(f32, f32),
}

impl Activation {
    #[inline(always)]
    fn apply<I: Isa>(self, isa: I, sum: I::F32) -> I::F32 {
        let ops = isa.f32();
        match self {
            Self::None => sum,
            Self::Relu => ops.max(sum, ops.zero()),
            Self::Gelu => Gelu {}.eval(isa, sum),
            Self::Sigmoid => Sigmoid {}.eval(isa, sum),
            Self::HardSigmoid(slope, offset) => {
                ops.clamp(ops.mul_add(sum, ops.splat(slope), ops.splat(offset)), ops.zero(), ops.one())
            }
        }
    }
}

/// The weights of some outputs, by [tap][input][output], with zeros up to whole vectors.
struct Panel {
    first: usize,
    width: usize,
    /// They begin at `start`, which is aligned to a cache line.
    weights: Vec<f32>,
    start: usize,
}

pub struct Convolution {
    window: Window,
    inputs: usize,
    outputs: usize,
    /// Whether each output sees only the input of its own channel.
    is_depthwise: bool,
    panels: Vec<Panel>,
    /// With zeros after them, for the last panel.
    biases: Vec<f32>,
    pub activation: Activation,
    /// Stands for a pixel of padding.
    zeros: Vec<f32>,
}

struct Lanes;

impl SimdOp for Lanes {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        isa.f32().len()
    }
}

impl Convolution {
    /// `weight` takes an output, an input and a tap. A depthwise one has one input, and must have whole panels.
    pub fn new(
        window: Window,
        [outputs, inputs]: [usize; 2],
        is_depthwise: bool,
        weight: impl Fn(usize, usize, usize) -> f32,
    ) -> Option<Self> {
        let (lanes, taps) = (Lanes.dispatch(), window.size[0] * window.size[1]);
        // AVX2 has half the registers of the others.
        let most = if is_depthwise {
            VECTORS
        } else if lanes == 8 {
            2
        } else {
            4
        };
        let vectors = outputs.div_ceil(lanes);
        let width = vectors.div_ceil(vectors.div_ceil(most)) * lanes;
        if lanes > MAX_LANES || is_depthwise && !outputs.is_multiple_of(VECTORS * lanes) {
            return None;
        }
        let panel = |first: usize| {
            let mut weights = vec![0.0; taps * inputs * width + MAX_LANES];
            let start = weights.as_ptr().align_offset(64).min(MAX_LANES);
            for (at, row) in weights[start..].chunks_mut(width).take(taps * inputs).enumerate() {
                row.iter_mut()
                    .zip(first..outputs)
                    .for_each(|(to, output)| *to = weight(output, at % inputs, at / inputs));
            }
            Panel { first, width, weights, start }
        };
        let (panels, inputs) =
            ((0..outputs).step_by(width).map(panel).collect(), if is_depthwise { outputs } else { inputs });
        let (biases, zeros) = (vec![0.0; outputs + width], vec![0.0; inputs]);
        Some(Self { window, inputs, outputs, is_depthwise, panels, biases, activation: Activation::None, zeros })
    }

    /// Adds biases, which repeat if they are fewer than the outputs.
    pub fn add(&mut self, biases: &[f32]) {
        self.biases[..self.outputs].iter_mut().zip(biases.iter().cycle()).for_each(|(own, bias)| *own += bias);
    }

    pub fn run(&self, input: &Map, spare: &mut Spare) -> Option<Map> {
        let size = self.window.over(input).filter(|_| input.channels == self.inputs)?;
        let mut output = spare.map(size, self.outputs);
        let task =
            |(index, output)| Task { of: self, input, width: size[1], first: index * TASK_PIXELS, output }.dispatch();
        output.all_mut().par_chunks_mut(TASK_PIXELS * self.outputs).with_min_len(8).enumerate().for_each(task);
        Some(output)
    }
}

/// The outputs of some consecutive pixels.
struct Task<'a> {
    of: &'a Convolution,
    input: &'a Map,
    /// Of the whole output.
    width: usize,
    first: usize,
    output: &'a mut [f32],
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let of = self.of;
        if of.is_depthwise {
            return self.depthwise(isa);
        }
        for panel in &of.panels {
            match panel.width / isa.f32().len() {
                1 => self.dense::<I, 1>(isa, panel),
                2 => self.dense::<I, 2>(isa, panel),
                3 => self.dense::<I, 3>(isa, panel),
                _ => self.dense::<I, 4>(isa, panel),
            }
        }
    }
}

// Closures would not be compiled for the instruction set, so these are plain loops.
#[expect(clippy::needless_range_loop)]
impl Task<'_> {
    #[inline(always)]
    fn dense<I: Isa, const N: usize>(&mut self, isa: I, panel: &Panel) {
        let (ops, of) = (isa.f32(), self.of);
        let (lanes, count) = (ops.len(), of.inputs);
        for (group, output) in self.output.chunks_mut(PIXELS * of.outputs).enumerate() {
            let first = self.first + group * PIXELS;
            let places: [_; PIXELS] = std::array::from_fn(|it| [(first + it) / self.width, (first + it) % self.width]);
            let mut sums = [[ops.zero(); N]; PIXELS];
            for v in 0..N {
                let bias = ops.load(&of.biases[panel.first + v * lanes..]);
                for p in 0..PIXELS {
                    sums[p][v] = bias;
                }
            }
            for (tap, weights) in of.window.taps().zip(panel.weights[panel.start..].chunks_exact(count * N * lanes)) {
                let mut inputs = [&of.zeros[..count]; PIXELS];
                for p in 0..PIXELS {
                    inputs[p] = &of.window.pixel(self.input, places[p], tap).unwrap_or(&of.zeros)[..count];
                }
                for (input, row) in (0..count).zip(weights.chunks_exact(N * lanes)) {
                    let mut weights = [ops.zero(); N];
                    for v in 0..N {
                        weights[v] = ops.load(&row[v * lanes..]);
                    }
                    for p in 0..PIXELS {
                        let value = ops.splat(inputs[p][input]);
                        for v in 0..N {
                            sums[p][v] = ops.mul_add(value, weights[v], sums[p][v]);
                        }
                    }
                }
            }
            // The sums leave the registers here, so that the loop above can keep them there.
            let mut stored = [[[0.0; MAX_LANES]; N]; PIXELS];
            for p in 0..PIXELS {
                for v in 0..N {
                    ops.store(sums[p][v], &mut stored[p][v]);
                }
            }
            for (pixel, stored) in output.chunks_mut(of.outputs).zip(&mut stored) {
                for (to, sum) in pixel[panel.first..].chunks_mut(lanes).zip(stored) {
                    let result = of.activation.apply(isa, ops.load(sum));
                    if to.len() == lanes {
                        ops.store(result, to);
                    } else {
                        ops.store(result, sum);
                        to.copy_from_slice(&sum[..to.len()]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn depthwise<I: Isa>(&mut self, isa: I) {
        let (ops, of) = (isa.f32(), self.of);
        let (lanes, width, mut inputs) = (ops.len(), VECTORS * ops.len(), Vec::new());
        for (pixel, output) in (self.first..).zip(self.output.chunks_mut(of.outputs)) {
            let place = [pixel / self.width, pixel % self.width];
            inputs.clear();
            of.window.taps().for_each(|tap| inputs.push(of.window.pixel(self.input, place, tap).unwrap_or(&of.zeros)));
            for (panel, output) in of.panels.iter().zip(output.chunks_exact_mut(width)) {
                let mut sums = [ops.zero(); VECTORS];
                for (input, weights) in inputs.iter().zip(panel.weights[panel.start..].chunks_exact(width)) {
                    let input = &input[panel.first..][..width];
                    for v in 0..VECTORS {
                        sums[v] = ops.mul_add(ops.load(&input[v * lanes..]), ops.load(&weights[v * lanes..]), sums[v]);
                    }
                }
                for v in 0..VECTORS {
                    let sum = ops.add(sums[v], ops.load(&of.biases[panel.first + v * lanes..]));
                    ops.store(of.activation.apply(isa, sum), &mut output[v * lanes..]);
                }
            }
        }
    }
}
