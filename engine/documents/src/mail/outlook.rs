//! Outlook's `.msg` files, after Microsoft's [MS-OXMSG]: a compound file with a stream for each long property.

use std::io::{Cursor, Read};
use std::time::{Duration, UNIX_EPOCH};

use cfb::CompoundFile;
use mail_parser::MessageParser;

use super::{ATTACHMENT, address, heading};
use crate::convert::Context;
use crate::flow::Flow;
use crate::{Encoding, FileKind, html, panics};

pub type File<'a> = CompoundFile<Cursor<&'a [u8]>>;

pub const PROPERTIES: &str = "__properties_version1.0";

const SUBJECT: u16 = 0x0037;
const SUBMIT_TIME: u16 = 0x0039;
const TRANSPORT_HEADERS: u16 = 0x007d;
const RECIPIENT_TYPE: u16 = 0x0c15;
const SENDER_NAME: u16 = 0x0c1a;
const SENDER_ADDRESSES: [u16; 2] = [0x5d01, 0x0c1f];
const BODY: u16 = 0x1000;
const RTF: u16 = 0x1009;
const HTML: u16 = 0x1013;
const DISPLAY_NAME: u16 = 0x3001;
const ADDRESSES: [u16; 2] = [0x39fe, 0x3003];
const DATA: u16 = 0x3701;
const FILE_NAMES: [u16; 3] = [0x3707, 0x3704, DISPLAY_NAME];
const MEDIA_TYPE: u16 = 0x370e;
const HTML_CODE_PAGE: u16 = 0x3fde;
const CODE_PAGE: u16 = 0x3ffd;
/// From 1601, where its times begin, to 1970.
const EPOCH_SECONDS: u64 = 11_644_473_600;

/// A message, a recipient or an attachment.
struct Object<'f, 'a> {
    file: &'f mut File<'a>,
    path: String,
    /// That of its strings of 8 bits.
    encoding: Option<Encoding>,
    has_faults: bool,
}

impl Object<'_, '_> {
    fn stream(&mut self, name: &str) -> Option<Vec<u8>> {
        let (mut stream, mut bytes) = (self.file.open_stream(format!("{}/{name}", self.path)).ok()?, Vec::new());
        self.has_faults |= stream.read_to_end(&mut bytes).is_err();
        Some(bytes)
    }

    fn bytes(&mut self, id: u16, kind: &str) -> Option<Vec<u8>> {
        self.stream(&format!("__substg1.0_{id:04X}{kind}"))
    }

    fn text(&mut self, id: u16) -> Option<String> {
        let wide = self.bytes(id, "001F").map(|it| (encoding_rs::UTF_16LE.decode(&it).0.into_owned(), true));
        let (text, is_sound) =
            wide.or_else(|| self.bytes(id, "001E").map(|it| Encoding::decode(self.encoding, &it)))?;
        self.has_faults |= !is_sound;
        Some(text.trim_end_matches('\0').to_owned()).filter(|it| !it.trim().is_empty())
    }

    /// The short properties are entries of 16 bytes, after a header whose size depends on the kind of object.
    fn number(&mut self, id: u16) -> Option<u64> {
        let bytes = self.stream(PROPERTIES)?;
        let entry = bytes
            .rchunks_exact(16)
            .rev()
            .skip(usize::from(bytes.len().is_multiple_of(16)) * 2)
            .find(|it| it[2..4] == id.to_le_bytes())?;
        Some(u64::from_le_bytes(entry[8..].try_into().ok()?))
    }

    fn code_page(&mut self, id: u16) -> Option<Encoding> {
        let number = self.number(id)? as u32;
        let name = match number {
            65001 => "utf-8".into(),
            50220..=50222 => "iso-2022-jp".into(),
            51932 | 20932 => "euc-jp".into(),
            54936 => "gb18030".into(),
            20866 => "koi8-r".into(),
            28591..=28605 => format!("iso-8859-{}", number - 28590),
            874 | 1250..=1258 => format!("windows-{number}"),
            _ => format!("cp{number}"),
        };
        name.parse().ok()
    }

    fn person(&mut self, name: u16, addresses: [u16; 2]) -> String {
        // Exchange's own addresses are paths.
        let own = addresses.into_iter().filter_map(|id| self.text(id)).find(|it| it.contains('@'));
        address(self.text(name).as_deref(), own.as_deref())
    }

    /// Calls `visit` with each object below it whose name begins so.
    fn each(&mut self, prefix: &str, mut visit: impl FnMut(&mut Object)) {
        let entries = self.file.read_storage(format!("{}/", self.path)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|it| it.name().to_owned()).filter(|it| it.starts_with(prefix)).collect();
        names.sort();
        for name in names {
            let mut inner = Object { file: self.file, path: format!("{}/{name}", self.path), ..*self };
            visit(&mut inner);
            self.has_faults |= inner.has_faults;
        }
    }
}

/// The message at `path`, which is empty for the file's own.
pub fn read(file: &mut File, path: String, context: &mut Context) -> Result<Flow, String> {
    let mut message = Object { file, path, encoding: None, has_faults: false };
    // A mail that travelled in ISO-2022-JP is stored in Shift_JIS.
    let stored = |it: Encoding| if String::from(it) == "ISO-2022-JP" { "cp932".parse().ok() } else { Some(it) };
    let of_html = message.code_page(HTML_CODE_PAGE);
    message.encoding = message.code_page(CODE_PAGE).or(context.job.encoding).or(of_html.and_then(stored));

    let mut recipients = [Vec::new(), Vec::new()];
    message.each("__recip_", |it| {
        let list = recipients.get_mut((it.number(RECIPIENT_TYPE).unwrap_or(1) as usize & 0xf).wrapping_sub(1));
        list.into_iter().for_each(|list| list.push(it.person(DISPLAY_NAME, ADDRESSES)));
    });
    let headers = message.text(TRANSPORT_HEADERS).unwrap_or_default();
    let date = MessageParser::default().parse_headers(&headers).and_then(|it| it.header_raw("Date").map(String::from));
    let seconds = message
        .number(SUBMIT_TIME)
        .and_then(|it| (it / 10_000_000).checked_sub(EPOCH_SECONDS))
        .filter(|&it| it < 1 << 36);
    let date =
        date.or(seconds.map(|it| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(it)).to_string()));
    let [to, cc] = recipients.map(|it| Some(it.join(", ")));
    let mut flow = heading([Some(message.person(SENDER_NAME, SENDER_ADDRESSES)), to, cc, date, message.text(SUBJECT)]);

    let page =
        message.bytes(HTML, "0102").map(|it| Encoding::decode(of_html.or_else(|| html::declared_encoding(&it)), &it));
    let page = page.filter(|(_, is_sound)| *is_sound).map(|(page, _)| page).or_else(|| message.text(HTML));
    flow.append(match page.map(|it| html::read_text(&it, context)).transpose()?.filter(|it| !it.is_empty()) {
        Some(body) => body,
        None if let Some(text) = message.text(BODY) => Flow::of_lines(&text),
        None if let Some(rtf) = message.bytes(RTF, "0102") => {
            let rtf = panics::caught(|| compressed_rtf::decompress_rtf(&rtf).ok()).ok().flatten().unwrap_or_default();
            message.has_faults |= rtf.is_empty();
            context.read(FileKind::Text, &Vec::from_iter(rtf.chars().map(|it| it as u8)))?
        }
        None => Flow::default(),
    });

    message.each("__attach_", |it| {
        let name = FILE_NAMES.into_iter().find_map(|id| it.text(id)).unwrap_or("without a name".into());
        let (inner, media_type) =
            (format!("{}/__substg1.0_{DATA:04X}000D", it.path), it.text(MEDIA_TYPE).unwrap_or_default());
        match it.bytes(DATA, "0102") {
            Some(_) if media_type.ends_with("-signature") => {}
            Some(bytes) if media_type == "multipart/signed" => {
                context.attach(&mut flow, [ATTACHMENT, &name], |it| it.read(FileKind::Mail, &bytes))
            }
            Some(bytes) => context.attach_file(&mut flow, [ATTACHMENT, &name], None, &bytes),
            None => context.attach(&mut flow, [ATTACHMENT, &name], |context| {
                match it.file.is_stream(format!("{inner}/{PROPERTIES}")) {
                    true => context.nested(|context| read(it.file, inner, context)),
                    false => Err("is a link or an embedded object; save it as a file".into()),
                }
            }),
        }
    });
    if message.has_faults {
        context.warn("some of the text is cut off, or is in an encoding that the file does not name; give --encoding");
    }
    Ok(flow)
}
