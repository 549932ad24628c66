//! Tries a user's pattern or Lark grammar before any answer is held to it, so that it cannot fail in the middle of one.

use std::collections::HashMap;
use std::sync::Arc;

use llguidance::earley::lexerspec::LexemeIdx;
use llguidance::earley::{CGrammar, CSymIdx};

use super::cursor::Cursor;
use super::program::{Language, limits};
use super::rules::{RuleId, Rules};
use super::{Automaton, FormatError, Program};

/// For all of a grammar's lexemes together: some seconds.
const TOTAL_FUEL: u64 = 50 * Automaton::REHEARSAL_FUEL;
const ANSWERS: u64 = 6;
const MAX_ANSWER_BYTES: usize = 96;

/// Fails if the format is too costly for a mask, or lets a text begin that cannot be finished.
/// Recursive, and may panic: call it on the deep stack.
pub(crate) fn rehearse(program: &Arc<Program>) -> Result<(), FormatError> {
    let grammar = program.parser.grammar();
    let spec = grammar.lexer_spec();
    let mut automaton = Automaton::of_lexemes(spec, limits(None).initial_lexer_fuel)?;
    let mut is_empty = Vec::new();
    for lexeme in 0..spec.lexemes.len() {
        automaton.select(LexemeIdx::new(lexeme));
        automaton.set_fuel(Automaton::REHEARSAL_FUEL.min(TOTAL_FUEL.saturating_sub(automaton.fuel_spent())));
        automaton.rehearse_long_texts().map_err(|_| {
            FormatError::grammar(
                "the format is too complex: a pattern in it takes too much work to follow; \
                 use fewer lookaheads and intersections, and no counted repeat of a part that itself repeats",
            )
        })?;
        is_empty.push(automaton.is_empty());
    }
    if !matches!(program.language, Language::Lark(_)) {
        return Ok(());
    }
    if let Some(symbol) = find_dead_end(grammar, &is_empty) {
        return Err(dead_end(&format!("no text fits {}", grammar.sym_name(symbol))));
    }
    (0..ANSWERS).try_for_each(|seed| write_answer(program.cursor(), seed))
}

fn dead_end(cause: &str) -> FormatError {
    FormatError::grammar(format!(
        "the grammar has a dead end: {cause}; look for a terminal that matches nothing, or a rule that never ends"
    ))
}

/// A symbol that derives no text, in a rule that an answer can enter. `is_empty` is by lexeme.
fn find_dead_end(grammar: &CGrammar, is_empty: &[bool]) -> Option<CSymIdx> {
    let bodies = |symbol| grammar.rules_of(symbol).iter().map(|&rule| grammar.rule_rhs(rule).0);
    // Two copies of the grammar with the same ids: one whole, and one with only the first part of each rule.
    let (mut whole, mut openings) = (Rules::default(), Rules::default());
    let (mut ids, mut pending) = (HashMap::<CSymIdx, RuleId>::new(), vec![grammar.start()]);
    while let Some(symbol) = pending.pop() {
        ids.entry(symbol).or_insert_with(|| {
            pending.extend(bodies(symbol).flatten());
            openings.choice(vec![]);
            whole.choice(vec![])
        });
    }
    for (&symbol, &id) in &ids {
        let data = grammar.sym_data(symbol);
        let is_text = data.lexeme.is_some_and(|lexeme| !is_empty[lexeme.as_usize()]);
        let ends_at_once = (is_text || data.is_nullable || !data.cond_nullable.is_empty()).then(Vec::new);
        for (rules, parts) in [(&mut whole, usize::MAX), (&mut openings, 1)] {
            let copies = bodies(symbol).map(|body| body.iter().take(parts).map(|part| ids[part]).collect());
            rules.define(id, copies.chain(ends_at_once.clone()).collect());
        }
    }
    let (ends, begins) = (whole.cheapest(), openings.cheapest());

    // The innermost such symbol is found last.
    let (mut seen, mut pending, mut found) = (vec![false; ids.len()], vec![grammar.start()], None);
    while let Some(symbol) = pending.pop() {
        let index = ids[&symbol].index();
        if !std::mem::replace(&mut seen[index], true) {
            found = if ends[index].is_none() { Some(symbol) } else { found };
            pending.extend(bodies(symbol).filter(|body| begins[ids[&body[0]].index()].is_some()).flatten());
        }
    }
    found
}

/// Writes random bytes. This finds what the rules alone do not show, such as a parameter's condition that is never met.
fn write_answer(mut cursor: Cursor, seed: u64) -> Result<(), FormatError> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes: Vec<u8> = (0..=u8::MAX).collect();
    for _ in 0..MAX_ANSWER_BYTES {
        random.shuffle(&mut bytes);
        let next = cursor.next_bytes(bytes.iter().copied(), 1);
        cursor.check()?;
        match next.is_empty() {
            false => _ = cursor.push(&next)?,
            true if cursor.is_complete() => break,
            true => return Err(dead_end(&format!("nothing can follow {:?}", String::from_utf8_lossy(cursor.text())))),
        }
    }
    Ok(())
}
