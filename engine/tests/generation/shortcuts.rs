//! Forced tokens, drafts and the partial head save steps and change nothing.

use qwen_run::{Format, Think};
use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::{TestModel, flag_and_count, schema};

#[test]
fn shortcuts_never_change_a_reply() {
    let engine = TestModel::random().engine();
    let item = json!({"type": "object", "required": ["name", "kind"], "additionalProperties": false, "properties": {
        "name": {"type": "string", "maxLength": 4}, "kind": {"enum": ["apple", "apricot", "森"]}, "day": {"type": "string", "format": "date"}}});
    let formats = [
        None,
        Some(Format::json()),
        Some(schema(flag_and_count()).into()),
        Some(schema(json!({"type": "array", "items": item, "minItems": 2, "maxItems": 3})).into()),
        Some(Format::regex("(the (cat|dog) is here, ){2,4}[0-9]{2}").unwrap()),
    ];
    let mut steps = [0, 0];
    for seed in 0..30 {
        let mut request = engine.ask("the cat is here, the dog is here").seed(seed).max_tokens(70).schema_prompt(false);
        request = request.think([Think::On, Think::Off][seed as usize % 2]).think_budget(5);
        request = request.temperature([0.0, 0.7, 1.5][seed as usize % 3]).top_k(if seed % 7 == 0 { 0 } else { 20 });
        if seed % 4 == 0 {
            request = request.presence_penalty(1.5).repeat_penalty(1.2);
        }
        if seed % 6 == 1 {
            request = request.logprobs(3);
        }
        if let Some(format) = &formats[seed as usize % 5] {
            request = request.format(format.clone());
        }
        let [fast, plain] = [true, false].map(|shortcuts| request.clone().shortcuts(shortcuts).run().unwrap());
        assert_eq!(
            (&fast.thinking, &fast.content, fast.finish),
            (&plain.thinking, &plain.content, plain.finish),
            "seed {seed}"
        );
        assert_eq!(fast.logprobs, plain.logprobs, "seed {seed}");
        steps = [steps[0] + fast.usage.steps, steps[1] + plain.usage.steps];
    }
    assert!(steps[0] * 10 < steps[1] * 8, "{steps:?}");
}

#[test]
fn a_copy_of_the_prompt_takes_few_steps() {
    let words = [" one", " two", " three", " four", " five", " six", " seven", " eight", " nine", " ten"];
    let engine = TestModel::scripted(&Script::new().chain(words).chain([" ten", "<|im_end|>"])).engine();
    let request = engine.raw(words.concat() + ". Again: one").temperature(0.0);
    let (fast, plain) = (request.run().unwrap(), request.shortcuts(false).run().unwrap());
    assert_eq!([&fast.content, &plain.content], [&words[1..].concat(); 2]);
    assert_eq!(plain.usage.steps, 9);
    assert!(fast.usage.steps <= 4, "{:?}", fast.usage);
}

#[test]
fn the_seed_decides_the_reply() {
    let engine = TestModel::random().engine();
    let request = engine.ask("?").think(Think::Off).temperature(2.0).max_tokens(12);
    let drawn = request.run().unwrap();
    assert_eq!(request.clone().seed(drawn.sampling.seed).run().unwrap().content, drawn.content);
    assert_ne!(request.seed(drawn.sampling.seed + 1).run().unwrap().content, drawn.content);
}
