//! Keeps callers apart. What a job leaves behind makes later ones faster, and so shows them what it was about.

use sha2::{Digest, Sha256};

/// Only jobs with the same salt share prefixes, and draft from each other's replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Salt([u8; 12]);

impl Salt {
    pub fn new(secret: Option<&str>) -> Self {
        secret.map(Sha256::digest).and_then(|digest| digest.first_chunk().copied()).map_or_else(Self::default, Self)
    }
}
