//! The kernels under emulation, and on every real card that is at hand.

use super::driver::CudaDriver;
use super::emulation::{Emulated, RunOrder};
use crate::TensorType::{F16, F32, Q4K, Q5K, Q6K, Q8_0};
use crate::candle::Candle;
use crate::check::{Comparison, Finding, OTHER_TYPES, Sample, TUNED_TYPES, assert_passed, relative_error};
use crate::cpu::Cpu;
use crate::gpu::{Bucket, Driver, Lowering, NATIVE_TYPES, Pass};
use crate::{
    BlockId, BlockKind::Kv, Device, Error, Feed, FeedForward, Graph, Matrix, Result, RopePairs, Runner, Sequence,
    StateLayout, TokenId, random,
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
fn attention_agrees_with_candle() {
    check_on(cards().step_by(2), |comparison| comparison.attention());
}

#[test]
fn a_whole_model_agrees_with_candle() {
    check_on(cards().step_by(3), |comparison| comparison.model(&Sample::qwen3()?));
}

#[test]
fn the_self_check_passes_against_the_cpu() {
    for card in cards().take(1) {
        assert_passed(&Comparison { device: &card, oracle: &Cpu::default() }.quick().unwrap());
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
    for (kind, rows) in NATIVE_TYPES.into_iter().zip([1, 5, 8, 13, 16]) {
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
fn decoding_takes_five_launches_a_layer() {
    let Some(card) = cards().next() else { return };
    let graph = Sample::qwen3().unwrap();
    let mut model = CudaDriver::load(card.queue(), &graph).unwrap();
    for (rows, context) in [(1, 256), (16, 32_768)] {
        let pass = Pass::Forward(Bucket { rows, tiles: rows, context, rope_width: 128 });
        assert_eq!(model.record(pass, &Lowering::new(&graph).ops(pass)).unwrap().1.len(), 1 + 5 * graph.layers.len());
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    let Some(mut card) = cards().next() else { return };
    let wide_heads = Sample::new(Q8_0, 32, 32, [1, 1, 256], RopePairs::Halves).unwrap();
    let wide_heads = wide_heads.attention(Q8_0, Q8_0, false).unwrap().graph;
    assert!(matches!(card.load(&wide_heads), Err(Error::Shape(message)) if message.contains("up to 128 wide")));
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
