//! The text of a mail: its main headers, its body as a mail program shows it, and its attachments.

pub mod mailbox;
pub mod outlook;

use std::borrow::Cow;

use mail_parser::decoders::{base64::base64_decode, quoted_printable::quoted_printable_decode};
use mail_parser::{Address, Message, MessageParser, MessagePart, MimeHeaders, PartType};

use crate::convert::Context;
use crate::flow::Flow;
use crate::unpacking::damaged;
use crate::{Encoding, FileKind, encoding, html};

const ATTACHMENT: &str = "Attachment";

pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    let is_marked = encoding_rs::Encoding::for_bom(bytes).is_some();
    let mut bytes: Cow<[u8]> = match bytes.strip_prefix("\u{feff}".as_bytes()) {
        None if is_marked => encoding::text(bytes, None)?.into_bytes().into(),
        rest => rest.unwrap_or(bytes).into(),
    };
    // The parser does not know the line ends of old Mac programs.
    if !bytes.contains(&b'\n') {
        bytes.to_mut().iter_mut().filter(|it| **it == b'\r').for_each(|it| *it = b'\n');
    }
    let message = MessageParser::default().parse(bytes.trim_ascii_start());
    let has_header = |it: &Message| it.from().is_some() || it.subject().is_some() || it.content_type().is_some();
    write(&message.filter(has_header).ok_or("has no mail headers; if it is plain text, name it .txt")?, context)
}

/// The first lines of any mail.
fn heading([from, to, cc, date, subject]: [Option<String>; 5]) -> Flow {
    let mut flow = Flow::default();
    for (name, value) in [("From", from), ("To", to), ("Cc", cc), ("Date", date), ("Subject", subject)] {
        value.iter().filter(|it| !it.trim().is_empty()).for_each(|value| flow.words(&format!("{name}: {value}")));
        flow.line();
    }
    flow.paragraph();
    flow
}

fn write(message: &Message, context: &mut Context) -> Result<Flow, String> {
    let [from, to, cc] = [message.from(), message.to(), message.cc()].map(|it| it.map(addresses));
    let mut flow =
        heading([from, to, cc, message.header_raw("Date").map(String::from), message.subject().map(String::from)]);
    let part = |id: &u32| message.parts.get(*id as usize);
    // An inline picture is listed both as a body and among the attachments.
    let is_body = |it: &&MessagePart| {
        it.is_text() && !message.attachments.iter().filter_map(part).any(|other| std::ptr::eq(other, *it))
    };
    for bodies in [&message.html_body, &message.text_body] {
        let mut all = Flow::default();
        for part in bodies.iter().filter_map(part).filter(is_body) {
            all.append(body(message, part, context)?);
            all.paragraph();
        }
        if !all.is_empty() {
            flow.append(all);
            break;
        }
    }
    for part in message.attachments.iter().filter_map(part).filter(|it| !is_unseen(it)) {
        let name = part.attachment_name().or(part.content_location()).unwrap_or("without a name");
        let (kind, bytes) = (kind_of(part), raw(message, part));
        match &part.body {
            _ if part.is_encoding_problem => {
                context.attach(&mut flow, [ATTACHMENT, name], |_| {
                    Err(damaged("a part of it is cut off or wrongly encoded"))
                });
            }
            PartType::Message(inner) => {
                context.attach(&mut flow, [ATTACHMENT, name], |it| it.nested(|it| write(inner, it)))
            }
            _ if part.is_text() && charset(part).is_some() && FileKind::by_start(&bytes).is_none() => {
                context.attach(&mut flow, [ATTACHMENT, name], |context| body(message, part, context));
            }
            _ => context.attach_file(&mut flow, [ATTACHMENT, name], kind, &bytes),
        }
    }
    Ok(flow)
}

fn media_type<'a>(part: &'a MessagePart) -> (&'a str, &'a str) {
    part.content_type().map_or(("text", "plain"), |it| (it.ctype(), it.subtype().unwrap_or("")))
}

fn kind_of(part: &MessagePart) -> Option<FileKind> {
    Some(match media_type(part) {
        ("image", _) => FileKind::Picture,
        ("text", "html") => FileKind::Html,
        (_, "xml") => FileKind::Xml,
        (_, "pdf") => FileKind::Pdf,
        ("text" | "message" | "multipart", _) => FileKind::Text,
        _ => return None,
    })
}

/// Whether it is a digital signature, or what a saved page needs for its looks.
fn is_unseen(part: &MessagePart) -> bool {
    let (kind, subtype) = media_type(part);
    subtype.ends_with("-signature")
        || subtype == "css"
        || kind == "font"
        || subtype.contains("font")
        || subtype == "applefile"
}

fn charset<'a>(part: &'a MessagePart) -> Option<&'a str> {
    part.content_type()?.attribute("charset").filter(|name| !name.eq_ignore_ascii_case("us-ascii"))
}

/// The bytes of a part. The parser has already made text of those that are labelled so, and has hidden any fault.
fn raw<'a>(message: &'a Message, part: &'a MessagePart) -> Cow<'a, [u8]> {
    let sent = message.raw_message.get(part.offset_body as usize..part.offset_end as usize).filter(|_| part.is_text());
    let bytes = sent.and_then(|sent| match part.encoding {
        mail_parser::Encoding::None => Some(sent.into()),
        mail_parser::Encoding::Base64 => base64_decode(sent).map(Cow::from),
        mail_parser::Encoding::QuotedPrintable => quoted_printable_decode(sent).map(Cow::from),
    });
    bytes.unwrap_or(part.contents().into())
}

fn body(message: &Message, part: &MessagePart, context: &mut Context) -> Result<Flow, String> {
    let (bytes, is_html) = (raw(message, part), matches!(part.body, PartType::Html(_)));
    let in_page = || is_html.then(|| html::declared_encoding(&bytes)).flatten();
    let (text, is_sound) = match charset(part).map(str::parse::<Encoding>) {
        // The parser knows a few more, such as UTF-7.
        Some(Err(_)) => {
            part.text_contents().map(|text| (text.to_owned(), !text.contains('\u{fffd}'))).unwrap_or_default()
        }
        named => Encoding::decode(named.and_then(Result::ok).or_else(in_page).or(context.job.encoding), &bytes),
    };
    if !is_sound || text.contains("\x1b$") || part.is_encoding_problem {
        context.warn("some of the text is cut off, or is not in the encoding that the mail names; if it names none, give --encoding");
    }
    let is_set = |name, value: &str| {
        part.content_type().and_then(|it| it.attribute(name)).is_some_and(|it| it.eq_ignore_ascii_case(value))
    };
    match is_html {
        true => html::read_text(&text, context),
        false if is_set("format", "flowed") => Ok(Flow::of_lines(&unflowed(&text, is_set("delsp", "yes")))),
        false => Ok(Flow::of_lines(&text)),
    }
}

/// Joins the lines that end in a blank, as RFC 3676 says.
fn unflowed(text: &str, deletes_blanks: bool) -> String {
    let (mut joined, mut open_depth) = (String::new(), None);
    for line in text.lines() {
        let words = line.trim_start_matches('>');
        let (depth, words) = (line.len() - words.len(), words.strip_prefix(' ').unwrap_or(words));
        if open_depth != Some(depth) {
            joined += &format!("\n{}{}", ">".repeat(depth), if depth > 0 { " " } else { "" });
        }
        open_depth = (words.ends_with(' ') && words != "-- ").then_some(depth);
        joined += &words[..words.len() - usize::from(open_depth.is_some() && deletes_blanks)];
    }
    joined
}

fn address(name: Option<&str>, address: Option<&str>) -> String {
    match (name, address) {
        (Some(name), Some(address)) if name != address => format!("{name} <{address}>"),
        _ => name.or(address).unwrap_or_default().into(),
    }
}

fn addresses(list: &Address) -> String {
    list.iter().map(|it| address(it.name(), it.address())).collect::<Vec<_>>().join(", ")
}
