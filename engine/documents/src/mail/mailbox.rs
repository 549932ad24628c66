//! An mbox file: mails that each begin with a line `From …`.

use std::io::{self, BufRead};
use std::ops::Range;

use mail_parser::mailbox::mbox::MessageIterator;

use crate::convert::Context;
use crate::flow::Flow;

/// The bytes of each mail, with its first line.
pub fn ranges(mut file: impl BufRead) -> io::Result<Vec<Range<u64>>> {
    let (mut mails, mut line, mut offset, mut follows_blank) = (Vec::<Range<u64>>::new(), Vec::new(), 0, true);
    while file.read_until(b'\n', &mut line)? > 0 {
        if mails.is_empty() || follows_blank && is_separator(&line) {
            mails.push(offset..offset);
        }
        (offset, follows_blank) = (offset + line.len() as u64, line.trim_ascii().is_empty());
        mails.iter_mut().rev().take(1).for_each(|mail| mail.end = offset);
        line.clear();
    }
    Ok(mails)
}

/// It has a time of day, which a sentence that begins with the word seldom has.
fn is_separator(line: &[u8]) -> bool {
    line.starts_with(b"From ")
        && line.windows(5).any(|it| matches!(it, [b'0'..=b'9', b':', b'0'..=b'9', b'0'..=b'9', b':']))
}

pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let (mails, mut flow) = (ranges(bytes).unwrap_or_default(), Flow::default());
    for (range, number) in mails.iter().zip(1..) {
        let mail = &bytes[range.start as usize..range.end as usize];
        // The library takes the quoting off lines that begin with `>From`, and cuts at any that was never quoted.
        let pieces: Vec<_> = MessageIterator::new(mail).flatten().collect();
        let mail = if let [whole] = &pieces[..] { whole.contents() } else { mail };
        match mails.len() {
            1 => return super::read(mail, context),
            _ => context.attach(&mut flow, ["Mail", &format!("{number}")], |context| super::read(mail, context)),
        }
    }
    Ok(flow)
}
