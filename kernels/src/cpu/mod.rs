//! The tuned CPU back end. A row's logits have the same bits whatever else is in its step, however its sequence was
//! chunked, and on any number of threads.

mod attend;
mod backend;
mod bandwidth;
mod blocks;
mod buffer;
mod encoded;
mod experts;
mod head;
mod isa;
mod kv;
mod math;
mod pool;
mod project;
mod recur;
mod repack;
#[cfg(test)]
mod tests;
mod tower;
mod weights;

use std::num::NonZero;
use std::sync::LazyLock;

use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub use self::isa::Isa;
use self::pool::ThreadPool;
use crate::tower::{Encoder, Tower};
use crate::{Device, DeviceInfo, DeviceKind, Error, Graph, Result, Stage};

const ID: &str = "cpu";

/// The environment variable that names an instruction set to use in place of the fastest.
const ISA_VARIABLE: &str = "QWEN_RUN_ISA";

const MAX_THREADS: usize = 1024;

/// The processor, with a number of threads and an instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    threads: usize,
    isa: Isa,
}

/// A thread for each physical core that the process may use, and the fastest instruction set.
impl Default for Cpu {
    fn default() -> Self {
        static CORES: LazyLock<Option<usize>> = LazyLock::new(|| System::physical_core_count().ok());
        let usable = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { threads: CORES.unwrap_or(usable).clamp(1, usable), isa: Isa::available()[0] }
    }
}

impl Cpu {
    /// The default, changed by `threads` and by the instruction set in `QWEN_RUN_ISA`.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        let mut cpu = Self::default();
        cpu.threads = threads.unwrap_or(cpu.threads);
        if !(1..=MAX_THREADS).contains(&cpu.threads) {
            return Err(Error::Unavailable(format!("cannot use {} threads; choose 1 to {MAX_THREADS}", cpu.threads)));
        }
        if let Some(name) = std::env::var_os(ISA_VARIABLE).filter(|name| !name.is_empty()) {
            let isa = name.to_string_lossy().parse().and_then(|isa: Isa| isa.run(()).map(|()| isa));
            cpu.isa = isa.map_err(|error| Error::Unavailable(format!("{ISA_VARIABLE}: {error}")))?;
        }
        Ok(cpu)
    }

    /// Uses `isa`. Loading fails unless it is [available](Isa::available).
    #[must_use]
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// The threads that a step runs on, the caller's included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }
}

impl Device for Cpu {
    fn info(&self) -> DeviceInfo {
        let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        let brand = system.iter().flat_map(System::cpus).map(|cpu| cpu.brand().trim()).find(|brand| !brand.is_empty());
        let (brand, plural) = (brand.unwrap_or(std::env::consts::ARCH), if self.threads == 1 { "" } else { "s" });
        DeviceInfo {
            id: ID.into(),
            name: format!("{brand} ({}, {} thread{plural})", self.isa, self.threads),
            kind: DeviceKind::Cpu,
            memory: crate::memory::total(),
        }
    }

    fn load(&self, graph: &Graph) -> Result<Box<dyn Stage>> {
        graph.validate()?;
        self.isa.run(backend::Load { graph, pool: ThreadPool::new(self.threads)? })?
    }

    fn load_tower(&self, tower: &Tower) -> Result<Box<dyn Encoder>> {
        tower.validate()?;
        self.isa.run(tower::Load { tower, pool: ThreadPool::new(self.threads)? })?
    }

    fn bandwidth(&self) -> Result<f64> {
        self.isa.run(bandwidth::Measure(ThreadPool::new(self.threads)?))?
    }
}
