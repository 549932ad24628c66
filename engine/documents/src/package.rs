//! The parts of an office file that is a zip file.

use std::collections::HashMap;
use std::io::Cursor;

use zip::ZipArchive;

use crate::convert::Context;
use crate::unpacking::damaged;
use crate::xml::{self, NodeExt};
use crate::{archive, encoding};

pub struct Package<'a> {
    pub archive: ZipArchive<Cursor<&'a [u8]>>,
}

/// The parts that one part refers to: by id, the last word of the kind of relation, and the part's name.
#[derive(Default)]
pub struct Relations(HashMap<String, (String, String)>);

impl Relations {
    pub fn by_id(&self, id: &str) -> Option<&str> {
        Some(&self.0.get(id)?.1)
    }

    pub fn of_kind(&self, kind: &str) -> Option<&str> {
        self.0.values().find(|(own, _)| own == kind).map(|(_, name)| name.as_str())
    }
}

impl<'a> Package<'a> {
    pub fn open(bytes: &'a [u8], context: &Context) -> Result<Self, String> {
        let archive = archive::open(Cursor::new(bytes))?;
        context.budget.check(archive.decompressed_size().unwrap_or(0))?;
        Ok(Self { archive })
    }

    /// The names of parts ignore case.
    fn index(&self, name: &str) -> Option<usize> {
        let is_same = |own: Result<std::borrow::Cow<str>, _>| {
            own.is_ok_and(|it| it.replace('\\', "/").eq_ignore_ascii_case(name))
        };
        self.archive.index_for_name(name).or_else(|| self.archive.file_names().position(is_same))
    }

    pub fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    pub fn bytes(&mut self, name: &str, context: &mut Context) -> Result<Vec<u8>, String> {
        let index = self.index(name).ok_or_else(|| damaged(format_args!("it lacks its part {name:?}")))?;
        let bytes = archive::unpack(&mut self.archive, index)?;
        context.budget.take(bytes.len()).map(|()| bytes)
    }

    /// A part that is XML.
    pub fn text(&mut self, name: &str, context: &mut Context) -> Result<String, String> {
        std::io::read_to_string(encoding::decoded(&self.bytes(name, context)?[..], None)).map_err(damaged)
    }

    /// Those of a part, or of the package for the name `""`.
    pub fn relations(&mut self, name: &str, context: &mut Context) -> Result<Relations, String> {
        let (folder, file) = name.split_at(name.rfind('/').map_or(0, |at| at + 1));
        let list = format!("{folder}_rels/{file}.rels");
        if !self.has(&list) {
            return Ok(Relations::default());
        }
        let text = self.text(&list, context)?;
        let relation = |node: roxmltree::Node| {
            let target = node.value("Target").filter(|_| node.value("TargetMode") != Some("External"))?;
            let mut steps = Vec::new();
            for step in (if target.starts_with('/') { "" } else { folder }).split('/').chain(target.split('/')) {
                match step {
                    "" | "." => {}
                    ".." => drop(steps.pop()),
                    step => steps.push(step),
                }
            }
            Some((node.value("Id")?.into(), (node.value("Type")?.rsplit('/').next()?.into(), steps.join("/"))))
        };
        Ok(Relations(xml::parse(&text)?.descendants().filter_map(relation).collect()))
    }
}
