//! A schema as a formula: `and`, `or` and `not` over statements about one JSON value.
//!
//! Terms are interned, so equal formulas have equal ids. That is what lets a recursive schema reach a fixed point.

use std::collections::BTreeSet;
use std::rc::Rc;

use llguidance::{HashMap, HashSet};
use serde_json::{Number, Value};

use super::Unenforced;
use super::number::{Bound, Divisor};
use super::string::Pattern;

/// About half a second of rewriting. A unit is one part of a new term, or one step of a search.
const MAX_WORK: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct TermId(u32);

pub(super) const TRUE: TermId = TermId(0);
pub(super) const FALSE: TermId = TermId(1);

pub(super) type Name = Rc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Null,
    False,
    True,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Null, Self::False, Self::True, Self::Number, Self::String, Self::Array, Self::Object];
}

/// Like a keyword, a statement about one kind of value holds for all values of other kinds.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Term {
    /// In the schema's order, which decides the order of keys.
    And(Vec<TermId>),
    Or(Vec<TermId>),
    Not(TermId),
    OneOf(Vec<TermId>, Unenforced),
    /// An index into [`TermArena::definitions`].
    Ref(usize),
    Is(Kind),
    /// A keyword left to the validator. The mask takes it as met, negated or not, and reports it.
    Unknown(Option<Kind>, Unenforced),
    /// Always true: says whether the value and all below it are grounded. `None` says nothing, and keeps a branch
    /// that allows any string from swallowing one that lists some.
    Grounded(Option<bool>),
    /// Characters, items or members.
    MinSize(Kind, u64),
    MaxSize(Kind, u64),

    Integer,
    Equals(Number),
    Bound(Bound),
    MultipleOf(Divisor),

    /// One of these strings, which are sorted.
    Texts(Vec<Name>),
    /// An index into [`TermArena::patterns`].
    Matches(usize),

    /// The item at this index fits, if there is one.
    Item(u64, TermId),
    ItemsFrom(u64, TermId),
    Contains {
        from: u64,
        item: TermId,
        count: u64,
    },
    Unique(Unenforced),

    /// Always true: says which keys are declared, and in what order.
    Layout(Vec<Name>),
    /// Always true: says that undeclared keys which fit this are welcome.
    Invites(TermId),
    Has(Name),
    /// The value of this key fits, if there is one.
    Member(Name, TermId),
    /// Every member whose key fits the first term has a value that fits the second.
    Every(TermId, TermId),
    /// Some member fits with its key and its value.
    Some(TermId, TermId),
}

impl Term {
    /// The kind of value that a statement is about.
    pub fn subject(&self) -> Option<Kind> {
        match self {
            Self::And(_) | Self::Or(_) | Self::Not(_) | Self::OneOf(..) | Self::Ref(_) | Self::Is(_) => None,
            Self::Grounded(_) => None,
            Self::Unknown(kind, _) => *kind,
            Self::MinSize(kind, _) | Self::MaxSize(kind, _) => Some(*kind),
            Self::Integer | Self::Equals(_) | Self::Bound(_) | Self::MultipleOf(_) => Some(Kind::Number),
            Self::Texts(_) | Self::Matches(_) => Some(Kind::String),
            Self::Item(..) | Self::ItemsFrom(..) | Self::Contains { .. } | Self::Unique(_) => Some(Kind::Array),
            Self::Layout(_) | Self::Invites(_) | Self::Has(_) | Self::Member(..) | Self::Every(..) | Self::Some(..) => {
                Some(Kind::Object)
            }
        }
    }
}

/// How much the mask takes on. A schema that is too much work at one level is tried at the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Enforcement {
    Everything,
    /// Keywords that need negation are left to the validator.
    NoNegation,
    /// So are patterns, multiples and counts of members.
    StructureOnly,
}

pub(super) struct TermArena {
    terms: Vec<Rc<Term>>,
    ids: HashMap<Rc<Term>, TermId>,
    work: usize,
    /// Counted apart from the work, so that rehearsals cost no other keyword its enforcement.
    pub rehearsal_fuel_spent: u64,
    pub enforcement: Enforcement,
    pub definitions: Vec<TermId>,
    pub patterns: Vec<Pattern>,
    pub unenforced: BTreeSet<Unenforced>,
    pub narrowed: HashMap<(TermId, super::narrow::View), TermId>,
    pub known_empty: HashMap<(TermId, Kind, u8), bool>,
}

impl TermArena {
    pub fn new(enforcement: Enforcement) -> Self {
        let mut terms = Self {
            terms: Vec::new(),
            ids: HashMap::default(),
            work: 0,
            rehearsal_fuel_spent: 0,
            enforcement,
            definitions: Vec::new(),
            patterns: Vec::new(),
            unenforced: BTreeSet::new(),
            narrowed: HashMap::default(),
            known_empty: HashMap::default(),
        };
        terms.intern(Term::And(vec![]));
        terms.intern(Term::Or(vec![]));
        terms
    }

    pub fn get(&self, id: TermId) -> Rc<Term> {
        self.terms[id.0 as usize].clone()
    }

    pub fn spend(&mut self, work: usize) {
        self.work = self.work.saturating_add(work);
    }

    /// Once this holds, loops stop early and their results mean nothing.
    pub fn is_exhausted(&self) -> bool {
        self.work > MAX_WORK
    }

    fn intern(&mut self, term: Term) -> TermId {
        self.spend(1);
        if let Some(&id) = self.ids.get(&term) {
            return id;
        }
        let (term, id) = (Rc::new(term), TermId(self.terms.len() as u32));
        self.terms.push(term.clone());
        self.ids.insert(term, id);
        id
    }

    pub fn make(&mut self, term: Term) -> TermId {
        match term {
            Term::MinSize(_, 0) | Term::Contains { count: 0, .. } => TRUE,
            Term::Item(_, TRUE) | Term::ItemsFrom(_, TRUE) | Term::Member(_, TRUE) => TRUE,
            Term::Every(FALSE, _) | Term::Every(_, TRUE) => TRUE,
            Term::Item(index, FALSE) | Term::ItemsFrom(index, FALSE) => self.intern(Term::MaxSize(Kind::Array, index)),
            term => self.intern(term),
        }
    }

    pub fn not(&mut self, id: TermId) -> TermId {
        match (id, &*self.get(id)) {
            (TRUE, _) => FALSE,
            (FALSE, _) => TRUE,
            (_, Term::Not(inner)) => *inner,
            _ => self.intern(Term::Not(id)),
        }
    }

    pub fn and(&mut self, ids: impl IntoIterator<Item = TermId>) -> TermId {
        let mut parts = Vec::new();
        for id in ids {
            match &*self.terms[id.0 as usize] {
                Term::And(inner) => parts.extend(inner),
                _ if id == FALSE => return FALSE,
                _ => parts.push(id),
            }
        }
        self.spend(parts.len());
        if parts.len() > 1 {
            let mut seen = HashSet::default();
            parts.retain(|&id| seen.insert(id));
            if parts.iter().any(|&id| matches!(&*self.get(id), Term::Not(inner) if seen.contains(inner))) {
                return FALSE;
            }
        }
        if let [only] = parts[..] { only } else { self.intern(Term::And(parts)) }
    }

    pub fn or(&mut self, ids: impl IntoIterator<Item = TermId>) -> TermId {
        let mut parts = Vec::new();
        for id in ids {
            match &*self.terms[id.0 as usize] {
                Term::Or(inner) => parts.extend(inner),
                _ if id == TRUE => return TRUE,
                _ => parts.push(id),
            }
        }
        self.spend(parts.len());
        parts.sort_unstable();
        parts.dedup();
        self.merge_texts(&mut parts);
        if let [only] = parts[..] { only } else { self.intern(Term::Or(parts)) }
    }

    /// Lists of strings among sorted `alternatives` become one, in which a string is found without trying each.
    fn merge_texts(&mut self, alternatives: &mut Vec<TermId>) {
        let list = |id: &TermId| if let Term::Texts(texts) = &*self.terms[id.0 as usize] { Some(texts) } else { None };
        if alternatives.iter().filter_map(list).nth(1).is_some() {
            let texts: Vec<Name> = alternatives.iter().filter_map(list).flatten().cloned().collect();
            alternatives.retain(|id| list(id).is_none());
            alternatives.push(self.texts(texts));
            alternatives.sort_unstable();
        }
    }

    pub fn conjuncts(&self, id: TermId) -> Vec<TermId> {
        if let Term::And(parts) = &*self.get(id) { parts.clone() } else { vec![id] }
    }

    pub fn alternatives(&self, id: TermId) -> Vec<TermId> {
        if let Term::Or(parts) = &*self.get(id) { parts.clone() } else { vec![id] }
    }

    /// The statements under the `and`s and `or`s of a formula, each once, from left to right.
    pub fn statements(&mut self, id: TermId) -> Vec<Rc<Term>> {
        let (mut seen, mut pending, mut found) = (HashSet::default(), vec![id], Vec::new());
        while let Some(id) = pending.pop() {
            let term = self.get(id);
            match &*term {
                _ if !seen.insert(id) => {}
                Term::And(parts) | Term::Or(parts) => pending.extend(parts.iter().rev()),
                _ => found.push(term),
            }
        }
        self.spend(seen.len());
        found
    }

    /// Rebuilds a formula with `replace` applied to each statement under its `and`s and `or`s.
    pub fn rewrite(&mut self, id: TermId, replace: &mut impl FnMut(&mut Self, &Term) -> Option<TermId>) -> TermId {
        self.spend(1);
        let term = self.get(id);
        match &*term {
            _ if self.is_exhausted() => FALSE,
            Term::And(parts) | Term::Or(parts) => {
                let parts: Vec<TermId> = parts.iter().map(|&part| self.rewrite(part, replace)).collect();
                if matches!(*term, Term::And(_)) { self.and(parts) } else { self.or(parts) }
            }
            statement => replace(self, statement).unwrap_or(id),
        }
    }

    /// The tightest sizes that these conjuncts state.
    pub fn sizes(&self, conjuncts: &[TermId]) -> (u64, Option<u64>) {
        conjuncts.iter().fold((0, None), |(min, max), &id| match *self.get(id) {
            Term::MinSize(_, size) => (min.max(size), max),
            Term::MaxSize(_, size) => (min, Some(size.min(max.unwrap_or(size)))),
            _ => (min, max),
        })
    }

    pub fn texts(&mut self, texts: impl IntoIterator<Item = Name>) -> TermId {
        let texts = BTreeSet::from_iter(texts);
        self.spend(texts.len());
        if texts.is_empty() { FALSE } else { self.make(Term::Texts(texts.into_iter().collect())) }
    }

    /// A value of `kind` for which all `statements` hold.
    pub fn typed(&mut self, kind: Kind, statements: impl IntoIterator<Item = TermId>) -> TermId {
        let is = self.make(Term::Is(kind));
        self.and([is].into_iter().chain(statements))
    }

    /// Equal to one of `values`.
    pub fn among(&mut self, values: &[Value]) -> TermId {
        let texts = self.texts(values.iter().filter_map(Value::as_str).map(Name::from));
        let mut options = vec![self.typed(Kind::String, [texts])];
        options.extend(values.iter().filter(|value| !value.is_string()).map(|value| self.equal_to(value)));
        self.or(options)
    }

    /// Arrays and objects are spelled out, so that they combine with other keywords as scalars do.
    pub fn equal_to(&mut self, value: &Value) -> TermId {
        let (kind, statements) = match value {
            Value::Null => (Kind::Null, vec![]),
            Value::Bool(false) => (Kind::False, vec![]),
            Value::Bool(true) => (Kind::True, vec![]),
            Value::Number(number) => (Kind::Number, vec![Term::Equals(super::number::canonical(number))]),
            Value::String(text) => (Kind::String, vec![Term::Texts(vec![text.as_str().into()])]),
            Value::Array(items) => {
                let size = items.len() as u64;
                let sizes = [Term::MinSize(Kind::Array, size), Term::MaxSize(Kind::Array, size)];
                let items = (0..).zip(items).map(|(index, item)| Term::Item(index, self.equal_to(item)));
                (Kind::Array, items.chain(sizes).collect())
            }
            Value::Object(members) => {
                let names: Vec<Name> = members.keys().map(|name| name.as_str().into()).collect();
                let declared = self.texts(names.clone());
                let mut statements = vec![Term::Layout(names.clone()), Term::Every(self.not(declared), FALSE)];
                for (name, value) in names.into_iter().zip(members.values()) {
                    statements.extend([Term::Has(name.clone()), Term::Member(name, self.equal_to(value))]);
                }
                (Kind::Object, statements)
            }
        };
        let statements: Vec<TermId> = statements.into_iter().map(|statement| self.make(statement)).collect();
        self.typed(kind, statements)
    }
}
