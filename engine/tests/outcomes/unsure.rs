//! Thinking only when the quick answer fails a check or is doubtful.

use qwen_run::{Action, Error, Event, Format, Request, Rule, Ruling, Status, Think};
use qwen_run_models::synthetic::{Script, TemplateKind};

use crate::attempts;
use crate::common::TestModel;

/// At once it says 7 with this probability, and otherwise 9. After thinking it says 8.
fn hesitant(probability: f32) -> Script {
    let template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
        <|im_start|>assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n#{% endif %}";
    let script = Script::new().template(TemplateKind::Custom(template.into())).otherwise(["<|im_end|>"]);
    script
        .after("#", [("7", probability), ("9", 1.0 - probability)])
        .chain(["\n", "<think>", "Hmm", "</think>", "\n\n", "8"])
}

fn ask(model: &TestModel) -> Request {
    model.engine().ask("?").think(Think::WhenUnsure).temperature(0.0).format(Format::regex("[0-9]").unwrap())
}

#[test]
fn a_sure_answer_takes_no_thought() {
    let answer = ask(&TestModel::scripted(&hesitant(0.99))).run().unwrap();
    assert_eq!((answer.content.as_str(), answer.thinking.as_str(), answer.status), ("7", "", Some(Status::Valid)));
}

#[test]
fn a_value_that_the_mask_left_without_a_rival_takes_no_thought() {
    let answer = ask(&TestModel::scripted(&hesitant(0.04))).format(Format::regex("[0-8]").unwrap()).run().unwrap();
    assert_eq!((answer.content.as_str(), answer.thinking.as_str()), ("7", ""));
    assert!(answer.confidence.as_ref().unwrap()[""] < 0.5, "{answer:?}");
}

#[test]
fn a_doubtful_answer_is_thought_over_and_only_the_last_is_streamed() {
    let request = ask(&TestModel::scripted(&hesitant(0.6)));
    let events: Vec<_> = request.clone().think_below(0.7).stream().unwrap().map(Result::unwrap).collect();
    let [Event::Retry(quick), Event::Thinking(thought), Event::Content(text), Event::Done(answer)] = &events[..] else {
        panic!("{events:?}")
    };
    assert_eq!((quick.action, quick.content.as_deref()), (Action::Think, Some("7")));
    assert_eq!((thought.as_str(), text.as_str(), answer.status), ("Hmm", "8", Some(Status::RetriedValid)));
    assert_eq!((attempts(answer), answer.usage.answer_tokens), (vec!["confidence think".into()], 2));
    assert_eq!(request.think_below(0.5).run().unwrap().content, "7");
}

#[test]
fn a_rejected_answer_is_thought_over_before_any_retry() {
    let even = |n: &u32| if n.is_multiple_of(2) { Ruling::Accept } else { Ruling::Reject("odd".into()) };
    let request = ask(&TestModel::scripted(&hesitant(0.99)));
    let answer = request.clone().rule("even", even).run().unwrap();
    assert_eq!((answer.content.as_str(), attempts(&answer)), ("8", vec!["rule think".into()]));

    let never = request.rule("never", |_: &u32| Ruling::Reject("no".into())).retries(1).run().unwrap();
    assert_eq!(attempts(&never), ["rule think", "rule retry", "rule stop"]);
    assert_eq!(never.thinking, "Hmm");
}

#[test]
fn a_call_for_a_person_takes_no_thought() {
    let mut options = qwen_run::Options::default();
    options.think = Think::WhenUnsure;
    options.rules.push(Rule::text("large", |_| Ruling::Review("large".into())));
    let answer =
        TestModel::scripted(&hesitant(0.99)).engine().ask("?").options(options).temperature(0.0).run().unwrap();
    assert_eq!((answer.content.as_str(), attempts(&answer)), ("7", vec!["rule review".into()]));
}

#[test]
fn a_usable_answer_is_kept_if_thinking_gives_none() {
    let odd = |n: &u32| if n.is_multiple_of(2) { Ruling::Reject("even".into()) } else { Ruling::Accept };
    let answer = ask(&TestModel::scripted(&hesitant(0.6))).think_below(0.7).rule("odd", odd).run().unwrap();
    assert_eq!((answer.content.as_str(), answer.usable), ("7", true));
    assert!(answer.warnings.iter().any(|warning| warning.contains("doubtful answer was kept")), "{answer:?}");
}

#[test]
fn settings_that_cannot_work_are_named() {
    let model = TestModel::scripted(&hesitant(0.6));
    assert!(matches!(ask(&model).think_below(1.5).run(), Err(Error::Options(_))));
    let unchecked = model.engine().ask("?").think(Think::WhenUnsure).run().unwrap();
    assert!(unchecked.warnings.iter().any(|warning| warning.contains("will not think")), "{unchecked:?}");
    let plain = TestModel::scripted(&Script::new().template(TemplateKind::NeverThinks));
    assert!(ask(&plain).run().unwrap_err().to_string().contains("cannot think"));
}

#[test]
fn the_command_says_why_it_thinks() {
    let args = ["?", "--regex", "[0-9]", "--think", "when-unsure", "--think-below", "0.7", "--temperature", "0"];
    let ran = TestModel::scripted(&hesitant(0.6)).run(&args);
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "8\n"));
    assert!(ran.stderr.contains("thinking it over: the probability among the allowed values is below 0.7"), "{ran:?}");
}
