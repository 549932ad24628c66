//! Fits a ranker for each field, once for each fold of the labels and once on them all.

mod respell;
mod screen;
mod trial;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread;

use qwen_run_format::Format;
use qwen_run_format::ground::Conventions;
use qwen_run_format::pointer::places;
use rustc_hash::FxHashMap;

use crate::candidates::Candidates;
use crate::features::{self, Units, Vocabulary};
use crate::field::{self, Field, Kind, Sample};
use crate::learned::Knowledge;
use crate::neighbours::Neighbours;
use crate::ranker::{Example, Ranker, View};
use crate::tokens::{Key, Tokens};
use crate::{Label, Lesson};

/// Far more than make a difference.
pub const MAX_LABELS: usize = 20_000;
/// Of all their texts. Learning takes about a hundred times as much memory.
const MAX_BYTES: usize = 32 << 20;
/// With more labels than this, fewer folds do, and a feature that only one label has is left out.
const MANY: usize = 200;
const FOLDS: [usize; 2] = [10, 4];

/// What the labels are answers to.
#[derive(Clone)]
pub struct Task {
    /// A schema, or some choices.
    pub format: Format,
    /// How the texts are read.
    pub conventions: Conventions,
}

/// Rankers that have been fitted, and have yet to be weighed against the model.
pub struct Study {
    knowledge: Knowledge,
    lesson: Lesson,
}

/// One field of one label.
#[derive(Default)]
struct Truth {
    /// For each value that the text has, its candidates.
    found: Vec<Vec<u32>>,
    /// Whether the text lacks a value.
    lacks: bool,
    /// Whether the label says what the field is, be it nothing.
    is_stated: bool,
}

impl Truth {
    fn of(candidates: Candidates, label: &Label, is_whole: bool) -> Self {
        let places = field::places(&candidates.field.steps, &label.answer);
        let mut truth = Self { is_stated: is_whole || places.iter().any(|it| it.1.is_some()), ..Self::default() };
        for value in places
            .into_iter()
            .filter_map(|it| it.1)
            .filter(|it| !it.is_null() && candidates.field.kind != Kind::Category)
        {
            let found: Vec<u32> =
                candidates.find_label(value).into_iter().filter_map(|it| Some(it.1? as u32)).collect();
            truth.lacks |= found.is_empty();
            if !found.is_empty() && !truth.found.iter().any(|other| other[0] == found[0]) {
                truth.found.push(found);
            }
        }
        truth
    }

    fn teaches(&self) -> bool {
        self.is_stated && !(self.lacks && self.found.is_empty())
    }
}

impl Study {
    /// The error says what is wrong with the labels as a whole.
    pub fn new(task: Task, labels: Vec<Label>, threads: usize) -> Result<Self, String> {
        if labels.len() > MAX_LABELS || labels.iter().map(|it| it.record.bytes()).sum::<usize>() > MAX_BYTES {
            return Err(format!(
                "learning takes up to {MAX_LABELS} labels and {} MiB of their text; give fewer",
                MAX_BYTES >> 20
            ));
        }
        let (labels, mut lesson) = screen::usable(&task, labels)?;
        let tokens =
            in_parallel(labels.len(), threads, |it| Tokens::read(&labels[it].record, &task.conventions).map(|it| it.0));
        let named = |(tokens, label): (Result<_, _>, &Label)| {
            tokens.map_err(|error| format!("in the label {}, {error}", name(label)))
        };
        let tokens: Vec<Tokens> = tokens.into_iter().zip(&labels).map(named).collect::<Result<_, _>>()?;
        let fields = fields(&task, &labels, &tokens);
        let is_many = usize::from(labels.len() > MANY);
        let hashed = in_parallel(labels.len(), threads, |it| features::of(&tokens[it], &labels[it].record.boxes));
        let vocabulary = Vocabulary::of(hashed.iter(), 1 + is_many as u32);
        let units: Vec<_> = hashed.into_iter().map(|it| vocabulary.numbered(&it)).collect();

        let is_whole: Vec<_> = labels.iter().map(|it| screen::fits(&task, it)).collect();
        let truth = |field, it: usize| Truth::of(Candidates { tokens: &tokens[it], field }, &labels[it], is_whole[it]);
        let truths: Vec<Vec<Truth>> =
            fields.iter().map(|field| in_parallel(labels.len(), threads, |it| truth(field, it))).collect();
        for (field, truths) in fields.iter().zip(&truths) {
            let lacking: Vec<_> =
                labels.iter().zip(truths).filter(|(_, it)| it.lacks).map(|(label, _)| name(label)).collect();
            let field = qwen_run_format::pointer::place(&field.name());
            lesson.warnings.extend(
                (!lacking.is_empty())
                    .then(|| format!("the text lacks the value at {field} in the labels {}", places(&lacking))),
            );
        }
        let folds = FOLDS[is_many].min(labels.len());
        let mut knowledge = Knowledge {
            folds: (0..labels.len()).map(|it| it % folds).collect(),
            label_of: labels.iter().zip(0..).map(|(label, index)| (label.record.key(), index)).collect(),
            values: fields.iter().zip(&truths).map(|(field, truths)| values(field, truths, &tokens)).collect(),
            neighbours: Neighbours::of(tokens.iter()),
            rankers: Vec::new(),
            task,
            labels,
            fields,
            vocabulary,
        };
        knowledge.rankers = rankers(&knowledge, &tokens, &units, &truths, folds + 1, threads);
        Ok(Self { knowledge, lesson })
    }

    /// Those that are learned from, in an order that further labels hardly change.
    pub fn labels(&self) -> &[Label] {
        &self.knowledge.labels
    }
}

fn name(label: &Label) -> String {
    label.id.clone().unwrap_or_default()
}

fn fields(task: &Task, labels: &[Label], tokens: &[Tokens]) -> Vec<Field> {
    let grounded = |label: &Label| {
        let values = task.format.schema().and_then(|schema| schema.grounded_values(&label.answer, true).ok());
        values.into_iter().flatten().map(|it| (it.pointer, it.is_patterned)).collect()
    };
    field::fields(&Vec::from_iter(labels.iter().zip(tokens).map(|(it, tokens)| Sample {
        answer: &it.answer,
        tokens,
        grounded: grounded(it),
    })))
}

fn values(field: &Field, truths: &[Truth], tokens: &[Tokens]) -> FxHashMap<Key, Vec<usize>> {
    let mut values = FxHashMap::<_, Vec<_>>::default();
    for (label, (truth, tokens)) in truths.iter().zip(tokens).enumerate() {
        let keys = truth.found.iter().filter_map(|it| Candidates { tokens, field }.key(it[0] as usize));
        keys.for_each(|key| values.entry(key).or_default().push(label));
    }
    values
}

/// By judge and field. `truths` are by field and label.
fn rankers(
    all: &Knowledge,
    tokens: &[Tokens],
    units: &[Units<u32>],
    truths: &[Vec<Truth>],
    judges: usize,
    threads: usize,
) -> Vec<Vec<Ranker>> {
    let mut rankers: Vec<Vec<Ranker>> = (0..judges).map(|_| Vec::new()).collect();
    for (index, (field, truths)) in all.fields.iter().zip(truths).enumerate() {
        let known = in_parallel(tokens.len(), threads, |label| all.known(index, &tokens[label]));
        let fit = |judge: usize| {
            let teaches =
                |label: &usize| all.folds[*label] != judge && truths[*label].teaches() && field.kind != Kind::Category;
            let known: Vec<_> =
                (0..tokens.len()).filter(teaches).map(|it| (it, all.known_to(&known[it], judge, Some(it)))).collect();
            let examples = known.iter().map(|(label, known)| Example {
                view: View { candidates: Candidates { tokens: &tokens[*label], field }, units: &units[*label], known },
                right: &truths[*label].found,
            });
            Ranker::fit(&Vec::from_iter(examples), all.vocabulary.len())
        };
        rankers.iter_mut().zip(in_parallel(judges, threads, fit)).for_each(|(all, ranker)| all.push(ranker));
    }
    rankers
}

/// `work` for each number below `count`, in order.
fn in_parallel<T: Send>(count: usize, threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let run = || {
        let own: Vec<_> = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&it| it < count)
            .map(|it| (it, work(it)))
            .collect();
        done.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
    };
    thread::scope(|scope| {
        // This thread does the work of any that cannot be started.
        (1..threads.min(count)).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, run)));
        run();
    });
    let mut done = done.into_inner().unwrap_or_default();
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
