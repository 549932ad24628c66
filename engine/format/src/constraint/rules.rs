//! A context-free grammar over regular lexemes: what schemas, patterns and choices compile to.
//!
//! We keep our own copy beside llguidance's because closing a cut answer needs to know what each rule costs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use llguidance::derivre::{RegexAst, RegexBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RuleId(u32);

impl RuleId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How a lexeme treats text that needs no JSON escape. The wide kinds get their masks from tables, between their
/// quotes or, if they have none, on a line that cannot become a closing tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Breadth {
    /// Any such text may follow.
    Open,
    /// Only the number of characters matters.
    Counted,
    Narrow,
}

/// What a lexeme stands for. Where one text has several roles, the last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LexemeRole {
    /// Punctuation, a key, `true`, `false` or `null`.
    Syntax,
    /// One of the values that an `enum`, a `const` or a choice lists.
    Listed,
    /// Any other number, or string with a pattern or a format.
    Literal,
    /// Any other string.
    Free,
    /// A string or number that must come from the source.
    Grounded(Shape),
}

impl LexemeRole {
    pub fn is_grounded(self) -> bool {
        matches!(self, Self::Grounded(_))
    }
}

/// What the schema asks of a grounded value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shape {
    Number,
    AnyText,
    /// Text with limits on its length, or with exceptions.
    LimitedText,
    /// Text that must match a pattern or a format.
    PatternedText,
    /// Patterned text that has turned out to be a date or a time.
    Calendar,
}

#[derive(Clone)]
pub(crate) struct Lexeme {
    /// Matches at least one text.
    pub regex: RegexAst,
    pub breadth: Breadth,
    /// About the length of its shortest text.
    pub cost: u64,
    pub role: LexemeRole,
    /// Whether it is a parameter's value up to the end of its closing [tag](super::tags).
    pub is_unquoted: bool,
}

impl Lexeme {
    pub fn narrow(regex: RegexAst, cost: u64) -> Self {
        Self { regex, breadth: Breadth::Narrow, cost, role: LexemeRole::Syntax, is_unquoted: false }
    }

    pub fn literal(text: String) -> Self {
        let cost = text.len() as u64;
        Self::narrow(RegexAst::Literal(text), cost)
    }
}

#[derive(Clone)]
pub(crate) enum GrammarRule {
    Lexeme(Lexeme),
    /// Any one of these sequences. No rule may start with itself.
    Choice(Vec<Vec<RuleId>>),
    /// Any number of these.
    Star(RuleId),
    Distinct(Distinct),
    Members(Members),
}

/// A list in any order in which no item comes twice: a set of bits at run time, rather than a rule for each subset.
#[derive(Clone)]
pub(crate) struct Distinct {
    /// Literal lexemes.
    pub items: Vec<RuleId>,
    pub separator: RuleId,
    /// `1 <= min <= max <= items.len()`.
    pub min: u8,
    pub max: u8,
}

impl Distinct {
    /// llguidance's rule parameters have 64 bits.
    pub const MAX_ITEMS: usize = 64;

    /// What a list that has the items in `used` must still add, each item after a separator.
    pub(super) fn missing(&self, used: u64) -> impl Iterator<Item = RuleId> {
        let unused = self.items.iter().enumerate().filter(move |(index, _)| used & 1 << index == 0);
        let count = usize::from(self.min).saturating_sub(used.count_ones() as usize);
        unused.take(count).flat_map(|(_, &item)| [self.separator, item])
    }
}

/// One or more members of an object in any order, and its closing brace.
///
/// The parser only counts them. The cursor lets no key come twice, so as many required members as there are must be
/// all of them. That takes no rule for each subset, and no bit for each key.
#[derive(Clone)]
pub(crate) struct Members {
    pub required: Vec<RuleId>,
    pub optional: Vec<RuleId>,
    /// Members with undeclared keys, each of which may come many times.
    pub additional: Vec<RuleId>,
    /// Whether those wait until every required member has come.
    pub defers_additional: bool,
    pub comma: RuleId,
    pub close: RuleId,
    /// Of all members together; at least 1.
    pub min: usize,
    pub max: usize,
}

impl Members {
    /// The cursor looks this far into a key, with its quotes, to see whether it can still be an unused one.
    pub const MAX_KEY_BYTES: usize = 200;
    /// Unless they are deferred, at least this many undeclared keys may come before the last required one. Without a
    /// limit, a model that wants to close the object and may not could invent keys for ever.
    pub const MAX_EARLY_ADDITIONAL: usize = 16;

    pub(super) fn all(&self) -> impl Iterator<Item = RuleId> {
        [&self.required, &self.optional, &self.additional].into_iter().flatten().copied()
    }

    /// How many members that are not required there must be, and may be. `None` if no number will do.
    pub(super) fn others(&self) -> Option<(usize, usize)> {
        let required = self.required.len();
        (self.min.max(required) <= self.max).then(|| (self.min.saturating_sub(required), self.max - required))
    }

    /// The cheapest members that must still follow those `written`.
    pub(super) fn missing(&self, written: &[RuleId], cheapest: &[Option<Cheapest>]) -> Vec<RuleId> {
        let written_set: HashSet<&RuleId> = written.iter().collect();
        let unused = |members: &[RuleId]| members.iter().filter(|it| !written_set.contains(it)).copied().collect();
        let mut missing: Vec<RuleId> = unused(&self.required);
        let short = self.min.saturating_sub(written.len() + missing.len());
        if short > 0 {
            let mut others: Vec<RuleId> = unused(&self.optional);
            others.extend(self.additional.iter().flat_map(|&member| std::iter::repeat_n(member, short)));
            others.sort_by_key(|member| cheapest[member.index()].map_or(u64::MAX, |it| it.cost));
            missing.extend(others.into_iter().take(short));
        }
        missing
    }

    /// Each of `members` after a comma, and the closing brace.
    pub(super) fn ending(&self, members: Vec<RuleId>) -> Vec<RuleId> {
        members.into_iter().flat_map(|member| [self.comma, member]).chain([self.close]).collect()
    }
}

/// Which keys objects may have. A grammar cannot keep a free key from coming twice, so the cursor does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keys {
    #[default]
    Declared,
    Free,
    /// They follow a pattern, or are declared and come in any order, so they can run out.
    Limited,
}

#[derive(Clone, Default)]
pub(crate) struct Rules {
    rules: Vec<GrammarRule>,
    pub keys: Keys,
    /// For each quoted key, those declared right after it; the first keys of objects are under the empty text.
    pub next_keys: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    /// The quoted keys of each object that may have them in any order.
    pub unordered_keys: Vec<Vec<Vec<u8>>>,
}

impl Rules {
    pub fn len(&self) -> usize {
        self.rules.len()
    }

    pub fn get(&self, id: RuleId) -> &GrammarRule {
        &self.rules[id.index()]
    }

    pub fn get_mut(&mut self, id: RuleId) -> &mut GrammarRule {
        &mut self.rules[id.index()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &GrammarRule> {
        self.rules.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut GrammarRule> {
        self.rules.iter_mut()
    }

    pub fn reachable(&self, start: RuleId) -> Vec<RuleId> {
        let mut seen = vec![false; self.rules.len()];
        let (mut found, mut pending) = (Vec::new(), vec![start]);
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut seen[id.index()], true) {
                continue;
            }
            found.push(id);
            match self.get(id) {
                GrammarRule::Lexeme(_) => {}
                GrammarRule::Choice(alternatives) => pending.extend(alternatives.iter().flatten()),
                GrammarRule::Star(item) => pending.push(*item),
                GrammarRule::Distinct(list) => pending.extend(list.items.iter().chain([&list.separator])),
                GrammarRule::Members(members) => pending.extend(members.all().chain([members.comma, members.close])),
            }
        }
        found
    }

    pub fn add(&mut self, rule: GrammarRule) -> RuleId {
        self.rules.push(rule);
        RuleId(self.rules.len() as u32 - 1)
    }

    pub fn choice(&mut self, alternatives: Vec<Vec<RuleId>>) -> RuleId {
        self.add(GrammarRule::Choice(alternatives))
    }

    /// Gives a rule its body, once the rules that refer back to it exist.
    pub fn define(&mut self, id: RuleId, alternatives: Vec<Vec<RuleId>>) {
        self.rules[id.index()] = GrammarRule::Choice(alternatives);
    }

    /// From `min` to `max` of `item`, in a number of rules that is logarithmic in both.
    pub fn repeat(&mut self, item: RuleId, min: u64, max: Option<u64>) -> RuleId {
        let tail = match max {
            Some(max) if max < min => return self.choice(vec![]),
            Some(max) => self.at_most(item, max - min),
            None => self.add(GrammarRule::Star(item)),
        };
        let mut sequence = self.exactly(item, min);
        sequence.push(tail);
        self.choice(vec![sequence])
    }

    fn exactly(&mut self, item: RuleId, count: u64) -> Vec<RuleId> {
        if count <= 4 {
            return vec![item; count as usize];
        }
        let pair = self.choice(vec![vec![item, item]]);
        let mut sequence = self.exactly(pair, count / 2);
        sequence.extend((count % 2 == 1).then_some(item));
        sequence
    }

    /// Unambiguous: an odd limit is some pairs and perhaps one more; an even limit is none, or one and an odd limit.
    fn at_most(&mut self, item: RuleId, count: u64) -> RuleId {
        let alternatives = match count {
            0 => vec![vec![]],
            1 => vec![vec![], vec![item]],
            _ if count.is_multiple_of(2) => vec![vec![], vec![item, self.at_most(item, count - 1)]],
            _ => {
                let pair = self.choice(vec![vec![item, item]]);
                let pairs = self.at_most(pair, count / 2);
                vec![vec![pairs], vec![pairs, item]]
            }
        };
        self.choice(alternatives)
    }

    pub fn expect_key(&mut self, after: &[u8], key: &[u8]) {
        const MAX_GUESSES: usize = 64;
        let guesses = self.next_keys.entry(after.to_vec()).or_default();
        if guesses.len() < MAX_GUESSES && !guesses.iter().any(|guess| guess == key) {
            guesses.push(key.to_vec());
        }
    }

    /// Copies in another grammar, and returns its start.
    pub fn include(&mut self, other: &Grammar) -> RuleId {
        let offset = self.rules.len() as u32;
        let moved = |id: &RuleId| RuleId(id.0 + offset);
        self.rules.extend(other.rules.rules.iter().map(|rule| match rule {
            GrammarRule::Lexeme(lexeme) => GrammarRule::Lexeme(lexeme.clone()),
            GrammarRule::Choice(options) => {
                GrammarRule::Choice(options.iter().map(|ids| ids.iter().map(moved).collect()).collect())
            }
            GrammarRule::Star(item) => GrammarRule::Star(moved(item)),
            GrammarRule::Distinct(list) => {
                let items = list.items.iter().map(moved).collect();
                GrammarRule::Distinct(Distinct { items, separator: moved(&list.separator), ..*list })
            }
            GrammarRule::Members(members) => {
                let [required, optional, additional] = [&members.required, &members.optional, &members.additional]
                    .map(|ids| ids.iter().map(moved).collect());
                let (comma, close) = (moved(&members.comma), moved(&members.close));
                GrammarRule::Members(Members { required, optional, additional, comma, close, ..*members })
            }
        }));
        self.unordered_keys.extend_from_slice(&other.rules.unordered_keys);
        self.keys = self.keys.max(other.rules.keys);
        for (after, keys) in &other.rules.next_keys {
            keys.iter().for_each(|key| self.expect_key(after, key));
        }
        moved(&other.start)
    }

    /// The cheapest text of each rule, by Knuth's generalization of Dijkstra's algorithm.
    pub fn cheapest(&self) -> Vec<Option<Cheapest>> {
        let mut queue = BinaryHeap::new();
        let mut users = vec![Vec::new(); self.rules.len()];
        let mut waiting = Vec::new();
        for (index, rule) in self.rules.iter().enumerate() {
            let mut wait = |alternative, needed, others, parts: &[(&[RuleId], Operand)]| {
                for &(ids, part) in parts {
                    ids.iter().for_each(|id| users[id.index()].push((waiting.len(), part)));
                }
                waiting.push(Waiting { rule: index, alternative, needed, others, cost: 0 });
            };
            match rule {
                GrammarRule::Lexeme(lexeme) => queue.push(Reverse((lexeme.cost, index, 0))),
                GrammarRule::Star(_) => queue.push(Reverse((0, index, 0))),
                GrammarRule::Distinct(list) => queue.push(Reverse((4 * u64::from(list.min), index, 0))),
                GrammarRule::Choice(alternatives) => {
                    for (alternative, parts) in alternatives.iter().enumerate() {
                        queue.extend(parts.is_empty().then_some(Reverse((0, index, alternative))));
                        wait(alternative, parts.len(), 0, &[(parts, Operand::Needed)]);
                    }
                }
                GrammarRule::Members(members) => {
                    let Some((others, _)) = members.others() else { continue };
                    let Members { required, optional, additional, .. } = members;
                    let parts =
                        [(&required[..], Operand::Needed), (optional, Operand::Once), (additional, Operand::Repeated)];
                    wait(0, required.len(), others, &parts);
                }
            }
        }
        let mut cheapest = vec![None; self.rules.len()];
        while let Some(Reverse((cost, index, alternative))) = queue.pop() {
            if cheapest[index].is_some() {
                continue;
            }
            cheapest[index] = Some(Cheapest { cost, alternative });
            for &(user, part) in &users[index] {
                let user = &mut waiting[user];
                queue.extend(user.price(part, cost).then_some(Reverse((user.cost, user.rule, user.alternative))));
            }
        }
        cheapest
    }

    /// Drops every alternative that can never end, so that the mask has no dead ends. `None` if `start` is one.
    pub fn finish(mut self, start: RuleId) -> Option<Grammar> {
        let cheapest = self.cheapest();
        let ends = |id: &RuleId| cheapest[id.index()].is_some();
        for rule in &mut self.rules {
            match rule {
                GrammarRule::Choice(alternatives) => alternatives.retain(|parts| parts.iter().all(ends)),
                GrammarRule::Star(item) if !ends(item) => *rule = GrammarRule::Choice(vec![vec![]]),
                GrammarRule::Members(members) => {
                    members.optional.retain(ends);
                    members.additional.retain(ends);
                }
                _ => {}
            }
        }
        ends(&start).then_some(Grammar { rules: self, start, expressions: None })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Cheapest {
    pub cost: u64,
    pub alternative: usize,
}

/// An alternative whose cheapest text is not yet known.
struct Waiting {
    rule: usize,
    alternative: usize,
    /// How many parts that it must have are still unpriced.
    needed: usize,
    /// How many of its other parts it still has to take. The cheapest come first.
    others: usize,
    cost: u64,
}

#[derive(Clone, Copy)]
enum Operand {
    Needed,
    Once,
    Repeated,
}

impl Waiting {
    /// Takes the cost of one part. Returns whether that was the last one missing.
    fn price(&mut self, part: Operand, cost: u64) -> bool {
        let (left, times) = match part {
            Operand::Needed => (&mut self.needed, 1),
            Operand::Once => (&mut self.others, 1),
            Operand::Repeated => (&mut self.others, usize::MAX),
        };
        let times = times.min(*left);
        *left -= times;
        self.cost = self.cost.saturating_add(cost.saturating_mul(times as u64));
        times > 0 && self.needed == 0 && self.others == 0
    }
}

/// Rules that all lead to some text, and the one to start from.
pub(crate) struct Grammar {
    pub rules: Rules,
    pub start: RuleId,
    /// What the lexemes refer to by [`RegexAst::ExprRef`].
    pub expressions: Option<RegexBuilder>,
}

impl Grammar {
    pub fn of_lexeme(lexeme: Lexeme) -> Self {
        let mut rules = Rules::default();
        let start = rules.add(GrammarRule::Lexeme(lexeme));
        Self { rules, start, expressions: None }
    }
}
