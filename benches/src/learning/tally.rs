//! How right the answers are with one number of labels.

use std::fmt;

use qwen_run::Answer;
use serde_json::Value;

/// The share of wrong records that may be among those which pass unreviewed.
const ERRORS: f64 = 0.03;

struct Scored {
    is_right: bool,
    is_unseen: bool,
    /// Of its least sure value. A record that is held has none.
    confidence: Option<f32>,
}

pub struct Tally {
    pub labels: usize,
    is_loose: bool,
    /// By draw.
    records: Vec<Vec<Scored>>,
    /// The values that are right, that were given, and that were expected.
    values: [usize; 3],
    /// The sum of the given values' confidences.
    confidence: f64,
}

pub fn plain(text: &str) -> String {
    text.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Each value that is not null, with the keys that lead to it, in order.
pub fn values(answer: &Value, is_loose: bool) -> Vec<(String, String)> {
    let inside = |(key, member): (&String, _)| {
        values(member, is_loose).into_iter().map(|(at, it)| (format!("/{key}{at}"), it)).collect::<Vec<_>>()
    };
    let mut all: Vec<_> = match answer {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().flat_map(|it| values(it, is_loose)).collect(),
        Value::Object(members) => members.iter().flat_map(inside).collect(),
        Value::String(text) if is_loose => vec![(String::new(), plain(text))],
        Value::String(text) => vec![(String::new(), text.split_whitespace().collect::<Vec<_>>().join(" "))],
        other => vec![(String::new(), other.as_f64().map_or_else(|| other.to_string(), |it| it.to_string()))],
    };
    all.sort();
    all
}

impl Tally {
    pub const HEAD: &str = "| Labels | Records right | F1 of values | Values right | Their mean confidence | Unseen right | Pass at 3% errors |\n\
        |--:|--:|--:|--:|--:|--:|--:|";

    pub fn new(labels: usize, draws: usize, is_loose: bool) -> Self {
        Self { labels, is_loose, records: (0..draws).map(|_| Vec::new()).collect(), values: [0; 3], confidence: 0.0 }
    }

    /// Gives the values that were missed, and those that were wrong.
    pub fn add(&mut self, draw: usize, right: &Value, answer: &Answer, is_unseen: bool) -> [Vec<(String, String)>; 2] {
        let given = values(&serde_json::from_str(&answer.content).unwrap_or_default(), self.is_loose);
        let (expected, mut left) = (values(right, self.is_loose), given.clone());
        let mut missed = expected.clone();
        missed.retain(|value| left.iter().position(|it| it == value).map(|at| left.swap_remove(at)).is_none());
        let found = expected.len() - missed.len();
        self.values.iter_mut().zip([found, given.len(), expected.len()]).for_each(|(sum, count)| *sum += count);
        let confidences = || answer.confidence.iter().flatten();
        let is_given = |(at, _): &(&String, _)| answer.sources.as_ref().is_some_and(|all| all.contains_key(*at));
        self.confidence += confidences().filter(is_given).map(|it| f64::from(*it.1)).sum::<f64>();
        let confidence = answer.usable.then(|| confidences().map(|it| *it.1).fold(1.0, f32::min));
        self.records[draw].push(Scored { is_right: given == expected, is_unseen, confidence });
        [missed, left]
    }

    /// The share of the records that are right in each draw, from the least.
    pub fn shares(&self) -> Vec<f64> {
        let mut all: Vec<_> = self
            .records
            .iter()
            .map(|all| all.iter().filter(|it| it.is_right).count() as f64 / all.len() as f64)
            .collect();
        all.sort_by(f64::total_cmp);
        all
    }
}

/// The largest share that one threshold lets pass with few enough errors.
fn passing(all: &[&Scored]) -> f64 {
    let mut sure: Vec<_> = all.iter().filter_map(|it| Some((it.confidence?, it.is_right))).collect();
    sure.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    let wrong = sure.iter().scan(0, |wrong, (_, is_right)| {
        *wrong += usize::from(!is_right);
        Some(*wrong)
    });
    wrong
        .zip(1..)
        .filter(|&(wrong, count)| wrong as f64 <= ERRORS * f64::from(count))
        .last()
        .map_or(0.0, |it| f64::from(it.1) / all.len() as f64)
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (all, shares): (Vec<_>, _) = (self.records.iter().flatten().collect(), self.shares());
        let (count, [found, given, expected]) = (self.records[0].len() as f64, self.values.map(|it| it as f64));
        let (mean, range) = (
            shares.iter().sum::<f64>() / shares.len() as f64,
            [shares[0], shares[shares.len() - 1]].map(|it| it * count),
        );
        let percent =
            |part: f64, whole: f64| if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { String::new() };
        let unseen = || all.iter().filter(|it| it.is_unseen);
        write!(
            f,
            "| {} | {:.1} ({:.0} to {:.0}) | {} ",
            self.labels,
            mean * count,
            range[0],
            range[1],
            percent(2.0 * found, given + expected)
        )?;
        write!(f, "| {} | {} ", percent(found, given), percent(self.confidence, given))?;
        write!(
            f,
            "| {} | {} |",
            percent(unseen().filter(|it| it.is_right).count() as f64, unseen().count() as f64),
            percent(passing(&all), 1.0)
        )
    }
}
