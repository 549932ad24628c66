//! Rules in jq's language, run by jaq. Its arithmetic is made [`exact`], and a rule that does not end is stopped.

mod exact;

use jaq_core::data::JustLut;
use jaq_core::load::parse::{BinaryOp, Def, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;

use crate::doubt::quoted;

/// jaq's parser calls itself for each level.
const MAX_BYTES: usize = 2000;
const STACK_BYTES: usize = 64 << 20;
/// The most characters of a value or an error in a complaint.
const MAX_SHOWN: usize = 500;

/// Says what is wrong with a rule itself, if anything is.
pub fn check(rule: &str) -> Result<(), String> {
    on_stack(|| compile(rule, "_rule").map(drop))
}

/// Why `answer` breaks the rule, if it does: the rule gives false or null, or fails. An answer that is not JSON is a
/// string. The error is the rule's own fault.
pub fn complaint(rule: &str, answer: &str) -> Result<Option<String>, String> {
    on_stack(|| {
        let input = jaq_json::read::parse_single(answer.as_bytes()).unwrap_or_else(|_| answer.to_owned().into());
        Ok(match first(rule, "_rule | select(not)", &input)? {
            None => None,
            Some(Ok(_)) => Some(match first(rule, "_sides", &input)? {
                Some(Ok(sides)) => format!("the rule `{rule}` does not hold, as {sides}"),
                _ => format!("the rule `{rule}` does not hold"),
            }),
            Some(Err(error)) => Some(format!("the rule `{rule}` fails: {error}")),
        })
    })
}

fn on_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    crate::constraint::on_stack(STACK_BYTES, work).map_err(|error| error.to_string())?
}

/// The first output of `program`, or its error, as text.
fn first(rule: &str, program: &str, input: &Val) -> Result<Option<Result<String, String>>, String> {
    let filter = compile(rule, program)?;
    let shown = |value: Val| {
        let text = match &value {
            Val::TStr(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            other => other.to_string(),
        };
        text.chars().take(MAX_SHOWN).collect::<String>()
    };
    exact::begin(STACK_BYTES / 2);
    let output = filter.id.run((Ctx::<JustLut<Val>>::new(&filter.lut, Vars::new([])), input.clone())).next();
    let endless = |_| format!("the rule {} halts, or does not end; make it give true or false", quoted(rule));
    output
        .map(|it| {
            it.map(|value| Ok(shown(value))).or_else(|it| Ok(Err(shown(it.get_err().map_err(endless)?.into_val()))))
        })
        .transpose()
}

/// `program` may call `_rule`, and `_sides`, which describes the two sides of a rule that is a comparison.
fn compile(rule: &str, program: &str) -> Result<Filter<JustLut<Val>>, String> {
    let wrong = |fault: &str| format!("the rule {} {fault}", quoted(rule));
    if rule.len() > MAX_BYTES {
        return Err(wrong(&format!("is longer than {MAX_BYTES} bytes; make several of it")));
    }
    let term = load::parse(rule, |parser| parser.term());
    let term = term.ok_or_else(|| wrong("is not in jq's language; write one such as '.total > 0'"))?;
    let sides = match &term {
        Term::BinOp(left, BinaryOp::Cmp(_), right) => [left, right].map(|side| (**side).clone()),
        Term::BinOp(_, BinaryOp::Assign, _) => return Err(wrong("assigns a value; write == to compare")),
        _ => ["empty"; 2].map(|name| Term::Call(name, Vec::new())),
    };
    let named = ["_left", "_right", "_rule"].into_iter().zip(sides.into_iter().chain([term]));
    let own = named.map(|(name, body)| Def { name, args: Vec::new(), body });
    let describe =
        r#"def _sides: "its left side is \(first(_left) | tojson), and its right side \(first(_right) | tojson)";"#;
    let standard: Vec<Def<&str>> = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()).collect();
    let definitions = |text| load::parse(text, |parser| parser.defs()).unwrap_or_default();
    let all = definitions(exact::DEFINITIONS).into_iter().chain(standard).chain(own).chain(definitions(describe));

    let arena = Arena::default();
    let modules = Loader::new(all.map(exact::rewritten)).load(&arena, File { code: program, path: () });
    let compiled =
        Compiler::default().with_funs(exact::functions()).compile(modules.map_err(|_| wrong("cannot be loaded"))?);
    compiled.map_err(|errors| {
        let unknown = errors.iter().flat_map(|(_, all)| all).next().map_or("", |(name, _)| name);
        wrong(&format!("uses {}, which is unknown; a field's name begins with a dot", quoted(unknown)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BILL: &str =
        r#"{"items": [{"n": 3, "price": 0.1, "sum": 0.30}, {"n": 1, "price": 19.99, "sum": 19.99}], "total": 20.29}"#;

    #[test]
    fn decimals_add_up_exactly() {
        for rule in [
            "(.items | map(.sum) | add) == .total",
            ".items[] | .n * .price == .sum",
            "0.1 + 0.2 == 0.3 and 1.1 - 1 == 0.1 and 0.3 / 0.1 == 3 and 0.3 % 0.1 == 0",
            "reduce .items[] as $it ({t: 0}; .t += $it.sum) | .t == 20.29",
            r#""\(1.1 * 3)" == "3.3" and [1.1 * 3] == [3.3] and {a: (1.1 * 3)}.a == 3.3"#,
            r#".items[0.5 + 0.5].n == 1 and "a" + "b" == "ab" and 1e300 * 10 > 1e300"#,
            "(.total * 1.1 | round) == 22 and ([range(3)] | length) == 3 and (del(.items[] | select(.n > 1)).items | length) == 1",
        ] {
            assert_eq!(complaint(rule, BILL), Ok(None), "{rule}");
        }
    }

    #[test]
    fn a_complaint_says_what_was_found() {
        for (rule, answer, end) in [
            (".items[0].sum + 20 == .total", BILL, "its left side is 20.3, and its right side 20.29"),
            (".items[] | .n > 1", BILL, "does not hold"),
            (".tax", BILL, "does not hold"),
            (r#"if .total > 9 then error("too dear") end"#, BILL, "fails: too dear"),
            (r#". == "yes""#, "no", r#"its left side is "no", and its right side "yes""#),
        ] {
            let complaint = complaint(rule, answer).unwrap().unwrap();
            assert!(complaint.ends_with(end), "{complaint}");
        }
    }

    #[test]
    fn a_faulty_rule_is_refused() {
        for (rule, cause) in
            [(".a ==", "jq's language"), ("", "jq's language"), ("total > 0", "\"total\""), (".a = 1", "==")]
        {
            assert!(check(rule).is_err_and(|it| it.contains(cause)), "{rule}: {:?}", check(rule));
        }
        assert_eq!(check(&format!("{}1{}", "[".repeat(990), "]".repeat(990))), Ok(()));
        for endless in ["def f: f + 1; f", "try last(range(1e18)) catch true", "halt"] {
            assert!(complaint(endless, "1").is_err_and(|it| it.contains("does not end")), "{endless}");
        }
    }
}
