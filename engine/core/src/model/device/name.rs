//! What users call a device.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result};

/// The most GPUs that share a model.
const MAX_GPUS: usize = 8;

/// Where a model runs. It parses from, and prints as, the value of `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Device {
    /// The best real GPU that passes its self-check and is faster than the CPU. What it has no room for goes to further
    /// GPUs, and then to the CPU.
    #[default]
    Auto,
    /// Our CPU kernels.
    Cpu,
    /// The Vulkan device with this index, or the best one.
    Vulkan(Option<usize>),
    /// The CUDA device with this index, or the best one.
    Cuda(Option<usize>),
    /// These GPUs, each with some of the layers.
    Several(Gpus),
    /// candle's CPU routines.
    CandleCpu,
    /// candle's CUDA routines, with the feature `candle-cuda`.
    CandleCuda,
    /// candle's Metal routines, with the feature `metal`.
    CandleMetal,
}

impl TryFrom<String> for Device {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            Error::Options(format!(
                "{text:?} is not a device; use auto, cpu, vulkan[:N], cuda[:N] or candle[:cpu|cuda|metal]"
            ))
        };
        if text.contains(',') {
            return Gpus::parse(text).map(Self::Several).ok_or_else(|| {
                Error::Options(format!(
                    "{text:?} is not a list of GPUs; name up to {MAX_GPUS} different ones, as in cuda:0,cuda:1"
                ))
            });
        }
        let lower = text.trim().to_ascii_lowercase();
        let (family, member) = lower.split_once(':').map_or((lower.as_str(), None), |(a, b)| (a, Some(b)));
        let index = || member.map(str::parse).transpose().map_err(|_| unknown());
        match (family, member) {
            ("auto", None) => Ok(Self::Auto),
            ("cpu", None) => Ok(Self::Cpu),
            ("vulkan", _) => index().map(Self::Vulkan),
            ("cuda", _) => index().map(Self::Cuda),
            ("candle", None | Some("cpu")) => Ok(Self::CandleCpu),
            ("candle", Some("cuda")) => Ok(Self::CandleCuda),
            ("candle", Some("metal")) => Ok(Self::CandleMetal),
            _ => Err(unknown()),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (family, index) = match *self {
            Self::Auto => ("auto", None),
            Self::Cpu => ("cpu", None),
            Self::Vulkan(index) => ("vulkan", index),
            Self::Cuda(index) => ("cuda", index),
            Self::Several(gpus) => return f.write_str(&gpus.each().map(String::from).collect::<Vec<_>>().join(",")),
            Self::CandleCpu => ("candle:cpu", None),
            Self::CandleCuda => ("candle:cuda", None),
            Self::CandleMetal => ("candle:metal", None),
        };
        f.write_str(family)?;
        index.map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}

/// Two or more GPUs, in order. It comes from parsing a [`Device`] such as `cuda:0,cuda:1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpus([Option<(bool, u8)>; MAX_GPUS]);

impl Gpus {
    fn parse(list: &str) -> Option<Self> {
        let mut gpus = [None; MAX_GPUS];
        for (at, name) in list.split(',').enumerate() {
            let gpu = match name.parse().ok()? {
                Device::Cuda(index) => Some((true, index?.try_into().ok()?)),
                Device::Vulkan(index) => Some((false, index?.try_into().ok()?)),
                _ => None,
            };
            *gpus.get_mut(at)? = Some(gpu.filter(|_| !gpus.contains(&gpu))?);
        }
        Some(Self(gpus))
    }

    pub(super) fn each(self) -> impl Iterator<Item = Device> {
        let device =
            |(is_cuda, index): (bool, u8)| if is_cuda { Device::Cuda } else { Device::Vulkan }(Some(index.into()));
        self.0.into_iter().flatten().map(device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_and_print() {
        for name in [
            "auto",
            "cpu",
            "vulkan",
            "vulkan:1",
            "cuda:0",
            "candle:cpu",
            "candle:cuda",
            "candle:metal",
            "cuda:1,vulkan:0",
        ] {
            assert_eq!(name.to_uppercase().parse::<Device>().unwrap().to_string(), name);
        }
        for name in [
            "",
            "gpu",
            "cpu:0",
            "cuda:",
            "cuda:-1",
            "candle:0",
            "cuda:0,",
            "cuda,cuda:1",
            "cuda:0,cpu",
            "cuda:0,cuda:0",
        ] {
            assert!(name.parse::<Device>().is_err(), "{name}");
        }
    }
}
