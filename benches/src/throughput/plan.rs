//! What is measured, and how, for any engine that takes text.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The tokens of a short prompt.
pub const SHORT_PROMPT: usize = 16;

/// The sizes of the measurements.
#[derive(clap::Args, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// Tokens in the timed prompt
    #[arg(long, default_value_t = 512)]
    pub prompt: usize,
    /// Tokens decoded in each measurement
    #[arg(long, default_value_t = 64)]
    pub decode: usize,
    /// Tokens already in the context, ascending
    #[arg(long, value_delimiter = ',', default_value = "0,4096,16384")]
    pub depths: Vec<usize>,
    /// How many requests run at once; 0 leaves this out
    #[arg(long, value_delimiter = ',', default_value = "1,8")]
    pub at_once: Vec<usize>,
    /// Seconds of rest after the warm-up, in which an engine may finish loading
    #[arg(long, default_value_t = 10)]
    pub rest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// At this depth.
    Prompt(usize),
    Decode(usize),
    /// Of the first answer after the start.
    DecodeFirst,
    /// Decoding at depth 0 with qwen-run's shortcuts off, and with a schema.
    DecodeWithoutShortcuts,
    DecodeWithSchema,
    AtOnce(usize),
    FirstTokenCold,
    FirstTokenWarm,
    PeakMemory,
}

impl Metric {
    pub fn lower_is_better(self) -> bool {
        matches!(self, Self::FirstTokenCold | Self::FirstTokenWarm | Self::PeakMemory)
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prompt(0) => write!(f, "Prompt, tokens/s"),
            Self::Decode(0) => write!(f, "Decode, tokens/s"),
            Self::Prompt(depth) => write!(f, "Prompt at depth {depth}, tokens/s"),
            Self::Decode(depth) => write!(f, "Decode at depth {depth}, tokens/s"),
            Self::DecodeFirst => write!(f, "Decode of the first answer, tokens/s"),
            Self::DecodeWithoutShortcuts => write!(f, "Decode without shortcuts, tokens/s"),
            Self::DecodeWithSchema => write!(f, "Decode with a schema, tokens/s"),
            Self::AtOnce(requests) => write!(f, "{requests} at once, tokens/s in all"),
            Self::FirstTokenCold => write!(f, "First token from start, ms"),
            Self::FirstTokenWarm => write!(f, "First token when loaded, ms"),
            Self::PeakMemory => write!(f, "Peak memory, MB"),
        }
    }
}

pub type Samples = Vec<(Metric, f64)>;

/// An engine's own account of one request.
pub struct Timing {
    pub prompt_seconds: f64,
    pub tokens: usize,
    pub decode_seconds: f64,
}

impl Timing {
    /// The first token comes with the prompt, so it is not counted.
    pub fn decode_rate(&self) -> f64 {
        self.tokens.saturating_sub(1) as f64 / self.decode_seconds
    }
}

/// Continues a raw prompt by up to so many tokens, reusing the cache of an earlier one that began alike.
pub trait Generate: Fn(&str, usize) -> Result<Timing> + Sync {}

impl<F: Fn(&str, usize) -> Result<Timing> + Sync> Generate for F {}

/// Words that are one token each in Qwen's vocabulary and SmolLM2's.
const WORDS: &str = "river salt north home small long seven went under while sky city paper green stone window field \
    market light winter road table music water glass garden letter morning train house bread story";

/// Text of `len` tokens. Those of different seeds begin differently.
pub fn words(len: usize, seed: usize) -> String {
    let (words, mut rng): (Vec<_>, _) = (WORDS.split(' ').collect(), fastrand::Rng::with_seed(seed as u64));
    (0..len).flat_map(|i| [" ", words[if i == 0 { seed % words.len() } else { rng.usize(..words.len()) }]]).collect()
}

impl Plan {
    /// The context that every measurement fits.
    pub fn context(&self) -> usize {
        self.depths.iter().max().unwrap_or(&0) + self.prompt.max(SHORT_PROMPT + self.decode) + 64
    }

    /// Time to the first token from `started`, and the speed of the first answer. Then, after a warm-up as llama-bench has
    /// one and a rest, the first token again, and prompt and decode speed at each depth.
    pub fn one_at_a_time(&self, started: Instant, generate: &impl Generate) -> Result<Samples> {
        generate(&words(SHORT_PROMPT, 0), 1)?;
        let cold = started.elapsed();
        let first = generate(&words(SHORT_PROMPT, 5), self.decode)?;
        generate(&words(self.prompt, 6), 1)?;
        std::thread::sleep(Duration::from_secs(self.rest));
        let again = Instant::now();
        generate(&words(SHORT_PROMPT, 1), 1)?;
        let mut samples = vec![
            (Metric::FirstTokenCold, cold.as_secs_f64() * 1e3),
            (Metric::FirstTokenWarm, again.elapsed().as_secs_f64() * 1e3),
            (Metric::DecodeFirst, first.decode_rate()),
        ];
        for &depth in &self.depths {
            let context = words(depth, 2);
            let decoded = generate(&(context.clone() + &words(SHORT_PROMPT, 3)), self.decode)?;
            let read = generate(&(context + &words(self.prompt, 4)), 1)?;
            samples.push((Metric::Decode(depth), decoded.decode_rate()));
            samples.push((Metric::Prompt(depth), self.prompt as f64 / read.prompt_seconds));
        }
        Ok(samples)
    }

    /// The tokens a second of `requests` short requests that start together, by the wall clock.
    pub fn at_once(&self, requests: usize, generate: &impl Generate) -> Result<(Metric, f64)> {
        let start = Instant::now();
        let tokens = std::thread::scope(|scope| {
            let request = |i| scope.spawn(move || generate(&words(SHORT_PROMPT, 8 + requests + i), self.decode));
            let callers: Vec<_> = (0..requests).map(request).collect();
            callers
                .into_iter()
                .map(|caller| Ok(caller.join().expect("a caller panicked")?.tokens))
                .sum::<Result<usize>>()
        })?;
        Ok((Metric::AtOnce(requests), tokens as f64 / start.elapsed().as_secs_f64()))
    }
}
