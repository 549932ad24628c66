//! How right a batch's answers are, and how well their confidences tell the wrong ones.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::expected::Expected;
use super::line::Report;

const THRESHOLDS: [f32; 6] = [0.5, 0.7, 0.8, 0.9, 0.95, 0.99];

/// The answers of a batch, measured against the right ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// The records that were scored.
    pub records: u64,
    /// Those of them whose every field is right.
    pub right: u64,
    /// Those of them whose answer is neither usable nor held for review. All their fields count as wrong.
    pub unanswered: u64,
    /// The records that were not scored, as they have no right answer.
    pub unlabelled: u64,
    /// The right values that are texts such as `1,200`, where the answer has a number. They count as wrong.
    pub unreadable: u64,
    /// Each field of the right answers, in the order in which they first occur.
    pub fields: Vec<FieldScore>,
    /// Each list among them.
    pub lists: Vec<ListScore>,
    /// What several review thresholds would do. It is empty unless answers have confidences.
    pub reviews: Vec<Review>,
    /// The chance that a right field has a higher confidence than a wrong one, with a tie as a half.
    ///
    /// It needs a right field and a wrong field that both have a confidence.
    pub auroc: Option<f64>,
}

/// How often one field is right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FieldScore {
    /// Its JSON pointer. That of a list's cells has `*` for the item.
    pub pointer: String,
    /// The records that have a right value for it, or the items that have.
    pub records: u64,
    /// Those whose answer has that value.
    pub right: u64,
}

/// How the items of one list compare with the right ones. Each is paired with the one that it shares most values with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListScore {
    /// Its JSON pointer.
    pub pointer: String,
    /// The items of the right answers.
    pub rows: u64,
    /// Those that the answers lack.
    pub missing: u64,
    /// The items of the answers that are none of them.
    pub extra: u64,
    /// The records that have them in another order.
    pub reordered: u64,
}

/// What [`Options::review_below`](qwen_run_core::Options::review_below) would do with the scored records that have an answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Review {
    /// The threshold.
    pub below: f32,
    /// The records that it would hold.
    pub held: u64,
    /// Those of them that have a wrong field.
    pub caught: u64,
}

#[derive(Clone, Debug)]
pub struct Scorer {
    is_json: bool,
    score: Score,
    /// Where each pointer is in the score's fields.
    places: HashMap<String, usize>,
    /// The confidence of each field that has one, and whether the field is right.
    ranked: Vec<(f32, bool)>,
    has_confidence: bool,
}

impl Scorer {
    pub fn new(is_json: bool) -> Self {
        let reviews = THRESHOLDS.map(|below| Review { below, held: 0, caught: 0 }).to_vec();
        let score = Score { reviews, ..Score::default() };
        Self { is_json, score, places: HashMap::new(), ranked: Vec::new(), has_confidence: false }
    }

    pub fn add(&mut self, report: &Report, expected: Option<&Expected>) {
        let Some(expected) = expected else { return self.score.unlabelled += 1 };
        let answer = self.answer(report);
        let fields = expected.compare(answer.as_ref());
        let is_right = fields.iter().all(|field| field.is_right);
        self.score.records += 1;
        self.score.right += u64::from(is_right);
        self.score.unanswered += u64::from(answer.is_none());
        for field in &fields {
            let place = *self.places.entry(field.name.clone()).or_insert_with(|| {
                self.score.fields.push(FieldScore { pointer: field.name.clone(), records: 0, right: 0 });
                self.score.fields.len() - 1
            });
            self.score.unreadable += u64::from(field.is_unreadable);
            if let Some(rows) = &field.rows {
                let lists = &mut self.score.lists;
                let list = match lists.iter().position(|it| it.pointer == field.name) {
                    Some(known) => &mut lists[known],
                    None => lists.push_mut(ListScore { pointer: field.name.clone(), ..ListScore::default() }),
                };
                list.rows += rows.expected as u64;
                list.missing += rows.missing as u64;
                list.extra += rows.extra as u64;
                list.reordered += u64::from(rows.is_reordered);
            }
            self.score.fields[place].records += 1;
            self.score.fields[place].right += u64::from(field.is_right);
        }

        let Some(confidences) = report.confidence.as_ref().filter(|_| answer.is_some()) else { return };
        self.has_confidence = true;
        self.ranked.extend(
            fields
                .iter()
                .filter(|it| !it.is_cell)
                .filter_map(|field| Some((lowest(confidences, &field.pointer)?, field.is_right))),
        );
        let least = lowest(confidences, "");
        for review in self.score.reviews.iter_mut().filter(|review| least.is_some_and(|least| least < review.below)) {
            review.held += 1;
            review.caught += u64::from(!is_right);
        }
    }

    fn answer(&self, report: &Report) -> Option<Value> {
        let content = report.whole_answer()?;
        let json = serde_json::from_str(content).ok();
        // Free text may be JSON too, if the prompt asked for it.
        json.filter(|json: &Value| self.is_json || json.is_object()).or_else(|| Some(content.into()))
    }

    pub fn score(&self) -> Score {
        let reviews = if self.has_confidence { self.score.reviews.clone() } else { Vec::new() };
        Score { reviews, auroc: auroc(self.ranked.clone()), ..self.score.clone() }
    }
}

/// The lowest confidence of the value at `pointer`, of the values inside it, and of those that it is inside.
fn lowest(confidences: &BTreeMap<String, f32>, pointer: &str) -> Option<f32> {
    let is_within = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let related = confidences.iter().filter(|(other, _)| is_within(other, pointer) || is_within(pointer, other));
    related.map(|(_, confidence)| *confidence).reduce(f32::min)
}

fn auroc(mut ranked: Vec<(f32, bool)>) -> Option<f64> {
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut right, mut wrong, mut wins) = (0.0, 0.0, 0.0);
    for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
        let tied_right = tied.iter().filter(|(_, is_right)| *is_right).count() as f64;
        let tied_wrong = tied.len() as f64 - tied_right;
        wins += tied_right * (wrong + tied_wrong / 2.0);
        right += tied_right;
        wrong += tied_wrong;
    }
    (right > 0.0 && wrong > 0.0).then(|| wins / (right * wrong))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn auroc_equals_the_count_over_all_pairs() {
        let mut random = fastrand::Rng::with_seed(5);
        let ranked: Vec<(f32, bool)> = (0..200).map(|_| (f32::from(random.u8(..9)) / 8.0, random.bool())).collect();
        let of = |kind: bool| ranked.iter().filter(move |field| field.1 == kind).map(|field| field.0);
        let points = |right: f32, wrong: f32| if right == wrong { 0.5 } else { f64::from(right > wrong) };
        let pairs: Vec<f64> = of(true).flat_map(|right| of(false).map(move |wrong| points(right, wrong))).collect();
        assert_eq!(auroc(ranked.clone()), Some(pairs.iter().sum::<f64>() / pairs.len() as f64));
        assert_eq!(auroc(vec![(0.5, true)]), None);
    }

    #[test]
    fn a_threshold_holds_a_record_by_its_least_sure_field() {
        let expected = Expected::new(vec![("answer", json!({"a": 1, "ab": [2]}))], true).unwrap();
        let mut scorer = Scorer::new(true);
        for (status, content, [a, item]) in [
            ("valid", r#"{"a": 1, "ab": [2]}"#, [1.0, 0.9]),
            ("valid", r#"{"a": 1, "ab": [3]}"#, [0.75, 0.85]),
            ("needs_human_review", r#"{"a": 2, "ab": [2]}"#, [0.1, 1.0]),
            ("rejected", r#"{"a": 1, "ab": [2]}"#, [0.1, 0.1]),
        ] {
            let confidence = json!({"/a": a, "/ab/0": item});
            let line =
                json!({"status": status, "usable": status == "valid", "content": content, "confidence": confidence});
            scorer.add(&serde_json::from_value(line).unwrap(), expected.as_ref());
        }
        let score = scorer.score();
        assert_eq!((score.records, score.right, score.unanswered), (4, 1, 1));
        assert_eq!(score.fields.iter().map(|field| field.right).collect::<Vec<_>>(), [2, 2, 2]);
        let reviews: Vec<_> = score.reviews.iter().map(|review| (review.held, review.caught)).collect();
        assert_eq!(reviews, [(1, 1), (1, 1), (2, 2), (2, 2), (3, 2), (3, 2)]);
        assert_eq!(score.auroc, Some(7.0 / 8.0));
    }
}
