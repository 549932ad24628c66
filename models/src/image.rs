//! An image as a caller hands it over.

use std::io::Read;
use std::{fmt, fs::File, path::Path, sync::Arc};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use sha2::{Digest, Sha256};

/// The largest file.
const MAX_BYTES: u64 = 64 << 20;

/// The file of an image for a model to see: JPEG, PNG, WebP, GIF, BMP or TIFF. Clones share its bytes.
///
/// It is decoded when a request first shows it.
#[derive(Clone)]
pub struct Image {
    bytes: Arc<[u8]>,
    digest: [u8; 32],
}

/// Why there is no [`Image`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ImageError(String);

impl Image {
    /// Takes the contents of a file, of up to 64 MiB.
    pub fn new(bytes: impl Into<Arc<[u8]>>) -> Result<Self, ImageError> {
        let bytes = bytes.into();
        match bytes.len() as u64 {
            0 => Err(ImageError("the image is empty".into())),
            1..=MAX_BYTES => Ok(Self { digest: Sha256::digest(&bytes).into(), bytes }),
            _ => Err(ImageError(format!("the image is larger than {} MiB; shrink it", MAX_BYTES >> 20))),
        }
    }

    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ImageError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let failed = |why: &dyn fmt::Display| ImageError(format!("cannot read {path:?}: {why}"));
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(|it| failed(&it))?;
        Self::new(bytes).map_err(|it| failed(&it))
    }

    /// Takes base64, or a `data:` URL that has it. An address is never fetched, and a path never read.
    pub fn from_base64(text: &str) -> Result<Self, ImageError> {
        let url = text.split_once(";base64,").filter(|(start, _)| start.trim_start().starts_with("data:"));
        let digits = url.map_or(text, |(_, data)| data).trim_end().trim_end_matches('=');
        let digits: Vec<u8> = digits.bytes().filter(|it| !it.is_ascii_whitespace()).collect();
        let wrong = |_| ImageError("an image must be sent as base64 or a data: URL; no address or path is read".into());
        Self::new(STANDARD_NO_PAD.decode(digits).map_err(wrong)?)
    }

    /// The contents of its file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Their SHA-256.
    pub fn digest(&self) -> [u8; 32] {
        self.digest
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an image of {} bytes", self.bytes.len())
    }
}
