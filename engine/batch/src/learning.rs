//! Learns from files of labels, for a batch or for single requests.
//!
//! The model's answers to the labels take minutes. So they come from the journal where that has them, and the others are
//! kept beside the first file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use qwen_run_core::{Label, Learned, Lesson, Request, Trials};

use super::input::fields::Fields;
use super::journal::Journal;
use super::labels::{self, Filed};
use super::line::{LearnedFrom, Line};
use super::output::{Inputs, Output};
use super::stored_settings::{StoredSettings, digest};
use super::{BatchBuilder, corrections};
use crate::error::Result;

/// How learning goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Learning<'a> {
    /// The model is answering labels, to be compared with.
    Trying {
        /// How many it has answered.
        done: usize,
        /// How many it is to answer.
        total: usize,
    },
    /// Something that a user should know.
    Warning(&'a str),
    /// It has ended.
    Done(&'a Lesson),
}

/// [Learns](Request::learn) from files of records that have a `text` and an `answer`, or of saved corrections.
///
/// The model's answers to them are kept in a file that is named like the first, with `.trials` at its end.
pub fn learn_from(request: &Request, files: &[PathBuf], listener: impl Fn(Learning)) -> Result<Learned> {
    let labels = labels::read(files, request.parts().2, None)?;
    learn(request, labels.into_iter().map(|it| it.label).collect(), files, &listener)
}

fn learn(request: &Request, labels: Vec<Label>, files: &[PathBuf], listener: &dyn Fn(Learning)) -> Result<Learned> {
    let path = files.first().filter(|it| it.is_file()).map(|it| it.with_added_extension("trials"));
    let stored = path.as_ref().and_then(|it| std::fs::read(it).ok());
    let kept = stored.as_ref().map(|bytes| serde_json::from_slice(bytes).ok());
    // A file of that name that is not ours is left alone.
    let path = path.filter(|_| !matches!(kept, Some(None)));
    let (mut trials, mut has_tried) = (Trials { kept: kept.flatten().unwrap_or_default(), ..Trials::default() }, false);
    let learned = request.learn_with(labels, &mut trials, &mut |done, total| {
        has_tried = true;
        listener(Learning::Trying { done, total });
    });
    if let Some(Err(error)) = path.filter(|_| has_tried).map(|path| keep(trials, &path, files)) {
        listener(Learning::Warning(&format!("the model will have to answer the labels again next time: {error}")));
    }
    let learned = learned?;
    listener(Learning::Done(learned.lesson()));
    Ok(learned)
}

fn keep(mut trials: Trials, path: &Path, files: &[PathBuf]) -> Result<()> {
    /// Room for those of a few other prompts and models.
    const MAX_UNUSED: usize = 500;
    trials.used.extend(trials.kept.into_iter().take(MAX_UNUSED));
    let mut file = Output::new(path, &Inputs::of(files))?;
    file.put(serde_json::to_vec(&trials.used).unwrap_or_default())?;
    file.finish().map(drop)
}

/// What a batch has learned, and which of its lines that is news to.
#[derive(Default)]
pub struct Lessons {
    pub from: Option<LearnedFrom>,
    /// The records that a person has decided on, whose lines stay as that person saw them.
    reviewed: HashSet<u64>,
}

impl Lessons {
    /// Sets what `plan` has learned.
    pub fn learn(
        plan: &mut BatchBuilder,
        labels: Vec<Filed>,
        journal: &Journal,
        settings: &StoredSettings,
        request: Request,
    ) -> Result<Self> {
        let mut lessons = Self::default();
        if !plan.settings.learn.is_empty() {
            let labels = lessons.completed(labels, plan, journal, settings)?;
            if plan.is_learning_optional && labels.iter().all(|it| it.record.is_blank()) {
                plan.listener.0(Learning::Warning("nothing is learned, since no correction has a text"));
            } else {
                plan.options.learned = Some(learn(&request, labels, &plan.settings.learn, &*plan.listener.0)?);
            }
        }
        let lesson = plan.options.learned.as_ref().map(Learned::lesson);
        lessons.from =
            lesson.map(|it| LearnedFrom { labels: it.labels, digest: it.digest.clone(), examples: it.shows_examples });
        Ok(lessons)
    }

    /// The labels, with what the journal has of their records: the text, the boxes and the model's answer.
    fn completed(
        &mut self,
        mut all: Vec<Filed>,
        plan: &BatchBuilder,
        journal: &Journal,
        settings: &StoredSettings,
    ) -> Result<Vec<Label>> {
        let (mut by_texts, mut by_id) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (index, Filed { label, .. }) in all.iter().enumerate() {
            match &label.record.texts[..] {
                [] => drop(by_id.insert(label.id.clone().unwrap_or_default(), index)),
                texts => by_texts.entry(digest(&Vec::from_iter(texts.iter().map(|it| &it.1)))).or_default().push(index),
            }
        }
        let mut lines = journal.lines()?.revised()?;
        while let Some(line) = lines.next()? {
            let origin = line.origin();
            let is_own = |index: &usize| all[*index].run.as_ref().is_none_or(|run| run == origin.mark());
            let unread = by_id.get(&corrections::key(&line.id)).copied().filter(is_own);
            let texts = digest(&Vec::from_iter(origin.texts.values()));
            for index in by_texts.get(&texts).into_iter().flatten().copied().chain(unread) {
                let Filed { label, run } = &mut all[index];
                if label.record.texts.is_empty() {
                    labels::set_texts(
                        label,
                        &Fields::of_values(origin.texts.iter().map(|(name, it)| (name.as_str(), it.clone()))),
                        Some(plan),
                    );
                }
                labels::set_boxes(label, &origin.pages);
                let is_plain = origin.settings == *settings && !origin.learned.as_ref().is_some_and(|it| it.examples);
                label.first = line.answer().filter(|_| is_plain).map(|it| it.first()).or(label.first.take());
                self.reviewed.extend((run.as_deref() == Some(origin.mark())).then_some(origin.record));
            }
        }
        Ok(all.into_iter().map(|it| it.label).collect())
    }

    /// Whether the line's answer has yet to learn what the batch has.
    pub fn are_new_to(&self, line: &Line) -> bool {
        let origin = line.origin();
        self.from.is_some()
            && origin.learned != self.from
            && line.report.whole_answer().is_some()
            && !self.reviewed.contains(&origin.record)
    }

    /// Whether that takes another prompt.
    pub fn change_prompt_of(&self, line: &Line) -> bool {
        self.are_new_to(line) && self.from.iter().chain(&line.origin().learned).any(|it| it.examples)
    }

    pub fn are_new_to_any(&self, journal: &Journal) -> Result<bool> {
        let mut lines = journal.lines()?.revised()?;
        while self.from.is_some()
            && let Some(line) = lines.next()?
        {
            if self.are_new_to(&line) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
