//! The choice of instruction set.

use std::{fmt, str::FromStr};

use super::math::Simd;
use super::math::simd;
use crate::{Error, Result};

/// An instruction set that the kernels are written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// AVX-512 with VNNI.
    Avx512,
    /// AVX2 with the 256-bit form of VNNI.
    AvxVnni,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// NEON with the 8-bit matrix product.
    NeonI8mm,
    /// NEON with the dot product extension.
    Neon,
    /// Plain Rust, for any processor.
    Portable,
}

/// Work that is generic over the instruction set.
pub(super) trait WithSimd {
    type Output;

    fn run<S: Simd>(self, s: S) -> Self::Output;
}

impl WithSimd for () {
    type Output = ();

    fn run<S: Simd>(self, _: S) {}
}

impl Isa {
    const ALL: [Self; 6] = [Self::Avx512, Self::AvxVnni, Self::Avx2, Self::NeonI8mm, Self::Neon, Self::Portable];

    /// Those that this processor has, fastest first. The last is always [`Isa::Portable`].
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|isa| isa.run_if_present(()).is_some()).collect()
    }

    fn run_if_present<W: WithSimd>(self, work: W) -> Option<W::Output> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => simd::Avx512::detect().map(|s| work.run(s)),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => simd::AvxVnni::detect().map(|s| work.run(s)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => simd::Avx2::detect().map(|s| work.run(s)),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => simd::NeonI8mm::detect().map(|s| work.run(s)),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => simd::Neon::detect().map(|s| work.run(s)),
            Self::Portable => simd::Portable::detect().map(|s| work.run(s)),
            _ => None,
        }
    }

    pub(super) fn run<W: WithSimd>(self, work: W) -> Result<W::Output> {
        let absent = || format!("this processor lacks the instruction set {self}; {}", Self::remedy());
        self.run_if_present(work).ok_or_else(|| Error::Unavailable(absent()))
    }

    fn remedy() -> String {
        format!("choose one of: {}", Self::available().iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avx512 => "avx512",
            Self::AvxVnni => "avx-vnni",
            Self::Avx2 => "avx2",
            Self::NeonI8mm => "neon-i8mm",
            Self::Neon => "neon",
            Self::Portable => "portable",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|isa| isa.to_string().eq_ignore_ascii_case(name.trim()));
        known.ok_or_else(|| Error::Unavailable(format!("{name:?} is not an instruction set; {}", Self::remedy())))
    }
}
