//! The images that a template shows of a record.

use std::path::Path;

use qwen_run_core::Image;

use super::input::Row;
use super::template::Template;

/// A file of a folder is its own image. Elsewhere a field names a file in or below the folder of `input`.
pub fn of_row(template: Option<&Template>, row: &Row, input: &Path) -> Result<Vec<Image>, String> {
    let names = template.iter().flat_map(|it| it.images());
    if let Some(image) = &row.image {
        return Ok(vec![image.clone()]);
    }
    let folder = input.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let read = |name: &str| {
        let written = row.fields.text(name)?;
        let found =
            |path: &Path| path.canonicalize().map_err(|error| format!("cannot read the image {written:?}: {error}"));
        // A record's text must not lead the batch to other files of this machine.
        match found(&folder.join(written.trim().replace('\\', "/")))? {
            file if file.starts_with(found(folder)?) && file.is_file() => {
                Image::read(file).map_err(|it| it.to_string())
            }
            _ => Err(format!("the image {written:?} is no file in or below the input's folder; move it there")),
        }
    };
    names.filter(|name| !row.fields.is_blank(name)).map(read).collect()
}
