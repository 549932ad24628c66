//! One page of a PDF, as a document of its own.
//!
//! The layout analysis asks its document for the list of pages once for each page, and the parser walks the whole tree
//! of pages each time.

use std::collections::BTreeMap;

use unpdf::Result;
use unpdf::parser::LinkAnnotations;
use unpdf::parser::backend::{
    BackendFontInfo, ContentOp, DecodedRun, DecodedText, GlyphAdvance, PageBox, PageContent, PageId, PaintedXObject,
    PdfBackend, PdfMetadataRaw, RawBackend, RawOutlineItem, RawXObject, ResourceScope,
};

pub struct OnePage<'a> {
    pub whole: &'a RawBackend,
    pub number: u32,
    pub id: PageId,
}

macro_rules! of_whole {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> $result { self.whole.$name($($argument),*) })*
    };
}

/// The methods that are left at their defaults serve only to draw a page, or describe the whole file.
impl PdfBackend for OnePage<'_> {
    fn pages(&self) -> BTreeMap<u32, PageId> {
        BTreeMap::from([(self.number, self.id)])
    }

    of_whole! {
        page_fonts(scope: ResourceScope) -> Result<Vec<BackendFontInfo>>;
        page_content(page: PageId) -> Result<Vec<u8>>;
        page_content_with_losses(page: PageId) -> Result<PageContent>;
        decode_content(data: &[u8]) -> Result<Vec<ContentOp>>;
        decode_text(scope: ResourceScope, font: &[u8], bytes: &[u8]) -> DecodedText;
        decode_run(scope: ResourceScope, font: &[u8], bytes: &[u8]) -> DecodedRun;
        glyph_advances(scope: ResourceScope, font: &[u8], bytes: &[u8]) -> Option<Vec<GlyphAdvance>>;
        is_vertical_font(scope: ResourceScope, font: &[u8]) -> bool;
        metadata() -> PdfMetadataRaw;
        page_box(page: PageId) -> PageBox;
        crop_box(page: PageId) -> PageBox;
        page_rotation(page: PageId) -> u16;
        struck_out_areas(page: PageId) -> Vec<PageBox>;
        link_annotations(page: PageId) -> LinkAnnotations;
        outline() -> Result<Vec<RawOutlineItem>>;
        page_xobjects(page: PageId) -> Result<Vec<RawXObject>>;
        xobject(scope: ResourceScope, name: &[u8]) -> Option<PaintedXObject>;
    }
}
