//! Chooses the devices for a model, and shares its layers among them.

use std::path::Path;

use qwen_run_kernels::cpu::Cpu;
use qwen_run_kernels::memory::{self, Bytes};
use qwen_run_kernels::split::{Pipeline, Race, Room, Split, Wishes};
use qwen_run_kernels::tune::Settings;
use qwen_run_kernels::{self as kernels, Device as _, DeviceInfo, DeviceKind, Graph, Runner};
use qwen_run_models::Stores;

use super::vet::{cannot_load, load_on, vet};
use super::{Device, Devices, Store, find};
use crate::error::{Error, Result};
use crate::model::EngineSettings;

/// The tokens whose cache a GPU keeps room for, unless the context is set: a document of some pages, and a thought.
const USEFUL_CONTEXT: usize = 8192;

/// What weights leave free on a GPU, for its driver and the desktop.
const MARGIN: u64 = 256 << 20;

/// A model on the devices that were chosen for it.
pub struct Placed {
    /// The loaded model.
    pub runner: Runner,
    /// Each device in use, the GPUs first, with the weight bytes that it reads for a decoded token.
    pub devices: Vec<(Box<dyn kernels::Device>, u64)>,
    /// The share of the weights that is on GPUs.
    pub gpu_share: f64,
    /// Each GPU that `Auto` did not take, and why.
    pub passed_over: Vec<String>,
    /// How the layers are shared, and whether a stored tuning is used.
    pub notes: Vec<String>,
}

impl Placed {
    /// The devices' ids and their names, as in `vulkan:0+cpu`.
    pub fn names(&self) -> (String, String) {
        let (ids, names): (Vec<_>, Vec<_>) =
            self.devices.iter().map(|it| it.0.info()).map(|it| (it.id, it.name)).unzip();
        (ids.join("+"), names.join(" + "))
    }
}

/// Loads `graph` as `settings` say. The first device is left with room for the graphs `beside` it.
pub fn place(graph: &Graph, beside: &[&Graph], settings: &EngineSettings) -> Result<Placed> {
    graph.validate().map_err(Error::from_device)?;
    let (cpu, stores) = (Cpu::new(settings.threads).map_err(Error::from_device)?, Stores::from_env());
    let placer = Placer { graph, beside, settings, cpu, cache: stores.cache() };
    let wanted = if settings.gpu_layers == Some(0) { Device::Cpu } else { settings.device };
    let mut devices = find(wanted, settings.threads)?;
    match wanted {
        Device::Auto => placer.best_that_works(devices),
        Device::Vulkan(_) | Device::Cuda(_) => placer.on_gpus(vec![placer.vet(devices.swap_remove(0))?]),
        Device::Several(_) => placer.on_gpus(devices.into_iter().map(|it| placer.vet(it)).collect::<Result<_>>()?),
        _ => placer.wholly_on(devices.swap_remove(0)),
    }
}

pub(super) struct Placer<'a> {
    pub graph: &'a Graph,
    pub beside: &'a [&'a Graph],
    pub settings: &'a EngineSettings,
    pub cpu: Cpu,
    pub cache: &'a Path,
}

/// A GPU that has passed its self-check.
struct Vetted {
    device: Box<dyn kernels::Device>,
    tuning: Settings,
    note: Option<String>,
}

impl Placer<'_> {
    /// `gpus` come best first.
    pub fn best_that_works(&self, gpus: Devices) -> Result<Placed> {
        let (mut passed_over, mut gpus, mut placed) = (Vec::new(), gpus.into_iter().peekable(), None);
        let mut pass = |it: DeviceInfo, why: &dyn ToString| {
            passed_over.push(format!("{} ({}): {}", it.id, it.name, why.to_string()))
        };
        while let Some(device) = gpus.next() {
            let info = device.info();
            if placed.is_some() && info.kind != DeviceKind::Software {
                pass(info, &"a better device works");
                continue;
            }
            let attempt = self.volunteer(device).and_then(|first| {
                // Another interface may show the same card again, and an integrated GPU has no memory to add.
                let joins = |other: &DeviceInfo| {
                    other.kind == DeviceKind::Discrete && other.id.split(':').next() == info.id.split(':').next()
                };
                let mut team = vec![first];
                let is_enough =
                    |team: &[Vetted]| self.choose(team, None).is_ok_and(|split| !split.uses_cpu(self.graph));
                while let Some(other) = gpus.next_if(|other| joins(&other.info()) && !is_enough(&team)) {
                    let info = other.info();
                    team.extend(self.volunteer(other).map_err(|why| pass(info, &why)));
                }
                self.on_gpus(team)
            });
            match attempt {
                Ok(loaded) => placed = Some(loaded),
                Err(why) => pass(info, &why),
            }
        }
        Ok(Placed { passed_over, ..placed.map_or_else(|| self.wholly_on(Box::new(self.cpu)), Ok)? })
    }

    /// Vets a GPU that nobody has named.
    fn volunteer(&self, device: Box<dyn kernels::Device>) -> Result<Vetted> {
        let is_software = device.info().kind == DeviceKind::Software;
        if let Some(why) = is_software.then_some("it is a software rasterizer").or(device.objection()) {
            return Err(Error::Device(why.into()));
        }
        let gpu = self.vet(device)?;
        let Race { cpu, gpu: seconds, .. } = self.race(&gpu)?;
        if seconds > cpu && self.settings.gpu_layers.is_none() {
            let why = format!("it takes {:.1} times as long as the CPU for a prompt", seconds / cpu);
            return Err(Error::Device(format!("{why}; name it in --device to use it anyway")));
        }
        Ok(gpu)
    }

    fn vet(&self, device: Box<dyn kernels::Device>) -> Result<Vetted> {
        vet(self.graph, &*device, &self.cpu, self.cache).map(|(tuning, note)| Vetted { device, tuning, note })
    }

    /// It is run once and remembered, so that every start makes the same choices.
    fn race(&self, gpu: &Vetted) -> Result<Race> {
        let (store, rival) = (Store::new(self.cache, &*gpu.device, self.graph)?, self.cpu.info().name);
        if let Some(race) = store.race(&rival, &gpu.tuning) {
            return Ok(race);
        }
        let race = Race::run(self.graph, &self.cpu, &*gpu.device, &gpu.tuning).map_err(cannot_load)?;
        store.keep_race(&rival, &gpu.tuning, race);
        Ok(race)
    }

    fn wholly_on(&self, device: Box<dyn kernels::Device>) -> Result<Placed> {
        let runner = load_on(self.graph, &*device, self.settings.threads)?;
        let gpu_share = if device.info().kind == DeviceKind::Cpu { 0.0 } else { 1.0 };
        let is_unmet = self.settings.divides_gpus() && self.settings.gpu_layers != Some(0);
        let notes = Vec::from_iter(is_unmet.then(|| "no GPU is in use, so the settings for one have no effect".into()));
        Ok(Placed {
            runner,
            devices: vec![(device, self.graph.step_bytes())],
            gpu_share,
            passed_over: Vec::new(),
            notes,
        })
    }

    /// The bytes that may be taken on each GPU, if it has `free` of them.
    fn rooms<'a>(
        &self,
        gpus: &'a [Vetted],
        free: impl Fn(&dyn kernels::Device) -> kernels::Result<u64>,
    ) -> kernels::Result<Vec<Room<'a>>> {
        let room = |(index, Vetted { device, .. }): (usize, &'a Vetted)| {
            let beside = self.beside.iter().filter(|_| index == 0).map(|graph| device.needs(graph));
            let most = free(&**device)?.min(self.settings.gpu_memory.map_or(u64::MAX, |size| size.0));
            Ok(Room { device: &**device, bytes: most.saturating_sub(beside.sum::<kernels::Result<u64>>()?) })
        };
        gpus.iter().enumerate().map(room).collect()
    }

    fn choose(&self, gpus: &[Vetted], visit_rows: Option<usize>) -> kernels::Result<Split> {
        let &EngineSettings { gpu_layers, cpu_experts, context, .. } = self.settings;
        let rooms = self.rooms(gpus, |device| Ok(device.free_memory()?.saturating_sub(MARGIN)))?;
        let wishes = Wishes { gpu_layers, cpu_experts, context: context.unwrap_or(USEFUL_CONTEXT), visit_rows };
        match Split::choose(self.graph, &rooms, wishes) {
            // Layers that are asked for come before a context that is not.
            Err(_) if gpu_layers.is_some() && context.is_none() => {
                Split::choose(self.graph, &rooms, Wishes { context: 0, ..wishes })
            }
            chosen => chosen,
        }
    }

    fn on_gpus(&self, gpus: Vec<Vetted>) -> Result<Placed> {
        let graph = self.graph;
        let mut split = self.choose(&gpus, None).map_err(cannot_load)?;
        // Visitors are read from the file each time, so the machine must have room to cache that part of it too.
        if split.uses_cpu(graph)
            && let Some(rows) = self.race(&gpus[0])?.visit_rows()
            && let Ok(visiting) = self.choose(&gpus, Some(rows))
            && memory::available().is_none_or(|free| free / 2 >= visiting.cpu_bytes(graph))
        {
            split = visiting;
        }
        let rooms = self.rooms(&gpus, |_| Ok(u64::MAX)).map_err(cannot_load)?;
        let tuned: Vec<_> = rooms.into_iter().zip(gpus.iter().map(|gpu| &gpu.tuning)).collect();
        let runner =
            Runner::new(Box::new(Pipeline::load(graph, &split, &self.cpu, &tuned).map_err(cannot_load)?), graph);

        let mut notes: Vec<_> = gpus.iter().filter_map(|gpu| gpu.note.clone()).collect();
        if split.uses_cpu(graph) || gpus.len() > 1 {
            let tokens = runner.room().map_err(cannot_load)?
                / (runner.state_bytes(USEFUL_CONTEXT) / USEFUL_CONTEXT as u64).max(1);
            notes.push(format!("{}; the cache has room for {tokens} tokens", describe(graph, &split, &gpus)));
        }
        if self.settings.cpu_experts > Some(0) && graph.layers.iter().all(|layer| layer.experts().is_none()) {
            notes.push("the model has no experts to keep on the CPU".into());
        }
        let gpu_share = 1.0 - (split.cpu_bytes(graph) as f64 / graph.weight_bytes() as f64).min(1.0);
        let devices = gpus.into_iter().map(|gpu| gpu.device).chain([Box::new(self.cpu) as _]);
        Ok(Placed {
            runner,
            devices: devices.zip(split.step_bytes(graph)).collect(),
            gpu_share,
            passed_over: Vec::new(),
            notes,
        })
    }
}

fn describe(graph: &Graph, split: &Split, gpus: &[Vetted]) -> String {
    let shares =
        gpus.iter().zip(&split.gpu_layers).map(|(gpu, layers)| format!("{} has {layers}", gpu.device.info().id));
    let mut text = format!("of {} layers, {}", graph.layers.len(), shares.collect::<Vec<_>>().join(" and "));
    if split.uses_cpu(graph) {
        let experts = split.cpu_experts.saturating_sub(split.cpu_layers);
        let experts = if experts > 0 { format!(", and the experts of {experts} more") } else { String::new() };
        text += &format!("; the CPU has {}{experts} ({})", split.cpu_layers, Bytes::at_least(split.cpu_bytes(graph)));
    }
    text + if split.visit_rows.is_some() { ", and prompts send its networks through the GPU" } else { "" }
}
