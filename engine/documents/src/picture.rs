//! Scans and photos: as files, and inside other documents.

use std::io::Cursor;

use base64::Engine;
use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, Rgb, RgbImage, imageops};

use crate::convert::Context;
use crate::flow::Flow;
use crate::layout;
use crate::unpacking::damaged;
use crate::{FileKind, panics};

/// Above a phone's 200 million, and a page of A3 at 600 dpi.
pub const MAX_PIXELS: u64 = 210_000_000;
/// A picture in a document whose longer or shorter side has fewer pixels is an icon or a rule.
const LEAST_SIDES: [u32; 2] = [160, 24];
/// One with fewer pixels, or that is this many times as wide as high, is a logo, a banner or a signature. It is read,
/// but is no cause for doubt.
const DECORATION: (u64, u32) = (200_000, 3);
/// The same for a picture in a format that is not read, by its bytes.
const DECORATION_BYTES: usize = 16 << 10;
const PREVIEW_QUALITY: u8 = 55;

/// A file that is a picture.
pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    let flow = read_pages(bytes, context, true)?;
    if flow.is_empty() {
        Err("is a picture in which OCR finds no text; scan it again, sharper".into())
    } else {
        Ok(flow)
    }
}

/// A picture inside a document.
pub fn read_embedded(bytes: &[u8], context: &mut Context) -> Flow {
    let is_decoration = match decoder(bytes).map(|it| it.dimensions()) {
        Ok((width, height)) if width.max(height) < LEAST_SIDES[0] || width.min(height) < LEAST_SIDES[1] => {
            return Flow::default();
        }
        Ok((width, height)) => u64::from(width) * u64::from(height) < DECORATION.0 || width / DECORATION.1 >= height,
        Err(_) => bytes.len() < DECORATION_BYTES,
    };
    read_pages(bytes, context, false).unwrap_or_else(|fault| {
        if !is_decoration {
            context.warn(format!("a picture {fault}"));
        }
        Flow::default()
    })
}

/// Where it `is_all` of a document, much that is illegible in it is a warning.
fn read_pages(bytes: &[u8], context: &mut Context, is_all: bool) -> Result<Flow, String> {
    let (starts, mut flow, mut copy) = (later_pages(bytes)?, Flow::default(), Vec::new());
    context.check_pages(starts.len() + 1)?;
    for start in [None].into_iter().chain(starts.into_iter().map(Some)) {
        // The decoder reads a TIFF's first page, so the header is made to name another.
        if let Some(start) = start {
            copy.extend(bytes.iter().skip(copy.len()));
            copy[4..8].copy_from_slice(&start);
        }
        let mut decoder = decoder(if start.is_some() { &copy } else { bytes })?;
        let (orientation, width, height) = upright(&mut decoder)?;
        let (page, mut decoder) = (context.add_page(width, height), Some(decoder));
        let mut decode = || decoder.take().map_or(Err(String::new()), |it| decode(it, orientation));
        if context.draws(page, |_| decode().ok()) {
            continue;
        }
        let phrases = context.scan(page, || decode().map_err(|fault| format!("it {fault}")), &|_| false);
        let phrases = phrases.map_err(|cause| format!("was not read, as {cause}"))?;
        if is_all && layout::is_illegible(&phrases) {
            context.warn(format!("much of page {page} is illegible; scan it again, sharper"));
        }
        flow.paragraph();
        layout::write(phrases, page, [width as f32, height as f32], &mut context.pages[page - 1], &mut flow);
    }
    Ok(flow)
}

/// The width and the height of the upright image, which must have one page.
pub fn size(bytes: &[u8]) -> Result<[usize; 2], String> {
    match FileKind::by_start(bytes) {
        Some(FileKind::Foreign(kind)) => return Err(kind.fault().into()),
        Some(FileKind::Pdf) => return Err("is a PDF; give it as a source, or save its pages as PNG".into()),
        _ => {}
    }
    if !later_pages(bytes)?.is_empty() {
        return Err("has several pages; give it as a source, or save each page by itself".into());
    }
    upright(&mut decoder(bytes)?).map(|(_, width, height)| [width as usize, height as usize])
}

/// Its red, green and blue, row by row.
pub fn pixels(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let decoded = panics::caught(|| {
        let mut decoder = decoder(bytes)?;
        let (orientation, ..) = upright(&mut decoder)?;
        decode(decoder, orientation).map(RgbImage::into_raw)
    });
    decoded.unwrap_or_else(|_| Err(damaged("its reader gave up")))
}

/// What turns an image upright, and its width and height after that.
fn upright(decoder: &mut impl ImageDecoder) -> Result<(Orientation, u32, u32), String> {
    let (orientation, (width, height)) =
        (decoder.orientation().unwrap_or(Orientation::NoTransforms), decoder.dimensions());
    check_pixels(width, height)?;
    Ok(if (5..=8).contains(&orientation.to_exif()) {
        (orientation, height, width)
    } else {
        (orientation, width, height)
    })
}

pub fn check_pixels(width: u32, height: u32) -> Result<(), String> {
    match u64::from(width) * u64::from(height) {
        1..=MAX_PIXELS => Ok(()),
        _ => Err(format!(
            "has {width} by {height} pixels, and the limit is {} million; shrink it",
            MAX_PIXELS / 1_000_000
        )),
    }
}

/// Where the pages of a TIFF but its first begin, as its header would say it.
fn later_pages(bytes: &[u8]) -> Result<Vec<[u8; 4]>, String> {
    let mut starts = Vec::new();
    if image::guess_format(bytes).ok() == Some(ImageFormat::Tiff) {
        let mut tiff = tiff::decoder::Decoder::new(Cursor::new(bytes)).map_err(damaged)?;
        while tiff.more_images() {
            tiff.next_image().map_err(damaged)?;
            let is_thumbnail = tiff.get_tag_u32(tiff::tags::Tag::NewSubfileType).is_ok_and(|kind| kind & 1 == 1);
            let start = tiff.ifd_pointer().map(|it| it.0 as u32).filter(|_| !is_thumbnail);
            starts.extend(start.map(|it| if bytes[0] == b'I' { it.to_le_bytes() } else { it.to_be_bytes() }));
        }
    }
    Ok(starts)
}

fn decoder(bytes: &[u8]) -> Result<impl ImageDecoder, String> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format().map_err(damaged)?;
    reader.limits(Limits::no_limits());
    reader.into_decoder().map_err(unreadable)
}

fn unreadable(error: ImageError) -> String {
    match error {
        ImageError::Unsupported(_) => "is damaged, or in a form that is not read; save it as PNG or JPEG".into(),
        error => damaged(error),
    }
}

/// Upright, and on white where it is transparent.
fn decode(decoder: impl ImageDecoder, orientation: Orientation) -> Result<RgbImage, String> {
    let mut image = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    image.apply_orientation(orientation);
    if !image.color().has_alpha() {
        return Ok(image.into_rgb8());
    }
    let image = image.into_rgba8();
    Ok(RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|it| (255 - (255 - it) * alpha / 255) as u8))
    }))
}

/// A JPEG of at most `pixels`, in base64.
pub fn preview(mut image: RgbImage, pixels: u32, turns: u8) -> Option<String> {
    let scale = (pixels as f32 / (image.width() as f32 * image.height() as f32)).sqrt();
    if scale < 1.0 {
        let [width, height] = [image.width(), image.height()].map(|side| ((side as f32 * scale) as u32).max(1));
        image = imageops::thumbnail(&image, width, height);
    }
    let (image, mut jpeg) = ((0..turns).fold(image, |image, _| imageops::rotate90(&image)), Vec::new());
    JpegEncoder::new_with_quality(&mut jpeg, PREVIEW_QUALITY).encode_image(&image).ok()?;
    Some(base64::engine::general_purpose::STANDARD.encode(jpeg))
}
