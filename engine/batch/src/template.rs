//! A prompt with `{field}` where a record's text goes.

use std::str::FromStr;

use crate::error::{BatchError, Result};

/// A prompt with `{name}` for each field of a record that goes into it, and `{{` and `}}` for braces. Make one with
/// [`str::parse`].
///
/// A field's value is inserted as it is, and never read as a template again. `{image:name}` shows the model the image
/// file that the field names, before the text.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    pub(super) source: String,
    pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Field(String),
    Image(String),
}

impl Template {
    /// The names of the fields that it inserts.
    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Field(name) => Some(name.as_str()),
            Piece::Text(_) | Piece::Image(_) => None,
        })
    }

    pub(super) fn has_images(&self) -> bool {
        self.images().next().is_some()
    }

    /// Those of the fields that name images.
    pub(super) fn images(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| if let Piece::Image(name) = piece { Some(name.as_str()) } else { None })
    }

    pub(super) fn fill<E>(&self, field: impl Fn(&str) -> Result<String, E>) -> Result<String, E> {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Field(name) => field(name),
            Piece::Image(_) => Ok(String::new()),
        };
        self.pieces.iter().map(text).collect()
    }
}

impl TryFrom<String> for Template {
    type Error = BatchError;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.source
    }
}

impl FromStr for Template {
    type Err = BatchError;

    fn from_str(source: &str) -> Result<Self, Self::Err> {
        let stray = || {
            BatchError::Options(
                "a brace does not enclose a field's name; write {{ or }} for a brace of your own".into(),
            )
        };
        let mut pieces = Vec::new();
        let mut rest = source;
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            if after.starts_with(brace) {
                pieces.push(Piece::Text(rest[..=at].into()));
                rest = &after[1..];
                continue;
            }
            let (name, after) = after.split_once('}').filter(|_| brace == "{").ok_or_else(stray)?;
            if name.trim().is_empty() || name.contains(['{', '"']) {
                return Err(stray());
            }
            let image = name.trim().strip_prefix("image:").map(|name| Piece::Image(name.trim().into()));
            pieces.extend([Piece::Text(rest[..at].into()), image.unwrap_or_else(|| Piece::Field(name.trim().into()))]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.into()));
        let template = Self { source: source.into(), pieces };
        if template.fields().chain(template.images()).next().is_none() {
            let fault = "the template names no field, so every record would get the same prompt; add one, as in {text}";
            return Err(BatchError::Options(fault.into()));
        }
        Ok(template)
    }
}

#[cfg(test)]
mod tests {
    use super::Template;

    #[test]
    fn fields_are_inserted_once_and_doubled_braces_are_text() {
        let template: Template = "{{\"a\": {本文}}} { b }".parse().unwrap();
        assert_eq!(template.fill(|name| Ok::<_, ()>(format!("{{{name}}}!"))).unwrap(), "{\"a\": {本文}!} {b}!");
        for stray in ["{a", "a} {b}", "{}", "{\"a\": 1} {b}", "{a{b}", "no field", "{{a}}"] {
            assert!(stray.parse::<Template>().is_err(), "{stray}");
        }
    }
}
