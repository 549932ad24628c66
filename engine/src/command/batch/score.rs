//! `--expect`: a batch's score, for a person to read.

use qwen_run_batch::{ListScore, Review, Score};

use crate::command::terminal::{table, visible};

pub fn describe(score: &Score) -> String {
    let fields = score.fields.iter().map(|field| vec![visible(&field.pointer), share(field.right, field.records)]);
    let head = vec!["Field".into(), "Right".into()];
    let whole = vec!["All fields".into(), share(score.right, score.records)];
    let mut parts = vec![table([head].into_iter().chain(fields).chain([whole]).collect())];
    let list = |ListScore { pointer, rows, missing, extra, reordered, .. }: &ListScore| {
        [visible(pointer)].into_iter().chain([rows, missing, extra, reordered].map(u64::to_string)).collect()
    };
    let head = ["List", "Rows expected", "Missing", "Extra", "Records in another order"].map(String::from).to_vec();
    parts.extend(
        (!score.lists.is_empty()).then(|| table([head].into_iter().chain(score.lists.iter().map(list)).collect())),
    );
    let remarks = [
        (score.unanswered, "Records without a usable answer, counted as wrong"),
        (score.unlabelled, "Records without an expected value, not scored"),
        (score.unreadable, "Expected values that should be plain numbers such as 1200.5 but are not, counted as wrong"),
    ];
    parts.extend(remarks.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}")));
    if !score.reviews.is_empty() {
        parts.push(reviews(score));
    }
    parts.extend(score.auroc.map(|auroc| format!("AUROC of confidence, right fields over wrong ones: {auroc:.3}")));
    parts.join("\n\n")
}

fn reviews(score: &Score) -> String {
    let answered = score.records - score.unanswered;
    let row = |&Review { below, held, caught, .. }: &Review| {
        let rest = share(score.right - (held - caught), answered - held);
        vec![below.to_string(), share(held, answered), share(caught, answered - score.right), rest]
    };
    let head = ["--review-below", "Records held", "Wrong records caught", "Right among the rest"];
    table([head.map(String::from).to_vec()].into_iter().chain(score.reviews.iter().map(row)).collect())
}

/// As in `78.3% (94/120)`.
fn share(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:5.1}% ({part}/{whole})", 100.0 * part as f64 / whole as f64) }
}
