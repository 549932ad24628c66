//! Labels are compared whole, and confidence says how sure the model was.

use qwen_run::{Failure, Format, Status, Think};
use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::{TestModel, schema};

/// Wants to say `hot dog`, whose `h` only `hardware` has. Of the labels it much prefers `food`.
fn snacker() -> TestModel {
    let wishes = [("h", 0.75), ("food", 0.2), ("fuel", 0.05)];
    let script = Script::new().after("\n\n", wishes.into_iter().chain([("\"", 1e-4)])).after("\"", wishes);
    let script = script.after("h", [("ot dog", 0.98), ("ardware", 0.02)]);
    TestModel::scripted(&script.otherwise(["\"", "<|im_end|>"]))
}

const LABELS: [&str; 3] = ["food", "fuel", "hardware"];

#[test]
fn a_first_letter_does_not_decide() {
    let engine = snacker().engine();
    let request = engine.ask("?").think(Think::Off).temperature(0.0);
    assert_eq!(request.clone().format(schema(json!({"enum": LABELS}))).run().unwrap().content, "\"food\"");
    let answer = request.format(Format::choice(LABELS).unwrap()).confidence(true).logprobs(0).run().unwrap();
    assert_eq!((answer.content.as_str(), answer.logprobs.unwrap().len()), ("food", 1));
    let choices = answer.choices.unwrap();
    for (label, expected) in LABELS.into_iter().zip([0.2, 0.05, 0.015]) {
        assert!((choices[label] - expected / 0.265).abs() < 0.01, "{choices:?}");
    }
    assert!((answer.confidence.unwrap()[""] - 0.2).abs() < 0.01);
}

#[test]
fn labels_are_drawn_by_their_whole_probability() {
    let engine = snacker().engine();
    let request = engine.ask("?").think(Think::Off).format(Format::choice(LABELS).unwrap()).temperature(1.0).top_p(1.0);
    let answers: Vec<String> = (0..200).map(|seed| request.clone().seed(seed).run().unwrap().content).collect();
    let [food, fuel, hardware] = LABELS.map(|label| answers.iter().filter(|answer| *answer == label).count());
    assert!(
        (135..=167).contains(&food) && (24..=52).contains(&fuel) && (3..=22).contains(&hardware),
        "{food} {fuel} {hardware}"
    );
}

#[test]
fn a_doubtful_answer_is_held_for_review() {
    let engine = snacker().engine();
    let request = engine.ask("?").think(Think::Off).temperature(0.0).format(Format::choice(LABELS).unwrap());
    assert_eq!(request.clone().review_below(0.1).run().unwrap().status, Some(Status::Valid));
    let answer = request.review_below(0.5).retries(1).run().unwrap();
    assert_eq!(
        (answer.status, answer.content.as_str(), answer.logprobs.is_some()),
        (Some(Status::NeedsHumanReview), "food", false)
    );
    assert_eq!(answer.fault().unwrap().failure, Failure::Confidence);
}
