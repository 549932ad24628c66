//! NVIDIA GPUs, through the driver alone: it is opened at run time, and compiles our PTX for the card.
//!
//! `device/` holds the kernels and `ptx/` what `regenerate` makes of them. `plan` turns operations into launches, and a
//! `CudaQueue` runs those: the driver's, or in tests an emulated one.

mod args;
mod card;
mod driver;
#[cfg(all(test, target_os = "linux"))]
mod emulation;
mod geometry;
mod layout;
mod nvidia;
mod paper;
mod plan;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod tower;
mod tuning;
mod weights;

pub use self::paper::count;
use crate::{Device, Result};

/// The cards that the NVIDIA driver shows, as `cuda:0` and so on. Nothing is compiled or allocated yet.
pub fn devices() -> Result<Vec<Box<dyn Device>>> {
    Ok(nvidia::CudaDevice::all()?.into_iter().map(|gpu| Box::new(gpu) as _).collect())
}
