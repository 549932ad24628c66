//! How an answer was sampled.

use serde::{Deserialize, Serialize};

/// The sampling settings that an answer was made with, defaults filled in.
///
/// They apply after the mask, in this order: logit biases, penalties, top-k, temperature, top-p, min-p.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. At 0 the likeliest token is always taken.
    pub temperature: f32,
    /// How many of the likeliest tokens are kept; 0 keeps all.
    pub top_k: usize,
    /// The fewest tokens that hold this much probability are kept.
    pub top_p: f32,
    /// Tokens less likely than this share of the likeliest are dropped.
    pub min_p: f32,
    /// Subtracted from the logit of each token that the reply already has.
    pub presence_penalty: f32,
    /// Divides the logit of each token that the reply already has, or multiplies it if it is negative. Asking for 0 gives 1.
    pub repeat_penalty: f32,
    /// Subtracted from the logit of a token once for each time that the reply has it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub frequency_penalty: f32,
    /// How many of the reply's last tokens the penalties count. `None` is all of them, and 0 turns them off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub penalty_window: Option<usize>,
    /// Whether these are for the thought alone, while the answer takes the likeliest token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub greedy_answer: bool,
    /// With the settings and the prompt, this decides the answer.
    pub seed: u64,
}

fn is_zero(number: &f32) -> bool {
    *number == 0.0
}
