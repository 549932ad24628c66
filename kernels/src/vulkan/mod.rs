//! The Vulkan back end: compute shaders for any vendor's GPU, with the loader opened at run time.
//!
//! `plan` turns the operations of [`gpu::Lowering`] into dispatches of the kernels in `shaders/`, and `driver` records and replays them.

mod adapter;
mod commands;
mod context;
mod driver;
mod instance;
mod kernel;
mod memory;
mod plan;
mod repack;
#[cfg(test)]
mod tests;
mod tower;
mod tuning;
mod weights;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use ash::vk;

use self::adapter::{Adapter, DeviceLimits};
use self::commands::Commands;
use self::context::Context;
use self::driver::VulkanDriver;
use self::instance::Instance;
use self::kernel::{Dispatch, Kernel, Pipelines};
use self::memory::{Buffer, MemoryKind};
use self::plan::Planner;
use self::tuning::Tuning;
use crate::gpu::counts::{Counts, Plans};
use crate::tower::{Encoder, Tower};
use crate::{Device, DeviceInfo, DeviceKind, Error, Graph, Result, Stage, gpu};

/// NVIDIA's id as a vendor of PCI devices.
const NVIDIA: u32 = 0x10de;

/// How to use Vulkan devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VulkanOptions {
    /// Whether prompts run on cooperative matrices where the device has them.
    pub cooperative_matrices: bool,
}

impl VulkanOptions {
    /// The defaults, with `QWEN_RUN_VULKAN_COOPMAT=0` turning cooperative matrices off.
    pub fn from_env() -> Result<Self> {
        const NAME: &str = "QWEN_RUN_VULKAN_COOPMAT";
        match std::env::var_os(NAME).unwrap_or_default() {
            value if value.is_empty() || value == "1" => Ok(Self { cooperative_matrices: true }),
            value if value == "0" => Ok(Self { cooperative_matrices: false }),
            value => Err(Error::Unavailable(format!("{NAME} is {value:?}; set it to 0 or 1"))),
        }
    }
}

/// Every Vulkan device, `vulkan:0` onward, with [`VulkanOptions::from_env`]. One that lacks a feature is listed too, and
/// says what it lacks when it is used.
pub fn devices() -> Result<Vec<Box<dyn Device>>> {
    devices_with(VulkanOptions::from_env()?)
}

/// As [`devices`], with the given options.
pub fn devices_with(options: VulkanOptions) -> Result<Vec<Box<dyn Device>>> {
    let adapters = Adapter::all(&Instance::open(None)?, options)?;
    Ok(adapters
        .into_iter()
        .map(|adapter| Box::new(VulkanDevice { tuning: Tuning::new(&adapter), adapter }) as _)
        .collect())
}

/// Counts the steps of `graph` as a Radeon of RDNA 3 would run them. It needs no driver.
pub fn count(graph: &Graph) -> Result<Vec<Counts>> {
    let limits = DeviceLimits { subgroup: 32, threads: 1024, shared_bytes: 64 << 10, matrix_side: Some(16) };
    let graph = gpu::convert(graph)?;
    gpu::counts::count(&graph, Planner::on_paper(&graph, Tuning::for_kind(DeviceKind::Discrete, limits))?)
}

impl Plans for Planner {
    fn tile_rows(&self, rows: usize) -> usize {
        self.tile_rows(rows)
    }

    fn launches(&self, ops: &[gpu::Op]) -> usize {
        self.plan(ops, 0).len()
    }
}

#[derive(Clone)]
struct VulkanDevice {
    adapter: Adapter,
    tuning: Tuning,
}

impl Device for VulkanDevice {
    fn info(&self) -> DeviceInfo {
        self.adapter.info.clone()
    }

    fn load(&self, graph: &Graph) -> Result<Box<dyn Stage>> {
        let graph = gpu::convert(graph)?;
        let context = Context::new(&self.adapter)?;
        gpu::check_fit(&self.adapter.info.id, &graph, self.adapter.free_memory())?;
        Ok(Box::new(gpu::GpuBackend::new(VulkanDriver::load(&context, self.tuning, &graph)?, &graph)))
    }

    fn load_tower(&self, tower: &Tower) -> Result<Box<dyn Encoder>> {
        gpu::tower::GpuEncoder::load(tower::TowerQueue::new(Context::new(&self.adapter)?)?, tower)
    }

    fn free_memory(&self) -> Result<u64> {
        self.adapter.queue_family().map(|_| self.adapter.free_memory())
    }

    fn needs(&self, graph: &Graph) -> Result<u64> {
        gpu::convert(graph).map(|graph| gpu::needs(&graph))
    }

    /// A cluster's scheduler hands out cards by this variable, and Vulkan does not heed it.
    fn objection(&self) -> Option<&'static str> {
        let is_rationed = self.adapter.vendor == NVIDIA && std::env::var_os("CUDA_VISIBLE_DEVICES").is_some();
        is_rationed.then_some("CUDA_VISIBLE_DEVICES is set, so NVIDIA's cards are used only through CUDA")
    }

    fn driver(&self) -> String {
        self.adapter.driver.clone()
    }

    fn code(&self) -> Result<Cow<'static, [u8]>> {
        Ok(kernel::SPIRV.iter().map(|(_, code)| *code).collect::<Vec<_>>().concat().into())
    }

    fn bandwidth(&self) -> Result<f64> {
        const THREADS: usize = 256;
        const LOADS: usize = 16;
        const GROUP_BYTES: usize = THREADS * LOADS * 16;
        let (most, passes) = if self.adapter.info.kind == DeviceKind::Software { (1 << 27, 1) } else { (1 << 30, 8) };
        let context: Arc<Context> = Context::new(&self.adapter)?;
        let groups = ((self.adapter.free_memory() / 2).min(most) as usize / GROUP_BYTES).max(1);
        let buffer = Buffer::new(&context, (groups * GROUP_BYTES) as u64, MemoryKind::Device)?;
        Commands::run(&context, |commands| commands.fill(buffer.all(), 0x9e37_79b9))?;

        let dispatch = Dispatch::new(Kernel::Stream { loads: LOADS }, THREADS, [groups, 1, 1])
            .parameters(&[buffer.all().address; 2], &[]);
        let mut pipelines = Pipelines::new(&context)?;
        pipelines.prepare(std::slice::from_ref(&dispatch))?;
        let mut commands = Commands::begin(&context)?;
        (0..passes).try_for_each(|_| commands.dispatch(&pipelines, &dispatch))?;
        commands.end()?;
        let mut best = f64::INFINITY;
        for _ in 0..4 {
            let start = Instant::now();
            context.wait(commands.submit()?)?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        Ok((passes * groups * GROUP_BYTES) as f64 / best)
    }
}

/// Names the action that a failed call was part of.
fn failed(action: &'static str) -> impl Fn(vk::Result) -> Error {
    move |code| match code {
        vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost(format!(
            "the Vulkan device was lost while {action}; load the model again, or use another device"
        )),
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => Error::DriverOutOfMemory(
            format!("Vulkan ran out of memory while {action}; use a smaller model or context, or another device"),
        ),
        _ => Error::Device(format!(
            "Vulkan gave {code:?} while {action}; update the GPU's driver, or use another device"
        )),
    }
}
