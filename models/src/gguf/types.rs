//! The numbers by which GGUF names value types, tensor types and quantizations.

use qwen_run_kernels::TensorType;

/// The type of a metadata value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    String,
    Array,
    U64,
    I64,
    F64,
}

impl ValueType {
    pub fn from_code(code: u32) -> Option<Self> {
        use ValueType::*;
        [U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64].get(code as usize).copied()
    }

    /// The size of a value, where that is fixed.
    pub fn size(self) -> Option<u64> {
        match self {
            Self::U8 | Self::I8 | Self::Bool => Some(1),
            Self::U16 | Self::I16 => Some(2),
            Self::U32 | Self::I32 | Self::F32 => Some(4),
            Self::U64 | Self::I64 | Self::F64 => Some(8),
            Self::String | Self::Array => None,
        }
    }
}

/// Every type of `ggml.h`, and our name for those that can be run.
const TENSOR_TYPES: [(u32, &str, Option<TensorType>); 32] = [
    (0, "F32", Some(TensorType::F32)),
    (1, "F16", Some(TensorType::F16)),
    (2, "Q4_0", Some(TensorType::Q4_0)),
    (3, "Q4_1", Some(TensorType::Q4_1)),
    (6, "Q5_0", Some(TensorType::Q5_0)),
    (7, "Q5_1", Some(TensorType::Q5_1)),
    (8, "Q8_0", Some(TensorType::Q8_0)),
    (9, "Q8_1", Some(TensorType::Q8_1)),
    (10, "Q2_K", Some(TensorType::Q2K)),
    (11, "Q3_K", Some(TensorType::Q3K)),
    (12, "Q4_K", Some(TensorType::Q4K)),
    (13, "Q5_K", Some(TensorType::Q5K)),
    (14, "Q6_K", Some(TensorType::Q6K)),
    (15, "Q8_K", Some(TensorType::Q8K)),
    (16, "IQ2_XXS", Some(TensorType::Iq2Xxs)),
    (17, "IQ2_XS", Some(TensorType::Iq2Xs)),
    (18, "IQ3_XXS", Some(TensorType::Iq3Xxs)),
    (19, "IQ1_S", Some(TensorType::Iq1S)),
    (20, "IQ4_NL", Some(TensorType::Iq4Nl)),
    (21, "IQ3_S", Some(TensorType::Iq3S)),
    (22, "IQ2_S", Some(TensorType::Iq2S)),
    (23, "IQ4_XS", Some(TensorType::Iq4Xs)),
    (24, "I8", None),
    (25, "I16", None),
    (26, "I32", None),
    (27, "I64", None),
    (28, "F64", None),
    (29, "IQ1_M", Some(TensorType::Iq1M)),
    (30, "BF16", Some(TensorType::BF16)),
    (34, "TQ1_0", None),
    (35, "TQ2_0", None),
    (39, "MXFP4", Some(TensorType::MxFp4)),
];

/// The type with this code, or else what to call it in an error.
pub(super) fn tensor_type(code: u32) -> Result<TensorType, String> {
    match TENSOR_TYPES.iter().find(|entry| entry.0 == code) {
        Some(&(_, name, kind)) => kind.ok_or_else(|| name.to_owned()),
        None => Err(format!("number {code}")),
    }
}

fn entry(kind: TensorType) -> (u32, &'static str) {
    let found = TENSOR_TYPES.iter().find(|entry| entry.2 == Some(kind));
    found.map(|&(code, name, _)| (code, name)).expect("the table has every type")
}

pub(super) fn tensor_type_code(kind: TensorType) -> u32 {
    entry(kind).0
}

pub(crate) fn tensor_type_name(kind: TensorType) -> &'static str {
    entry(kind).1
}

/// The name of a `general.file_type`, for the mixes whose tensors can be decoded.
pub(crate) fn file_type_name(code: u64) -> Option<&'static str> {
    Some(match code {
        0 => "F32",
        1 => "F16",
        2 => "Q4_0",
        3 => "Q4_1",
        7 => "Q8_0",
        8 => "Q5_0",
        9 => "Q5_1",
        10 => "Q2_K",
        11 => "Q3_K_S",
        12 => "Q3_K_M",
        13 => "Q3_K_L",
        14 => "Q4_K_S",
        15 => "Q4_K_M",
        16 => "Q5_K_S",
        17 => "Q5_K_M",
        18 => "Q6_K",
        19 => "IQ2_XXS",
        20 => "IQ2_XS",
        21 => "Q2_K_S",
        22 => "IQ3_XS",
        23 => "IQ3_XXS",
        24 => "IQ1_S",
        25 => "IQ4_NL",
        26 => "IQ3_S",
        27 => "IQ3_M",
        28 => "IQ2_S",
        29 => "IQ2_M",
        30 => "IQ4_XS",
        31 => "IQ1_M",
        32 => "BF16",
        38 => "MXFP4_MOE",
        _ => return None,
    })
}
