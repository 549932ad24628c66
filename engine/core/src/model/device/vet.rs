//! What a GPU must show before it gets a model: that it agrees with the CPU.

use std::path::Path;

use qwen_run_kernels::check::Comparison;
use qwen_run_kernels::cpu::Cpu;
use qwen_run_kernels::memory::Bytes;
use qwen_run_kernels::tune::Settings;
use qwen_run_kernels::{self as kernels, DeviceInfo, DeviceKind, Graph, Runner};
use qwen_run_models::Stores;

use super::Store;
use crate::error::{Error, Result};

/// Loads all of `graph` on a device that has been chosen.
pub(crate) fn load_on(graph: &Graph, device: &dyn kernels::Device, threads: Option<usize>) -> Result<Runner> {
    let cpu = Cpu::new(threads).map_err(Error::from_device)?;
    let (settings, _) = vet(graph, device, &cpu, Stores::from_env().cache())?;
    let mut runner = Runner::load(device, graph).map_err(cannot_load)?;
    runner.tune(&settings).map_err(Error::from_device)?;
    Ok(runner)
}

/// The settings with which `device` passes its self-check, and a note on any stored tuning.
pub(super) fn vet(
    graph: &Graph,
    device: &dyn kernels::Device,
    cpu: &Cpu,
    cache: &Path,
) -> Result<(Settings, Option<String>)> {
    let DeviceInfo { id, kind, .. } = device.info();
    if !device.has_kv(graph.kv) {
        return Err(Error::Options(format!("{id} has only the f16 KV cache; use --kv f16, or another device")));
    }
    match kind {
        DeviceKind::Cpu => Ok(Default::default()),
        _ => checked_settings(graph, Comparison { device, oracle: cpu }, &Store::new(cache, device, graph)?),
    }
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

pub(super) fn cannot_load(error: kernels::Error) -> Error {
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
