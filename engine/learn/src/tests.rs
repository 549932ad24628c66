//! Learning from generated records, with a stand-in for the model that has a habit.

use std::collections::BTreeMap;

use qwen_run_format::{Format, Schema, pointer};
use serde_json::{Value, json};

use crate::{FirstAnswer, Label, Learned, Record, Study, Task, WordBox};

fn task(schema: Value) -> Task {
    Task { format: Schema::new(schema).unwrap().into(), conventions: Default::default() }
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "required": Vec::from_iter(properties.as_object().unwrap().keys()), "properties": properties})
}

fn first(answer: &Value) -> FirstAnswer {
    let content = answer.to_string();
    let leaves = pointer::values(&content).unwrap().into_iter().filter(|it| it.is_leaf);
    let confidence: BTreeMap<_, _> = leaves.map(|it| (it.pointer, 0.9)).collect();
    FirstAnswer::new(content, confidence, Vec::new())
}

fn word(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    [random.uppercase()].into_iter().chain((0..5).map(|_| random.lowercase())).collect()
}

/// A text, its right answer, and the model's.
type Made = (String, Value, Value);

fn learn(task: Task, made: impl Iterator<Item = Made>) -> Learned {
    let label = |(text, right, given): Made| Label { first: Some(first(&given)), ..Label::new(text, right) };
    conclude(Study::new(task, made.map(label).collect(), 2).unwrap())
}

fn conclude(study: Study) -> Learned {
    let answers: Vec<_> =
        study.labels().iter().enumerate().filter_map(|(index, it)| Some((index, it.first.clone()?))).collect();
    study.conclude(&answers, None)
}

fn record(text: &str) -> Record {
    Record { texts: vec![(None, text.into())], boxes: Vec::new() }
}

fn revised(learned: &Learned, (text, _, given): &Made) -> (Value, BTreeMap<String, f32>) {
    let revision = learned.guess(&record(text)).unwrap().revise(&first(given), true).unwrap();
    (serde_json::from_str(&revision.content).unwrap(), revision.confidence)
}

#[track_caller]
fn assert_learns(schema: Value, make: impl Fn(usize) -> Made) -> Learned {
    let learned = learn(task(schema), (0..24).map(&make));
    for made in (100..106).map(make) {
        assert_eq!(revised(&learned, &made).0, made.1, "{}\n{learned:?}", made.0);
    }
    learned
}

fn receipt_schema() -> Value {
    object(json!({"shop": {"type": "string"}, "day": {"type": "string", "format": "date"}, "sum": {"type": "number"}}))
}

/// The model takes the brand for the name, and every other time the cash for the sum.
fn receipt(number: usize) -> Made {
    let (brand, name, sum) = (word(number), format!("{} {} Ltd", word(number + 500), word(number + 900)), 11 + number);
    let day = format!("2025-03-{:02}", 1 + number % 28);
    let text = format!("{brand}\n{name} (No. {})\n{day}\nPens 3.50\nTotal {sum}.50\nCash {}.00\n", 7 * number, sum + 9);
    let given = if number.is_multiple_of(2) { sum as f64 + 9.0 } else { sum as f64 + 0.5 };
    (text, json!({"shop": name, "day": day, "sum": sum as f64 + 0.5}), json!({"shop": brand, "day": day, "sum": given}))
}

#[test]
fn a_habit_is_corrected_and_a_field_without_errors_is_left_alone() {
    let learned = assert_learns(receipt_schema(), receipt);
    let fields = learned.lesson().fields.iter().map(|it| (&*it.pointer, it.right_without, it.right_with, it.is_used));
    assert_eq!(Vec::from_iter(fields), [("/shop", 0, 24, true), ("/day", 24, 24, false), ("/sum", 12, 24, true)]);
    assert!(revised(&learned, &receipt(200)).1.values().all(|it| (0.8..=1.0).contains(it)));
    let drafted = learned.guess(&record(&receipt(200).0)).unwrap().values();
    assert_eq!(drafted[2], ("\"sum\"".into(), "211.5".into()));
}

#[test]
fn a_label_may_spell_its_numbers_and_dates_as_people_do() {
    let typed = |number| {
        let (text, mut right, given) = receipt(number);
        right["sum"] = format!("${}0", right["sum"]).into();
        right["day"] = right["day"].as_str().unwrap().replace("-0", "/").replace('-', "/").into();
        (text, right, given)
    };
    let learned = learn(task(receipt_schema()), (0..24).map(typed));
    let (answer, confidence) = revised(&learned, &receipt(200));
    assert_eq!((answer, &learned.lesson().warnings), (receipt(200).1, &Vec::new()));
    assert!(confidence.values().all(|&it| it > 0.8), "{confidence:?}");

    let unclear = |(text, mut right, given): Made| {
        right["day"] = "04/05/2025".into();
        (text, right, given)
    };
    let learned = learn(task(receipt_schema()), (0..4).map(receipt).map(unclear));
    assert!(learned.lesson().warnings[0].contains("break the schema"));
}

#[test]
fn a_record_is_never_judged_by_its_own_label() {
    // Nothing but the label itself tells which of ten words is the right one.
    let make = |number: usize| {
        let words: Vec<_> = (0..10).map(|it| word(10 * number + it)).collect();
        let right = &words[fastrand::Rng::with_seed(number as u64).usize(..10)];
        (words.join("\n"), json!({"name": right}), json!({"name": "?"}))
    };
    let learned = learn(task(object(json!({"name": {"type": "string"}}))), (0..40).map(make));
    let results: Vec<_> = (0..40)
        .map(make)
        .map(|(text, right, given)| (revised(&learned, &(text + " ", json!(0), given)), right))
        .collect();
    assert!(results.iter().filter(|((answer, _), right)| answer == right).count() < 12);
    assert!(results.iter().map(|((_, confidence), _)| confidence["/name"]).sum::<f32>() < 12.0);
}

#[test]
fn a_few_labels_that_show_no_gain_change_nothing() {
    let learned =
        learn(task(receipt_schema()), (0..5).map(receipt).map(|(text, right, _)| (text, right.clone(), right)));
    assert_eq!(revised(&learned, &receipt(100)).0, receipt(100).2);
}

#[test]
fn among_a_few_labels_two_gains_may_be_luck_and_six_are_not() {
    for (errors, is_used) in [(2, false), (6, true)] {
        let make = |number| {
            let (text, right, given) = receipt(number);
            (text, right.clone(), if number < errors { given } else { right })
        };
        let learned = learn(task(receipt_schema()), (0..10).map(make));
        assert_eq!(learned.lesson().fields[0].is_used, is_used, "{learned:?}");
    }
}

#[test]
fn items_are_trimmed_dropped_and_added_in_a_script_without_blanks() {
    let name = |number: usize| {
        let mut random = fastrand::Rng::with_seed(number as u64);
        (0..2 + number % 3).map(|_| random.char('亜'..'伝')).collect::<String>()
    };
    assert_learns(object(json!({"people": {"type": "array", "items": {"type": "string"}}})), |number| {
        let [a, b, place] = [0, 1000, 2000].map(|it| name(number + it));
        let text = format!("きのう{a}さんは{place}駅で、{b}さんにあった。");
        let given = if number % 2 == 0 { json!([format!("{a}さん"), place]) } else { json!([a, b]) };
        (text, json!({"people": [a, b]}), json!({"people": given}))
    });
}

#[test]
fn a_label_typed_in_other_punctuation_finds_no_fault_with_a_right_copy() {
    let make = |number: usize| {
        let (name, text) = (word(number), format!("Sold by {}, Inc. to {}", word(number), word(number + 500)));
        (text, json!({"shop": format!("{name} Inc.")}), json!({"shop": format!("{name}, Inc.")}))
    };
    let learned = learn(task(object(json!({"shop": {"type": "string"}}))), (0..24).map(make));
    let field = &learned.lesson().fields[0];
    assert_eq!((field.right_without, field.is_used), (24, false));
    let guess = learned.guess(&record(&make(100).0)).unwrap();
    assert_eq!(guess.values()[0].1, make(100).2["shop"].to_string());
}

#[test]
fn a_list_gets_no_item_again_in_another_case() {
    let make = |number: usize| {
        let [first, second] = [word(number), word(number + 500)];
        let [first_signs, second_signs] = [&first, &second].map(|it| it.to_uppercase());
        let text =
            format!("Between {first}, Inc. and {second}, Inc.\nFor {first_signs}, INC.\nFor {second_signs}, INC.");
        (text, json!([format!("{first} Inc."), format!("{second} Inc.")]), json!([format!("{first}, Inc.")]))
    };
    let learned = learn(task(json!({"type": "array", "items": {"type": "string"}})), (0..24).map(make));
    for number in 100..106 {
        let both = json!([number, number + 500].map(|it| format!("{}, Inc.", word(it))));
        assert_eq!(revised(&learned, &make(number)).0.to_string().to_lowercase(), both.to_string().to_lowercase());
    }
}

#[test]
fn a_list_that_may_lack_an_item_is_unsure() {
    // Every guest counts, and whether the last word does is luck. The model never lists it.
    let make = |number: usize| {
        let [guest, other] = [word(number), word(number + 500)];
        let right = if fastrand::Rng::with_seed(number as u64).bool() { json!([guest, other]) } else { json!([guest]) };
        (format!("Guest {guest} came with {other}"), right, json!([guest]))
    };
    let learned = learn(task(json!({"type": "array", "items": {"type": "string"}})), (0..40).map(make));
    for made in (100..106).map(make) {
        let confidence = revised(&learned, &made).1;
        assert!(confidence["/0"] > 0.9 && confidence.values().any(|&it| it < 0.9), "{confidence:?}");
    }
}

#[test]
fn a_cell_is_taken_from_its_own_row() {
    let row = object(json!({"name": {"type": "string"}, "sum": {"type": "integer"}}));
    assert_learns(json!({"type": "array", "items": row}), |number| {
        let rows: Vec<_> = (0..3).map(|row| (word(3 * number + row), 2 + row, 100 + 7 * number + row)).collect();
        let text: String =
            rows.iter().map(|(name, count, price)| format!("{name}\t{count}\t{price}\t{}\n", count * price)).collect();
        let answer = |factor: fn(usize) -> usize| {
            rows.iter().map(|it| json!({"name": it.0, "sum": factor(it.1) * it.2})).collect()
        };
        (text, answer(|count| count), answer(|_| 1))
    });
}

#[test]
fn a_value_is_added_or_taken_out_as_the_schema_allows() {
    assert_learns(json!({"type": "object", "properties": {"tip": {"type": "integer"}}}), |number| match number % 2 {
        0 => (format!("Meal {}\nTip {}", 900 + number, 10 + number), json!({"tip": 10 + number}), json!({})),
        _ => (format!("Meal {}\nTable {number}", 900 + number), json!({}), json!({"tip": number})),
    });
    let short = learn(task(object(json!({"shop": {"type": "string", "maxLength": 20}}))), (0..24).map(receipt));
    let long = (receipt(100).0.replace(" Ltd", "ington-Smythe Ltd"), json!(0), receipt(100).2);
    assert!(revised(&short, &long).0["shop"].as_str().unwrap().len() <= 20);
}

#[test]
fn a_box_tells_what_the_words_do_not() {
    let make = |number: usize| {
        let (words, large) =
            ([0, 1, 2, 3].map(|it| word(4 * number + it)), fastrand::Rng::with_seed(number as u64).usize(..4));
        let bounds = |it| [0.1, 0.5, 0.4, if it == large { 0.56 } else { 0.52 }];
        let boxes =
            (0..4).map(|it| WordBox { text: 0, chars: 7 * it..7 * it + 6, page: 1, bounds: bounds(it) }).collect();
        let label = Label::of_record(Record { boxes, ..record(&words.join("\n")) }, json!(words[large]));
        Label { first: Some(first(&json!(words[0]))), ..label }
    };
    let learned = conclude(Study::new(task(json!({"type": "string"})), (0..30).map(make).collect(), 1).unwrap());
    for label in (100..108).map(make) {
        let revision = learned.guess(&label.record).unwrap().revise(label.first.as_ref().unwrap(), true).unwrap();
        assert_eq!(revision.content, label.answer.to_string());
    }
}

#[test]
fn the_part_that_has_the_values_comes_first() {
    let learned = learn(
        task(receipt_schema()),
        (0..24).map(receipt).map(|(text, right, given)| ("so on\n".repeat(3) + &text, right, given)),
    );
    let (filler, text) = ("so on\n".repeat(20), receipt(100).0);
    let guess = learned.guess(&record(&format!("{filler}{text}{filler}"))).unwrap();
    assert_eq!(guess.order(None, &[0..100, 100..220, 220..400], 0.05), (vec![1, 0, 2], 1));
}

#[test]
fn faulty_labels_are_named() {
    let label = |id: &str, text: &str, answer| Label { id: Some(id.into()), ..Label::new(text, answer) };
    let labels = vec![
        label("a", "Ann paid", json!({"who": "Ann"})),
        label("b", "Ann  paid", json!({"who": "paid"})),
        label("c", "Bob paid", json!({"who": "Robert"})),
        label("d", "CY, Inc. paid", json!({"who": "Cy Inc"})),
        label("e", " ", json!({"who": "Ann"})),
        label("f", "Di paid", json!({})),
    ];
    let schema = || task(object(json!({"who": {"type": "string"}})));
    let learned = conclude(Study::new(schema(), labels.clone(), 1).unwrap());
    let ends: Vec<_> = learned.lesson().warnings.iter().map(|it| it.rsplit(": ").next().unwrap()).collect();
    assert_eq!(ends, ["e", "a and b", "f", "the text lacks the value at /who in the labels c"]);
    assert!(Study::new(schema(), labels[..2].to_vec(), 1).is_err_and(|it| it.contains("a and b")));
}

#[test]
fn examples_are_the_nearest_labels_and_are_shown_only_if_they_help() {
    let task = || Task { format: Format::choice(["food", "fuel"]).unwrap(), conventions: Default::default() };
    let label = |number: usize| {
        let (thing, kind) = [("bread", "food"), ("diesel", "fuel")][number % 2];
        Label::new(format!("{} bought {thing}", word(number)), json!(kind))
    };
    let said = |word: &str| FirstAnswer::new(word.into(), [(String::new(), 0.8)].into(), Vec::new());
    for helps in [true, false] {
        let study = Study::new(task(), (0..20).map(label).collect(), 1).unwrap();
        let plain: Vec<_> = (0..20).map(|it| (it, said("food"))).collect();
        let copied =
            |it: usize| said(if helps { study.examples(it).last().unwrap().answer.as_str().unwrap() } else { "fuel" });
        let shown: Vec<_> = (0..20).map(|it| (it, copied(it))).collect();
        assert!(study.wants_examples(&plain));
        let learned = study.conclude(&plain, Some(&shown));
        assert_eq!(
            (learned.lesson().shows_examples, learned.lesson().fields[0].right_with),
            (helps, if helps { 20 } else { 10 })
        );
        let guess = learned.guess(&label(101).record).unwrap();
        assert_eq!(
            Vec::from_iter(guess.examples().iter().map(|it| &it.answer)),
            vec!["fuel"; if helps { 4 } else { 0 }]
        );
    }
}
