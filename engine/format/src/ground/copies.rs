//! Where strings stand in a source, found in one pass however many they are.

use std::collections::HashMap;

use aho_corasick::AhoCorasick;
use icu_normalizer::DecomposingNormalizerBorrowed as Normalizer;

use super::Place;
use super::units::{Fold, Units, escaped, is_blank, is_dash};

/// How many places of one string are compared, which bounds the work on a source that repeats itself.
const MAX_PLACES: usize = 10_000;

/// The first units of the spans that may be each of some strings.
pub struct Copies<'a> {
    units: &'a Units,
    starts: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Copies<'a> {
    pub fn new(units: &'a Units, texts: &[&str], strings: impl Iterator<Item = &'a str>) -> Self {
        let (mut source, mut offsets) = (String::new(), Vec::new());
        for Place { text, bytes } in &units.places {
            offsets.push(source.len());
            source.extend(skeleton(&texts[*text][bytes.clone()]));
        }
        let mut starts: HashMap<_, _> = strings.map(|string| (string, Vec::new())).collect();
        let (skeletons, mut found): (Vec<String>, Vec<_>) =
            starts.iter_mut().map(|(string, found)| (skeleton(string).collect::<String>(), found)).unzip();
        if let Ok(searcher) =
            AhoCorasick::builder().kind(Some(aho_corasick::AhoCorasickKind::ContiguousNFA)).build(&skeletons)
        {
            for place in searcher.find_overlapping_iter(&source) {
                let found = &mut found[place.pattern().as_usize()];
                if found.len() < MAX_PLACES {
                    // Dashes have no skeleton, so several units may begin here.
                    let first = offsets.partition_point(|&offset| offset < place.start());
                    let here = offsets[first..].iter().take_while(|&&offset| offset == place.start()).count();
                    let is_text = |&unit: &usize| !place.is_empty() || offsets.get(unit + 1) == Some(&place.start());
                    found.extend((first..first + here).filter(is_text).take(MAX_PLACES));
                }
            }
        }
        Self { units, starts }
    }

    /// The spans that may be spelled as `string`, which must be one of those that were looked for.
    pub fn of(&self, string: &str, fold: Fold) -> Vec<Place> {
        let text = escaped(string);
        self.starts[string].iter().filter_map(|&first| self.copy_at(first, &text, fold)).collect()
    }

    fn copy_at(&self, first: usize, text: &str, fold: Fold) -> Option<Place> {
        let spellings = |at: usize| self.units.spellings(self.units.symbols[at], fold);
        // What is left of the text, for each way to spell the units so far. A text ends in a unit that has no way.
        let mut rests: Vec<&str> = spellings(first).first.iter().filter_map(|it| text.strip_prefix(it)).collect();
        let mut last = first;
        while !rests.contains(&"") {
            last = (!rests.is_empty()).then_some(last + 1)?;
            let later = &spellings(last).later;
            rests = rests.iter().flat_map(|rest| later.iter().filter_map(|it| rest.strip_prefix(it))).collect();
            rests.dedup();
        }
        let (first, last) = (&self.units.places[first], &self.units.places[last]);
        Some(Place { text: first.text, bytes: first.bytes.start..last.bytes.end })
    }
}

/// What all spellings of a text have in common.
fn skeleton(text: &str) -> impl Iterator<Item = char> {
    Normalizer::new_nfkd().normalize_iter(text.chars()).filter(|&c| !is_blank(c) && !is_dash(c))
}
