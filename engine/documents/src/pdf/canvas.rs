//! Notes what a page draws: its glyphs, and the shapes and pictures that decide which of them are seen.

use hayro::hayro_interpret::font::{Glyph as FontGlyph, GlyphRun, PositionedGlyph};
use hayro::hayro_interpret::hayro_cmap::WritingMode;
use hayro::hayro_interpret::{
    BlendMode, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, Paint, SoftMask,
};
use hayro::hayro_syntax::object::{Dict, String as PdfString};
use hayro::kurbo::{BezPath, PathEl, PathSeg, Point, Rect, Shape, Vec2};

use super::letters::{self, Fonts, LOST, Letters};
use crate::picture::MAX_PIXELS;

/// The units of a glyph in an em.
const EM: f64 = 1000.0;
/// No thicker line strikes text out, in points.
const LINE_WIDTH: f64 = 2.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Ink {
    Seen,
    White,
    /// As in the text layer of a scan.
    Invisible,
}

/// How a glyph follows the one that was drawn before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Joint {
    /// In the same string, or as one of glyphs that are placed one by one.
    Close,
    /// It begins a string after another.
    String,
    /// It also has another clip, as the cells of a table do.
    Cell,
}

#[derive(Clone)]
pub struct Glyph {
    pub letters: Letters,
    /// The start of its baseline. In vertical writing that is its left side.
    pub origin: Point,
    /// A unit vector.
    pub along: Vec2,
    pub advance: f64,
    pub size: f64,
    pub ink: Ink,
    pub is_annotation: bool,
    pub is_clipped: bool,
    pub joint: Joint,
}

impl Glyph {
    pub fn up(&self) -> Vec2 {
        Vec2::new(self.along.y, -self.along.x)
    }

    pub fn centre(&self) -> Point {
        self.origin + self.along * self.advance / 2.0 + self.up() * 0.3 * self.size
    }
}

/// A filled shape or a picture.
pub struct Patch {
    pub area: Rect,
    /// How many glyphs were drawn before it.
    pub after: usize,
    /// Whether it hides all that is under its area.
    pub covers: bool,
    pub is_white: bool,
}

#[derive(Default)]
pub struct Marks {
    pub glyphs: Vec<Glyph>,
    pub patches: Vec<Patch>,
    /// Thin and level.
    pub rules: Vec<Rect>,
    pub pictures: Vec<Rect>,
    /// The curved shapes that are as small as words.
    pub curves: usize,
    pub has_huge_picture: bool,
}

pub struct Canvas<'f, 'a> {
    marks: Marks,
    fonts: &'f mut Fonts<'a>,
    /// The bounds of each clip and those around it, and whether all are rectangles.
    clips: Vec<(Rect, bool)>,
    /// For each open group, whether what is under it shows through.
    groups: Vec<bool>,
    /// For each open piece of marked content that says what its text is: that, and its first glyph.
    marked: Vec<Option<(String, usize)>>,
    is_annotation: bool,
    /// The clip and the length of the last string.
    last_run: (Rect, usize),
}

impl<'f, 'a> Canvas<'f, 'a> {
    pub fn new(page: Rect, fonts: &'f mut Fonts<'a>) -> Self {
        let (marks, groups, marked) = Default::default();
        Self { marks, fonts, clips: vec![(page, true)], groups, marked, is_annotation: false, last_run: (page, 0) }
    }

    /// Comes before the page's contents, and before its annotations.
    pub fn begin(&mut self, is_annotation: bool) {
        self.clips.truncate(1);
        (self.groups, self.marked, self.is_annotation) = (Vec::new(), Vec::new(), is_annotation);
    }

    pub fn finish(self) -> Marks {
        self.marks
    }

    fn clip(&self) -> (Rect, bool) {
        self.clips[self.clips.len() - 1]
    }
}

/// Red, green, blue and alpha. A pattern counts as a translucent grey.
fn colour(paint: &Paint) -> [u8; 4] {
    match paint {
        Paint::Color(colour) => colour.to_rgba().to_rgba8(),
        Paint::Pattern(_) => [128; 4],
    }
}

fn is_white([red, green, blue, _]: [u8; 4]) -> bool {
    red.min(green).min(blue) >= 250
}

/// In ems.
fn width(glyph: &FontGlyph) -> f64 {
    let width = match glyph {
        FontGlyph::Outline(glyph) => glyph.advance_width(),
        FontGlyph::Type3(glyph) => glyph.advance_width(),
    };
    f64::from(width.unwrap_or(500.0)) / EM
}

/// Whether the glyphs are stretched to their widths, as the interpreter does with a stand-in font, and not the string as a
/// whole. The steps between them show that, if it makes a difference.
fn is_stretched(run: &GlyphRun) -> Option<bool> {
    let vote = |pair: &[PositionedGlyph]| {
        let ([a, b, c, d, ..], step) =
            (pair[0].transform().as_coeffs(), pair[1].transform().translation() - pair[0].transform().translation());
        let miss = |em: Vec2| (step.hypot2().sqrt() - width(&pair[0]) * em.length() * EM).abs();
        let lead = miss(Vec2::new(a, b)) - miss(Vec2::new(c, d));
        i32::from(lead > 1e-3) - i32::from(lead < -1e-3)
    };
    Some(run.glyphs().windows(2).take(16).map(vote).sum::<i32>()).filter(|&votes| votes != 0).map(|votes| votes > 0)
}

fn is_rectangle(path: &BezPath) -> bool {
    path.elements().len() <= 6 && path.area().abs() > 0.99 * path.control_box().area()
}

impl<'a> Device<'a> for Canvas<'_, 'a> {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, mode: &DrawMode) {
        let ink = match (mode, colour(&props.paint)) {
            (DrawMode::Invisible, _) | (_, [.., 0]) => Ink::Invisible,
            (_, colour) if is_white(colour) && props.blend_mode == BlendMode::Normal => Ink::White,
            _ => Ink::Seen,
        };
        // A field scrolls, so its value counts whole.
        let clip = if self.is_annotation { self.clips[0].0 } else { self.clip().0 };
        let Some(font) = run.glyphs().first().map(|first| self.fonts.of(first)) else { return };
        let (last_clip, last_len) = std::mem::replace(&mut self.last_run, (clip, run.glyphs().len()));
        let mut joint = match last_len.min(run.glyphs().len()) {
            ..2 => Joint::Close,
            _ if last_clip == clip => Joint::String,
            _ => Joint::Cell,
        };
        font.is_stretched.set(is_stretched(run).unwrap_or(font.is_stretched.get()));
        for placed in run.glyphs() {
            let [a, b, c, d, x, y] = (props.transform * placed.transform()).as_coeffs();
            let (right, up) = (Vec2::new(a, b) * EM, Vec2::new(c, d) * EM);
            let (length, letters) = (right.length(), font.letters(placed));
            let (mut origin, mut along) = (Point::new(x, y), right / length);
            let mut size = along.cross(up).abs();
            let mut advance = width(placed) * if font.is_stretched.get() { size } else { length };
            if matches!(**placed, FontGlyph::Type3(_)) && !(0.15..3.0).contains(&(advance / size)) && advance > 0.0 {
                // Such a font has an em of its own choosing.
                size = 2.0 * advance;
            }
            if run.writing_mode() == WritingMode::Vertical {
                (origin, along, advance) = (origin + up * 0.88 + right * 0.12, -up.normalize(), size);
            }
            let (is_annotation, joint) = (self.is_annotation, std::mem::replace(&mut joint, Joint::Close));
            let glyph = Glyph { letters, origin, along, advance, size, ink, is_annotation, is_clipped: false, joint };
            if size > 0.0 {
                self.marks
                    .glyphs
                    .push(Glyph { is_clipped: !clip.inflate(0.0, 0.3 * size).contains(glyph.centre()), ..glyph });
            }
        }
    }

    fn draw_path(&mut self, path: &BezPath, props: DrawProps<'a>, mode: &DrawMode) {
        let (area, (clip, is_exact)) = (props.transform.transform_rect_bbox(path.control_box()), self.clip());
        let (colour, after) = (colour(&props.paint), self.marks.glyphs.len());
        if !is_white(colour) && colour[3] > 0 && area.height() < LINE_WIDTH && area.width() > 2.0 * area.height() {
            self.marks.rules.push(area.intersect(clip.inflate(0.0, LINE_WIDTH)));
        } else if matches!(mode, DrawMode::Fill(_) | DrawMode::FillAndStroke(..)) && colour[3] > 0 {
            let is_plain =
                props.soft_mask.is_none() && props.blend_mode == BlendMode::Normal && !self.groups.contains(&true);
            let [a, b, c, d, ..] = props.transform.as_coeffs();
            let is_level = (b == 0.0 && c == 0.0) || (a == 0.0 && d == 0.0);
            let covers = colour[3] == 255 && is_plain && is_exact && is_level && is_rectangle(path);
            if area.width().min(area.height()) > LINE_WIDTH {
                self.marks.patches.push(Patch {
                    area: area.intersect(clip),
                    after,
                    covers,
                    is_white: is_white(colour),
                });
            }
            if area.height() < 40.0 && path.segments().filter(|it| !matches!(it, PathSeg::Line(_))).nth(4).is_some() {
                self.marks.curves += path.iter().filter(|it| matches!(it, PathEl::MoveTo(_))).count();
            }
        }
    }

    fn draw_image(&mut self, image: Image<'a, '_>, props: ImageDrawProps<'a>) {
        let area =
            props.transform.transform_rect_bbox(Rect::new(0.0, 0.0, image.width().into(), image.height().into()));
        let area = area.intersect(self.clip().0);
        self.marks.has_huge_picture |= u64::from(image.width()) * u64::from(image.height()) > MAX_PIXELS;
        self.marks.patches.push(Patch { area, after: self.marks.glyphs.len(), covers: false, is_white: false });
        // A few pixels that are stretched are a background.
        if image.width().max(image.height()) >= 64 && area.area() > 0.0 {
            self.marks.pictures.push(area);
        }
    }

    fn push_clip_path(&mut self, clip: &ClipPath) {
        let (outer, is_exact) = self.clip();
        self.clips.push((outer.intersect(clip.path.control_box()), is_exact && is_rectangle(&clip.path)));
    }

    fn pop_clip(&mut self) {
        self.clips.truncate((self.clips.len() - 1).max(1));
    }

    fn push_transparency_group(
        &mut self,
        opacity: f32,
        mask: Option<SoftMask<'a>>,
        blend: BlendMode,
        _: bool,
        _: bool,
    ) {
        self.groups.push(opacity < 1.0 || mask.is_some() || blend != BlendMode::Normal);
    }

    fn pop_transparency_group(&mut self) {
        self.groups.pop();
    }

    fn begin_marked_content(&mut self, _: &[u8], properties: Option<&Dict<'_>>) {
        let text = properties.and_then(|it| it.get::<PdfString>("ActualText")).map(|it| letters::text(it.as_bytes()));
        self.marked.push(text.map(|text| (text, self.marks.glyphs.len())));
    }

    /// The text that is given stands for a ligature, or for glyphs that cannot be decoded.
    fn end_marked_content(&mut self) {
        let Some((text, first)) = self.marked.pop().flatten().filter(|(text, _)| !text.is_empty()) else { return };
        let [glyph, rest @ ..] = &mut self.marks.glyphs[first..] else { return };
        let last = rest.last().unwrap_or(glyph).clone();
        let is_lost = |it: &Glyph| it.letters == Letters::One(LOST);
        if glyph.along.cross(last.origin - glyph.origin).abs() < 0.5 * glyph.size
            && (rest.len() < 3 || rest.iter().any(is_lost))
        {
            glyph.advance = glyph.advance.max(glyph.along.dot(last.origin - glyph.origin) + last.advance);
            glyph.letters = Letters::of(&text);
            rest.iter_mut().for_each(|it| it.letters = Letters::Many("".into()));
        }
    }
}
