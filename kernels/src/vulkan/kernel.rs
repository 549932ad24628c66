//! The kernels, their specialization constants, and their pipelines.

use std::collections::{HashMap, HashSet};
use std::{io::Cursor, sync::Arc};

use ash::vk;
use rayon::prelude::*;

use super::{context::Context, failed};
use crate::Result;

macro_rules! shaders {
    ($($name:literal)*) => {
        &[$(($name, include_bytes!(concat!("spirv/", $name, ".spv")))),*]
    };
}

/// Each shader's name and code.
pub const SPIRV: &[(&str, &[u8])] = shaders!(
    "embed" "normalize" "product" "product_staged" "product_cooperative" "rotate" "attend" "attend_cooperative" "merge"
    "recur" "gate_heads" "remember" "route" "choose" "group" "combine" "select" "stream" "tower_rows" "tower_product"
    "tower_product_cooperative"
);

/// The form of a product's input: see `shaders/operand.glsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// Records of int8, for `tokens` rows together, and with an f32 copy if `floats`.
    Bytes { tokens: usize, floats: bool },
    /// Rows of f16, for cooperative matrices.
    Halves,
}

impl Operand {
    /// The size of a block's record, in units of 16 bytes.
    pub fn record(floats: bool) -> usize {
        if floats { 11 } else { 3 }
    }

    fn constants(self) -> [(u32, usize); 2] {
        match self {
            Self::Bytes { tokens, floats } => [(2, tokens), (3, Self::record(floats))],
            Self::Halves => [(2, 0), (3, 0)],
        }
    }
}

/// What a product does with its sums: see `shaders/projection.glsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Epilogue {
    Project,
    Gate,
    Add,
}

/// How a cooperative product is cut up: see `shaders/product_cooperative.comp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub rows: usize,
    pub chunk: usize,
    pub across: usize,
    pub depth: usize,
}

/// How a layer's keys and values lie: see `shaders/attention.glsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cache {
    pub head_dim: usize,
    pub bytes: bool,
}

impl Cache {
    fn constants(self) -> Vec<(u32, usize)> {
        vec![(4, self.head_dim), (17, self.bytes.into())]
    }
}

/// See `shaders/heads.glsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rotation {
    pub adjacent: bool,
    pub rotates: bool,
    pub width: usize,
}

impl Rotation {
    fn constants(self) -> Vec<(u32, usize)> {
        vec![(12, self.adjacent.into()), (13, self.rotates.into()), (14, self.width)]
    }
}

/// See `shaders/splits.glsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Merging {
    pub operand: Operand,
    pub batch: usize,
    pub gated: bool,
}

impl Merging {
    fn constants(self) -> Vec<(u32, usize)> {
        [self.operand.constants(), [(15, self.batch), (16, self.gated.into())]].concat()
    }
}

/// A shader and its constants, which its source explains. `kinds` is a union of `TileType::bit`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Embed { kinds: usize },
    Normalize { operand: Operand },
    Product { operand: Operand, kinds: usize, mode: Epilogue, depth: usize, splits: usize, routed: bool },
    StagedProduct { operand: Operand, kinds: usize, mode: Epilogue },
    CooperativeProduct { kinds: usize, mode: Epilogue, tiling: Tiling, routed: bool },
    Rotate { cache: Cache, rotation: Rotation },
    Attend { cache: Cache, each: usize, prepares: Option<Rotation>, merges: Option<Merging> },
    CooperativeAttend { cache: Cache },
    Merge { cache: Cache, merging: Merging },
    Recur { operand: Operand, head_dim: usize, slices: usize },
    GateHeads { operand: Operand, head_dim: usize },
    Remember { head_dim: usize },
    Route { rows: usize, groups: Option<Operand> },
    Choose,
    Group { operand: Operand },
    Combine { operand: Operand },
    Select { first: bool, each: usize, kept: usize },
    Stream { loads: usize },
    TowerRows(crate::gpu::tower::Kernel),
    TowerProduct { cooperative: bool },
}

impl Kernel {
    /// The SPIR-V, and the constants by id, except those that describe the workgroup and the device.
    fn source(self) -> (&'static [u8], Vec<(u32, usize)>) {
        let spirv = |name| SPIRV.iter().find(|(listed, _)| *listed == name).expect("every shader is listed").1;
        let with = |operand: Operand, rest: &[(u32, usize)]| [&operand.constants(), rest].concat();
        match self {
            Self::Embed { kinds } => (spirv("embed"), vec![(4, kinds)]),
            Self::Normalize { operand } => (spirv("normalize"), with(operand, &[])),
            Self::Product { operand, kinds, mode, depth, splits, routed } => (
                spirv("product"),
                with(operand, &[(4, kinds), (5, mode as usize), (6, depth), (8, splits), (11, routed.into())]),
            ),
            Self::StagedProduct { operand, kinds, mode } => {
                (spirv("product_staged"), with(operand, &[(4, kinds), (5, mode as usize)]))
            }
            Self::CooperativeProduct { kinds, mode, tiling: Tiling { rows, chunk, across, depth }, routed } => (
                spirv("product_cooperative"),
                vec![
                    (4, kinds),
                    (5, mode as usize),
                    (6, depth),
                    (8, rows),
                    (9, chunk),
                    (10, across),
                    (11, routed.into()),
                ],
            ),
            Self::Rotate { cache, rotation } => (spirv("rotate"), [cache.constants(), rotation.constants()].concat()),
            Self::Attend { cache, each, prepares, merges } => {
                let own = vec![(5, each), (6, prepares.is_some().into()), (8, merges.is_some().into())];
                let fused = [prepares.map(Rotation::constants), merges.map(Merging::constants)];
                (
                    spirv("attend"),
                    [cache.constants(), own].into_iter().chain(fused.into_iter().flatten()).flatten().collect(),
                )
            }
            Self::CooperativeAttend { cache } => (spirv("attend_cooperative"), cache.constants()),
            Self::Merge { cache, merging } => (spirv("merge"), [cache.constants(), merging.constants()].concat()),
            Self::Recur { operand, head_dim, slices } => (spirv("recur"), with(operand, &[(4, head_dim), (5, slices)])),
            Self::GateHeads { operand, head_dim } => (spirv("gate_heads"), with(operand, &[(4, head_dim)])),
            Self::Remember { head_dim } => (spirv("remember"), vec![(4, head_dim)]),
            Self::Route { rows, groups: None } => (spirv("route"), vec![(4, rows)]),
            Self::Route { rows, groups: Some(operand) } => (spirv("route"), with(operand, &[(4, rows), (5, 1)])),
            Self::Choose => (spirv("choose"), Vec::new()),
            Self::Group { operand } => (spirv("group"), with(operand, &[])),
            Self::Combine { operand } => (spirv("combine"), with(operand, &[])),
            Self::Select { first, each, kept } => (spirv("select"), vec![(2, first.into()), (3, each), (4, kept)]),
            Self::Stream { loads } => (spirv("stream"), vec![(2, loads)]),
            Self::TowerRows(kernel) => (spirv("tower_rows"), vec![(2, kernel as usize)]),
            Self::TowerProduct { cooperative: false } => (spirv("tower_product"), Vec::new()),
            Self::TowerProduct { cooperative: true } => (spirv("tower_product_cooperative"), Vec::new()),
        }
    }
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub kernel: Kernel,
    pub threads: usize,
    pub groups: [usize; 3],
    /// The push constants.
    pub parameters: Vec<u32>,
    /// Roughly its multiply-adds, by which a pass is cut into submissions.
    pub work: u64,
}

impl Dispatch {
    pub fn new(kernel: Kernel, threads: usize, groups: [usize; 3]) -> Self {
        Self { kernel, threads, groups, parameters: Vec::new(), work: 0 }
    }

    /// Every kernel's parameters are some addresses and then some words.
    pub fn parameters(self, addresses: &[u64], words: &[usize]) -> Self {
        let addresses = addresses.iter().flat_map(|&address| [address as u32, (address >> 32) as u32]);
        Self { parameters: addresses.chain(words.iter().map(|&word| word as u32)).collect(), ..self }
    }
}

/// The pipelines made so far. Each is compiled when it is first needed; drivers keep them on disk between runs.
pub struct Pipelines {
    context: Arc<Context>,
    pub layout: vk::PipelineLayout,
    made: HashMap<(Kernel, usize), vk::Pipeline>,
}

impl Pipelines {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        crate::threads::start_rayon()?;
        let ranges = [vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::COMPUTE, offset: 0, size: 128 }];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: every device has 128 bytes of push constants.
        let layout = unsafe { context.device.create_pipeline_layout(&info, None) }.map_err(failed("starting"))?;
        Ok(Self { context: context.clone(), layout, made: HashMap::new() })
    }

    /// Compiles, side by side, the pipelines of `plan` that are missing.
    pub fn prepare(&mut self, plan: &[Dispatch]) -> Result<()> {
        let needed = plan.iter().map(|dispatch| (dispatch.kernel, dispatch.threads));
        let missing: HashSet<_> = needed.filter(|key| !self.made.contains_key(key)).collect();
        let compiled: Vec<_> = missing.into_par_iter().map(|key| Ok((key, self.compile(key.0, key.1)?))).collect();
        // Those that did compile are kept either way, so that they get destroyed.
        self.made.extend(compiled.iter().flatten().copied());
        compiled.into_iter().try_for_each(|result: Result<_>| result.map(drop))
    }

    /// The pipeline of a dispatch that has been prepared.
    pub fn get(&self, dispatch: &Dispatch) -> vk::Pipeline {
        self.made[&(dispatch.kernel, dispatch.threads)]
    }

    fn compile(&self, kernel: Kernel, threads: usize) -> Result<vk::Pipeline> {
        let (Context { adapter, device, .. }, failed) = (&*self.context, failed("compiling a kernel"));
        let (spirv, mut constants) = kernel.source();
        constants.extend([(0, threads), (1, adapter.limits.subgroup), (7, adapter.limits.matrix_side.unwrap_or(0))]);
        let values: Vec<u32> = constants.iter().map(|&(_, value)| value as u32).collect();
        let entry =
            |(&(constant_id, _), i): (_, u32)| vk::SpecializationMapEntry { constant_id, offset: 4 * i, size: 4 };
        let entries: Vec<_> = constants.iter().zip(0..).map(entry).collect();
        let constants = vk::SpecializationInfo::default().map_entries(&entries).data(bytemuck::cast_slice(&values));

        let code = ash::util::read_spv(&mut Cursor::new(spirv))?;
        // SAFETY: the code is glslang's, and the plan picks only kernels whose features the context has enabled.
        let module = unsafe { device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None) };
        let module = module.map_err(&failed)?;
        let mut subgroup = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(adapter.limits.subgroup as u32);
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main")
            .specialization_info(&constants);
        if adapter.pins_subgroup {
            stage = stage.push_next(&mut subgroup);
        }
        let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.layout);
        // SAFETY: `tuning` keeps the workgroup within the device's limits. A pipeline does not need its module.
        unsafe {
            let made = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            device.destroy_shader_module(module, None);
            Ok(made.map_err(|(_, code)| failed(code))?[0])
        }
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        self.context.settle();
        // SAFETY: the device is idle.
        unsafe {
            self.made.values().for_each(|&pipeline| self.context.device.destroy_pipeline(pipeline, None));
            self.context.device.destroy_pipeline_layout(self.layout, None);
        }
    }
}
