//! Which letters a PDF's glyphs and strings stand for.

use std::cell::{Cell, OnceCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use hayro::hayro_interpret::font::Glyph;
use hayro::hayro_interpret::hayro_cmap::BfString;
use hayro::hayro_syntax::Pdf;
use hayro::hayro_syntax::object::Name;
use icu_normalizer::ComposingNormalizerBorrowed;

use crate::layout::Phrase;
use crate::symbols;

/// Stands for a glyph that cannot be decoded.
pub const LOST: char = '\u{fffd}';

/// Radicals that fonts draw with the glyph of a common character, and that NFKC leaves alone.
const RADICALS: [&str; 2] = [
    "⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻫⻬⻭⻮⻯⻰⻲",
    "民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄斉齐歯齿竜龙亀",
];
/// PDFDocEncoding from 0x80 to 0xA0, where it is not Latin-1.
const DOC_ENCODING: &str = "•†‡…—–ƒ⁄‹›−‰„“”‘’‚™ﬁﬂŁŒŠŸŽıłœšž\u{fffd}€";

#[derive(Clone, Debug, PartialEq)]
pub enum Letters {
    One(char),
    Many(Box<str>),
}

impl Letters {
    /// A PDF often names a glyph by a ligature, by the radical that shares it (`⽥` for `田`), or by a vertical form.
    pub fn of(text: &str) -> Self {
        let mut plain = String::new();
        for letter in text.chars() {
            let twin = || RADICALS[0].chars().zip(RADICALS[1].chars()).find(|(radical, _)| *radical == letter);
            match letter {
                '\u{2e80}'..='\u{2fdf}'
                | '\u{fb00}'..='\u{fdff}'
                | '\u{fe10}'..='\u{fe48}'
                | '\u{fe70}'..='\u{fefc}' => {
                    let letter = [twin().map_or(letter, |it| it.1)];
                    plain.extend(ComposingNormalizerBorrowed::new_nfkc().normalize_iter(letter.into_iter()));
                }
                // It is drawn, so it is a hyphen.
                '\u{ad}' => plain.push('-'),
                '\u{200b}' | '\u{feff}' | '\u{fe00}'..='\u{fe0f}' => {}
                _ if letter.is_whitespace() => plain.push(' '),
                _ if letter.is_control() || is_private(letter) || ('\u{fffd}'..='\u{ffff}').contains(&letter) => {
                    plain.push(LOST)
                }
                _ => plain.push(letter),
            }
        }
        let mut letters = plain.chars();
        match (letters.next(), letters.next()) {
            (Some(only), None) => Self::One(only),
            _ => Self::Many(plain.into()),
        }
    }
}

fn is_private(letter: char) -> bool {
    matches!(letter, '\u{e000}'..='\u{f8ff}' | '\u{f0000}'..)
}

/// A text string, such as a field's value.
pub fn text(bytes: &[u8]) -> String {
    let letter =
        |&byte: &u8| byte.checked_sub(0x80).and_then(|at| DOC_ENCODING.chars().nth(at.into())).unwrap_or(byte.into());
    match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, _)) => encoding.decode(bytes).0.into(),
        None => bytes.iter().map(letter).collect(),
    }
}

#[derive(Default)]
pub struct Font {
    name: String,
    is_symbolic: bool,
    /// Whether its codes are Unicode itself.
    is_identity: bool,
    /// What its last string has shown of it.
    pub is_stretched: Cell<bool>,
}

impl Font {
    pub fn letters(&self, glyph: &Glyph) -> Letters {
        let (unicode, code) = (glyph.as_unicode(), glyph.char_code());
        let symbol = match unicode {
            Some(BfString::Char(letter)) if is_private(letter) => symbols::character(&self.name, letter.into()),
            Some(BfString::Char(letter @ ..='ÿ')) if self.is_symbolic => symbols::character(&self.name, letter.into()),
            None if self.is_identity => char::from_u32(code),
            _ => None,
        };
        match symbol.map(BfString::Char).or(unicode) {
            Some(BfString::Char(letter @ ' '..='~')) => Letters::One(letter),
            Some(BfString::Char(letter)) => Letters::of(letter.encode_utf8(&mut [0; 4])),
            Some(BfString::String(text)) => Letters::of(&text),
            None => Letters::One(LOST),
        }
        .unless_blank(glyph)
    }
}

impl Letters {
    fn unless_blank(self, glyph: &Glyph) -> Self {
        match glyph {
            Glyph::Outline(glyph)
                if self == Self::One(LOST) && glyph.char_code() < 0x21 && glyph.outline().is_empty() =>
            {
                Self::One(' ')
            }
            _ => self,
        }
    }
}

/// The fonts of a file, by their programs.
pub struct Fonts<'a> {
    pdf: &'a Pdf,
    known: HashMap<u128, Rc<Font>>,
    /// The names of those whose `ToUnicode` is `Identity`, which the interpreter does not take.
    identities: OnceCell<HashSet<String>>,
}

impl<'a> Fonts<'a> {
    pub fn new(pdf: &'a Pdf) -> Self {
        Self { pdf, known: HashMap::new(), identities: OnceCell::new() }
    }

    pub fn of(&mut self, glyph: &Glyph) -> Rc<Font> {
        let Glyph::Outline(outline) = glyph else { return Rc::default() };
        let Self { pdf, known, identities } = self;
        let describe = || {
            let name = outline.font_data().and_then(|it| it.postscript_name).unwrap_or_default();
            let is_identity =
                glyph.as_unicode().is_none() && identities.get_or_init(|| identity_fonts(pdf)).contains(&name);
            Rc::new(Font {
                is_symbolic: name.to_lowercase().starts_with("wingdings"),
                is_identity,
                name,
                ..Font::default()
            })
        };
        known.entry(outline.identifier().font_key()).or_insert_with(describe).clone()
    }
}

fn identity_fonts(pdf: &Pdf) -> HashSet<String> {
    let fonts = pdf.objects().into_iter().filter_map(|it| it.into_dict());
    let fonts = fonts.filter(|it| it.get::<Name>("ToUnicode").is_some_and(|it| it.as_str().starts_with("Identity")));
    fonts.filter_map(|it| Some(it.get::<Name>("BaseFont")?.as_str().rsplit('+').next()?.to_owned())).collect()
}

/// Whether a page's text is mostly marks that no writing has so many of, as when a font names its glyphs wrongly.
pub fn is_garbled(phrases: &[Phrase]) -> bool {
    let letters = || phrases.iter().flat_map(|it| &it.letters).map(|it| it.value);
    let is_odd = |it: &char| "!\"#&'*;<>?@\\^`{}~".contains(*it) || ('\u{a1}'..='\u{bf}').contains(it) || *it == LOST;
    let odd: Vec<_> = letters().filter(is_odd).collect();
    let kinds = odd.iter().collect::<HashSet<_>>().len();
    odd.len() >= 20 && kinds >= 5 && 2 * odd.len() > letters().filter(|it| it.is_alphanumeric()).count()
}

#[cfg(test)]
mod tests {
    use super::Letters;

    #[test]
    fn radicals_and_ligatures_become_their_letters() {
        assert_eq!(
            Letters::of("\u{2f65}\u{2ed1}\u{2ec4}\u{2eeb}\u{2ef2} o\u{fb03}ce ①"),
            Letters::Many("田長西斉亀 office ①".into())
        );
    }
}
