//! Rules and retries in the library.

use std::collections::BTreeSet;

use qwen_run::{Cancel, Error, Event, Finish, Format, Options, Request, Rule, Ruling, Status, Think};
use qwen_run_models::synthetic::Script;

use crate::common::TestModel;
use crate::{attempts, responder, responder_script};

fn with_rules(request: Request, rules: impl IntoIterator<Item = Rule>) -> Request {
    let mut options = Options::default();
    options.rules.extend(rules);
    request.options(options)
}

fn always(ruling: Ruling) -> Rule {
    Rule::text("always", move |_| ruling.clone())
}

fn rejecting(request: Request) -> Request {
    with_rules(request, [always(Ruling::Reject("no".into()))])
}

#[test]
fn a_retry_is_told_the_reason_and_only_the_final_answer_is_streamed() {
    let engine = responder(&[("it must be even", "8"), ("", "7")]).engine();
    let even = |n: &u32| if n.is_multiple_of(2) { Ruling::Accept } else { Ruling::Reject("it must be even".into()) };
    let request = engine.ask("1".repeat(200)).rule("even", even).retries(3).seed(9).logprobs(0);
    let events: Vec<_> = request.stream().unwrap().map(Result::unwrap).collect();
    let [Event::Retry(retry), Event::Logprob(token), Event::Content(text), Event::Done(answer)] = &events[..] else {
        panic!("{events:?}")
    };
    assert_eq!((retry.content.as_deref(), token.token.as_str(), text.as_str()), (Some("7"), "8", "8"));
    assert_eq!((answer.status, attempts(answer)), (Some(Status::RetriedValid), vec!["rule retry".into()]));
    assert_eq!((answer.sampling.seed, answer.usage.answer_tokens), (9, 2));
    assert!(answer.usage.cached_tokens > 200, "{:?}", answer.usage);
}

#[test]
fn retries_are_bounded_and_each_draws_anew() {
    let engine = TestModel::random().engine();
    for request in [engine.ask("?"), engine.raw("?")] {
        let request = rejecting(request).think(Think::Off).format(Format::regex("[a-z]{8}").unwrap());
        let request = request.temperature(5.0).seed(1).retries(2);
        let answer = request.run().unwrap();
        assert_eq!(attempts(&answer), ["rule retry", "rule retry", "rule stop"]);
        let earlier = answer.attempts.iter().flatten().filter_map(|attempt| attempt.content.as_ref());
        assert_eq!(earlier.chain([&answer.content]).collect::<BTreeSet<_>>().len(), 3);
        assert_eq!((answer.status, request.run().unwrap().attempts), (Some(Status::Rejected), answer.attempts));
    }
    assert!(matches!(engine.ask("?").retries(101).run(), Err(Error::Options(_))));
}

#[test]
fn a_greedy_attempt_is_not_repeated() {
    let engine = responder(&[("", "7")]).engine();
    for (request, expected) in [(engine.ask("?"), &["rule retry", "rule stop"][..]), (engine.raw("#"), &["rule stop"])]
    {
        let answer = rejecting(request).temperature(0.0).retries(9).run().unwrap();
        assert_eq!(attempts(&answer), expected);
        assert!(answer.warnings[0].contains("would repeat"));
    }
}

#[test]
fn a_retry_that_the_context_cannot_hold_keeps_the_verdict() {
    let request = rejecting(responder(&[("", "7")]).engine().ask("?")).retries(1);
    let answer = request.clone().context(request.render().unwrap().tokens + 4).run().unwrap();
    assert_eq!(attempts(&answer), ["rule stop"]);
    assert!(answer.warnings[0].contains("no room"));
}

#[test]
fn a_cut_answer_is_asked_to_be_brief() {
    let engine = TestModel::scripted(&responder_script(&[("more briefly", "b"), ("", "a")]).chain(["a", "a"])).engine();
    let answer = engine.ask("?").format(Format::regex("a+|b").unwrap()).max_tokens(5).retries(1).run().unwrap();
    assert_eq!((answer.content.as_str(), attempts(&answer)), ("b", vec!["incomplete retry".into()]));
}

#[test]
fn review_is_not_retried_and_a_rejection_outranks_it() {
    let engine = TestModel::scripted(&Script::thinker()).engine();
    let review = always(Ruling::Review("look".into()));
    let held = with_rules(engine.ask("?"), [review.clone(), always(Ruling::Accept)]).retries(2).run().unwrap();
    assert_eq!((held.status, held.usable), (Some(Status::NeedsHumanReview), false));
    assert_eq!((attempts(&held), held.checks.len()), (vec!["rule review".into()], 2));
    let rejected = with_rules(engine.ask("?"), [review, always(Ruling::Reject("no".into()))]).run().unwrap();
    assert_eq!((rejected.status, rejected.fault().unwrap().reason.as_str()), (Some(Status::Rejected), "no"));
}

#[test]
fn a_rule_may_fail_or_be_cancelled() {
    let engine = responder(&[("", "7")]).engine();
    let broken = Rule::fallible("database", |_, _| Err(Error::Rule("it is down".into())));
    let error = with_rules(engine.ask("?"), [broken]).retries(2).run().unwrap_err();
    assert!(matches!(error, Error::Rule(_)) && !error.is_input());

    let impatient = Rule::fallible("slow", |_, cancel| {
        cancel.cancel();
        Ok(Ruling::Accept)
    });
    let answer = with_rules(engine.ask("?"), [impatient]).retries(2).cancel_on(&Cancel::new()).run().unwrap();
    assert_eq!((answer.finish, attempts(&answer)), (Finish::Cancelled, vec!["incomplete stop".into()]));
}
