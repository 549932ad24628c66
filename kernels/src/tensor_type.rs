//! GGML's block formats, and the plain routines that encode and decode them.

use std::borrow::Cow;

use anamnesis::{F32Out, GgufType};
use candle_core::quantized::{GgmlDType, QTensor};

use crate::{Error, Result};

/// The crate that knows a type.
enum Codec {
    /// Encodes, decodes and multiplies.
    Candle(GgmlDType),
    /// Only decodes.
    Anamnesis(GgufType),
}

macro_rules! tensor_types {
    (candle: $($common:ident),*; anamnesis: $($rare:ident = $name:ident),*) => {
        /// How a matrix stores its values. The names are GGML's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "GGML defines them")]
        pub enum TensorType {
            $($common,)*
            $($rare,)*
        }

        impl TensorType {
            fn codec(self) -> Codec {
                match self {
                    $(Self::$common => Codec::Candle(GgmlDType::$common),)*
                    $(Self::$rare => Codec::Anamnesis(GgufType::$name),)*
                }
            }
        }
    };
}

tensor_types! {
    candle: F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2K, Q3K, Q4K, Q5K, Q6K, Q8K;
    anamnesis: Iq4Nl = IQ4_NL, Iq4Xs = IQ4_XS, Iq3S = IQ3_S, Iq3Xxs = IQ3_XXS, Iq2S = IQ2_S, Iq2Xs = IQ2_XS,
        Iq2Xxs = IQ2_XXS, Iq1M = IQ1_M, Iq1S = IQ1_S, MxFp4 = MXFP4
}

impl TensorType {
    /// The values in a block.
    pub fn block_size(self) -> usize {
        match self.codec() {
            Codec::Candle(kind) => kind.block_size(),
            Codec::Anamnesis(kind) => kind.block_size(),
        }
    }

    /// The bytes in a block.
    pub fn type_size(self) -> usize {
        match self.codec() {
            Codec::Candle(kind) => kind.type_size(),
            Codec::Anamnesis(kind) => kind.type_size().expect("a type that can be decoded has a size"),
        }
    }

    /// candle's name for the type. It has none for the IQ types and MXFP4.
    pub(crate) fn in_candle(self) -> Option<GgmlDType> {
        match self.codec() {
            Codec::Candle(kind) => Some(kind),
            Codec::Anamnesis(_) => None,
        }
    }

    /// The blocks nearest to `values`, which fill a whole number of them.
    pub(crate) fn encode(self, values: &[f32]) -> Result<Vec<u8>> {
        let kind = self.in_candle().ok_or_else(|| Error::Shape(format!("{self:?} can be read but not written")))?;
        let tensor = candle_core::Tensor::from_slice(values, values.len(), &candle_core::Device::Cpu)?;
        Ok(QTensor::quantize(&tensor, kind)?.data()?.into_owned())
    }

    /// The values of whole `blocks`.
    pub(crate) fn decode(self, blocks: &[u8]) -> Result<Vec<f32>> {
        let count = blocks.len() / self.type_size() * self.block_size();
        match self.codec() {
            Codec::Candle(kind) => Ok(kind.from_data(Cow::Borrowed(blocks)).dequantize(count)?.as_slice()?.to_vec()),
            Codec::Anamnesis(kind) => {
                let floats =
                    anamnesis::dequantize_gguf::<F32Out>(blocks, kind, count).map_err(std::io::Error::other)?;
                Ok(floats.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
            }
        }
    }
}
