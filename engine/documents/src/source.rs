//! Where a document's bytes are: in a file, or in a part of a zip file or a mailbox.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use crate::{FileKind, MAX_FILE_BYTES};

/// A document on disk.
#[derive(Clone, Debug)]
pub struct Source {
    /// The file.
    pub path: PathBuf,
    /// How the document is read.
    pub kind: FileKind,
    #[cfg(feature = "readers")]
    part: Option<Part>,
}

#[cfg(feature = "readers")]
#[derive(Clone, Debug)]
enum Part {
    Entry(usize),
    Mail(std::ops::Range<u64>),
}

impl Source {
    /// A whole file. One whose name does not say what it is counts as plain text.
    pub fn new(path: PathBuf) -> Self {
        let kind = FileKind::of(&path).unwrap_or(FileKind::Text);
        Self {
            path,
            kind,
            #[cfg(feature = "readers")]
            part: None,
        }
    }

    /// The files of a zip file or the mails of a mailbox, each with its name. A file that is no document has no source.
    /// `None` if it is neither, or cannot be listed, which reading it then explains.
    #[cfg(feature = "readers")]
    pub fn parts(&self, encoding: Option<crate::Encoding>) -> Option<Vec<(String, Option<Self>)>> {
        let part = |kind, part| Self { path: self.path.clone(), kind, part: Some(part) };
        match self.kind {
            FileKind::Archive => {
                let entries =
                    crate::archive::entries(&mut crate::archive::open(self.open().ok()?).ok()?, encoding).ok()?;
                let source = |(index, name): (usize, String)| {
                    let source = FileKind::of(name.as_ref()).map(|kind| part(kind, Part::Entry(index)));
                    (name, source)
                };
                Some(entries.into_iter().map(source).collect())
            }
            FileKind::Mailbox => {
                let mails = crate::mail::mailbox::ranges(self.open().ok()?).ok()?.into_iter().zip(1..);
                Some(
                    mails
                        .map(|(bytes, number)| (format!("{number}"), Some(part(self.kind, Part::Mail(bytes)))))
                        .collect(),
                )
            }
            _ => None,
        }
    }

    /// This build reads neither zip files nor mailboxes.
    #[cfg(not(feature = "readers"))]
    pub fn parts(&self, _: Option<crate::Encoding>) -> Option<Vec<(String, Option<Self>)>> {
        None
    }

    fn open(&self) -> Result<std::io::BufReader<File>, String> {
        File::open(&self.path).map(std::io::BufReader::new).map_err(|error| format!("cannot be opened: {error}"))
    }

    /// The error goes on from the document's name.
    pub fn bytes(&self) -> Result<Vec<u8>, String> {
        #[cfg(feature = "readers")]
        match &self.part {
            Some(Part::Entry(index)) => {
                return crate::archive::unpack(&mut crate::archive::open(self.open()?)?, *index);
            }
            Some(Part::Mail(bytes)) => {
                let mut file = self.open()?;
                file.seek_relative(bytes.start as i64).map_err(|error| format!("cannot be read: {error}"))?;
                return limited(file.take(bytes.end - bytes.start), MAX_FILE_BYTES);
            }
            None => {}
        }
        match self.path.metadata() {
            Ok(file) if file.len() > MAX_FILE_BYTES as u64 => Err(too_large(self.limit())),
            _ => limited(self.open()?, MAX_FILE_BYTES),
        }
    }

    fn limit(&self) -> usize {
        if self.kind == FileKind::Text { crate::MAX_TEXT_BYTES } else { MAX_FILE_BYTES }
    }
}

pub(crate) fn limited(bytes: impl Read, limit: usize) -> Result<Vec<u8>, String> {
    let mut all = Vec::new();
    bytes.take(limit as u64 + 1).read_to_end(&mut all).map_err(|error| format!("cannot be read: {error}"))?;
    if all.len() > limit { Err(too_large(limit)) } else { Ok(all) }
}

pub(crate) fn too_large(limit: usize) -> String {
    format!("is larger than {} MiB; split it", limit >> 20)
}
