//! Keeps the engine's slots full, and puts the lines back in input order.
//!
//! Each worker takes the next record, waits for its answer, and hands its line to the one thread that writes. The
//! engine makes the waiting requests share steps. A line that is early waits in memory, and its worker goes on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use qwen_run_core::Cancel;

use crate::error::{BatchError, Result};

/// No record is begun while this much waits to be written: tens of thousands of usual lines.
const MAX_WAITING_BYTES: usize = 64 << 20;
const NAP: Duration = Duration::from_millis(20);

/// A line, its place among those of this run, and its size.
type Finished<L> = Result<(u64, (L, usize))>;

/// Runs `answer` on `threads` threads for each record that `next` gives, and `write` for each line in order, until the
/// end, the first error, or `cancel`, which an error throws. `answer` gives a line and its size, or `None` for a record
/// that was cancelled.
pub fn run<R, L: Send>(
    next: impl FnMut() -> Result<Option<R>> + Send,
    threads: usize,
    cancel: &Cancel,
    answer: impl Fn(R) -> Result<Option<(L, usize)>> + Sync,
    write: impl FnMut(L) -> Result<()>,
) -> Result<()> {
    let workers = Workers { queue: Mutex::new((0, next)), waiting_bytes: AtomicUsize::new(0), cancel };
    let (sender, finished) = mpsc::channel();
    thread::scope(|scope| {
        let start = |sender: Sender<Finished<L>>| {
            let (workers, answer) = (&workers, &answer);
            let work = move || {
                let _guard = CancelOnPanic(cancel);
                if let Err(error) = workers.work(answer, &sender) {
                    let _ = sender.send(Err(error));
                }
            };
            let started = thread::Builder::new().spawn_scoped(scope, work).map(drop);
            let remedy = "raise the limit on memory or processes, or lower --parallel";
            started.map_err(|error| {
                BatchError::Io(format!("cannot start the batch's {threads} threads: {error}; {remedy}"))
            })
        };
        // No record is taken until all have started, so none is begun in what little memory a failure leaves.
        let gate = workers.queue.lock();
        let started = std::iter::repeat_n(sender, threads).try_for_each(start).inspect_err(|_| cancel.cancel());
        drop(gate);
        started.and_then(|()| workers.write_in_order(finished, write)).inspect_err(|_| cancel.cancel())
    })
}

struct Workers<'a, N> {
    /// How many records have been taken, and the rest.
    queue: Mutex<(u64, N)>,
    waiting_bytes: AtomicUsize,
    cancel: &'a Cancel,
}

impl<R, N: FnMut() -> Result<Option<R>>> Workers<'_, N> {
    fn work<L>(&self, answer: impl Fn(R) -> Result<Option<(L, usize)>>, finished: &Sender<Finished<L>>) -> Result<()> {
        while let Some((place, record)) = self.take()? {
            let Some(line) = answer(record)? else { break };
            self.waiting_bytes.fetch_add(line.1, Relaxed);
            // The writer leaves early only after an error, which it reports.
            let _ = finished.send(Ok((place, line)));
        }
        Ok(())
    }

    fn take(&self) -> Result<Option<(u64, R)>> {
        let (taken, next) = &mut *self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        while self.waiting_bytes.load(Relaxed) > MAX_WAITING_BYTES && !self.cancel.is_cancelled() {
            thread::sleep(NAP);
        }
        if self.cancel.is_cancelled() {
            return Ok(None);
        }
        // A place that an error took stays empty, so nothing after it is written.
        *taken += 1;
        Ok(next()?.map(|record| (*taken - 1, record)))
    }

    fn write_in_order<L>(&self, finished: Receiver<Finished<L>>, mut write: impl FnMut(L) -> Result<()>) -> Result<()> {
        let (mut next, mut early) = (0, BTreeMap::new());
        for finished in finished {
            early.extend([finished?]);
            while let Some((line, bytes)) = early.remove(&next) {
                write(line)?;
                self.waiting_bytes.fetch_sub(bytes, Relaxed);
                next += 1;
            }
        }
        Ok(())
    }
}

/// A worker that panics leaves a gap, behind which the others would wait for ever.
struct CancelOnPanic<'a>(&'a Cancel);

impl Drop for CancelOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.cancel();
        }
    }
}
