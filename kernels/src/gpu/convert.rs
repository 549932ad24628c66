//! Tensor types that have no GPU kernel, turned into ones that do as they are read.

use std::{io, sync::Arc};

use half::f16;

use crate::{Graph, Layer, Matrix, ReadAt, Result, TensorType};

/// The types that every GPU back end has kernels for.
pub const NATIVE_TYPES: [TensorType; 9] = {
    use TensorType::*;
    [Q4K, Q5K, Q6K, Q8_0, F16, Q4_0, Iq4Nl, Iq4Xs, MxFp4]
};

/// Validates `graph`, and returns it with only [`NATIVE_TYPES`]. Nothing is read until its rows are.
///
/// Q5_0 becomes Q8_0, and Q3_K becomes Q6_K, without loss. The IQ types below 4 bits are rounded to Q8_0, and the
/// rest to F16.
///
/// The exceptions are routers and the weights of shared experts, which become F32 and are no part of any product: a
/// little rounding in a router would choose other experts.
pub fn convert(graph: &Graph) -> Result<Graph> {
    graph.validate()?;
    let mut matrices: Vec<_> = graph.matrices.iter().map(convert_matrix).collect();
    for experts in graph.layers.iter().filter_map(Layer::experts) {
        for id in experts.shared.map(|shared| shared.weight).into_iter().chain([experts.router]) {
            matrices[id.0] = converted(&graph[id], TensorType::F32);
        }
    }
    Ok(Graph { matrices, ..graph.clone() })
}

fn convert_matrix(matrix: &Matrix) -> Matrix {
    let kind = match matrix.kind {
        kind if NATIVE_TYPES.contains(&kind) => return matrix.clone(),
        TensorType::Q5_0 => TensorType::Q8_0,
        TensorType::Q3K => TensorType::Q6K,
        kind if kind.in_candle().is_none() => TensorType::Q8_0,
        _ => TensorType::F16,
    };
    converted(matrix, kind)
}

fn converted(matrix: &Matrix, kind: TensorType) -> Matrix {
    Matrix { kind, source: Arc::new(Converted { from: matrix.clone(), to: kind }), offset: 0, ..*matrix }
}

struct Converted {
    from: Matrix,
    to: TensorType,
}

impl ReadAt for Converted {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let row_bytes = self.from.cols / self.to.block_size() * self.to.type_size();
        let offset = offset as usize;
        let rows = offset / row_bytes..(offset + buffer.len()).div_ceil(row_bytes);
        let mut stored = Vec::new();
        self.from.read_rows(rows, &mut stored).map_err(io::Error::other)?;
        let values = self.from.kind.decode(&stored).map_err(io::Error::other)?;
        let blocks = stored.chunks(self.from.kind.type_size()).zip(values.chunks(self.from.kind.block_size()));
        let bytes: Vec<u8> = match self.to {
            TensorType::Q8_0 if self.from.kind == TensorType::Q5_0 => {
                blocks.flat_map(|(block, values)| widen_to_q8_0(block, values)).collect()
            }
            TensorType::Q8_0 => self.to.encode(&values).map_err(io::Error::other)?,
            TensorType::Q6K => blocks.flat_map(|(block, values)| widen_to_q6_k(block, values)).collect(),
            TensorType::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            _ if values.iter().any(|value| value.abs() > f16::MAX.to_f32()) => {
                return Err(io::Error::other("a weight is too large for a GPU's 16-bit floats; run on the CPU"));
            }
            _ => values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect(),
        };
        buffer.copy_from_slice(&bytes[offset % row_bytes..][..buffer.len()]);
        Ok(())
    }
}

/// The integer that `scale` multiplies to give `value`, or 0 where the scale is 0.
fn quant(value: f32, scale: f32) -> i8 {
    (value / scale).round() as i8
}

/// Q5_0 and Q8_0 both begin with an f16 scale, which multiplies 32 signed integers.
fn widen_to_q8_0(block: &[u8], values: &[f32]) -> [u8; 34] {
    let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
    std::array::from_fn(|i| if i < 2 { block[i] } else { quant(values[i - 2], scale) as u8 })
}

/// Q3_K and Q6_K both end with an f16 scale, which multiplies 16 signed scales, each for 16 signed integers.
fn widen_to_q6_k(block: &[u8], values: &[f32]) -> [u8; 210] {
    let packed = &block[96..108];
    let scales: [i8; 16] = std::array::from_fn(|i| {
        (packed[i % 8] >> (i / 8 * 4) & 15 | (packed[8 + i % 4] >> (i / 4 * 2) & 3) << 4) as i8 - 32
    });
    let scale = f16::from_le_bytes([block[108], block[109]]).to_f32();
    let mut wide = [0; 210];
    for (i, &value) in values.iter().enumerate() {
        let bits = quant(value, scale * f32::from(scales[i / 16])).wrapping_add(32) as u8;
        let (half, within) = (i / 128, i % 128);
        wide[half * 64 + within % 64] |= (bits & 15) << (within / 64 * 4);
        wide[128 + half * 32 + within % 32] |= (bits >> 4) << (within / 32 * 2);
    }
    wide[192..208].copy_from_slice(bytemuck::cast_slice(&scales));
    wide[208..].copy_from_slice(&block[108..]);
    wide
}

#[cfg(test)]
mod tests {
    use super::*;
    use TensorType::*;

    #[test]
    fn conversion_keeps_the_values() {
        let mut rng = fastrand::Rng::with_seed(1);
        let values: Vec<f32> = (0..4 * 512).map(|i| if i / 256 == 3 { 0.0 } else { rng.f32() - 0.5 }).collect();
        let rounding = 0.5f32.powi(11);
        let lossless = [Q4_0, Q5_0, Q3K].map(|kind| (kind, 0.0));
        for (kind, tolerance) in lossless.into_iter().chain([Q4_1, Q5_1, Q2K, BF16, F32].map(|kind| (kind, rounding))) {
            let matrix = Matrix::quantize(kind, 4, 512, &values).unwrap();
            let converted = convert_matrix(&matrix);
            assert!(NATIVE_TYPES.contains(&converted.kind));
            let (before, after) = (matrix.dequantize_rows(1..4).unwrap(), converted.dequantize_rows(1..4).unwrap());
            assert!(before.iter().zip(&after).all(|(a, b)| (a - b).abs() <= tolerance), "{kind:?}");
        }
    }

    #[test]
    fn narrow_iq_types_become_q8_0() {
        let mut rng = fastrand::Rng::with_seed(2);
        for (kind, tolerance) in [(Iq3S, 0.005), (Iq2Xxs, 0.005)] {
            let matrix = crate::random::matrix(kind, 4, 512, &mut rng).unwrap();
            let converted = convert_matrix(&matrix);
            let (before, after) = (matrix.dequantize_rows(1..4).unwrap(), converted.dequantize_rows(1..4).unwrap());
            let limit = tolerance * before.iter().fold(0.0, |largest, value| value.abs().max(largest));
            assert_eq!(converted.kind, Q8_0);
            assert!(before.iter().zip(&after).all(|(a, b)| (a - b).abs() <= limit), "{kind:?}");
        }
    }

    #[test]
    fn four_bit_types_keep_their_size() {
        for kind in [Q4_0, Iq4Nl, Iq4Xs, MxFp4] {
            let matrix = crate::random::matrix(kind, 32, 512, &mut fastrand::Rng::with_seed(2)).unwrap();
            assert_eq!(convert_matrix(&matrix).bytes(), matrix.bytes());
        }
    }

    #[test]
    fn a_weight_beyond_f16_is_refused() {
        let matrix = convert_matrix(&Matrix::quantize(F32, 1, 32, &[1e6; 32]).unwrap());
        assert!(matrix.dequantize_rows(0..1).unwrap_err().to_string().contains("too large"));
    }
}
