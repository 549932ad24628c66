//! Real cards, through NVIDIA's driver.

mod context;
mod pinned;
mod stream;

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use context::Context;
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{DriverError, result, sys};
use stream::Stream;

use super::card::CudaQueue;
use super::driver::{self, CudaDriver};
use crate::tower::{Encoder, Tower};
use crate::{Device, DeviceInfo, DeviceKind, Error, Graph, Result, Stage, gpu};

/// The CUDA version of the compiler that made the PTX, which an older driver refuses.
const MIN_DRIVER: i32 = 12010;

/// What measuring the bandwidth reads, far more than any card's cache.
const SCAN_BYTES: usize = 2 << 30;

/// What the driver says of a card.
#[derive(Clone)]
struct Properties {
    handle: sys::CUdevice,
    info: DeviceInfo,
    /// The compute capability, such as 75 for 7.5.
    capability: i32,
    multiprocessors: usize,
    driver_version: i32,
}

/// A card. Its kernels are compiled at its first use.
pub struct CudaDevice {
    properties: Properties,
    context: Mutex<Option<Arc<Context>>>,
}

impl CudaDevice {
    pub fn all() -> Result<Vec<Self>> {
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        // cudarc would panic without the library, and has no way to ask when another crate links it instead.
        // SAFETY: NVIDIA's driver library is made to be opened at run time.
        let Ok(_library) = (unsafe { libloading::Library::new(name) }) else {
            return Err(Error::Unavailable(format!(
                "CUDA needs NVIDIA's driver, but {name} was not found; install the driver or use another device"
            )));
        };
        let failed = |error| {
            Error::Unavailable(format!(
                "NVIDIA's driver cannot start CUDA: {}; check it with nvidia-smi",
                describe(error)
            ))
        };
        let mut version = 0;
        // SAFETY: the library is there, and the pointer is to an integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
        if version < MIN_DRIVER {
            return Err(Error::Unavailable(format!(
                "NVIDIA's driver supports CUDA {}.{} but 12.1 is needed; update it to 530 or later",
                version / 1000,
                version % 1000 / 10
            )));
        }
        let count = result::init().and_then(|()| result::device::get_count()).map_err(failed)?;
        (0..count).map(|ordinal| Self::new(ordinal, version).map_err(failed)).collect()
    }

    fn new(ordinal: i32, driver_version: i32) -> Result<Self, DriverError> {
        let handle = result::device::get(ordinal)?;
        // SAFETY: the handle is from the driver.
        let attribute = |attribute| unsafe { result::device::get_attribute(handle, attribute) };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
        let info = DeviceInfo {
            id: format!("cuda:{ordinal}"),
            name: format!("{} (compute {major}.{minor})", result::device::get_name(handle)?),
            kind: if integrated { DeviceKind::Integrated } else { DeviceKind::Discrete },
            // SAFETY: the handle is from the driver.
            memory: unsafe { result::device::total_mem(handle) }? as u64,
        };
        let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        let properties = Properties { handle, info, capability: 10 * major + minor, multiprocessors, driver_version };
        Ok(Self { properties, context: Mutex::default() })
    }

    fn stream(&self) -> Result<Stream> {
        let mut context = self.context.lock().unwrap_or_else(PoisonError::into_inner);
        Stream::new(match &*context {
            Some(context) => context.clone(),
            None => context.insert(Arc::new(Context::new(self.properties.clone())?)).clone(),
        })
    }
}

impl Device for CudaDevice {
    fn info(&self) -> DeviceInfo {
        self.properties.info.clone()
    }

    fn load(&self, graph: &Graph) -> Result<Box<dyn Stage>> {
        CudaDriver::backend(self.stream()?, graph)
    }

    fn free_memory(&self) -> Result<u64> {
        self.stream()?.free_bytes()
    }

    fn needs(&self, graph: &Graph) -> Result<u64> {
        gpu::convert(graph).map(|graph| gpu::needs(&graph))
    }

    fn is_hampered(&self) -> bool {
        lacks_tensor_cores(&self.properties.info.name, self.properties.capability)
    }

    fn driver(&self) -> String {
        let version = self.properties.driver_version;
        format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
    }

    fn code(&self) -> Result<Cow<'static, [u8]>> {
        context::image(&self.properties)
    }

    fn load_tower(&self, tower: &Tower) -> Result<Box<dyn Encoder>> {
        super::tower::load(self.stream()?, tower)
    }

    fn bandwidth(&self) -> Result<f64> {
        driver::bandwidth(self.stream()?, SCAN_BYTES)
    }
}

impl Properties {
    /// The error of a driver call that was made in order to do `what`.
    fn failure(&self, what: &str, error: DriverError) -> Error {
        use sys::CUresult::*;
        let failed = format!("{} failed to {what}: {}", self.info.id, describe(error));
        match error.0 {
            CUDA_ERROR_OUT_OF_MEMORY => {
                Error::DriverOutOfMemory(format!("{failed}; use a smaller model or context, or another device"))
            }
            // After any of these, every call in the context fails.
            CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_EXTERNAL_DEVICE
            | CUDA_ERROR_NVLINK_UNCORRECTABLE
            | CUDA_ERROR_ECC_UNCORRECTABLE
            | CUDA_ERROR_CONTEXT_IS_DESTROYED => {
                Error::DeviceLost(format!("{failed}; check it with nvidia-smi and start again, or use another device"))
            }
            _ => Error::Device(format!("{failed}; check it with nvidia-smi or use another device")),
        }
    }
}

fn describe(error: DriverError) -> String {
    error.error_string().map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into_owned())
}

/// The chips TU116 and TU117 have compute 7.5 but only emulate its matrix instructions. No attribute tells.
fn lacks_tensor_cores(name: &str, capability: i32) -> bool {
    let is_small_workstation_card =
        |word: &str| word.strip_prefix('T').is_some_and(|it| it.parse::<u32>().is_ok_and(|it| it >= 400));
    capability == 75
        && (name.contains("GTX 16") || name.contains(" MX") || name.split(' ').any(is_small_workstation_card))
}

#[cfg(test)]
mod tests {
    #[test]
    fn cards_without_tensor_cores_are_known_by_name() {
        let names =
            ["NVIDIA GeForce GTX 1660 Ti", "NVIDIA GeForce MX450", "Quadro T1000", "Tesla T4", "NVIDIA TITAN RTX"];
        assert_eq!(names.map(|name| super::lacks_tensor_cores(name, 75)), [true, true, true, false, false]);
    }
}
