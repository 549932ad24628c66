//! The characters of fonts whose codes are not Unicode.

/// Adobe's Symbol font, from 0x20 and from 0xA0.
const SYMBOL: [&str; 2] = [
    " !∀#∃%&∋()*+,-./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}~",
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…|—↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑",
];

/// What `code` shows in `font`, if that is a font of symbols. Windows adds 0xF000 to such codes. Pictures that say
/// nothing become a bullet.
pub fn character(font: &str, code: u32) -> Option<char> {
    let (font, code) = (font.to_lowercase().replace([' ', '-'], ""), code.checked_sub(0xf000).unwrap_or(code));
    Some(match code {
        0x100.. | ..0x20 => return None,
        _ if font.starts_with("symbol") => {
            let (table, first) = if code < 0xa0 { (SYMBOL[0], 0x20) } else { (SYMBOL[1], 0xa0) };
            table.chars().nth((code - first) as usize).unwrap_or('•')
        }
        _ if !font.starts_with("wingdings") && !font.starts_with("webdings") => return None,
        0x20 => ' ',
        _ if font.starts_with("wingdings2") => match code {
            0x4f => '✗',
            0x50 => '✓',
            0x51..=0x54 => '☒',
            0x2a | 0xa3 => '☐',
            _ => '•',
        },
        _ if font.starts_with("wingdings3") || font.starts_with("webdings") => '•',
        0x6f..=0x72 | 0xa8 => '☐',
        0x78 | 0xfd | 0xfe => '☒',
        0xfb => '✗',
        0xfc => '✓',
        0xe0 | 0xe8 => '→',
        _ => '•',
    })
}
