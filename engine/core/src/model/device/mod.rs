//! Names devices, and chooses one for a model.

mod store;

use std::{cmp::Reverse, fmt, path::Path, str::FromStr};

use qwen_run_kernels as kernels;
use qwen_run_kernels::candle::Candle;
use qwen_run_kernels::check::Comparison;
use qwen_run_kernels::cpu::Cpu;
use qwen_run_kernels::memory::Bytes;
use qwen_run_kernels::tune::Settings;
use qwen_run_kernels::{DeviceInfo, DeviceKind, Graph, Runner};
use qwen_run_models::Stores;

pub use self::store::Store;
use crate::error::{Error, Result};

/// Where a model runs. It parses from, and prints as, the value of `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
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
    /// Whether a stored tuning is used, or why not.
    pub notes: Vec<String>,
}

/// Loads `graph` on the device that `wanted` means.
pub fn place(graph: &Graph, wanted: Device, threads: Option<usize>) -> Result<Placed> {
    graph.validate().map_err(Error::from_device)?;
    let (cpu, stores) = (Cpu::new(threads).map_err(Error::from_device)?, Stores::from_env());
    let mut devices = find(wanted, threads)?;
    if wanted == Device::Auto {
        return best_that_works(graph, devices, cpu, stores.cache());
    }
    let device = devices.swap_remove(0);
    let (runner, notes) = check_and_load(graph, &*device, &cpu, stores.cache())?;
    Ok(Placed { runner, device, passed_over: Vec::new(), notes })
}

fn best_that_works(graph: &Graph, gpus: Devices, cpu: Cpu, cache: &Path) -> Result<Placed> {
    let mut passed_over = Vec::new();
    let mut chosen = None;
    for device in gpus {
        let DeviceInfo { id, name, kind, .. } = device.info();
        let reason = match (kind, &chosen) {
            (DeviceKind::Software, _) => "it is a software rasterizer".to_owned(),
            (_, Some(_)) => "a better device works".to_owned(),
            (_, None) => match check_and_load(graph, &*device, &cpu, cache) {
                Ok(loaded) => {
                    chosen = Some((loaded, device));
                    continue;
                }
                Err(error) => error.to_string(),
            },
        };
        passed_over.push(format!("{id} ({name}): {reason}"));
    }
    let ((runner, notes), device) = match chosen {
        Some(chosen) => chosen,
        None => (check_and_load(graph, &cpu, &cpu, cache)?, Box::new(cpu) as _),
    };
    Ok(Placed { runner, device, passed_over, notes })
}

/// Loads `graph` on a device that has been chosen.
pub(crate) fn load_on(graph: &Graph, device: &dyn kernels::Device, threads: Option<usize>) -> Result<Runner> {
    let cpu = Cpu::new(threads).map_err(Error::from_device)?;
    check_and_load(graph, device, &cpu, Stores::from_env().cache()).map(|(runner, _)| runner)
}

/// The runner, with any stored tuning, and notes on that.
fn check_and_load(
    graph: &Graph,
    device: &dyn kernels::Device,
    cpu: &Cpu,
    cache: &Path,
) -> Result<(Runner, Vec<String>)> {
    let DeviceInfo { id, kind, .. } = device.info();
    if !device.has_kv(graph.kv) {
        return Err(Error::Options(format!("{id} has only the f16 KV cache; use --kv f16, or --device cpu")));
    }
    let (settings, note) = match kind {
        DeviceKind::Cpu => Default::default(),
        _ => checked_settings(graph, Comparison { device, oracle: cpu }, &Store::new(cache, device, graph)?)?,
    };
    let mut runner = Runner::load(device, graph).map_err(cannot_load)?;
    runner.tune(&settings).map_err(Error::from_device)?;
    Ok((runner, note.into_iter().collect()))
}

/// The stored settings if they pass the self-check, or else the defaults if those do.
fn checked_settings(graph: &Graph, comparison: Comparison<'_>, store: &Store) -> Result<(Settings, Option<String>)> {
    let self_check = |settings: &Settings| {
        if store.is_checked(settings) {
            return Ok(None);
        }
        let failure = comparison.variants(graph, std::slice::from_ref(settings))?.remove(0);
        if failure.is_none() {
            store.mark_checked(settings);
        }
        Ok::<_, kernels::Error>(failure)
    };
    let note = match store.settings() {
        Ok(settings) if settings == Settings::default() => None,
        Ok(settings) => match self_check(&settings) {
            Ok(None) => return Ok((settings.clone(), Some(format!("tuned with {settings}")))),
            Ok(Some(finding)) => Some(store.ignored(format_args!("fails the self-check ({finding})"))),
            Err(error) => Some(store.ignored(format_args!("cannot be used ({error})"))),
        },
        Err(note) => Some(note),
    };
    match self_check(&Settings::default()).map_err(cannot_load)? {
        None => Ok((Settings::default(), note)),
        Some(finding) => Err(Error::Device(format!(
            "{} disagrees with the CPU in its self-check ({finding}); run `qwen-run doctor`, or use --device cpu",
            comparison.device.info().id
        ))),
    }
}

fn cannot_load(error: kernels::Error) -> Error {
    match error {
        kernels::Error::OutOfMemory { available, .. } => match smaller_model(available) {
            Some((name, bytes)) => Error::Device(format!("{error}. {name} needs about {}", Bytes::at_least(bytes))),
            None => Error::from_device(error),
        },
        _ => Error::from_device(error),
    }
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
                graph.vectors.iter_mut().skip(1).take(1).for_each(|vector| vector.fill(0.1));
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
        let cache = tempfile::tempdir().unwrap();
        let placed = best_that_works(&graph, faulty_gpus(), Cpu::default(), cache.path()).unwrap();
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
        assert_eq!(best_that_works(&graph, gpus, Cpu::default(), cache.path()).unwrap().device.info().id, "good");
    }

    #[test]
    fn a_self_check_is_remembered_only_for_the_same_device_and_shapes() {
        let (graph, cache) = (Shape::TINY.graph().unwrap(), tempfile::tempdir().unwrap());
        let is_checked = |id, graph: &Graph| {
            let device = Fake(id, DeviceKind::Discrete, |_| Ok(()));
            Store::new(cache.path(), &device, graph).unwrap().is_checked(&Settings::default())
        };
        let mut gpus = faulty_gpus();
        gpus.push(Box::new(Fake("good", DeviceKind::Discrete, |_| Ok(()))));
        best_that_works(&graph, gpus, Cpu::default(), cache.path()).unwrap();
        assert_eq!(["good", "wrong", "small"].map(|id| is_checked(id, &graph)), [true, false, false]);
        assert!(!is_checked("good", &Shape::TINY_EXPERTS.graph().unwrap()));
    }

    #[test]
    fn a_stale_or_damaged_tuning_is_ignored_with_a_note() {
        let (graph, cache) = (Shape::TINY.graph().unwrap(), tempfile::tempdir().unwrap());
        let device = Fake("good", DeviceKind::Discrete, |_| Ok(()));
        let store = Store::new(cache.path(), &device, &graph).unwrap();
        store.keep(&Settings::default()).unwrap();
        let text = std::fs::read_to_string(store.path()).unwrap();
        for (edited, fault) in [
            (text[..40].to_owned(), "is damaged"),
            (text.replace(r#""driver": """#, r#""driver": "old""#), "is for the driver old"),
            (text.replace(r#""version": ""#, r#""version": "0."#), "another build"),
            (text.replace("{}", r#"{"depth": 3}"#), r#"no setting "depth""#),
        ] {
            std::fs::write(store.path(), edited).unwrap();
            let (_, notes) = check_and_load(&graph, &device, &Cpu::default(), cache.path()).unwrap();
            assert!(notes[0].contains(fault) && notes[0].ends_with("run `qwen-run tune` again"), "{notes:?}");
        }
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
