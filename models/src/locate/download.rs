//! One file into the cache: resumed, verified, and only then given its name.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::hub::{Entry, Hub, Listing, failed, refusal};
use crate::{Error, Result, error::one_line, files};

/// A download is given up after this many attempts in a row that bring it no further.
const IDLE_ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const BUFFER_BYTES: usize = 1 << 18;

/// How one request ended, short of an error that asking again cannot mend.
enum Attempt {
    Whole,
    Broken(String),
}

impl Hub<'_> {
    /// Puts an entry in its snapshot, unless it is there, and returns its path.
    pub fn download(&self, listing: &Listing, entry: &Entry) -> Result<PathBuf> {
        // The hub masks the hashes of a gated repository.
        let hash = entry.hash().ok_or_else(|| {
            failed(&listing.id, format!("the hub gives no hash for {}; if it is gated, set HF_TOKEN", entry.path))
        })?;
        let cache = &self.stores.hub_cache;
        let repo = cache.join(listing.folder_name());
        let (blob, link) =
            (repo.join("blobs").join(hash), repo.join("snapshots").join(&listing.commit).join(&entry.path));
        let job = format!("downloading {}", entry.path);
        let report = |done| self.fetch.report(&job, done, entry.size);

        let lock = cache.join(".locks").join(listing.folder_name()).join(format!("{hash}.lock"));
        let mut waited = false;
        let _lock = files::lock(&lock, || {
            waited = true;
            report(0);
        })?;
        let is_whole = |path: &Path| path.metadata().is_ok_and(|metadata| metadata.len() == entry.size);
        if !is_whole(&link) {
            if !is_whole(&blob) {
                self.fetch_blob(listing, entry, &blob, &report)?;
                if let Some(receipt) = self.stores.receipt(&blob) {
                    // Without its receipt, the file is only not removable by name.
                    let _ = files::create_parent(&receipt).map(|()| File::create(&receipt));
                }
            }
            files::create_parent(&link)?;
            link_blob(&blob, &link, &entry.path, hash).map_err(Error::io("create", &link))?;
        }
        if waited {
            report(entry.size);
        }
        Ok(link)
    }

    fn fetch_blob(&self, listing: &Listing, entry: &Entry, blob: &Path, report: &dyn Fn(u64)) -> Result<()> {
        let path = blob.with_extension("incomplete");
        files::create_parent(&path)?;
        let mut part = Part::open(&path, entry).map_err(Error::io("write", &path))?;
        let mut resumed = part.len > 0;
        loop {
            self.complete(listing, &mut part, report)?;
            if Some(part.hash().as_str()) == entry.hash() {
                break;
            }
            part.restart().map_err(Error::io("write", &path))?;
            // The fault may lie in what an earlier run left, which is worth one fresh start.
            if !std::mem::take(&mut resumed) {
                let reason = format!("{} arrived corrupt (its hash differs) and was discarded; try again", entry.path);
                return Err(failed(&listing.id, reason));
            }
        }
        part.file.sync_all().map_err(Error::io("write", &path))?;
        drop(part);
        fs::rename(&path, blob).map_err(Error::io("write", blob))
    }

    fn complete(&self, listing: &Listing, part: &mut Part, report: &dyn Fn(u64)) -> Result<()> {
        let (mut furthest, mut idle) = (part.len, 0);
        report(part.len);
        while part.len < part.entry.size {
            let Attempt::Broken(cause) = self.attempt(listing, part, report)? else { break };
            idle = if part.len > furthest { 0 } else { idle + 1 };
            furthest = furthest.max(part.len);
            if idle == IDLE_ATTEMPTS {
                let Entry { path, size, .. } = part.entry;
                let reason = format!(
                    "{path} stopped at {} of {size} bytes ({}); run again to resume",
                    part.len,
                    one_line(&cause)
                );
                return Err(failed(&listing.id, reason));
            }
            thread::sleep(RETRY_PAUSE * idle);
        }
        Ok(())
    }

    fn attempt(&self, listing: &Listing, part: &mut Part, report: &dyn Fn(u64)) -> Result<Attempt> {
        let Entry { path: name, size, .. } = part.entry;
        let response = match self.request(&format!("{}/resolve/{}/{name}", listing.id, listing.commit), part.len) {
            Ok(response) => response,
            Err(error) => return Ok(Attempt::Broken(error.to_string())),
        };
        let range = response.headers().get("content-range").and_then(|range| range.to_str().ok()).unwrap_or_default();
        let start = match response.status().as_u16() {
            200 => 0,
            206 if range.starts_with(&format!("bytes {}-", part.len)) => part.len,
            status @ (206 | 416) => {
                part.restart().map_err(Error::io("write", part.path))?;
                return Ok(Attempt::Broken(format!("HTTP {status} for the wrong range")));
            }
            status @ (408 | 429 | 500..) => return Ok(Attempt::Broken(format!("HTTP {status}"))),
            status => return Err(refusal(&listing.id, status)),
        };
        if let Some(length) = response.body().content_length().filter(|&length| length != size - start) {
            let reason =
                format!("{length} bytes were sent for {name}, which has {size}; check proxies and sign-in pages");
            return Err(failed(&listing.id, reason));
        }
        if start < part.len {
            part.restart().map_err(Error::io("write", part.path))?;
        }
        let mut body = response.into_body().into_reader().take(size - start);
        let mut buffer = vec![0; BUFFER_BYTES];
        while part.len < *size {
            match body.read(&mut buffer) {
                Ok(0) => return Ok(Attempt::Broken("the connection was closed".into())),
                Ok(count) => part.append(&buffer[..count]).map_err(Error::io("write", part.path))?,
                Err(error) => return Ok(Attempt::Broken(error.to_string())),
            }
            report(part.len);
        }
        Ok(Attempt::Whole)
    }
}

/// The start of a blob, with the hash of it so far.
struct Part<'a> {
    entry: &'a Entry,
    path: &'a Path,
    file: File,
    len: u64,
    hasher: Hasher,
}

impl<'a> Part<'a> {
    fn open(path: &'a Path, entry: &'a Entry) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut part = Self { entry, path, file, len: 0, hasher: Hasher::new(entry) };
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = part.file.read(&mut buffer)? {
            part.note(&buffer[..count]);
        }
        if part.len > entry.size {
            part.restart()?;
        }
        Ok(part)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).map(|()| self.note(bytes))
    }

    fn note(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        match &mut self.hasher {
            Hasher::Large(hasher) => hasher.update(bytes),
            Hasher::Git(hasher) => hasher.update(bytes),
        }
    }

    fn restart(&mut self) -> io::Result<()> {
        (self.len, self.hasher) = (0, Hasher::new(self.entry));
        io::Seek::rewind(&mut self.file)?;
        self.file.set_len(0)
    }

    fn hash(&self) -> String {
        match &self.hasher {
            Hasher::Large(hasher) => hex::encode(hasher.clone().finalize()),
            Hasher::Git(hasher) => hex::encode(hasher.clone().finalize()),
        }
    }
}

enum Hasher {
    Large(Sha256),
    Git(Sha1),
}

impl Hasher {
    fn new(entry: &Entry) -> Self {
        match entry.lfs {
            Some(_) => Self::Large(Sha256::new()),
            None => Self::Git(Sha1::new_with_prefix(format!("blob {}\0", entry.size))),
        }
    }
}

/// Where there are no symbolic links, the blob moves into the snapshot, as with the Python client.
fn link_blob(blob: &Path, link: &Path, name: &str, hash: &str) -> io::Result<()> {
    if link.symlink_metadata().is_ok() {
        fs::remove_file(link)?;
    }
    let target = name.split('/').map(|_| "..").chain(["..", "blobs", hash]).collect::<PathBuf>();
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    let linked = std::os::windows::fs::symlink_file(target, link);
    linked.or_else(|_| fs::rename(blob, link))
}
