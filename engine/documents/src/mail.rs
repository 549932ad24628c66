//! The text of a mail: its main headers, its body, and the attachments that are documents.

use std::collections::HashSet;
use std::path::Path;

use mail_parser::{Address, Message, MessageParser, MessagePart, MimeHeaders, PartType};

use super::{Document, FileKind, convert, unpacking::damaged};

/// The most mails inside each other.
const MAX_DEPTH: usize = 16;

pub fn read(bytes: &[u8], depth: usize) -> Result<Document, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let message = MessageParser::default().parse(bytes);
    let has_header = |it: &Message| it.from().is_some() || it.subject().is_some() || it.content_type().is_some();
    write(&message.filter(has_header).ok_or("has no mail headers; if it is plain text, name it .txt")?, depth)
}

fn write(message: &Message, depth: usize) -> Result<Document, String> {
    if depth > MAX_DEPTH {
        return Err(format!("has more than {MAX_DEPTH} mails inside each other; save the inner one by itself"));
    }
    let headers = [
        ("From", message.from().map(addresses)),
        ("To", message.to().map(addresses)),
        ("Cc", message.cc().map(addresses)),
        ("Date", message.header_raw("Date").map(|date| date.trim().into())),
        ("Subject", message.subject().map(String::from)),
    ];
    let headers = headers.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}\n", value?)));
    let mut mail = Document { text: headers.collect(), warnings: Vec::new() };
    // An inline picture is listed both here and among the attachments.
    for part in message.text_bodies().filter(|part| !part.is_binary()) {
        if let Some(body) = contents(part, depth) {
            mail.text += &format!("\n{}\n", body?.text.trim());
        }
    }
    let shown = shown_pictures(message);
    for part in message.attachments().filter(|part| !is_decoration(part, &shown)) {
        let name = part.attachment_name().unwrap_or("without a name");
        match contents(part, depth) {
            Some(Ok(Document { text, warnings })) => {
                mail.text += &format!("\nAttachment: {name}\n\n{}\n", text.trim());
                mail.warnings.extend(warnings.iter().map(|warning| format!("in the attachment {name:?}, {warning}")));
            }
            Some(Err(fault)) => mail.warnings.push(format!("the attachment {name:?} was not read, as it {fault}")),
            None => {
                let remedy = "save it as PDF or text if it matters";
                mail.warnings.push(format!("the attachment {name:?} was not read, as it is no document; {remedy}"));
            }
        }
    }
    Ok(mail)
}

/// The Content-IDs that the body refers to.
fn shown_pictures<'a>(message: &'a Message) -> HashSet<&'a str> {
    let bodies = message.html_bodies().filter_map(MessagePart::text_contents);
    let references = bodies.flat_map(|html| html.split("cid:").skip(1));
    references.filter_map(|rest| rest.split(['"', '\'', ')', '>', ' ']).next()).collect()
}

/// Whether it is a picture in the body, such as a logo, or a digital signature. A Content-ID alone does not tell, as some
/// programs give one to every attachment.
fn is_decoration(part: &MessagePart, shown: &HashSet<&str>) -> bool {
    part.content_type().is_some_and(|kind| {
        let is_picture = kind.ctype() == "image" && part.content_id().is_some_and(|id| shown.contains(id));
        is_picture || kind.subtype().is_some_and(|subtype| subtype.ends_with("-signature"))
    })
}

/// `None` for a part that is no document.
fn contents(part: &MessagePart, depth: usize) -> Option<Result<Document, String>> {
    Some(match &part.body {
        _ if part.is_encoding_problem => Err(damaged("a part of it is cut off or wrongly encoded")),
        PartType::Text(text) => Ok(Document { text: text.to_string(), warnings: Vec::new() }),
        PartType::Html(html) => convert(FileKind::Html, html.as_bytes(), depth),
        PartType::Message(inner) => write(inner, depth + 1),
        PartType::Binary(bytes) | PartType::InlineBinary(bytes) => {
            convert(FileKind::of(Path::new(part.attachment_name()?))?, bytes, depth + 1)
        }
        PartType::Multipart(_) => return None,
    })
}

fn addresses(list: &Address) -> String {
    let each = list.iter().map(|it| match (it.name(), it.address()) {
        (Some(name), Some(address)) => format!("{name} <{address}>"),
        (name, address) => name.or(address).unwrap_or_default().into(),
    });
    each.collect::<Vec<_>>().join(", ")
}
