//! One file into the cache: resumed, verified, and only then given its name.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{
    client::{Attempts, Fault, MISLED, failed},
    hub::{Entry, Hub, Listing},
};
use crate::{Error, Result, files};

const BUFFER_BYTES: usize = 1 << 18;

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
        let mut part = Unfinished::open(&path, entry).map_err(Error::io("write", &path))?;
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

    fn complete(&self, listing: &Listing, part: &mut Unfinished, report: &dyn Fn(u64)) -> Result<()> {
        let (mut furthest, mut attempts) = (part.len, Attempts::default());
        report(part.len);
        while part.len < part.entry.size {
            match self.attempt(listing, part, report) {
                Ok(()) => {}
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Passing(_)) if attempts.may_go_on(part.len > furthest) => furthest = furthest.max(part.len),
                Err(Fault::Passing(cause)) => {
                    let (Entry { path, size, .. }, len) = (part.entry, part.len);
                    let reason = format!("{path} stopped at {len} of {size} bytes, as {cause}; run again to resume");
                    return Err(failed(&listing.id, reason));
                }
            }
        }
        Ok(())
    }

    fn attempt(&self, listing: &Listing, part: &mut Unfinished, report: &dyn Fn(u64)) -> Result<(), Fault> {
        let (Entry { path: name, size, .. }, Listing { id, commit, .. }) = (part.entry, listing);
        let mut reply = self.client.get(id, &format!("{id}/resolve/{commit}/{name}"), part.len)?;
        let start = match reply.status() {
            200 => 0,
            206 if reply.header("content-range").starts_with(&format!("bytes {}-", part.len)) => part.len,
            status => {
                part.restart().map_err(Error::io("write", part.path))?;
                return Err(Fault::Passing(format!("{} answered HTTP {status} for the wrong range", reply.sender)));
            }
        };
        if let Some(length) = reply.response.body().content_length().filter(|&length| length != size - start) {
            let sent = format!("{length} bytes were sent for {name}, which has {size}, by {}", reply.sender);
            return Err(failed(id, format!("{sent}; {MISLED}")).into());
        }
        if start < part.len {
            part.restart().map_err(Error::io("write", part.path))?;
        }
        let (mut body, mut buffer) = (reply.response.body_mut().as_reader().take(size - start), vec![0; BUFFER_BYTES]);
        while part.len < *size {
            match body.read(&mut buffer).map_err(|error| Fault::broke(&reply.sender, error))? {
                0 => return Err(Fault::broke(&reply.sender, "the connection was closed")),
                count => part.append(&buffer[..count]).map_err(Error::io("write", part.path))?,
            }
            report(part.len);
        }
        Ok(())
    }
}

/// The start of a blob, with the hash of it so far.
struct Unfinished<'a> {
    entry: &'a Entry,
    path: &'a Path,
    file: File,
    len: u64,
    hasher: Hasher,
}

impl<'a> Unfinished<'a> {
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
