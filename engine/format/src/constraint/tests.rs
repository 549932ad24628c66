//! The token-level behaviour of constraints, on a small vocabulary whose tokens cross JSON's boundaries.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Constraint, Grammars};
use crate::call::CallSyntax;
use crate::constraint::Token;
use crate::format::{Format, Violation};
use crate::order::KeyOrder;
use crate::schema::{Schema, filled_fields};

const WORDS: &str = "{\"~\":~\":\"~\",~\",\"~\"}~\"]~ \"~\"a~\"a\":~,\"~a\"~\"\"~\"\":~\n  ~  ~\n\t~},~],~[{~{}~[]~}}~]}~name~\
    note~total~null~true~false~ true~ null~yes~ab~abc~aaaa~12~00~0.~.5~e-~日本~é~😀~\\n~\\\"~\\u~\\\\~d83e~-0~::~\
    >\n~>\n\n~a>\n~\n</~</parameter>~</parameter>a~\n</parameter>\n<parameter=a>\n~parameter=~=a~\
    a very long token of more than thirty-two characters";
/// Stands for an added token: it has a logit, but no text.
const ADDED: Token = 256;

pub(crate) static VOCABULARY: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let bytes = (0..=u8::MAX).map(|byte| vec![byte]);
    bytes.chain([vec![], vec![0xE6, 0x97]]).chain(WORDS.split('~').map(Vec::from)).collect()
});

pub(crate) static GRAMMARS: LazyLock<Grammars> =
    LazyLock::new(|| Grammars::new(VOCABULARY.clone(), Box::new(encode)).unwrap());

fn encode(mut bytes: &[u8]) -> Vec<Token> {
    let mut tokens = Vec::new();
    while !bytes.is_empty() {
        let fitting = (0..).zip(VOCABULARY.iter()).filter(|(_, word)| bytes.starts_with(word));
        let (token, word) = fitting.max_by_key(|(_, word)| word.len()).unwrap();
        tokens.push(token);
        bytes = &bytes[word.len()..];
    }
    tokens
}

pub(crate) fn decode(tokens: &[Token]) -> Vec<u8> {
    tokens.iter().flat_map(|&token| VOCABULARY[token as usize].clone()).collect()
}

pub(crate) fn all_tokens() -> impl Iterator<Item = Token> {
    0..VOCABULARY.len() as u32
}

pub(crate) fn allowed(constraint: &mut Constraint) -> Result<Vec<Token>, super::FormatError> {
    let mut mask = vec![u32::MAX; VOCABULARY.len().div_ceil(32)];
    constraint.mask(&mut mask)?;
    Ok((0..32 * mask.len() as u32).filter(|&bit| mask[bit as usize / 32] & 1 << (bit % 32) != 0).collect())
}

pub(crate) fn after(format: &Format, text: impl AsRef<[u8]>) -> Constraint {
    let mut constraint = GRAMMARS.start(format).unwrap();
    encode(text.as_ref()).into_iter().for_each(|token| constraint.push(token).unwrap());
    constraint
}

fn of(schema: Value) -> Format {
    Schema::new(schema).unwrap().into()
}

fn receipt() -> Format {
    of(json!({
        "type": "object",
        "properties": {
            "name": { "type": "string" },
            "total": { "type": "integer" },
            "note": { "type": ["string", "null"] },
        },
        "required": ["name", "total", "note"],
        "additionalProperties": false,
    }))
}

pub(crate) fn closed(format: &Format, text: impl AsRef<[u8]>) -> String {
    let completion = after(format, &text).close().unwrap();
    String::from_utf8([text.as_ref(), &completion].concat()).unwrap()
}

#[test]
fn forces_canonical_tokens_short_of_those_that_could_grow() {
    let mut constraint = after(&receipt(), "{\"");
    // The closing quote is certain too, but belongs to a token such as `":`.
    assert_eq!(constraint.forced(), encode(b"name"));
    assert_eq!(allowed(&mut constraint).unwrap(), encode(b"name"));
    assert!(!constraint.allows(b'n'.into()));
}

#[test]
fn forces_nothing_where_the_answer_may_stop() {
    let format = Format::choice(["yes", "yes!"]).unwrap();
    let mut constraint = after(&format, "yes");
    assert!(constraint.is_complete() && !constraint.is_finished() && constraint.forced().is_empty());
    constraint.push(b'!'.into()).unwrap();
    assert!(constraint.is_finished() && allowed(&mut constraint).unwrap().is_empty());
    constraint.rollback(2).unwrap();
    assert_eq!(decode(&constraint.forced()), b"yes");
    assert!(constraint.rollback(1).is_err());
}

#[test]
fn a_refused_token_changes_nothing() {
    let mut constraint = after(&receipt(), "{\"name\":\"");
    let before = allowed(&mut constraint).unwrap();
    for token in [ADDED, b'\n'.into(), u32::MAX] {
        assert!(!constraint.allows(token) && constraint.push(token).is_err());
    }
    assert_eq!(allowed(&mut constraint).unwrap(), before);
}

#[test]
fn guesses_up_to_the_next_value_in_the_answer_s_spacing() {
    for (text, guess) in [
        ("", "{\"name\": \""),
        ("{\"name\":\"Mori\"", ",\"total\":"),
        ("{\"name\": \"Mori\"", ", \"total\": "),
        ("{\n    \"name\": \"Mori\",", "\n    \"total\": "),
        ("{\n  \"name\": \"a, b\",\n  \"total\": 12", ",\n  \"note\":"),
        ("{\n  \"name\": \"\",\n  \"total\": 1,\n  \"note\": n", "ull\n}"),
        ("{\"name\": \"Mo", ""),
    ] {
        let mut constraint = after(&receipt(), text);
        let before = allowed(&mut constraint).unwrap();
        assert_eq!(String::from_utf8(decode(&constraint.likely(text.as_bytes()))).unwrap(), guess);
        assert_eq!(allowed(&mut constraint).unwrap(), before);
    }
}

#[test]
fn closes_from_inside_characters_and_escapes() {
    let ending = "\",\"total\":0,\"note\":null}";
    assert_eq!(closed(&receipt(), "{\"name\":\"Mo"), format!("{{\"name\":\"Mo{ending}"));
    for cut in [&b"\xE6\x97"[..], b"\\", b"\\u00", b"\\ud83e"] {
        let answer = closed(&receipt(), [b"{\"name\":\"", cut].concat());
        assert!(answer.ends_with(ending) && receipt().validate(&answer).is_ok(), "{answer}");
    }
}

#[test]
fn closes_recursion_by_its_shortest_way_out() {
    let branch = json!({ "type": "object", "properties": { "a": { "$ref": "#" } }, "required": ["a"] });
    let format = of(json!({ "anyOf": [branch, { "const": "a leaf" }] }));
    assert_eq!(closed(&format, "{\"a\":{"), r#"{"a":{"a":"a leaf"}}"#);
}

#[test]
fn closes_with_keys_that_are_not_taken() {
    let format = of(json!({ "type": "object", "minProperties": 3 }));
    assert_eq!(closed(&format, "{\"\":1,\""), r#"{"":1,"0":null,"1":null}"#);
}

#[test]
fn closes_patterns_grammars_and_refusals() {
    assert_eq!(closed(&Format::regex(r"\d{3}-.*end").unwrap(), "12"), "120-end");
    let nested = Format::grammar("start: \"(\" start \")\" | WORD\nWORD: /[a-z]+/").unwrap();
    assert_eq!(closed(&nested, "((ab"), "((ab))");
    let format = receipt().or_refusal().unwrap();
    assert!(format.refusal(&closed(&format, "REF")).is_some());
}

#[test]
fn names_the_fields_that_closing_filled() {
    let filled = |written: &str, rest: &str| filled_fields(&format!("{written}{rest}"), written.len());
    assert_eq!(filled(r#"{"a":1,"b/c":[true,"x"#, r#""],"d":{},"e":null}"#), ["/b~1c/1", "/b~1c", "/d", "/e"]);
    assert_eq!(filled(r#"{"a":{"b":12"#, "}}"), ["/a/b"]);
    assert_eq!(filled(r#"{"a":true"#, "}"), [""; 0]);
    assert_eq!(filled("nu", "ll"), [""]);
}

#[test]
fn no_key_comes_twice_or_leads_to_a_dead_end() {
    assert!(!Format::json().can_produce(r#"{"a":1,"b":{"a":2},"a":3}"#));
    assert!(Format::json().can_produce(r#"{"a":1,"b":{"a":2},"ab":3}"#));
    let format = of(json!({ "type": "object", "propertyNames": { "pattern": "^(abc|x[yz])$" } }));
    assert_eq!(decode(&allowed(&mut after(&format, "{\"abc\":1,\"")).unwrap()), b"x");
    assert!(!after(&format, r#"{"abc":1,"xy":2,"xz":3"#).allows(b','.into()));
}

#[test]
fn a_refusal_is_one_bounded_line_and_never_ambiguous() {
    let format = receipt().or_refusal().unwrap();
    assert!(format.can_produce("REFUSED: 金額がない") && format.can_produce(r#"{"name":"","total":1,"note":null}"#));
    assert!(!format.can_produce("REFUSED: a\nb") && !format.can_produce(&format!("REFUSED: {}", "a".repeat(201))));
    assert_eq!((format.refusal("REFUSED: no"), receipt().refusal("REFUSED: no")), (Some("no"), None));
    assert!(Format::regex(".*").unwrap().or_refusal().is_err());
    assert!(Format::choice(["RED", "REFUSED"]).unwrap().or_refusal().unwrap().can_produce("REFUSED"));
    assert!(Format::grammar("start: \"a\"+").unwrap().or_refusal().unwrap().can_produce("REFUSED: no"));
}

#[test]
fn each_tool_has_its_own_arguments() {
    let taking = |kind| Schema::new(json!({ "type": "object", "properties": { "x": { "type": kind } } })).unwrap();
    let format =
        Format::tool_call(CallSyntax::Json, &[("add", taking("integer")), ("add_note", taking("string"))]).unwrap();
    let call = |name, x| format!("\n{{\"name\": \"{name}\", \"arguments\": {{\"x\": {x}}}}}\n");
    for good in [call("add", "1"), call("add_note", "\"a\"")] {
        assert!(format.can_produce(&good) && format.validate(&good).is_ok());
    }
    for bad in [call("add", "\"a\""), call("add_note", "1"), call("sub", "1")] {
        assert!(!format.can_produce(&bad) && matches!(format.validate(&bad), Err(Violation::Schema(_))));
    }
    let reordered =
        Format::tool_call(CallSyntax::Json, &[("add", taking("integer").in_key_order(KeyOrder::Any).unwrap())])
            .unwrap();
    assert!(after(&reordered, "\n{\"name\": \"add\"").allows(b','.into()));
    assert_eq!(closed(&format, "\n{\"name\": \"add_"), "\n{\"name\": \"add_note\", \"arguments\": {}}\n");
    assert!(Format::tool_call(CallSyntax::Json, &[("add", taking("integer")), ("add", taking("string"))]).is_err());
}

#[test]
fn text_formats_match_whole_answers() {
    let format = Format::regex(r"\d{2}|no").unwrap();
    assert!(format.validate("42").is_ok() && format.validate("no").is_ok());
    assert!(["４２", "423", "42no", ""].iter().all(|text| matches!(format.validate(text), Err(Violation::Parse(_)))));
    assert!(matches!(Format::json().validate("[]"), Err(Violation::Schema(_))));
}

#[test]
fn bad_formats_are_refused_in_one_line() {
    let grammars = ["", "start: missing", "start: <|im_end|>", "start: <[5]>", "start: a\na[stop=\"x\"]: /.*/"];
    let nested = format!("start: {}\"a\"{}", "(".repeat(100_000), ")".repeat(100_000));
    let grammars = grammars.into_iter().chain([&*nested]).map(Format::grammar);
    let patterns = ["(", r"(a)\1", r"\bword", "a^b"].map(Format::regex);
    for format in grammars.chain(patterns).chain([Format::choice([""; 0]), Format::choice(["a", ""])]) {
        let message = format.unwrap_err().to_string();
        assert!(!message.contains('\n') && message.len() < 1_000, "{message}");
    }
}

#[test]
fn a_grammar_with_a_dead_end_is_refused() {
    const EMPTY: &str = "A: /[a-z]+/ & /[0-9]+/";
    for rules in [
        "start: \"ok \" A",
        "start: \"yes\" | /x{500}/ tail\ntail: A | \"-\" A",
        "start: \"yes\" | \"no\" more\nmore: \"!\" more",
        "start: \"ok\" bits::0x0\nbits::_: \"!\" %if bit_set(3)",
    ] {
        let error = Format::grammar(&format!("{rules}\n{EMPTY}")).unwrap_err();
        assert!(error.reason().contains("dead end"), "{rules}: {error}");
    }
    // No answer can enter this alternative.
    assert!(Format::grammar(&format!("start: \"yes\" | A \"!\"\n{EMPTY}")).unwrap().can_produce("yes"));
    let json = Format::grammar("start: \"=\" %json {\"type\": \"object\"}").unwrap();
    assert!(json.can_produce("={\"a\":[1]}"));
}

#[test]
fn a_pattern_too_costly_for_a_mask_is_refused() {
    let words = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel"];
    let pattern =
        |count: usize| words[..count].iter().map(|word| format!("(?=.*{word})")).collect::<String>() + ".{0,300}";
    let terminal = words.map(|word| format!("/.*{word}.*/")).join(" & ");
    for format in [
        Format::regex(&pattern(8)),
        Format::regex(r"(?=.{400,2000}$)(\w+\s?){1,500}"),
        Format::grammar(&format!("start: \"text: \" A\nA: {terminal} & /.{{0,300}}/")),
    ] {
        assert!(format.unwrap_err().reason().contains("too complex"));
    }
    assert!(Format::regex(&pattern(2)).unwrap().can_produce("bravo, alpha"));
    assert!(Format::regex(r"[^\n]{1,20000}").unwrap().can_produce("a"));
}
