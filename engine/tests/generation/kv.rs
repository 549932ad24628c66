//! The KV cache in bytes.

use qwen_run::{Device, Error, KvType, Think};

use crate::common::TestModel;

#[test]
fn a_cache_of_bytes_rounds_a_little_and_keeps_the_shortcuts_exact() {
    let (model, prompt) = (TestModel::random(), "the cat is here, the dog is here. ".repeat(12));
    let [halves, bytes] = [KvType::F16, KvType::Q8].map(|kv| {
        let engine = model.builder().kv(kv).load().unwrap();
        let request = engine.ask(&prompt).think(Think::Off).temperature(0.0).max_tokens(8).logprobs(1);
        let (fresh, cached) = (request.clone().shortcuts(false).run().unwrap(), request.run().unwrap());
        assert!(cached.usage.cached_tokens > 64);
        assert_eq!(fresh.logprobs, cached.logprobs);
        serde_json::json!(fresh)["logprobs"][0]["logprob"].as_f64().unwrap()
    });
    assert!(halves != bytes && (halves - bytes).abs() < 0.2, "{halves} {bytes}");
}

#[test]
fn a_cache_of_bytes_fits_where_one_of_halves_does_not() {
    let model = TestModel::random();
    let run =
        |kv, limit| model.builder().kv(kv).max_cache_bytes(limit).load()?.raw("#".repeat(600)).max_tokens(1).run();
    let Err(Error::TooLarge { needed, .. }) = run(KvType::F16, 1) else { panic!("it fits in one byte") };
    assert!(run(KvType::F16, needed * 6 / 10).is_err());
    run(KvType::Q8, needed * 6 / 10).unwrap();
}

#[test]
fn other_devices_refuse_it_and_a_journal_remembers_it() {
    let model = TestModel::random();
    let refusal = model.builder().kv(KvType::Q8).device(Device::CandleCpu).load().unwrap_err();
    assert!(refusal.is_input() && refusal.to_string().contains("--kv f16"), "{refusal}");

    let batch = |kv| model.run_with_input(&["batch", "-", "-o", "out", "--max-tokens", "2", "--kv", kv], b"a\n");
    assert!(batch("Q8").stderr.contains("1 record"));
    assert!(batch("f16").stderr.contains("kv was \"q8\""));
}
