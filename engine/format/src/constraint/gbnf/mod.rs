//! Turns GBNF into Lark.
//!
//! GBNF has no lexer, and Lark's takes the longest lexeme and never backs up. A grammar without recursion is one lexeme,
//! which is exact. In any other, the rules without recursion become lexemes, which keeps masks fast but can lose
//! sentences. The caller tries some [`Gbnf::sentences`], and if one is lost takes a lexeme for each character.

mod parse;

use self::parse::Term;
pub use self::parse::is_gbnf;

const SENTENCES: usize = 200;
/// A sentence is given up after this many terms, or this many inside each other.
const MAX_TERMS: usize = 400;
const MAX_DEPTH: usize = 100;

pub struct Gbnf {
    rules: Vec<Term>,
    /// Whether each rule leads to no recursion.
    is_regular: Vec<bool>,
}

/// How much text a lexeme holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Lexemes {
    Rules,
    Characters,
}

impl Gbnf {
    pub fn parse(text: &str) -> Result<Self, String> {
        let rules = parse::parse(text)?;
        let (mut users, mut unsettled) = (vec![Vec::new(); rules.len()], vec![0; rules.len()]);
        for (user, rule) in rules.iter().enumerate() {
            each_rule(rule, &mut |used| {
                users[used].push(user);
                unsettled[user] += 1;
            });
        }
        let mut settled: Vec<_> = (0..rules.len()).filter(|&rule| unsettled[rule] == 0).collect();
        while let Some(rule) = settled.pop() {
            for &user in &users[rule] {
                unsettled[user] -= 1;
                settled.extend((unsettled[user] == 0).then_some(user));
            }
        }
        Ok(Self { is_regular: unsettled.iter().map(|&count| count == 0).collect(), rules })
    }

    pub fn lark(&self, lexemes: Lexemes) -> String {
        let rules = self
            .rules
            .iter()
            .enumerate()
            .map(|(index, rule)| format!("{}: {}\n", self.name(index, lexemes), self.write(rule, lexemes)));
        format!("start: {}\n{}", self.name(0, lexemes), rules.collect::<String>())
    }

    fn name(&self, rule: usize, lexemes: Lexemes) -> String {
        if self.is_regular[rule] && lexemes == Lexemes::Rules { format!("T{rule}") } else { format!("r{rule}") }
    }

    fn write(&self, term: &Term, lexemes: Lexemes) -> String {
        let code = |letter: char| format!("\\x{{{:x}}}", u32::from(letter));
        let joined =
            |terms: &[Term], between| terms.iter().map(|it| self.write(it, lexemes)).collect::<Vec<_>>().join(between);
        match term {
            Term::Text(text) if text.is_empty() => "\"\"".into(),
            Term::Text(text) if lexemes == Lexemes::Rules => {
                format!("/{}/", text.chars().map(code).collect::<String>())
            }
            Term::Text(text) => {
                format!("({})", text.chars().map(|letter| format!("/{}/ ", code(letter))).collect::<String>())
            }
            Term::Class { is_negated, ranges } => {
                let ranges: String =
                    ranges.iter().map(|&(first, last)| format!("{}-{}", code(first), code(last))).collect();
                format!("/[{}{ranges}]/", if *is_negated { "^" } else { "" })
            }
            Term::GrammarRule(index) => self.name(*index, lexemes),
            Term::Sequence(terms) if terms.is_empty() => "\"\"".into(),
            Term::Sequence(terms) => joined(terms, " "),
            Term::Choice(terms) => format!("({})", joined(terms, " | ")),
            Term::Repeat(_, _, Some(0)) => "\"\"".into(),
            Term::Repeat(term, least, most) => {
                let term = self.write(term, lexemes);
                let term = if term.ends_with('}') { format!("({term})") } else { term };
                format!("{term}{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default())
            }
        }
    }

    /// Short sentences of a recursive grammar, the same ones each time.
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        let mut random = fastrand::Rng::with_seed(0);
        (0..if self.is_regular[0] { 0 } else { SENTENCES }).filter_map(move |_| {
            let mut sentence = String::new();
            self.draw(&self.rules[0], &mut random, (&mut { MAX_TERMS }, MAX_DEPTH), &mut sentence).map(|()| sentence)
        })
    }

    fn draw(
        &self,
        term: &Term,
        random: &mut fastrand::Rng,
        (terms, depth): (&mut usize, usize),
        out: &mut String,
    ) -> Option<()> {
        *terms = terms.checked_sub(1)?;
        let depth = depth.checked_sub(1)?;
        let inner: Vec<&Term> = match term {
            Term::Text(text) => {
                out.push_str(text);
                return Some(());
            }
            Term::Class { is_negated: false, ranges } => {
                let &(first, last) = random.choice(ranges)?;
                out.push(random.char(first..=last));
                return Some(());
            }
            Term::Class { ranges, .. } => {
                let is_outside = |letter: &char| !ranges.iter().any(|(first, last)| (first..=last).contains(&letter));
                out.push(random.choice((' '..='~').chain(['\n', '森']).filter(is_outside).collect::<Vec<_>>())?);
                return Some(());
            }
            Term::GrammarRule(index) => vec![&self.rules[*index]],
            Term::Sequence(terms) => terms.iter().collect(),
            Term::Choice(terms) => vec![random.choice(terms)?],
            Term::Repeat(term, least, most) => {
                vec![term; (least + random.u32(..3)).min(most.unwrap_or(u32::MAX)) as usize]
            }
        };
        inner.into_iter().try_for_each(|term| self.draw(term, random, (terms, depth), out))
    }
}

fn each_rule(term: &Term, visit: &mut impl FnMut(usize)) {
    match term {
        Term::GrammarRule(index) => visit(*index),
        Term::Sequence(terms) | Term::Choice(terms) => terms.iter().for_each(|term| each_rule(term, visit)),
        Term::Repeat(term, ..) => each_rule(term, visit),
        Term::Text(_) | Term::Class { .. } => {}
    }
}

#[cfg(test)]
mod tests {
    use crate::format::Format;

    #[test]
    fn a_grammar_has_the_sentences_that_it_has_without_a_lexer() {
        let lists = "root ::= list\nlist ::= \"[\" gap (item (\",\" gap item)*)? \"]\" gap\nitem ::= list | word\n\
            word ::= \"'\" [^'\\x00-\\x1F]* \"'\" gap\ngap ::= | \" \"{1,2}";
        for (grammar, right, wrong) in [
            (
                "\u{feff}# Paid?\r\nroot ::= \"paid\" |\r\n  \"un\" \"paid\" # no\r\n",
                &["paid", "unpaid"][..],
                &["un", ""][..],
            ),
            (
                "root ::= [ぁ-ゟ\\]-]+ \"\\u68ee/\\\"\" .{0,2} a-b{ 2, }\na-b ::= \"x\"?",
                &["あ]-森/\"", "あ森/\"\n\nxxx"],
                &["ア森/\""],
            ),
            ("root ::= \"a\"+ \"a\" \"b\"{0}", &["aa", "aaa"], &["a", "aab"]),
            (lists, &["[]", "[ ['森' ,'']  ,[]]"], &["[", "['\n']", "[   ]"]),
            // A lexeme for `word` would take the last letter too.
            ("root ::= \"(\" root \")\" | word \"a\"\nword ::= [a-z]+", &["((ba))", "aa"], &["(ab)", "a"]),
            ("root ::= root \"ab\" \"c\" | root \"a\" \"bd\" | \"x\"", &["xabcabd"], &["xab"]),
        ] {
            let format = Format::grammar(grammar).unwrap_or_else(|error| panic!("{grammar}: {error}"));
            right.iter().for_each(|text| assert!(format.can_produce(text), "{grammar}: {text}"));
            wrong.iter().for_each(|text| assert!(!format.can_produce(text), "{grammar}: {text}"));
        }
    }

    #[test]
    fn a_fault_is_named() {
        let chain = (0..20_000).map(|n| format!("r{n} ::= r{}\n", n + 1)).collect::<String>();
        for (grammar, words) in [
            ("answer ::= \"a\"", "no rule root"),
            ("root ::= other", "no rule other"),
            ("root ::= \"a\"\nroot ::= \"b\"", "line 2"),
            ("root ::= \"a", "not closed"),
            ("root ::= [z-a]", "backwards"),
            ("root ::= [\\d]", "[0-9]"),
            ("root ::= \"a\"{3,2}", "m <= n"),
            ("root ::= <think> .*", "token"),
            ("root ::= \"a\" )", "expected a rule"),
            ("root ::= \"a\" root", "no text fits"),
            (&format!("root ::= {}", "(".repeat(9999)), "inside each other"),
            (&format!("root ::= \"a\"{}", "?".repeat(9999)), "inside each other"),
            (&format!("root ::= {}\"a\"{}", "(".repeat(50), ")???".repeat(50)), "inside each other"),
            (&format!("root ::= r0\n{chain}r20000 ::= \"a\""), "rules"),
        ] {
            let error = Format::grammar(grammar).unwrap_err().to_string();
            assert!(error.contains(words), "{grammar:.40}: {error}");
        }
    }
}
