//! All spans of a source as one regular expression, in time and memory that grow in step with its length.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use llguidance::derivre::{ExprRef, RegexAst, RegexBuilder};

use super::units::{BREAK, Fold, Symbol, Units};
use crate::constraint::{Automaton, FormatError};

/// The stretches of `units` that the spans matching `lexeme` cover, so that the mask need not search the rest.
pub fn matching(units: &Units, fold: Fold, lexeme: &mut Automaton) -> Vec<Range<usize>> {
    const MIN_STEPS: usize = 4_000_000;
    const STEPS_PER_UNIT: usize = 128;
    let mut steps_left = MIN_STEPS + STEPS_PER_UNIT * units.symbols.len();
    let opened = lexeme.after(lexeme.start, "\"");
    let mut stretches: Vec<Range<usize>> = Vec::new();
    // Each state that a span ending here reaches, with the start of the longest such span. Longest first.
    let (mut live, mut seen) = (Vec::new(), HashSet::new());
    for (at, &symbol) in units.symbols.iter().enumerate() {
        let spellings = units.spellings(symbol, fold);
        let longer = live.iter().flat_map(|&(state, start)| spellings.later.iter().map(move |it| (state, it, start)));
        let moves = longer.chain(spellings.first.iter().map(|it| (opened, it, at)));
        seen.clear();
        let reached = moves.map(|(state, spelling, start)| (lexeme.after(state, spelling), start));
        live = reached.filter(|(state, _)| !state.is_dead() && seen.insert(state.as_u32())).collect();

        if let Some(&(_, mut start)) = live.iter().find(|(state, _)| lexeme.ends_with(*state, "\"")) {
            while let Some(overlapping) = stretches.pop_if(|last| last.end >= start) {
                start = start.min(overlapping.start);
            }
            stretches.push(start..at + 1);
        }
        // Only a length in the hundreds keeps this many states alive. The mask then gets the whole source.
        let Some(left) = steps_left.checked_sub(live.len()) else {
            return Vec::from_iter(Some(0..units.symbols.len()));
        };
        steps_left = left;
    }
    stretches
}

/// Matches every span within one of the `stretches` as a JSON string. The empty string is no span.
pub fn expression(
    units: &Units,
    fold: Fold,
    stretches: &[Range<usize>],
    builder: &mut RegexBuilder,
) -> Result<ExprRef, FormatError> {
    let symbols = stretches.iter().flat_map(|stretch| units.symbols[stretch.clone()].iter().chain(&[BREAK]));
    let states = suffix_automaton(symbols.copied());
    // A transition leads to a state with longer texts, whose expression must exist first. The root comes last.
    let mut order: Vec<usize> = (0..states.len()).collect();
    order.sort_unstable_by_key(|&state| Reverse(states[state].longest));
    let mut rests = vec![ExprRef::NO_MATCH; states.len()];
    for state in order {
        let is_root = state == ROOT;
        let onward = states[state].transitions.iter().flat_map(|&(symbol, next)| {
            let (spellings, rest) = (units.spellings(symbol, fold), rests[next as usize]);
            let spellings = if is_root { &spellings.first } else { &spellings.later };
            spellings
                .iter()
                .map(move |it| RegexAst::Concat(vec![RegexAst::Literal(it.clone()), RegexAst::ExprRef(rest)]))
        });
        let rest = RegexAst::Or(onward.chain((!is_root).then_some(RegexAst::Byte(b'"'))).collect());
        let rest = if is_root { RegexAst::Concat(vec![RegexAst::Byte(b'"'), rest]) } else { rest };
        rests[state] = builder.mk(&rest).map_err(FormatError::grammar)?;
    }
    Ok(rests[ROOT])
}

const ROOT: usize = 0;

/// The texts that end at the same places of the source.
#[derive(Clone, Default)]
struct State {
    longest: usize,
    /// The state of their longest suffix that also ends elsewhere.
    link: Option<usize>,
    /// Sorted.
    transitions: Vec<(Symbol, u32)>,
}

impl State {
    fn find(&self, symbol: Symbol) -> Result<usize, usize> {
        self.transitions.binary_search_by_key(&symbol, |&(symbol, _)| symbol)
    }
}

/// The smallest automaton that has a path from its root for each run of `symbols` (Blumer et al., 1985).
fn suffix_automaton(symbols: impl Iterator<Item = Symbol>) -> Vec<State> {
    let (mut states, mut whole) = (vec![State::default()], ROOT);
    for symbol in symbols {
        let (mut suffix, new) = (Some(whole), states.len());
        states.push(State { longest: states[whole].longest + 1, link: Some(ROOT), transitions: Vec::new() });
        whole = new;
        while let Some(state) = suffix
            && let Err(slot) = states[state].find(symbol)
        {
            states[state].transitions.insert(slot, (symbol, new as u32));
            suffix = states[state].link;
        }
        let Some((state, Ok(slot))) = suffix.map(|state| (state, states[state].find(symbol))) else { continue };
        let (target, longest) = (states[state].transitions[slot].1 as usize, states[state].longest + 1);
        if states[target].longest == longest {
            states[new].link = Some(target);
            continue;
        }
        // Only the target's shorter texts end at the new place too, so they get a state of their own.
        let shorter = states.len();
        states.push(State { longest, ..states[target].clone() });
        (states[target].link, states[new].link) = (Some(shorter), Some(shorter));
        while let Some(state) = suffix
            && let Ok(slot) = states[state].find(symbol)
            && states[state].transitions[slot].1 as usize == target
        {
            states[state].transitions[slot].1 = shorter as u32;
            suffix = states[state].link;
        }
    }
    states
}
