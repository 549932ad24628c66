//! The lines of a tool call in the XML form. Nothing in them is escaped.
//!
//! ```text
//! <function=NAME>
//! <parameter=KEY>
//! VALUE, of any number of lines
//! </parameter>
//! </function>
//! ```

/// Begins a call, before its name.
pub const FUNCTION: &str = "<function=";
pub(crate) const FUNCTION_END: &str = "</function>";
pub(crate) const PARAMETER: &str = "<parameter=";
/// The first line that begins with this ends a value.
pub(crate) const PARAMETER_END: &str = "</parameter>";

/// The line that opens a [`FUNCTION`] or a `PARAMETER`.
pub fn opening(tag: &str, name: &str) -> String {
    format!("{tag}{name}>\n")
}

/// The name in such a line.
pub(crate) fn name<'a>(tag: &str, line: &'a str) -> Option<&'a str> {
    line.strip_prefix(tag)?.strip_suffix(">\n")
}

pub(crate) fn can_be_name(text: &str) -> bool {
    !text.contains('\n')
}

pub(crate) fn can_be_value(text: &str) -> bool {
    !text.split('\n').any(|line| line.starts_with(PARAMETER_END))
}

/// How a parameter's value may spell a boolean or null. Inside an array or an object it is always as in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// As JSON does.
    Json,
    /// As Python prints them, or as in JSON.
    Python,
}

impl Dialect {
    /// The ways to write a boolean, or null for `None`.
    pub fn spellings(self, value: Option<bool>) -> &'static [&'static str] {
        let both: &[&str] = match value {
            None => &["null", "None"],
            Some(false) => &["false", "False"],
            Some(true) => &["true", "True"],
        };
        if self == Self::Python { both } else { &both[..1] }
    }
}
