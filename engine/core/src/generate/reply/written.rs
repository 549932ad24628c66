//! Finds a value in what the model wrote, which need not be JSON.

/// A value, and what stands around it.
#[derive(Debug, PartialEq, Eq)]
pub struct Written<'a> {
    pub gap: &'a [u8],
    /// Without quotes or escapes.
    pub text: String,
    pub is_string: bool,
    /// What follows it, or `None` if it may go on.
    pub tail: Option<&'a [u8]>,
}

impl<'a> Written<'a> {
    /// A value that `is_bare` has no quotes, and ends with its line.
    pub fn new(bytes: &'a [u8], is_bare: bool) -> Self {
        let (gap, rest) = bytes.split_at(if is_bare { 0 } else { bytes.len() - bytes.trim_ascii_start().len() });
        let lossy = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if let (Some(inside), false) = (rest.strip_prefix(b"\""), is_bare) {
            let mut is_escaped = false;
            let end = inside.iter().position(|&byte| {
                let ends = byte == b'\n' || (byte == b'"' && !is_escaped);
                is_escaped = byte == b'\\' && !is_escaped;
                ends
            });
            let parsed = end.and_then(|end| serde_json::from_slice(&rest[..end + 2]).ok());
            let text = parsed.unwrap_or_else(|| lossy(&inside[..end.unwrap_or(inside.len())]));
            return Self { gap, text, is_string: true, tail: end.map(|end| &inside[end + 1..]) };
        }
        let end = (0..rest.len()).find(|&at| match rest[at..] {
            [b'\n', ..] => true,
            _ if is_bare => false,
            [b',', next, ..] => !next.is_ascii_digit(),
            [mark, ..] => b"{}[]\"".contains(&mark),
            [] => false,
        });
        let text = lossy(&rest[..end.unwrap_or(rest.len())]);
        let is_string = is_bare && !text.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        Self { gap, text, is_string, tail: end.map(|end| &rest[end..]) }
    }
}

/// Whether two texts are mostly the same letters and digits, whatever their case.
pub fn are_alike(a: &str, b: &str) -> bool {
    let pairs = |text: &str| {
        let letters: Vec<char> = text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
        std::iter::once(' ').chain(letters.iter().copied()).zip(letters.iter().copied()).collect::<Vec<_>>()
    };
    let (a, mut b) = (pairs(a), pairs(b));
    let total = a.len() + b.len();
    let shared = a.iter().filter(|pair| b.iter().position(|it| it == *pair).map(|at| b.swap_remove(at)).is_some());
    4 * shared.count() >= total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_ends_where_a_person_would_end_it() {
        for (bytes, text, tail) in [
            (" 1.250,00,\n", "1.250,00", Some(",\n")),
            ("1.250,", "1.250,", None),
            (" 48 000 円}", "48 000 円", Some("}")),
            (" \"17 \\\"Nov\\\", 2025\",", "17 \"Nov\", 2025", Some(",")),
            ("\"17 Nov", "17 Nov", None),
            ("\"a\nb", "a", Some("b")),
            (" {", "", Some("{")),
        ] {
            let written = Written::new(bytes.as_bytes(), false);
            assert_eq!((written.text.as_str(), written.tail), (text, tail.map(str::as_bytes)), "{bytes}");
        }
        assert_eq!(Written::new(b"March 5, 2025\n</", true).text, "March 5, 2025");
    }

    #[test]
    fn case_and_small_slips_leave_texts_alike() {
        assert!(are_alike("Yam Fresh Sdn. Bhd.", "YAM FRESH SDN BHD") && are_alike("森", "森さん"));
        assert!(!are_alike("The customer wants to return order JP-6120.", "JP-6120") && !are_alike("Sato", "佐藤"));
    }
}
