//! Experts and recurrent layers change nothing about how requests share work.

use qwen_run::{Answer, Engine, Format, Message, Request, Role, Think};
use qwen_run_models::synthetic::Shape;
use serde_json::json;

use crate::common::{TestModel, schema};

const SHAPES: [Shape; 3] = [Shape::TINY_EXPERTS, Shape::TINY_HYBRID, Shape::TINY_HYBRID_EXPERTS];

fn record(engine: &Engine, number: usize) -> Request {
    let fields =
        json!({ "who": { "type": "string", "maxLength": 12 }, "kind": { "enum": ["food", "fuel", "hardware"] } });
    let format = schema(
        json!({ "type": "object", "properties": fields, "required": ["who", "kind"], "additionalProperties": false }),
    );
    let request = engine.ask(format!("{number} Alice Moore bought {} tea.", "green ".repeat(number)));
    request
        .system("1".repeat(200))
        .format(Format::from(format))
        .ground(true)
        .think(Think::Off)
        .seed(number as u64)
        .max_tokens(80)
        .logprobs(1)
}

fn result(answer: Answer) -> impl PartialEq + std::fmt::Debug {
    (answer.content, answer.logprobs)
}

#[test]
fn an_answer_is_the_same_with_drafts_neighbours_and_cached_prefixes_as_without() {
    for shape in SHAPES {
        let model = TestModel::shaped(&shape);
        let engine = model.builder().parallel(3).load().unwrap();
        let streams: Vec<_> = (0..6).map(|number| record(&engine, number).stream().unwrap()).collect();
        let answers: Vec<_> = streams.into_iter().map(|stream| stream.answer().unwrap()).collect();
        assert!(answers[2..].iter().all(|answer| answer.usage.cached_tokens > 200), "{shape:?}");
        for (number, answer) in answers.into_iter().enumerate() {
            let plain = record(&model.engine(), number).shortcuts(false).run().unwrap();
            assert_eq!(result(answer), result(plain), "{shape:?}");
        }
    }
}

#[test]
fn the_second_record_skips_most_of_its_instruction_wherever_that_stands() {
    let (model, instruction) = (TestModel::shaped(&Shape::TINY_HYBRID), "1".repeat(500));
    for (system, before) in [(instruction.as_str(), ""), ("2", instruction.as_str())] {
        let run = |engine: &Engine, record: &str| {
            let request = engine.ask(format!("{before}{}", record.repeat(90))).system(system);
            request.think(Think::Off).seed(1).max_tokens(4).logprobs(1).run().unwrap()
        };
        let engine = model.engine();
        let [_, second, third] = ["3", "4", "5"].map(|record| run(&engine, record));
        assert!(second.usage.cached_tokens >= 500 - 64 && third.usage.cached_tokens >= 500, "{:?}", second.usage);
        assert_eq!(result(second), result(run(&model.engine(), "4")));
    }
}

#[test]
fn the_next_turn_of_a_chat_starts_from_the_last_prompt_although_the_reply_is_rewritten() {
    let model = TestModel::shaped(&Shape::TINY_HYBRID);
    let (engine, mut messages, mut earlier) = (model.engine(), Vec::new(), 0);
    for turn in 0..5 {
        messages.push(Message::new(Role::User, turn.to_string().repeat(50)));
        let reply =
            |engine: &Engine| engine.chat(messages.clone()).think(Think::On).seed(1).max_tokens(20).logprobs(1).run();
        let answer = reply(&engine).unwrap();
        assert!(answer.usage.cached_tokens + 16 >= earlier, "turn {turn}: {:?}", answer.usage);
        earlier = answer.usage.prompt_tokens;
        assert_eq!(result(answer), result(reply(&model.engine()).unwrap()));
        messages.push(Message::new(Role::Assistant, "So it is."));
    }
}

#[test]
fn recurrent_jobs_that_are_preempted_answer_as_they_do_alone() {
    let model = TestModel::shaped(&Shape::TINY_HYBRID);
    let request =
        |engine: &Engine, seed| engine.raw(format!("{seed}")).seed(seed).temperature(2.0).max_tokens(400).logprobs(1);
    let (tight, roomy) = (model.builder().max_cache_bytes(1_800_000).load().unwrap(), model.engine());
    let streams: Vec<_> = (0..4).map(|seed| request(&tight, seed).stream().unwrap()).collect();
    for (seed, stream) in (0..).zip(streams) {
        assert_eq!(result(stream.answer().unwrap()), result(request(&roomy, seed).run().unwrap()));
    }
}
