//! The whole back end: against candle, against itself, and with too little memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Cpu, Isa};
use crate::candle::Candle;
use crate::check::{Comparison, Sample, assert_passed};
use crate::{
    DeltaHeads, Device, Error, Feed, Graph, HeadRows, Matrix, Pick, ReadAt, RopePairs, Runner, Sequence, TensorType,
    TokenId,
};

fn cpu(isa: Isa, threads: usize) -> Cpu {
    Cpu { threads, isa }
}

#[test]
fn every_instruction_set_agrees_with_candle() {
    for isa in Isa::available() {
        println!("{isa}");
        assert_passed(&Comparison { device: &cpu(isa, 2), oracle: &Candle::cpu() }.all().unwrap());
    }
}

#[test]
fn a_rounded_tower_stays_near_the_exact_one_and_has_the_same_bits_on_any_threads_after_any_picture() {
    let tower = crate::tower::Tower { rounds: true, ..crate::tower::sample::tower(4, 72).unwrap() };
    let [small, large] = [8, 300].map(|count| crate::tower::sample::patches(&tower, count));
    let exact = tower.encode(&mut *Candle::cpu().load_tower(&tower).unwrap(), &large).unwrap();
    let [one, three] = [1, 3].map(|threads| {
        let mut encoder = cpu(Isa::available()[0], threads).load_tower(&tower).unwrap();
        (1..threads).for_each(|_| drop(tower.encode(&mut *encoder, &small).unwrap()));
        tower.encode(&mut *encoder, &large).unwrap()
    });
    assert!(one == three && crate::check::relative_error(&one, &exact) < 0.03);
}

#[test]
fn every_type_keeps_its_values_when_repacked() {
    use TensorType::{Iq1M, Iq1S, Iq2S, Iq2Xs, Iq2Xxs, Iq3Xxs, MxFp4, Q8_0};
    let mut rng = fastrand::Rng::with_seed(1);
    let blank = Sample::new(Q8_0, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap().graph;
    let rare = [Iq3Xxs, Iq2S, Iq2Xs, Iq2Xxs, Iq1M, Iq1S, MxFp4];
    for kind in crate::check::TUNED_TYPES.into_iter().chain(crate::check::OTHER_TYPES).chain(rare) {
        let values: Vec<f32> = (0..35 * 512).map(|i| (rng.f32() - 0.4) * (1 + i / 16 % 7) as f32).collect();
        let matrix = match kind.in_candle() {
            Some(_) => Matrix::quantize(kind, 35, 512, &values).unwrap(),
            None => crate::random::matrix(kind, 35, 512, &mut rng).unwrap(),
        };
        let mut pool = super::ThreadPool::new(2).unwrap();
        let graph = Graph { matrices: vec![matrix.clone()], layers: Vec::new(), ..blank.clone() };
        let weights = super::weights::PackedWeights::load(&graph, &mut pool).unwrap();
        for (row, expected) in matrix.dequantize_rows(0..35).unwrap().chunks(512).enumerate() {
            let mut found = [0.0; 512];
            weights.row(crate::MatrixId(0), row, &mut found);
            let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
            let limit = if super::repack::widened(kind) == Some(Q8_0) { largest / 200.0 } else { 1e-6 };
            assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < limit), "row {row} of {kind:?}");
        }
    }
}

/// Every form of activation, and query groups that do not divide the queries that attend together.
fn mixed_graph() -> Graph {
    use TensorType::{F16, Q4K, Q5_0, Q6K, Q8_0};
    let sample = Sample::new(Q6K, 256, 256, [5, 1, 32], RopePairs::Halves).unwrap();
    let sample = sample.attention(Q5_0, F16, true).unwrap().feed_forward(Q4K, Q6K).unwrap();
    sample.attention(Q8_0, Q4K, false).unwrap().feed_forward(Q4K, Q8_0).unwrap().graph
}

/// Each kind of layer that [`mixed_graph`] lacks.
fn hybrid_graph() -> Graph {
    use TensorType::{F32, Q4K, Q6K, Q8_0};
    let heads = DeltaHeads { keys: 2, values: 4, width: 32 };
    let sample = Sample::new(Q6K, 256, 64, [2, 1, 32], RopePairs::Halves).unwrap();
    let sample = sample.delta_net(Q8_0, F32, heads).unwrap().experts(Q4K, Q8_0, [3, 7], false).unwrap();
    let sample = sample.attention(Q8_0, Q4K, true).unwrap().gated(Q8_0).unwrap();
    sample.experts(Q8_0, Q8_0, [2, 4], true).unwrap().delta_net(Q8_0, Q8_0, heads).unwrap().graph
}

fn tokens(seed: u64, len: usize) -> Vec<TokenId> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| TokenId(rng.u32(..300))).collect()
}

fn last_bits(runner: &mut Runner) -> Vec<u32> {
    let vocab = runner.vocab();
    runner.logits().unwrap().rchunks(vocab).next().unwrap().iter().map(|logit| logit.to_bits()).collect()
}

#[test]
fn bits_depend_on_no_chunking_thread_count_neighbour_or_reuse() {
    [mixed_graph(), hybrid_graph()].iter().for_each(assert_equal_bits);
}

fn assert_equal_bits(graph: &Graph) {
    let (prompt, other) = (tokens(1, 530), tokens(2, 60));
    for isa in Isa::available() {
        let mut runner = Runner::load(&cpu(isa, 1), graph).unwrap();
        runner.read(&mut Sequence::default(), &prompt).unwrap();
        let expected = last_bits(&mut runner);

        for threads in [2, 5] {
            let mut runner = Runner::load(&cpu(isa, threads), graph).unwrap();
            let (mut rng, mut sequence) = (fastrand::Rng::with_seed(threads as u64), Sequence::default());
            let mut neighbour = Sequence::default();
            while sequence.len() < prompt.len() {
                // A wrong turn, which leaves its keys and values behind when it is cut back.
                let len = sequence.len();
                runner.read(&mut sequence, &other[..rng.usize(1..8)]).unwrap();
                sequence = sequence.fork(len);

                let most = [1, 12, 100][rng.usize(..3)];
                let tokens = &prompt[len..prompt.len().min(len + rng.usize(1..=most))];
                let beside =
                    Feed { sequence: &mut neighbour, tokens: &other[..rng.usize(1..4)], outputs: rng.usize(..2) };
                sequence.commit_ahead(rng.usize(..len + tokens.len()));
                let outputs = rng.usize(1..=tokens.len().min(8));
                runner.submit(&mut [beside, Feed { sequence: &mut sequence, tokens, outputs }]).unwrap();
            }
            assert!(last_bits(&mut runner) == expected, "{isa} on {threads} threads");

            sequence.roll_back(prompt.len() - 1);
            runner.read(&mut sequence, &prompt[prompt.len() - 1..]).unwrap();
            assert!(last_bits(&mut runner) == expected, "{isa} on {threads} threads, decoding");
        }
    }
}

#[test]
fn selected_rows_are_read_from_any_offset() {
    let matrix =
        Matrix { kind: TensorType::F16, rows: 6, cols: 2, source: Arc::new((0..25).collect::<Vec<u8>>()), offset: 1 };
    let (selected, mut bytes) = (matrix.select_rows(4, |row| [4, 1, 2, 0][row]), [0; 12]);
    selected.source.read_at(3, &mut bytes).unwrap();
    assert_eq!(bytes, [20, 5, 6, 7, 8, 9, 10, 11, 12, 1, 2, 3]);
}

#[test]
fn a_partial_head_gives_the_bits_of_the_whole() {
    let mut runner = Runner::load(&cpu(Isa::available()[0], 2), &mixed_graph()).unwrap();
    let (mut rng, words) = (fastrand::Rng::with_seed(4), runner.mask_words());
    for seed in 0..20 {
        runner
            .submit(&mut [Feed { sequence: &mut Sequence::default(), tokens: &tokens(seed, 6), outputs: 5 }])
            .unwrap();
        let masks =
            [(); 3].map(|()| (0..words).map(|_| if rng.bool() { rng.u32(..256) } else { 0 }).collect::<Vec<_>>());
        let pick = |i: usize| Pick { survey: i % 2 * 3, ..Pick::new(2 * i, &masks[i], 64) };
        let partial = runner.select(&[0, 1, 2].map(pick), HeadRows::Allowed).unwrap();
        assert_eq!(partial, runner.select(&[0, 1, 2].map(pick), HeadRows::All).unwrap());
    }
}

struct Unreadable;

impl ReadAt for Unreadable {
    fn read_at(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

#[test]
fn a_failed_read_is_an_error_and_too_large_a_model_is_never_read() {
    let mut graph = mixed_graph();
    graph.matrices[0].source = Arc::new(Unreadable);
    assert!(matches!(Cpu::default().load(&graph), Err(Error::Read(_))));
    (graph.vocab, graph.matrices[0].rows) = (1 << 40, 1 << 40);
    assert!(matches!(Cpu::default().load(&graph), Err(Error::OutOfMemory { .. })));
}

/// A source that counts the bytes read from it, and can be broken.
struct Watched {
    source: Arc<dyn ReadAt>,
    read: AtomicUsize,
    is_broken: AtomicBool,
}

impl ReadAt for Watched {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read.fetch_add(buffer.len(), Relaxed);
        if self.is_broken.load(Relaxed) {
            Unreadable.read_at(offset, buffer)
        } else {
            self.source.read_at(offset, buffer)
        }
    }
}

/// A mixture in which a token takes two experts, the source of one of its matrices, and the bytes that an expert has there.
fn watched_experts(count: usize) -> (Runner, Arc<Watched>, usize) {
    let sample = Sample::new(TensorType::Q8_0, 256, 256, [1, 1, 32], RopePairs::Halves).unwrap();
    let mut graph = sample.experts(TensorType::Q4K, TensorType::Q6K, [2, count], false).unwrap().graph;
    let down = graph.layers[0].experts().unwrap().stacked.down;
    let down = &mut graph.matrices[down.0];
    let watched = Arc::new(Watched { source: down.source.clone(), read: 0.into(), is_broken: false.into() });
    let each = down.bytes() as usize / count;
    down.source = watched.clone();
    (Runner::load(&cpu(Isa::available()[0], 2), &graph).unwrap(), watched, each)
}

#[test]
fn idle_time_loads_each_expert_once_and_changes_no_bits() {
    let (mut runner, watched, each) = watched_experts(64);
    let step = |runner: &mut Runner| {
        runner.read(&mut Sequence::default(), &tokens(1, 5)).unwrap();
        last_bits(runner)
    };
    let bits = step(&mut runner);
    watched.is_broken.store(true, Relaxed);
    let mut slices = std::iter::repeat_with(|| runner.load_more());
    assert!(matches!(slices.find(|it| !matches!(it, Ok(true))), Some(Err(Error::Read(_)))));
    watched.is_broken.store(false, Relaxed);
    watched.read.store(0, Relaxed);
    while runner.load_more().unwrap() {}
    assert_eq!(step(&mut runner), bits);
    assert_eq!(watched.read.load(Relaxed), 64 * each);
}

#[test]
fn an_expert_is_read_when_chosen_and_kept_when_chosen_again() {
    let (mut runner, watched, each) = watched_experts(8);
    let two_experts = 2 * each;
    assert_eq!(watched.read.load(Relaxed), 0);
    let mut step = || {
        let bits = runner.read(&mut Sequence::default(), &[TokenId(3)]).map(|()| last_bits(&mut runner));
        bits.map(|bits| (bits, watched.read.swap(0, Relaxed)))
    };
    let (bits, read) = step().unwrap();
    assert_eq!(read, two_experts);
    watched.is_broken.store(true, Relaxed);
    assert!(matches!(step(), Err(Error::Read(_))));
    watched.is_broken.store(false, Relaxed);
    watched.read.store(0, Relaxed);
    assert_eq!([step().unwrap(), step().unwrap()], [(bits.clone(), two_experts), (bits, 0)]);
}

#[test]
fn bad_choices_name_the_good_ones() {
    assert_eq!(" AVX2".parse::<Isa>().unwrap(), Isa::Avx2);
    assert!("sse".parse::<Isa>().unwrap_err().to_string().ends_with("portable"));
    let absent = if cfg!(target_arch = "aarch64") { Isa::Avx2 } else { Isa::Neon };
    assert!(matches!(Cpu::default().with_isa(absent).load(&mixed_graph()), Err(Error::Unavailable(_))));
    assert!(Cpu::new(Some(0)).is_err() && Cpu::new(Some(usize::MAX)).is_err());
}
