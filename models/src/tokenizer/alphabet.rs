//! GPT-2's spelling of bytes as visible characters, in which byte-level vocabularies are stored.

/// Visible Latin-1 characters stand for themselves. The other 68 bytes take U+0100 onwards, in order.
const SYMBOLS: [char; 256] = {
    let (mut symbols, mut byte, mut spare) = (['\0'; 256], 0, 0x100);
    while byte < 256 {
        if matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) {
            symbols[byte] = byte as u8 as char;
        } else {
            symbols[byte] = char::from_u32(spare).unwrap();
            spare += 1;
        }
        byte += 1;
    }
    symbols
};

const BYTES: [Option<u8>; 256 + 68] = {
    let (mut bytes, mut byte) = ([None; 256 + 68], 0);
    while byte < 256 {
        bytes[SYMBOLS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

pub(crate) fn spell(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| SYMBOLS[usize::from(byte)]).collect()
}

/// The byte that `symbol` stands for.
pub(super) fn byte(symbol: char) -> Option<u8> {
    *BYTES.get(symbol as usize)?
}
