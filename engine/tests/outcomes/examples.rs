//! The examples' own code, with models that take each branch.

#![allow(dead_code, reason = "the examples' `main` is not called")]

#[path = "../../examples/receipt.rs"]
mod receipt;
#[path = "../../examples/ticket.rs"]
mod ticket;

use qwen_run::Status;

use self::receipt::{Item, Receipt};
use crate::responder;

#[test]
fn a_receipt_becomes_a_struct() {
    let engine =
        responder(&[("", r#"{"shop":"森","items":[{"name":"傘","yen":3960}],"total":3960,"card":null}"#)]).engine();
    let expected =
        Receipt { shop: "森".into(), items: vec![Item { name: "傘".into(), yen: 3960 }], total: 3960, card: None };
    assert_eq!(receipt::read(&engine, "…").unwrap(), expected);
}

#[test]
fn a_ticket_is_sent_on_retried_or_held() {
    let model = responder(&[
        ("crash", r#"{"team":"technical","refund_yen":null}"#),
        ("twice", r#"{"team":"general","refund_yen":1200}"#),
        ("only billing gives refunds", r#"{"team":"billing","refund_yen":1200}"#),
        ("年間", r#"{"team":"billing","refund_yen":98000}"#),
    ]);
    let engine = model.engine();
    for (text, expected, status) in [
        ("crash", "send to Technical", Status::Valid),
        ("twice", "send to Billing", Status::RetriedValid),
        ("年間", "hold for the head of Billing: a refund of 98000 yen needs approval", Status::NeedsHumanReview),
    ] {
        let (action, answer) = ticket::route(&engine, text).unwrap();
        assert_eq!((action.as_str(), answer.status), (expected, Some(status)));
    }
}
