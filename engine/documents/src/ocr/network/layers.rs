//! The layers of a convolutional network, on pictures whose channels lie together.

use rayon::prelude::*;
use rten_tensor::Tensor;

use super::convolve::Convolution;

/// Values by [row][column][channel].
#[derive(Clone)]
pub struct Map {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    /// It may be longer than they are.
    pub values: Vec<f32>,
}

impl Map {
    fn len(&self) -> usize {
        self.height * self.width * self.channels
    }

    pub fn all(&self) -> &[f32] {
        &self.values[..self.len()]
    }

    pub fn all_mut(&mut self) -> &mut [f32] {
        let len = self.len();
        &mut self.values[..len]
    }

    #[inline(always)]
    pub fn pixel(&self, y: usize, x: usize) -> Option<&[f32]> {
        (y < self.height && x < self.width)
            .then(|| &self.values[(y * self.width + x) * self.channels..][..self.channels])
    }

    /// As ONNX has it.
    pub fn planes(&self) -> Tensor<f32> {
        let plane = |channel| self.all()[channel..].iter().step_by(self.channels).copied();
        Tensor::from_data(
            &[1, self.channels, self.height, self.width],
            Vec::from_iter((0..self.channels).flat_map(plane)),
        )
    }

    /// Calls `fill` with the row, the column and the values of each pixel.
    fn filled(mut self, fill: impl Fn(usize, usize, &mut [f32]) + Sync) -> Self {
        let (width, channels) = (self.width, self.channels);
        let row = |(y, row): (usize, &mut [f32])| {
            row.chunks_mut(channels).enumerate().for_each(|(x, pixel)| fill(y, x, pixel))
        };
        self.all_mut().par_chunks_mut(width * channels).with_min_len(16).enumerate().for_each(row);
        self
    }
}

/// Memory to use again. Fresh pages would cost as much as the arithmetic.
#[derive(Default)]
pub struct Spare(Vec<Vec<f32>>);

impl Spare {
    pub fn keep(&mut self, map: Option<Map>) {
        self.0.extend(map.map(|it| it.values));
    }

    /// With any values.
    pub fn map(&mut self, [height, width]: [usize; 2], channels: usize) -> Map {
        let len = height * width * channels;
        let fitting = (0..self.0.len())
            .filter(|&it| (len..=64 * len).contains(&self.0[it].len()))
            .min_by_key(|&it| self.0[it].len());
        Map { height, width, channels, values: fitting.map_or_else(|| vec![0.0; len], |it| self.0.swap_remove(it)) }
    }
}

/// What a layer sees for each pixel that it makes. All are for rows, and then for columns.
#[derive(Clone, Copy)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    /// Before and after the picture.
    pub padding: [[usize; 2]; 2],
}

impl Window {
    /// The size of the output.
    pub fn over(&self, input: &Map) -> Option<[usize; 2]> {
        let side = |axis: usize, side: usize| {
            Some(
                (side + self.padding[0][axis] + self.padding[1][axis]).checked_sub(self.size[axis])?
                    / self.stride[axis]
                    + 1,
            )
        };
        Some([side(0, input.height)?, side(1, input.width)?])
    }

    /// The pixel at `[down, across]` in the window of output `[y, x]`, unless that is padding.
    #[inline(always)]
    pub fn pixel<'a>(&self, input: &'a Map, [y, x]: [usize; 2], [down, across]: [usize; 2]) -> Option<&'a [f32]> {
        let y = (y * self.stride[0] + down).wrapping_sub(self.padding[0][0]);
        input.pixel(y, (x * self.stride[1] + across).wrapping_sub(self.padding[0][1]))
    }

    #[inline(always)]
    pub fn taps(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [rows, columns] = self.size;
        (0..rows).flat_map(move |down| (0..columns).map(move |across| [down, across]))
    }
}

pub enum Layer {
    Convolve(Convolution),
    /// Makes a square of pixels of this side out of each pixel's channels.
    Spread(usize),
    /// Repeats each pixel into a square of this side.
    Enlarge(usize),
    Maximum(Window),
    /// Over all pixels.
    Mean,
    Join,
    /// Either input may be one pixel, which then stands for all.
    Add,
    Multiply,
}

impl Layer {
    /// `None` if the inputs do not suit it.
    pub fn run(&self, inputs: &[&Map], spare: &mut Spare) -> Option<Map> {
        let input @ &Map { height, width, channels, .. } = *inputs.first()?;
        let copy = |to: &mut [f32], from: Option<&[f32]>, first: usize| {
            from.iter().for_each(|it| to.copy_from_slice(&it[first..][..to.len()]))
        };
        Some(match *self {
            Self::Convolve(ref convolution) => convolution.run(input, spare)?,
            Self::Spread(side) => spare
                .map([height * side, width * side], channels / (side * side))
                .filled(|y, x, to| copy(to, input.pixel(y / side, x / side), (y % side * side + x % side) * to.len())),
            Self::Enlarge(side) => spare
                .map([height * side, width * side], channels)
                .filled(|y, x, to| copy(to, input.pixel(y / side, x / side), 0)),
            Self::Maximum(window) => spare.map(window.over(input)?, channels).filled(|y, x, to| {
                to.fill(f32::MIN);
                for from in window.taps().filter_map(|tap| window.pixel(input, [y, x], tap)) {
                    to.iter_mut().zip(from).for_each(|(to, &from)| *to = if from > *to { from } else { *to });
                }
            }),
            Self::Mean => {
                let mut values = vec![0.0; channels];
                for row in input.all().chunks(width * channels) {
                    let mut sums = vec![0.0; channels];
                    row.chunks(channels)
                        .for_each(|pixel| sums.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += value));
                    values.iter_mut().zip(sums).for_each(|(mean, sum)| *mean += sum / (height * width) as f32);
                }
                Map { height: 1, width: 1, channels, values }
            }
            Self::Join => {
                inputs.iter().all(|it| (it.height, it.width) == (height, width)).then_some(())?;
                spare.map([height, width], inputs.iter().map(|it| it.channels).sum()).filled(|y, x, mut to| {
                    inputs
                        .iter()
                        .for_each(|it| copy(to.split_off_mut(..it.channels).unwrap_or_default(), it.pixel(y, x), 0));
                })
            }
            Self::Add => combine(inputs, spare, |a, b| a + b)?,
            Self::Multiply => combine(inputs, spare, |a, b| a * b)?,
        })
    }
}

/// `join` commutes.
fn combine(inputs: &[&Map], spare: &mut Spare, join: impl Fn(f32, f32) -> f32) -> Option<Map> {
    let (large, small) = match *inputs {
        [a, b] if a.len() < b.len() => (b, a),
        [a, b] => (a, b),
        _ => return None,
    };
    let fits = [(1, 1), (large.height, large.width)].contains(&(small.height, small.width))
        && small.channels == large.channels;
    let mut output = fits.then(|| spare.map([large.height, large.width], large.channels))?;
    for (to, from) in output.all_mut().chunks_mut(small.len()).zip(large.all().chunks(small.len())) {
        to.iter_mut().zip(from.iter().zip(small.all())).for_each(|(to, (&a, &b))| *to = join(a, b));
    }
    Some(output)
}
