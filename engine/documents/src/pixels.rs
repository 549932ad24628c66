//! The pixels of an image, for a model that sees. An error goes on from the image's name.

#[cfg(feature = "readers")]
pub use crate::picture::{pixels, size};

/// The width and the height of the upright image.
#[cfg(not(feature = "readers"))]
pub fn size(_: &[u8]) -> Result<[usize; 2], String> {
    Err("needs a build with the feature `documents`".into())
}

/// Its red, green and blue, row by row.
#[cfg(not(feature = "readers"))]
pub fn pixels(bytes: &[u8]) -> Result<Vec<u8>, String> {
    size(bytes).map(|_| Vec::new())
}
