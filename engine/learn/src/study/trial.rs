//! Tries the model and the rankers on labels that those have not seen, and decides what to use.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use qwen_run_format::pointer::child;
use serde_json::Value;

use super::{Study, screen};
use crate::blend::{Blend, Case};
use crate::compare::pair_items;
use crate::field::{self, Kind, Place};
use crate::guess::Reading;
use crate::learned::{Inner, Verdict};
use crate::slot::{Choice, Given, Scored, Slot};
use crate::tokens::Key;
use crate::{FieldLesson, FirstAnswer, Label, Learned};

/// A gain of so many standard deviations comes by luck one time in ten.
const LUCK: f32 = 1.28;
/// Fewer records than this say little of the right values that a ranker would spoil, so its gain must be clearer.
const FEW_RECORDS: usize = 20;
const LUCK_AMONG_FEW: f32 = 2.0;
/// The most slots that a blend is fitted on.
const MAX_CASES: usize = 1000;
/// Examples are tried if the model has so many categories wrong.
const LEAST_ERRORS: usize = 3;

/// The model's answer to a label, which is given by its index.
pub type Answered = (usize, FirstAnswer);

/// One field of one label.
struct Trial {
    fold: usize,
    cases: Vec<Case>,
    /// How many values the label has.
    values: usize,
}

impl Trial {
    /// How many slots are right if `choose` gives their choices, and whether the whole field is.
    fn score(&self, choose: impl Fn(&Case) -> usize) -> (usize, bool) {
        let chosen = self.cases.iter().map(|case| (case, choose(case)));
        let right: Vec<_> = chosen
            .filter(|(case, choice)| case.right[*choice])
            .map(|(case, choice)| case.slot.choices[choice].key)
            .collect();
        (right.len(), right.len() == self.cases.len() && right.iter().flatten().count() >= self.values)
    }

    fn by_model(&self) -> (usize, bool) {
        self.score(|_| 0)
    }

    fn by(&self, blend: &Blend) -> (usize, bool) {
        self.score(|case| blend.ranked(&case.slot)[0].0)
    }
}

/// A paired test of how many values each record has right with a change, and without it.
fn is_gain(records: impl Iterator<Item = [usize; 2]>) -> bool {
    let gains: Vec<_> = records.map(|[with, without]| with as f32 - without as f32).collect();
    let (sum, squares) = gains.iter().fold((0.0, 0f32), |(sum, squares), gain| (sum + gain, squares + gain * gain));
    sum > squares.sqrt() * if gains.len() < FEW_RECORDS { LUCK_AMONG_FEW } else { LUCK }
}

impl Study {
    /// Whether the model errs so often in categories that it is worth trying [`Self::examples`].
    pub fn wants_examples(&self, answers: &[Answered]) -> bool {
        let trials =
            self.knowledge.fields.iter().zip(self.trials(answers)).filter(|(field, _)| field.kind == Kind::Category);
        trials.flat_map(|(_, trials)| trials).filter(|it| !it.by_model().1).count() >= LEAST_ERRORS
    }

    /// The labels to show before this one. None is of its fold.
    pub fn examples(&self, label: usize) -> Vec<&Label> {
        let reading = Reading::new(&self.knowledge, &self.labels()[label].record);
        reading.map_or(Vec::new(), |it| self.knowledge.examples(&it.tokens, it.judge))
    }

    /// `shown` has the answers to the same labels after their examples, if those were tried.
    pub fn conclude(mut self, plain: &[Answered], shown: Option<&[Answered]>) -> Learned {
        let without = self.trials(plain);
        let right = |all: &[Vec<Trial>]| all.iter().flatten().filter(|it| it.by_model().1).count();
        // Examples slow every prompt down, so they must gain more than one.
        let with = shown.map(|it| self.trials(it)).filter(|with| right(with) > right(&without) + 1);
        let (trials, judges) = (with.as_ref().unwrap_or(&without), self.knowledge.rankers.len());
        let mut verdicts: Vec<Vec<Verdict>> = (0..judges).map(|_| Vec::new()).collect();
        for ((field, trials), without) in self.knowledge.fields.iter().zip(trials).zip(&without) {
            let seen = |judge: usize| trials.iter().filter(move |it| it.fold != judge);
            let blends: Vec<_> = (0..judges)
                .map(|judge| Blend::fit(&Vec::from_iter(seen(judge).flat_map(|it| &it.cases).take(MAX_CASES))))
                .collect();
            // A fold's own judge may use no blend that has seen that fold.
            let helps = |judge: usize| {
                let blend = |trial: &Trial| &blends[if judge + 1 == judges { trial.fold } else { judge }];
                is_gain(seen(judge).map(|it| [it.by(blend(it)).0, it.by_model().0]))
            };
            let uses: Vec<bool> = (0..judges).map(helps).collect();
            self.lesson.fields.push(FieldLesson {
                pointer: field.name(),
                records: trials.len(),
                right_without: without.iter().filter(|it| it.by_model().1).count(),
                right_with: trials.iter().filter(|it| it.by(&blends[it.fold]).1).count(),
                is_used: uses[judges - 1] || field.kind == Kind::Category && with.is_some(),
            });
            let all = verdicts.iter_mut().zip(blends).zip(uses);
            all.for_each(|((verdicts, blend), is_used)| verdicts.push(Verdict { blend, is_used }));
        }
        self.lesson.shows_examples = with.is_some();
        Learned(Arc::new(Inner { knowledge: self.knowledge, verdicts, lesson: self.lesson }))
    }

    /// By field.
    fn trials(&self, answers: &[Answered]) -> Vec<Vec<Trial>> {
        let (all, task) = (&self.knowledge, &self.knowledge.task);
        let mut trials: Vec<Vec<Trial>> = all.fields.iter().map(|_| Vec::new()).collect();
        for (index, first) in answers {
            let label = &all.labels[*index];
            let Ok(reading) = Reading::new(all, &label.record) else { continue };
            let (given, is_whole) = (reading.given(task, first), screen::fits(task, label));
            let mut expected = HashMap::new();
            given.iter().for_each(|given| align(&label.answer, &given.value, String::new(), &mut expected));
            for (trials, scored) in trials.iter_mut().zip(reading.scored(all)) {
                let stated: Vec<_> = field::places(&scored.candidates.field.steps, &label.answer)
                    .into_iter()
                    .filter_map(|it| it.1)
                    .collect();
                if is_whole || !stated.is_empty() {
                    let cases = given.as_ref().map_or(Vec::new(), |given| cases(scored, given, &stated, &expected));
                    trials.push(Trial {
                        fold: reading.judge,
                        cases,
                        values: stated.iter().filter(|it| !it.is_null()).count(),
                    });
                }
            }
        }
        trials
    }
}

/// Notes the right value for each object of `answer`, by its pointer. An item that has none is one too many.
fn align<'a>(right: &'a Value, answer: &Value, at: String, all: &mut HashMap<String, &'a Value>) {
    match (right, answer) {
        (Value::Array(right), Value::Array(items)) => {
            let pairs = pair_items(right, items).into_iter().enumerate().filter_map(|(own, it)| Some((own, it?)));
            pairs.for_each(|(own, it)| align(&right[it], &items[own], format!("{at}/{own}"), all));
        }
        (_, Value::Object(members)) => {
            members.iter().for_each(|(key, member)| align(&right[key], member, child(&at, key), all));
            let left_out = right.as_object().into_iter().flatten().filter(|(key, _)| !members.contains_key(*key));
            all.extend(left_out.map(|(key, value)| (child(&at, key), value)));
        }
        _ => {}
    }
    all.insert(at, right);
}

/// `stated` has the label's values for the field.
fn cases(scored: Scored, given: &Given, stated: &[&Value], expected: &HashMap<String, &Value>) -> Vec<Case> {
    let (candidates, field) = (scored.candidates, scored.candidates.field);
    // A label that is spelled as in its text means just that spelling. Any other was typed freely.
    let meaning = |value: &Value| {
        (field.key(value), if candidates.find(value).is_empty() { field.loose_key(value) } else { None })
    };
    let is_meant = |choice: &Choice, (key, loose_key): &(Option<Key>, Option<Key>)| {
        choice.key == *key || loose_key.is_some() && choice.loose_key == *loose_key
    };
    let slots = scored.slots(given);
    let listed: Vec<_> = stated.iter().filter(|_| field.place() == Place::Item).map(|it| meaning(it)).collect();
    let written: HashSet<Key> = slots.iter().filter_map(|slot| slot.choices[0].loose_key).collect();
    let case = |slot: Slot| {
        let choices = || slot.choices.iter();
        let right = match expected.get(&slot.pointer) {
            _ if field.place() == Place::Item => {
                let fits = |choice: &Choice| {
                    choice.key.is_some()
                        && listed.iter().any(|it| is_meant(choice, it))
                        && !slot.repeats(choice, &written)
                };
                let is_spare = !choices().any(fits);
                choices().map(|it| fits(it) || it.key.is_none() && is_spare).collect()
            }
            Some(value) => {
                let meaning = meaning(value);
                choices().map(|it| is_meant(it, &meaning)).collect()
            }
            None => choices().map(|it| it.key.is_none() && slot.choices[0].key.is_none()).collect(),
        };
        Case { right, slot }
    };
    slots.into_iter().map(case).collect()
}
