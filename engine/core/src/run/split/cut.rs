//! Cuts a text into overlapping parts, at the strongest boundary near each cut.

use std::ops::Range;

use qwen_run_models::Tokenizer;

use crate::error::{Error, Result};

/// A part begins about this share of its length before the end of the one before it.
const OVERLAP: usize = 8;
/// No more than this many bytes for each token of a part are looked at. Prose has about four.
const MAX_BYTES_A_TOKEN: usize = 16;
/// From the strongest to the weakest. A cut comes after one.
const BOUNDARIES: [&[&str]; 4] =
    [&["\n\n", "\r\n\r\n"], &["\n"], &["。", ". ", "！", "？", "! ", "? "], &["、", " ", "\t"]];

#[derive(Clone, Debug)]
pub struct Excerpt {
    pub bytes: Range<usize>,
    /// The same in code points.
    pub chars: Range<usize>,
    /// The limit that it was cut for.
    pub tokens: usize,
}

pub struct Cutter<'a> {
    pub text: &'a str,
    pub tokenizer: &'a Tokenizer,
}

impl Cutter<'_> {
    pub fn fits(&self, bytes: Range<usize>, tokens: usize) -> Result<bool> {
        Ok(self.reach(bytes.clone(), tokens)? == bytes.end)
    }

    /// Parts of about `tokens` tokens at most, which cover all of `bytes` that is not blank. `first_char` is where
    /// those begin.
    pub fn parts(&self, bytes: Range<usize>, first_char: usize, tokens: usize) -> Result<Vec<Excerpt>> {
        let (mut parts, mut start, mut chars) = (Vec::new(), bytes.start, first_char);
        loop {
            let reach = self.reach(start..bytes.end, tokens)?;
            let end = if reach == bytes.end { reach } else { self.boundary(reach - (reach - start) / 4..reach) };
            let text = &self.text[start..end];
            if !text.trim().is_empty() {
                parts.push(Excerpt { bytes: start..end, chars: chars..chars + text.chars().count(), tokens });
            }
            if end == bytes.end {
                return Ok(parts);
            }
            let overlap = (end - start) / OVERLAP;
            let next = self.boundary(end - 2 * overlap..end - overlap).max(self.text.ceil_char_boundary(start + 1));
            (start, chars) = (next, chars + self.text[start..next].chars().count());
        }
    }

    /// Where the first `tokens` tokens of `bytes` end.
    fn reach(&self, bytes: Range<usize>, tokens: usize) -> Result<usize> {
        let window = self.text.floor_char_boundary(bytes.end.min(bytes.start + tokens * MAX_BYTES_A_TOKEN));
        let encoded = self.tokenizer.encode(&self.text[bytes.start..window]).map_err(Error::from_model)?;
        // Normalization can change the length, so the tokens give only a share of the window.
        let length = |tokens: &[_]| tokens.iter().map(|&token| self.tokenizer.bytes(token).len()).sum::<usize>();
        let share = length(&encoded[..tokens.min(encoded.len())]) as f64 / length(&encoded).max(1) as f64;
        Ok(self.text.floor_char_boundary(bytes.start + ((window - bytes.start) as f64 * share) as usize))
    }

    /// The end of the last of the strongest boundaries in `bytes`, or else about their end.
    fn boundary(&self, bytes: Range<usize>) -> usize {
        let [start, end] = [bytes.start, bytes.end].map(|at| self.text.floor_char_boundary(at));
        let text = &self.text[start..end];
        let last_of = |marks: &&[&str]| marks.iter().filter_map(|mark| Some(text.rfind(mark)? + mark.len())).max();
        BOUNDARIES.iter().find_map(last_of).map_or(end, |at| start + at)
    }
}
