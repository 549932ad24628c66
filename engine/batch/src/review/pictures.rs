//! Draws the pages of a batch's documents for its review page. The journal has no pictures, so they come from the files.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

use qwen_run_documents::{Drawing, Reader, Source};

use crate::corrections;
use crate::error::Result;
use crate::input::folder::{Listing, file_digest};
use crate::line::Line;

/// The pixels of all pages together, as far as the least for one allows.
const ALL_PIXELS: usize = 600_000_000;
/// The least and the most pixels of a page.
const PAGE_PIXELS: [usize; 2] = [600_000, 2_000_000];
/// A browser opens a page of this size in a few seconds.
const MAX_BYTES: usize = 300 << 20;

/// The pages that one record needs.
pub struct Wanted {
    record: u64,
    id: String,
    digest: String,
    pages: Vec<(usize, u8)>,
}

impl Wanted {
    pub fn of(line: &Line) -> Option<Self> {
        let origin = line.origin();
        let pages = origin.pages.iter().map(|page| (page.number, page.turns)).collect();
        let digest = origin.file.clone().filter(|_| !origin.pages.is_empty())?;
        Some(Self { record: origin.record, id: corrections::key(&line.id), digest, pages })
    }

    /// Each page as an element that the scripts look up. A file that has changed gives none.
    fn draw(&self, sources: &[Source], pixels: u32) -> Result<String> {
        let mut files = sources.iter().filter_map(|source| Some((source.kind, source.bytes().ok()?)));
        let Some((kind, bytes)) = files.find(|(_, bytes)| file_digest(bytes) == self.digest) else {
            return Ok(String::new());
        };
        let drawn = Reader::default().draw(kind, &bytes, Drawing { pages: self.pages.clone(), pixels })?;
        let element =
            |(page, jpeg)| format!("<script type=\"text/plain\" id=\"page-{}-{page}\">{jpeg}</script>\n", self.record);
        Ok(drawn.into_iter().map(element).collect())
    }
}

/// Gives `put` the pictures, from the documents in the batch's `inputs`. The result is a warning about any that are missing.
pub fn write(
    wanted: &[Wanted],
    inputs: impl Iterator<Item = PathBuf>,
    mut put: impl FnMut(&str) -> Result<()>,
) -> Result<Option<String>> {
    let mut sources = HashMap::<_, Vec<_>>::new();
    for listing in inputs.filter(|_| !wanted.is_empty()).filter_map(|root| Listing::of(&root, &[], None).ok()) {
        listing.documents.into_iter().for_each(|(id, source)| sources.entry(id).or_default().extend(source));
    }
    let pages: usize = wanted.iter().map(|it| it.pages.len()).sum();
    let pixels = (ALL_PIXELS / pages.max(1)).clamp(PAGE_PIXELS[0], PAGE_PIXELS[1]) as u32;
    let (queue, threads) = (Mutex::new(wanted.iter()), thread::available_parallelism().map_or(1, NonZero::get));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let (sender, drawn) = mpsc::sync_channel(threads);
    let (mut bytes, mut records) = (0, 0);
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, threads.min(wanted.len())) {
            let draw = |it: &Wanted| it.draw(sources.get(&it.id).map_or(&[], Vec::as_slice), pixels);
            let work = move || std::iter::from_fn(next).try_for_each(|it| sender.send(draw(it))).is_ok();
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        for elements in drawn {
            let elements = elements?;
            bytes += elements.len();
            if bytes > MAX_BYTES {
                break;
            }
            records += usize::from(!elements.is_empty());
            put(&elements)?;
        }
        Ok::<_, crate::BatchError>(())
    })?;
    let cause = match bytes {
        ..=MAX_BYTES => "their files have been moved or changed".into(),
        _ => format!("a page holds {} MiB of them; add --doubtful, or review it in shards", MAX_BYTES >> 20),
    };
    Ok((records < wanted.len())
        .then(|| format!("{} records have no pictures of their pages, as {cause}", wanted.len() - records)))
}
