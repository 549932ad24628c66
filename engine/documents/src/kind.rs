//! The kinds of file, by their names.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// What a file's name says that it is. Where its first bytes say otherwise, they count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    /// Plain text.
    Text,
    /// A web page.
    Html,
    /// Any XML, such as an electronic invoice.
    Xml,
    /// A mail, or a web page saved as one file.
    Mail,
    /// Mails one after another.
    Mailbox,
    /// A file of an office suite, or of Outlook.
    Office,
    /// A PDF.
    Pdf,
    /// A scan or a photo.
    Picture,
    /// A zip file.
    Archive,
    /// A document that has no reader.
    Foreign(Foreign),
}

/// The documents that are refused by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Foreign {
    Heic,
    Iwork,
    Outlook,
    Print,
    Archive,
}

#[cfg(feature = "readers")]
impl Foreign {
    /// What to say after the file's name.
    pub(crate) fn fault(self) -> &'static str {
        match self {
            Self::Heic => "is a HEIC or AVIF photo, which is not read; export it as JPEG",
            Self::Iwork => "is in a format of Apple's iWork, which is not read; export it as PDF",
            Self::Outlook => "is an Outlook data file, which is not read; save its mails as .msg or .eml",
            Self::Print => "is an XPS, DocuWorks or DjVu file, which is not read; print it to PDF",
            Self::Archive => "is an archive that is not read; unpack it, or pack it as .zip",
        }
    }
}

impl FileKind {
    /// By the extension of a file's name. Other files are no documents.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match extension(path).as_str() {
            "" | "txt" | "text" | "md" | "markdown" | "rst" | "log" => Self::Text,
            "html" | "htm" | "xhtml" => Self::Html,
            "xml" => Self::Xml,
            "eml" | "mht" | "mhtml" => Self::Mail,
            "mbox" | "mbx" => Self::Mailbox,
            "docx" | "docm" | "dotx" | "dotm" | "doc" | "dot" | "rtf" | "odt" | "ott" | "epub" | "msg" => Self::Office,
            "xlsx" | "xlsm" | "xltx" | "xlsb" | "xls" | "ods" => Self::Office,
            "pptx" | "pptm" | "ppsx" | "ppt" | "pps" | "odp" => Self::Office,
            "pdf" => Self::Pdf,
            "jpg" | "jpeg" | "jfif" | "png" | "tif" | "tiff" | "webp" | "gif" | "bmp" => Self::Picture,
            "zip" => Self::Archive,
            "heic" | "heif" | "avif" => Self::Foreign(Foreign::Heic),
            "pages" | "numbers" => Self::Foreign(Foreign::Iwork),
            "pst" | "ost" => Self::Foreign(Foreign::Outlook),
            "xps" | "oxps" | "xdw" | "djvu" => Self::Foreign(Foreign::Print),
            "7z" | "rar" | "lzh" => Self::Foreign(Foreign::Archive),
            _ => return None,
        })
    }

    /// The kind that no text begins like, if `bytes` are of one. A zip file may yet be an office file.
    pub(crate) fn by_start(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            [b'%', b'P', b'D', b'F', b'-', ..] => Self::Pdf,
            [b'P', b'K', 3, 4, ..] => Self::Archive,
            [0xd0, 0xcf, 0x11, 0xe0, ..] | [b'{', b'\\', b'r', b't', b'f', ..] => Self::Office,
            [0xff, 0xd8, 0xff, ..] | [0x89, b'P', b'N', b'G', ..] => Self::Picture,
            [b'I', b'I', 42, 0, ..] | [b'M', b'M', 0, 42, ..] => Self::Picture,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::Picture,
            [0, 0, 0, _, b'f', b't', b'y', b'p', b'h', b'e', b'i', ..] => Self::Foreign(Foreign::Heic),
            _ => return None,
        })
    }
}

/// The extension of a file's name, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether a file or a folder is one that a system or an office program leaves behind.
pub fn is_hidden(name: &str) -> bool {
    let is_listed = ["thumbs.db", "desktop.ini", "__macosx"].iter().any(|it| name.eq_ignore_ascii_case(it));
    name.starts_with('.') && name != "." && name != ".." || name.starts_with("~$") || is_listed
}
