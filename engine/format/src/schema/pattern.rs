//! ECMAScript patterns as expressions over whole strings. Anchors and lookaheads become intersections.
//!
//! The pattern goes through the validator's own translation first, so that both read `\d`, `\s` and `.` alike.

use llguidance::derivre::RegexAst;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition};

/// Lookaheads are parsed as groups whose names start with these.
const AHEAD: &str = "ahead__";
const NOT_AHEAD: &str = "not_ahead__";
const COUNT: [char; 11] = ['0', '1', '2', '3', '4', '5', '6', '7', '8', '9', ','];
/// After a backslash, these stand for a set of characters, which cannot be the end of a range.
const SET_ESCAPES: [char; 8] = ['d', 'D', 's', 'S', 'w', 'W', 'p', 'P'];
/// A branch with an anchor or a lookahead takes its own copy of what follows, so the size can double with each.
const MAX_COPIED_NODES: usize = 20_000;

pub(super) fn any_text() -> RegexAst {
    RegexAst::Regex("(?s:.)*".into())
}

/// The strings in which `pattern` is found, or why there is no expression for them.
pub(super) fn search(pattern: &str) -> Result<RegexAst, String> {
    let hir = parse(pattern)?;
    let mut translator = Translator { copied: 0 };
    if !hir.properties().look_set().contains(Look::Start) {
        return Ok(RegexAst::Concat(vec![any_text(), translator.before(&hir, any_text(), AtStart::No)?]));
    }
    let later = vec![RegexAst::Regex("(?s:.)+".into()), translator.before(&hir, any_text(), AtStart::No)?];
    Ok(RegexAst::Or(vec![translator.before(&hir, any_text(), AtStart::Yes)?, RegexAst::Concat(later)]))
}

/// The strings that `pattern` matches from start to end.
pub(crate) fn whole_match(pattern: &str) -> Result<RegexAst, String> {
    Translator { copied: 0 }.before(&parse(&made_strict(pattern))?, RegexAst::EmptyString, AtStart::Yes)
}

/// Browsers take stray brackets, needless escapes and the hyphen of `[\w-.]` literally; the strict syntax of schemas
/// does not.
pub(super) fn made_strict(pattern: &str) -> String {
    if jsonschema_regex::is_valid_ecma_regex(pattern) {
        return pattern.into();
    }
    let (mut strict, mut in_class, mut rest) = (String::new(), false, pattern);
    let is_set = |text: &str| text.strip_prefix('\\').is_some_and(|it| it.starts_with(SET_ESCAPES));
    let mut follows_set = false;
    while let Some(c) = rest.chars().next() {
        let escaped = rest[c.len_utf8()..].chars().next().filter(|_| c == '\\');
        let braced = rest.find('}').map_or("", |end| &rest[..=end]);
        let is_count = |it: &str| it.starts_with(|c: char| c.is_ascii_digit()) && it.trim_matches(COUNT) == "}";
        let (len, literal) = match (c, escaped) {
            (_, Some('p' | 'P' | 'u')) if rest[2..].starts_with('{') => (braced.len().max(2), None),
            (_, Some(mark)) => (1 + mark.len_utf8(), (mark.is_ascii_punctuation() || mark == ' ').then_some(mark)),
            ('{', _) if braced.get(1..).is_some_and(is_count) => (braced.len(), None),
            ('{' | '}' | ']', _) if !in_class => (1, Some(c)),
            ('-', _) if in_class && (follows_set || is_set(&rest[1..])) => (1, Some(c)),
            _ => (c.len_utf8(), None),
        };
        follows_set = is_set(rest);
        in_class = c == '[' || (in_class && c != ']');
        strict += &literal.map_or_else(|| rest[..len].into(), |mark| format!("\\x{:02X}", mark as u8));
        rest = &rest[len..];
    }
    strict
}

fn parse(pattern: &str) -> Result<Hir, String> {
    let translated = jsonschema_regex::to_rust_regex(pattern);
    let parsed = regex_syntax::parse(&name_lookaheads(translated.as_deref().unwrap_or(pattern)));
    match parsed {
        Ok(hir) if translated.is_ok() => Ok(hir),
        Err(regex_syntax::Error::Parse(error)) => Err(error.kind().to_string()),
        Err(regex_syntax::Error::Translate(error)) => Err(error.kind().to_string()),
        _ => Err("it is not a regular expression".into()),
    }
}

fn name_lookaheads(pattern: &str) -> String {
    let (mut named, mut open_classes) = (String::new(), 0usize);
    let mut chars = pattern.char_indices();
    while let Some((at, c)) = chars.next() {
        named.push(c);
        match (c, pattern.get(at..at + 3)) {
            ('\\', _) => named.extend(chars.next().map(|(_, escaped)| escaped)),
            ('[', _) => open_classes += 1,
            (']', _) => open_classes = open_classes.saturating_sub(1),
            (_, Some(opening @ ("(?=" | "(?!"))) if open_classes == 0 => {
                named += &format!("?P<{}{at}>", if opening == "(?=" { AHEAD } else { NOT_AHEAD });
                chars.nth(1);
            }
            _ => {}
        }
    }
    named
}

/// The body of a lookahead, and whether it must be found.
fn lookahead(hir: &Hir) -> Option<(&Hir, bool)> {
    let HirKind::Capture(group) = hir.kind() else { return None };
    let name = group.name.as_deref()?;
    (name.starts_with(AHEAD) || name.starts_with(NOT_AHEAD)).then(|| (&*group.sub, name.starts_with(AHEAD)))
}

fn has_lookahead(hir: &Hir) -> bool {
    lookahead(hir).is_some() || hir.kind().subs().iter().any(has_lookahead)
}

fn has_assertion(hir: &Hir) -> bool {
    !hir.properties().look_set().is_empty() || has_lookahead(hir)
}

#[derive(Clone, Copy, PartialEq)]
enum AtStart {
    Yes,
    No,
    Perhaps,
}

impl AtStart {
    fn after(self, hir: &Hir) -> Self {
        match (hir.properties().minimum_len(), hir.properties().maximum_len()) {
            _ if self == Self::No || lookahead(hir).is_some() => self,
            (_, Some(0)) => self,
            (Some(1..), _) if !has_lookahead(hir) => Self::No,
            _ => Self::Perhaps,
        }
    }
}

struct Translator {
    copied: usize,
}

impl Translator {
    /// `hir`, followed by `rest` up to the end of the string.
    fn before(&mut self, hir: &Hir, rest: RegexAst, start: AtStart) -> Result<RegexAst, String> {
        if !has_assertion(hir) {
            return Ok(RegexAst::Concat(vec![plain(hir), rest]));
        }
        if let Some((body, wanted)) = lookahead(hir) {
            let found = self.before(body, any_text(), start)?;
            return Ok(RegexAst::And(vec![rest, if wanted { found } else { RegexAst::Not(Box::new(found)) }]));
        }
        match hir.kind() {
            HirKind::Look(Look::Start) if start == AtStart::Yes => Ok(rest),
            HirKind::Look(Look::Start) if start == AtStart::No => Ok(RegexAst::NoMatch),
            HirKind::Look(Look::End) => Ok(RegexAst::And(vec![rest, RegexAst::EmptyString])),
            HirKind::Capture(group) => self.before(&group.sub, rest, start),
            HirKind::Concat(parts) => {
                let starts = parts.iter().scan(start, |start, part| Some(std::mem::replace(start, start.after(part))));
                let parts: Vec<_> = parts.iter().zip(starts).collect();
                parts.into_iter().try_rfold(rest, |rest, (part, start)| self.before(part, rest, start))
            }
            HirKind::Alternation(branches) => self.any_before(branches, &rest, start),
            HirKind::Repetition(repeat) if (repeat.min, repeat.max) == (0, Some(1)) => {
                self.any_before(&[Hir::empty(), (*repeat.sub).clone()], &rest, start)
            }
            HirKind::Repetition(repeat)
                if is_end(&rest)
                    && let Some(tempered) = tempered(repeat) =>
            {
                Ok(RegexAst::Concat(vec![tempered, rest]))
            }
            _ => Err("word boundaries, and anchors or lookaheads in a repeated part, are not supported".into()),
        }
    }

    fn any_before(&mut self, branches: &[Hir], rest: &RegexAst, start: AtStart) -> Result<RegexAst, String> {
        self.copied += branches.len() * size(rest);
        if self.copied > MAX_COPIED_NODES {
            return Err("it has too many alternatives with anchors or lookaheads".into());
        }
        let branches = branches.iter().map(|branch| self.before(branch, rest.clone(), start));
        Ok(RegexAst::Or(branches.collect::<Result<_, _>>()?))
    }
}

fn is_end(rest: &RegexAst) -> bool {
    matches!(rest, RegexAst::EmptyString) || matches!(rest, RegexAst::And(parts) if parts.iter().any(is_end))
}

/// `((?!word).)*` up to the end of the string, the idiom for text that does not contain a word.
fn tempered(repeat: &Repetition) -> Option<RegexAst> {
    let body = if let HirKind::Capture(group) = repeat.sub.kind() { &group.sub } else { &repeat.sub };
    let HirKind::Concat(parts) = body.kind() else { return None };
    let (character, guards) = parts.split_last().filter(|(last, _)| matches!(last.kind(), HirKind::Class(_)))?;
    let absent = |guard| {
        let (word, wanted) = lookahead(guard)?;
        let is_word = !wanted && !has_assertion(word) && word.properties().minimum_len() != Some(0);
        is_word.then(|| RegexAst::Not(Box::new(RegexAst::Concat(vec![any_text(), plain(word), any_text()]))))
    };
    let text = RegexAst::Repeat(Box::new(plain(character)), repeat.min, repeat.max.unwrap_or(u32::MAX));
    Some(RegexAst::And(guards.iter().map(absent).chain([Some(text)]).collect::<Option<_>>()?))
}

/// Readies an expression for JSON quoting. That lets `\"` and `\\` into any class that has all control characters,
/// such as `[^"]`. So classes lose NUL, which a string with a pattern has no way to spell.
pub(super) fn drop_nul(regex: &mut RegexAst) {
    match regex {
        RegexAst::And(parts) | RegexAst::Or(parts) | RegexAst::Concat(parts) => parts.iter_mut().for_each(drop_nul),
        RegexAst::Not(inner) | RegexAst::Repeat(inner, ..) => drop_nul(inner),
        RegexAst::Regex(source) if source.contains('\0') => {
            if let Ok(HirKind::Class(Class::Unicode(mut class))) = regex_syntax::parse(source).map(Hir::into_kind) {
                let has = |c| class.iter().any(|range| (range.start()..=range.end()).contains(&c));
                if !has('"') || !has('\\') {
                    class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\0', '\0')]));
                    *regex = plain(&Hir::class(Class::Unicode(class)));
                }
            }
        }
        _ => {}
    }
}

fn size(regex: &RegexAst) -> usize {
    1 + regex.get_args().iter().map(size).sum::<usize>()
}

/// For a part with no anchor or lookahead.
fn plain(hir: &Hir) -> RegexAst {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => RegexAst::EmptyString,
        HirKind::Literal(literal) => RegexAst::ByteLiteral(literal.0.to_vec()),
        HirKind::Class(_) => RegexAst::Regex(hir.to_string()),
        HirKind::Repetition(it) => RegexAst::Repeat(Box::new(plain(&it.sub)), it.min, it.max.unwrap_or(u32::MAX)),
        HirKind::Capture(group) => plain(&group.sub),
        HirKind::Concat(parts) => RegexAst::Concat(parts.iter().map(plain).collect()),
        HirKind::Alternation(branches) => RegexAst::Or(branches.iter().map(plain).collect()),
    }
}
