use qwen_run_models::synthetic::Shape;

use std::path::Path;

use qwen_run_kernels::split::Race;
use qwen_run_kernels::tune::Settings;
use qwen_run_kernels::{Device as _, DeviceInfo, DeviceKind, Graph};

use super::place::Placer;
use super::vet::vet;
use super::*;
use crate::model::{EngineSettings, MemorySize};

/// The CPU posing as a GPU that may alter or refuse a graph.
struct Fake(&'static str, DeviceKind, fn(&mut Graph) -> kernels::Result<()>);

impl kernels::Device for Fake {
    fn info(&self) -> DeviceInfo {
        DeviceInfo { id: self.0.into(), name: "fake".into(), kind: self.1, memory: 0 }
    }

    fn load(&self, graph: &Graph) -> kernels::Result<Box<dyn kernels::Stage>> {
        let mut graph = graph.clone();
        self.2(&mut graph)?;
        Cpu::default().load(&graph)
    }

    fn load_tower(&self, tower: &kernels::tower::Tower) -> kernels::Result<Box<dyn kernels::tower::Encoder>> {
        Cpu::default().load_tower(tower)
    }

    fn bandwidth(&self) -> kernels::Result<f64> {
        Cpu::default().bandwidth()
    }
}

/// Has each GPU win its race, but for one called slow. On one called `x:quick`, visits pay.
fn place_among(graph: &Graph, gpus: Devices, settings: &EngineSettings, cache: &Path) -> Result<Placed> {
    let cpu = Cpu::default();
    for gpu in &gpus {
        let id = gpu.info().id;
        let race = Race {
            cpu: 1.0,
            gpu: if id == "slow" { 2.0 } else { 0.1 },
            upload: if id == "x:quick" { 0.1 } else { 5.0 },
        };
        Store::new(cache, &**gpu, graph).unwrap().keep_race(&cpu.info().name, &Settings::default(), race);
    }
    Placer { graph, beside: &[], settings, cpu, cache }.best_that_works(gpus)
}

fn sound_gpus(ids: &[&'static str]) -> Devices {
    ids.iter().map(|id| Box::new(Fake(id, DeviceKind::Discrete, |_| Ok(()))) as _).collect()
}

#[test]
fn auto_adds_gpus_of_one_interface_and_then_the_cpu_as_far_as_it_must() {
    let (graph, cache) = (Shape::TINY_EXPERTS.graph().unwrap(), tempfile::tempdir().unwrap());
    let placed = |ids, percent: u64| {
        let gpu_memory = Some(MemorySize(graph.weight_bytes() * percent / 100));
        let settings = EngineSettings { gpu_memory, context: Some(2), ..EngineSettings::default() };
        place_among(&graph, sound_gpus(ids), &settings, cache.path()).unwrap()
    };
    assert_eq!(placed(&["x:0", "x:1"], 200).names().0, "x:0");
    assert_eq!(placed(&["x:0", "x:1", "x:2"], 90).names().0, "x:0+x:1");
    let split = placed(&["x:0", "y:0"], 90);
    assert_eq!(split.names().0, "x:0+cpu");
    assert!(
        split.notes[0].contains("the CPU has 0, and the experts of 1 more") && split.gpu_share < 0.9,
        "{:?}",
        split.notes
    );
    assert!(!split.notes[0].contains("through the GPU"));
    assert!(placed(&["x:quick"], 99).notes[0].contains("through the GPU"));
    assert_eq!(placed(&["x:0"], 1).names().0, "cpu");
}

fn faulty_gpus() -> Devices {
    vec![
        Box::new(Fake("soft", DeviceKind::Software, |_| Ok(()))),
        Box::new(Fake("slow", DeviceKind::Integrated, |_| Ok(()))),
        Box::new(Fake("wrong", DeviceKind::Discrete, |graph| {
            graph.vectors.iter_mut().skip(1).take(1).for_each(|vector| vector.fill(0.1));
            Ok(())
        })),
        Box::new(Fake("small", DeviceKind::Discrete, |graph| match graph.vocab == Shape::TINY.dims.vocab {
            true => Err(kernels::Error::OutOfMemory { device: "small".into(), needed: 1 << 33, available: 1 << 32 }),
            false => Ok(()),
        })),
    ]
}

#[test]
fn auto_passes_over_faulty_gpus_and_says_why() {
    let graph = Shape::TINY.graph().unwrap();
    let cache = tempfile::tempdir().unwrap();
    let placed = place_among(&graph, faulty_gpus(), &EngineSettings::default(), cache.path()).unwrap();
    assert_eq!(placed.names().0, "cpu");
    assert_eq!(placed.passed_over.len(), 4);
    for (note, reason) in placed.passed_over.iter().zip([
        "software",
        "2.0 times as long as the CPU",
        "self-check",
        "GB are needed; use a smaller model or context, or another device. qwen3:4b needs about 2.80 GB",
    ]) {
        assert!(note.contains(reason), "{note}");
    }

    let mut gpus = faulty_gpus();
    gpus.push(Box::new(Fake("good", DeviceKind::Integrated, |_| Ok(()))));
    assert_eq!(place_among(&graph, gpus, &EngineSettings::default(), cache.path()).unwrap().names().0, "good");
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
    place_among(&graph, gpus, &EngineSettings::default(), cache.path()).unwrap();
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
        (text.replace("{}", r#"{"depth": 3}"#), r#"no setting "depth""#),
    ] {
        std::fs::write(store.path(), edited).unwrap();
        let (_, note) = vet(&graph, &device, &Cpu::default(), cache.path()).unwrap();
        assert!(
            note.as_ref().is_some_and(|it| it.contains(fault) && it.ends_with("run `qwen-run tune` again")),
            "{note:?}"
        );
    }
}

#[test]
fn a_tuning_of_another_build_is_read() {
    let (graph, cache) = (Shape::TINY.graph().unwrap(), tempfile::tempdir().unwrap());
    let store = Store::new(cache.path(), &Fake("good", DeviceKind::Discrete, |_| Ok(())), &graph).unwrap();
    store.keep(&Settings::default()).unwrap();
    let stored = r#"{"device": "fake", "driver": "", "version": "0.0.1", "kernels": "0f", "settings": {"waves": 2}}"#;
    std::fs::write(store.path(), stored).unwrap();
    let settings = store.settings().unwrap();
    assert!(settings == Settings([("waves".into(), 2)].into()) && !store.is_checked(&settings));
}
