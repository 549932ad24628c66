//! [`Options::split`]: reads a text that is longer than the context in overlapping parts, and gives one answer.
//!
//! [`cut`] finds the parts. Each is a request of its own, whose answer may lack values. Some sentences are read
//! [`again`]. [`join`] makes one [`tree`] of those answers, and only that is held to the schema and the rules.

mod again;
mod cut;
mod join;
mod tree;

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use qwen_run_format::ground::Source;
use qwen_run_format::{Doubt, DoubtKind, Format};
use qwen_run_models::Role;
use serde_json::Value;

use self::again::Again;
use self::cut::{Cutter, Excerpt};
use self::tree::{Tree, Written};
use crate::error::{Error, Result};
use crate::options::{Input, OnLimit, Options};
use crate::outcome::{Formats, Judge};
use crate::report::{Answer, Failure, Finish};
use crate::run::{Request, Stream};

/// The fewest tokens of the text that a part must have room for.
const MIN_PART_TOKENS: usize = 32;
/// How often a part is halved because its answer was cut.
const MAX_HALVINGS: u32 = 3;
/// The parts that run at once may hold about this many tokens.
const MAX_RUNNING_TOKENS: usize = 32_768;

/// Where a request has its long text.
#[derive(Clone, Copy)]
enum Place {
    Source,
    /// In this one of the source's fields, and so in the last message from the user too.
    Field(usize),
    Message,
}

/// A request whose text does not fit.
pub struct Split {
    request: Request,
    format: Format,
    place: Place,
    text: String,
    /// What stands around the text in the last message from the user.
    around: Vec<String>,
    /// The most tokens of the text in a part.
    tokens: usize,
    at_once: usize,
}

impl Split {
    /// `None` if the whole text leaves room for an answer. What can be refused is refused here.
    pub fn plan(request: &Request) -> Result<Option<Self>> {
        let Request { engine, input, options, .. } = request;
        options.check()?;
        let (Some(format), Input::Chat(_)) = (options.format.clone(), input) else {
            return Err(Error::Options("a raw prompt cannot be read in parts; use the chat template".into()));
        };
        let message = input.last_user_text().unwrap_or_default();
        let longest = options.source_fields.iter().enumerate().max_by_key(|(_, (_, text))| text.len());
        let (place, text) = match (&options.source, longest) {
            (Some(source), _) => (Place::Source, source.as_str()),
            (None, Some((index, (_, text)))) => (Place::Field(index), text.as_str()),
            (None, None) => (Place::Message, message),
        };
        let around = match place {
            Place::Source => vec![message.to_owned()],
            Place::Field(_) | Place::Message => around(message, text)?,
        };
        let context = options.context.unwrap_or(usize::MAX).min(engine.info().context);
        let at_once = engine.info().parallel.min(MAX_RUNNING_TOKENS / context).max(1);
        let mut split = Self { request: request.clone(), format, place, text: text.into(), around, tokens: 0, at_once };

        let others = split.part_request("?").render()?.tokens;
        let reserve = options.max_tokens.map_or(context / 4, |tokens| tokens.min(context / 2));
        split.tokens = context.saturating_sub(others + reserve) / (split.around.len() - 1).max(1);
        if split.cutter().fits(0..text.len(), split.tokens)? {
            return Ok(None);
        }
        if split.tokens < MIN_PART_TOKENS {
            return Err(Error::Options(format!(
                "the prompt has {others} tokens without its text, which leaves no room for a part and an answer in a \
                 context of {context}; shorten it, or raise the context"
            )));
        }
        Ok(Some(split))
    }

    fn cutter(&self) -> Cutter<'_> {
        Cutter { text: &self.text, tokenizer: &self.request.engine.loaded().vocabulary.tokenizer }
    }

    /// The request with `part` in place of its text.
    fn part_request(&self, part: &str) -> Request {
        let mut request = self.request.clone();
        if let (Input::Chat(messages), false) = (&mut request.input, matches!(self.place, Place::Source))
            && let Some(last) = messages.iter_mut().rfind(|message| message.role == Role::User)
        {
            last.content = self.around.join(part.replace("\r\n", "\n").trim());
        }
        match self.place {
            Place::Source => request.options.source = Some(part.into()),
            Place::Field(index) => request.options.source_fields[index].1 = part.into(),
            Place::Message => request.options.source_fields = vec![(None, part.into())],
        }
        request.options = Options {
            split: false,
            is_part: true,
            confidence: true,
            review_below: None,
            rules: Vec::new(),
            rule: Vec::new(),
            likely_parts: false,
            doubts: Vec::new(),
            retries: 0,
            logprobs: None,
            on_limit: OnLimit::Fail,
            ..request.options
        };
        request
    }

    /// Answers every part, and joins the answers.
    pub fn run(mut self) -> Result<Answer> {
        // Each part's request is a copy, so it must not hold the whole text.
        self.request = Request { options: self.request.options.clone(), ..self.part_request("?") };
        let options = &mut self.request.options;
        options.document.take_if(|(_, document)| document.text != self.text);
        options.source = options.source.as_ref().map(|_| String::new());
        if let Place::Field(index) = self.place {
            self.request.options.source_fields[index].1 = String::new();
        }
        // One seed repeats the whole.
        self.request.options.seed.get_or_insert_with(|| fastrand::u32(..).into());
        let (parts, left_out) = self.likeliest_first(self.cutter().parts(0..self.text.len(), 0, self.tokens)?);
        let mut total = None;
        let read = self.read(parts, &mut total)?;
        let cancelled =
            |read: &[(Excerpt, Answer)]| read.iter().find(|it| it.1.finish == Finish::Cancelled).map(|it| it.1.clone());
        if let Some(answer) = cancelled(&read) {
            return Ok(answer);
        }
        let mut trees: Vec<_> = read.iter().filter_map(|it| Some((it.0.bytes.start, self.tree(it)?))).collect();
        if self.request.options.grounds() && !self.request.options.likely_parts {
            let (mut again, mut known) = (Again::new(&self.text, self.tokens, &mut trees), 0);
            while std::mem::replace(&mut known, trees.len()) < trees.len() {
                let sentences = self.read(again.choose(), &mut total)?;
                if let Some(answer) = cancelled(&sentences) {
                    return Ok(answer);
                }
                trees.extend(
                    sentences.iter().filter_map(|it| Some((it.0.bytes.start, again.take(&it.0, self.tree(it)?)?))),
                );
            }
        }
        trees.sort_by_key(|(start, _)| *start);
        let total = total.ok_or_else(|| Error::Options("the text is empty".into()))?;
        let mut answer = self.conclude(total, read, trees.into_iter().map(|(_, tree)| tree).collect())?;
        answer.warnings.extend(
            (left_out > 0)
                .then(|| format!("{left_out} parts were not read, as the values are unlikely to stand there")),
        );
        Ok(answer)
    }

    /// The parts to read, as what was learned favours them, and how many are left out.
    fn likeliest_first(&self, parts: Vec<Excerpt>) -> (Vec<Excerpt>, usize) {
        let Some(guess) = &self.request.options.guess else { return (parts, 0) };
        let (order, enough) = guess.order(
            self.field(),
            &Vec::from_iter(parts.iter().map(|it| it.chars.clone())),
            qwen_run_learn::UNREAD_SHARE,
        );
        let count = if self.request.options.likely_parts { enough } else { parts.len() };
        (order[..count].iter().map(|&it| parts[it].clone()).collect(), parts.len() - count)
    }

    fn tree(&self, (part, answer): &(Excerpt, Answer)) -> Option<Tree> {
        Tree::read(answer, self.format.is_json(), self.field(), &part.chars).filter(|_| answer.usable)
    }

    /// The answers to some parts in the order of the text, up to any that is cancelled. Their cost is added to `total`.
    fn read(&self, parts: Vec<Excerpt>, total: &mut Option<Answer>) -> Result<Vec<(Excerpt, Answer)>> {
        let (mut waiting, mut read) = (VecDeque::from(parts), Vec::new());
        let mut running = VecDeque::<(Excerpt, Result<Stream>)>::new();
        loop {
            while running.len() < self.at_once
                && let Some(part) = waiting.pop_front()
            {
                let stream = self.part_request(&self.text[part.bytes.clone()]).stream();
                running.push_back((part, stream));
            }
            let Some((part, stream)) = running.pop_front() else { break };
            let may_halve = part.tokens > (self.tokens >> MAX_HALVINGS).max(2 * MIN_PART_TOKENS);
            let answer = match stream.and_then(Stream::answer) {
                Err(Error::PromptTooLong { .. }) if may_halve => None,
                answer => Some(answer?),
            };
            answer.iter().for_each(|answer| add_cost(total, answer));
            match answer.filter(|it| !(may_halve && is_cut(it))) {
                Some(answer) if answer.finish == Finish::Cancelled => return Ok(vec![(part, answer)]),
                Some(answer) => read.push((part.clone(), self.placed(answer, &self.text[part.bytes]))),
                None => {
                    let halves = self.cutter().parts(part.bytes, part.chars.start, part.tokens * 6 / 10)?;
                    halves.into_iter().rev().for_each(|half| waiting.push_front(half));
                }
            }
        }
        read.sort_by_key(|(part, _)| part.bytes.start);
        Ok(read)
    }

    /// Finds the values of an answer that is not grounded in its part, as far as they are there. Their places tell an item
    /// that two parts share from two equal items.
    fn placed(&self, mut answer: Answer, part: &str) -> Answer {
        let options = &self.request.options;
        if let Some(schema) = self.format.schema().filter(|_| !options.grounds()) {
            let text = (self.field().map(String::from), part.into());
            answer.sources = Source::find(schema, &answer.content, text, options.conventions());
        }
        answer
    }

    fn field(&self) -> Option<&str> {
        if let Place::Field(index) = self.place { self.request.options.source_fields[index].0.as_deref() } else { None }
    }

    /// `total` has the cost of all parts. `trees` are in the order of the text.
    fn conclude(&self, total: Answer, read: Vec<(Excerpt, Answer)>, trees: Vec<Tree>) -> Result<Answer> {
        let Request { options, cancel, .. } = &self.request;
        let is_refusal = |answer: &Answer| answer.fault().is_some_and(|fault| fault.failure == Failure::Refusal);
        let all_refuse = read.iter().all(|(_, answer)| is_refusal(answer));
        // A part that was cut however small it became is a doubt, so that the others are not lost with it.
        let has_usable = read.iter().any(|(_, answer)| answer.usable);
        let is_left = |answer: &Answer| !all_refuse && is_refusal(answer) || has_usable && is_cut(answer);
        let failed = read.iter().find(|(_, answer)| !answer.usable && !is_left(answer));
        let Answer { usage, timings, .. } = total;
        if let Some((Excerpt { chars: Range { start, end }, .. }, answer)) = failed {
            let mut answer = Answer { usage, timings, parts: Some(read.len()), ..answer.clone() };
            let last = answer.attempts.iter_mut().flatten().last();
            last.into_iter().for_each(|it| it.reason = format!("in characters {start} to {end}, {}", it.reason));
            return Ok(answer);
        }

        let written = self.write(join::join(trees));

        let mut answer = Answer { parts: Some(read.len()), ..total };
        answer.thinking =
            read.iter().map(|(_, it)| it.thinking.as_str()).collect::<Vec<_>>().join("\n\n").trim().into();
        answer.warnings = self.warnings(&read);
        let of_parts = read.iter().flat_map(|(part, answer)| loose_doubts(part, answer));
        answer.doubts = options.doubts.iter().cloned().chain(written.doubts).chain(of_parts).collect();
        (answer.finish, answer.choices, answer.attempts) = (Finish::Stop, None, None);
        (answer.checks, answer.loops) = Default::default();
        (answer.content, answer.conflicts) = (written.content, written.conflicts);
        answer.sources = options.grounds().then_some(written.sources);
        answer.confidence = options.wants_confidence().then_some(written.confidence);
        let formats = Formats { answer: Some(self.format.clone()), calls: None, literals: None };
        Judge { formats: &formats, options, cancel: &cancel.clone().unwrap_or_default() }.judge_joined(&mut answer)?;
        Ok(answer)
    }

    /// The joined answer, with no repeats in a list that may have none.
    fn write(&self, mut tree: Tree) -> Written {
        let written = tree.write(self.format.is_json());
        let Some(schema) = self.format.schema() else { return written };
        let value = serde_json::from_str(&written.content).unwrap_or_default();
        if tree.remove_repeats_at("", &schema.lists_with_repeats(&value)) { tree.write(true) } else { written }
    }

    fn warnings(&self, read: &[(Excerpt, Answer)]) -> Vec<String> {
        let options = &self.request.options;
        let has_unused = options.retries > 0 || options.logprobs.is_some() || options.on_limit == OnLimit::Close;
        let own = [
            has_unused.then(|| "retries, log probabilities and closing at the limit do not apply to parts".into()),
            matches!(self.place, Place::Message).then(|| {
                "the whole message was split, so only one part has any instruction; give the text as a source".into()
            }),
        ];
        let (of_parts, mut seen) = (read.iter().flat_map(|(_, answer)| answer.warnings.clone()), HashSet::new());
        let all = options.warnings().into_iter().chain(own.into_iter().flatten()).chain(of_parts);
        all.filter(|warning| seen.insert(warning.clone())).collect()
    }
}

fn is_cut(answer: &Answer) -> bool {
    matches!(answer.finish, Finish::Length | Finish::Loop)
}

/// The doubts of a part that are about no single value, and so have no place in the joined answer.
fn loose_doubts(Excerpt { chars: Range { start, end }, .. }: &Excerpt, answer: &Answer) -> Vec<Doubt> {
    if is_cut(answer) && !answer.usable {
        let cause = if answer.finish == Finish::Loop { "repeated itself" } else { "reached the token limit" };
        let reason = format!("characters {start} to {end} gave no values, as the model {cause}; read them yourself");
        return vec![Doubt::new(DoubtKind::Unread, "", reason)];
    }
    let value: Value = serde_json::from_str(&answer.content).unwrap_or_default();
    let is_placed = |at: &str| !at.is_empty() && value.pointer(at).is_some_and(|it| !it.is_array() && !it.is_object());
    let loose = answer.doubts.iter().filter(|doubt| !is_placed(&doubt.pointer));
    loose.map(|doubt| Doubt::new(doubt.kind, "", format!("in characters {start} to {end}, {doubt}"))).collect()
}

/// The pieces of `message` around each copy of `text`, which it may have with other blanks at the ends and plain line ends.
fn around(message: &str, text: &str) -> Result<Vec<String>> {
    let plain = text.replace("\r\n", "\n");
    match [text.trim(), plain.trim()].into_iter().find(|text| message.contains(text)) {
        Some("") => Ok(vec![message.to_owned()]),
        Some(text) => Ok(message.split(text).map(String::from).collect()),
        None => {
            Err(Error::Options("the text to read in parts is not in the last message; give it as the source".into()))
        }
    }
}

fn add_cost(total: &mut Option<Answer>, part: &Answer) {
    match total {
        Some(total) => {
            total.usage.add(&part.usage);
            total.timings.add(&part.timings);
        }
        None => *total = Some(part.clone()),
    }
}
