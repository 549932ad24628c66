//! Pre-tokenizers: they cut text into the words within which bytes merge.

use regex::Regex;

/// A way to cut text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PreTokenizer {
    Qwen2,
    /// Qwen2's words, where a combining mark counts as a letter.
    Qwen35,
    Llama3,
    /// Llama 3's words, in a model that has no BOS token: llama.cpp's name for SmolLM3's tokenizer.
    Smaug,
    Gpt2,
    /// Every digit alone, and GPT-2's words between them.
    SmolLm,
}

impl PreTokenizer {
    pub const ALL: [Self; 6] = [Self::Qwen2, Self::Qwen35, Self::SmolLm, Self::Llama3, Self::Smaug, Self::Gpt2];

    /// The value of `tokenizer.ggml.pre`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Qwen2 => "qwen2",
            Self::Qwen35 => "qwen35",
            Self::Llama3 => "llama-bpe",
            Self::Smaug => "smaug-bpe",
            Self::Gpt2 => "gpt-2",
            Self::SmolLm => "smollm",
        }
    }

    /// Whether text is put in NFC first.
    pub fn composes(self) -> bool {
        matches!(self, Self::Qwen2 | Self::Qwen35)
    }

    /// The pattern of a word, as `tokenizer.json` has it.
    pub fn pattern(self) -> String {
        let (letter, marks) = if self == Self::Qwen35 { (r"[\p{L}\p{M}]", r"\p{M}") } else { (r"\p{L}", "") };
        let with_digits = |digits| {
            let letters = format!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{letter}+");
            format!(r"{letters}|{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|\s*[\r\n]+|{LOOKAHEAD}\s+")
        };
        match self {
            Self::Qwen2 | Self::Qwen35 => with_digits(r"\p{N}"),
            Self::Llama3 | Self::Smaug => with_digits(r"\p{N}{1,3}"),
            Self::Gpt2 | Self::SmolLm => {
                format!(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|{LOOKAHEAD}\s+")
            }
        }
    }
}

/// Leaves the last blank of a run to the word after it. A backtracking engine overflows on long runs here, so
/// [`Splitter::word_len`] applies this alternative, and the rest of the pattern runs in linear time.
const LOOKAHEAD: &str = r"\s+(?!\S)|";

pub(super) struct Splitter {
    pub scheme: PreTokenizer,
    word: Regex,
}

impl Splitter {
    pub fn new(scheme: PreTokenizer) -> Self {
        let pattern = format!("^(?:{})", scheme.pattern().replace(LOOKAHEAD, ""));
        Self { scheme, word: Regex::new(&pattern).expect("the patterns are fixed") }
    }

    /// The words of `text`, which cover it.
    pub fn words<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let stands_alone = |character: char| self.scheme == PreTokenizer::SmolLm && character.is_numeric();
        let stretches = text.split_inclusive(stands_alone).flat_map(move |stretch| {
            let before_digit = stretch.strip_suffix(stands_alone).unwrap_or(stretch);
            [before_digit, &stretch[before_digit.len()..]]
        });
        stretches.flat_map(move |mut rest| {
            std::iter::from_fn(move || {
                let word;
                (word, rest) = rest.split_at(self.word_len(rest)?);
                Some(word)
            })
        })
    }

    /// The length of the first word. Every character can begin one, so only empty text has none.
    fn word_len(&self, text: &str) -> Option<usize> {
        let word = self.word.find(text)?.as_str();
        let (before_last, last) = word.char_indices().next_back()?;
        let ends_line =
            matches!(last, '\r' | '\n') && !matches!(self.scheme, PreTokenizer::Gpt2 | PreTokenizer::SmolLm);
        let gives_back = last.is_whitespace() && !ends_line && before_last > 0 && word.len() < text.len();
        Some(if gives_back { before_last } else { word.len() })
    }
}

#[cfg(test)]
mod tests {
    use tokenizers::{
        OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer as _, SplitDelimiterBehavior,
        pre_tokenizers::{digits::Digits, split::Split, split::SplitPattern},
    };

    use super::*;

    #[test]
    fn only_qwen35_keeps_marks_in_a_word() {
        let words = |scheme| Splitter::new(scheme).words("हिंदी!\u{301}").collect::<Vec<_>>();
        assert_eq!(words(PreTokenizer::Qwen35), ["हिंदी", "!\u{301}"]);
        assert_eq!(words(PreTokenizer::Qwen2), ["ह", "िं", "द", "ी!\u{301}"]);
    }

    #[test]
    fn words_are_those_of_the_backtracking_pattern() {
        let parts = [
            " ",
            " ",
            " ",
            "\n",
            "\r\n",
            "\t",
            "\u{3000}",
            "\u{a0}",
            "a",
            "Word",
            "'s",
            "'LL",
            "'",
            "7",
            "123",
            "３",
            "½",
            "森",
            "の",
            "。",
            "{\"",
            "!",
            "e\u{301}",
            "𩸽",
            "🙂",
            "\0",
            "\u{1c}",
            "\u{301}",
            "हिंदी",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for scheme in PreTokenizer::ALL {
            let splitter = Splitter::new(scheme);
            let pattern = SplitPattern::Regex(scheme.pattern());
            let oracle = Split::new(pattern, SplitDelimiterBehavior::Isolated, false).unwrap();
            for _ in 0..2000 {
                let text: String = (0..rng.usize(..12)).map(|_| parts[rng.usize(..parts.len())]).collect();
                let mut cut = PreTokenizedString::from(text.as_str());
                if scheme == PreTokenizer::SmolLm {
                    Digits::new(true).pre_tokenize(&mut cut).unwrap();
                }
                oracle.pre_tokenize(&mut cut).unwrap();
                let splits = cut.get_splits(OffsetReferential::Original, OffsetType::Byte);
                let expected: Vec<_> = splits.iter().map(|split| split.0).collect();
                assert_eq!(splitter.words(&text).collect::<Vec<_>>(), expected, "{scheme:?} on {text:?}");
            }
        }
    }
}
