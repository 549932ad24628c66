//! The documents in a folder and below it, in order of name.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use qwen_run_core::Cancel;
use qwen_run_documents::{Document, Encoding, FileKind};
use qwen_run_format::pointer::places;
use walkdir::{DirEntry, WalkDir};

use super::fields::Fields;
use super::{Input, InputFormat, Row, Rows, Wanted};
use crate::error::{BatchError, Result};
use crate::output::Readers;

const MAX_FILES: usize = 2_000_000;

pub struct Folder {
    /// Each one's id, path and kind.
    files: std::vec::IntoIter<(String, PathBuf, FileKind)>,
    encoding: Option<Encoding>,
    text_field: &'static str,
    cancel: Cancel,
}

impl Folder {
    /// `root` may be one document too.
    pub fn open(root: &Path, wanted: &Wanted) -> Result<Input> {
        let name = root.display();
        let outputs: Vec<_> =
            wanted.outputs.iter().filter_map(|path| Some((path.file_name()?, path.canonicalize().ok()?))).collect();
        let is_output = |entry: &DirEntry| {
            outputs.iter().any(|(name, path)| {
                *name == entry.file_name() && entry.path().canonicalize().is_ok_and(|it| it == *path)
            })
        };
        let (mut files, mut others, mut readers) = (Vec::new(), Vec::new(), Readers::All);
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry)) {
            let (path, kind) = match entry {
                Ok(entry) if entry.file_type().is_dir() || is_output(&entry) => continue,
                Ok(entry) if entry.depth() == 0 => (root.to_owned(), FileKind::of(root).or(Some(FileKind::Text))),
                Ok(entry) => {
                    (entry.path().to_owned(), FileKind::of(entry.path()).filter(|_| entry.file_type().is_file()))
                }
                Err(error) if error.depth() == 0 => {
                    return Err(BatchError::Input(format!("cannot read {name}: {error}")));
                }
                // A folder that may not be read, a broken link or a loop of links.
                Err(error) => (
                    error.path().unwrap_or(root).to_owned(),
                    Some(FileKind::Unreadable("cannot be opened; mend or remove it")),
                ),
            };
            match kind {
                Some(kind) => {
                    // Only who may enter the folders around a file may read it.
                    let guards = path.ancestors().take_while(|it| it.starts_with(root));
                    readers = guards.map(Readers::of).fold(readers, Readers::and);
                    files.push((id(root, &path), path, kind));
                }
                None => others.push(id(root, &path)),
            }
            if files.len() + others.len() > MAX_FILES {
                return Err(BatchError::Input(format!(
                    "{name} has over {MAX_FILES} files; take one part of it at a time"
                )));
            }
        }
        // A file that has been removed keeps its place, so that the others keep their numbers.
        let present: HashSet<_> = files.iter().map(|(id, ..)| id.clone()).collect();
        let gone = wanted.first.iter().filter(|id| !present.contains(*id));
        files.extend(gone.map(|id| (id.clone(), PathBuf::new(), FileKind::Unreadable("is no longer in the folder"))));
        let places_of_first: HashMap<_, _> = wanted.first.iter().zip(0..).collect();
        files.sort_by_cached_key(|(id, ..)| places_of_first.get(id).copied().unwrap_or(usize::MAX));

        let &Wanted { encoding, text_field, .. } = wanted;
        let folder = Self { files: files.into_iter(), encoding, text_field, cancel: wanted.cancel.clone() };
        let warning =
            (!others.is_empty()).then(|| format!("passed over files that are no documents: {}", places(&others)));
        Ok(Input { readers, warnings: warning.into_iter().collect(), ..Input::new(folder, InputFormat::Documents) })
    }
}

/// What a system or an office program leaves in a folder.
fn is_hidden(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().to_lowercase();
    name.starts_with('.') || name.starts_with("~$") || ["thumbs.db", "desktop.ini", "__macosx"].contains(&name.as_str())
}

/// The path below `root`, with slashes on every system.
fn id(root: &Path, path: &Path) -> String {
    let below = path.strip_prefix(root).ok().filter(|below| !below.as_os_str().is_empty());
    let below = below.unwrap_or(Path::new(path.file_name().unwrap_or_default()));
    below.iter().map(|name| name.to_string_lossy()).collect::<Vec<_>>().join("/")
}

impl Rows for Folder {
    fn next(&mut self) -> Result<Option<Row>> {
        let Some((id, path, kind)) = self.files.next() else { return Ok(None) };
        let read = match kind {
            FileKind::Unreadable(fault) => Err(fault.into()),
            kind => match File::open(&path) {
                Ok(file) => Document::of_kind(kind, file, self.encoding, &|| self.cancel.is_cancelled())?,
                Err(error) => Err(format!("cannot be opened: {error}")),
            },
        };
        Ok(Some(match read {
            Ok(Document { text, warnings, .. }) => {
                let fault = text.trim().is_empty().then(|| "the file has no text".into());
                let fields = Fields::of_cells([("id", id), (self.text_field, text)]);
                Row { fields, fault, warnings, misread: None, file: Some(path) }
            }
            Err(fault) => without_text(id, path, &fault),
        }))
    }

    fn next_unread(&mut self) -> Result<Option<Row>> {
        Ok(self.files.next().map(|(id, path, _)| without_text(id, path, "was not read")))
    }
}

fn without_text(id: String, path: PathBuf, fault: &str) -> Row {
    Row { fields: Fields::of_cells([("id", id)]), file: Some(path), ..Row::faulty(format!("the file {fault}")) }
}
