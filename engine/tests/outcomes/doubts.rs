//! A doubt reaches the exit code, the summary, the table and the review page.

use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::TestModel;
use crate::responder;

/// A mail whose body shows the picture `logo`, with one more part.
fn mail(headers: &str) -> String {
    let body = "AAAA".repeat(if headers.contains("jpeg") { 10_000 } else { 1 });
    format!(
        "From: a@example.com\nContent-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html\n\n\
         <p>Paid 7</p><img src=\"cid:logo\">\n--b\n{headers}\nContent-Transfer-Encoding: base64\n\n{body}\n--b--\n"
    )
}

#[test]
fn an_attachment_that_was_not_read_holds_the_answer_and_a_logo_does_not() {
    let model = responder(&[("", r#"{"yen":7}"#)]);
    model.write("s.json", json!({"properties": {"yen": {"type": "integer"}}}).to_string());
    for (name, headers) in [
        ("logo", "Content-Type: image/png; name=logo.png\nContent-ID: <logo>"),
        ("photo", "Content-Type: image/jpeg; name=receipt.jpg\nContent-ID: <f_1>"),
        ("sheet", "Content-Type: application/octet-stream; name=prices.ods\nContent-ID: <f_2>"),
        ("signed", "Content-Type: application/pkcs7-signature; name=smime.p7s"),
    ] {
        model.write(&format!("in/{name}.eml"), mail(headers));
    }
    let ran = model.exits(3, "batch in -o out.jsonl --schema s.json --table out.csv");
    assert!(ran.stderr.contains("2 valid, 2 needs_human_review") && ran.stderr.contains("\"unread\": 2"), "{ran:?}");
    assert_eq!(
        model.column("out.jsonl", "/doubts/0/kind"),
        [json!(null), json!("unread"), json!("unread"), json!(null)]
    );
    let table = model.read("out.csv");
    assert!(table.contains("photo.eml,7,needs_human_review,") && table.contains("receipt.jpg"), "{table}");

    model.exits(0, "batch in -o accepted.jsonl --schema s.json --table accepted.csv --accept unread");
    let table = model.read("accepted.csv");
    assert!(table.contains("photo.eml,7,valid,") && table.contains("receipt.jpg"), "{table}");
    model.exits(0, "review accepted.jsonl --doubtful -o page.html");
    assert!(model.read("page.html").contains("prices.ods") && !model.read("page.html").contains("signed.eml"));

    model.exits(0, "How? --schema s.json --source in/logo.eml");
    assert!(model.exits(3, "How? --schema s.json --source in/photo.eml").stderr.contains("needs human review"));
}

#[test]
fn an_item_that_comes_more_often_than_in_the_text_is_a_loop() {
    let model = responder(&[("", r#"[{"who":"Ann"},{"who":"Ann"}]"#)]);
    let list = json!({"type": "array", "items": {"properties": {"who": {"type": "string"}}}, "maxItems": 2});
    model.write("s.json", list.to_string());
    let doubt = &model.exits(3, "Ann --schema s.json --report").json()["doubts"][0];
    assert_eq!([&doubt["kind"], &doubt["pointer"]], ["loop", "/1"]);
    model.exits(0, "Ann,Ann --schema s.json");
}

#[test]
fn a_batch_gives_the_same_answers_when_it_is_run_again() {
    let script = Script::thinker().after("\n\n", [("heads", 0.5), ("tails", 0.5)]);
    let model = TestModel::scripted(&script);
    model.write("in.txt", "Toss a coin.\n".repeat(20));
    let answers = ["a.jsonl", "b.jsonl"].map(|journal| {
        model.exits(0, &format!("batch in.txt -o {journal}"));
        model.column(journal, "/content")
    });
    assert_eq!(answers[0], answers[1]);
    assert!(answers[0].contains(&json!("heads")) && answers[0].contains(&json!("tails")));
}

#[test]
fn a_decimal_is_a_number_in_a_table_however_the_model_wrote_it() {
    let model = responder(&[("a", r#"{"sum":"-12.50"}"#), ("b", r#"{"sum":3}"#)]);
    model.write(
        "s.json",
        json!({"properties": {"sum": {"anyOf": [{"type": "number"}, {"type": "string"}]}}}).to_string(),
    );
    model.write("in.txt", "a\nb\n");
    model.exits(0, "batch in.txt -o out.jsonl --schema s.json --table out.csv");
    // A text that begins with a minus gets an apostrophe.
    assert_eq!(Vec::from_iter(model.read("out.csv").lines().skip(1)), ["1,-12.50,valid", "2,3,valid"]);
}
