//! Finds a short text that finishes a cut answer.
//!
//! The answer is parsed again, top down, to find the cheapest list of rules that must still be written; each of their lexemes
//! is then spelled by a breadth-first search. Lark grammars have no rules of ours, so there we try seeded walks.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;

use llguidance::earley::regexvec::{LexemeSet, RegexVec, StateID};

use super::FormatError;
use super::cursor::Cursor;
use super::program::{Program, limits};
use super::rules::{Cheapest, Distinct, Grammar, GrammarRule, Members, RuleId};

const MAX_COMPLETION_BYTES: u64 = 1 << 20;
const MAX_PARSE_STEPS: usize = 2_000_000;
const MAX_PARSE_DEPTH: usize = 30_000;
const MAX_SPELLING_STATES: usize = 50_000;
const WALKS: u64 = 24;
const MAX_WALK_BYTES: usize = 512;

/// Recursive: call it on the deep stack. Leaves the cursor where it was.
pub(super) fn completion(cursor: &mut Cursor) -> Option<Vec<u8>> {
    let program = cursor.program.clone();
    let mut attempt = |finish: &dyn Fn(&mut Cursor) -> Result<(), FormatError>| {
        let (whole, text) = cursor.look_ahead(|cursor| finish(cursor).map(|()| cursor.is_complete())).ok()?;
        whole.then_some(text)
    };
    let by_rules = |cursor: &mut Cursor| {
        if let Some(mut closer) = Closer::new(&program, cursor.text().to_vec()) {
            closer.finish(cursor);
        }
        Ok(())
    };
    attempt(&by_rules).or_else(|| (0..WALKS).filter_map(|seed| attempt(&|at| walk(at, seed))).min_by_key(Vec::len))
}

/// Bytes in the order in which they make a tidy filler.
fn filler_bytes() -> impl Iterator<Item = u8> {
    let others = (b' '..=u8::MAX).chain(0..b' ').filter(|byte| !byte.is_ascii_digit() && !byte.is_ascii_lowercase());
    (b'0'..=b'9').chain(b'a'..=b'z').chain(others)
}

/// Takes a closing mark where there is one, mostly, and otherwise any byte.
fn walk(cursor: &mut Cursor, seed: u64) -> Result<(), FormatError> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..MAX_WALK_BYTES {
        if cursor.is_complete() {
            break;
        }
        let marks = if random.u8(..8) == 0 { &b""[..] } else { b")]}>\"';.\n" };
        let mark = cursor.next_bytes(marks.iter().copied(), 1).pop();
        let Some(byte) = mark.or_else(|| random.choice(cursor.next_bytes(filler_bytes(), 96))) else { break };
        cursor.push(&[byte])?;
    }
    Ok(())
}

/// What must still be written at the end of the text.
#[derive(Clone)]
struct Suffix {
    cost: u64,
    /// The lexer's state in a lexeme that was cut.
    cut: Option<StateID>,
    rules: Vec<RuleId>,
}

/// How far a rule gets from some offset.
#[derive(Default)]
struct Reach {
    ends: BTreeSet<usize>,
    /// The cheapest way to finish it, if it can run into the end of the text.
    suffix: Option<Suffix>,
}

struct Closer<'a> {
    program: &'a Program,
    grammar: &'a Grammar,
    cheapest: Vec<Option<Cheapest>>,
    lexer: RegexVec,
    starts: HashMap<RuleId, StateID>,
    text: Vec<u8>,
    reached: HashMap<(RuleId, usize), Rc<Reach>>,
}

impl<'a> Closer<'a> {
    fn new(program: &'a Program, text: Vec<u8>) -> Option<Self> {
        let grammar = program.language.grammar()?;
        let limits = limits(Some(grammar));
        let mut lexer = program.parser.grammar().lexer_spec().to_regex_vec(&mut limits.clone()).ok()?;
        lexer.set_fuel(4 * limits.step_lexer_fuel);
        lexer.set_max_states(limits.max_lexer_states);
        let cheapest = grammar.rules.cheapest();
        Some(Self { program, grammar, cheapest, lexer, starts: HashMap::new(), text, reached: HashMap::new() })
    }

    /// Pushes the completion onto the cursor, as far as it can be found.
    fn finish(&mut self, cursor: &mut Cursor) -> Option<()> {
        if cursor.is_complete() {
            return Some(());
        }
        let suffix = self
            .reach(self.grammar.start, 0, 0)?
            .suffix
            .clone()
            .filter(|suffix| suffix.cost <= MAX_COMPLETION_BYTES)?;
        if let Some(state) = suffix.cut {
            self.write(state, cursor)?;
        }
        let mut pending: Vec<RuleId> = suffix.rules.into_iter().rev().collect();
        while let Some(rule) = pending.pop() {
            match self.grammar.rules.get(rule) {
                GrammarRule::Lexeme(_) => {
                    let state = self.start(rule)?;
                    self.write(state, cursor)?;
                }
                GrammarRule::Choice(options) => {
                    pending.extend(options[self.cheapest[rule.index()]?.alternative].iter().rev())
                }
                GrammarRule::Star(_) => {}
                GrammarRule::Distinct(list) => pending.extend(list.missing(0).skip(1).collect::<Vec<_>>().iter().rev()),
                GrammarRule::Members(members) => {
                    pending.extend(members.ending(members.missing(&[], &self.cheapest))[1..].iter().rev());
                }
            }
        }
        Some(())
    }

    fn write(&mut self, state: StateID, cursor: &mut Cursor) -> Option<()> {
        let spelling = self.spell(state, &cursor.scanner.rivals().collect::<Vec<_>>())?;
        cursor.push(&spelling).ok()?.then_some(())
    }

    fn start(&mut self, rule: RuleId) -> Option<StateID> {
        let lexeme = self.program.lexemes[rule.index()]?;
        Some(*self.starts.entry(rule).or_insert_with(|| {
            let mut only = LexemeSet::new(self.program.breadths.len());
            only.add(lexeme);
            self.lexer.initial_state(&only)
        }))
    }

    fn accepts(&self, state: StateID) -> bool {
        self.lexer.state_desc(state).greedy_accepting.is_some()
    }

    /// The shortest text that finishes a lexeme and is none of `taken`.
    fn spell(&mut self, state: StateID, taken: &[&[u8]]) -> Option<Vec<u8>> {
        let mut seen = HashSet::new();
        let mut queue = VecDeque::from([(state, Vec::new())]);
        while let Some((state, text)) = queue.pop_front() {
            if self.accepts(state) && !taken.contains(&&text[..]) {
                return Some(text);
            }
            for byte in filler_bytes() {
                let next = self.lexer.transition(state, byte);
                if next.is_dead() || seen.contains(&next) {
                    continue;
                }
                let text = [&text[..], &[byte]].concat();
                // A text on the way to a taken one must not hide others that reach the same state.
                if !taken.iter().any(|key| key.starts_with(&text)) {
                    seen.insert(next);
                }
                queue.push_back((next, text));
            }
            if seen.len() > MAX_SPELLING_STATES {
                break;
            }
        }
        None
    }

    /// `None` past a work limit.
    fn reach(&mut self, rule: RuleId, at: usize, depth: usize) -> Option<Rc<Reach>> {
        if let Some(known) = self.reached.get(&(rule, at)) {
            return Some(known.clone());
        }
        if self.reached.len() > MAX_PARSE_STEPS || depth > MAX_PARSE_DEPTH {
            return None;
        }
        let mut reach = Reach::default();
        match self.grammar.rules.get(rule) {
            _ if at == self.text.len() => {
                self.offer(&mut reach, &Suffix { cost: 0, cut: None, rules: vec![] }, &[rule])
            }
            GrammarRule::Lexeme(_) => reach = self.reach_lexeme(rule, at)?,
            GrammarRule::Choice(alternatives) => {
                for parts in alternatives {
                    self.reach_sequence(parts, at, depth, &mut reach)?;
                }
            }
            GrammarRule::Distinct(list) => self.reach_distinct(list, at, depth, &mut reach)?,
            GrammarRule::Members(members) => self.reach_members(members, at, depth, &mut reach)?,
            GrammarRule::Star(item) => {
                let mut pending = vec![at];
                while let Some(at) = pending.pop() {
                    if reach.ends.insert(at) {
                        let step = self.reach(*item, at, depth + 1)?;
                        step.suffix.iter().for_each(|suffix| self.offer(&mut reach, suffix, &[]));
                        pending.extend(&step.ends);
                    }
                }
            }
        }
        Some(self.reached.entry((rule, at)).or_insert(Rc::new(reach)).clone())
    }

    fn reach_sequence(&mut self, parts: &[RuleId], at: usize, depth: usize, reach: &mut Reach) -> Option<()> {
        let mut offsets = BTreeSet::from([at]);
        for (index, &part) in parts.iter().enumerate() {
            for at in std::mem::take(&mut offsets) {
                let step = self.reach(part, at, depth + 1)?;
                step.suffix.iter().for_each(|suffix| self.offer(reach, suffix, &parts[index + 1..]));
                offsets.extend(&step.ends);
            }
        }
        reach.ends.append(&mut offsets);
        Some(())
    }

    fn reach_distinct(&mut self, list: &Distinct, at: usize, depth: usize, reach: &mut Reach) -> Option<()> {
        let mut pending = vec![(at, 0u64)];
        while let Some((at, used)) = pending.pop() {
            let count = used.count_ones() as u8;
            reach.ends.extend((count >= list.min).then_some(at));
            let unused = list.items.iter().enumerate().filter(|(index, _)| used & 1 << index == 0 && count < list.max);
            for (index, &item) in unused {
                let (mut step, used) = (Reach::default(), used | 1 << index);
                self.reach_sequence(&[list.separator, item][usize::from(count == 0)..], at, depth, &mut step)?;
                step.suffix
                    .iter()
                    .for_each(|suffix| self.offer(reach, suffix, &list.missing(used).collect::<Vec<_>>()));
                pending.extend(step.ends.iter().map(|&end| (end, used)));
            }
        }
        Some(())
    }

    fn reach_members(&mut self, members: &Members, at: usize, depth: usize, reach: &mut Reach) -> Option<()> {
        let (least, most) = members.others()?;
        // The text up to an offset says which members it has, so no offset is tried twice.
        let (mut seen, mut pending) = (HashSet::new(), vec![(at, Vec::new(), 0)]);
        while let Some((at, written, others)) = pending.pop() {
            if written.len() - others == members.required.len() && others >= least {
                self.reach_sequence(&[members.close], at, depth, reach)?;
            }
            let used: HashSet<RuleId> = written.iter().copied().collect();
            for (index, member) in members.all().enumerate() {
                let others = others + usize::from(index >= members.required.len());
                if others > most || (used.contains(&member) && !members.additional.contains(&member)) {
                    continue;
                }
                let mut step = Reach::default();
                self.reach_sequence(&[members.comma, member][usize::from(written.is_empty())..], at, depth, &mut step)?;
                let written = || [&written[..], &[member]].concat();
                if let Some(suffix) = &step.suffix {
                    self.offer(reach, suffix, &members.ending(members.missing(&written(), &self.cheapest)));
                }
                pending
                    .extend(step.ends.into_iter().filter(|&end| seen.insert(end)).map(|end| (end, written(), others)));
            }
        }
        Some(())
    }

    fn reach_lexeme(&mut self, rule: RuleId, start: usize) -> Option<Reach> {
        let (mut state, mut reach) = (self.start(rule)?, Reach::default());
        for at in start..self.text.len() {
            state = self.lexer.transition(state, self.text[at]);
            if state.is_dead() {
                return Some(reach);
            }
            reach.ends.extend(self.accepts(state).then_some(at + 1));
        }
        reach.suffix =
            self.spell(state, &[]).map(|rest| Suffix { cost: rest.len() as u64, cut: Some(state), rules: vec![] });
        Some(reach)
    }

    /// Records `suffix` followed by `then`, if that is the cheapest so far.
    fn offer(&self, reach: &mut Reach, suffix: &Suffix, then: &[RuleId]) {
        let costs = then.iter().map(|rule| self.cheapest[rule.index()].map_or(u64::MAX, |cheapest| cheapest.cost));
        let cost = costs.fold(suffix.cost, u64::saturating_add);
        if reach.suffix.as_ref().is_none_or(|best| cost < best.cost) {
            reach.suffix = Some(Suffix { cost, cut: suffix.cut, rules: [&suffix.rules, then].concat() });
        }
    }
}
