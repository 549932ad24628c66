//! Builds a document's text from words, lines and rows of cells.
//!
//! A gap is written only when text follows it, and the widest of several wins.

use crate::Item;

/// A cell of more lines is a part of a page, and not of a table.
const MAX_CELL_LINES: usize = 12;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Gap {
    #[default]
    None,
    /// This mark, but only between two digits, which would otherwise make another number.
    BetweenDigits(char),
    Blank,
    Line,
    Paragraph,
}

/// Where a piece of text stands in its line.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Level {
    #[default]
    Base,
    Raised,
    Lowered,
}

impl Level {
    /// What parts digits on this level from those before them, as in `10^3`.
    pub fn mark(self) -> char {
        match self {
            Self::Base => ' ',
            Self::Raised => '^',
            Self::Lowered => '_',
        }
    }
}

#[derive(Default)]
pub struct Flow {
    text: String,
    /// Their offsets count bytes until the end.
    items: Vec<Item>,
    gap: Gap,
    /// They follow the gap.
    tabs: usize,
    level: Level,
}

impl Flow {
    /// A text with its own blanks and lines.
    pub fn of_lines(text: &str) -> Self {
        let mut flow = Self::default();
        flow.verbatim(text.trim_end().trim_start_matches(['\r', '\n']));
        flow
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    fn widen(&mut self, gap: Gap) {
        if gap >= Gap::Line {
            self.tabs = 0;
        }
        if gap > self.gap {
            self.gap = gap;
        }
    }

    /// Keeps the digits before this place apart from those after it.
    pub fn part_digits(&mut self) {
        self.widen(Gap::BetweenDigits(' '));
    }

    pub fn blank(&mut self) {
        self.widen(Gap::Blank);
    }

    pub fn tab(&mut self) {
        self.tabs += 1;
    }

    pub fn line(&mut self) {
        self.widen(Gap::Line);
    }

    pub fn paragraph(&mut self) {
        self.widen(Gap::Paragraph);
    }

    /// Puts the text that follows on `level`, and gives the level before.
    pub fn set_level(&mut self, level: Level) -> Level {
        if level != self.level {
            self.widen(Gap::BetweenDigits(level.mark()));
        }
        std::mem::replace(&mut self.level, level)
    }

    /// Writes the gap before a text that begins with `next`.
    fn open(&mut self, next: char) {
        match std::mem::take(&mut self.gap) {
            _ if self.text.is_empty() => {}
            Gap::Line => self.text.push('\n'),
            Gap::Paragraph => self.text.push_str("\n\n"),
            _ if self.tabs > 0 => {}
            Gap::Blank => self.text.push(' '),
            Gap::BetweenDigits(mark) if next.is_numeric() && self.text.ends_with(char::is_numeric) => {
                self.text.push(mark)
            }
            Gap::BetweenDigits(_) | Gap::None => {}
        }
        self.text.extend(std::iter::repeat_n('\t', std::mem::take(&mut self.tabs)));
    }

    /// Adds a text in which any run of blanks and line ends is one blank.
    pub fn words(&mut self, text: &str) {
        for (index, word) in text.split(|c: char| c.is_ascii_whitespace() || c == '\u{a0}').enumerate() {
            if index > 0 {
                self.blank();
            }
            self.verbatim(word);
        }
    }

    /// Adds a text as it is, but for characters that show nothing.
    pub fn verbatim(&mut self, text: &str) {
        let is_unseen = |c: char| {
            (c.is_control() && !matches!(c, '\n' | '\t'))
                || matches!(c, '\u{ad}' | '\u{34f}' | '\u{200b}' | '\u{2060}' | '\u{feff}')
        };
        let mut shown = text.chars().filter(|&c| !is_unseen(c)).peekable();
        if let Some(&first) = shown.peek() {
            self.open(first);
            self.text.extend(shown);
        }
    }

    /// Adds a word that has a place on a page.
    pub fn placed(&mut self, word: &str, page: usize, bounds: [f32; 4], confidence: f32) {
        let Some(first) = word.chars().next() else { return };
        self.open(first);
        let start = self.text.len();
        self.text.push_str(word);
        self.items.push(Item { start, end: self.text.len(), page, bounds, confidence });
    }

    pub fn append(&mut self, other: Self) {
        let Some(first) = other.text.chars().next() else { return };
        self.open(first);
        let shift = self.text.len();
        self.text.push_str(&other.text);
        self.items.extend(other.items.iter().map(|it| Item { start: it.start + shift, end: it.end + shift, ..*it }));
    }

    /// Adds `other` on lines of its own.
    pub fn block(&mut self, other: Self) {
        if !other.is_empty() {
            self.line();
            self.append(other);
            self.line();
        }
    }

    /// Adds a row of a table as one line, with a tab after each cell. A row that only arranges a page keeps its lines.
    pub fn row(&mut self, cells: Vec<Self>) {
        let filled = || cells.iter().filter(|cell| !cell.is_empty());
        let has_lines = |cell: &Self| cell.text.contains('\n');
        let is_large = |cell: &Self| cell.text.contains('\t') || cell.text.lines().nth(MAX_CELL_LINES).is_some();
        if filled().any(|cell| has_lines(cell) && (is_large(cell) || filled().nth(1).is_none())) {
            return cells.into_iter().for_each(|cell| self.block(cell));
        }
        self.line();
        for cell in cells {
            self.append(cell.on_one_line());
            self.tab();
        }
        self.line();
    }

    /// With a blank for each line end, or between two numbers a semicolon.
    fn on_one_line(self) -> Self {
        if !self.text.contains(['\n', '\t']) {
            return self;
        }
        let mut text = String::with_capacity(self.text.len());
        for (at, letter) in self.text.char_indices() {
            let parts_numbers =
                || text.ends_with(char::is_numeric) && self.text[at + 1..].starts_with(char::is_numeric);
            text.push(match letter {
                '\n' | '\t' if parts_numbers() => ';',
                '\n' | '\t' => ' ',
                letter => letter,
            });
        }
        Self { text, ..self }
    }

    /// The text, and its items with offsets in code points.
    pub fn finish(self) -> (String, Vec<Item>) {
        let (Self { text, mut items, .. }, mut byte, mut point) = (self, 0, 0);
        for offset in items.iter_mut().flat_map(|item| [&mut item.start, &mut item.end]) {
            point += text[byte..*offset].chars().count();
            byte = std::mem::replace(offset, point);
        }
        (text, items)
    }
}
