//! Reads the text in a picture with PP-OCR: one model finds the lines, and another reads each.

mod detect;
mod network;
mod recognize;
mod strip;

use std::path::Path;
use std::sync::Arc;

use image::RgbImage;
use rayon::prelude::*;
use rten::ThreadPool;
use rten_onnx::onnx::ModelProto;

use self::network::Network;
use self::recognize::{Alphabet, Reading};
use self::strip::Strip;
use crate::layout::Phrase;
use crate::ocr_files::OcrFiles;

/// A line that is less long than this many times its height does not show its direction.
const ELONGATED: f32 = 1.5;
/// The most lines that are read both ways to find which way up a page is.
const TRIALS: usize = 9;
/// The confidence that those must have gained in all by being turned, for no more to be tried.
const DECISIVE: f32 = 0.8;
/// A reading of this mean confidence needs no second try.
const SURE: f32 = 0.93;
/// Several times the lines and cells of a dense page.
const MAX_LINES: usize = 5000;

pub struct Models {
    detector: Network,
    recognizer: Network,
    alphabet: Alphabet,
    pool: Arc<ThreadPool>,
}

fn parse(path: &Path) -> Result<ModelProto, String> {
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    ModelProto::parse_file(file).map_err(|error| error.to_string())
}

fn failed(cause: impl std::fmt::Display) -> String {
    format!("OCR failed ({cause}); check that --ocr-model has PP-OCR's models")
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("the OCR model {} cannot be used ({cause}); download it again", path.display())
}

impl Models {
    pub fn load(files: &OcrFiles, threads: usize) -> Result<Self, String> {
        let pool = Arc::new(ThreadPool::with_num_threads(threads));
        let detector = parse(&files.detector).and_then(|model| Network::new(model, pool.clone()));
        let detector = detector.map_err(|cause| unusable(&files.detector, cause))?;
        let with_alphabet = |model| Ok((Alphabet::of(&model, &files.recognizer)?, Network::new(model, pool.clone())?));
        let recognizer = parse(&files.recognizer).and_then(with_alphabet);
        let (alphabet, recognizer) = recognizer.map_err(|cause| unusable(&files.recognizer, cause))?;
        Ok(Self { detector, recognizer, alphabet, pool })
    }

    /// The phrases in `image`, but for those whose middle `is_known`.
    pub fn read(&self, image: &RgbImage, is_known: &dyn Fn([f32; 2]) -> bool) -> Result<Vec<Phrase>, String> {
        let mut strips = detect::lines(self, image)?;
        strips.retain(|strip| !is_known(strip.centre));
        if strips.len() > MAX_LINES {
            return Err(format!("it has over {MAX_LINES} pieces of text; cut it into parts"));
        }
        let direction = self.direction(image, &strips)?;
        let read = |strip: &Strip| self.best_reading(image, strip, direction);
        let readings: Vec<Reading> = self.pool.run(|| strips.par_iter().map(read).collect::<Result<_, _>>())?;
        let is_japanese = recognize::is_japanese(&readings);
        Ok(readings.iter().filter_map(|reading| reading.phrase(is_japanese)).collect())
    }

    /// The way that most lines run.
    fn direction(&self, image: &RgbImage, strips: &[Strip]) -> Result<[f32; 2], String> {
        let long = || strips.iter().filter(|it| it.length >= ELONGATED * it.height);
        let is_level = |it: &Strip| it.along[0].abs() >= it.along[1].abs();
        let are_level = long().map(|it| if is_level(it) { it.length } else { -it.length }).sum::<f32>() >= 0.0;
        let mut main: Vec<_> = long().filter(|it| is_level(it) == are_level).collect();
        main.sort_by(|a, b| (a.length / a.height).total_cmp(&(b.length / b.height)));
        let usual = if are_level { [1.0, 0.0] } else { [0.0, 1.0] };
        // The model makes something of a line that is upside down too, but is never sure of it.
        let mut lead = 0.0;
        for strip in main.iter().skip(main.len().saturating_sub(TRIALS) / 2).take(TRIALS).map(|it| it.facing(usual)) {
            let own = recognize::read(self, image, strip)?;
            let is_proof = own.confidence() > SURE && own.variety() >= 6;
            lead += if is_proof {
                -DECISIVE
            } else {
                recognize::read(self, image, strip.reversed())?.worth() - own.worth()
            };
            if !(-DECISIVE / 2.0..DECISIVE).contains(&lead) {
                break;
            }
        }
        let sign = if lead > 0.1 { -1.0 } else { 1.0 };
        Ok(main.last().map_or(usual, |it| it.facing(usual).along).map(|it| it * sign))
    }

    /// Reads a line in the page's direction, and also across that if it is much higher than wide.
    fn best_reading(&self, image: &RgbImage, strip: &Strip, direction: [f32; 2]) -> Result<Reading, String> {
        let own = strip.facing(direction);
        let across = own.facing([-direction[1], direction[0]]);
        let ways = match own.height / own.length {
            ..ELONGATED => vec![own],
            ..3.5 => vec![own, across, across.reversed()],
            _ => vec![across, across.reversed()],
        };
        let mut best = recognize::read(self, image, ways[0])?;
        for &way in &ways[1..] {
            if best.confidence() < SURE {
                let other = recognize::read(self, image, way)?;
                best = if other.worth() > best.worth() { other } else { best };
            }
        }
        Ok(best)
    }
}
