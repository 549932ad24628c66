//! Keeps users' text from being read as added tokens, by the template or by the tokenizer after it.
//!
//! On the way in, a [`BREAK`] goes after each character that could begin an added token. The template then finds no
//! `</think>` in a message, and every added token in its output is its own. On the way out the breaks are removed.

use qwen_run_kernels::TokenId;
use serde_json::Value;

use super::Prompt;
use crate::{Result, Tokenizer};

/// Unicode reserves these noncharacters for a program's internal use. Text may hold them all the same, so there each
/// is replaced by [`QUOTE`] and a digit.
pub(super) const BREAK: char = '\u{fdd0}';
pub(super) const QUOTE: char = '\u{fdd1}';

pub(super) struct Shield<'a> {
    tokenizer: &'a Tokenizer,
    /// Punctuation that begins an added token. It is broken off wherever it stands, since the template may join the
    /// rest of a token to it from another message. Letters and blanks are not, as templates compare and trim those.
    openers: [bool; 128],
}

impl<'a> Shield<'a> {
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        let mut openers = [false; 128];
        for first in tokenizer.added_texts().map(|text| text[0]).filter(u8::is_ascii_punctuation) {
            openers[usize::from(first)] = true;
        }
        Self { tokenizer, openers }
    }

    pub fn cover(&self, text: &str) -> String {
        let mut covered = String::with_capacity(text.len());
        let mut spelled = self.tokenizer.find_added(text).map(|(place, _)| place).peekable();
        for (at, character) in text.char_indices() {
            match character {
                BREAK => covered.extend([QUOTE, '0']),
                QUOTE => covered.extend([QUOTE, '1']),
                _ => covered.push(character),
            }
            // Every character of a token is broken off, as another token may begin within it.
            while spelled.next_if(|place| place.end <= at).is_some() {}
            if spelled.peek().is_some_and(|place| place.start <= at)
                || self.openers.get(character as usize) == Some(&true)
            {
                covered.push(BREAK);
            }
        }
        covered
    }

    /// Covers every string and key.
    pub fn cover_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.cover(text).into(),
            Value::Array(items) => items.iter().map(|item| self.cover_json(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, item)| (self.cover(key), self.cover_json(item))).collect()
            }
            other => other.clone(),
        }
    }

    /// The text and the tokens of a template's output.
    pub fn uncover(&self, rendered: &str) -> Result<Prompt> {
        let (mut prompt, mut done) = (Prompt::default(), 0);
        for (place, token) in self.tokenizer.find_added(rendered) {
            // A token of one character cannot be broken, but a user's is followed by a break.
            if !rendered[place.end..].starts_with(BREAK) {
                self.append(&rendered[done..place.start], Some((&rendered[place.clone()], token)), &mut prompt)?;
                done = place.end;
            }
        }
        self.append(&rendered[done..], None, &mut prompt)?;
        Ok(prompt)
    }

    fn append(&self, covered: &str, then: Option<(&str, TokenId)>, prompt: &mut Prompt) -> Result<()> {
        let start = prompt.text.len();
        let mut characters = covered.chars().filter(|&character| character != BREAK);
        while let Some(character) = characters.next() {
            let quoted_break = character == QUOTE && characters.next() == Some('0');
            prompt.text.push(if quoted_break { BREAK } else { character });
        }
        self.tokenizer.append(&prompt.text[start..], &mut prompt.tokens)?;
        if let Some((text, token)) = then {
            prompt.text.push_str(text);
            prompt.tokens.push(token);
        }
        Ok(())
    }
}
