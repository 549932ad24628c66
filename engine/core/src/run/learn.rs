//! Learning from labelled records: the model is tried on some, so that the rankers can be weighed against it.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use qwen_run_learn::{FirstAnswer, Label, Learned, Record, Study, Task, WordBox};
use qwen_run_models::{Message, Role};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Request;
use super::prepare::given_texts;
use crate::error::{Error, Result};
use crate::options::declaration::Declared;
use crate::options::{Input, Options, Think};
use crate::outcome::{Formats, Judge};
use crate::report::{Answer, Finish};

/// The model is tried until it has answered so many labels.
const TRIED: usize = 60;
/// The most answers that are used of those that are known already.
const KNOWN: usize = 400;

/// The model's answers to labels, by the digest of all that decides them.
#[doc(hidden)]
#[derive(Default)]
pub struct Trials {
    /// From an earlier run.
    pub kept: BTreeMap<String, FirstAnswer>,
    /// Those that this run has needed.
    pub used: BTreeMap<String, FirstAnswer>,
}

impl Request {
    /// Learns from labelled texts how to answer requests like this one, which has their instruction and their options.
    ///
    /// Each label's text follows the prompt, as a [source](Self::source) does. The model answers up to 60 of them, which
    /// takes nearly all the time. Give the result to [`Self::learned`].
    pub fn learn(&self, labels: impl IntoIterator<Item = Label>) -> Result<Learned> {
        self.learn_with(labels.into_iter().collect(), &mut Trials::default(), &mut |_, _| {})
    }

    /// `on_progress` gets the labels that the model has answered, and all that it is to answer.
    #[doc(hidden)]
    pub fn learn_with(
        &self,
        mut labels: Vec<Label>,
        trials: &mut Trials,
        on_progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Learned> {
        if matches!(self.input, Input::Raw(_)) {
            return Err(Error::Options("a raw prompt cannot be learned; use the chat template".into()));
        }
        let mut plain = self.clone();
        plain.options = without_checks(plain.options);
        plain.options.prepare_to_learn()?;
        for label in labels.iter_mut().filter(|it| it.prompt.is_none()) {
            let whole = self.input.extended(label.record.texts.first().map(|it| it.1.as_str()), &[]);
            label.prompt = whole.last_user_text().map(String::from);
        }
        let format = plain.options.format.clone().ok_or_else(|| Error::Options("there is no format".into()))?;
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        let study = Study::new(Task { format, conventions: self.options.conventions() }, labels, threads)
            .map_err(Error::Input)?;

        let all = || study.labels().iter().enumerate();
        let mut answers: Vec<_> =
            all().filter_map(|(index, it)| Some((index, it.first.clone()?))).take(KNOWN).collect();
        let untried = all().filter(|(_, it)| it.first.is_none()).take(TRIED.saturating_sub(answers.len()));
        answers.extend(plain.answer_all(
            untried.map(|(index, it)| (index, plain.about(it))).collect(),
            trials,
            on_progress,
        )?);
        if !study.wants_examples(&answers) {
            return Ok(study.conclude(&answers, None));
        }
        let shown =
            |&(index, _): &(usize, _)| (index, plain.about(&study.labels()[index]).after(&study.examples(index)));
        let shown = plain.answer_all(answers.iter().take(TRIED).map(shown).collect(), trials, on_progress)?;
        answers.retain(|(index, _)| shown.iter().any(|it| it.0 == *index));
        Ok(study.conclude(&answers, Some(&shown)))
    }

    /// This request with a label's message in place of its last.
    fn about(&self, label: &Label) -> Self {
        let mut request = self.clone();
        if let Input::Chat(messages) = &mut request.input {
            messages.pop_if(|last| last.role == Role::User);
            messages.push(Message::new(Role::User, label.prompt.clone().unwrap_or_default()));
        }
        request.options.source_fields.clone_from(&label.record.texts);
        request
    }

    /// With some labels as turns before its last message.
    fn after(mut self, examples: &[&Label]) -> Self {
        let is_json = self.options.format.as_ref().is_some_and(|it| it.is_json());
        let turns = examples.iter().flat_map(|label| {
            let answer =
                label.answer.as_str().filter(|_| !is_json).map_or_else(|| label.answer.to_string(), String::from);
            [Message::new(Role::User, label.prompt.clone().unwrap_or_default()), Message::new(Role::Assistant, answer)]
        });
        if let Input::Chat(messages) = &mut self.input {
            let last = messages.iter().rposition(|it| it.role == Role::User).unwrap_or(messages.len());
            messages.splice(last..last, turns);
        }
        self
    }

    /// A label that is too long for the model gets no answer.
    fn answer_all(
        &self,
        requests: Vec<(usize, Self)>,
        trials: &mut Trials,
        on_progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Vec<(usize, FirstAnswer)>> {
        let keyed: Vec<_> = requests.iter().map(|(index, request)| (*index, request.digest(), request)).collect();
        trials.used.extend(keyed.iter().filter_map(|(_, key, _)| trials.kept.remove_entry(key)));
        let waiting: Vec<_> = keyed.iter().filter(|(_, key, _)| !trials.used.contains_key(key)).collect();
        let (total, mut done, mut waiting) = (waiting.len(), 0, waiting.into_iter());
        let cancel = &self.cancel.clone().unwrap_or_default();
        let answer = |(_, key, request): &(_, String, &Self)| match (*request).clone().cancel_on(cancel).run() {
            Ok(Answer { finish: Finish::Cancelled, .. }) => Ok(None),
            Ok(answer) => Ok(Some((Some((key.clone(), answer.first())), 0))),
            Err(Error::PromptTooLong { .. }) => Ok(Some((None, 0))),
            Err(error) => Err(error),
        };
        if total > 0 {
            on_progress(0, total);
            let take = |answered| {
                trials.used.extend::<Option<_>>(answered);
                done += 1;
                on_progress(done, total);
                Ok(())
            };
            self.engine.in_order(move || Ok(waiting.next()), cancel, answer, take)?;
        }
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        Ok(keyed.iter().filter_map(|(index, key, _)| Some((*index, trials.used.get(key)?.clone()))).collect())
    }

    fn digest(&self) -> String {
        let Input::Chat(messages) = &self.input else { return String::new() };
        let options: Vec<Value> =
            Options::DECLARATIONS.iter().filter(|it| it.offer.stored).map(|it| it.get(&self.options)).collect();
        let (turns, format) =
            (Vec::from_iter(messages.iter().map(|it| &it.content)), self.options.format.as_ref().map(|it| it.digest()));
        hex::encode(&Sha256::digest(json!([self.engine.info().digest, format, options, turns]).to_string())[..12])
    }

    /// The request as what it has learned would have it asked, if it has learned anything.
    pub(super) fn with_guess(&self) -> Result<Option<Self>> {
        let Some(learned) = &self.options.learned else { return Ok(None) };
        let (mut request, task) = (self.clone(), learned.task());
        let options = &mut request.options;
        if options.format.get_or_insert_with(|| task.format.clone()).digest() != task.format.digest() {
            return Err(Error::Options("what was learned is for another schema; learn again with this one".into()));
        }
        options.prepare_to_learn()?;
        let texts = given_texts(options)
            .unwrap_or_else(|| vec![(None, self.input.last_user_text().unwrap_or_default().into())]);
        let boxes = options.documents().flat_map(|(_, document)| {
            texts
                .iter()
                .position(|(_, text)| *text == document.text)
                .map_or(Vec::new(), |text| WordBox::all(document, text))
        });
        let guess = Arc::new(learned.guess(&Record { boxes: boxes.collect(), texts })?);
        (options.learned, options.guess) = (None, Some(guess.clone()));
        Ok(Some(request.after(&guess.examples())))
    }

    /// Gives an answer that this request once got what [`Options::learned`] now makes of it, without running the model.
    #[doc(hidden)]
    pub fn reconsider(&self, mut answer: Answer) -> Result<Answer> {
        if let Some(Self { options, cancel, .. }) = self.with_guess()? {
            let formats = Formats { answer: options.format.clone(), calls: None, literals: None };
            Judge { formats: &formats, options: &options, cancel: &cancel.unwrap_or_default() }
                .judge_again(&mut answer)?;
        }
        Ok(answer)
    }
}

/// The options for the model's first answer to a label.
fn without_checks(options: Options) -> Options {
    let usual = Options::default();
    Options {
        think: if options.think == Think::WhenUnsure { Think::Off } else { options.think },
        seed: options.seed.or(Some(0)),
        rules: Vec::new(),
        rule: Vec::new(),
        retries: 0,
        review_below: None,
        accept: Vec::new(),
        logprobs: None,
        labels: usual.labels,
        think_below: usual.think_below,
        likely_parts: false,
        learned: None,
        source: None,
        document: None,
        images: Vec::new(),
        image_texts: None,
        doubts: Vec::new(),
        ..options
    }
}
