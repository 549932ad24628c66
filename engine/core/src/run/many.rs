//! Runs many requests so that the engine's slots stay full, and gives their results in order.
//!
//! Each worker takes the next item, waits for its result, and hands that to the caller's thread. The engine makes the
//! waiting requests share steps. A result that is early waits in memory, and its worker goes on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::cancel::Cancel;
use crate::error::Error;
use crate::model::Engine;

/// No item is begun while this much waits for its turn: tens of thousands of usual reports.
const MAX_WAITING_BYTES: usize = 64 << 20;
const NAP: Duration = Duration::from_millis(20);

/// The place of a result, and the result with its size.
type Finished<T, E> = Result<(u64, (T, usize)), E>;

impl Engine {
    /// Runs `answer` on other threads for each item that `next` gives, and `take` on this one for each result in order,
    /// until the end, the first error, or `cancel`, which an error throws. `answer` gives a result and its size in
    /// bytes, or `None` for an item that was cancelled.
    #[doc(hidden)]
    pub fn in_order<I, T: Send, E: From<Error> + Send>(
        &self,
        next: impl FnMut() -> Result<Option<I>, E> + Send,
        cancel: &Cancel,
        answer: impl Fn(I) -> Result<Option<(T, usize)>, E> + Sync,
        take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        // The spare workers have a request ready for a slot while others are busy with their rules.
        let threads = self.info().parallel * 3 / 2;
        let workers = Workers { queue: Mutex::new((0, next)), waiting_bytes: AtomicUsize::new(0), cancel };
        let (sender, finished) = mpsc::channel();
        thread::scope(|scope| {
            let start = |sender: Sender<Finished<T, E>>| {
                let (workers, answer) = (&workers, &answer);
                let work = move || {
                    let _guard = CancelOnPanic(cancel);
                    if let Err(error) = workers.work(answer, &sender) {
                        let _ = sender.send(Err(error));
                    }
                };
                let started = thread::Builder::new().spawn_scoped(scope, work).map(drop);
                let remedy = "raise the limit on memory or processes, or lower --parallel";
                started
                    .map_err(|error| E::from(Error::Io(format!("cannot start {threads} threads: {error}; {remedy}"))))
            };
            // No item is taken until all have started, so none is begun in what little memory a failure leaves.
            let gate = workers.queue.lock();
            let started = std::iter::repeat_n(sender, threads).try_for_each(start).inspect_err(|_| cancel.cancel());
            drop(gate);
            started.and_then(|()| workers.hand_over(finished, take)).inspect_err(|_| cancel.cancel())
        })
    }
}

struct Workers<'a, N> {
    /// How many items have been taken, and the rest.
    queue: Mutex<(u64, N)>,
    waiting_bytes: AtomicUsize,
    cancel: &'a Cancel,
}

impl<I, E, N: FnMut() -> Result<Option<I>, E>> Workers<'_, N> {
    fn work<T>(
        &self,
        answer: impl Fn(I) -> Result<Option<(T, usize)>, E>,
        finished: &Sender<Finished<T, E>>,
    ) -> Result<(), E> {
        while let Some((place, item)) = self.next()? {
            let Some((result, bytes)) = answer(item)? else { break };
            self.waiting_bytes.fetch_add(bytes, Relaxed);
            // The caller leaves early only after an error, which it reports.
            let _ = finished.send(Ok((place, (result, bytes))));
        }
        Ok(())
    }

    fn next(&self) -> Result<Option<(u64, I)>, E> {
        let (taken, next) = &mut *self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        while self.waiting_bytes.load(Relaxed) > MAX_WAITING_BYTES && !self.cancel.is_cancelled() {
            thread::sleep(NAP);
        }
        if self.cancel.is_cancelled() {
            return Ok(None);
        }
        // A place that an error took stays empty, so nothing after it is handed over.
        *taken += 1;
        Ok(next()?.map(|item| (*taken - 1, item)))
    }

    fn hand_over<T>(
        &self,
        finished: Receiver<Finished<T, E>>,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut next, mut early) = (0, BTreeMap::new());
        for finished in finished {
            early.extend([finished?]);
            while let Some((result, bytes)) = early.remove(&next) {
                take(result)?;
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
