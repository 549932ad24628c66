//! Runs on the first Vulkan device, under the validation layer.

use std::collections::HashSet;

use super::instance::ValidationMessages;
use super::*;
use crate::TensorType::{F16, F32, Q4K, Q5K, Q6K, Q8_0};
use crate::candle::Candle;
use crate::check::{Comparison, Finding, OTHER_TYPES, Sample, TUNED_TYPES, assert_passed, relative_error};
use crate::tune::{Settings, Sizes, tune};
use crate::{DeltaHeads, Feed, HeadRows, MAX_TOP_K, Matrix, Pick, RopePairs, Runner, Sequence, TokenId, random};

const PLAIN: VulkanOptions = VulkanOptions { cooperative_matrices: false };
const COOPERATIVE: VulkanOptions = VulkanOptions { cooperative_matrices: true };

fn with_gpu(options: VulkanOptions, test: impl FnOnce(VulkanDevice)) {
    with_listener(options, |gpu, _| test(gpu));
}

/// Runs `test`, and fails if the validation layer has anything to say, even while everything is destroyed.
fn with_listener(options: VulkanOptions, test: impl FnOnce(VulkanDevice, &ValidationMessages)) {
    let complaints = ValidationMessages::default();
    let found = Instance::open(Some(complaints.clone())).and_then(|instance| Adapter::all(&instance, options));
    let missing = match found.map(|mut adapters| adapters.swap_remove(0)) {
        Ok(adapter) if adapter.limits.matrix_side.is_some() == options.cooperative_matrices => {
            test(VulkanDevice { tuning: Tuning::new(&adapter), adapter }, &complaints);
            return assert_eq!(*complaints.lock().unwrap(), Vec::<String>::new());
        }
        Ok(adapter) => format!("{} has no cooperative matrices", adapter.info.name),
        Err(error) => error.to_string(),
    };
    assert!(std::env::var_os("CI").is_none(), "{missing}");
    eprintln!("skipped, for want of a Vulkan device and the validation layer: {missing}");
}

fn tokens(graph: &Graph, count: usize) -> Vec<TokenId> {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| TokenId(rng.u32(..graph.vocab as u32))).collect()
}

/// The last logits after each step of one sequence.
fn last_logits(device: &dyn Device, graph: &Graph, widths: &[usize]) -> Vec<Vec<f32>> {
    let (mut runner, mut sequence) = (Runner::load(device, graph).unwrap(), Sequence::default());
    let step = |&rows: &usize| {
        runner.read(&mut sequence, &tokens(graph, rows)).unwrap();
        runner.logits().unwrap().to_vec()
    };
    widths.iter().map(step).collect()
}

fn assert_near_exact(gpu: &VulkanDevice, graph: &Graph, widths: &[usize], tolerance: f32) {
    let widen = |m: &Matrix| Matrix::quantize(F32, m.rows, m.cols, &m.dequantize_rows(0..m.rows).unwrap()).unwrap();
    let exact = Graph { matrices: graph.matrices.iter().map(widen).collect(), ..graph.clone() };
    let (found, expected) = (last_logits(gpu, graph, widths), last_logits(&Candle::cpu(), &exact, widths));
    let errors: Vec<f32> = found.iter().zip(&expected).map(|(a, b)| relative_error(a, b)).collect();
    assert!(errors.iter().all(|&error| error < tolerance), "steps of {widths:?} are off by {errors:?}");
}

/// Shapes the work as for a large GPU, and cuts passes into many submissions.
fn as_if_discrete(gpu: VulkanDevice) -> VulkanDevice {
    let mut tuning = Tuning::for_kind(DeviceKind::Discrete, gpu.adapter.limits);
    tuning.submission_work = 1 << 20;
    VulkanDevice { tuning, ..gpu }
}

#[test]
fn the_validation_layer_notices_a_missing_barrier() {
    with_listener(PLAIN, |gpu, complaints| {
        let context = Context::new(&gpu.adapter).unwrap();
        let buffer = Buffer::new(&context, 32, MemoryKind::Device).unwrap();
        let (from, to) = (buffer.all().part(0, 16), buffer.all().part(16, 16));
        Commands::run(&context, |commands| commands.copy_each([(from, to); 2])).unwrap();
        let heard = std::mem::take(&mut *complaints.lock().unwrap());
        assert!(heard.iter().any(|message| message.contains("WRITE_AFTER_WRITE")), "{heard:?}");
    });
}

/// Runs some of the shared checks. Compiling for a software driver takes nearly all their time, so they are apart.
fn check(checks: impl Fn(&Comparison) -> Result<Vec<Finding>>) {
    for options in [PLAIN, COOPERATIVE] {
        with_gpu(options, |gpu| assert_passed(&checks(&Comparison { device: &gpu, oracle: &Candle::cpu() }).unwrap()));
    }
}

#[test]
fn products_agree_with_candle() {
    check(|comparison| comparison.products(&[&TUNED_TYPES[..], &OTHER_TYPES].concat()));
}

#[test]
fn attention_agrees_with_candle() {
    check(|comparison| comparison.attention());
}

#[test]
fn a_cache_of_bytes_and_large_activations_agree_with_candle() {
    check(|comparison| Ok([comparison.byte_cache()?, comparison.outliers()?].concat()));
}

#[test]
fn splits_agree_with_the_cpu() {
    with_gpu(COOPERATIVE, |gpu| crate::split::tests::assert_splits_agree(&gpu));
}

#[test]
fn the_counts_of_a_step_hold() {
    gpu::counts::tests::assert_counts(count, [5, 7]);
}

#[test]
fn experts_agree_with_candle() {
    check(|comparison| comparison.experts());
}

#[test]
fn recurrences_agree_with_candle() {
    check(|comparison| comparison.recurrence());
}

#[test]
fn towers_and_their_insets_agree_with_candle() {
    check(|comparison| comparison.vision());
}

#[test]
fn a_whole_model_agrees_with_candle() {
    check(|comparison| comparison.model(&Sample::qwen3()?));
}

/// F16 matrices meet activations that are not rounded to 8 bits, so this bound is far tighter than the shared one.
#[test]
fn split_attention_is_nearly_exact_as_the_cache_grows() {
    let sample = Sample::new(F16, 32, 32, [3, 1, 32], RopePairs::Halves).unwrap();
    let graph = sample.attention(F16, F16, true).unwrap().graph;
    for options in [PLAIN, COOPERATIVE] {
        with_gpu(options, |gpu| assert_near_exact(&as_if_discrete(gpu), &graph, &[1, 1020, 3, 1, 30, 1], 0.005));
    }
}

/// Nothing is committed, so each step of the delta net replays all before it. There are more experts, and more value
/// heads, than fit one round of a workgroup or one tile.
#[test]
fn the_layers_of_qwen35_are_nearly_exact() {
    let sample = || Sample::new(F16, 64, 32, [2, 1, 256], RopePairs::Halves).unwrap().rotating(64);
    let samples = [
        sample().attention(F16, F16, true).unwrap().gated(F16),
        sample().delta_net(F16, F16, DeltaHeads { keys: 2, values: 4, width: 96 }),
        sample().delta_net(F16, F16, DeltaHeads { keys: 3, values: 33, width: 32 }),
        sample().experts(F16, F16, [16, 300], true),
    ];
    for graph in samples.map(|sample| sample.unwrap().graph) {
        for options in [PLAIN, COOPERATIVE] {
            with_gpu(options, |gpu| assert_near_exact(&as_if_discrete(gpu), &graph, &[1, 70, 3, 1], 0.005));
        }
    }
}

#[test]
fn tied_experts_go_by_index_and_a_router_of_nans_reaches_the_logits() {
    let sample = Sample::new(F16, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap();
    let mut graph = sample.experts(F16, F16, [3, 9], false).unwrap().graph;
    let router = graph.layers[0].experts().unwrap().router.0;
    with_gpu(PLAIN, |gpu| {
        graph.matrices[router] = Matrix::quantize(F32, 9, 32, &[0.0; 9 * 32]).unwrap();
        assert_near_exact(&gpu, &graph, &[40], 0.005);
        graph.matrices[router] = Matrix::quantize(F32, 9, 32, &[f32::NAN; 9 * 32]).unwrap();
        assert!(last_logits(&gpu, &graph, &[40])[0].iter().all(|logit| logit.is_nan()));
    });
}

#[test]
fn products_that_load_ahead_agree_with_exact_ones() {
    with_gpu(PLAIN, |gpu| {
        let gpu = as_if_discrete(gpu);
        for (table, up, down, hidden, ffn) in [(Q6K, Q4K, Q5K, 512, 256), (Q8_0, F16, Q8_0, 160, 96)] {
            let sample = Sample::new(table, hidden, ffn, [1, 1, 32], RopePairs::Halves).unwrap();
            assert_near_exact(&gpu, &sample.feed_forward(up, down).unwrap().graph, &[1], 0.03);
        }
        let sample = Sample::new(Q8_0, 256, 256, [1, 1, 32], RopePairs::Halves).unwrap();
        assert_near_exact(&gpu, &sample.experts(Q4K, Q4K, [8, 40], false).unwrap().graph, &[1], 0.03);
    });
}

#[test]
fn a_prompt_without_cooperative_matrices_reads_each_tile_once_for_many_rows() {
    with_gpu(PLAIN, |gpu| {
        for (up, down, hidden, ffn) in [(Q4K, Q6K, 512, 256), (Q8_0, Q8_0, 160, 96)] {
            let sample = Sample::new(Q8_0, hidden, ffn, [2, 1, 128], RopePairs::Halves).unwrap();
            let graph = sample.attention(up, down, true).unwrap().feed_forward(up, down).unwrap().graph;
            let plan = forward(&graph, &planner(&graph, DeviceKind::Discrete, gpu.adapter.limits), 512, 512);
            let staged = plan.iter().filter(|it| matches!(it.kernel, Kernel::StagedProduct { .. }));
            assert_eq!(staged.map(|it| it.groups[0]).collect::<Vec<_>>(), [4, 4, 8, 4]);
            assert_near_exact(&gpu, &graph, &[128, 50], 0.04);
        }
    });
}

#[test]
fn a_narrow_product_is_split_and_joined() {
    let sample = Sample::new(Q8_0, 64, 17 * 256, [1, 1, 32], RopePairs::Halves).unwrap();
    let graph = sample.feed_forward(Q8_0, Q4K).unwrap().feed_forward(Q8_0, Q4K).unwrap().graph;
    with_gpu(PLAIN, |gpu| {
        let plan = forward(&graph, &planner(&graph, DeviceKind::Discrete, gpu.adapter.limits), 6, 256);
        assert!(plan.iter().any(|it| matches!(it.kernel, Kernel::Product { splits: 2.., .. })));
        assert_near_exact(&as_if_discrete(gpu), &graph, &[1, 5, 1], 0.03);
    });
}

#[test]
fn weights_reach_a_card_through_staging_as_they_do_shared_memory_directly() {
    let graph = Sample::new(Q4K, 256, 32, [1, 1, 32], RopePairs::Halves).unwrap().graph;
    with_gpu(PLAIN, |mut gpu| {
        let mut logits = |kind| {
            gpu.adapter.info.kind = kind;
            last_logits(&gpu, &graph, &[1])
        };
        assert_eq!(logits(DeviceKind::Integrated), logits(DeviceKind::Discrete));
    });
}

#[test]
fn each_knob_at_either_end_errs_only_by_rounding() {
    let sample = Sample::new(Q8_0, 128, 128, [2, 1, 32], RopePairs::Halves).unwrap();
    let graph = sample.attention(Q8_0, Q8_0, true).unwrap().feed_forward(Q8_0, Q8_0).unwrap().graph;
    let expected = last_logits(&Candle::cpu(), &graph, &[70, 1]);
    with_gpu(COOPERATIVE, |gpu| {
        for end in [<[_]>::first, <[_]>::last] {
            let knobs = gpu.tuning.knobs();
            let settings = knobs.iter().fold(Settings::default(), |all, it| all.with(it, *end(it.values).unwrap()));
            let tuned = VulkanDevice { tuning: gpu.tuning.with(&settings), ..gpu.clone() };
            let found = last_logits(&tuned, &graph, &[70, 1]);
            assert!(found.iter().zip(&expected).all(|(a, b)| relative_error(a, b) < 0.04), "{settings}");
        }
    });
}

#[test]
fn tuning_checks_and_times_every_variant() {
    let graph = Sample::new(Q8_0, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap().graph;
    with_gpu(PLAIN, |gpu| {
        let (comparison, sizes) = (Comparison { device: &gpu, oracle: &Candle::cpu() }, Sizes { prompt: 2, depth: 2 });
        let tuned = tune(comparison, &graph, sizes, std::time::Duration::ZERO, |_| ()).unwrap();
        assert_eq!(tuned.trials.len(), gpu.tuning.knobs().iter().map(|it| it.alternatives().count()).sum::<usize>());
        assert!(tuned.trials.iter().all(|trial| trial.outcome.as_ref().is_ok_and(|&speed| speed > 0.0)), "{tuned:?}");
    });
}

#[test]
fn a_kernels_variant_depends_on_the_rows_alone() {
    let limits = DeviceLimits { subgroup: 32, threads: 1024, shared_bytes: 48 << 10, matrix_side: Some(16) };
    let graph = large(1);
    let planner = planner(&graph, DeviceKind::Discrete, limits);
    for rows in [1, 6, 32, 512] {
        let variants = |context| {
            let plan = forward(&graph, &planner, rows, context);
            plan.iter().map(|it| (it.kernel, it.threads)).collect::<HashSet<_>>()
        };
        assert_eq!(variants(256), variants(1 << 17), "{rows} rows");
    }
}

#[test]
fn selection_in_rounds_breaks_ties_as_the_plain_twin_does() {
    let mut graph = Sample::new(Q8_0, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap().graph;
    // A row is one block, drawn from 512, so each logit comes up about 20 times.
    graph.vocab = 10_001;
    graph.matrices[0] = random::matrix(Q8_0, 10_001, 32, &mut fastrand::Rng::with_seed(1)).unwrap();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut mask = |share: f32| {
        let words = 0..graph.mask_words() - 1;
        words.map(|_| if rng.f32() < share { rng.u32(..) } else { 0 }).chain([1 << 16]).collect::<Vec<_>>()
    };
    with_gpu(PLAIN, |gpu| {
        let mut runner = Runner::load(&gpu, &graph).unwrap();
        for share in [0.0, 0.1, 1.0] {
            let feed = Feed { sequence: &mut Sequence::default(), tokens: &tokens(&graph, 2), outputs: 2 };
            runner.submit(&mut [feed]).unwrap();
            let masks = [mask(share), mask(share)];
            let picks = [(0, MAX_TOP_K), (1, 7)].map(|(output, k)| Pick::new(output, &masks[output], k));
            let found = runner.select(&picks, HeadRows::Allowed).unwrap();
            let rows = runner.logits().unwrap().chunks(graph.vocab);
            assert_eq!(found, picks.iter().zip(rows).map(|(pick, row)| pick.select(row)).collect::<Vec<_>>());
        }
    });
}

#[test]
fn what_does_not_fit_is_refused_and_the_device_goes_on() {
    let graph = Sample::qwen3().unwrap();
    let mut huge = Sample::new(F16, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap().graph;
    huge.vocab = 1 << 36;
    huge.matrices[0].rows = 1 << 36;
    with_gpu(PLAIN, |gpu| {
        assert!(matches!(gpu.load(&huge), Err(Error::OutOfMemory { .. })));
        assert_eq!(last_logits(&gpu, &graph, &[2]).len(), 1);

        let mut small = gpu.clone();
        small.adapter.max_buffer = 1 << 10;
        assert!(small.load(&graph).is_err_and(|error| error.to_string().contains("allocates at most")));
        let mut few = gpu.clone();
        few.adapter.max_allocations = 2;
        assert!(few.load(&graph).is_err_and(|error| error.is_out_of_memory()));
        assert!(gpu.bandwidth().unwrap() > 0.0);
    });
}

fn planner(graph: &Graph, kind: DeviceKind, limits: DeviceLimits) -> Planner {
    Planner::on_paper(graph, Tuning::for_kind(kind, limits)).unwrap()
}

fn forward(graph: &Graph, planner: &Planner, rows: usize, context: usize) -> Vec<Dispatch> {
    let tiles = rows.div_ceil(planner.tile_rows(rows));
    let bucket = gpu::Bucket { rows, tiles, context, rope_width: graph.rope.width(), recurrence_words: 0 };
    let lowering = gpu::Lowering::new(graph);
    planner.plan(&lowering.ops(&lowering.whole(bucket)), 0)
}

/// Layers in the shape of Qwen3-8B.
fn large(layers: usize) -> Graph {
    let sample = Sample::new(Q4K, 4096, 12288, [32, 8, 128], RopePairs::Halves).unwrap();
    (0..layers).fold(sample, |s, _| s.attention(Q4K, Q6K, true).unwrap().feed_forward(Q4K, Q6K).unwrap()).graph
}

#[test]
fn a_decoded_token_takes_five_dispatches_a_layer() {
    let limits = DeviceLimits { subgroup: 32, threads: 1024, shared_bytes: 48 << 10, matrix_side: Some(16) };
    let graphs = [2, 3].map(large);
    for context in [256, 32768] {
        let count = |graph| forward(graph, &planner(graph, DeviceKind::Discrete, limits), 1, context).len();
        assert_eq!(graphs.each_ref().map(count), [2 + 2 * 5, 2 + 3 * 5]);
    }
}

/// The driver prints its statistics after each name.
#[test]
#[ignore = "`amd-statistics` runs it on a driver that only compiles"]
fn every_pipeline_compiles() {
    use crate::TensorType::{Iq4Nl, Iq4Xs, MxFp4, Q4_0};
    let adapter = Adapter::all(&Instance::open(None).unwrap(), COOPERATIVE).unwrap().swap_remove(0);
    let context = Arc::new(Context::for_compiling(&adapter).unwrap());
    // Dropping them would wait for the device.
    let (mut pipelines, mut seen) = (std::mem::ManuallyDrop::new(Pipelines::new(&context).unwrap()), HashSet::new());
    let of_type = |kind| Sample::new(kind, 4096, 12288, [32, 8, 128], RopePairs::Halves)?.feed_forward(kind, kind);
    let typed = [Q5K, Q8_0, F16, Q4_0, Iq4Nl, Iq4Xs, MxFp4].map(|kind| of_type(kind).unwrap().graph);
    let models = [large(1), Sample::qwen35moe().unwrap()];
    let with_bytes = models.clone().map(|graph| Graph { kv: crate::KvType::Q8, ..graph });
    for graph in models.iter().chain(&with_bytes).chain(&typed).map(|graph| gpu::convert(graph).unwrap()) {
        let (lowering, plain) = (gpu::Lowering::new(&graph), DeviceLimits { matrix_side: None, ..adapter.limits });
        for (rows, limits) in
            [1, 2, 4, 8, 16, 32, 512].map(|rows| (rows, adapter.limits)).into_iter().chain([(512, plain)])
        {
            let planner = planner(&graph, DeviceKind::Discrete, limits);
            let head = gpu::Pass::Select(gpu::PickLayout::new(151_936, rows.min(32)), HeadRows::All);
            let plan = [forward(&graph, &planner, rows, 4096), planner.plan(&lowering.ops(&head), 0)].concat();
            for dispatch in plan.into_iter().filter(|it| seen.insert((it.kernel, it.threads))) {
                println!("pipeline: {:?}, {} threads", dispatch.kernel, dispatch.threads);
                pipelines.prepare(&[dispatch]).expect("the driver compiles it");
            }
        }
    }
    use gpu::tower::Kernel::{Norm, Product, Rotate, Softmax};
    let plain = (Product, DeviceLimits { matrix_side: None, ..adapter.limits });
    for (kernel, limits) in [Norm, Product, Rotate, Softmax].map(|it| (it, adapter.limits)).into_iter().chain([plain]) {
        let dispatch = tower::dispatch(&(kernel, [1; 3], Default::default()), limits);
        if seen.insert((dispatch.kernel, dispatch.threads)) {
            println!("pipeline: {:?}, {} threads", dispatch.kernel, dispatch.threads);
            pipelines.prepare(&[dispatch]).expect("the driver compiles it");
        }
    }
}

#[test]
fn workgroups_suit_every_subgroup_size_and_the_smallest_limits() {
    [large(1), Sample::qwen35moe().unwrap()].map(|graph| gpu::convert(&graph).unwrap()).iter().for_each(assert_suits);
}

fn assert_suits(graph: &Graph) {
    let shapes = [8, 16, 32, 64].map(|subgroup| [None, Some(8), Some(16)].map(|side| (subgroup, side)));
    for (subgroup, matrix_side) in
        shapes.into_iter().flatten().filter(|&(lanes, side)| side.is_none_or(|side| (1..=4).contains(&(lanes / side))))
    {
        let limits = DeviceLimits { subgroup, threads: 256, shared_bytes: 32 << 10, matrix_side };
        for kind in [DeviceKind::Integrated, DeviceKind::Discrete] {
            let mut planner = planner(graph, kind, limits);
            let (untuned, mut plans) = (planner.tuning, Vec::new());
            for knob in untuned.knobs() {
                for &value in knob.values {
                    planner.tuning = untuned.with(&Settings::default().with(&knob, value));
                    plans.extend([1, 3, 12, 16, 32, 192, 512].map(|rows| forward(graph, &planner, rows, 1 << 17)));
                }
            }
            for dispatch in plans.into_iter().flatten() {
                let (threads, context) = (dispatch.threads, format_args!("{limits:?} {dispatch:?}"));
                assert!(threads <= 256 && threads.is_multiple_of(subgroup), "{context}");
                assert!(
                    dispatch.parameters.len() <= 32 && dispatch.work <= planner.tuning.submission_work,
                    "{context}"
                );
                if let Kernel::CooperativeProduct { tiling, .. } = dispatch.kernel {
                    let (side, subgroups) = (matrix_side.unwrap(), threads / subgroup);
                    assert!(
                        threads.is_multiple_of(tiling.rows) && subgroups.is_multiple_of(tiling.across),
                        "{context}"
                    );
                    assert!(tiling.rows.is_multiple_of(2 * side * tiling.across), "{context}");
                    assert!(tiling.chunk.is_multiple_of(side * subgroups / tiling.across), "{context}");
                }
            }
        }
    }
}
