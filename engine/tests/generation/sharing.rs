//! Requests share prefixes and steps, and can be cancelled.

use qwen_run::{Cancel, Engine, Event, Finish, Request, Think};
use qwen_run_models::synthetic::Script;

use crate::common::TestModel;

fn question(engine: &Engine, number: usize) -> Request {
    let text = format!("{number} {}", "is it so? ".repeat(number));
    engine.ask(text).system("1".repeat(300)).think(Think::Off).seed(number as u64).max_tokens(10 + number).logprobs(1)
}

#[test]
fn a_repeated_prefix_comes_from_the_cache_and_changes_nothing() {
    let model = TestModel::random();
    let engine = model.engine();
    assert_eq!(question(&engine, 1).run().unwrap().usage.cached_tokens, 0);
    let (warm, cold) = (question(&engine, 2).run().unwrap(), question(&model.engine(), 2).run().unwrap());
    assert!(warm.usage.cached_tokens > 300, "{:?}", warm.usage);
    assert_eq!(warm.logprobs, cold.logprobs);
    let again = question(&engine, 2).run().unwrap();
    assert_eq!((again.usage.cached_tokens, again.logprobs), (again.usage.prompt_tokens - 1, cold.logprobs));
}

#[test]
fn concurrent_requests_answer_as_they_do_alone_and_read_their_prefix_once() {
    let model = TestModel::random();
    let (shared, lone) = (model.builder().parallel(4).load().unwrap(), model.engine());
    let answers: Vec<_> = std::thread::scope(|scope| {
        let shared = &shared;
        let callers: Vec<_> = (0..7).map(|n| scope.spawn(move || question(shared, n).run().unwrap())).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    assert_eq!(answers.iter().filter(|answer| answer.usage.cached_tokens < 290).count(), 1);
    for (number, answer) in answers.iter().enumerate() {
        assert_eq!(answer.logprobs, question(&lone, number).run().unwrap().logprobs);
    }
}

#[test]
fn cancelling_frees_the_slot() {
    let engine = TestModel::scripted(&Script::endless_thinker()).builder().parallel(1).load().unwrap();
    let (endless, cancel) = (engine.ask("?").temperature(0.0), Cancel::new());
    let mut running = endless.clone().cancel_on(&cancel).stream().unwrap();
    assert!(matches!(running.next(), Some(Ok(Event::Thinking(_)))));

    let waiting = Cancel::new();
    waiting.cancel();
    let never_ran = endless.clone().cancel_on(&waiting).run().unwrap();
    assert_eq!((never_ran.finish, never_ran.usage.thinking_tokens, never_ran.usable), (Finish::Cancelled, 0, false));

    cancel.cancel();
    assert_eq!(running.answer().unwrap().finish, Finish::Cancelled);
    drop(endless.stream().unwrap());
    assert_eq!(endless.think(Think::Off).run().unwrap().content, "```json");
}

#[test]
fn a_long_prompt_is_cancelled_before_its_end() {
    let engine = TestModel::random().engine();
    let request = engine.raw("1".repeat(30_000));
    let cancel = Cancel::new();
    let stream = request.clone().cancel_on(&cancel).stream().unwrap();
    cancel.cancel();
    let answer = stream.answer().unwrap();
    assert_eq!((answer.finish, answer.usage.answer_tokens, answer.timings.decode_ms), (Finish::Cancelled, 0, 0.0));
}
