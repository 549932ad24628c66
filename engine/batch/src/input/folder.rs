//! The documents in a folder and below it, in order of name. Each file of a zip file and each mail of a mailbox is one.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use qwen_run_core::{Cancel, Image};
use qwen_run_documents::{Encoding, FileKind, Reader, Source, is_hidden};
use qwen_run_format::pointer::places;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use super::fields::{Fields, same_name};
use super::{Depth, Input, InputFormat, Row, Rows, Wanted};
use crate::error::{BatchError, Result};
use crate::output::Readers;
use crate::stored_settings::DIGITS;

const MAX_FILES: usize = 2_000_000;
/// A larger workbook is not opened to see whether it is a table of ours.
const MAX_TABLE_BYTES: u64 = 16 << 20;

/// A document's id, and where it is, or its path and why it cannot be read.
type Found = (String, Result<Source, (PathBuf, &'static str)>);

pub struct Folder {
    files: std::vec::IntoIter<Found>,
    reader: Reader,
    text_field: &'static str,
    /// Whether the template has each file's image, and whether it has its text.
    shows: bool,
    reads: bool,
    cancel: Cancel,
}

/// What a folder holds.
pub struct Listing {
    pub documents: Vec<Found>,
    /// The ids of the files that are no documents.
    others: Vec<String>,
    readers: Readers,
}

impl Listing {
    /// `root` may be one document too. `outputs` are left out.
    pub fn of(root: &Path, outputs: &[PathBuf], encoding: Option<Encoding>) -> Result<Self> {
        let name = root.display();
        let outputs: Vec<_> =
            outputs.iter().filter_map(|path| Some((path.file_name()?, path.canonicalize().ok()?))).collect();
        let is_output = |entry: &DirEntry| {
            let is_named = |(name, path): &(_, PathBuf)| {
                *name == entry.file_name() && entry.path().canonicalize().is_ok_and(|it| it == *path)
            };
            outputs.iter().any(is_named) || entry.depth() > 0 && is_our_workbook(entry)
        };
        let mut listing = Self { documents: Vec::new(), others: Vec::new(), readers: Readers::All };
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(&entry.file_name().to_string_lossy())) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() || is_output(&entry) => {}
                Ok(entry)
                    if entry.depth() == 0 || entry.file_type().is_file() && FileKind::of(entry.path()).is_some() =>
                {
                    // Only who may enter the folders around a file may read it.
                    let guards = entry.path().ancestors().take_while(|it| it.starts_with(root));
                    listing.readers = guards.map(Readers::of).fold(listing.readers, Readers::and);
                    listing.add(id(root, entry.path()), Source::new(entry.into_path()), encoding);
                }
                Ok(entry) => listing.others.push(id(root, entry.path())),
                Err(error) if error.depth() == 0 => {
                    return Err(BatchError::Input(format!("cannot read {name}: {error}")));
                }
                // A folder that may not be read, a broken link or a loop of links.
                Err(error) => {
                    let path = error.path().unwrap_or(root);
                    listing.documents.push((id(root, path), Err((path.into(), "cannot be opened; mend or remove it"))));
                }
            }
            if listing.documents.len() + listing.others.len() > MAX_FILES {
                return Err(BatchError::Input(format!(
                    "{name} has over {MAX_FILES} files; take one part of it at a time"
                )));
            }
        }
        Ok(listing)
    }

    /// A zip file or a mailbox that holds a single document goes by its own name.
    fn add(&mut self, id: String, source: Source, encoding: Option<Encoding>) {
        let parts = source.parts(encoding).filter(|parts| parts.iter().filter(|(_, part)| part.is_some()).count() > 1);
        for (id, source) in parts.map_or_else(
            || vec![(id.clone(), Some(source))],
            |all| Vec::from_iter(all.into_iter().map(|(name, part)| (format!("{id}/{name}"), part))),
        ) {
            match source {
                Some(source) => self.documents.push((id, Ok(source))),
                None => self.others.push(id),
            }
        }
    }
}

/// Whether it is a batch's table, which may well lie among its documents.
fn is_our_workbook(entry: &DirEntry) -> bool {
    qwen_run_documents::extension(entry.path()) == "xlsx"
        && entry.metadata().is_ok_and(|it| it.is_file() && it.len() < MAX_TABLE_BYTES)
        && crate::table::is_table(entry.path())
}

/// The path below `root`, with slashes on every system.
fn id(root: &Path, path: &Path) -> String {
    let below = path.strip_prefix(root).ok().filter(|below| !below.as_os_str().is_empty());
    let below = below.unwrap_or(Path::new(path.file_name().unwrap_or_default()));
    below.iter().map(|name| name.to_string_lossy()).collect::<Vec<_>>().join("/")
}

/// Journals store it.
pub fn file_digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..DIGITS / 2])
}

impl Folder {
    pub fn open(root: &Path, wanted: &Wanted) -> Result<Input> {
        let Listing { documents: mut files, others, readers } = Listing::of(root, wanted.outputs, wanted.encoding)?;
        // A file that has been removed keeps its place, so that the others keep their numbers.
        let present: HashSet<_> = files.iter().map(|(id, _)| id.clone()).collect();
        let gone = wanted.first.iter().filter(|id| !present.contains(*id));
        files.extend(gone.map(|id| (id.clone(), Err((PathBuf::new(), "is no longer in the folder")))));
        let places_of_first: HashMap<_, _> = wanted.first.iter().zip(0..).collect();
        files.sort_by_cached_key(|(id, _)| places_of_first.get(id).copied().unwrap_or(usize::MAX));

        let (reader, text_field, cancel) = (wanted.reader.clone(), wanted.text_field, wanted.cancel.clone());
        let (shows, reads) = (wanted.shows, !wanted.shows || wanted.columns.iter().any(|it| same_name(it, text_field)));
        let folder = Self { files: files.into_iter(), reader, text_field, shows, reads, cancel };
        let warning =
            (!others.is_empty()).then(|| format!("passed over files that are no documents: {}", places(&others)));
        Ok(Input { readers, warnings: warning.into_iter().collect(), ..Input::new(folder, InputFormat::Documents) })
    }

    fn read(&self, id: String, source: Source, depth: Depth) -> Result<Row> {
        const UNREAD: &str = "was not read";
        let bytes = match if matches!(depth, Depth::Name) { Err(UNREAD.into()) } else { source.bytes() } {
            Ok(bytes) => bytes,
            Err(fault) => return Ok(without_text(id, source.path, &fault)),
        };
        let file_digest = (!Reader::is_plain(source.kind, &bytes)).then(|| file_digest(&bytes));
        let image = match self.shows.then(|| Image::new(&bytes[..])).transpose() {
            Ok(image) => image,
            Err(fault) => return Ok(without_text(id, source.path, &format!("cannot be shown: {fault}"))),
        };
        if !self.reads {
            return Ok(Row {
                fields: Fields::of_cells([("id", id)]),
                file: Some(source.path),
                file_digest,
                image,
                ..Row::default()
            });
        }
        let read = match depth {
            Depth::Unless(known) if file_digest.as_deref() == Some(known) => Err(UNREAD.into()),
            _ => self.reader.convert(source.kind, &bytes, &|| self.cancel.is_cancelled())?,
        };
        Ok(match read {
            Ok(document) => Row {
                fault: document.text.trim().is_empty().then(|| "the file has no text".into()),
                fields: Fields::of_cells([("id", id), (self.text_field, document.text.clone())]),
                warnings: document.warnings.clone(),
                document: (!document.items.is_empty()).then(|| Arc::new(document)),
                file: Some(source.path),
                file_digest,
                image,
                ..Row::default()
            },
            Err(fault) => Row { file_digest, ..without_text(id, source.path, &fault) },
        })
    }
}

impl Rows for Folder {
    fn next(&mut self) -> Result<Option<Row>> {
        self.next_to(Depth::Text)
    }

    fn next_to(&mut self, depth: Depth) -> Result<Option<Row>> {
        match self.files.next() {
            Some((id, Ok(source))) => self.read(id, source, depth).map(Some),
            Some((id, Err((path, fault)))) => Ok(Some(without_text(id, path, fault))),
            None => Ok(None),
        }
    }

    fn read_with(&mut self, reader: Reader) {
        self.reader = reader;
    }
}

fn without_text(id: String, path: PathBuf, fault: &str) -> Row {
    Row { fields: Fields::of_cells([("id", id)]), file: Some(path), ..Row::faulty(format!("the file {fault}")) }
}
