//! What a page's form fields and annotations say beyond the glyphs that they draw.

use hayro::hayro_interpret::{RectExt, TransformExt};
use hayro::hayro_syntax::object::{Array, Dict, Name, Object, Rect as PdfRect};
use hayro::hayro_syntax::page::Page;
use hayro::kurbo::{Point, Rect, Vec2};

use super::canvas::{Glyph, Ink, Joint, Marks};
use super::letters::{self, Letters};

/// Of an annotation's flags: Hidden and NoView.
const UNSEEN: u32 = 1 << 1 | 1 << 5;
/// Of a field's flags.
const PASSWORD: u32 = 1 << 13;
const PUSH_BUTTON: u32 = 1 << 16;
const COMB: u32 = 1 << 24;
/// The size of text that has no appearance, in points.
const SIZE: f64 = 10.0;

pub fn apply(page: &Page, marks: &mut Marks) {
    let transform = page.initial_transform(true).to_kurbo();
    for annotation in page.raw().get::<Array>("Annots").iter().flat_map(Array::filter_iter::<Dict>) {
        let (Some(kind), Some(area)) = (annotation.get::<Name>("Subtype"), annotation.get::<PdfRect>("Rect")) else {
            continue;
        };
        let area = transform.transform_rect_bbox(area.to_kurbo());
        match kind.as_str() {
            _ if annotation.get::<u32>("F").unwrap_or(0) & UNSEEN != 0 => {}
            "Widget" => field(&annotation, area, marks),
            "FreeText" => supply(marks, area, &annotation.get("Contents").map(|it| value(it)).unwrap_or_default()),
            "StrikeOut" => {
                let corners: Vec<f64> =
                    annotation.get::<Array>("QuadPoints").iter().flat_map(Array::filter_iter).collect();
                for quad in corners.chunks_exact(8) {
                    let mut points = quad.chunks(2).map(|it| transform * Point::new(it[0], it[1]));
                    let first = points.next().map_or(area, |it| Rect::from_points(it, it));
                    erase(marks, points.fold(first, |all, it| all.union_pt(it)), |it| !it.is_annotation);
                }
            }
            _ => {}
        }
    }
}

/// A field's own entry, or else the nearest of its parents'.
fn inherited<'a>(field: &Dict<'a>, key: &str) -> Option<Object<'a>> {
    std::iter::successors(Some(field.clone()), |it| it.get("Parent")).take(32).find_map(|it| it.get(key))
}

fn value(object: Object) -> String {
    match object {
        Object::String(text) => letters::text(text.as_bytes()),
        Object::Name(name) => name.as_str().into(),
        Object::Stream(stream) => stream.decoded_data().map(|it| letters::text(&it)).unwrap_or_default(),
        Object::Array(all) => all
            .filter_iter::<Object>()
            .filter(|it| !matches!(it, Object::Array(_)))
            .map(value)
            .collect::<Vec<_>>()
            .join(", "),
        _ => String::new(),
    }
}

fn field(widget: &Dict, area: Rect, marks: &mut Marks) {
    let [kind, text] = ["FT", "V"].map(|key| inherited(widget, key).map(value).unwrap_or_default());
    let flags = inherited(widget, "Ff").and_then(Object::into_i32).unwrap_or(0) as u32;
    match kind.as_str() {
        "Btn" if flags & PUSH_BUTTON == 0 => {
            let state = widget.get("AS").map_or(text, value);
            erase(marks, area, |it| it.is_annotation || matches!(it.letters, Letters::One('☐' | '□' | '❑' | '○')));
            supply(marks, area, if matches!(state.as_str(), "" | "Off") { "☐" } else { "☒" });
        }
        "Tx" if flags & PASSWORD == 0 => {
            // Its characters stand apart, each in a box.
            if flags & COMB != 0 && !text.is_empty() {
                erase(marks, area, |it| it.is_annotation);
            }
            supply(marks, area, &text);
        }
        "Ch" => {
            let options = inherited(widget, "Opt").and_then(Object::into_array);
            let mut pairs = options
                .iter()
                .flat_map(Array::filter_iter::<Array>)
                .map(|it| Vec::from_iter(it.filter_iter().map(value)));
            let label = pairs.find(|pair| pair.first() == Some(&text)).and_then(|mut pair| pair.pop());
            // A list box draws all of its options.
            if !text.is_empty() {
                erase(marks, area, |it| it.is_annotation);
            }
            supply(marks, area, &label.unwrap_or(text));
        }
        _ => {}
    }
}

fn erase(marks: &mut Marks, area: Rect, test: impl Fn(&Glyph) -> bool) {
    marks
        .glyphs
        .iter_mut()
        .filter(|it| test(it) && area.contains(it.centre()))
        .for_each(|it| it.letters = Letters::One(' '));
}

/// Writes `text` in `area`, unless an annotation has written there.
fn supply(marks: &mut Marks, area: Rect, text: &str) {
    let is_drawn = |it: &Glyph| {
        it.is_annotation && it.letters != Letters::One(' ') && area.inflate(0.0, 2.0).contains(it.centre())
    };
    let lines: Vec<_> = text.split(['\r', '\n']).map(str::trim).filter(|it| !it.is_empty()).collect();
    if lines.is_empty() || marks.glyphs.iter().any(is_drawn) {
        return;
    }
    let pitch = (area.height() / lines.len() as f64).clamp(1.0, 2.4 * SIZE);
    let size = SIZE.min(pitch);
    for (index, line) in lines.into_iter().enumerate() {
        marks.glyphs.push(Glyph {
            letters: Letters::of(line),
            origin: Point::new(area.x0 + 1.0, area.y0 + (index as f64 + 0.5) * pitch + 0.3 * size),
            along: Vec2::new(1.0, 0.0),
            advance: (0.55 * size * line.chars().count() as f64).min(area.width() - 2.0).max(1.0),
            size,
            ink: Ink::Seen,
            is_annotation: true,
            is_clipped: false,
            joint: Joint::Cell,
        });
    }
}
