//! Embeddings, through the library and the command.

use qwen_run::{Cancel, Device, Error};

use crate::common::TestModel;

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn a_vector_has_length_one_and_does_not_depend_on_its_company_or_on_memory() {
    let model = TestModel::embedder();
    let texts: Vec<String> =
        (0..40).map(|n| if n % 13 == 1 { "1".repeat(400 + n) } else { "tea ".repeat(n) }).collect();
    // The longest text has seven blocks of 128 KiB.
    let (engine, tight) = (model.engine(), model.builder().max_cache_bytes(8 << 17).load().unwrap());
    let alone: Vec<_> = texts.iter().flat_map(|text| engine.embed([text]).run().unwrap().vectors).collect();
    assert!(alone.iter().all(|vector| vector.len() == 256 && (dot(vector, vector) - 1.0).abs() < 1e-5));
    assert!(dot(&alone[1], &alone[2]) < 0.99);
    std::thread::scope(|scope| {
        for engine in [&engine, &engine, &tight, &tight] {
            scope.spawn(|| assert!(engine.embed(&texts).run().unwrap().vectors == alone));
        }
    });
    assert!(matches!(tight.embed(["1".repeat(600)]).run(), Err(Error::TooLarge { .. })));
    let plain = model.builder().device(Device::CandleCpu).load().unwrap().embed([&texts[5]]).run().unwrap();
    assert!(dot(&plain.vectors[0], &alone[5]) > 0.995);
}

#[test]
fn a_beginning_that_comes_from_the_cache_changes_no_bit() {
    let model = TestModel::embedder();
    let texts: Vec<String> = (0..70).map(|n| format!("{} tea {n}", "1".repeat(40 + 60 * (n % 5)))).collect();
    let engine = model.engine();
    let apart = |text| engine.embed([text]).cache_salt(text).run().unwrap().vectors;
    assert!(engine.embed(&texts).run().unwrap().vectors == texts.iter().flat_map(apart).collect::<Vec<_>>());
}

#[test]
fn options_shorten_instruct_and_truncate() {
    let engine = TestModel::embedder().builder().context(40).load().unwrap();
    let one = |request: qwen_run::EmbedRequest| request.run().unwrap().vectors.remove(0);
    let (whole, short) = (one(engine.embed(["tea"])), one(engine.embed(["tea"]).dimensions(32)));
    assert!((dot(&short, &whole) - dot(&whole[..32], &whole).sqrt()).abs() < 1e-5 && short.len() == 32);
    assert_eq!(one(engine.embed(["tea"]).instruction("Find")), one(engine.embed(["Instruct: Find\nQuery:tea"])));
    assert!(engine.embed(["<|endoftext|>"]).run().unwrap().tokens > 2, "a marker in a text stays text");

    let long = engine.embed(["1".to_owned(), "1".repeat(50)]);
    assert!(long.run().unwrap_err().to_string().contains("text 2 has 51 tokens but the context holds 40"));
    let cut = long.truncate(true).run().unwrap();
    assert_eq!((cut.tokens, cut.truncated, &cut.vectors[1]), (42, vec![1], &one(engine.embed(["1".repeat(39)]))));
    assert!(engine.embed(["tea"]).dimensions(257).run().unwrap_err().is_input());
    let cancel = Cancel::new();
    cancel.cancel();
    assert!(matches!(engine.embed(["tea"]).cancel_on(&cancel).run(), Err(Error::Cancelled)));
}

#[test]
fn each_kind_of_model_refuses_the_work_of_the_other() {
    let refusal = TestModel::embedder().engine().ask("?").run().unwrap_err();
    assert!(refusal.is_input() && refusal.to_string().contains("is an embedding model"), "{refusal}");
    let refusal = TestModel::random().engine().embed(["tea"]).run().unwrap_err();
    assert!(refusal.is_input() && refusal.to_string().contains("is not an embedding model"), "{refusal}");
}

#[cfg(feature = "cli")]
#[test]
fn the_command_prints_a_line_for_each_argument_or_line() {
    let model = TestModel::embedder();
    let args = ["embed", "-m", model.path.to_str().unwrap(), "--dimensions", "8"];
    let piped = model.run_with_input(&args, "\u{feff}tea\r\n\r\n森\r\n".as_bytes());
    assert_eq!(piped.stdout, model.run(&[&args[..], &["tea", "", "森"]].concat()).stdout);
    let vectors: Vec<Vec<f32>> = piped.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(vectors, model.engine().embed(["tea", "", "森"]).dimensions(8).run().unwrap().vectors);
    assert_eq!(model.run(&args).code, 2);
}
