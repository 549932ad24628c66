//! Sorts out the labels that cannot be learned from, and names them.

use qwen_run_format::pointer::places;
use sha2::{Digest, Sha256};

use super::respell::respell;
use super::{Task, name};
use crate::candidates::text;
use crate::compare::same;
use crate::{Label, Lesson};

/// Whether its answer satisfies the format, so that what it leaves out has no value.
pub fn fits(task: &Task, label: &Label) -> bool {
    let written = if task.format.is_json() { label.answer.to_string() } else { text(&label.answer) };
    task.format.validate_shape(&written).is_ok()
}

/// One label for each text, in the order of their texts' hashes, and the beginning of their lesson.
pub fn usable(task: &Task, mut labels: Vec<Label>) -> Result<(Vec<Label>, Lesson), String> {
    labels
        .iter_mut()
        .zip(1..)
        .for_each(|(label, number): (_, usize)| _ = label.id.get_or_insert_with(|| number.to_string()));
    labels.iter_mut().filter(|it| !fits(task, it)).for_each(|it| respell(task, &mut it.answer));
    let empty: Vec<_> = labels.extract_if(.., |it| it.record.is_blank()).map(|it| name(&it)).collect();
    let mut keyed: Vec<_> = labels.into_iter().map(|label| (label.record.key(), label)).collect();
    keyed.sort_by_key(|(key, _)| *key);
    let (mut usable, mut contradicting, mut digest) = (Vec::new(), Vec::new(), Sha256::new());
    for twins in keyed.chunk_by(|a, b| a.0 == b.0) {
        let (key, first) = &twins[0];
        if twins.iter().all(|(_, other)| same(&first.answer, &other.answer) && same(&other.answer, &first.answer)) {
            digest.update(format!("{} {} {}\n", key.0, first.record.boxes.len(), first.answer));
            usable.push(first.clone());
        } else {
            contradicting.push(twins.iter().map(|(_, it)| name(it)).collect::<Vec<_>>().join(" and "));
        }
    }
    let unfit: Vec<_> = usable.iter().filter(|it| !fits(task, it)).map(name).collect();
    let warnings = [
        ("labels that have no text are left out", empty),
        ("labels that give one text different answers are left out", contradicting),
        ("labels that break the schema teach only the values that they have", unfit),
    ];
    let warnings: Vec<_> =
        warnings.iter().filter(|it| !it.1.is_empty()).map(|(what, ids)| format!("{what}: {}", places(ids))).collect();
    if usable.is_empty() {
        let causes = warnings.iter().map(|it| format!(" ({it})")).collect::<String>();
        return Err(format!("there are no labels to learn from{causes}; give records that have a text and an answer"));
    }
    let lesson =
        Lesson { labels: usable.len(), warnings, digest: hex::encode(&digest.finalize()[..8]), ..Lesson::default() };
    Ok((usable, lesson))
}
