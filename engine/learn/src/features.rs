//! What a ranker sees of a record. No feature names a kind of document or a word of any language.
//!
//! A run of tokens scores the sum of its *units*: its first token as a start, its last as an end, each token as a member,
//! and its line. So a record takes time by its tokens, and hardly by its runs. A date or a number has a unit of its own
//! in place of its members.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthChar;

use crate::label::WordBox;
use crate::tokens::{Gap, Key, Reading, Tokens};

/// How many words before a start count in any order, and after an end.
const NEAR: [usize; 2] = [8, 5];
/// How many words of the lines above and below do.
const LINE_WORDS: usize = 10;
/// A sum is looked for among so many numbers on either side.
const SUM_REACH: usize = 12;

/// Numbers the features that the labels have.
#[derive(Default)]
pub struct Vocabulary(FxHashMap<Key, u32>);

impl Vocabulary {
    /// Of the features that at least `least` of the records have.
    pub fn of<'a>(records: impl Iterator<Item = &'a Units<Key>>, least: u32) -> Self {
        let (mut seen, mut known) = (FxHashMap::<Key, (usize, u32)>::default(), FxHashMap::default());
        for (units, record) in records.zip(1..) {
            for &feature in &units.features {
                let (last, count) = seen.entry(feature).or_default();
                if std::mem::replace(last, record) != record {
                    *count += 1;
                    if *count == least {
                        known.insert(feature, known.len() as u32);
                    }
                }
            }
        }
        Self(known)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn numbered(&self, units: &Units<Key>) -> Units<u32> {
        let mut numbered = Units { features: Vec::new(), ends: Vec::new(), tokens: units.tokens, lines: units.lines };
        for unit in 0..units.len() {
            numbered.features.extend(units.get(unit).iter().filter_map(|it| self.0.get(it)));
            numbered.ends.push(numbered.features.len() as u32);
        }
        numbered
    }
}

/// Three units for each token, then one for each line, and one for each reading.
pub struct Units<T> {
    features: Vec<T>,
    ends: Vec<u32>,
    tokens: usize,
    lines: usize,
}

impl<T> Units<T> {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, unit: usize) -> &[T] {
        &self.features[unit.checked_sub(1).map_or(0, |last| self.ends[last] as usize)..self.ends[unit] as usize]
    }

    pub fn start(&self, token: usize) -> usize {
        3 * token
    }

    pub fn end(&self, token: usize) -> usize {
        3 * token + 1
    }

    pub fn member(&self, token: usize) -> usize {
        3 * token + 2
    }

    pub fn line(&self, line: usize) -> usize {
        3 * self.tokens + line
    }

    pub fn reading(&self, reading: usize) -> usize {
        3 * self.tokens + self.lines + reading
    }
}

/// A token as features have it.
#[derive(Clone, Copy)]
struct Word {
    /// In lower case. A number has only its shape.
    plain: u64,
    shape: u64,
    /// A word, or in a script without blanks a pair of characters.
    term: Option<u64>,
}

fn shape(word: &str) -> u64 {
    let class = |letter: char| match letter {
        _ if letter.is_numeric() && !letter.is_alphabetic() => '9',
        _ if letter.is_uppercase() => 'A',
        _ if letter.is_lowercase() => 'a',
        'ぁ'..='ゟ' => 'ぁ',
        'ァ'..='ヺ' | 'ー' => 'ァ',
        _ if letter.is_alphabetic() => '一',
        _ => letter,
    };
    let digits = word.rsplit(|it: char| !it.is_numeric()).next().map_or(0, |run| run.chars().count().min(6));
    let mut classes: Vec<char> = word.chars().map(class).collect();
    classes.dedup();
    classes.into_iter().fold(Key::EMPTY, |key, it| key.with(it.into())).with(digits as u64).0
}

fn words(tokens: &Tokens) -> Vec<Word> {
    let is_unspaced = |index| tokens.word(index).starts_with(|it: char| it.is_alphabetic() && it.width() == Some(2));
    let word = |index| {
        let (written, shape) = (tokens.word(index), shape(tokens.word(index)));
        let is_word = written.starts_with(char::is_alphabetic);
        let plain = if is_word { Key::of(&written.to_lowercase()).0 } else { shape };
        let pairs = index > 0 && is_unspaced(index) && is_unspaced(index - 1) && tokens.gap(index) < Gap::Cell;
        Word {
            plain,
            shape,
            term: is_word.then(|| if pairs { Key(plain).and(tokens.word(index - 1)).0 } else { plain }),
        }
    };
    (0..tokens.all.len()).map(word).collect()
}

/// Each word of a record, for telling how alike two records are.
pub fn terms(tokens: &Tokens) -> impl Iterator<Item = u64> {
    words(tokens).into_iter().filter_map(|word| word.term)
}

/// Small counts as they are, and larger ones by their order of size.
fn bucket(count: usize) -> u64 {
    if count < 4 { count as u64 } else { u64::from((count * count).ilog2()) }
}

struct Builder<'a> {
    tokens: &'a Tokens,
    words: Vec<Word>,
    lines: Vec<Range<usize>>,
    /// For each word, how often the record has it, and its first token.
    counts: FxHashMap<u64, (usize, usize)>,
    boxes: &'a [WordBox],
    usual_height: f32,
    units: Units<Key>,
}

pub fn of(tokens: &Tokens, boxes: &[WordBox]) -> Units<Key> {
    let lines: Vec<_> =
        (0..tokens.all.last().map_or(0, |it| it.line + 1)).map(|it| tokens.of_lines(it..it + 1)).collect();
    let (words, mut counts) = (words(tokens), FxHashMap::default());
    words.iter().zip(0..).for_each(|(word, index)| counts.entry(word.plain).or_insert((0, index)).0 += 1);
    let mut heights: Vec<f32> = boxes.iter().map(|it| it.bounds[3] - it.bounds[1]).collect();
    heights.sort_by(f32::total_cmp);
    let usual_height = heights.get(heights.len() / 2).copied().unwrap_or(0.0);
    let units = Units { features: Vec::new(), ends: Vec::new(), tokens: words.len(), lines: lines.len() };
    let mut builder = Builder { tokens, words, lines, counts, boxes, usual_height, units };
    for token in 0..tokens.all.len() {
        builder.start(token);
        builder.end(token);
        builder.member(token);
    }
    (0..builder.lines.len()).for_each(|line| builder.line(line));
    builder.readings();
    builder.units
}

impl Builder<'_> {
    fn add(&mut self, name: &str, values: &[u64]) {
        self.units.features.push(values.iter().fold(Key::of(name), |key, &it| key.with(it)));
    }

    fn close(&mut self) {
        self.units.ends.push(self.units.features.len() as u32);
    }

    /// The token `offset` from this one, if that is on its line.
    fn beside(&self, token: usize, offset: isize) -> Word {
        let is_near = |other: &usize| self.lines[self.tokens.all[token].line].contains(other);
        token
            .checked_add_signed(offset)
            .filter(is_near)
            .map_or(Word { plain: 0, shape: 0, term: None }, |it| self.words[it])
    }

    /// The first words among `tokens`, in any order.
    fn add_terms(&mut self, name: &str, tokens: impl Iterator<Item = usize>, most: usize) {
        let mut terms: Vec<_> = tokens.take(4 * most).filter_map(|it| self.words[it].term).take(most).collect();
        terms.sort_unstable();
        terms.dedup();
        terms.into_iter().for_each(|term| self.add(name, &[term]));
    }

    fn box_of(&self, token: usize) -> Option<WordBox> {
        let token = &self.tokens.all[token];
        let next = self.boxes.partition_point(|it| (it.text, it.chars.end) <= (token.text, token.char));
        self.boxes.get(next).filter(|it| it.text == token.text && it.chars.contains(&token.char)).cloned()
    }

    fn start(&mut self, token: usize) {
        let [far, before, own, next] = [-2, -1, 0, 1].map(|offset| self.beside(token, offset));
        let (here, gap) = (&self.tokens.all[token], self.tokens.gap(token) as u64);
        let line = self.lines[here.line].clone();
        self.add("start", &[own.plain]);
        self.add("start shape", &[own.shape, gap]);
        self.add("start shapes", &[before.shape, own.shape]);
        self.add("start pair", &[own.plain, next.plain]);
        self.add("start gap", &[gap]);
        self.add("before", &[before.plain]);
        self.add("before shape", &[before.shape, gap]);
        self.add("far before", &[far.plain]);
        self.add("pair before", &[far.plain, before.plain]);
        self.add("text", &[here.text as u64]);
        self.add("token", &[bucket(token / 8)]);
        self.add("column", &[bucket(here.cell - self.tokens.all[line.start].cell)]);
        self.add("column from the right", &[bucket(self.tokens.all[line.end - 1].cell - here.cell)]);
        let (count, first) = self.counts[&own.plain];
        self.add("start count", &[bucket(count), (first == token).into()]);
        self.add_terms("earlier in the line", (line.start..token).rev(), NEAR[0]);
        // In prose, the line's start means nothing.
        self.add_terms("earlier", (0..token).rev(), NEAR[0] / 2);
        if let Some(WordBox { page, bounds: [left, top, _, bottom], .. }) = self.box_of(token) {
            self.add("page", &[bucket(page)]);
            self.add("left", &[(left * 10.0) as u64]);
            self.add("top", &[(top * 12.0) as u64]);
            self.add("place", &[(left * 4.0) as u64, (top * 6.0) as u64]);
            self.add("height", &[(3.0 * (bottom - top) / self.usual_height + 0.5).min(9.0) as u64]);
        }
        self.close();
    }

    fn end(&mut self, token: usize) {
        let [last, own, after, far] = [-1, 0, 1, 2].map(|offset| self.beside(token, offset));
        let (gap, line_end) = (self.tokens.gap(token + 1) as u64, self.lines[self.tokens.all[token].line].end);
        self.add("end", &[own.plain]);
        self.add("end shape", &[own.shape, gap]);
        self.add("end shapes", &[own.shape, after.shape]);
        self.add("end pair", &[last.plain, own.plain]);
        self.add("end gap", &[gap]);
        self.add("after", &[after.plain]);
        self.add("after shape", &[after.shape, gap]);
        self.add("pair after", &[after.plain, far.plain]);
        self.add("across the end", &[own.plain, after.plain]);
        self.add_terms("later in the line", token + 1..line_end, NEAR[1]);
        if let Some(WordBox { bounds: [_, _, right, _], .. }) = self.box_of(token) {
            self.add("right", &[(right * 10.0) as u64]);
        }
        self.close();
    }

    fn member(&mut self, token: usize) {
        self.add("member", &[self.words[token].plain]);
        self.add("member shape", &[self.words[token].shape]);
        self.close();
    }

    fn line(&mut self, line: usize) {
        let count = self.lines.len();
        self.add("line", &[bucket(line)]);
        self.add("line from the end", &[bucket(count - 1 - line)]);
        self.add("share of the lines", &[(10 * line / count) as u64]);
        self.add("line's length", &[bucket(self.lines[line].len())]);
        let [above, below] = [line.wrapping_sub(1), line + 1].map(|it| self.lines.get(it).cloned().unwrap_or_default());
        for (name, other) in [("above", &above), ("below", &below)] {
            let first = other.clone().next().map_or(0, |it| self.words[it].shape);
            self.add(name, &[first, other.clone().last().map_or(0, |it| self.words[it].shape)]);
        }
        self.add_terms("above", above.rev(), LINE_WORDS);
        self.add_terms("below", below, LINE_WORDS);
        self.close();
    }

    fn readings(&mut self) {
        let all = &self.tokens.readings;
        let classes: Vec<u64> = all.iter().map(|it| self.class(it)).collect();
        // By class, the distinct values in order. By class and value, the readings.
        let (mut values, mut places) = (FxHashMap::<u64, Vec<f64>>::default(), FxHashMap::<_, Vec<usize>>::default());
        let value = |it: &Reading| {
            it.number().unwrap_or_else(|| {
                it.literal.forms[0].replace(|it: char| !it.is_ascii_digit(), "").parse().unwrap_or(0.0)
            })
        };
        for (index, reading) in all.iter().enumerate() {
            let same = places.entry((classes[index], value(reading).to_bits())).or_default();
            values.entry(classes[index]).or_default().extend(same.is_empty().then(|| value(reading)));
            same.push(index);
        }
        values.values_mut().for_each(|all| all.sort_by(f64::total_cmp));
        let mut earlier = FxHashMap::<u64, usize>::default();
        for (index, (reading, &class)) in all.iter().zip(&classes).enumerate() {
            let (own, ordered) = (value(reading), &values[&class]);
            let (same, rank) = (&places[&(class, own.to_bits())], ordered.partition_point(|it| *it < own));
            let is_peer = |other: &usize| classes[*other] == class;
            let before: Vec<_> = (0..index).rev().take(8 * SUM_REACH).filter(is_peer).take(SUM_REACH).collect();
            let after: Vec<_> = (index + 1..all.len()).take(8 * SUM_REACH).filter(is_peer).take(SUM_REACH).collect();
            let line_of = |it: usize| self.tokens.all[all[it].tokens.start].line;
            let in_line =
                [&before, &after].map(|side| side.iter().filter(|&&it| line_of(it) == line_of(index)).count());
            self.add("class", &[class]);
            self.add("doubtful", &[reading.literal.is_doubtful.into()]);
            self.add("from the largest", &[class, bucket(ordered.len() - 1 - rank)]);
            self.add("from the least", &[class, bucket(rank)]);
            self.add("times", &[class, bucket(same.len())]);
            self.add("first or last", &[(same[0] == index).into(), (same[same.len() - 1] == index).into()]);
            let count = earlier.entry(class).and_modify(|it| *it += 1).or_default();
            self.add("earlier in its class", &[class, bucket(*count)]);
            self.add("earlier in the line", &[bucket(in_line[0])]);
            self.add("later in the line", &[bucket(in_line[1])]);
            if !reading.literal.is_date {
                self.add("size", &[if own == 0.0 { 0 } else { (own.abs().log10() + 10.0) as u64 }, (own < 0.0).into()]);
                let [before, after] =
                    [before, after].map(|side| side.into_iter().map(|it| value(&all[it])).collect::<Vec<_>>());
                self.sums(own, &before, &after);
            }
            self.close();
        }
    }

    /// Readings are compared with those that are written alike.
    fn class(&self, reading: &Reading) -> u64 {
        let written = &self.tokens.texts[reading.literal.text].1[reading.literal.bytes.clone()];
        let plainest = reading.literal.forms.last().map_or("", String::as_str);
        let digits = |text: &str| text.chars().filter(|it| it.is_numeric()).skip_while(|it| *it == '0').count();
        let decimals =
            written.rfind(['.', ',']).map(|at| written[at + 1..].chars().take_while(|it| it.is_numeric()).count());
        match decimals {
            _ if reading.literal.is_date => 10 + reading.literal.forms.len() as u64,
            _ if reading.literal.is_fragment => 0,
            // As where a percentage is read as a share.
            _ if written.contains('%') && plainest.contains('.') && !written.contains(['.', ',']) => 1,
            Some(1 | 2) => 2,
            _ if digits(plainest) > 7 && decimals.is_none() => 3,
            _ => 4,
        }
    }

    /// Whether a number is a sum or a difference of its neighbours, which are given from the nearest.
    fn sums(&mut self, own: f64, before: &[f64], after: &[f64]) {
        let is_own = |other: f64| own != 0.0 && (other - own).abs() <= 1e-9 * own.abs();
        let has_pair = |side: &[f64], sign: f64| {
            (0..side.len()).any(|a| {
                side[a + 1..].iter().any(|&b| b != 0.0 && side[a] != 0.0 && is_own((side[a] + sign * b).abs()))
            })
        };
        let is_total =
            before.iter().scan(0.0, |sum, it| Some(std::mem::replace(sum, *sum + it) + it)).skip(1).any(is_own);
        let is_product = before.len() > 1 && is_own(before[0] * before[1]);
        let found = [
            has_pair(before, 1.0),
            has_pair(before, -1.0),
            has_pair(after, 1.0),
            has_pair(after, -1.0),
            is_total,
            is_product,
        ];
        (0..).zip(found).filter(|(_, is_found)| *is_found).for_each(|(kind, _)| self.add("sum", &[kind]));
    }
}
