//! Tells the formats of office suites apart. `word` reads `.docx`, `outlook` reads `.msg`, and anydoc parses the others.

mod blocks;
mod prepare;

use std::io::Cursor;
use std::sync::{Mutex, PoisonError};

use anydoc::{ConvertError, Format};

use crate::convert::Context;
use crate::flow::Flow;
use crate::mail::outlook;
use crate::package::Package;
use crate::unpacking::damaged;
use crate::{FileKind, word};

const PASSWORD: &str = "has a password; save a copy without one";

/// What anydoc has passed over, of which it only tells the log.
static LOSSES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("anydoc")
    }

    fn log(&self, record: &log::Record) {
        let message = record.args().to_string();
        if self.enabled(record.metadata()) && (message.starts_with("skipping") || message.contains("partial")) {
            LOSSES.lock().unwrap_or_else(PoisonError::into_inner).push(message);
        }
    }

    fn flush(&self) {}
}

/// Takes over the log, so it is only for a process that reads one document.
pub fn listen_for_losses() {
    if log::set_logger(&Listener).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// Whether a zip file is one document.
pub fn is_package(bytes: &[u8]) -> bool {
    let archive = zip::ZipArchive::new(Cursor::new(bytes));
    archive.is_ok_and(|it| ["[Content_Types].xml", "mimetype"].iter().any(|name| it.index_for_name(name).is_some()))
}

pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    let prepared = match bytes {
        [b'P', b'K', ..] => {
            let mut package = Package::open(bytes, context)?;
            let relations = package.relations("", context)?;
            let usual = || Some("word/document.xml").filter(|it| package.has(it));
            match relations.of_kind("officeDocument").or_else(usual) {
                Some(main) if main.starts_with("word/") => return word::read(&mut package, main, context),
                _ => prepare::package(&mut package, context)?,
            }
        }
        [0xd0, 0xcf, ..] => match cfb::CompoundFile::open(Cursor::new(bytes)) {
            Ok(mut file) if file.is_stream(outlook::PROPERTIES) => {
                return outlook::read(&mut file, String::new(), context);
            }
            Ok(file) if file.is_stream("EncryptedPackage") => return Err(PASSWORD.into()),
            _ => prepare::binary_word(bytes, context).unwrap_or_else(|| bytes.into()),
        },
        [b'{', ..] => prepare::rtf(bytes),
        _ => return context.read(kind_of_export(bytes)?, bytes),
    };
    let format = Format::from_bytes(&prepared).filter(|&it| it != Format::Pdf);
    let parsed = anydoc::to_document(&prepared, format.ok_or_else(|| damaged("it is of no known office format"))?);
    for loss in std::mem::take(&mut *LOSSES.lock().unwrap_or_else(PoisonError::into_inner)) {
        context.warn(format!("a part of it {}", damaged(loss)));
    }
    match parsed {
        Ok(document) => Ok(blocks::write(&document, context)),
        Err(ConvertError::Encrypted) => Err(PASSWORD.into()),
        Err(ConvertError::ResourceLimit { detail, .. }) => Err(format!("is too large ({detail}); split it")),
        Err(ConvertError::Unsupported(what)) => {
            Err(format!("is of a version that is not read ({what}); save it in today's format"))
        }
        Err(error) => Err(damaged(error)),
    }
}

/// Web applications export pages and tables of text under the names `.doc` and `.xls`.
fn kind_of_export(bytes: &[u8]) -> Result<FileKind, String> {
    let (head, _) = crate::Encoding::decode(None, &bytes[..bytes.len().min(1024)]);
    Ok(match head.trim_start().to_lowercase() {
        head if head.starts_with("mime-version") => FileKind::Mail,
        head if head.starts_with("<?xml") => FileKind::Xml,
        head if head.starts_with('<') => FileKind::Html,
        head if head.contains('\t') && !head.contains('\0') => FileKind::Text,
        _ => return Err(damaged("it is of no known office format")),
    })
}
