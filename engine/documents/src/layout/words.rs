//! Writes a row as words, each with its box.

use super::rows::Cell;
use super::{Letter, Phrase, Upright, is_wide};
use crate::flow::{Flow, Level};

/// A gap of so many ems is a blank.
pub const BLANK_EMS: f32 = 0.14;
/// The same between two characters of a script without blanks, which justifies its lines by spreading them.
pub const WIDE_BLANK_EMS: f32 = 0.45;

pub(super) fn write(row: &[Cell], page: usize, size: [f32; 2], flow: &mut Flow) {
    for cell in row {
        let mut letters: Vec<(Letter, &Phrase)> = Vec::new();
        let mut levels = Vec::new();
        for (index, upright) in cell.iter().enumerate() {
            let (follows_blank, level) =
                index.checked_sub(1).map_or((false, Level::Base), |last| joint(&cell[last], upright));
            levels.push((letters.len(), level));
            let first = letters.len();
            letters.extend(upright.phrase.letters.iter().map(|&letter| (letter, upright.phrase)));
            letters[first].0.follows_blank = follows_blank;
        }
        if letters.iter().any(|(letter, _)| is_right_to_left(letter.value)) {
            into_logical_order(&mut letters);
        }
        let mut at = 0;
        for word in letters.chunk_by(|(a, of_a), (b, of_b)| std::ptr::eq(*of_a, *of_b) && are_one_word(a, b)) {
            if word[0].0.follows_blank {
                flow.blank();
            }
            if let Ok(index) = levels.binary_search_by_key(&at, |(first, _)| *first) {
                flow.set_level(levels[index].1);
            }
            write_word(word, page, size, flow);
            at += word.len();
        }
        flow.set_level(Level::Base);
        flow.tab();
    }
}

/// Whether a blank parts two phrases of a cell, and the level of the second.
fn joint(a: &Upright, b: &Upright) -> (bool, Level) {
    let (em, rise) = (a.size.max(b.size), a.base[1] - b.base[0]);
    let are_wide = a.letters().next_back().is_some_and(is_wide) && b.letters().next().is_some_and(is_wide);
    let gap = (b.left - a.right) / em;
    let is_blank = gap > if are_wide { WIDE_BLANK_EMS } else { BLANK_EMS }
        || gap < if rise.abs() < 0.12 * em { -0.3 } else { -0.9 }
        || a.phrase.is_scanned;
    let level = match rise / em {
        _ if b.size > 1.1 * a.size => Level::Base,
        0.12.. => Level::Raised,
        ..-0.12 if b.size < 0.9 * a.size => Level::Lowered,
        _ => Level::Base,
    };
    // Digits on different baselines are two numbers.
    let is_stepped = a.meets_digit(b) && rise.abs() >= 0.12 * em && level == Level::Base;
    (is_blank || is_stepped || b.phrase.letters[0].follows_blank && gap > 0.05, level)
}

/// A click takes one word, so a label and its value are two even where no blank parts them.
fn are_one_word(a: &Letter, b: &Letter) -> bool {
    let is_script = |it: &Letter| is_wide(it.value) && it.value.is_alphabetic();
    let is_unit = matches!(b.value, '年' | '月' | '日') && a.value.is_numeric()
        || matches!(a.value, '年' | '月') && b.value.is_numeric();
    let ends_label = matches!(a.value, ':' | '：') && !b.value.is_numeric()
        || matches!(b.value, '：' | '、' | '。')
        || a.value == '：';
    !b.follows_blank && !ends_label && (is_script(a) == is_script(b) || is_unit)
}

fn write_word(word: &[(Letter, &Phrase)], page: usize, [width, height]: [f32; 2], flow: &mut Flow) {
    let least = |of: fn(&Letter) -> f32| word.iter().map(|(letter, _)| of(letter)).fold(f32::MAX, f32::min);
    let [left, top, right, bottom] = word[0].1.bounds(least(|it| it.start), -least(|it| -it.end));
    let rounded = |share: f32| (share.clamp(0.0, 1.0) * 1e4).round() / 1e4;
    let bounds = [left / width, top / height, right / width, bottom / height].map(rounded);
    let text: String = word.iter().map(|(letter, _)| letter.value).collect();
    flow.placed(&text, page, bounds, (least(|it| it.confidence) * 100.0).round() / 100.0);
}

pub fn is_right_to_left(letter: char) -> bool {
    matches!(letter, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
        && letter.is_alphabetic()
}

/// Turns a line of Arabic or Hebrew around, but for its numbers and Latin words.
fn into_logical_order(letters: &mut [(Letter, &Phrase)]) {
    fn reverse(letters: &mut [(Letter, &Phrase)]) {
        let blanks: Vec<bool> = letters.iter().map(|(letter, _)| letter.follows_blank).collect();
        letters.reverse();
        let turned = blanks[..1].iter().chain(blanks[1..].iter().rev());
        letters.iter_mut().zip(turned).for_each(|((letter, _), blank)| letter.follows_blank = *blank);
    }
    let is_turned = |(letter, _): &(Letter, &Phrase)| is_right_to_left(letter.value);
    let is_kept = |it: &(Letter, &Phrase)| it.0.value.is_alphanumeric() && !is_turned(it);
    let Some((first, last)) = letters.iter().position(is_turned).zip(letters.iter().rposition(is_turned)) else {
        return;
    };
    let is_mostly_turned = letters.iter().filter(|it| is_turned(it)).count()
        > letters.iter().filter(|it| it.0.value.is_ascii_alphabetic()).count();
    let letters = if is_mostly_turned { letters } else { &mut letters[first..=last] };
    reverse(letters);
    for run in letters.split_mut(is_turned) {
        if let Some((first, last)) = run.iter().position(is_kept).zip(run.iter().rposition(is_kept)) {
            reverse(&mut run[first..=last]);
        }
    }
}
