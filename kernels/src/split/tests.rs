use super::*;
use crate::TensorType::{F32, Q4K, Q6K, Q8_0};
use crate::candle::Candle;
use crate::check::{Sample, scenes, vision::with_insets};
use crate::cpu::Cpu;
use crate::tune::Settings;
use crate::{
    Backend, BlockId, BlockKind, DeltaHeads, Device, DeviceInfo, Error, Result, RopePairs, Runner, StateLayout,
};

fn runner(graph: &Graph, split: &Split, gpu: &dyn Device) -> Runner {
    let (room, settings) = (Room { device: gpu, bytes: u64::MAX }, Settings::default());
    let gpus = vec![(room, &settings); split.gpu_layers.len()];
    Runner::new(Box::new(Pipeline::load(graph, split, &Cpu::default(), &gpus).unwrap()), graph)
}

fn split(cpu_layers: usize, cpu_experts: usize, gpu_layers: &[usize], visit_rows: Option<usize>) -> Split {
    Split { cpu_layers, cpu_experts, gpu_layers: gpu_layers.into(), visit_rows }
}

/// Every token uses every expert, so that rounding cannot change who is chosen.
fn hybrid(layers: usize) -> Graph {
    let mut sample = Sample::new(Q8_0, 64, 32, [2, 1, 64], RopePairs::Halves).unwrap().rotating(32);
    for index in 0..layers {
        sample.ffn = 32;
        let mixed = match index % 2 {
            0 => sample.delta_net(Q8_0, F32, DeltaHeads { keys: 1, values: 2, width: 32 }),
            _ => sample.attention(Q8_0, Q8_0, true),
        };
        sample = mixed.unwrap().experts(Q8_0, Q8_0, [3, 3], true).unwrap();
    }
    sample.graph
}

fn dense(layers: usize) -> Graph {
    let sample = Sample::new(Q4K, 256, 512, [2, 1, 128], RopePairs::Halves).unwrap();
    let layer = |sample: Sample, index: usize| {
        sample.attention(Q4K, Q4K, true).unwrap().feed_forward(Q4K, [Q4K, Q6K][index % 2]).unwrap()
    };
    (0..layers).fold(sample, layer).graph
}

type Scene = fn(&mut Runner) -> Result<Vec<f32>>;

const SCENES: [Scene; 4] = [scenes::committing, scenes::several_sequences, scenes::cutting_back, scenes::given_rows];

/// Runs layers, experts and visitors across the CPU and `gpu`, and across two of those.
pub fn assert_splits_agree(gpu: &dyn Device) {
    let graph = hybrid(2);
    let mut whole = Runner::load(&Cpu::default(), &graph).unwrap();
    let run = |it: &mut Runner| [scenes::committing(it).unwrap(), with_insets(it, &graph, 27).unwrap()].concat();
    let expected = run(&mut whole);
    for split in [split(1, 0, &[1], None), split(0, 2, &[2], Some(33)), split(0, 0, &[1, 1], None)] {
        let found = run(&mut runner(&graph, &split, gpu));
        let errors = found.chunks(graph.vocab).zip(expected.chunks(graph.vocab));
        let error = errors.map(|(a, b)| crate::check::relative_error(a, b)).fold(0.0, f32::max);
        assert!(found.len() == expected.len() && error < 0.08, "{split:?}: {error}");
    }
}

#[test]
fn on_one_kind_of_device_a_split_changes_no_bit() {
    let splits = [
        split(0, 0, &[4], None),
        split(1, 0, &[3], None),
        split(3, 0, &[1], Some(3)),
        split(4, 0, &[0], None),
        split(0, 3, &[4], None),
        split(0, 4, &[1, 3], Some(2)),
        split(0, 0, &[1, 0, 3], None),
        split(0, 0, &[0, 4, 0], None),
        split(1, 2, &[2, 1], Some(20)),
    ];
    for graph in [dense(4), hybrid(4)] {
        let mut whole = Runner::load(&Cpu::default(), &graph).unwrap();
        let expected = SCENES.map(|scene| scene(&mut whole).unwrap());
        for split in &splits {
            let mut runner = runner(&graph, split, &Cpu::default());
            assert!(SCENES.map(|scene| scene(&mut runner).unwrap()) == expected, "{split:?}");
            for chunk in [1, 5, 27] {
                let [found, expected] =
                    [(&mut runner, chunk), (&mut whole, 27)].map(|it| with_insets(it.0, &graph, it.1));
                assert!(found.unwrap() == expected.unwrap(), "{split:?} with insets, in chunks of {chunk}");
            }
            assert_eq!(scenes::wrong_selections(&mut runner).unwrap(), 0.0);
        }
    }
}

#[test]
fn candle_can_be_a_stage() {
    assert_splits_agree(&Candle::cpu());
}

/// A device that needs only the bytes of its weights.
struct Card;

impl Device for Card {
    fn info(&self) -> DeviceInfo {
        DeviceInfo { id: "card".into(), ..Cpu::default().info() }
    }

    fn load(&self, graph: &Graph) -> Result<Box<dyn crate::Stage>> {
        Cpu::default().load(graph)
    }

    fn load_tower(&self, tower: &crate::tower::Tower) -> Result<Box<dyn crate::tower::Encoder>> {
        Cpu::default().load_tower(tower)
    }

    fn bandwidth(&self) -> Result<f64> {
        Cpu::default().bandwidth()
    }
}

fn choose(graph: &Graph, bytes: &[u64], wishes: Wishes) -> Result<Split> {
    Split::choose(graph, &bytes.iter().map(|&bytes| Room { device: &Card, bytes }).collect::<Vec<_>>(), wishes)
}

#[test]
fn experts_leave_first_and_then_layers_and_no_more_than_must() {
    let (graph, wishes) = (hybrid(6), Wishes { context: 100, ..Wishes::default() });
    let steps = (0..=6).map(|experts| split(0, experts, &[6], None));
    let steps: Vec<_> = steps.chain((1..6).map(|layers| split(layers, 6, &[6 - layers], None))).collect();
    for (index, step) in steps.iter().enumerate() {
        let needs = step.needs(&graph, 0, &Card, 100).unwrap();
        assert_eq!(choose(&graph, &[needs], wishes).unwrap(), *step);
        assert_eq!(choose(&graph, &[needs - 1], wishes).ok().as_ref(), steps.get(index + 1));
    }
}

#[test]
fn a_context_and_visitors_take_room_from_the_layers() {
    let graph = dense(8);
    let on_gpu = |bytes, wishes| choose(&graph, &[bytes], wishes).unwrap().gpu_layers[0];
    let (all, visiting) = (graph.weight_bytes(), Wishes { visit_rows: Some(64), ..Wishes::default() });
    assert_eq!([on_gpu(all, Wishes::default()), on_gpu(all, visiting)], [8, 8]);
    let seven = split(1, 0, &[7], None).needs(&graph, 0, &Card, 0).unwrap();
    assert_eq!([on_gpu(seven, Wishes::default()), on_gpu(seven, visiting)], [7, 5]);
    assert_eq!(on_gpu(all, Wishes { context: 576, ..Wishes::default() }), 4);
}

#[test]
fn wishes_are_met_or_refused() {
    let (graph, plenty) = (hybrid(6), [1 << 30]);
    let wish = |gpu_layers, cpu_experts| Wishes { gpu_layers, cpu_experts, ..Wishes::default() };
    assert_eq!(choose(&graph, &plenty, wish(Some(2), None)).unwrap(), split(4, 0, &[2], None));
    assert_eq!(choose(&graph, &plenty, wish(Some(99), Some(99))).unwrap(), split(0, 6, &[6], None));
    let short = [graph.weight_bytes() - 1];
    assert_eq!(choose(&graph, &short, wish(None, Some(0))).unwrap(), split(1, 0, &[5], None));
    assert!(matches!(choose(&graph, &short, wish(Some(6), Some(0))), Err(Error::OutOfMemory { .. })));
}

#[test]
fn several_gpus_are_filled_in_proportion() {
    let graph = dense(12);
    let (all, wishes) = (graph.weight_bytes(), Wishes::default());
    assert_eq!(choose(&graph, &[all, all], wishes).unwrap(), split(0, 0, &[6, 6], None));
    assert_eq!(choose(&graph, &[all, all / 2], wishes).unwrap(), split(0, 0, &[8, 4], None));
    assert_eq!(choose(&graph, &[all * 3 / 10; 2], wishes).unwrap(), split(6, 0, &[3, 3], None));
}

#[test]
fn the_fullest_device_limits_the_cache() {
    let (graph, split, settings) = (dense(4), split(3, 0, &[1], None), Settings::default());
    let block = StateLayout::new(&graph).block_bytes(BlockKind::Kv) as u64;
    let room = Room { device: &Card, bytes: split.needs(&graph, 0, &Card, 3 * 64).unwrap() };
    let mut pipeline = Pipeline::load(&graph, &split, &Cpu::default(), &[(room, &settings)]).unwrap();
    assert_eq!(pipeline.free_memory().unwrap(), 3 * block);
    (0..3).for_each(|id| pipeline.allocate_block(BlockKind::Kv, BlockId(id)).unwrap());
    assert!(pipeline.allocate_block(BlockKind::Kv, BlockId(3)).is_err_and(|it| it.to_string().starts_with("card has")));
    pipeline.free_block(BlockKind::Kv, BlockId(1));
    assert_eq!(pipeline.free_memory().unwrap(), block);
    pipeline.allocate_block(BlockKind::Kv, BlockId(3)).unwrap();
}

#[test]
fn networks_visit_only_where_that_is_clearly_quicker() {
    let rows = |cpu, gpu, upload| Race { cpu, gpu, upload }.visit_rows();
    assert_eq!([rows(9.0, 1.0, 2.0), rows(9.0, 1.0, 0.0)], [Some(128), Some(33)]);
    assert_eq!([rows(9.0, 1.0, 7.0), rows(1.0, 9.0, 0.0)], [None, None]);
}
