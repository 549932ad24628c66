//! `--explain`: draws the places where the mask overruled the model, and how sure the model was of each field.

use std::collections::BTreeMap;

use console::{Alignment, StyledObject, measure_text_width, pad_str, style, truncate_str};
use qwen_run_core::{Answer, Field, Part, TokenLogprob};

use crate::command::terminal::{self, visible};

const BAR_CELLS: usize = 20;
const TOKEN_COLUMNS: usize = 14;
/// How much of the answer is shown in front of a place, in characters.
const CONTEXT_CHARS: usize = 32;
/// A candidate that was not written is left out below this probability, before and after the mask.
const NEGLIGIBLE: f32 = 0.01;
/// The most forbidden candidates that are shown at a place.
const STRUCK_OUT: usize = 2;
/// A field is pointed out when the mask removed more than this, or its probability within the mask is less.
const EVEN_ODDS: f32 = 0.5;

/// Draws on stderr.
pub fn draw(answer: &Answer) {
    let mut lines = Vec::new();
    let mut written = Vec::new();
    let tokens = answer.logprobs.iter().flatten().filter(|token| matches!(token.part, Part::Answer | Part::ToolCall));
    for token in tokens {
        if token.top.first().is_some_and(|favourite| !favourite.allowed) {
            lines.push(heading(&written));
            lines.extend(candidates(token));
        }
        written.extend(&token.bytes);
    }
    let title = match lines.is_empty() {
        true => "The mask never overruled the model.",
        false => "Where the mask overruled the model (probability before → after the mask):",
    };
    lines.insert(0, bold(title));
    lines.extend(answer.fields.iter().flat_map(fields));
    terminal::to_stderr(format_args!("\n{}\n\n", lines.join("\n")));
}

fn heading(written: &[u8]) -> String {
    let tail = String::from_utf8_lossy(&written[written.len().saturating_sub(4 * CONTEXT_CHARS)..]);
    match tail.char_indices().nth_back(CONTEXT_CHARS) {
        _ if tail.is_empty() => "\nat the start".into(),
        Some((at, _)) => format!("\nafter …{}", visible(&tail[at..])),
        None => format!("\nafter {}", visible(&tail)),
    }
}

/// One bar for each of the likeliest tokens at a place, and for the token that was written.
fn candidates(place: &TokenLogprob) -> Vec<String> {
    let row = |bytes: &[u8], logprob: f32, allowed: bool, chosen: bool| {
        let before = logprob.exp();
        let after = if allowed { (logprob - place.allowed_logprob).exp().min(1.0) } else { 0.0 };
        let text = truncate_str(&token_text(bytes), TOKEN_COLUMNS, "…").into_owned();
        let (mark, text, bar, result) = match allowed {
            true => (if chosen { '✓' } else { ' ' }, style(text), bar(before, after).green(), percent(after)),
            false => ('✗', style(text).strikethrough().red(), bar(before, before).red(), "struck out".into()),
        };
        let text = left(&text.for_stderr().to_string(), TOKEN_COLUMNS);
        (chosen || before.max(after) >= NEGLIGIBLE)
            .then(|| format!("  {mark} {text} {bar} {:>4} → {result}", percent(before)))
    };
    let struck_out = place.top.iter().filter(|token| !token.allowed).take(STRUCK_OUT);
    let top = struck_out
        .chain(place.top.iter().filter(|token| token.allowed))
        .map(|token| row(&token.bytes, token.logprob, token.allowed, token.id == place.id));
    let unlisted = place.top.iter().all(|token| token.id != place.id);
    top.chain(unlisted.then(|| row(&place.bytes, place.logprob, true, true))).flatten().collect()
}

fn fields(fields: &BTreeMap<String, Field>) -> Vec<String> {
    let name = |pointer: &String| if pointer.is_empty() { "(the answer)".into() } else { visible(pointer) };
    let columns = fields.keys().map(|pointer| measure_text_width(&name(pointer))).max().unwrap_or(0);
    let rows = fields.iter().map(|(pointer, &Field { probability, masked_probability, removed, .. })| {
        let remark = match (removed > EVEN_ODDS, masked_probability < EVEN_ODDS) {
            (true, _) => "  forced",
            (_, true) => "  doubtful",
            _ => "",
        };
        let (name, bar) = (left(&name(pointer), columns), bar(probability, masked_probability));
        let [before, after, removed] = [probability, masked_probability, removed].map(percent);
        format!("  {name} {bar} {before:>4} → {after:<4} {removed:>4} removed{}", style(remark).for_stderr().yellow())
    });
    [String::new(), bold("Fields (probability before → after the mask):")].into_iter().chain(rows).collect()
}

/// Solid up to the model's own probability, and shaded for what the mask added.
fn bar(before: f32, after: f32) -> StyledObject<String> {
    let cells = |probability: f32| (probability * BAR_CELLS as f32).round() as usize;
    let cell = |index| match index {
        _ if index < cells(before) => '█',
        _ if index < cells(after) => '▒',
        _ => '·',
    };
    style((0..BAR_CELLS).map(cell).collect()).for_stderr()
}

fn percent(probability: f32) -> String {
    format!("{:.0}%", 100.0 * probability)
}

fn left(text: &str, columns: usize) -> String {
    pad_str(text, columns, Alignment::Left, None).into_owned()
}

fn bold(text: &str) -> String {
    style(text).for_stderr().bold().to_string()
}

/// A token with its blanks shown, or its bytes if it is a part of a character.
fn token_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), |text| visible(text).replace(' ', "␣"))
}
