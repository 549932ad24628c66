//! From a record to its line.

use qwen_run_core::{Answer, Cancel, Engine, Error, Finish, Message, Options, Request, Role};
use qwen_run_format::Format;
use serde_json::Value;

use super::BatchBuilder;
use super::identity::Digests;
use super::learning::Lessons;
use super::line::{Line, Provenance, input_digest};
use super::pages;
use super::record::{PROMPT, Question, Record};
use super::stored_settings::{DIGITS, StoredSettings};
use super::survey::Census;
use super::template::Template;
use crate::error::{BatchError, Result};

/// What the workers share.
pub struct Answerer<'a> {
    pub engine: &'a Engine,
    pub plan: &'a BatchBuilder,
    pub examples: &'a [Message],
    pub settings: &'a StoredSettings,
    pub census: Option<&'a Census>,
    pub cancel: &'a Cancel,
    pub lessons: &'a Lessons,
    /// The name of this run.
    pub run: &'a str,
}

impl Answerer<'_> {
    /// Refuses once, and not for each record, options that do not suit the model and a prompt that is too long as it is.
    pub fn check(&self) -> Result<()> {
        let shortest = self
            .plan
            .settings
            .template
            .as_ref()
            .map_or(Ok("?".into()), |it| it.fill(|_| Ok::<_, BatchError>("?".into())))?;
        let request = self.text_request(&shortest);
        // A source that is read in parts need not fit.
        let source = self.plan.options.source.as_ref().filter(|_| self.plan.options.split).map(|_| "?");
        source.into_iter().fold(request, Request::source).render()?;
        if self.plan.settings.template.as_ref().is_some_and(Template::has_images) {
            self.engine.check_sight()?;
        }
        Ok(())
    }

    /// The record's line and the format of its answer, unless it was cancelled. An error is one that is not this record's
    /// fault, and ends the run.
    pub fn answer(&self, record: &mut Record) -> Result<Option<(Line, Option<Format>)>> {
        let mut warnings = Vec::new();
        let request = self.request(record, &mut warnings).map(|request| self.completed(request, record));
        let format = request.as_ref().map_or(&self.plan.options, |request| request.parts().2).format.clone();
        let result = match request.map(|request| run(request.cancel_on(self.cancel), record)) {
            Ok(Ok(Answer { finish: Finish::Cancelled, .. }) | Err(Error::Cancelled)) => return Ok(None),
            Ok(Ok(mut answer)) => {
                answer.warnings.extend(warnings);
                Ok(answer)
            }
            Ok(Err(error)) if fails_one_record(&error) => Err(error.to_string()),
            Ok(Err(error)) => return Err(error.into()),
            Err(fault) => Err(fault),
        };
        let mut origin = Provenance::new(record, self.settings, self.run);
        origin.learned.clone_from(&self.lessons.from);
        origin.records = self.census.map(|census| census.records);
        origin.whole = self.census.and_then(|census| census.digest.clone());
        match self.plan.settings.store_texts {
            true => (origin.texts, origin.pages) = (record.texts(), pages::shown(record, result.as_ref().ok())),
            false => origin.digests = Digests::of(&record.texts()),
        }
        Ok(Some((Line::new(&record.id, &result, format.as_ref().is_some_and(Format::is_json), origin)?, format)))
    }

    /// The request that labels are asked with, once each has taken the place of its last message.
    pub fn for_labels(&self) -> Request {
        self.text_request("?").cancel_on(self.cancel)
    }

    /// The line with what the batch has learned since, which takes no model. `None` if it was cancelled.
    pub fn reconsider(&self, line: &Line, record: &Record) -> Result<Option<Line>> {
        let mut origin = line.origin().clone();
        origin.learned.clone_from(&self.lessons.from);
        let request = self.request(record, &mut Vec::new()).ok().filter(|_| record.images.is_empty());
        let request = request.unwrap_or_else(|| self.of_stored_texts(&origin));
        let mut answer = line.answer().ok_or_else(|| {
            BatchError::Input(format!("the line of record {} is damaged; remove the journal", origin.record))
        })?;
        let answer = match request.cancel_on(self.cancel).reconsider(answer.clone()) {
            Ok(Answer { finish: Finish::Cancelled, .. }) => return Ok(None),
            Err(error) if fails_one_record(&error) => {
                answer.warnings.push(format!("what was learned was not applied: {error}"));
                answer
            }
            answer => answer?,
        };
        Line::new(&line.id, &Ok(answer), self.plan.answers_are_json(), origin).map(Some)
    }

    /// For a document that has not been read again.
    fn of_stored_texts(&self, Provenance { texts, pages, .. }: &Provenance) -> Request {
        texts.iter().fold(self.text_request("?"), |request, (name, text)| {
            let (field, text) =
                (self.plan.settings.template.as_ref().map(|_| name.as_str()), text.as_str().unwrap_or_default());
            let document = pages::document(text, pages).filter(|_| pages[0].field == field.unwrap_or(PROMPT));
            document.into_iter().fold(request.ground_in(field, text), |request, it| request.field_is(field, it.into()))
        })
    }

    /// A record's seed follows from its id and prompt, so it has the same answer in every run and every shard.
    fn completed(&self, request: Request, record: &Record) -> Request {
        let seed = request.known_seed().or_else(|| u64::from_str_radix(&input_digest(record)[..8], 16).ok());
        record.warnings.iter().fold(seed.into_iter().fold(request, Request::seed), Request::unread)
    }

    fn request(&self, record: &Record, warnings: &mut Vec<String>) -> Result<Request, String> {
        let options = &self.plan.options;
        record.misread.clone().map_or(Ok(()), Err)?;
        match record.question.as_ref()? {
            Question::Text(text) => {
                let sources = record.sources.iter().filter(|_| options.source.is_none());
                let mut request = record.images.iter().cloned().fold(self.text_request(text), Request::image);
                if let Some((field, document)) = record.document_field().filter(|_| options.source.is_none()) {
                    request = request.field_is(field, document.clone());
                }
                Ok(sources.fold(request, |request, (field, text)| request.ground_in(field.as_deref(), text)))
            }
            _ if self.plan.settings.raw => Err("--raw takes a \"prompt\", not \"messages\"".into()),
            Question::Messages(messages) => Ok(self.chat(messages.clone(), options.clone())),
            Question::Request(body) => {
                let own;
                (own, *warnings) = body.options(options, self.engine.info()).map_err(|error| error.to_string())?;
                Ok(self.chat(body.messages.clone(), own))
            }
        }
    }

    fn text_request(&self, text: &str) -> Request {
        match self.plan.settings.raw {
            true => self.engine.raw(text).options(self.plan.options.clone()),
            false => self.chat(vec![Message::new(Role::User, text)], self.plan.options.clone()),
        }
    }

    /// The examples follow any system message.
    fn chat(&self, mut messages: Vec<Message>, options: Options) -> Request {
        let start = messages.iter().take_while(|message| message.role == Role::System).count();
        if start < messages.len() {
            messages.splice(start..start, self.examples.iter().cloned());
        }
        self.engine.chat(messages).options(options)
    }
}

/// What OCR reads in the images becomes a text of the record, which its line then holds.
fn run(request: Request, record: &mut Record) -> qwen_run_core::Result<Answer> {
    let Some(request) = request.with_image_texts()? else { return request.run() };
    let of_images =
        request.parts().2.documents().filter(|it| record.sources.iter().all(|(name, _)| name.as_deref() != it.0));
    for (name, document) in of_images.collect::<Vec<_>>() {
        record.sources.push((name.map(String::from), document.text.clone()));
        record.document.get_or_insert_with(|| document.clone());
    }
    request.run()
}

/// The key of a format in a journal, and the JSON Schema of its answers, if it has one.
pub fn stored_schema(format: &Format) -> Option<(String, Value)> {
    let choices = || format.choices().map(|choices| serde_json::json!({ "enum": choices }));
    Some((format.digest()[..DIGITS].into(), format.schema().map(|it| it.definition().clone()).or_else(choices)?))
}

fn fails_one_record(error: &Error) -> bool {
    error.is_input() || matches!(error, Error::Rule(_) | Error::OutOfMemory(_))
}
