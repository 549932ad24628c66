//! The names of a split model's files: `STEM-00001-of-00003.gguf` and so on, all in one folder.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// Where the name of a part has its suffix, and how many parts that says there are.
fn suffix(file: &str) -> Option<(Range<usize>, usize)> {
    static SUFFIX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)(-[0-9]{5}-of-([0-9]{5}))\.gguf$").expect("the pattern is fixed"));
    let found = SUFFIX.captures(file)?;
    Some((found.get(1)?.range(), found[2].parse().ok().filter(|&count| count > 0)?))
}

pub(super) fn is_part(file: &str) -> bool {
    suffix(file).is_some()
}

/// The files of the model that `file` is all or part of, in order. Never empty.
pub(super) fn all(file: &str) -> Vec<String> {
    let Some((place, count)) = suffix(file) else { return vec![file.into()] };
    let (stem, after_number) = (&file[..place.start], &file[place.start + "-00001".len()..]);
    (1..=count).map(|number| format!("{stem}-{number:05}{after_number}")).collect()
}

/// The name that the model would have as one file, without its folder.
pub(super) fn whole_name(file: &str) -> String {
    let mut name = file.rsplit('/').next().unwrap_or(file).to_owned();
    if let Some((place, _)) = suffix(&name) {
        name.replace_range(place, "");
    }
    name
}
