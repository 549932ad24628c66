//! Images change what a model says, and nothing about how requests share work.

use qwen_run::{Answer, Engine, Format, Image, Request, Think};
use qwen_run_models::Dims;
use qwen_run_models::synthetic::Shape;

use crate::common::{TestModel, flag_and_count, picture, schema};

const SHAPES: [Shape; 3] = [Shape::TINY, Shape::TINY_EXPERTS, Shape::TINY_HYBRID];

fn image(seed: u64) -> Image {
    Image::new(picture(416, 320, seed)).unwrap()
}

fn about(engine: &Engine, seed: u64, question: &str) -> Request {
    engine.ask(question).image(image(seed)).think(Think::Off).seed(1).max_tokens(12).logprobs(2)
}

fn result(answer: Answer) -> impl PartialEq + std::fmt::Debug {
    (answer.content, answer.logprobs)
}

#[test]
fn a_second_question_reuses_an_image_and_another_image_never_does() {
    for shape in SHAPES {
        let model = TestModel::seeing(&shape);
        let engine = model.engine();
        let first = about(&engine, 1, "Who?").run().unwrap();
        let (second, other) = (about(&engine, 1, "When?").run().unwrap(), about(&engine, 2, "Who?").run().unwrap());
        assert!(second.usage.cached_tokens >= 128 && other.usage.cached_tokens < 20, "{shape:?}: {:?}", second.usage);
        assert_ne!(first.logprobs, other.logprobs);
        assert_eq!(result(second), result(about(&model.engine(), 1, "When?").run().unwrap()));
        assert_eq!(about(&engine, 1, "Who?").cache_salt("b").run().unwrap().usage.cached_tokens, 0);
    }
}

#[test]
fn neighbours_threads_and_drafts_change_no_bit() {
    let small = Shape { dims: Dims { layers: 1, ..Shape::TINY.dims }, ..Shape::TINY };
    for shape in SHAPES {
        let (model, draft) = (TestModel::seeing(&shape), TestModel::seeing(&small));
        let asked = |engine: &Engine, number: u64| {
            let request = about(engine, number % 2, "?").system("1".repeat(37 * number as usize));
            let request = request.image(Image::new(picture(64, 200, 9)).unwrap());
            request.format(Format::from(schema(flag_and_count()))).max_tokens(40)
        };
        let engine = model.builder().threads(2).parallel(3).draft(draft.path.to_str().unwrap()).load().unwrap();
        let streams: Vec<_> = (0..5).map(|number| asked(&engine, number).stream().unwrap()).collect();
        for (number, stream) in (0..).zip(streams) {
            let alone = asked(&model.engine(), number).shortcuts(false).run().unwrap();
            assert_eq!(result(stream.answer().unwrap()), result(alone), "{shape:?}");
        }
    }
}

#[test]
fn an_image_takes_no_more_tokens_than_allowed_and_its_marker_stays_text() {
    let model = TestModel::seeing(&Shape::TINY);
    let engine = model.engine();
    let tokens = |request: Request| request.run().unwrap().usage.prompt_tokens;
    let whole = tokens(about(&engine, 1, "?"));
    assert_eq!(whole - tokens(about(&engine, 1, "?").image_tokens(20)), 130 - 15);
    assert!((whole + 3..whole + 20).contains(&tokens(about(&engine, 1, "?<|image_pad|>"))));
}

#[test]
fn a_bad_image_is_refused_with_its_cause() {
    let model = TestModel::seeing(&Shape::TINY);
    let engine = model.builder().context(100).load().unwrap();
    for (bytes, words) in [
        (b"no picture".to_vec(), "image 1 "),
        (picture(64, 64, 1)[..500].to_vec(), "damaged"),
        (picture(20_000, 20_000, 1), "210 million"),
        (picture(1000, 4, 1), "200 times as long"),
        (picture(416, 320, 1), "context"),
    ] {
        let error = engine.ask("?").image(Image::new(bytes).unwrap()).run().unwrap_err();
        assert!(error.is_input() && error.to_string().contains(words), "{error}");
    }
    let many = (0..100).fold(about(&engine, 1, "?"), |request, _| request.image(image(1)));
    assert!(many.run().unwrap_err().to_string().contains("up to 100 images"));
    let error = about(&TestModel::random().engine(), 1, "?").run().unwrap_err();
    assert!(error.is_input() && error.to_string().contains("no vision tower"), "{error}");
}

#[test]
fn the_command_shows_what_the_library_does() {
    let model = TestModel::seeing(&Shape::TINY);
    std::fs::write(model.folder.path().join("a.bmp"), image(1).bytes()).unwrap();
    let expected = about(&model.engine(), 1, "?").run().unwrap();
    let flags = ["?", "--think", "off", "--seed", "1", "--max-tokens", "12", "--report", "--image"];
    assert_eq!(model.run(&[&flags[..], &["a.bmp"]].concat()).json()["content"], expected.content);
    let ran = model.run(&[&flags[..], &["absent.png"]].concat());
    assert!(ran.code == 2 && ran.stderr.contains("absent.png"), "{ran:?}");
}
