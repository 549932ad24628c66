//! The model thinks freely, then its answer is held to the format.

use qwen_run::{Error, Finish, Format, Message, Role, Status, Think};
use qwen_run_models::synthetic::{Script, TemplateKind};
use serde_json::Value;

use crate::common::{TestModel, flag_and_count, schema};

const THOUGHT: &str = "Okay [ maybe𩸽?";

#[test]
fn every_scripted_model_answers_within_the_schema() {
    let scripts = [Script::thinker, Script::always_thinker, Script::endless_thinker, Script::quitter, Script::spacer];
    for script in scripts {
        let engine = TestModel::scripted(&script()).engine();
        for think in [Think::Auto, Think::On, Think::Off] {
            let request = engine.ask("?").format(schema(flag_and_count())).temperature(0.0).max_tokens(200);
            let answer = request.think(think).run().unwrap();
            assert_eq!((answer.status, answer.finish), (Some(Status::Valid), Finish::Stop), "{answer:?}");
            let value: Value = serde_json::from_str(&answer.content).unwrap();
            assert!(value["ok"].is_boolean() && value["count"].is_number(), "{value}");
            assert_eq!(answer.thinking.starts_with("Okay"), think != Think::Off, "{answer:?}");
            assert!(answer.usage.thinking_tokens <= 100);
        }
    }
}

#[test]
fn thinking_is_kept_out_of_free_content() {
    for script in [Script::thinker(), Script::always_thinker()] {
        let engine = TestModel::scripted(&script).engine();
        let answer = engine.ask("?").temperature(0.0).run().unwrap();
        assert_eq!((answer.thinking.as_str(), answer.content.as_str()), (THOUGHT, "```json"));
        assert_eq!((answer.usage.thinking_tokens, answer.usage.answer_tokens, answer.status), (8, 2, None));
    }
    let relapsing = Script::thinker().after("```", [("<think>", 0.6), ("</think>", 0.3), ("json", 0.1)]);
    assert_eq!(TestModel::scripted(&relapsing).engine().ask("?").temperature(0.0).run().unwrap().content, "```json");
}

#[test]
fn a_budget_closes_the_thought() {
    let engine = TestModel::scripted(&Script::endless_thinker().context(300)).engine();
    let request = engine.ask("?").temperature(0.0);
    let answer = request.clone().think_budget(3).run().unwrap();
    assert_eq!((answer.thinking.as_str(), answer.content.as_str()), ("Okay hmm hmm", "```json"));
    assert_eq!(request.clone().think_budget(0).run().unwrap().thinking, "");
    assert_eq!(request.clone().max_tokens(21).run().unwrap().usage.thinking_tokens, 10);
    // With no limit but the context, there is still room to answer.
    assert_eq!(request.run().unwrap().content, "```json");
}

#[test]
fn an_end_of_turn_in_mid_thought_goes_on_to_the_answer() {
    let answer = TestModel::scripted(&Script::quitter()).engine().ask("?").temperature(0.0).run().unwrap();
    assert_eq!((answer.thinking.as_str(), answer.content.as_str(), answer.finish), ("Okay", "```json", Finish::Stop));
}

#[test]
fn the_first_phase_comes_from_the_prompt() {
    let always = TestModel::scripted(&Script::always_thinker()).engine();
    let hybrid = TestModel::scripted(&Script::thinker()).engine();
    let closed = always.ask("?").think(Think::Off).render().unwrap();
    assert!(closed.text.ends_with("assistant\n<think>\n\n</think>\n\n"), "{closed:?}");
    assert_eq!(closed, hybrid.ask("?").think(Think::Off).render().unwrap());

    let thinking = |request: qwen_run::Request| request.temperature(0.0).run().unwrap().thinking;
    assert_eq!(thinking(hybrid.raw("<think>Okay [")), "maybe𩸽?");
    assert_eq!(thinking(hybrid.raw("<think></think>\n")), "");
    // Tags in a user's text are only text.
    assert_eq!(thinking(hybrid.ask("<think></think>")), THOUGHT);
}

#[test]
fn a_hybrid_model_may_answer_at_once_unless_told_to_think() {
    let hasty = Script::thinker().after("\n", [("yes", 0.9), ("<think>", 0.1)]);
    let engine = TestModel::scripted(&hasty).engine();
    let request = engine.ask("?").format(Format::choice(["yes", "no"]).unwrap()).temperature(0.0);
    let answer = request.run().unwrap();
    assert_eq!((answer.thinking.as_str(), answer.content.as_str()), ("", "yes"));
    assert_eq!(request.think(Think::On).run().unwrap().thinking, THOUGHT);
}

#[test]
fn an_earlier_thought_leaves_the_prompt_even_if_it_was_stored_inline() {
    let engine = TestModel::scripted(&Script::thinker()).engine();
    let prompt = |earlier: &str| {
        let turns = [(Role::User, "a"), (Role::Assistant, earlier), (Role::User, "b")];
        engine.chat(turns.map(|(role, text)| Message::new(role, text))).render().unwrap()
    };
    assert_eq!(prompt("<think>\nHm.\n</think>\n\nYes."), prompt("Yes."));
}

#[test]
fn a_model_that_cannot_think_says_so() {
    let engine = TestModel::scripted(&Script::thinker().template(TemplateKind::NeverThinks)).engine();
    assert!(matches!(engine.ask("?").think(Think::On).run(), Err(Error::Options(why)) if why.contains("cannot think")));
    assert_eq!(engine.ask("?").temperature(0.0).run().unwrap().thinking, "");
}

const CHAT_ML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
    {{ '<|im_start|>assistant\\n' }}";

#[test]
fn a_model_may_think_under_a_template_that_knows_nothing_of_it() {
    let engine = TestModel::scripted(&Script::thinker().template(TemplateKind::Custom(CHAT_ML.into()))).engine();
    for (think, thought) in [(Think::Auto, THOUGHT), (Think::On, THOUGHT), (Think::Off, "")] {
        let answer = engine.ask("?").format(schema(flag_and_count())).temperature(0.0).think(think).run().unwrap();
        assert_eq!((answer.thinking.as_str(), answer.usable), (thought, true));
    }
}

#[test]
fn the_schema_does_not_displace_a_default_system_text() {
    let template = format!("{{% if messages[0].role != 'system' %}}Always think first.{{% endif %}}{CHAT_ML}");
    let engine = TestModel::scripted(&Script::thinker().template(TemplateKind::Custom(template))).engine();
    let prompt = engine.ask("Count.").format(schema(flag_and_count())).render().unwrap().text;
    assert!(prompt.starts_with("Always think first.<|im_start|>user\nAnswer with JSON"), "{prompt}");
    assert!(prompt.contains("\n\nCount.<|im_end|>"), "{prompt}");
}
