//! Rewrites a jq program so that it reckons in decimals, in which 0.1 + 0.2 is 0.3, and counts its calls.

use std::cell::Cell;

use jaq_core::box_iter::box_once;
use jaq_core::data::JustLut;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::native::{self, Fun, bome, v};
use jaq_core::ops::Math;
use jaq_core::path::Part;
use jaq_core::{Cv, Exn, RunPtr, ValXs};
use jaq_json::{Num, Val};
use rust_decimal::Decimal;

/// Enough to compare each of a thousand items with each, and a second or two of work.
const MAX_CALLS: usize = 3_000_000;

/// jaq's own `range` makes no calls that could be counted.
pub const DEFINITIONS: &str = "def _counted: .; def range($from; $to; $by): _range($from; $to; $by) | _counted;";

type Data = JustLut<Val>;

thread_local! {
    /// The calls that are left, the address at which the stack began, and how far from that it may grow.
    static BUDGET: Cell<(usize, usize, usize)> = const { Cell::new((0, 0, 0)) };
}

fn stack_address() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// Before a program runs on this thread.
pub fn begin(stack_bytes: usize) {
    BUDGET.set((MAX_CALLS, stack_address(), stack_bytes));
}

pub fn functions() -> impl Iterator<Item = Fun<Data>> {
    let own: [(_, _, RunPtr<Data>); 6] = [
        ("_call", v(0), |_| count_call()),
        ("_+", v(2), |cv| reckon(cv, Math::Add)),
        ("_-", v(2), |cv| reckon(cv, Math::Sub)),
        ("_*", v(2), |cv| reckon(cv, Math::Mul)),
        ("_/", v(2), |cv| reckon(cv, Math::Div)),
        ("_%", v(2), |cv| reckon(cv, Math::Rem)),
    ];
    let standard = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let standard =
        standard.map(|(name, arguments, run)| (if name == "range" { "_range" } else { name }, arguments, run));
    standard.chain(own.map(native::run::<Data>))
}

/// A halt is the one thing that `try` does not catch.
fn count_call<'a>() -> ValXs<'a, Val> {
    let (left, start, bytes) = BUDGET.get();
    BUDGET.set((left.saturating_sub(1), start, bytes));
    box_once(if left == 0 || stack_address().abs_diff(start) > bytes { Err(Exn::halt(1)) } else { Ok(Val::Bool(true)) })
}

/// What has more than 28 digits, or is no number, is left to jaq.
fn reckon(mut cv: Cv<'_, Data>, operator: Math) -> ValXs<'_, Val> {
    let (right, left) = (cv.0.pop_var(), cv.0.pop_var());
    let decimal = |value: &Val| {
        let Val::Num(number) = value else { return None };
        Decimal::from_str_exact(&number.to_string()).or_else(|_| Decimal::from_scientific(&number.to_string())).ok()
    };
    let exact = decimal(&left).zip(decimal(&right)).and_then(|(left, right)| match operator {
        Math::Add => left.checked_add(right),
        Math::Sub => left.checked_sub(right),
        Math::Mul => left.checked_mul(right),
        Math::Div => left.checked_div(right),
        Math::Rem => left.checked_rem(right),
    });
    let number = |text: String| Num::from_str_radix(&text, 10).unwrap_or_else(|| Num::Dec(text.into()));
    bome(exact.map_or_else(|| operator.run(left, right), |it| Ok(Val::Num(number(it.normalize().to_string())))))
}

pub fn rewritten(mut def: Def<&str>) -> Def<&str> {
    rewrite_definition(&mut def);
    def
}

/// A condition leaves paths and tail calls as they are.
fn rewrite_definition(def: &mut Def<&str>) {
    rewrite(&mut def.body);
    def.body = Term::IfThenElse(vec![(Term::Call("_call", Vec::new()), std::mem::take(&mut def.body))], None);
}

fn rewrite(term: &mut Term<&str>) {
    let inner: Vec<&mut Term<&str>> = match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => Vec::new(),
        Term::Str(_, parts) => {
            parts.iter_mut().filter_map(|it| if let StrPart::Term(it) = it { Some(it) } else { None }).collect()
        }
        Term::Arr(items) => items.as_deref_mut().into_iter().collect(),
        Term::Obj(members) => {
            members.iter_mut().flat_map(|(key, value)| [Some(key), value.as_mut()]).flatten().collect()
        }
        Term::Neg(only) | Term::Label(_, only) => vec![only],
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, _, steps) => steps.iter_mut().chain([&mut **source]).collect(),
        Term::TryCatch(tried, caught) => caught.as_deref_mut().into_iter().chain([&mut **tried]).collect(),
        Term::IfThenElse(branches, last) => {
            branches.iter_mut().flat_map(|(a, b)| [a, b]).chain(last.as_deref_mut()).collect()
        }
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Def(definitions, rest) => {
            definitions.iter_mut().for_each(rewrite_definition);
            vec![rest]
        }
        Term::Path(start, path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            indexes.flatten().chain([&mut **start]).collect()
        }
    };
    inner.into_iter().for_each(rewrite);
    let call = |operator: Math, left, right| {
        let name = ["_+", "_-", "_*", "_/", "_%"].into_iter().find(|name| name.ends_with(operator.as_str()));
        Term::Call(name.unwrap_or_default(), vec![left, right])
    };
    *term = match std::mem::take(term) {
        Term::BinOp(left, BinaryOp::Math(operator), right) => call(operator, *left, *right),
        Term::BinOp(path, BinaryOp::UpdateMath(operator), right) => {
            let update = Term::BinOp(path, BinaryOp::Update, call(operator, Term::Id, Term::Var("$_")).into());
            Term::BinOp(right, BinaryOp::Pipe(Some(Pattern::Var("$_"))), update.into())
        }
        other => other,
    };
}
