//! The modules of this crate depend in one direction.

use std::fs;
use std::path::{Path, PathBuf};

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn a_module_names_only_itself_and_those_declared_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let modules: Vec<_> = root.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')).collect();
    assert!(modules.len() > 5, "{modules:?}");
    for (index, module) in modules.iter().enumerate() {
        for file in files(&source.join(module)) {
            let text = fs::read_to_string(&file).unwrap();
            // A link in a comment may lead anywhere, and a macro is used from other crates.
            for line in text.lines().filter(|line| !line.trim_start().starts_with("//") && !line.contains("$crate")) {
                for path in line.split("crate::").skip(1) {
                    let first = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                    assert!(modules[..=index].contains(&first), "{}: {line}", file.display());
                }
            }
        }
    }
}
