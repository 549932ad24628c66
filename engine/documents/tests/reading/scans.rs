//! Scans and photos. The models are in the folder that `QWEN_RUN_OCR` names.

use std::io::Cursor;
use std::path::Path;

use image::codecs::jpeg::JpegEncoder;
use image::{ImageEncoder, ImageFormat, RgbImage, imageops};
use qwen_run_documents::{Ocr, Reader};

use crate::files::{self, pdf};
use crate::{SAMPLES, assert_refused, read, read_with};

fn photo() -> RgbImage {
    image::open(Path::new(SAMPLES).join("photo.jpg")).unwrap().into_rgb8()
}

/// The photo's total, and the two lines below it.
fn total() -> RgbImage {
    imageops::crop_imm(&photo(), 120, 520, 530, 190).to_image()
}

fn encoded(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// A page that is the picture, and then `content`.
fn scanned(image: &RgbImage, content: &str) -> Vec<u8> {
    let head = format!("q 600 0 0 500 0 300 cm BI /W {} /H {} /BPC 8 /CS /RGB ID ", image.width(), image.height());
    pdf(1, &[head.as_bytes(), image.as_raw(), b" EI Q ", content.as_bytes()].concat())
}

fn has_total(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("合計") && line.ends_with("4,510"))
}

#[test]
fn a_tilted_photo_keeps_each_price_in_its_row() {
    let Some(_) = files::ocr_models() else { return };
    let document = Reader::default().read(Path::new(SAMPLES).join("photo.jpg")).unwrap();
    let text = document.text.replace('￥', "¥");
    assert!(
        text.starts_with("みどり文具店\n") && text.contains("3冊\t¥990\n万年筆\t¥3,300\n封筒\t¥220\n合計\t¥4,510\n"),
        "{text}"
    );
    assert!(text.contains("お預り\t¥5,000") && document.warnings.is_empty(), "{document:?}");
    let start = text[..text.find("4,510").unwrap()].chars().count();
    let place = document.place(start, start + 5).unwrap();
    let [left, top, right, bottom] = place.boxes[0];
    assert!((left..right).contains(&0.76) && (top..bottom).contains(&0.62) && bottom - top < 0.07, "{place:?}");
    assert!(place.confidence > 0.8 && document.pages[0].scanned);
}

#[test]
fn a_picture_is_read_whichever_way_up() {
    let Some(_) = files::ocr_models() else { return };
    let mut with_orientation = Vec::new();
    let mut encoder = JpegEncoder::new(&mut with_orientation);
    encoder.set_exif_metadata(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into()).unwrap();
    encoder.encode_image(&imageops::rotate270(&total())).unwrap();
    for (extension, bytes, turns) in [
        (".jpg", with_orientation, 0),
        (".webp", encoded(&imageops::rotate180(&total()), ImageFormat::WebP), 2),
        (".txt", encoded(&imageops::rotate90(&total()), ImageFormat::Png), 3),
    ] {
        let document = read_with(&Reader::default(), extension, bytes).unwrap();
        assert!(has_total(&document.text) && document.pages[0].turns == turns, "{extension}: {document:?}");
    }
}

#[test]
fn every_page_of_a_tiff_is_read() {
    let Some(_) = files::ocr_models() else { return };
    let mut file = Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new(&mut file).unwrap();
    for page in [imageops::crop_imm(&photo(), 180, 90, 340, 90).to_image(), total()] {
        encoder.write_image::<tiff::encoder::colortype::RGB8>(page.width(), page.height(), &page).unwrap();
    }
    let document = read_with(&Reader::default(), ".tif", file.into_inner()).unwrap();
    assert!(
        document.text.starts_with("みどり") && has_total(&document.text) && document.pages.len() == 2,
        "{document:?}"
    );
}

#[test]
fn a_scanned_page_is_read_despite_its_stamp_or_else_is_a_doubt() {
    let file = scanned(&total(), "BT /F 8 Tf 20 20 Td (Made by a scanner) Tj ET");
    assert!(read(".pdf", &file).unwrap().warnings[0].contains("on page 1, a scan or a picture was not read"));
    let Some(_) = files::ocr_models() else { return };
    let document = read_with(&Reader::default(), ".pdf", file).unwrap();
    assert!(has_total(&document.text) && document.text.matches("Made by a scanner").count() == 1, "{document:?}");
}

#[test]
fn ocr_can_replace_a_text_layer() {
    let Some(_) = files::ocr_models() else { return };
    let file = pdf(1, b"BT /F 24 Tf 50 700 Td (Due 77) Tj ET");
    for (ocr, is_scanned) in [(Ocr::Auto, false), (Ocr::On, true)] {
        let document = read_with(&Reader::default().ocr(ocr), ".pdf", &file).unwrap();
        assert_eq!((&*document.text, document.pages[0].scanned), ("Due 77", is_scanned));
    }
}

#[test]
fn a_picture_of_too_many_pixels_is_refused_unread() {
    let mut file = encoded(&RgbImage::new(8, 8), ImageFormat::Jpeg);
    let frame = file.windows(2).position(|it| it == [0xff, 0xc0]).unwrap();
    file[frame + 5..frame + 9].copy_from_slice(&[0x3e, 0x80, 0x3e, 0x80]);
    assert_refused(".jpg", file, "has 16000 by 16000 pixels, and the limit is 210 million");
}

#[test]
fn a_folder_without_models_is_refused() {
    let error =
        read_with(&Reader::default().ocr_model(Some(SAMPLES.into())), ".png", encoded(&total(), ImageFormat::Png));
    assert!(error.unwrap_err().to_string().contains("has 0 OCR detectors"));
}
