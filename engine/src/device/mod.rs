//! Names devices, and chooses one for a model.

use std::{cmp::Reverse, fmt, str::FromStr};

use qwen_run_kernels as kernels;
use qwen_run_kernels::{
    DeviceInfo, DeviceKind, Graph, Runner, candle::Candle, check::Comparison, cpu::Cpu, memory::Bytes,
};

use crate::{Error, Result};

/// Where a model runs. It parses from, and prints as, the value of `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best real GPU that fits the model and passes its self-check, or else the CPU.
    #[default]
    Auto,
    /// Our CPU kernels.
    Cpu,
    /// The Vulkan device with this index, or the best one.
    Vulkan(Option<usize>),
    /// The CUDA device with this index, or the best one.
    Cuda(Option<usize>),
    /// candle's CPU routines.
    CandleCpu,
    /// candle's CUDA routines, with the feature `candle-cuda`.
    CandleCuda,
    /// candle's Metal routines, with the feature `metal`.
    CandleMetal,
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            Error::Options(format!(
                "{text:?} is not a device; use auto, cpu, vulkan[:N], cuda[:N] or candle[:cpu|cuda|metal]"
            ))
        };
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
            Self::CandleCpu => ("candle:cpu", None),
            Self::CandleCuda => ("candle:cuda", None),
            Self::CandleMetal => ("candle:metal", None),
        };
        f.write_str(family)?;
        index.map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}

/// The most CPU threads.
pub const MAX_THREADS: usize = 1024;

type Devices = Vec<Box<dyn kernels::Device>>;

/// The GPU families, in the order of preference for a card that has both.
pub const GPU_FAMILIES: [Device; 2] = [Device::Cuda(None), Device::Vulkan(None)];

/// The devices that `wanted` could mean, best first. For `Auto` those are the GPUs, and there may be none.
pub fn find(wanted: Device, threads: Option<usize>) -> Result<Devices> {
    fn one(device: impl kernels::Device + 'static) -> Devices {
        vec![Box::new(device)]
    }
    let found = match wanted {
        Device::Auto => Ok(GPU_FAMILIES.into_iter().flat_map(|family| find(family, threads)).flatten().collect()),
        Device::Cpu => Cpu::new(threads).map(one),
        #[cfg(feature = "vulkan")]
        Device::Vulkan(_) => kernels::vulkan::devices(),
        #[cfg(feature = "cuda")]
        Device::Cuda(_) => kernels::cuda::devices(),
        Device::CandleCpu => Ok(one(Candle::cpu())),
        Device::CandleCuda => Candle::cuda().map(one),
        Device::CandleMetal => Candle::metal().map(one),
        #[cfg(not(all(feature = "vulkan", feature = "cuda")))]
        _ => return Err(Error::Device(format!("{wanted} needs a build with its feature; use --device cpu"))),
    };
    let mut devices = found.map_err(Error::from_device)?;
    let ids: Vec<String> = devices.iter().map(|device| device.info().id).collect();
    if let Device::Vulkan(Some(_)) | Device::Cuda(Some(_)) = wanted {
        devices.retain(|device| device.info().id == wanted.to_string());
    }
    if devices.is_empty() && wanted != Device::Auto {
        let others = ids.iter().map(|id| format!("{id} or ")).collect::<String>();
        return Err(Error::Device(format!("there is no device {wanted}; use {others}cpu")));
    }
    devices.sort_by_cached_key(|device| {
        let info = device.info();
        Reverse((info.kind, info.id.starts_with("cuda"), info.memory))
    });
    Ok(devices)
}

/// A model on the device that was chosen for it.
pub struct Placed {
    /// The loaded model.
    pub runner: Runner,
    /// The device.
    pub device: Box<dyn kernels::Device>,
    /// Each GPU that `Auto` did not take, and why.
    pub passed_over: Vec<String>,
}

/// Loads `graph` on the device that `wanted` means.
pub fn place(graph: &Graph, wanted: Device, threads: Option<usize>) -> Result<Placed> {
    graph.validate().map_err(Error::from_device)?;
    let cpu = Cpu::new(threads).map_err(Error::from_device)?;
    let mut devices = find(wanted, threads)?;
    if wanted == Device::Auto {
        return best_that_works(graph, devices, cpu);
    }
    let device = devices.swap_remove(0);
    Ok(Placed { runner: check_and_load(graph, &*device, &cpu)?, device, passed_over: Vec::new() })
}

fn best_that_works(graph: &Graph, gpus: Devices, cpu: Cpu) -> Result<Placed> {
    let mut passed_over = Vec::new();
    let mut chosen = None;
    for device in gpus {
        let DeviceInfo { id, name, kind, .. } = device.info();
        let reason = match (kind, &chosen) {
            (DeviceKind::Software, _) => "it is a software rasterizer".to_owned(),
            (_, Some(_)) => "a better device works".to_owned(),
            (_, None) => match check_and_load(graph, &*device, &cpu) {
                Ok(runner) => {
                    chosen = Some((runner, device));
                    continue;
                }
                Err(error) => error.to_string(),
            },
        };
        passed_over.push(format!("{id} ({name}): {reason}"));
    }
    let (runner, device) = match chosen {
        Some(chosen) => chosen,
        None => (check_and_load(graph, &cpu, &cpu)?, Box::new(cpu) as _),
    };
    Ok(Placed { runner, device, passed_over })
}

/// Loads `graph` on a device that has been chosen.
pub(crate) fn load_on(graph: &Graph, device: &dyn kernels::Device, threads: Option<usize>) -> Result<Runner> {
    check_and_load(graph, device, &Cpu::new(threads).map_err(Error::from_device)?)
}

fn check_and_load(graph: &Graph, device: &dyn kernels::Device, cpu: &Cpu) -> Result<Runner> {
    let DeviceInfo { id, kind, .. } = device.info();
    if !device.has_kv(graph.kv) {
        return Err(Error::Options(format!("{id} has only the f16 KV cache; use --kv f16, or --device cpu")));
    }
    if kind != DeviceKind::Cpu {
        let findings = Comparison { device, oracle: cpu }.quick(graph).map_err(Error::from_device)?;
        if let Some(finding) = findings.iter().find(|finding| !finding.passed()) {
            return Err(Error::Device(format!(
                "{id} disagrees with the CPU in its self-check ({finding}); run `qwen-run doctor`, or use --device cpu"
            )));
        }
    }
    Runner::load(device, graph).map_err(|error| match error {
        kernels::Error::OutOfMemory { available, .. } => match smaller_model(available) {
            Some((name, bytes)) => Error::Device(format!("{error}. {name} needs about {}", Bytes::at_least(bytes))),
            None => Error::from_device(error),
        },
        _ => Error::from_device(error),
    })
}

/// The largest dense Qwen3 that fits in `available` bytes, and what it needs with a short context.
fn smaller_model(available: u64) -> Option<(&'static str, u64)> {
    let megabytes =
        [("qwen3:14b", 9500), ("qwen3:8b", 5400), ("qwen3:4b", 2800), ("qwen3:1.7b", 1400), ("qwen3:0.6b", 700)];
    megabytes.into_iter().map(|(name, size)| (name, size * 1_000_000)).find(|&(_, bytes)| bytes <= available)
}

#[cfg(test)]
mod tests {
    use qwen_run_models::synthetic::Shape;

    use super::*;

    /// The CPU posing as a GPU that may alter or refuse a graph.
    struct Fake(&'static str, DeviceKind, fn(&mut Graph) -> kernels::Result<()>);

    impl kernels::Device for Fake {
        fn info(&self) -> DeviceInfo {
            DeviceInfo { id: self.0.into(), name: "fake".into(), kind: self.1, memory: 0 }
        }

        fn load(&self, graph: &Graph) -> kernels::Result<Box<dyn kernels::Backend>> {
            let mut graph = graph.clone();
            self.2(&mut graph)?;
            Cpu::default().load(&graph)
        }

        fn bandwidth(&self) -> kernels::Result<f64> {
            Cpu::default().bandwidth()
        }
    }

    fn faulty_gpus() -> Devices {
        vec![
            Box::new(Fake("soft", DeviceKind::Software, |_| Ok(()))),
            Box::new(Fake("wrong", DeviceKind::Discrete, |graph| {
                graph.vectors[1].fill(0.1);
                Ok(())
            })),
            Box::new(Fake("small", DeviceKind::Discrete, |graph| match graph.vocab == Shape::TINY.dims.vocab {
                true => {
                    Err(kernels::Error::OutOfMemory { device: "small".into(), needed: 1 << 33, available: 1 << 32 })
                }
                false => Ok(()),
            })),
        ]
    }

    #[test]
    fn auto_passes_over_faulty_gpus_and_says_why() {
        let graph = Shape::TINY.graph().unwrap();
        let placed = best_that_works(&graph, faulty_gpus(), Cpu::default()).unwrap();
        assert_eq!(placed.device.info().id, "cpu");
        assert_eq!(placed.passed_over.len(), 3);
        for (note, reason) in placed.passed_over.iter().zip([
            "software",
            "self-check",
            "GB are needed; use a smaller model or context, or another device. qwen3:4b needs about 2.80 GB",
        ]) {
            assert!(note.contains(reason), "{note}");
        }

        let mut gpus = faulty_gpus();
        gpus.push(Box::new(Fake("good", DeviceKind::Integrated, |_| Ok(()))));
        assert_eq!(best_that_works(&graph, gpus, Cpu::default()).unwrap().device.info().id, "good");
    }

    #[test]
    fn names_parse_and_print() {
        for name in ["auto", "cpu", "vulkan", "vulkan:1", "cuda:0", "candle:cpu", "candle:cuda", "candle:metal"] {
            assert_eq!(name.to_uppercase().parse::<Device>().unwrap().to_string(), name);
        }
        for name in ["", "gpu", "cpu:0", "cuda:", "cuda:-1", "candle:0"] {
            assert!(name.parse::<Device>().is_err(), "{name}");
        }
    }
}
