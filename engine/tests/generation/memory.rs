//! Requests share limited memory, and short ones do not wait for long ones.

use std::sync::Barrier;

use qwen_run::{Cancel, Engine, Error, Event, Finish, Request, Think};
use serde_json::json;

use crate::common::{TestModel, schema};

/// An engine whose KV cache holds `blocks` blocks of 64 tokens.
fn limited(model: &TestModel, blocks: u64) -> Engine {
    let refusal = model.builder().max_cache_bytes(0).load().unwrap().raw("1").run();
    let Err(Error::TooLarge { needed: block_bytes, .. }) = refusal else { panic!("{refusal:?}") };
    model.builder().max_cache_bytes(blocks * block_bytes).parallel(32).load().unwrap()
}

/// A prompt of about `tokens` tokens that shares no start with another client's.
fn prompt(client: usize, tokens: usize) -> String {
    format!("{client:02}{}", "1".repeat(tokens))
}

fn all_at_once<T: Send>(clients: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(clients), &work);
    std::thread::scope(|scope| {
        let run = |client| {
            scope.spawn(move || {
                start.wait();
                work(client)
            })
        };
        (0..clients).map(run).collect::<Vec<_>>().into_iter().map(|client| client.join().unwrap()).collect()
    })
}

#[test]
fn under_a_tight_limit_each_client_gets_its_answer_or_its_own_refusal() {
    let model = TestModel::random();
    let (tight, roomy) = (limited(&model, 16), model.engine());
    let length = |client: usize| [5, 420, 60, 1100, 200, 5, 400, 20][client % 8];
    let ask = |engine: &Engine, client| {
        engine.raw(prompt(client, length(client))).think(Think::Off).max_tokens(12).seed(1).run()
    };
    for (client, result) in all_at_once(32, |client| ask(&tight, client)).into_iter().enumerate() {
        match result {
            Ok(answer) => assert!(length(client) < 1024 && answer.content == ask(&roomy, client).unwrap().content),
            Err(Error::TooLarge { needed, available, .. }) => {
                assert_eq!((length(client), needed * 16), (1100, available * 18))
            }
            Err(error) => panic!("{error}"),
        }
    }
}

/// Writes about `tokens` tokens, many of them in values that are compared whole.
fn long_reply(engine: &Engine, client: usize, tokens: usize) -> Request {
    let list = json!({"type": "array", "items": {"enum": ["ab", "abc", "ba", "cab"]}, "minItems": 1000});
    engine.raw(prompt(client, 10)).think(Think::Off).format(schema(list)).max_tokens(tokens).seed(2).logprobs(0)
}

#[test]
fn a_preempted_request_gives_the_same_answer() {
    let model = TestModel::random();
    // Both start, with three blocks each set aside, and both need five in the end.
    let (tight, roomy) = (limited(&model, 7), model.engine());
    let streams = [0, 1].map(|client| long_reply(&tight, client, 280).stream().unwrap());
    for (client, stream) in streams.into_iter().enumerate() {
        assert_eq!(stream.answer().unwrap().logprobs, long_reply(&roomy, client, 280).run().unwrap().logprobs);
    }
}

#[test]
fn a_reply_that_outgrows_the_memory_fails_alone() {
    let engine = limited(&TestModel::random(), 2);
    let error = long_reply(&engine, 0, 200).run().unwrap_err();
    assert!(matches!(error, Error::TooLarge { needed, available, .. } if needed * 2 == available * 3), "{error}");
    assert_eq!(long_reply(&engine, 0, 20).run().unwrap().finish, Finish::Length);
}

#[test]
fn a_short_request_does_not_wait_for_a_long_prompt() {
    let (engine, cancel) = (TestModel::random().engine(), Cancel::new());
    let long = engine.raw(prompt(0, 30_000)).cancel_on(&cancel).stream().unwrap();
    assert!(engine.raw(prompt(1, 2)).max_tokens(8).run().unwrap().usage.prompt_tokens < 10);
    cancel.cancel();
    let long = long.answer().unwrap();
    assert_eq!((long.finish, long.timings.decode_ms), (Finish::Cancelled, 0.0), "its prompt was still being read");
}

#[test]
fn a_long_prompt_finishes_beside_a_reply_that_does_not() {
    let engine = TestModel::random().engine();
    let long = engine.raw(prompt(0, 1500)).max_tokens(1).stream().unwrap();
    let cancel = Cancel::new();
    let mut endless = long_reply(&engine, 1, 30_000).loop_check(false).cancel_on(&cancel).stream().unwrap();
    assert!(matches!(endless.next(), Some(Ok(Event::Logprob(_)))));
    assert!(long.answer().unwrap().usable);
    cancel.cancel();
    assert_eq!(endless.answer().unwrap().finish, Finish::Cancelled);
}
