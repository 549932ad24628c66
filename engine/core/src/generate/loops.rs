//! Notices a reply that writes the same tokens over and over.
//!
//! Repetition is honest where the prompt has it too, or where the format demands it. Numbers and listed values often
//! repeat honestly without either, as in a table of zeros, so they get far more room than words.

use qwen_run_format::constraint::Region;
use qwen_run_kernels::TokenId;
use qwen_run_models::Tokenizer;

use super::guide::Guide;
use crate::report::{Loop, Part};

/// The most tokens in one round of a loop. A thought can circle through whole paragraphs.
const MAX_PERIOD: usize = 4096;

/// The tokens at the end of a reply that go round in a circle.
#[derive(Clone, Copy)]
struct Repetition {
    period: usize,
    tokens: usize,
}

impl Repetition {
    fn rounds(self) -> usize {
        self.tokens / self.period
    }

    /// Whether it is worth a word if something else ends it: six rounds, or fewer of a long one.
    fn is_notable(self) -> bool {
        self.tokens >= (6 * self.period).min(2 * self.period + 120).max(24)
    }

    fn is_too_long(self, has_words: bool) -> bool {
        let period = self.period;
        self.tokens
            >= if has_words { (8 * period).min(3 * period + 200).max(96) } else { (256 * period).clamp(1024, 4096) }
    }
}

/// What a repetition is judged by.
pub struct Context<'a> {
    pub guide: &'a mut Guide,
    pub tokenizer: &'a Tokenizer,
    pub prompt: &'a [u8],
}

pub struct LoopCheck {
    part: Part,
    /// Of the thought, answer or call that is being written.
    tokens: Vec<(TokenId, Region)>,
    /// For each period less one, how many of the last tokens equal the one that far back.
    runs: Vec<usize>,
    /// A repetition is not judged again before there are this many tokens.
    excused_until: usize,
    /// The bytes that the format still demanded one round ago, once a repetition is too long.
    demanded: Option<usize>,
    pub found: Vec<Loop>,
}

impl LoopCheck {
    pub fn new() -> Self {
        let (tokens, runs, found) = Default::default();
        Self { part: Part::Marker, tokens, runs, excused_until: 0, demanded: None, found }
    }

    /// Notes a loop that the format ends, as `maxItems` does. Call it before the guide takes `token`.
    pub fn before(&mut self, token: TokenId, context: Context) {
        let Some(repetition) = self.repetition() else { return };
        let (expected, _) = self.tokens[self.tokens.len() - repetition.period];
        if token != expected && !context.guide.allows(expected) {
            self.cut_short(context);
        }
    }

    /// Notes a loop that a limit ends here.
    pub fn cut_short(&mut self, context: Context) {
        if let Some(repetition) = self.repetition()
            && self.has_words(repetition, context.tokenizer)
            && !self.is_in_prompt(repetition, &context)
        {
            self.note(repetition, context);
        }
    }

    /// Adds a token that the guide has taken. True if that makes a loop, which must be ended.
    pub fn after(&mut self, token: TokenId, part: Part, region: Region, context: Context) -> bool {
        if part != self.part {
            *self = Self { part, found: std::mem::take(&mut self.found), ..Self::new() };
        }
        self.runs.resize(self.tokens.len().min(MAX_PERIOD), 0);
        for (run, &(earlier, _)) in self.runs.iter_mut().zip(self.tokens.iter().rev()) {
            *run = if earlier == token { *run + 1 } else { 0 };
        }
        self.tokens.push((token, region));
        if self.tokens.len() < self.excused_until {
            return false;
        }
        let demanded_before = self.demanded.take();
        let too_long = |it: &Repetition| it.is_too_long(true) && it.is_too_long(self.has_words(*it, context.tokenizer));
        let Some(repetition) = self.repetition().filter(too_long) else { return false };

        let demanded = context.guide.constraint().map(|constraint| constraint.close().map_or(0, |rest| rest.len()));
        if demanded.is_some() && demanded_before.is_none() {
            (self.demanded, self.excused_until) = (demanded, self.tokens.len() + repetition.period);
            return false;
        }
        if demanded < demanded_before || self.is_in_prompt(repetition, &context) {
            self.excused_until = self.tokens.len() + repetition.tokens / 4;
            return false;
        }
        self.note(repetition, context);
        true
    }

    /// The notable repetition with the shortest period.
    fn repetition(&self) -> Option<Repetition> {
        let mut all = (1..).zip(&self.runs).map(|(period, run)| Repetition { period, tokens: run + period });
        all.find(|repetition| repetition.is_notable())
    }

    fn round(&self, repetition: Repetition) -> &[(TokenId, Region)] {
        &self.tokens[self.tokens.len() - repetition.period..]
    }

    /// The free text of one round. Keys count only if there is nothing else, since each item of a list has the same.
    fn free_text(&self, repetition: Repetition, tokenizer: &Tokenizer) -> String {
        let round = self.round(repetition);
        let free = if round.iter().all(|&(_, region)| region == Region::Key) { Region::Key } else { Region::Text };
        // From the start of a word, which the round need not begin with.
        let bytes = |&(token, region): &(TokenId, Region)| if region == free { tokenizer.bytes(token) } else { b"\"" };
        let mut text: Vec<u8> = round.iter().flat_map(bytes).copied().collect();
        let start = text.iter().position(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
        text.rotate_left(start.unwrap_or(0));
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Whether a round has letters in free text, or is all free text without digits, as a run of blanks is.
    fn has_words(&self, repetition: Repetition, tokenizer: &Tokenizer) -> bool {
        let text = self.free_text(repetition, tokenizer);
        let is_free = self.round(repetition).iter().all(|&(_, region)| region != Region::Data);
        text.contains(char::is_alphabetic) || (is_free && !text.contains(char::is_numeric))
    }

    /// Whether the prompt has the repetition itself, or has its rarest word as often.
    fn is_in_prompt(&self, repetition: Repetition, &Context { tokenizer, prompt, .. }: &Context) -> bool {
        let round: Vec<u8> =
            self.round(repetition).iter().flat_map(|&(token, _)| tokenizer.bytes(token)).copied().collect();
        let text = match self.has_words(repetition, tokenizer) {
            true => self.free_text(repetition, tokenizer),
            false => String::from_utf8_lossy(&round).into_owned(),
        };
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let counts = words.map(|word| memchr::memmem::find_iter(prompt, word).count());
        // The last round may be only begun.
        let rounds = repetition.rounds() - 1;
        counts.filter(|&count| count > 0).min().is_some_and(|rarest| rarest >= rounds)
            || memchr::memmem::find(prompt, &round.repeat(rounds)).is_some()
    }

    fn note(&mut self, repetition: Repetition, Context { guide, tokenizer, .. }: Context) {
        let round: Vec<u8> =
            self.round(repetition).iter().flat_map(|&(token, _)| tokenizer.bytes(token)).copied().collect();
        self.found.push(Loop {
            part: self.part,
            pointer: guide.constraint().and_then(|constraint| constraint.pointer_around(round.len())),
            text: String::from_utf8_lossy(&round).into_owned(),
            repeats: repetition.rounds(),
        });
        self.runs.fill(0);
    }
}
