//! Each kernel against a plain twin, on every instruction set that this processor has.

use bytemuck::Zeroable;
use fastrand::Rng;
use half::{bf16, f16};

use super::attention::{PAGE, Pages, Partial, Queries, SEGMENT};
use super::blocks::{Q4_0, Q4_1, Q5_0, Q5_1, Q8_0};
use super::cache::{self, Bytes, CacheForm, Halves};
use super::delta::{self, StripRow, Token};
use super::floats::Columns;
use super::inputs::{Float32, Input, Int32, Int256};
use super::nonlinear::{Iq4Nl, Iq4Xs, MxFp4};
use super::product::{Block, Rows, STRIP_TILES, Sums, Tiles};
use super::simd::{self, LANES, Line, Portable, Simd};
use super::superblocks::{Q2K, Q3K, Q4K, Q5K, Q6K};

macro_rules! on_every_isa {
    ($($body:ident),*) => {
        mod on_every_isa {
            use super::{Portable, Simd, simd};
            $(
                #[test]
                fn $body() {
                    #[cfg(target_arch = "x86_64")]
                    simd::Avx512::detect().map(super::$body);
                    #[cfg(target_arch = "x86_64")]
                    simd::AvxVnni::detect().map(super::$body);
                    #[cfg(target_arch = "x86_64")]
                    simd::Avx2::detect().map(super::$body);
                    #[cfg(target_arch = "aarch64")]
                    simd::NeonI8mm::detect().map(super::$body);
                    #[cfg(target_arch = "aarch64")]
                    simd::Neon::detect().map(super::$body);
                    super::$body(Portable);
                }
            )*
        }
    };
}

on_every_isa!(
    exp_is_accurate,
    inputs_round_to_nearest,
    products_equal_their_twin,
    attention_equals_its_twin,
    a_softmax_total_equals_its_twin,
    the_delta_rule_equals_its_twin
);

fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

fn exp_is_accurate<S: Simd>(s: S) {
    let exp = |x: f32| s.to_array(s.exp(s.float(x)))[0];
    for x in (-8600..8700).map(|x| x as f32 / 100.0) {
        assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 1e-6, "{x}");
    }
    assert_eq!([f32::NEG_INFINITY, -88.0, 0.0].map(exp), [0.0, 0.0, 1.0]);
    assert!(exp(f32::INFINITY).is_finite() && exp(f32::NAN).is_nan());
}

trait Decode: Input {
    fn decode(&self) -> Vec<f32>;
}

impl Decode for Float32 {
    fn decode(&self) -> Vec<f32> {
        self.to_vec()
    }
}

impl Decode for Int32 {
    fn decode(&self) -> Vec<f32> {
        bytemuck::cast_slice(&self.quants).iter().map(|&quant: &i8| f32::from(quant) * self.scale).collect()
    }
}

impl Decode for Int256 {
    fn decode(&self) -> Vec<f32> {
        bytemuck::cast_slice(&self.quants).iter().map(|&quant: &i8| f32::from(quant) * self.scale).collect()
    }
}

fn inputs_round_to_nearest<S: Simd>(s: S) {
    let mut rng = Rng::with_seed(1);
    for size in [0.0, 1e-30, 1.0, 1e30] {
        let values: Vec<f32> = noise(&mut rng, 256).iter().map(|value| value * size).collect();
        for decoded in [Int32::encode(s, &values).decode(), Int256::encode(s, &values).decode()] {
            assert!(decoded.iter().zip(&values).all(|(a, b)| (a - b).abs() <= size / 253.0), "{size}");
        }
    }
    assert!(Int256::encode(s, &[f32::NAN; 256]).scale.is_nan());
}

/// Random weights whose floats are finite, or weights and inputs all at their limit, which finds any overflow.
fn product_equals_its_twin<S: Simd, B: Block<Input: Decode>>(s: S, stored_bytes: usize, extreme: Option<u8>) {
    let (mut rng, cols, depth, most_rows) = (Rng::with_seed(2), B::Input::COLS, 9, 8 * S::STREAM_ROWS + 7);
    let mut weights = vec![vec![0.0; depth * cols]; STRIP_TILES * LANES];
    let mut blocks = vec![B::zeroed(); STRIP_TILES * depth];
    for (row, weights) in weights.iter_mut().enumerate() {
        for (block, weights) in blocks[row / LANES * depth..].iter_mut().zip(weights.chunks_mut(cols)) {
            let mut tame = false;
            while !tame {
                let byte = |_| extreme.filter(|_| rng.u8(..) > 24).unwrap_or_else(|| rng.u8(..));
                let mut stored: Vec<u8> = (0..stored_bytes).map(byte).collect();
                if stored_bytes >= 2 * cols {
                    stored.iter_mut().for_each(|byte| *byte = *byte & 0x83 | 0x38);
                }
                block.put(row % LANES, &stored);
                block.values(row % LANES, weights);
                tame = weights.iter().all(|weight| weight.abs() < 1e30);
            }
        }
    }
    let mut input = |_| B::Input::encode(s, &if extreme.is_some() { vec![-1.0; cols] } else { noise(&mut rng, cols) });
    let inputs: Vec<_> = (0..depth * most_rows).map(&mut input).collect();
    let product = |first: usize, count: usize| {
        let mut sums = vec![[0.0; LANES]; count * STRIP_TILES];
        let tiles = Tiles { blocks: &blocks, count: STRIP_TILES, depth, stride: depth, ahead: 4096 };
        let rows = Rows { blocks: &inputs[first..], count, stride: most_rows };
        B::multiply(s, tiles, rows, Sums { vectors: &mut sums, stride: STRIP_TILES });
        sums.concat()
    };

    let name = std::any::type_name::<(S, B)>();
    let alone: Vec<f32> = (0..most_rows).flat_map(|row| product(row, 1)).collect();
    for (row, found) in alone.chunks(weights.len()).enumerate() {
        let input: Vec<f32> = inputs[row..].iter().step_by(most_rows).flat_map(Decode::decode).collect();
        for (weights, &found) in weights.iter().zip(found) {
            let terms = || weights.iter().zip(&input).map(|(&a, &b)| f64::from(a) * f64::from(b));
            let (expected, size) = (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>());
            assert!((f64::from(found) - expected).abs() <= 1e-5 * size, "{name}: {found} is not {expected}");
        }
    }
    for count in (2..20).chain(most_rows - 6..=most_rows).filter(|&count| count <= most_rows) {
        assert!(product(0, count) == alone[..count * weights.len()], "{name}: {count} rows differ from one");
    }
}

#[test]
fn a_block_is_the_same_whether_its_rows_come_together_or_one_by_one() {
    fn compare<B: Block>(stored_bytes: usize) {
        let (mut stored, mut together, mut apart) = (vec![0; LANES * stored_bytes], B::zeroed(), B::zeroed());
        Rng::with_seed(3).fill(&mut stored);
        let rows = std::array::from_fn(|lane| &stored[lane * stored_bytes..][..stored_bytes]);
        together.put_all(&rows);
        rows.iter().enumerate().for_each(|(lane, row)| apart.put(lane, row));
        assert_eq!(bytemuck::bytes_of(&together), bytemuck::bytes_of(&apart));
    }
    compare::<Q4K>(144);
    compare::<Q5K>(176);
    compare::<Q6K>(210);
}

fn products_equal_their_twin<S: Simd>(s: S) {
    macro_rules! each_type {
        ($($block:ty: $stored_bytes:literal),*) => {
            for extreme in [None, Some(0xFF), Some(0x80)] {
                $(product_equals_its_twin::<S, $block>(s, $stored_bytes, extreme);)*
            }
        };
    }
    each_type!(Q2K: 84, Q3K: 110, Q4K: 144, Q5K: 176, Q6K: 210);
    each_type!(Q4_0: 18, Q4_1: 20, Q5_0: 22, Q5_1: 24, Q8_0: 34, Iq4Nl: 18, Iq4Xs: 136, MxFp4: 17);
    each_type!(Columns<f16>: 64, Columns<bf16>: 64, Columns<f32>: 128);
}

impl Pages for Vec<[Vec<Line>; 2]> {
    fn page(&self, index: usize) -> [&[Line]; 2] {
        self[index.min(self.len() - 1)].each_ref().map(Vec::as_slice)
    }
}

fn attention_equals_its_twin<S: Simd>(s: S) {
    attention_equals_its_twin_in::<S, Halves>(s, 1e-5);
    // A key is off by up to 1/127, and a value by a quarter of that.
    attention_equals_its_twin_in::<S, Bytes>(s, 0.015);
}

fn attention_equals_its_twin_in<S: Simd, F: CacheForm>(s: S, tolerance: f64) {
    let mut rng = Rng::with_seed(3);
    let lengths = [1, 31, 32, 33, SEGMENT, SEGMENT + 1, 2 * SEGMENT + 40];
    for head_dim in [32, 96, 256] {
        let mut vectors = |count: usize, size: f32| -> Vec<Vec<f32>> {
            let mut value = |_| f16::from_f32((rng.f32() - 0.5) * size).to_f32();
            (0..count).map(|_| (0..head_dim).map(&mut value).collect()).collect()
        };
        let (keys, values, queries) = (vectors(576, 4.0), vectors(576, 1.0), vectors(lengths.len(), 8.0));
        let mut pages =
            vec![
                [(); 2].map(|()| vec![[0; LANES]; head_dim / LANES * size_of::<F::Keys>() / size_of::<Line>()]);
                keys.len() / PAGE
            ];
        for position in 0..keys.len() {
            let [key_page, value_page] = &mut pages[position / PAGE];
            // What no query sees is as bad as it can be.
            let bad = (position >= lengths[6]).then(|| vec![[f32::NAN, f32::INFINITY][position % 2]; head_dim]);
            let [key, value] = [&keys, &values].map(|all| bad.as_ref().unwrap_or(&all[position]));
            cache::store::<S, F>(s, [key_page, value_page], position % PAGE, key, value);
        }
        let attend = |queries: &[Vec<f32>], lengths: &[usize]| {
            let mut group: Box<Queries> = bytemuck::zeroed_box();
            queries.iter().enumerate().for_each(|(i, query)| group.set::<S, F>(s, i, query));
            let mut results = vec![(Partial::EMPTY, vec![[0.0; LANES]; head_dim / LANES]); queries.len()];
            for segment in 0..lengths[lengths.len() - 1].div_ceil(SEGMENT) {
                group.attend::<S, F>(s, &pages, head_dim, lengths, segment);
                for (i, (partial, values)) in results.iter_mut().enumerate() {
                    if lengths[i] > segment * SEGMENT {
                        partial.merge(s, values, group.partial(i).0, group.partial(i).1);
                    }
                }
            }
            results.iter_mut().for_each(|(partial, values)| partial.finish(values));
            results.into_iter().map(|(_, values)| values.concat()).collect::<Vec<_>>()
        };

        for (i, found) in attend(&queries, &lengths).into_iter().enumerate() {
            assert!(found == attend(&queries[i..=i], &lengths[i..=i])[0], "query {i} depends on the others");
            let score = |key: &Vec<f32>| key.iter().zip(&queries[i]).map(|(&k, &q)| f64::from(k * q)).sum::<f64>();
            let weights: Vec<f64> =
                keys[..lengths[i]].iter().map(|key| (score(key) / (head_dim as f64).sqrt()).exp()).collect();
            for (dim, found) in found.into_iter().enumerate() {
                let sum: f64 = weights.iter().zip(&values).map(|(weight, value)| weight * f64::from(value[dim])).sum();
                assert!((f64::from(found) - sum / weights.iter().sum::<f64>()).abs() < tolerance, "query {i}");
            }
        }
    }
}

fn a_softmax_total_equals_its_twin<S: Simd>(s: S) {
    let mut rng = Rng::with_seed(10);
    for len in [1, 16, 45, 1000] {
        let logits: Vec<f32> = noise(&mut rng, len).iter().map(|value| value * 90.0).collect();
        let words = [0, u32::MAX, 0xffff, rng.u32(..)];
        let mask: Vec<u32> = (0..len.div_ceil(32)).map(|word| words[(word + len) % 4]).collect();
        let found = super::softmax::log_sum_exp(s, &logits, &mask);
        let twin = crate::Pick { survey: 1, ..crate::Pick::new(0, &mask, 1) }.select(&logits).survey.unwrap().allowed;
        assert!(found == twin || (found - twin).abs() < 1e-4, "{found} should be {twin}");
    }
}

fn the_delta_rule_equals_its_twin<S: Simd>(s: S) {
    let mut rng = Rng::with_seed(9);
    for width in [32, 96, 128] {
        let mut tokens = vec![Token::zeroed(); 7];
        for token in &mut tokens {
            for values in [&mut token.query, &mut token.key, &mut token.value] {
                values[..width].copy_from_slice(&noise(&mut rng, width));
            }
            delta::normalize(s, &mut token.key[..width], 1.0, 0.0);
            (token.decay, token.beta) = (rng.f32(), rng.f32());
        }
        let (mut matrix, mut results) = (vec![StripRow::zeroed(); width * width / 32], tokens.clone());
        results.chunks_mut(3).for_each(|tokens| delta::advance(s, &mut matrix, width, tokens));

        for column in 0..width {
            let mut state = vec![0.0f64; width];
            let dot =
                |state: &[f64], other: &[f32]| state.iter().zip(other).map(|(a, &b)| a * f64::from(b)).sum::<f64>();
            for (token, result) in tokens.iter().zip(&results) {
                state.iter_mut().for_each(|value| *value *= f64::from(token.decay));
                let change = f64::from(token.beta) * (f64::from(token.value[column]) - dot(&state, &token.key));
                state.iter_mut().zip(token.key).for_each(|(value, key)| *value += f64::from(key) * change);
                assert!((dot(&state, &token.query) - f64::from(result.value[column])).abs() < 1e-5, "{width} wide");
            }
        }
    }
}
