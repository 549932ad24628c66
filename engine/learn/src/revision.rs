//! Writes the model's answer anew with the values that are likelier.

use std::collections::{BTreeMap, HashMap, HashSet};

use qwen_run_format::edit::{Edit, Edited};
use qwen_run_format::pointer::{self, parent};
use serde_json::Value;

use crate::field::{Place, Step};
use crate::slot::{Scored, Slot};
use crate::{FirstAnswer, Guess};

/// An answer after learning has had its say.
pub struct Revision {
    /// The answer. All that has not changed keeps its spelling.
    pub content: String,
    /// By pointer: the probability of being right for a field that was learned, and otherwise the model's confidence.
    /// For a list of plain values, it is the probability that no item is missing.
    pub confidence: BTreeMap<String, f32>,
    /// The pointers of the values that the ranker has decided, be they the model's or not.
    pub decided: HashSet<String>,
    /// Those of them that are not the model's.
    pub changed: HashSet<String>,
    edited: Edited,
}

impl Revision {
    /// Where a value of the first answer is now, unless it has been replaced or taken out.
    pub fn moved(&self, pointer: &str) -> Option<String> {
        self.edited.moved(pointer).filter(|it| !self.changed.contains(it))
    }
}

/// A change to one value, with any new one as JSON.
enum Change {
    Edit(Edit),
    /// Adds a member or an item.
    Add(String),
}

struct Reviser<'a> {
    guess: &'a Guess,
    /// The first answer with the changes so far, but for the items that go.
    value: Value,
    edits: HashMap<String, Edit>,
    /// The pointer of a list or an object, any key, the value, and its probability.
    additions: Vec<(String, Option<String>, String, f32)>,
}

impl Guess {
    /// Unless it `may_change` values, only their confidence is fitted. `None` if the first answer does not parse.
    pub fn revise(&self, first: &FirstAnswer, may_change: bool) -> Option<Revision> {
        let given = self.reading.given(self.learned.task(), first)?;
        let mut reviser =
            Reviser { guess: self, value: given.value.clone(), edits: HashMap::new(), additions: Vec::new() };
        let (mut confidence, mut decided) = (first.confidence.clone(), HashSet::new());
        for (scored, verdict) in self.fields() {
            let slots = scored.slots(&given);
            let mut listed: HashSet<_> = slots.iter().filter_map(|slot| slot.choices[0].loose_key).collect();
            let mut is_complete = 1.0;
            for slot in &slots {
                let is_possible = |&(choice, probability): &(usize, f32)| {
                    let is_twice =
                        scored.candidates.field.place() == Place::Item && slot.repeats(&slot.choices[choice], &listed);
                    choice == 0
                        || may_change
                            && verdict.is_used
                            && !is_twice
                            && reviser.change(scored, slot, choice, probability)
                };
                let (choice, probability) = verdict.blend.ranked(slot).into_iter().find(is_possible)?;
                listed.extend(slot.choices[choice].loose_key);
                if slot.is_addition {
                    is_complete *= if choice == 0 { probability } else { 1.0 };
                    confidence.insert(slot.pointer.clone(), is_complete);
                } else if given.value.pointer(&slot.pointer).is_some() {
                    confidence.insert(slot.pointer.clone(), probability);
                    decided.extend(verdict.is_used.then(|| slot.pointer.clone()));
                }
            }
        }
        Some(reviser.write(&first.content, confidence, decided))
    }
}

impl Reviser<'_> {
    /// Takes a choice, unless the schema would find more fault with the answer.
    fn change(&mut self, scored: Scored, slot: &Slot, choice: usize, probability: f32) -> bool {
        let Some(schema) = self.guess.learned.task().format.schema() else { return false };
        let (field, is_there) = (scored.candidates.field, self.value.pointer(&slot.pointer).is_some());
        let key = if let Some(Step::Member(key)) = field.steps.last() { Some(key) } else { None };
        let changes: Vec<Change> = match slot.choices[choice].candidate.map(|it| scored.candidates.spellings(it)) {
            Some(spellings) if slot.is_addition || !is_there => spellings.into_iter().map(Change::Add).collect(),
            Some(spellings) => spellings.into_iter().map(|json| Change::Edit(Edit::Replace(json))).collect(),
            None if key.is_some() || slot.pointer.is_empty() => {
                [Edit::Replace("null".into()), Edit::Remove].map(Change::Edit).into()
            }
            None => vec![Change::Edit(Edit::Remove)],
        };
        let holder = if slot.is_addition { Some(&*slot.pointer) } else { parent(&slot.pointer) };
        let faults = schema.count_faults(&self.value);
        for change in changes {
            let Some(tried) =
                self.tried(&change, &slot.pointer, holder, key).filter(|it| schema.count_faults(it) <= faults)
            else {
                continue;
            };
            // The pointers of later items must hold until the end.
            if key.is_some() || !matches!(change, Change::Edit(Edit::Remove)) {
                self.value = tried;
            }
            match change {
                Change::Edit(edit) => drop(self.edits.insert(slot.pointer.clone(), edit)),
                Change::Add(json) => {
                    self.additions.push((holder.unwrap_or("").into(), key.cloned(), json, probability))
                }
            }
            return true;
        }
        false
    }

    fn tried(&self, change: &Change, at: &str, holder: Option<&str>, key: Option<&String>) -> Option<Value> {
        let mut value = self.value.clone();
        match (change, key) {
            (Change::Edit(Edit::Replace(json)), _) => *value.pointer_mut(at)? = serde_json::from_str(json).ok()?,
            (Change::Add(json), Some(key)) => value.pointer_mut(holder?)?[key] = serde_json::from_str(json).ok()?,
            (Change::Add(json), None) => {
                value.pointer_mut(holder?)?.as_array_mut()?.push(serde_json::from_str(json).ok()?)
            }
            (Change::Edit(Edit::Remove), Some(key)) => drop(value.pointer_mut(holder?)?.as_object_mut()?.remove(key)),
            (Change::Edit(Edit::Remove), None) => {
                drop(value.pointer_mut(holder?)?.as_array_mut()?.remove(at.rsplit('/').next()?.parse().ok()?));
            }
        }
        Some(value)
    }

    /// `confidence` and `decided` are by the pointers of the first answer.
    fn write(self, first: &str, confidence: BTreeMap<String, f32>, decided: HashSet<String>) -> Revision {
        let edited = Edited::new(first, &self.edits);
        let whole = self.edits.get("").and_then(|edit| if let Edit::Replace(json) = edit { Some(json) } else { None });
        // Only removals move values.
        let removals =
            Edited::new(first, &self.edits.clone().into_iter().filter(|(_, edit)| *edit == Edit::Remove).collect());
        let mut revision = Revision {
            content: whole.unwrap_or(&edited.text).clone(),
            confidence: confidence.into_iter().filter_map(|(at, it)| Some((removals.moved(&at)?, it))).collect(),
            decided: decided.iter().filter_map(|at| removals.moved(at)).collect(),
            changed: self.edits.keys().filter_map(|at| removals.moved(at)).collect(),
            edited,
        };
        for (holder, key, json, probability) in self.additions {
            let Some(holder) = removals.moved(&holder) else { continue };
            let found = pointer::values(&revision.content).into_iter().flatten().find(|it| it.pointer == holder);
            let Some(bytes) = found.map(|it| it.bytes) else { continue };
            let count = pointer::members(&revision.content[bytes.clone()]).map_or(0, |all| all.len());
            let name = key.as_ref().map_or(String::new(), |key| format!("{}: ", Value::from(&**key)));
            let end = revision.content[..bytes.end - 1].trim_end().len();
            revision.content.insert_str(end, &[if count == 0 { "" } else { ", " }, &name, &json].concat());
            if key.is_some() {
                revision.confidence.remove(&holder);
            }
            let at = pointer::child(&holder, &key.unwrap_or(count.to_string()));
            revision.confidence.insert(at.clone(), probability);
            revision.decided.insert(at.clone());
            revision.changed.insert(at);
        }
        revision
    }
}
