//! A sequence's state, and the memory that it takes.

use qwen_run_kernels::{Error, Graph, RopePairs, Runner, Sequence, TensorType::Q8_0, TokenId, check::Sample, cpu::Cpu};

/// One layer whose cache takes 2 MiB a block.
fn wide_cache() -> Graph {
    let sample = Sample::new(Q8_0, 32, 32, [64, 64, 128], RopePairs::Halves).unwrap();
    sample.attention(Q8_0, Q8_0, true).unwrap().graph
}

fn load(graph: &Graph) -> Runner {
    Runner::load(&Cpu::new(Some(1)).unwrap(), graph).unwrap()
}

fn tokens(range: std::ops::Range<u32>) -> Vec<TokenId> {
    range.map(TokenId).collect()
}

fn logits_after(runner: &mut Runner, sequence: &mut Sequence, tokens: &[TokenId]) -> Vec<f32> {
    runner.read(sequence, tokens).unwrap();
    runner.logits().unwrap().to_vec()
}

#[test]
fn tokens_of_many_steps_roll_back_without_a_trace_and_forks_go_their_own_way() {
    let mut runner = load(&Sample::qwen3().unwrap());
    let expected = logits_after(&mut runner, &mut Sequence::default(), &tokens(0..70));
    let mut sequence = Sequence::default();
    runner.read(&mut sequence, &tokens(0..62)).unwrap();
    sequence.commit(60);
    let mut fork = sequence.fork(61);
    tokens(200..240).chunks(3).for_each(|draft| runner.read(&mut sequence, draft).unwrap());
    sequence.roll_back(60);
    assert_eq!(logits_after(&mut runner, &mut sequence, &tokens(60..70)), expected);
    assert_eq!(logits_after(&mut runner, &mut fork, &tokens(61..70)), expected);
    sequence.commit(usize::MAX);
    sequence.commit(0);
    assert_eq!((sequence.committed(), fork.committed()), (70, 60));
}

#[test]
fn recurrent_state_forks_where_that_was_expected_and_among_tentative_tokens() {
    let mut runner = load(&Sample::qwen35().unwrap());
    let expected = logits_after(&mut runner, &mut Sequence::default(), &tokens(0..70));
    let mut sequence = Sequence::default();
    sequence.commit_ahead(60);
    [10, 20, 30, 40].into_iter().for_each(|len| sequence.expect_fork(len));
    runner.read(&mut sequence, &tokens(0..64)).unwrap();
    for (wanted, given) in [(9, 0), (19, 10), (25, 20), (30, 30), (59, 40), (60, 60), (62, 62), (99, 64)] {
        let mut fork = sequence.fork(wanted as usize);
        assert_eq!([fork.len(), sequence.shared_with(&tokens(0..wanted))], [given as usize; 2]);
        fork.commit_ahead(69);
        assert_eq!(logits_after(&mut runner, &mut fork, &tokens(given..70)), expected, "from {given}");
    }
}

#[test]
fn the_books_of_recurrent_state_foretell_a_step_and_do_not_grow_with_final_tokens() {
    let (mut runner, mut rng) = (load(&Sample::qwen35().unwrap()), fastrand::Rng::with_seed(2));
    let mut sequences = vec![Sequence::default(); 3];
    for _ in 0..100 {
        let (from, to, more) = (rng.usize(..3), rng.usize(..3), rng.u32(1..20));
        if rng.bool() {
            sequences[to] = sequences[from].fork(rng.usize(..60));
        }
        let (sequence, before) = (&mut sequences[to], runner.bytes_in_use());
        sequence.expect_fork(rng.usize(..60));
        sequence.commit_ahead(rng.usize(..sequence.len() + 20));
        let growth = runner.growth_bytes(sequence, more as usize);
        runner.read(sequence, &tokens(0..more)).unwrap();
        assert!(runner.bytes_in_use() <= before + growth);
    }
    while let Some(sequence) = sequences.pop() {
        let left = runner.bytes_in_use() - runner.own_bytes(&sequence);
        drop(sequence);
        assert_eq!(runner.bytes_in_use(), left);
    }
    let mut sequence = Sequence::default();
    sequence.commit_ahead(299);
    runner.read(&mut sequence, &tokens(0..300)).unwrap();
    assert_eq!(runner.bytes_in_use(), runner.state_bytes(300));
}

#[test]
#[should_panic(expected = "2 are committed")]
fn a_committed_token_cannot_be_rolled_back() {
    let mut sequence = Sequence::default();
    load(&Sample::qwen3().unwrap()).read(&mut sequence, &tokens(0..3)).unwrap();
    sequence.commit(2);
    sequence.roll_back(1);
}

#[test]
fn the_books_foretell_what_a_step_takes_and_what_dropping_frees() {
    let (mut runner, mut rng) = (load(&Sample::qwen3().unwrap()), fastrand::Rng::with_seed(1));
    assert_eq!([0, 1, 64, 65].map(|tokens| runner.state_bytes(tokens) >> 17), [0, 1, 1, 2]);
    let mut sequences = vec![Sequence::default(); 3];
    for _ in 0..60 {
        let (from, to, more) = (rng.usize(..3), rng.usize(..3), rng.u32(1..70));
        let fork = sequences[from].fork(rng.usize(..150));
        let left = runner.bytes_in_use() - runner.own_bytes(&sequences[to]);
        sequences[to] = fork;
        assert_eq!(runner.bytes_in_use(), left);
        let growth = runner.growth_bytes(&sequences[to], more as usize);
        runner.read(&mut sequences[to], &tokens(0..more)).unwrap();
        assert_eq!(runner.bytes_in_use(), left + growth);
    }
}

/// Runs the test `name` again in a process of its own under `ulimit`, and returns whether this is that process.
#[cfg(target_os = "linux")]
fn under_limit(name: &str, limit: &str) -> bool {
    if std::env::var_os("QWEN_RUN_TEST_LIMITED").is_some() {
        return true;
    }
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!(r#"ulimit {limit} && exec "$0" --exact {name}"#)]).arg(std::env::current_exe().unwrap());
    let output = shell.env("QWEN_RUN_TEST_LIMITED", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    false
}

#[cfg(target_os = "linux")]
#[test]
fn state_fills_a_process_limit_exactly_and_dropping_it_gives_the_memory_back() {
    let name = "state_fills_a_process_limit_exactly_and_dropping_it_gives_the_memory_back";
    if !["-d 250000", "-v 450000"].iter().any(|limit| under_limit(name, limit)) {
        return;
    }
    let available = || qwen_run_kernels::memory::available().unwrap();
    let mut runner = load(&wide_cache());
    let (room, block) = (runner.room().unwrap(), runner.state_bytes(1));
    let mut sequences = Vec::new();
    let error = loop {
        let mut sequence = Sequence::default();
        match runner.read(&mut sequence, &tokens(0..1)) {
            Ok(()) => sequences.push(sequence),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::OutOfMemory { needed, available: 0, .. } if needed == block), "{error}");
    assert!(room > 8 * block && room.abs_diff(runner.bytes_in_use()) <= block && runner.room().unwrap() == 0);

    // The last block stays, so those before it are holes.
    let mut last = sequences.pop().unwrap();
    assert!(runner.read(&mut last, &tokens(0..64)).unwrap_err().is_out_of_memory() && last.len() == 1);
    drop(sequences);
    assert!(runner.room().unwrap() >= room - 2 * block && available() < block);
    runner.shrink_cache().unwrap();
    assert!(available() >= room - 2 * block);
    runner.read(&mut last, &tokens(0..64)).unwrap();
}
