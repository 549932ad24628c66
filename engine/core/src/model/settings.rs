//! How a model is loaded. Each setting is declared here, once.

use qwen_run_kernels::{KvType, MAX_OUTPUTS};

use super::device::{self, Device};
use crate::error::{Error, Result};
use crate::options::declaration::{Offer, declare};

const MODEL: &str = "Model";

declare! {
    /// How a model is loaded. [`EngineBuilder`](super::EngineBuilder) has a method for each setting.
    #[derive(Clone, Debug)]
    pub struct EngineSettings {}
    macro engine_setters;

    /// Where the model runs. The default is [`Device::Auto`].
    device(Device): Device = Device::Auto =>
        Offer::flag(MODEL, "auto, cpu, vulkan[:N], cuda[:N], a list such as cuda:0,cuda:1, or candle[:cpu|cuda|metal]")
            .value("DEVICE").env("QWEN_RUN_DEVICE");
    /// How many of the last layers run on GPUs. By default, as many as fit.
    gpu_layers(usize): Option<usize> = None =>
        Offer::flag(MODEL, "How many layers run on the GPU [default: as many as fit]").value("N");
    /// How many of the first layers keep their experts on the CPU. By default, as few as must.
    cpu_experts(usize): Option<usize> = None =>
        Offer::flag(MODEL, "How many layers keep their experts on the CPU [default: as few as must]").value("N");
    /// The most bytes to take on each GPU. The default is what it has free.
    gpu_memory(u64 as crate::model::MemorySize): Option<MemorySize> = None =>
        Offer::flag(MODEL, "The most memory to take on each GPU, such as 6G [default: what is free]").value("BYTES");
    /// The CPU threads. The default is one for each physical core.
    threads(usize): Option<usize> = None =>
        Offer::flag(MODEL, "CPU threads [default: the physical cores]").value("N");
    /// The most tokens of prompt and reply together. The default is the model's limit. Memory is taken as it is used.
    /// A GPU keeps room for this many tokens, or by default for 8,192, before it takes the last layers that would fit.
    context(usize): Option<usize> = None =>
        Offer::flag(MODEL, "The most tokens of prompt and reply together [default: the model's limit]")
            .named("ctx").value("N");
    /// The most requests that share a step, from 1 to 32. More wait their turn. The default is 8.
    parallel(usize): usize = 8 =>
        Offer::flag(MODEL, "The most requests or records that share a step, up to 32; more wait").value("N");
    /// How the KV cache stores keys and values. [`KvType::Q8`] saves memory, but rounds more, so it can change an
    /// answer.
    kv(KvType): KvType = KvType::F16 =>
        Offer::flag(MODEL, "How the KV cache stores keys and values; q8 takes 56% of the memory")
            .value("TYPE");
    /// The most memory for the KV cache of all requests together. The default is what the machine, its container or
    /// the device has free. Requests wait for their share, and one that cannot fit alone is [`Error::TooLarge`].
    max_cache_bytes(u64): Option<u64> = None =>
        Offer::flag(MODEL, "The most memory for the KV cache [default: what is free]").value("N");
    /// A smaller model with the same vocabulary, which guesses tokens for this one to check. It is named as the model
    /// is, and runs on the same device. It changes how fast a reply comes, and never what it says.
    ///
    /// `"mtp"` names the model's own multi-token prediction layer, which some files of the Qwen3.5 line have.
    draft(impl Into<String> as String): Option<String> = None =>
        Offer::flag(MODEL, "A smaller model with the same vocabulary, which guesses tokens to speed the reply without \
            changing it; or mtp for the model's own prediction layer").value("MODEL");
    /// The file of the model's vision tower. By default it is found beside the model or in its repository.
    mmproj(impl Into<std::path::PathBuf> as std::path::PathBuf): Option<std::path::PathBuf> = None =>
        Offer::flag(MODEL, "The model's vision tower [default: the mmproj file that came with it]").value("FILE");
    /// Forbids the network, as `HF_HUB_OFFLINE=1` does.
    offline(bool): bool = false =>
        Offer::flag(MODEL, "Never use the network, as HF_HUB_OFFLINE=1 does");
}

/// A number of bytes. As text it may have a unit: `6G` is 6,000,000,000, and `6GiB` is 6 × 1024³.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct MemorySize(pub u64);

impl From<u64> for MemorySize {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

impl<'de> serde::Deserialize<'de> for MemorySize {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        bytesize::ByteSize::deserialize(deserializer).map(|size| Self(size.0))
    }
}

impl EngineSettings {
    /// Whether any setting says what goes on a GPU.
    pub(super) fn divides_gpus(&self) -> bool {
        self.gpu_layers.is_some() || self.cpu_experts.is_some() || self.gpu_memory.is_some()
    }

    /// Refuses what is wrong for any model, ahead of a download.
    pub fn check(&self) -> Result<()> {
        let fault = if !(1..=MAX_OUTPUTS).contains(&self.parallel) {
            format!("from 1 to {MAX_OUTPUTS} requests can run at once, not {}", self.parallel)
        } else if self.context.is_some_and(|context| context < 2) {
            "the context must hold at least 2 tokens".to_owned()
        } else if self.threads.is_some_and(|threads| !(1..=device::MAX_THREADS).contains(&threads)) {
            format!("the number of threads must be from 1 to {}", device::MAX_THREADS)
        } else if let Some(file) = self.mmproj.as_ref().filter(|it| !it.is_file()) {
            format!("there is no file {file:?}; check the path of the mmproj")
        } else if self.divides_gpus()
            && matches!(self.device, Device::CandleCpu | Device::CandleCuda | Device::CandleMetal)
        {
            format!(
                "{} cannot share a model with the CPU; drop --gpu-layers, --cpu-experts and --gpu-memory",
                self.device
            )
        } else if self.device == Device::Auto {
            return Ok(());
        } else {
            return device::find(self.device, self.threads).map(drop);
        };
        Err(Error::Options(fault))
    }
}
