//! Input files as Windows and spreadsheets save them.

use qwen_run::{Message, Role};
use serde_json::json;

use crate::common::{TestModel, flag_and_count};
use crate::responder;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn as_saved(text: &str) -> [Vec<u8>; 4] {
    let crlf = text.replace('\n', "\r\n");
    [text.into(), format!("\u{feff}{crlf}").into(), utf16(&crlf), format!("\n{}", text.trim_end()).into()]
}

/// The id, the answer and the digest of the prompt for each record.
fn results(model: &TestModel, name: &str, bytes: &[u8], args: &[&str]) -> String {
    model.write(name, bytes);
    model.write("out", "");
    let ran = model.batch(name, "out", &[&["--template", "({text})"], args].concat());
    assert_eq!(ran.code, 0, "{}: {ran:?}", bytes.escape_ascii());
    format!("{:?}", ["/id", "/content", "/batch/input"].map(|pointer| model.column("out", pointer)))
}

#[test]
fn tables_and_json_lines_give_the_same_results_however_they_are_saved() {
    let model = responder(&[("(森, \"傘\"\n3,960)", "first"), ("(b;c)", "second")]);
    let jsonl = "{\"id\": \"007\", \"text\": \"森, \\\"傘\\\"\\n3,960\"}\n\n{\"id\": \"x\", \"text\": \"b;c\"}\n";
    let clean = results(&model, "in.jsonl", jsonl.as_bytes(), &[]);
    assert!(["007", "first", "second"].iter().all(|part| clean.contains(part)), "{clean}");

    let cell = "\"森, \"\"傘\"\"\n3,960\"";
    let tables = [
        format!("sep=;\nText;ID\n{cell};007\n\"b;c\";x\n"),
        format!("Orders,,\n,,\n id , TEXT ,\n007,{cell},\n,,\nx, b;c ,\n,,\n"),
        format!("\"id\"\t\"a, b\"\t\"text\"\r007\t\t{cell}\rx\t\tb;c\r"),
    ];
    let tables = as_saved(&format!("id,text\n007,{cell}\nx,b;c\n")).into_iter().chain(tables.map(Vec::from));
    for (name, bytes) in tables.map(|bytes| ("IN.CSV", bytes)).chain(as_saved(jsonl).map(|bytes| ("in", bytes))) {
        assert_eq!(results(&model, name, &bytes, &[]), clean, "{}", bytes.escape_ascii());
    }
}

#[test]
fn lines_and_a_single_column_keep_their_commas() {
    let model = responder(&[("(a, \"b)", "first"), ("(c)", "second")]);
    let clean = results(&model, "in.csv", b"text\na, \"b\nc\n", &[]);
    assert!(clean.contains("first") && clean.contains("second"), "{clean}");
    for bytes in as_saved("a, \"b\n\nc\n") {
        assert_eq!(results(&model, "in.txt", &bytes, &[]), clean);
    }
}

#[test]
fn a_record_is_never_taken_for_the_header() {
    let model = responder(&[("", "a")]);
    model.write("in.csv", "id;text\n1;first\n2;we sell audio, text, video\n3;\"two\nlines\n\" \n");
    assert_eq!(model.batch("in.csv", "out", &["--template", "{text}"]).code, 0);
    assert_eq!(model.column("out", "/id"), ["1", "2", "3"]);
}

#[test]
fn a_record_with_nothing_in_its_fields_is_an_error() {
    let model = responder(&[("", "a")]);
    model.write("in.csv", "id,title,text\n1,,\n2,,b\n");
    assert_eq!(model.batch("in.csv", "out", &["--template", "Extract from: {title} {text}"]).code, 3);
    assert_eq!(model.column("out", "/usable"), [false, true]);
}

#[test]
fn a_schema_is_the_same_however_it_is_saved() {
    let model = responder(&[("", r#"{"ok":true,"count":7}"#)]);
    model.write("in.txt", "?");
    for schema in as_saved(&format!("{:#}\n", flag_and_count())) {
        model.write("schema.json", schema);
        // The later runs resume the first, which they would refuse to do with another schema.
        assert_eq!(model.batch("in.txt", "out", &["--schema", "schema.json"]).code, 0);
    }
    assert_eq!(model.column("out", "/status"), ["valid"]);
}

#[test]
fn a_row_that_does_not_fit_its_header_is_an_error() {
    let model = responder(&[("", "a")]);
    model.write("in.csv", b"id,prompt\n1,a, b\n2\n3,\n4,\x90\x58\n5,fine\n");
    assert_eq!(model.batch("in.csv", "out", &[]).code, 3);
    let errors = model.column("out", "/error");
    for (error, cause) in errors.iter().zip(["more cells", "no \\\"prompt", "empty", "UTF-8", "null"]) {
        assert!(error.to_string().contains(cause), "{errors:?}");
    }
    assert_eq!(errors.len(), 5);
}

#[test]
fn a_file_that_cannot_be_split_into_records_is_refused_before_any_work() {
    let model = responder(&[("", "a")]);
    let endless = vec![b'x'; 33 << 20];
    let cases: [(&str, &[u8], &str); 9] = [
        ("a.csv", b"id,body\n1,a\n", "id,body"),
        ("b.csv", b"\x90\x58,id\n", "UTF-8"),
        ("c.csv", b"id,note\n1,a\n2,\"b\n3,c\n", "record 2 of c.csv opens a quote"),
        ("c.csv", b"id,note\n1,\"a\n2,\"b\n3,c\n", "record 1 of c.csv opens a quote"),
        ("c.csv", b"id,note\r\n1,a\r\n2,\"b\r\n3,\"c\"\r\n", "record 2 of c.csv opens a quote"),
        ("d.json", b"[\n{\"note\": \"a\"},\n{\"no", "d.json"),
        ("e.xlsx", b"PK", "damaged"),
        ("f.txt", b"a", "{text}"),
        ("g.jsonl", &endless, "32 MiB"),
    ];
    for (name, bytes, cause) in cases {
        model.write(name, bytes);
        let ran = model.batch(name, "out", &["--template", "{note}"]);
        assert!(ran.code == 2 && ran.stderr.contains(cause) && ran.stderr.lines().count() == 1, "{ran:?}");
    }
    assert!(!model.folder.path().join("out").exists());
}

#[test]
fn arrays_and_legacy_encodings_give_the_results_of_json_lines() {
    let model = responder(&[("(傘)", "first"), ("(b)", "second")]);
    let clean =
        results(&model, "in.jsonl", "{\"id\":\"01\",\"text\":\"傘\"}\n{\"id\":\"x\",\"text\":\"b\"}".as_bytes(), &[]);
    for bytes in
        as_saved("[\n  {\n    \"id\": \"01\",\n    \"text\": \"傘\"\n  },\n  {\"id\": \"x\", \"text\": \"b\"}\n]\n")
    {
        assert_eq!([results(&model, "in.json", &bytes, &[]), results(&model, "export.txt", &bytes, &[])], [&*clean; 2]);
    }
    for (encoding, umbrella) in [("cp932", b"\x8e\x50"), ("GBK", b"\x82\xe3"), ("euc_jp", b"\xbb\xb1")] {
        let bytes = [b"id,text\r\n01,", &umbrella[..], b"\r\nx,b\r\n"].concat();
        assert_eq!(results(&model, "in.csv", &bytes, &["--encoding", encoding]), clean);
        let ran = model.batch("in.csv", "other", &["--template", "{text}"]);
        let said = ran.stderr + &std::fs::read_to_string(model.folder.path().join("other")).unwrap_or_default();
        assert!(ran.code != 0 && said.contains("--encoding"), "{said}");
    }
}

#[test]
fn half_a_surrogate_pair_is_a_replacement_character() {
    let model = responder(&[("(good \u{fffd})", "mended"), ("", "other")]);
    assert!(results(&model, "in.jsonl", br#"{"text":"good \ud83d"}"#, &[]).contains("mended"));
}

#[test]
fn requests_in_openais_format_keep_their_ids_and_formats() {
    let model = responder(&[("pens", r#"{"ok":true,"count":2}"#), ("", "free")]);
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": flag_and_count()}});
    let request = |id, text, name: &str, value| {
        let body = json!({"model": "any", "messages": [{"role": "user", "content": text}], name: value});
        format!("{}\n", json!({"custom_id": id, "method": "POST", "url": "/v1/chat/completions", "body": body}))
    };
    let requests = [
        request("a1", "Two pens", "response_format", format),
        request("a2", "A lamp", "max_completion_tokens", json!(9)),
        request("a3", "A lamp", "audio", json!({"voice": "ash"})),
        request("a4", "A lamp", "max_tokens", json!(0)),
        request("a5", "A lamp", "top_k", json!(-1)),
        request("a6", "A lamp", "reasoning_effort", json!("none")),
        request("a7", "A lamp", "reasoning_effort", json!("high")),
        request("a8", "A lamp", "temprature", json!(1)),
    ];
    model.write("in.jsonl", requests.concat());
    assert_eq!(model.batch("in.jsonl", "out", &[]).code, 3);
    assert_eq!(model.column("out", "/id")[..3], ["a1", "a2", "a3"]);
    assert_eq!(model.column("out", "/value/count")[0], 2);
    assert_eq!(model.column("out", "/content")[1], "free");
    assert_eq!(model.column("out", "/content")[3..6], ["free"; 3]);
    for (index, cause) in [(2, "audio"), (6, "cannot think"), (7, "temprature")] {
        assert!(model.column("out", "/error")[index].to_string().contains(cause), "{cause}");
    }
}

#[test]
fn messages_are_read_as_the_server_reads_them_and_keep_their_digests() {
    let model = responder(&[("", "a")]);
    let (system, empty) = (json!({"role": "system", "content": "s"}), json!({"role": "assistant", "content": ""}));
    let parts = json!({"role": "user", "content": [{"type": "text", "text": "森"}, {"text": "b"}], "name": "n"});
    let body = json!({"model": "m", "seed": 1, "messages": [{"role": "developer", "content": "s"}, empty, empty, parts], "n": null, "top_p": 0.5});
    let records = [
        json!({"id": "a", "messages": [system, {"content": "森", "role": "user"}, {"role": "tool", "content": "t"}]}),
        json!({"custom_id": "b", "body": body}),
        json!({"id": "a", "messages": [{"role": "developer", "content": "s"}, {"content": "森", "role": "user"}, {"role": "tool", "content": "t"}]}),
        json!({"messages": [{"role": "user", "contents": "?"}]}),
    ];
    model.write("in.jsonl", records.map(|record| format!("{record}\n")).concat());
    model.exits(3, "batch in.jsonl -o out");
    // As journals of the first format have them.
    assert_eq!(model.column("out", "/batch/input")[..3], ["83c90370fe7b3d7f", "976699772d98062c", "83c90370fe7b3d7f"]);
    assert!(model.column("out", "/error")[3].to_string().contains("messages[0].contents"));
}

#[test]
fn a_mistake_that_would_fail_every_record_writes_no_line() {
    let model = responder(&[("", "a")]);
    let input = "{\"text\": \"a\"}\n{\"text\": \"b\"}\n";
    model.write("in.jsonl", input);
    model.write("docs/a.txt", "a");
    let long = format!("{} {{text}}", "1".repeat(200));
    for (input, args, cause) in [
        ("in.jsonl", &["--template", "{txt}"][..], "\"text\""),
        ("in.jsonl", &[], "--template"),
        ("in.jsonl", &["--template", "{text}", "--id-field", "key"], "\"key\""),
        ("in.jsonl", &["--template", "{text}", "--keep", "text,shop"], "\"shop\""),
        ("in.jsonl", &["--template", "{text}", "--table", "out.xls"], ".xlsx"),
        ("in.jsonl", &["--template", "{text}", "--encoding", "klingon"], "cp932"),
        ("in.jsonl", &["--template", &long, "--ctx", "100"], "context"),
        ("docs", &["--template", "{body}"], "{text}"),
    ] {
        let ran = model.batch(input, "out", args);
        let size = model.folder.path().join("out").metadata().map_or(0, |it| it.len());
        assert!(ran.code == 2 && ran.stderr.contains(cause) && size == 0, "{args:?} {ran:?}");
    }
    assert_eq!(model.run_with_input(&["batch", "-", "-o", "out", "--template", "{txt}"], input.as_bytes()).code, 2);
    assert_eq!(model.batch("in.jsonl", "out", &["--template", "{text}"]).code, 0);
}

#[test]
fn a_template_file_and_examples_make_the_prompt() {
    let model = responder(&[("", "a")]);
    model.write("in.txt", "x");
    model.write("prompt.txt", "\u{feff}Sort\r\n{text}\r\n");
    model.write("examples.csv", "text,answer\nfirst,a\nsecond,b\n");
    let args = ["--choice", "a,b", "--template", "Sort\n{text}"];
    assert_eq!(model.batch("in.txt", "out", &args).code, 0);
    assert_eq!(model.batch("in.txt", "out", &["--choice", "a,b", "--template-file", "prompt.txt"]).code, 0);

    let with_examples = [&args[..], &["--examples", "examples.csv"]].concat();
    assert_eq!(model.batch("in.txt", "shown", &with_examples).code, 0);
    let turns =
        [(Role::User, "Sort\nfirst"), (Role::Assistant, "a"), (Role::User, "Sort\nsecond"), (Role::Assistant, "b")];
    let turns = turns.into_iter().chain([(Role::User, "Sort\nx")]).map(|(role, text)| Message::new(role, text));
    assert_eq!(model.column("shown", "/usage/prompt_tokens"), [model.engine().chat(turns).render().unwrap().tokens]);

    model.write("examples.csv", "text,answer\nfirst,c\n");
    let ran = model.batch("in.txt", "other", &with_examples);
    assert!(ran.code == 2 && ran.stderr.contains("example 1"), "{ran:?}");
}

#[test]
fn objects_may_follow_each_other_as_jq_prints_them() {
    let model = responder(&[("(a)", "first"), ("(b)", "second")]);
    let (a, b) = (json!({"id": "01", "text": "a"}), json!({"id": "x", "text": "b"}));
    let clean = results(&model, "in.jsonl", format!("{a}\n{b}").as_bytes(), &[]);
    for bytes in as_saved(&format!("{a:#}\n{b:#}\n")).into_iter().chain([format!("{a}{b}").into()]) {
        for name in ["in.json", "in.jsonl", "in"] {
            assert_eq!(results(&model, name, &bytes, &[]), clean);
        }
    }
    model.write("in.json", format!("{a:#}\n{{\n  \"id\""));
    model.refuses("batch in.json -o cut --template {text}", "item 2 of in.json");
}

#[test]
fn a_field_may_be_inside_another() {
    let model = responder(&[("森/1.50/own", "right"), ("", "wrong")]);
    let record =
        r#"{"custom_id": "q1", "body": {"Input": "森", "items": [{"n": 1.50}], "x": "inner"}, "body.x": "own"}"#;
    model.write("in.jsonl", record);
    model.exits(0, "batch in.jsonl -o out --template {body.input}/{body.items.0.n}/{body.x} --keep body.input");
    let line = &model.column("out", "")[0];
    assert_eq!([&line["id"], &line["content"], &line["batch"]["kept"]["body.input"]], ["q1", "right", "森"]);
    model.refuses("batch in.jsonl -o other --template {body.text}", "\"body.text\"");
}

#[test]
fn rows_that_are_no_records_are_named() {
    let model = responder(&[("", "a")]);
    let rows = "r8,\"big,1\nr9,plain,2\nr10,12 inch\",3\nr11,\"Hi, all\nBest\",4\nr12,Total,5\n,Total:,\"¥1,200\"\n合　計,,15\n";
    model.write("in.csv", format!("id,text,yen\n{rows}"));
    let ran = model.exits(3, "batch in.csv -o out --template {text}");
    assert!(ran.stderr.contains("record 1: two stray quotes seem to join 3 rows"), "{ran:?}");
    let errors = model.column("out", "/error");
    let causes = ["stray quotes", "null", "null", "totals", "totals"];
    assert!(
        errors.len() == 5 && errors.iter().zip(causes).all(|(it, cause)| it.to_string().contains(cause)),
        "{errors:?}"
    );

    // Without ids, the lines may as well be one text.
    model.write("in.csv", "name,text\nAnn,\"big\nBo,12 inch\"\n");
    assert!(model.exits(3, "batch in.csv -o unsure --template {text}").stderr.contains("stray quotes"));
}

#[test]
fn a_kept_field_that_is_nested_very_deeply_stops_nothing() {
    let model = responder(&[("", "a")]);
    let deep = "[".repeat(127) + &"]".repeat(127);
    model.write("in.jsonl", format!("{{\"prompt\": \"?\", \"deep\": {deep}}}"));
    model.exits(0, "batch in.jsonl -o out --keep deep");
    assert_eq!(model.column("out", "/batch/kept/deep"), [deep]);
}
