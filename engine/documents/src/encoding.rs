//! From bytes to text.

use std::{io::Read, str::FromStr};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::MAX_TEXT_BYTES;
use crate::error::{DocumentError, Result};
use crate::source::limited;

/// A character encoding. It parses from a name such as `cp932`, `shift_jis`, `euc-jp`, `gbk`, `big5` or `windows-1252`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Encoding(&'static encoding_rs::Encoding);

#[cfg(feature = "readers")]
impl Encoding {
    /// The one that a file names in ASCII, which a file in UTF-16 cannot do.
    pub(crate) fn declared(name: &str) -> Option<Self> {
        name.parse().ok().map(|Self(encoding)| Self(encoding.output_encoding()))
    }

    /// `bytes` as text, with U+FFFD for each fault, and whether there was none. The default is UTF-8.
    pub(crate) fn decode(encoding: Option<Self>, bytes: &[u8]) -> (String, bool) {
        let encoding = encoding.map_or(encoding_rs::UTF_8, |it| it.0);
        // Pieces that were encoded apart leave one escape sequence right before another, which the decoder calls a fault.
        let mut joined = Vec::new();
        for (index, piece) in
            bytes.split(|&byte| byte == 0x1b).enumerate().filter(|_| encoding == encoding_rs::ISO_2022_JP)
        {
            if index == 0 || piece.len() > 2 {
                joined.extend([&[0x1b][..index.min(1)], piece].concat());
            }
        }
        let (text, _, has_faults) = encoding.decode(if joined.is_empty() { bytes } else { &joined });
        (text.into(), !has_faults)
    }
}

impl TryFrom<String> for Encoding {
    type Error = DocumentError;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Encoding> for String {
    fn from(encoding: Encoding) -> Self {
        encoding.0.name().into()
    }
}

impl FromStr for Encoding {
    type Err = DocumentError;

    fn from_str(name: &str) -> Result<Self> {
        // The Encoding Standard lacks some of the names that Windows and Python use.
        let label = match name.trim().to_ascii_lowercase().replace('_', "-").as_str() {
            "cp932" => "windows-31j".into(),
            "cp936" => "gbk".into(),
            "cp949" => "windows-949".into(),
            "cp950" => "big5".into(),
            "utf-8-sig" => "utf-8".into(),
            "latin-1" => "latin1".into(),
            other => other.to_owned(),
        };
        let unknown = || {
            DocumentError::Setting(format!("{name:?} is not an encoding; name one such as cp932, euc-jp, gbk or utf-8"))
        };
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(Self).ok_or_else(unknown)
    }
}

/// The encoding, unless it is UTF-8, whose faults are left in the text for the caller to find.
fn legacy(encoding: Option<Encoding>) -> Option<&'static encoding_rs::Encoding> {
    encoding.map(|encoding| encoding.0).filter(|&encoding| encoding != encoding_rs::UTF_8)
}

/// The bytes as UTF-8. A byte-order mark outranks `encoding`, and is left out.
pub fn decoded(bytes: impl Read, encoding: Option<Encoding>) -> impl Read {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(legacy(encoding)).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes)
}

/// The whole of a text file. The error goes on from its name.
pub(crate) fn text(bytes: impl Read, encoding: Option<Encoding>) -> Result<String, String> {
    let text = String::from_utf8(limited(decoded(bytes, encoding), MAX_TEXT_BYTES)?);
    text.ok().filter(|text| is_sound(text, encoding)).ok_or_else(|| not_text(encoding))
}

/// Whether [`decoded`] text had no fault. A decoder writes U+FFFD for one, and a NUL shows a file that is no text.
pub fn is_sound(text: &str, encoding: Option<Encoding>) -> bool {
    !(text.contains('\0') || legacy(encoding).is_some() && text.contains('\u{fffd}'))
}

/// What to say after the name of text that is not sound.
pub fn not_text(encoding: Option<Encoding>) -> String {
    match legacy(encoding) {
        Some(encoding) => format!("is not {} text; name its own encoding with --encoding", encoding.name()),
        None => {
            "is not UTF-8 text; save it as UTF-8, or name its encoding with --encoding, such as cp932 or gbk".into()
        }
    }
}
