//! The string formats that JSON Schema defines.
//!
//! The mask allows each format's ordinary spellings: no leap seconds, quoted mailboxes or Punycode labels. Under `not`
//! it needs the opposite guarantee, so each format also has a rough expression that no valid string escapes.

use std::sync::OnceLock;

use jsonschema::Validator;
use llguidance::derivre::RegexAst;
use serde_json::json;

use super::string::Pattern;

pub(super) const DEFINED: [&str; 19] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "idn-email",
    "idn-hostname",
    "ipv4",
    "ipv6",
    "iri",
    "iri-reference",
    "json-pointer",
    "regex",
    "relative-json-pointer",
    "time",
    "uri",
    "uri-reference",
    "uri-template",
    "uuid",
];

const YEAR: &str = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
const MONTH_AND_DAY: &str = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
/// From 04 to 96. A leap year ends in one of these, or is one of these times a hundred.
const MULTIPLE_OF_FOUR: &str = "(0[48]|[2468][048]|[13579][26])";
const TIME: &str = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,12})?([zZ]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const UUID: &str = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
const POINTER: &str = "(/([^~/]|~[01])*)*";
const SCHEME: &str = "[a-zA-Z][a-zA-Z0-9+.-]*:";
const INTERNATIONAL: &str = r"\u{A0}-\u{D7FF}\u{F900}-\u{FDCF}\u{FDF0}-\u{FFEF}";

/// The validator's verdict, by the latest draft.
pub(super) fn accepts(format: &str, text: &str) -> bool {
    static VALIDATORS: [OnceLock<Option<Validator>>; DEFINED.len()] = [const { OnceLock::new() }; DEFINED.len()];
    let Some(index) = DEFINED.iter().position(|name| *name == format) else { return true };
    let build = || jsonschema::options().should_validate_formats(true).build(&json!({ "format": format })).ok();
    VALIDATORS[index].get_or_init(build).as_ref().is_some_and(|validator| validator.is_valid(&json!(text)))
}

/// `None` for a format that no regular expression describes well.
pub(super) fn pattern(format: &'static str) -> Option<Pattern> {
    let regex = RegexAst::Regex;
    let date = format!("({YEAR}-{MONTH_AND_DAY}|([0-9]{{2}}{MULTIPLE_OF_FOUR}|{MULTIPLE_OF_FOUR}00)-02-29)");
    let (inner, outer) = match format {
        "date" => (regex(date), "[0-9]{4}-[0-9]{2}-[0-9]{2}".into()),
        "time" => (regex(TIME.into()), "[0-9]{2}:[0-9]{2}:.+".into()),
        "date-time" => (regex(format!("{date}[tT]{TIME}")), "[0-9]{4}-[0-9]{2}-[0-9]{2}.[0-9]{2}:.+".into()),
        "duration" => (regex(duration()), "P[0-9A-Z]+".into()),
        "email" => (email(), ".+@.+".into()),
        "hostname" => (hostname(1), "[a-zA-Z0-9.-]+".into()),
        "ipv4" => (regex(ipv4()), ipv4()),
        "ipv6" => (regex(ipv6()), "[0-9a-fA-F]*:[0-9a-fA-F:.]+".into()),
        "uuid" => (regex(UUID.into()), UUID.into()),
        "uri" => (regex(uri("", false)), format!("{SCHEME}[!-~]*")),
        "iri" => (regex(uri(INTERNATIONAL, false)), format!("{SCHEME}[^ ]*")),
        "uri-reference" => (regex(uri("", true)), "[!-~]*".into()),
        "iri-reference" => (regex(uri(INTERNATIONAL, true)), "[^ ]*".into()),
        "uri-template" => (regex(uri_template()), "[^ ]*".into()),
        "json-pointer" => (regex(POINTER.into()), POINTER.into()),
        "relative-json-pointer" => (regex(format!("(0|[1-9][0-9]{{0,8}})(#|{POINTER})")), "[0-9].*".into()),
        _ => return None,
    };
    Some(Pattern { outer: Some(regex(format!("(?s:{outer})"))), format: Some(format), ..Pattern::new(inner) })
}

fn duration() -> String {
    let count = "[0-9]{1,12}";
    let run =
        |[a, b, c]: [char; 3]| format!("({count}{a}({count}{b}({count}{c})?)?|{count}{b}({count}{c})?|{count}{c})");
    let (date, time) = (run(['Y', 'M', 'D']), run(['H', 'M', 'S']));
    format!("P({date}(T{time})?|T{time}|{count}W)")
}

fn at_most(chars: usize, regex: String) -> RegexAst {
    RegexAst::And(vec![RegexAst::Regex(regex), RegexAst::Regex(format!("[!-~]{{1,{chars}}}"))])
}

/// Labels of up to 63 characters. Hyphens in the third and fourth places would mark Punycode.
fn hostname(min_labels: usize) -> RegexAst {
    let (end, any) = ("[a-zA-Z0-9]", "[a-zA-Z0-9-]");
    let label = format!("{end}({any}?{end}|{any}{any}{end}|{any}({end}{any}|-{end}){any}{{0,58}}{end})?");
    at_most(253, format!(r"{label}(\.{label}){{{},}}", min_labels - 1))
}

fn email() -> RegexAst {
    let word = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
    RegexAst::Concat(vec![at_most(64, format!(r"{word}(\.{word})*")), RegexAst::Byte(b'@'), hostname(1)])
}

fn ipv4() -> String {
    format!(r"{OCTET}(\.{OCTET}){{3}}")
}

/// Eight groups, of which the last two may be an IPv4 address, and one run may be left out as `::`.
fn ipv6() -> String {
    let group = "[0-9a-fA-F]{1,4}";
    let last_two = format!("({group}:{group}|{})", ipv4());
    let mut forms = vec![format!("({group}:){{6}}{last_two}")];
    for before in 0..=7usize {
        let head = if before == 0 { String::new() } else { format!("{group}(:{group}){{{}}}", before - 1) };
        let tail = match 7 - before {
            0 => String::new(),
            1 => format!("({group})?"),
            room => format!("({group}|({group}:){{0,{}}}{last_two})?", room - 2),
        };
        forms.push(format!("{head}::{tail}"));
    }
    format!("({})", forms.join("|"))
}

/// RFC 3986, with the `wide` characters of RFC 3987 if any.
fn uri(wide: &str, may_be_relative: bool) -> String {
    let character = |more: &str| format!("([a-zA-Z0-9._~!$&'()*+,;={wide}{more}-]|%[0-9a-fA-F]{{2}})");
    let (host, user, segment, path) = (character(""), character(":"), character(":@"), character(":@/"));
    let authority = format!(r"//({user}*@)?(\[{}\]|{host}*)(:[0-9]{{0,5}})?(/{path}*)?", ipv6());
    let rooted = format!("{authority}|/({segment}{path}*)?");
    let relative = if may_be_relative { format!("|({rooted}|{}+(/{path}*)?)?", character("@")) } else { String::new() };
    let query = character(":@/?");
    format!(r"({SCHEME}({rooted}|{segment}{path}*)?{relative})(\?{query}*)?(#{query}*)?")
}

fn uri_template() -> String {
    let name = "([a-zA-Z0-9_]|%[0-9a-fA-F]{2})+";
    let variable = format!(r"{name}(\.{name})*(:[1-9][0-9]{{0,3}}|\*)?");
    format!(r"([!#$&(-;=?-\[\]_a-z~]|%[0-9a-fA-F]{{2}}|\{{[+#./;?&]?{variable}(,{variable})*\}})*")
}
