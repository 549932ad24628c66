//! The kernels under emulation, and on every real card that is at hand.

use super::emulation::{Emulated, RunOrder};
use super::{args::Kernel, geometry::ProductSize, tuning::Tuning};
use crate::TensorType::{F16, F32, Q4K, Q5K, Q6K, Q8_0};
use crate::candle::Candle;
use crate::check::{Comparison, Finding, OTHER_TYPES, Sample, TUNED_TYPES, assert_passed, relative_error};
use crate::cpu::Cpu;
use crate::gpu::NATIVE_TYPES;
use crate::tune::Settings;
use crate::{
    BlockId, BlockKind, BlockKind::Kv, DeltaHeads, Device, Error, Feed, FeedForward, Graph, Matrix, Result, RopePairs,
    Runner, Sequence, StateLayout, TokenId, random,
};

/// A large card, which divides work finely, and a small one, which gives these small graphs the kernels of long
/// prompts. Each runs its threads in both orders.
fn cards() -> impl Iterator<Item = Emulated> + Clone {
    let orders = [RunOrder::Ascending, RunOrder::Descending];
    orders.into_iter().flat_map(|order| [132, 1].map(|multiprocessors| Emulated::new(order, multiprocessors))).flatten()
}

fn check_on(cards: impl Iterator<Item = Emulated>, check: impl Fn(Comparison<'_>) -> Result<Vec<Finding>>) {
    cards.for_each(|card| assert_passed(&check(Comparison { device: &card, oracle: &Candle::cpu() }).unwrap()));
}

/// The logits of the last `outputs` rows of one step.
fn logits(device: &dyn Device, graph: &Graph, rows: usize, outputs: usize) -> Vec<f32> {
    let mut runner = Runner::load(device, graph).unwrap();
    let tokens: Vec<_> = (0..rows).map(|row| TokenId((row * 37 % graph.vocab) as u32)).collect();
    runner.submit(&mut [Feed { sequence: &mut Sequence::default(), tokens: &tokens, outputs }]).unwrap();
    runner.logits().unwrap().to_vec()
}

fn unquantized(graph: &Graph) -> Graph {
    let widen = |m: &Matrix| Matrix::quantize(F32, m.rows, m.cols, &m.dequantize_rows(0..m.rows).unwrap()).unwrap();
    Graph { matrices: graph.matrices.iter().map(widen).collect(), ..graph.clone() }
}

#[test]
fn products_agree_with_candle() {
    check_on(cards(), |comparison| comparison.products(&TUNED_TYPES));
}

#[test]
fn converted_types_agree_with_candle() {
    check_on(cards().take(1), |comparison| comparison.products(&OTHER_TYPES));
}

#[test]
fn towers_and_their_insets_agree_with_candle() {
    check_on(cards().step_by(3), |comparison| comparison.vision());
}

#[test]
fn attention_agrees_with_candle() {
    check_on(cards().step_by(2), |comparison| comparison.attention());
}

#[test]
fn a_cache_of_bytes_and_large_activations_agree_with_candle() {
    check_on(cards().step_by(3), |comparison| Ok([comparison.byte_cache()?, comparison.outliers()?].concat()));
}

#[test]
fn splits_agree_with_the_cpu() {
    cards().take(1).for_each(|card| crate::split::tests::assert_splits_agree(&card));
}

#[test]
fn experts_agree_with_candle() {
    check_on(cards().step_by(3), |comparison| comparison.experts());
}

#[test]
fn recurrences_agree_with_candle() {
    check_on(cards().step_by(3), |comparison| comparison.recurrence());
}

/// There are more experts, and more value heads, than fit one round of a block or one group. A few rows after a long
/// context split attention. Two products round their inputs.
#[test]
fn the_layers_of_qwen35_err_only_by_rounding() {
    let sample = || Sample::new(F16, 64, 32, [2, 1, 256], RopePairs::Halves).unwrap().rotating(64);
    let cases = [
        (sample().attention(F16, F16, true).unwrap().gated(F16), 300),
        (sample().delta_net(F16, F16, DeltaHeads { keys: 2, values: 4, width: 96 }), 20),
        (sample().delta_net(F16, F16, DeltaHeads { keys: 1, values: 2, width: 96 }), 70),
        (sample().delta_net(F16, F16, DeltaHeads { keys: 3, values: 33, width: 32 }), 5),
        (sample().experts(F16, F16, [16, 300], true), 1),
    ];
    for (case, (sample, prompt)) in cases.into_iter().enumerate() {
        let (graph, tokens) = (sample.unwrap().graph, (0..prompt as u32 + 3).map(TokenId).collect::<Vec<_>>());
        let last_logits = |device: &dyn Device, graph: &Graph| {
            let (mut runner, mut sequence) = (Runner::load(device, graph).unwrap(), Sequence::default());
            runner.read(&mut sequence, &tokens[..prompt]).unwrap();
            runner.submit(&mut [Feed { sequence: &mut sequence, tokens: &tokens[prompt..], outputs: 3 }]).unwrap();
            runner.logits().unwrap().to_vec()
        };
        let expected = last_logits(&Candle::cpu(), &unquantized(&graph));
        let found: Vec<_> = cards().step_by(2).map(|card| last_logits(&card, &graph)).collect();
        for error in found.iter().map(|found| relative_error(found, &expected)) {
            assert!(error < 0.025, "case {case}: {error}");
        }
        assert!(found.first() == found.last(), "the order of the threads changes case {case}");
    }
}

#[test]
fn tied_experts_go_by_index_and_a_router_of_nans_reaches_the_logits() {
    let Some(card) = cards().next() else { return };
    let sample = Sample::new(F16, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap();
    let mut graph = sample.experts(F16, F16, [3, 9], false).unwrap().graph;
    let router = graph.layers[0].experts().unwrap().router.0;
    graph.matrices[router] = Matrix::quantize(F32, 9, 32, &[0.0; 9 * 32]).unwrap();
    assert!(relative_error(&logits(&card, &graph, 40, 32), &logits(&Candle::cpu(), &graph, 40, 32)) < 0.025);
    graph.matrices[router] = Matrix::quantize(F32, 9, 32, &[f32::NAN; 9 * 32]).unwrap();
    assert!(logits(&card, &graph, 40, 1).iter().all(|logit| logit.is_nan()));
}

#[test]
fn a_whole_model_agrees_with_candle() {
    check_on(cards().step_by(3), |comparison| comparison.model(&Sample::qwen3()?));
}

#[test]
fn the_self_check_passes_against_the_cpu() {
    for card in cards().take(1) {
        let comparison = Comparison { device: &card, oracle: &Cpu::default() };
        assert_eq!(comparison.variants(&Sample::hybrid_experts().unwrap(), &[Settings::default()]).unwrap(), [None]);
    }
}

#[test]
fn each_knob_at_either_end_errs_only_by_rounding() {
    let Some(card) = Emulated::new(RunOrder::Descending, 32) else { return };
    let sample = Sample::new(Q4K, 768, 768, [2, 1, 128], RopePairs::Halves).unwrap();
    let graph = sample.attention(Q4K, Q6K, true).unwrap().feed_forward(Q4K, Q6K).unwrap().graph;
    let last_logits = |runner: &mut Runner| {
        let (mut sequence, tokens) = (Sequence::default(), (0..70).map(TokenId).collect::<Vec<_>>());
        runner.read(&mut sequence, &tokens).unwrap();
        runner.read(&mut sequence, &tokens[..1]).unwrap();
        runner.logits().unwrap().to_vec()
    };
    let expected = last_logits(&mut Runner::load(&Candle::cpu(), &unquantized(&graph)).unwrap());
    let mut runner = Runner::load(&card, &graph).unwrap();
    for end in [<[_]>::first, <[_]>::last] {
        let knobs = runner.knobs();
        let settings = knobs.iter().fold(Settings::default(), |all, knob| all.with(knob, *end(knob.values).unwrap()));
        runner.tune(&settings).unwrap();
        let error = relative_error(&last_logits(&mut runner), &expected);
        assert!(error < 0.04, "{settings}: {error}");
    }
    assert!(runner.tune(&Settings([("min_span".into(), 3)].into())).is_err());
}

#[test]
fn every_setting_keeps_the_launches_of_a_large_model_within_the_limits() {
    for knob in Tuning::knobs() {
        for tuning in knob.values.iter().map(|&value| Tuning::with(&Settings::default().with(&knob, value))) {
            let sizes =
                [1, 8, 16, 32, 64, 512].into_iter().flat_map(|rows| [32, 128, 4748].map(|groups| (rows, groups)));
            for ((rows, groups), matrices) in sizes.flat_map(|size| [(size, 1), (size, 2)]) {
                let size = ProductSize { rows, groups, matrices, panels: 48, may_split: matrices == 1 };
                for grid in [1, 20, 132].map(|multiprocessors| size.grid(multiprocessors, &tuning)) {
                    let most_warps = if grid.kernel == Kernel::Product8 { 16 } else { 8 };
                    assert!(grid.warps <= most_warps && grid.shared_bytes <= 48 << 10, "{tuning:?} {grid:?}");
                }
            }
        }
    }
}

#[test]
fn selection_spans_several_blocks() {
    let mut graph = Sample::new(Q8_0, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap().graph;
    graph.vocab = 4200;
    graph.matrices[0] = random::matrix(F16, 4200, 32, &mut fastrand::Rng::with_seed(1)).unwrap();
    check_on(cards().step_by(3), |comparison| comparison.model(&graph));
}

/// Rounding a slice to 8 bits, with its largest value about 2.4 deviations out, costs 2.4 / 127 / √12 = 0.55%.
#[test]
fn one_product_errs_only_by_the_rounding_of_its_input() {
    for (kind, card) in NATIVE_TYPES.into_iter().zip(cards().cycle()) {
        let graph = Sample::new(kind, 768, 32, [1, 1, 32], RopePairs::Halves).unwrap().graph;
        let error =
            relative_error(&logits(&card, &graph, 16, 16), &logits(&Candle::cpu(), &unquantized(&graph), 16, 16));
        assert!(error < 0.008, "{kind:?}: {error}");
    }
}

#[test]
fn a_gated_pair_may_mix_types() {
    let sample = Sample::new(Q4K, 768, 256, [1, 1, 32], RopePairs::Halves).unwrap();
    let mut graph = sample.feed_forward(Q5K, Q6K).unwrap().graph;
    let Some(FeedForward::Dense(dense)) = graph.layers[0].ffn else { unreachable!() };
    graph.matrices[dense.up.0] = random::matrix(F16, 256, 768, &mut fastrand::Rng::with_seed(1)).unwrap();
    for (card, rows) in cards().zip([3, 40, 20, 40]) {
        let error =
            relative_error(&logits(&card, &graph, rows, 3), &logits(&Candle::cpu(), &unquantized(&graph), rows, 3));
        assert!(error < 0.02, "{rows} rows: {error}");
    }
}

/// Seven panels do not divide evenly among five splits, and 5 or 13 rows leave lanes without one.
#[test]
fn a_narrow_product_is_split_and_joined() {
    for (kind, rows) in NATIVE_TYPES.into_iter().zip([1, 5, 8, 13, 16, 2, 9, 3, 12]) {
        let sample = Sample::new(Q4K, 768, 7 * 256, [1, 1, 32], RopePairs::Halves).unwrap();
        let graph = sample.feed_forward(Q4K, kind).unwrap().feed_forward(Q4K, kind).unwrap().graph;
        let expected = logits(&Candle::cpu(), &unquantized(&graph), rows, rows);
        let found: Vec<_> = cards().step_by(2).map(|card| logits(&card, &graph, rows, rows)).collect();
        found.iter().for_each(|found| assert!(relative_error(found, &expected) < 0.03, "{kind:?}, {rows} rows"));
        assert!(found.first() == found.last(), "the order of arrival changes the sum");
    }
}

/// Nine splits are more than a warp merges at once.
#[test]
fn a_long_context_is_split_and_merged() {
    let sample = Sample::new(Q8_0, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap();
    let mut graph = sample.attention(F16, F16, true).unwrap().graph;
    // Sharp attention, so that a position that is lost shows.
    let norm = graph.layers[0].attention().unwrap().qk_norm.unwrap();
    graph.vectors[norm.q.0].fill(3.0);
    let tokens: Vec<_> = (0..2300).map(|position| TokenId(position / 7)).collect();
    let last_logits = |device: &dyn Device| {
        let (mut runner, mut sequence) = (Runner::load(device, &graph).unwrap(), Sequence::default());
        runner.read(&mut sequence, &tokens[..2288]).unwrap();
        runner.submit(&mut [Feed { sequence: &mut sequence, tokens: &tokens[2288..], outputs: 12 }]).unwrap();
        runner.logits().unwrap().to_vec()
    };
    for card in cards().step_by(2) {
        let error = relative_error(&last_logits(&card), &last_logits(&Candle::cpu()));
        assert!(error < 0.02, "{error}");
    }
}

#[test]
fn sequences_in_one_step_do_not_mix() {
    let graph = Sample::qwen3().unwrap();
    let two_steps = |device: &dyn Device| {
        let (mut runner, mut sequences) = (Runner::load(device, &graph).unwrap(), vec![Sequence::default(); 13]);
        for step in 0..2 {
            let tokens: Vec<_> = (0..13).map(|i| TokenId(100 * step + i)).collect();
            let feeds = sequences.iter_mut().zip(tokens.chunks(1));
            let mut feeds: Vec<_> = feeds.map(|(sequence, tokens)| Feed { sequence, tokens, outputs: 1 }).collect();
            runner.submit(&mut feeds).unwrap();
        }
        runner.logits().unwrap().to_vec()
    };
    for card in cards().step_by(3) {
        let error = relative_error(&two_steps(&card), &two_steps(&Candle::cpu()));
        assert!(error < 0.05, "{error}");
    }
}

#[test]
fn a_nan_reaches_the_logits() {
    let mut graph = Sample::qwen3().unwrap();
    graph.vectors[1][5] = f32::NAN;
    cards().take(1).for_each(|card| assert!(logits(&card, &graph, 1, 1).iter().all(|logit| logit.is_nan())));
}

#[test]
fn the_counts_of_a_step_hold() {
    crate::gpu::counts::tests::assert_counts(super::count, [5, 7]);
}

#[test]
fn what_does_not_fit_is_refused() {
    let Some(mut card) = cards().next() else { return };
    let wide_heads = Sample::new(Q8_0, 32, 32, [65, 1, 256], RopePairs::Halves).unwrap();
    let wide_heads = wide_heads.attention(Q8_0, Q8_0, false).unwrap().graph;
    assert!(
        matches!(card.load(&wide_heads), Err(Error::Shape(message)) if message.contains("query heads to a KV head"))
    );
    card.memory = 1 << 20;
    assert!(matches!(card.load(&Sample::qwen3().unwrap()), Err(Error::OutOfMemory { .. })));
}

#[test]
fn the_cache_fills_the_card_and_is_given_back() {
    let Some(mut card) = cards().next() else { return };
    card.memory = 512 << 20;
    let graph =
        Sample::new(Q8_0, 32, 32, [64, 64, 128], RopePairs::Halves).unwrap().attention(F16, F16, false).unwrap().graph;
    let mut backend = card.load(&graph).unwrap();
    let (room, block_bytes) = (backend.free_memory().unwrap(), StateLayout::new(&graph).block_bytes(Kv) as u64);
    let blocks = (0..).map(BlockId).take_while(|&block| backend.allocate_block(Kv, block).is_ok()).count() as u32;
    assert_eq!((u64::from(blocks) * block_bytes, backend.free_memory().unwrap()), (room, 0));
    assert!(room > card.memory / 8 * 5, "{room}");
    assert!(backend.allocate_block(Kv, BlockId(blocks)).unwrap_err().is_out_of_memory());
    (0..blocks).for_each(|block| backend.free_block(Kv, BlockId(block)));
    assert_eq!(backend.free_memory().unwrap(), room);
    // Holes in every slab of a full card are used again.
    (0..blocks).for_each(|block| backend.allocate_block(Kv, BlockId(block)).unwrap());
    (0..blocks).step_by(2).for_each(|block| backend.free_block(Kv, BlockId(block)));
    (0..blocks).step_by(2).for_each(|block| backend.allocate_block(Kv, BlockId(blocks + block)).unwrap());
    assert_eq!(backend.free_memory().unwrap(), 0);
}

#[test]
fn the_free_memory_can_be_taken_in_blocks_of_any_kinds() {
    let Some(mut card) = cards().next() else { return };
    card.memory = 192 << 20;
    let sample = Sample::new(Q8_0, 32, 32, [8, 8, 128], RopePairs::Halves).unwrap().attention(F16, F16, false).unwrap();
    let graph = sample.delta_net(F16, F16, DeltaHeads { keys: 8, values: 16, width: 128 }).unwrap().graph;
    let layout = StateLayout::new(&graph);
    for kinds in [&BlockKind::ALL[..], &BlockKind::ALL[1..2], &BlockKind::ALL[1..]] {
        let mut backend = card.load(&graph).unwrap();
        let (room, bytes) = (backend.free_memory().unwrap(), kinds.iter().map(|&kind| layout.block_bytes(kind)));
        assert!(room > 64 << 20, "{room}");
        for block in (0..room / bytes.sum::<usize>() as u64).map(|block| BlockId(block as u32)) {
            kinds.iter().for_each(|&kind| backend.allocate_block(kind, block).unwrap());
        }
    }
}

#[test]
fn the_bandwidth_scan_stays_in_its_buffer() {
    cards().take(1).for_each(|card| assert!(card.bandwidth().unwrap() > 0.0));
}

#[test]
fn real_cards_agree_with_candle_or_their_absence_is_explained() {
    match super::devices() {
        Ok(cards) => {
            for card in cards {
                assert_passed(&Comparison { device: &*card, oracle: &Candle::cpu() }.all().unwrap());
            }
        }
        Err(error) => {
            assert!(matches!(&error, Error::Unavailable(line) if line.contains("driver") && !line.contains('\n')));
            eprintln!("no real card was checked: {error}");
        }
    }
}
