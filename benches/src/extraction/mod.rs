//! Extraction from sentences with known answers, beside its peers: how right, and how fast.

pub mod cases;
mod peers;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use qwen_run::{Engine, Finish, Format, Request, Schema, Think};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::cases::COUNT as CASES;
use self::cases::Case;
use self::peers::Peer;
use crate::compare::Args;
use crate::results::{OURS, Results, model_name};

pub const SYSTEM: &str = "You extract facts from text.";
pub const INSTRUCTION: &str = "Answer with JSON that has the keys person (who paid or ordered, without an honorific), date \
    (YYYY-MM-DD) and amount (the total in yen as an integer, or null if there is none).";
pub const ANSWER_TOKENS: usize = 96;
const THINKING_TOKENS: usize = 2048;

/// How the format is asked for.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The prompt describes the answer, and nothing holds it
    PromptOnly,
    /// The same, held to JSON
    Json,
    /// The same, held to the schema
    Schema,
    /// The sentence alone, held to the schema
    SchemaBare,
    /// The same, with the schema shown to the model
    SchemaShown,
    /// As `schema`, and held to the sentence too. The peers cannot do that, and run `schema` beside it
    Grounded,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Thinking {
    Off,
    On,
    /// qwen-run alone
    WhenUnsure,
}

/// How one engine did in one mode.
#[derive(Serialize, Deserialize)]
pub struct Score {
    pub model: String,
    pub engine: String,
    pub mode: Mode,
    pub thinking: Thinking,
    pub cases: usize,
    /// Of the first run: the answers that parse, that satisfy the schema, and that are right in every field.
    pub parsed: usize,
    pub valid: usize,
    pub exact: usize,
    pub exact_fields: usize,
    /// The cases whose answer is the same in every run.
    pub agreeing: usize,
    /// The mean of each run.
    pub seconds_a_call: Vec<f64>,
    /// The mean of the first run. Engines round differently, so their thoughts part ways and differ in length.
    pub thought_bytes: usize,
    /// qwen-run alone: forward passes after the prompt for each token, in the replies that were not cut.
    pub steps_a_token: Option<f64>,
    /// qwen-run alone: the cases whose answer is the same with the shortcuts off.
    pub same_without_shortcuts: Option<usize>,
    /// Each sentence that the first run got wrong, with its answer.
    #[serde(default)]
    pub mistakes: Vec<(String, String)>,
}

impl Score {
    /// One figure for each run.
    pub fn right_a_minute(&self) -> Vec<f64> {
        self.seconds_a_call.iter().map(|seconds| 60.0 * self.exact as f64 / (seconds * self.cases as f64)).collect()
    }
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    mode: Mode,
    thinking: Thinking,
    schema: &'a Schema,
}

impl Setting<'_> {
    /// The request without its format, which adds nothing to the prompt.
    fn request(&self, engine: &Engine, case: &Case) -> Request {
        let system = match self.mode {
            Mode::PromptOnly | Mode::Json | Mode::Schema | Mode::Grounded => format!("{SYSTEM} {INSTRUCTION}"),
            Mode::SchemaBare => SYSTEM.to_owned(),
            Mode::SchemaShown => format!("{SYSTEM}\n\n{}", self.schema.prompt()),
        };
        // A system prompt can displace the template's own call to think, and the model then often skips the thought.
        let request = match self.thinking {
            Thinking::Off => engine.ask(&case.text).system(system),
            _ => engine.ask(format!("{system}\n\n{}", case.text)).ground_in(None, &case.text),
        };
        let request = request.schema_prompt(false).temperature(0.0);
        let think = match self.thinking {
            Thinking::Off => Think::Off,
            Thinking::On => Think::On,
            Thinking::WhenUnsure => Think::WhenUnsure,
        };
        request.think(think).max_tokens(self.max_tokens())
    }

    fn max_tokens(&self) -> usize {
        if self.thinking == Thinking::Off { ANSWER_TOKENS } else { THINKING_TOKENS }
    }
}

/// One engine's answers to every case.
struct Run {
    answers: Vec<String>,
    seconds: f64,
    thought_bytes: usize,
    steps_a_token: Option<f64>,
}

pub fn run(args: &Args, model: &Path, results: &mut Results) -> Result<()> {
    let (cases, schema) = (&cases::all()[..args.cases], Schema::new(cases::schema())?);
    let builder = Engine::builder(model.to_string_lossy()).device(args.device.parse()?).threads(args.threads);
    let can_think = builder.load()?.info().can_think;
    let peers = Peer::all(args, model, results);

    for &thinking in args.thinking.iter().filter(|&&thinking| can_think || thinking == Thinking::Off) {
        for &mode in &args.modes {
            let setting = Setting { mode, thinking, schema: &schema };
            let their_setting = Setting { mode: if mode == Mode::Grounded { Mode::Schema } else { mode }, ..setting };
            let is_repeat = mode == Mode::Grounded && args.modes.contains(&Mode::Schema);
            let peers = if is_repeat || thinking == Thinking::WhenUnsure { &[] } else { &peers[..] };
            let (mut ours, mut theirs) = (Vec::new(), Vec::from_iter(peers.iter().map(|_| Vec::new())));
            for number in 1..=args.runs {
                eprintln!("{}, {}, thinking {}, run {number}", model.display(), mode.name(), thinking.name());
                // Each run has an engine of its own, so that it cannot draft from the answers of the run before.
                let engine = builder.load()?;
                ours.push(in_qwen_run(&engine, setting, cases, true)?);
                let render = |case| Ok(setting.request(&engine, case).render()?.text);
                let prompts = cases.iter().map(render).collect::<Result<Vec<_>>>()?;
                drop(engine);
                for ((_, peer), runs) in peers.iter().zip(&mut theirs) {
                    runs.push(peer.run(model, args.threads, their_setting, &prompts)?);
                }
            }
            let mut our_score = score(model, OURS, setting, cases, &ours);
            if !args.no_shortcut_check {
                let plain = in_qwen_run(&builder.load()?, setting, cases, false)?;
                let same = plain.answers.iter().zip(&ours[0].answers).filter(|(a, b)| a == b).count();
                our_score.same_without_shortcuts = Some(same);
            }
            results.extraction.push(our_score);
            for ((name, _), runs) in peers.iter().zip(&theirs) {
                results.extraction.push(score(model, name, their_setting, cases, runs));
            }
        }
    }
    Ok(())
}

/// The name of a value on the command line.
pub trait Named: ValueEnum {
    fn name(&self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

impl<T: ValueEnum> Named for T {}

fn in_qwen_run(engine: &Engine, setting: Setting, cases: &[Case], shortcuts: bool) -> Result<Run> {
    let start = Instant::now();
    let (mut answers, mut steps, mut tokens, mut thought_bytes) = (Vec::new(), 0, 0, 0);
    for case in cases {
        let request = setting.request(engine, case).shortcuts(shortcuts).ground(setting.mode == Mode::Grounded);
        let answer = match setting.mode {
            Mode::PromptOnly => request,
            Mode::Json => request.format(Format::json()),
            _ => request.format(setting.schema.clone()),
        }
        .run()?;
        // A reply that loops until it is cut is easy to draft, and would flatter the ratio.
        if answer.finish == Finish::Stop {
            steps += answer.usage.steps;
            tokens += answer.usage.thinking_tokens + answer.usage.answer_tokens;
        }
        thought_bytes += answer.thinking.len();
        answers.push(answer.content);
    }
    Ok(Run {
        answers,
        seconds: start.elapsed().as_secs_f64(),
        thought_bytes,
        steps_a_token: (tokens > 0).then(|| steps as f64 / tokens as f64),
    })
}

fn score(model: &Path, engine: &str, setting: Setting, cases: &[Case], runs: &[Run]) -> Score {
    let values: Vec<Option<Value>> = runs[0].answers.iter().map(|answer| serde_json::from_str(answer).ok()).collect();
    let right_fields = |(value, case): (&Option<Value>, &Case)| {
        let fields = case.expected.as_object().into_iter().flatten();
        fields.filter(|&(key, expected)| value.as_ref().and_then(|value| value.get(key)) == Some(expected)).count()
    };
    let is_right = |index: &usize| values[*index].as_ref() == Some(&cases[*index].expected);
    let wrong = (0..cases.len()).filter(|index| !is_right(index));
    Score {
        model: model_name(model),
        engine: engine.into(),
        mode: setting.mode,
        thinking: setting.thinking,
        cases: cases.len(),
        parsed: values.iter().flatten().count(),
        valid: values.iter().flatten().filter(|value| setting.schema.validate(value).is_ok()).count(),
        exact: (0..cases.len()).filter(is_right).count(),
        exact_fields: values.iter().zip(cases).map(right_fields).sum(),
        agreeing: (0..cases.len()).filter(|&i| runs.iter().all(|run| run.answers[i] == runs[0].answers[i])).count(),
        seconds_a_call: runs.iter().map(|run| run.seconds / cases.len() as f64).collect(),
        thought_bytes: runs[0].thought_bytes / cases.len(),
        steps_a_token: runs[0].steps_a_token,
        same_without_shortcuts: None,
        mistakes: wrong.map(|index| (cases[index].text.clone(), runs[0].answers[index].clone())).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_validity_and_exactness_are_told_apart() {
        let (cases, schema) = (&cases::all()[..4], Schema::new(cases::schema()).unwrap());
        let mut wrong = cases[1].expected.clone();
        wrong["amount"] = 0.into();
        let answers = vec![cases[0].expected.to_string(), wrong.to_string(), "{}".into(), "```json".into()];
        let other = Run {
            answers: [&answers[..3], &["{".into()]].concat(),
            seconds: 4.0,
            thought_bytes: 0,
            steps_a_token: None,
        };
        let runs = [Run { answers, seconds: 2.0, thought_bytes: 0, steps_a_token: None }, other];
        let found = score(
            Path::new("m"),
            "e",
            Setting { mode: Mode::Json, thinking: Thinking::Off, schema: &schema },
            cases,
            &runs,
        );
        assert_eq!((found.parsed, found.valid, found.exact, found.exact_fields, found.agreeing), (3, 2, 1, 5, 3));
        assert_eq!(found.seconds_a_call, [0.5, 1.0]);
        assert_eq!((found.right_a_minute(), found.mistakes.len()), (vec![30.0, 15.0], 3));
    }
}
