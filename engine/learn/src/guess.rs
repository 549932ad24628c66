//! What was learned, applied to one record.

use std::fmt;
use std::ops::Range;

use qwen_run_format::FormatError;
use qwen_run_format::ground::{Findings, Source};
use serde_json::Value;

use crate::candidates::Candidates;
use crate::features;
use crate::field::{Kind, Place, Step};
use crate::label::{FirstAnswer, Label, Record};
use crate::learned::{Knowledge, Verdict};
use crate::ranker::View;
use crate::slot::{Given, Scored};
use crate::tokens::Tokens;
use crate::{Learned, Task};

/// A long text has been read far enough once no field has more than this share of its probability in the rest.
pub const UNREAD_SHARE: f32 = 0.05;
/// A value that is less likely is not worth a draft.
const LEAST_DRAFTED: f32 = 0.3;

/// A record whose candidates have been scored.
pub struct Reading {
    pub tokens: Tokens,
    pub source: Source,
    pub judge: usize,
    /// By field.
    scores: Vec<Vec<f32>>,
}

impl Reading {
    pub(crate) fn new(knowledge: &Knowledge, record: &Record) -> Result<Self, FormatError> {
        let (tokens, source) = Tokens::read(record, &knowledge.task.conventions)?;
        let (judge, units) =
            (knowledge.judge(record), knowledge.vocabulary.numbered(&features::of(&tokens, &record.boxes)));
        let scores = |(index, field)| {
            let known = &knowledge.known_to(&knowledge.known(index, &tokens), judge, None);
            knowledge.rankers[judge][index].scores(View {
                candidates: Candidates { tokens: &tokens, field },
                units: &units,
                known,
            })
        };
        Ok(Self { scores: knowledge.fields.iter().enumerate().map(scores).collect(), tokens, source, judge })
    }

    pub(crate) fn scored<'a>(&'a self, knowledge: &'a Knowledge) -> impl Iterator<Item = Scored<'a>> {
        let fields = knowledge.fields.iter().zip(&self.scores);
        fields.map(|(field, scores)| Scored { candidates: Candidates { tokens: &self.tokens, field }, scores })
    }

    fn locate(&self, task: &Task, content: &str) -> Result<Findings, String> {
        let Some(schema) = task.format.schema() else { return Ok(Findings::default()) };
        let value = serde_json::from_str(content).map_err(|error| error.to_string())?;
        Ok(self.source.locate(content, &schema.grounded_values(&value, true).map_err(|error| error.to_string())?))
    }

    pub(crate) fn given<'a>(&self, task: &Task, first: &'a FirstAnswer) -> Option<Given<'a>> {
        let value = if task.format.is_json() {
            serde_json::from_str(&first.content).ok()?
        } else {
            Value::from(&*first.content)
        };
        let spans = self.locate(task, &first.content).ok()?.spans.into_iter();
        let places = spans.map(|(at, span)| (at, self.tokens.at(span.field.as_deref(), span.start..span.end)));
        Some(Given {
            value,
            confidence: &first.confidence,
            places: places.filter(|(_, run)| !run.is_empty()).collect(),
        })
    }
}

/// What a ranker makes of one record, before the model has answered.
pub struct Guess {
    pub(crate) learned: Learned,
    pub(crate) reading: Reading,
}

impl Guess {
    pub(crate) fn new(learned: Learned, record: &Record) -> Result<Self, FormatError> {
        Ok(Self { reading: Reading::new(&learned.0.knowledge, record)?, learned })
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (Scored<'_>, &Verdict)> {
        self.reading.scored(&self.learned.0.knowledge).zip(&self.learned.0.verdicts[self.reading.judge])
    }

    /// The labels to show the model first, if that has measured better.
    pub fn examples(&self) -> Vec<&Label> {
        match self.learned.lesson().shows_examples {
            true => self.learned.0.knowledge.examples(&self.reading.tokens, self.reading.judge),
            false => Vec::new(),
        }
    }

    /// The key of each field that has a single value, and the likeliest such value, both as JSON.
    pub fn values(&self) -> Vec<(String, String)> {
        let likeliest = |(scored, _): (Scored, _)| {
            let field = scored.candidates.field;
            let (Place::Single, Some(Step::Member(key))) = (field.place(), field.steps.last()) else { return None };
            let choices = scored.choices((0..scored.candidates.none()).collect(), None, &[], &[]);
            let best = choices.get(1).filter(|it| it.probability > LEAST_DRAFTED)?;
            Some((Value::from(&**key).to_string(), scored.candidates.spellings(best.candidate?).into_iter().next()?))
        };
        self.fields().filter_map(likeliest).collect()
    }

    /// Finds the grounded values of an answer in the record.
    pub fn locate(&self, content: &str) -> Result<Findings, String> {
        self.reading.locate(self.learned.task(), content)
    }

    /// Some `parts` of the text named `field`, in the order in which to read them, and how many of them are enough to
    /// leave no more than the share `rest` of any field's probability unread. Parts are ranges of code points.
    pub fn order(&self, field: Option<&str>, parts: &[Range<usize>], rest: f32) -> (Vec<usize>, usize) {
        let tokens = &self.reading.tokens;
        // By field, the probability that a value begins at each token.
        let at_tokens = |(scored, _): (Scored, _)| {
            let (candidates, scores) = (scored.candidates, scored.scores);
            let top = scores.iter().copied().fold(f32::MIN, f32::max);
            // A list's weakest item counts as much as its best.
            let top = if candidates.field.place() == Place::Single { top } else { scores[candidates.none()] };
            let mass = |index: usize| (scores[index] - top).min(0.0).exp();
            let all: Vec<f32> =
                (0..tokens.all.len()).map(|it| candidates.starting_in(it..it + 1).map(mass).sum()).collect();
            let total = all.iter().sum::<f32>()
                + if candidates.field.place() == Place::Single { mass(candidates.none()) } else { 0.0 };
            (candidates.field.kind != Kind::Category && total > 0.0)
                .then(|| all.into_iter().map(|it| it / total).collect())
        };
        let mut unread: Vec<Vec<f32>> = self.fields().filter_map(at_tokens).collect();
        let runs: Vec<_> = parts.iter().map(|part| tokens.at(field, part.clone())).collect();
        let (mut waiting, mut order, mut enough): (Vec<_>, _, _) = ((0..parts.len()).rev().collect(), Vec::new(), None);
        while !waiting.is_empty() {
            let gains: Vec<f32> =
                waiting.iter().map(|&part| unread.iter().flat_map(|all| &all[runs[part].clone()]).sum()).collect();
            let best = (0..waiting.len()).max_by(|&a, &b| gains[a].total_cmp(&gains[b])).unwrap_or(0);
            let part = *order.push_mut(waiting.remove(best));
            unread.iter_mut().for_each(|all| all[runs[part].clone()].fill(0.0));
            if !unread.is_empty() && unread.iter().all(|all| all.iter().sum::<f32>() <= rest) {
                enough = Some(order.len());
                order.extend(waiting.drain(..).rev());
            }
        }
        (order, enough.unwrap_or(parts.len()))
    }
}

impl fmt::Debug for Guess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guess").finish_non_exhaustive()
    }
}
