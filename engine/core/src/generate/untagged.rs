//! Notices a tool call in free text that lacks its opening token, and begins with the line `<function=NAME>`.
//!
//! Only that whole line counts, with the name of a tool on offer and outside a fenced block. Anything less may be code,
//! or prose about a call.

use qwen_run_format::Format;
use qwen_run_format::constraint::Constraint;
use qwen_run_format::constraint::tags::{self, FUNCTION};

use super::vocabulary::Vocabulary;
use crate::error::Result;

/// The end of a free answer that may not be handed on as text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    /// The length of the answer.
    end: usize,
    pub bytes: usize,
    /// Whether they have turned out to begin a call. Otherwise they still may.
    pub is_call: bool,
}

pub struct Untagged {
    /// The first line of each tool's calls.
    lines: Vec<String>,
    answer: Vec<u8>,
}

impl Untagged {
    pub fn new<'a>(tools: impl Iterator<Item = &'a str>) -> Self {
        Self { lines: tools.map(|name| tags::opening(FUNCTION, name)).collect(), answer: Vec::new() }
    }

    /// Adds `bytes` to the answer as it was at `held`, which moves on. Gives the constraint of a call that has begun.
    pub fn push(
        &mut self,
        held: &mut Held,
        bytes: &[u8],
        vocabulary: &Vocabulary,
        calls: &Format,
    ) -> Result<Option<Constraint>> {
        self.answer.truncate(held.end);
        self.answer.extend(bytes);
        let (earliest, end) = (held.end - held.bytes, self.answer.len());
        *held = Held { end, bytes: 0, is_call: false };
        for start in (earliest..end).filter(|&start| self.answer[start] == b'<') {
            let (before, rest) = self.answer.split_at(start);
            let Some(line) = self.lines.iter().find(|line| line.bytes().zip(rest).all(|(a, b)| a == *b)) else {
                continue;
            };
            if rest.len() < line.len() {
                held.bytes = rest.len();
                return Ok(None);
            }
            if !is_in_fence(before) {
                let mut call = vocabulary.grammars.start(calls)?;
                // The line's last token may go on with what no call has.
                let tokens = vocabulary.tokenizer.encode_bytes(&[b"\n", rest].concat());
                if tokens.into_iter().all(|token| call.push(token.0).is_ok()) {
                    *held = Held { end, bytes: rest.len(), is_call: true };
                    return Ok(Some(call));
                }
            }
        }
        Ok(None)
    }
}

fn is_in_fence(before: &[u8]) -> bool {
    before.split(|&byte| byte == b'\n').filter(|line| line.trim_ascii_start().starts_with(b"```")).count() % 2 == 1
}
