//! Names devices, and chooses those for a model.

mod name;
mod place;
mod store;
#[cfg(test)]
mod tests;
mod vet;

use std::cmp::Reverse;

use qwen_run_kernels as kernels;
use qwen_run_kernels::candle::Candle;
use qwen_run_kernels::cpu::Cpu;

pub use self::name::{Device, Gpus};
pub use self::place::{Placed, place};
pub use self::store::Store;
pub(crate) use self::vet::load_on;
use crate::error::{Error, Result};

/// The most CPU threads.
pub const MAX_THREADS: usize = 1024;

type Devices = Vec<Box<dyn kernels::Device>>;

/// The GPU families, in the order of preference for a card that has both.
pub const GPU_FAMILIES: [Device; 2] = [Device::Cuda(None), Device::Vulkan(None)];

/// The devices that `wanted` could mean, best first. For `Auto` those are the GPUs, and there may be none. A list
/// keeps its order.
pub fn find(wanted: Device, threads: Option<usize>) -> Result<Devices> {
    fn one(device: impl kernels::Device + 'static) -> Devices {
        vec![Box::new(device)]
    }
    let found = match wanted {
        Device::Auto => Ok(GPU_FAMILIES.into_iter().flat_map(|family| find(family, threads)).flatten().collect()),
        Device::Several(gpus) => {
            let each = gpus.each().map(|gpu| find(gpu, threads)).collect::<Result<Vec<_>>>()?;
            return Ok(each.into_iter().flatten().collect());
        }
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
        Reverse((info.kind, !device.is_hampered(), info.id.starts_with("cuda"), info.memory))
    });
    Ok(devices)
}
