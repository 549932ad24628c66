//! Reads llama.cpp's GBNF.

use std::collections::HashMap;

/// The most groups and repetitions inside each other.
const MAX_DEPTH: usize = 100;
const MAX_RULES: usize = 5000;
const MAX_REPEATS: u32 = 100_000;

#[derive(Debug)]
pub enum Term {
    Text(String),
    /// One character that is in these ranges or, if it is negated, outside them.
    Class {
        is_negated: bool,
        ranges: Vec<(char, char)>,
    },
    /// By its index.
    GrammarRule(usize),
    Sequence(Vec<Term>),
    Choice(Vec<Term>),
    Repeat(Box<Term>, u32, Option<u32>),
}

impl Term {
    /// How many groups and repetitions it has inside each other.
    fn height(&self) -> usize {
        match self {
            Self::Sequence(terms) => terms.iter().map(Self::height).max().unwrap_or(0),
            Self::Choice(terms) => 1 + terms.iter().map(Self::height).max().unwrap_or(0),
            Self::Repeat(term, ..) => 1 + term.height(),
            Self::Text(_) | Self::Class { .. } | Self::GrammarRule(_) => 0,
        }
    }
}

/// Whether the first rule of `text` is written as GBNF writes one.
pub fn is_gbnf(text: &str) -> bool {
    let mut parser = Parser::new(text);
    parser.skip_blanks();
    parser.is_at_definition()
}

/// The rules, of which the first is `root`.
pub fn parse(text: &str) -> Result<Vec<Term>, String> {
    let mut parser = Parser::new(text);
    parser.index("root");
    let mut defined = HashMap::new();
    parser.skip_blanks();
    while !parser.rest.is_empty() {
        if !parser.is_at_definition() {
            return Err(parser.fault("expected a rule, as in `name ::= \"text\"`"));
        }
        let name = parser.name();
        let index = parser.index(name);
        if defined.len() == MAX_RULES {
            return Err(format!("it has over {MAX_RULES} rules; shorten it"));
        } else if defined.contains_key(&index) {
            return Err(parser.fault(&format!("the rule {name} is defined twice; join the two with |")));
        }
        parser.skip_blanks();
        parser.take("::=");
        defined.insert(index, parser.choice(0)?);
    }
    let mut names: Vec<_> = parser.indices.into_iter().collect();
    names.sort_by_key(|&(_, index)| index);
    names
        .into_iter()
        .map(|(name, index)| defined.remove(&index).ok_or(format!("it has no rule {name}; define one")))
        .collect()
}

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
    indices: HashMap<&'a str, usize>,
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_')
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        Self { whole: text, rest: text.trim_start_matches('\u{feff}'), indices: HashMap::new() }
    }

    fn fault(&self, what: &str) -> String {
        format!("in line {}, {what}", 1 + self.whole[..self.whole.len() - self.rest.len()].matches('\n').count())
    }

    fn index(&mut self, name: &'a str) -> usize {
        let next = self.indices.len();
        *self.indices.entry(name).or_insert(next)
    }

    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|letter| !test(letter)).unwrap_or(self.rest.len()));
        taken
    }

    fn name(&mut self) -> &'a str {
        self.take_while(is_in_name)
    }

    /// A line break is a blank like any other: a rule ends where the next begins.
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.take("#") {
            self.rest = self.rest.trim_start_matches(|letter| letter != '\n' && letter != '\r').trim_start();
        }
    }

    fn is_at_definition(&self) -> bool {
        self.rest.starts_with(is_in_name) && self.rest.trim_start_matches(is_in_name).trim_start().starts_with("::=")
    }

    fn choice(&mut self, depth: usize) -> Result<Term, String> {
        let mut branches = vec![self.sequence(depth)?];
        while self.take("|") {
            branches.push(self.sequence(depth)?);
        }
        Ok(Term::Choice(branches))
    }

    fn sequence(&mut self, depth: usize) -> Result<Term, String> {
        let mut terms = Vec::new();
        loop {
            self.skip_blanks();
            if depth > MAX_DEPTH || terms.last().is_some_and(|last: &Term| last.height() > MAX_DEPTH) {
                return Err(self.fault(&format!("over {MAX_DEPTH} groups are inside each other; give some a rule")));
            }
            if self.rest.is_empty() || self.rest.starts_with(['|', ')']) || self.is_at_definition() {
                return Ok(Term::Sequence(terms));
            }
            let term = match self.counts()? {
                Some((least, most)) => {
                    Term::Repeat(terms.pop().ok_or_else(|| self.fault("nothing is repeated"))?.into(), least, most)
                }
                None => self.atom(depth)?,
            };

            terms.push(term);
        }
    }

    fn counts(&mut self) -> Result<Option<(u32, Option<u32>)>, String> {
        let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        if !self.take("{") {
            return Ok(signs.into_iter().find(|(sign, _)| self.take(sign)).map(|(_, counts)| counts));
        }
        let inner = self.take_while(|letter| letter != '}');
        let (least, most) = inner.split_once(',').unwrap_or((inner, inner));
        let number = |text: &str| text.trim().parse().ok().filter(|&count| count <= MAX_REPEATS);
        match (number(least), number(most), self.take("}")) {
            (Some(least), None, true) if most.trim().is_empty() => Ok(Some((least, None))),
            (Some(least), Some(most), true) if least <= most => Ok(Some((least, Some(most)))),
            _ => Err(self.fault(&format!("expected {{m}}, {{m,}} or {{m,n}}, with m <= n <= {MAX_REPEATS}"))),
        }
    }

    fn atom(&mut self, depth: usize) -> Result<Term, String> {
        if self.take("\"") {
            let mut text = String::new();
            while !self.take("\"") {
                text.push(self.character()?);
            }
            Ok(Term::Text(text))
        } else if self.take("[") {
            self.class()
        } else if self.take(".") {
            Ok(Term::Class { is_negated: false, ranges: vec![('\0', char::MAX)] })
        } else if self.take("(") {
            let group = self.choice(depth + 1)?;
            if self.take(")") { Ok(group) } else { Err(self.fault("a group lacks its )")) }
        } else if self.rest.starts_with(is_in_name) {
            let name = self.name();
            Ok(Term::GrammarRule(self.index(name)))
        } else if self.rest.starts_with(['<', '!']) {
            Err(self.fault("a token is named; write only the answer's text, since the thought is free anyway"))
        } else {
            Err(self.fault(&format!("{:?} is out of place", self.rest.chars().next().unwrap_or_default())))
        }
    }

    fn class(&mut self) -> Result<Term, String> {
        let (is_negated, mut ranges) = (self.take("^"), Vec::new());
        while !self.take("]") {
            let first = self.character()?;
            let last = if !self.rest.starts_with("-]") && self.take("-") { self.character()? } else { first };
            if last < first {
                return Err(self.fault(&format!("the range from {first:?} to {last:?} runs backwards")));
            }
            ranges.push((first, last));
        }
        if ranges.is_empty() {
            Err(self.fault("a class has no characters"))
        } else {
            Ok(Term::Class { is_negated, ranges })
        }
    }

    fn next(&mut self) -> Result<char, String> {
        let letter = self.rest.chars().next().ok_or_else(|| self.fault("a string or a class is not closed"))?;
        self.rest = &self.rest[letter.len_utf8()..];
        Ok(letter)
    }

    fn character(&mut self) -> Result<char, String> {
        if !self.take("\\") {
            return self.next();
        }
        let digits = match self.next()? {
            'x' => 2,
            'u' => 4,
            'U' => 8,
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            sign if sign.is_ascii_punctuation() => return Ok(sign),
            other => return Err(self.fault(&format!("\\{other} is no escape; write a class such as [0-9]"))),
        };
        let code = self.rest.get(..digits).and_then(|hex| char::from_u32(u32::from_str_radix(hex, 16).ok()?));
        let letter =
            code.ok_or_else(|| self.fault(&format!("expected the {digits} hexadecimal digits of a character")))?;
        self.rest = &self.rest[digits..];
        Ok(letter)
    }
}
