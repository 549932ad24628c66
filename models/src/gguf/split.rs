//! A model in several files, named `NAME-00001-of-00003.gguf` and so on. Each is a whole GGUF file with some of the
//! tensors. Only the first has the model's metadata.

use std::{path::Path, sync::Arc};

use super::{Header, Metadata, OpenFile};
use crate::{Error, Result, error::quoted};

/// A part's number, counted from 1, and how many there are.
fn place(metadata: &Metadata) -> Result<(usize, usize)> {
    Ok((metadata.index("split.no")?.unwrap_or(0) + 1, metadata.index("split.count")?.unwrap_or(1).max(1)))
}

fn ending(number: usize, count: usize) -> String {
    format!("-{number:05}-of-{count:05}.gguf")
}

/// The header of the file at `path`, with the tensors of any further parts beside it. `accept` sees the metadata first.
pub(crate) fn read_parts(path: &Path, accept: impl Fn(&Metadata) -> Result<()>) -> Result<Header> {
    let mut header = Header::read(&Arc::new(OpenFile::open(path)?), |metadata| match place(metadata)? {
        (1, _) => accept(metadata),
        (number, count) => Err(metadata
            .fault(format!("it is part {number} of {count}; name the first, which ends in {}", ending(1, count)))),
    })?;
    let (_, count) = place(&header.metadata)?;
    for number in 2..=count {
        let stem =
            path.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending(1, count))).ok_or_else(|| {
                Error::file(
                    path,
                    format!("it is the first of {count} parts, so its name must end in {}", ending(1, count)),
                )
            })?;
        let name = format!("{stem}{}", ending(number, count));
        let file = OpenFile::open(&path.with_file_name(&name)).map_err(|error| match error.is_not_found() {
            true => Error::file(path, format!("part {number} of {count} is missing; put {name:?} beside it")),
            false => error,
        })?;
        let part = Header::read(&Arc::new(file), |metadata| match place(metadata)? == (number, count) {
            true => Ok(()),
            false => Err(metadata.fault(format!("it is not part {number} of {count}; download it again"))),
        })?;
        for (name, tensor) in part.tensors {
            if header.tensors.insert(name.clone(), tensor).is_some() {
                let fault = format!("another part has the tensor {} too; download all parts again", quoted(&name));
                return Err(part.metadata.fault(fault));
            }
        }
        header.files.extend(part.files);
    }
    Ok(header)
}
