//! Reads one line of a picture.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use image::RgbImage;
use rten_onnx::onnx::ModelProto;
use rten_tensor::prelude::*;
use yaml_rust2::YamlLoader;

use super::network::Map;
use super::strip::Strip;
use super::{Models, failed};
use crate::layout::{Letter, Phrase, is_wide};

const HEIGHT: usize = 48;
/// The pixels of a line that give one step of the model's output.
const STEP: usize = 8;
/// The model errs more on lines without some padding after them.
const LEAST_WIDTH: usize = 96;
const MAX_WIDTH: usize = 4800;
/// The share of a line's box that is an em.
const EM: f32 = 0.72;
/// A gap that is so many ems wider than its line's usual one is a blank.
const WIDE_GAP: f32 = 0.7;
/// So is this one between letters or digits, if the model gives a blank there some probability.
const NARROW_GAP: f32 = 0.3;
const BLANK_HINT: f32 = 0.01;

/// What each class of the model's output stands for. The first is no character, and the last a blank.
pub struct Alphabet {
    letters: Vec<char>,
    /// The class of the same character at the other width. The model divides its probability between `¥` and `￥`.
    twins: HashMap<usize, usize>,
}

impl Alphabet {
    pub fn of(model: &ModelProto, path: &Path) -> Result<Self, String> {
        let first = |entry: &str| entry.chars().next().unwrap_or(' ');
        let letters: Vec<char> = match model.metadata_props.iter().find(|it| it.key.as_deref() == Some("character")) {
            Some(entry) => entry.value.as_deref().unwrap_or("").lines().map(first).collect(),
            None => {
                let settings = std::fs::read_to_string(path.with_extension("yml"));
                let settings =
                    settings.map_err(|error| format!("its alphabet is in the .yml file beside it: {error}"))?;
                let settings = YamlLoader::load_from_str(&settings).map_err(|error| error.to_string())?;
                let entries = settings.first().and_then(|it| it["PostProcess"]["character_dict"].as_vec());
                let entries = entries.ok_or("its .yml file has no alphabet")?.iter();
                entries
                    .map(|it| it.as_i64().map_or_else(|| first(it.as_str().unwrap_or("")), |it| first(&it.to_string())))
                    .collect()
            }
        };
        let letters = [&['\0'], &letters[..], &[' ']].concat();
        let class = |letter| letters.iter().position(|&it| it == letter);
        let pairs = ('!'..='~').zip('！'..='～').chain([('¥', '￥'), ('£', '￡')]);
        let pairs = pairs.filter_map(|(narrow, wide)| class(narrow).zip(class(wide)));
        let twins = pairs.flat_map(|(narrow, wide)| [(narrow, wide), (wide, narrow)]).collect();
        Ok(Self { letters, twins })
    }
}

/// A character and its probability.
type Guess = (char, f32);

struct Mark {
    best: Guess,
    /// The best among the characters that Japanese uses.
    japanese: Guess,
    /// How far along the line its middle is.
    at: f32,
    /// The widest stretch without ink since the last mark, in ems.
    gap: f32,
    /// The highest probability of a blank there.
    blank: f32,
}

pub struct Reading {
    strip: Strip,
    marks: Vec<Mark>,
}

/// Whether a character is no simplified Chinese form, which the model tends to write for blurred kanji.
fn suits_japanese(letter: char) -> bool {
    !('\u{3400}'..='\u{9fff}').contains(&letter) || !encoding_rs::SHIFT_JIS.encode(letter.encode_utf8(&mut [0; 4])).2
}

/// Whether a page has some kana.
pub fn is_japanese(readings: &[Reading]) -> bool {
    let marks = readings.iter().flat_map(|it| &it.marks);
    marks.filter(|it| matches!(it.best, ('ぁ'..='ヶ', 0.8..))).count() >= 3
}

pub fn read(models: &Models, image: &RgbImage, strip: Strip) -> Result<Reading, String> {
    let width = ((HEIGHT as f32 * strip.length / strip.height) as usize).clamp(STEP, MAX_WIDTH);
    let room = (width + STEP).next_multiple_of(STEP).max(LEAST_WIDTH);
    let picture = strip.sample(image, [width, HEIGHT], room);
    let inked = inked_columns(&picture);
    let output = models.recognizer.run(picture).map_err(failed)?;
    let Alphabet { letters, twins } = &models.alphabet;
    if output.shape().last() != Some(&letters.len()) {
        return Err(failed("the recognizer does not fit its alphabet"));
    }
    let (output, mut marks, mut last) = (output.into_data(), Vec::<Mark>::new(), 0);
    let step_pixels = room as f32 / (output.len() / letters.len()) as f32;
    let (mut blank, pixel) = (0f32, strip.length / width as f32);
    for (step, classes) in output.chunks(letters.len()).enumerate() {
        blank = blank.max(classes[letters.len() - 1]);
        let class = likeliest(classes);
        let probability = classes[class] + twins.get(&class).map_or(0.0, |&twin| classes[twin]);
        let (best, is_new) = ((letters[class], probability), std::mem::replace(&mut last, class) != class);
        if class == 0 || !is_new && marks.last().is_some_and(|mark| mark.best.1 >= best.1) {
            continue;
        }
        let others = || {
            letters
                .iter()
                .copied()
                .zip(classes.iter().copied())
                .skip(1)
                .filter(|it| it.1 > 1e-3 && suits_japanese(it.0))
        };
        // The probability of a simplified form goes to the Japanese one, if that is the clear second.
        let second = || {
            others()
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .map(|(letter, own)| (letter, own / (1.0 - best.1).max(own).max(0.1)))
        };
        let japanese = if suits_japanese(best.0) { best } else { second().unwrap_or(best) };
        let weaker = marks.pop_if(|_| !is_new);
        let at = (step as f32 + 0.5) * step_pixels;
        let between =
            inked.get(marks.last().map_or(0, |last| (last.at / pixel) as usize)..at as usize).unwrap_or_default();
        let gap = between.split(|&it| it).map(<[_]>::len).max().unwrap_or(0) as f32 / (EM * HEIGHT as f32);
        marks.push(Mark {
            best,
            japanese,
            at: at * pixel,
            gap,
            blank: std::mem::take(&mut blank).max(weaker.map_or(0.0, |it| it.blank)),
        });
    }
    Ok(Reading { strip, marks })
}

/// For each column of a line's picture, whether it has ink. Its edges may show the lines above and below.
fn inked_columns(line: &Map) -> Vec<bool> {
    let contrast = |x| {
        let greens = (HEIGHT / 6..HEIGHT - HEIGHT / 8).filter_map(|y| Some(line.pixel(y, x)?[1]));
        let (least, most) = greens.fold((f32::MAX, f32::MIN), |(least, most), it| (least.min(it), most.max(it)));
        most - least
    };
    let contrasts: Vec<f32> = (0..line.width).map(contrast).collect();
    let full = contrasts.iter().copied().fold(0.0, f32::max);
    contrasts.iter().map(|&it| it > 0.35 * full).collect()
}

fn likeliest(classes: &[f32]) -> usize {
    // Probabilities add up to 1, so the search can mostly stop early.
    let majority = classes.iter().position(|&it| it > 0.5);
    majority.or_else(|| (0..classes.len()).max_by(|&a, &b| classes[a].total_cmp(&classes[b]))).unwrap_or(0)
}

impl Reading {
    fn len(&self) -> usize {
        self.marks.len()
    }

    /// How many different characters it has. A row of stars or noughts reads alike both ways up.
    pub fn variety(&self) -> usize {
        self.marks.iter().map(|mark| mark.best.0).collect::<HashSet<_>>().len()
    }

    pub fn confidence(&self) -> f32 {
        self.marks.iter().map(|mark| mark.best.1).sum::<f32>() / self.len().max(1) as f32
    }

    /// For choosing among readings of one line. A single sure character proves little.
    pub fn worth(&self) -> f32 {
        self.confidence() * self.len() as f32 / (self.len() as f32 + 0.5)
    }

    pub fn phrase(&self, is_japanese: bool) -> Option<Phrase> {
        let (strip, size) = (&self.strip, EM * self.strip.height);
        let (mut letters, mut follows_blank) = (Vec::<Letter>::new(), false);
        let mut gaps: Vec<f32> = self.marks.iter().skip(1).map(|mark| mark.gap).collect();
        gaps.sort_by(f32::total_cmp);
        let usual = gaps.get(gaps.len() / 2).copied().unwrap_or(0.0);
        for mark in &self.marks {
            let (value, confidence) = if is_japanese { mark.japanese } else { mark.best };
            if value.is_whitespace() {
                follows_blank = true;
                continue;
            }
            let half = size * if is_wide(value) { 0.5 } else { 0.3 };
            let (start, end) = ((mark.at - half).max(0.0), (mark.at + half).min(strip.length));
            // The model leaves out some blanks, as between a date and a time.
            let is_far = letters.last().is_some_and(|last| {
                let are_plain =
                    last.value.is_alphanumeric() && value.is_alphanumeric() && !is_wide(last.value) && !is_wide(value);
                mark.gap > usual + WIDE_GAP || are_plain && mark.gap > usual + NARROW_GAP && mark.blank > BLANK_HINT
            });
            letters.push(Letter {
                value,
                start,
                end,
                follows_blank: std::mem::take(&mut follows_blank) || is_far,
                confidence,
            });
        }
        let first = letters.first()?.start;
        letters.iter_mut().for_each(|letter| (letter.start, letter.end) = (letter.start - first, letter.end - first));
        let origin = strip.point(first, strip.height / 2.0 + 0.35 * size);
        Some(Phrase { origin, angle: strip.along[1].atan2(strip.along[0]), size, letters, is_scanned: true })
    }
}
