//! Every option reaches the command and a batch's journal from its one declaration.

use qwen_run::Options;
use qwen_run_core::options::declaration::{Declared, Kind};
use serde_json::json;

use crate::responder;

#[test]
fn every_flag_that_can_change_an_answer_is_stored_and_guards_the_journal() {
    let model = responder(&[("", "\"a\"")]);
    model.write("in.txt", "a\n");
    model.write("a", "a");
    let usual = ["--schema", r#"{"type": "string", "maxLength": 3}"#];
    assert_eq!(model.batch("in.txt", "out", &usual).code, 0);
    for option in Options::DECLARATIONS.iter().filter(|option| option.offer.help.is_some()) {
        let value = match option.kind() {
            Kind::Switch => "",
            Kind::Count => "=9",
            Kind::Number => "=0.7",
            // This model cannot think.
            Kind::Word(_) if option.flag_name() == "think" => "=OFF",
            Kind::Word(words) | Kind::Words(words) => &format!("={}", words[words.len() - 1].to_uppercase()),
            Kind::Text if option.name == "time_zone" => "=Asia/Tokyo",
            Kind::Texts if option.flag_name() == "rule" => "=true",
            Kind::Text | Kind::Texts => "=a",
            Kind::Pairs => "=a=b",
            Kind::Biases => "=7=1.5",
        };
        let name = option.flag_name();
        let ran = model.batch("in.txt", "out", &[&usual[..], &[&format!("--{name}{value}")]].concat());
        let is_refused = ran.code == 2 && ran.stderr.contains(&format!("settings: {name} was unset"));
        assert!(if name == "no-shortcuts" { ran.code == 0 } else { is_refused }, "{name}: {ran:?}");
    }
}

#[test]
fn the_journal_spells_settings_as_the_flags_do() {
    let model = responder(&[("", "a")]);
    model.write("in.txt", "?\n");
    let args = "--ground --date-order dmy --confidence --review-below 0.7 --key-order any --no-loop-check";
    model.batch("in.txt", "out", &args.split(' ').collect::<Vec<_>>());
    let expected = json!({
        "model": model.engine().info().digest[..16],
        "ground": true,
        "date-order": "dmy",
        "confidence": true,
        "review-below": 0.7,
        "key-order": "any",
        "no-loop-check": true,
    });
    assert_eq!(model.column("out", "/batch/settings"), [expected]);
}

#[test]
fn a_wrong_value_is_refused_with_its_cause() {
    let model = responder(&[("", "a")]);
    for (args, cause) in [
        (["--review-below", "1.5"], "from 0 to 1, not 1.5"),
        (["--review-below", "-0.1"], "from 0 to 1"),
        (["--review-below", "NaN"], "finite"),
        (["--temperature", "inf"], "finite"),
        (["--date-order", "ydm"], "dmy, mdy, ymd"),
        (["--key-order", "sorted"], "schema, any"),
        (["--source", "absent.txt"], "absent.txt cannot be opened"),
        (["--label", "v3"], "KEY=VALUE"),
    ] {
        let ran = model.run(&[&args[..], &["?"]].concat());
        assert!(ran.code == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
}
