//! The documents in a zip file.

use std::io::{Cursor, Read, Seek};

use zip::ZipArchive;
use zip::result::ZipError;

use crate::convert::Context;
use crate::flow::Flow;
use crate::source::{limited, too_large};
use crate::unpacking::damaged;
use crate::{Encoding, MAX_FILE_BYTES, encoding};

const MAX_ENTRIES: usize = 10_000;

pub fn open<R: Read + Seek>(file: R) -> Result<ZipArchive<R>, String> {
    let archive = ZipArchive::new(file).map_err(damaged)?;
    match archive.len() {
        ..=MAX_ENTRIES => Ok(archive),
        count => Err(format!("has {count} files, and the limit is {MAX_ENTRIES}; unpack it")),
    }
}

/// The index and the name of each file that is not hidden, in order of name.
pub fn entries(
    archive: &mut ZipArchive<impl Read + Seek>,
    encoding: Option<Encoding>,
) -> Result<Vec<(usize, String)>, String> {
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        // Windows writes names in its own code page, and does not say which.
        let name =
            str::from_utf8(entry.name_raw()).map(String::from).or_else(|_| encoding::text(entry.name_raw(), encoding));
        let name = name.or_else(|_| entry.name().map(String::from).map_err(damaged))?.replace('\\', "/");
        if !entry.is_dir() && !name.split('/').any(crate::kind::is_hidden) {
            entries.push((index, name));
        }
    }
    entries.sort_by(|a, b| a.1.cmp(&b.1));
    Ok(entries)
}

pub fn unpack(archive: &mut ZipArchive<impl Read + Seek>, index: usize) -> Result<Vec<u8>, String> {
    match archive.by_index(index) {
        Ok(entry) if entry.size() > MAX_FILE_BYTES as u64 => Err(too_large(MAX_FILE_BYTES)),
        Ok(entry) => limited(entry, MAX_FILE_BYTES),
        Err(ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED)) => Err("has a password; unpack it first".into()),
        Err(error @ (ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_))) => {
            Err(format!("is packed in a way that is not read ({error}); unpack it first"))
        }
        Err(error) => Err(damaged(error)),
    }
}

pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    let (mut archive, mut flow) = (open(Cursor::new(bytes))?, Flow::default());
    context.budget.check(archive.decompressed_size().unwrap_or(0))?;
    for (index, name) in entries(&mut archive, context.job.encoding)? {
        match unpack(&mut archive, index) {
            Ok(bytes) => {
                context.budget.take(bytes.len())?;
                context.attach_file(&mut flow, ["File", &name], None, &bytes);
            }
            Err(fault) => context.attach(&mut flow, ["File", &name], |_| Err(fault)),
        }
    }
    Ok(flow)
}
