//! Turns token bytes into text that is safe to stream: whole characters, and no part of a stop string.

/// Text as it arrives.
#[derive(Default)]
pub struct Text {
    text: String,
    /// The bytes of a character that is not yet whole.
    partial: Vec<u8>,
    /// How much of `text` has been released.
    released: usize,
    stops: Vec<String>,
    /// Whether blanks at either end are dropped.
    trimmed: bool,
    /// The index of the stop string that has come.
    stopped: Option<usize>,
}

impl Text {
    pub fn new(stops: Vec<String>, trimmed: bool) -> Self {
        Self { stops, trimmed, ..Self::default() }
    }

    /// The bytes received, less any that were dropped.
    pub fn len(&self) -> usize {
        self.text.len() + self.partial.len()
    }

    /// Whether a stop string has come. The text ends before it.
    pub fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    pub fn stop(&self) -> Option<&String> {
        self.stops.get(self.stopped?)
    }

    /// Adds bytes, and releases the text that nothing to come can change.
    pub fn push(&mut self, bytes: &[u8]) -> &str {
        self.decode(bytes);
        if self.trimmed && self.released == 0 {
            self.text.drain(..self.text.len() - self.text.trim_start().len());
        }
        let held = &self.text[self.released..];
        if let Some((at, index)) =
            self.stops.iter().zip(0..).filter_map(|(stop, index)| Some((held.find(stop.as_str())?, index))).min()
        {
            self.text.truncate(self.released + at);
            self.stopped = Some(index);
            return self.finish();
        }
        let may_be_stop = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&held[at..]));
        self.release(held.char_indices().map(|(at, _)| at).find(may_be_stop).unwrap_or(held.len()))
    }

    /// Releases what was held back. A character that was cut short is dropped.
    pub fn finish(&mut self) -> &str {
        self.release(self.text.len() - self.released)
    }

    /// All that has been released.
    pub fn into_string(mut self) -> String {
        self.text.truncate(self.released);
        self.text
    }

    fn release(&mut self, len: usize) -> &str {
        let part = &self.text[self.released..][..len];
        let part = if self.trimmed { part.trim_end() } else { part };
        self.released += part.len();
        part
    }

    fn decode(&mut self, bytes: &[u8]) {
        self.partial.extend(bytes);
        let last = self.partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let whole = self.partial.len() - if unfinished { last.len() } else { 0 };
        self.text += &String::from_utf8_lossy(&self.partial[..whole]);
        self.partial.drain(..whole);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(mut text: Text, parts: &[&[u8]]) -> Vec<String> {
        let mut pieces: Vec<String> = parts.iter().map(|part| text.push(part).into()).collect();
        pieces.push(text.finish().into());
        assert_eq!(pieces.concat(), text.into_string());
        pieces
    }

    #[test]
    fn characters_come_whole() {
        let parts: [&[u8]; 5] = [b"a\xf0", b"\xa9\xb8", b"\xbd\xff", b"\xe6b", b"\xe6\xa3"];
        assert_eq!(pieces(Text::default(), &parts), ["a", "", "𩸽\u{fffd}", "\u{fffd}b", "", ""]);
    }

    #[test]
    fn a_possible_stop_is_held_until_it_is_settled() {
        let stops = || vec!["END".to_owned(), "森林".to_owned()];
        assert_eq!(pieces(Text::new(stops(), false), &[b"an E", b"NEN", b"Ds"]), ["an ", "EN", "", ""]);
        assert_eq!(pieces(Text::new(stops(), false), &["a森".as_bytes()]), ["a", "森"]);
    }

    #[test]
    fn trimming_keeps_inner_blanks() {
        assert_eq!(pieces(Text::new(vec![], true), &[b"\n", b" a\n", b"b \n"]), ["", "a", "\nb", ""]);
    }
}
