//! The models in memory. A model is never unloaded under a request, and no request waits for ever for its model.

use std::collections::VecDeque;
use std::str::FromStr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use qwen_run_core::model::card;
use qwen_run_core::wire::{Params, WireError};
use qwen_run_core::{Cancel, Engine, EngineBuilder, Error};
use qwen_run_kernels::heap;
use qwen_run_models::Located;

use super::api_error::{ApiError, Result, UNAVAILABLE};
use super::{Level, Log};
use crate::error::ServeError;

/// How often a request that waits for a model looks whether it has been cancelled.
const CANCEL_POLL: Duration = Duration::from_millis(100);

/// How long a server without a model counts as unable to load one. A probe that keeps requests away must let them back.
const LACK_LASTS: Duration = Duration::from_secs(10);

/// How long a model stays in memory after its last request.
///
/// It is made from a [`Duration`], or parsed from seconds or a text such as `1h30m`. A negative time is for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeepAlive(Duration);

impl KeepAlive {
    /// The one that a request asks for.
    pub(crate) fn read(params: &Params) -> Result<Option<Self>, WireError> {
        let field = params.get("keep_alive");
        let time = field.value.as_str().map_or_else(|| field.value.to_string(), str::to_owned);
        (!field.is_absent()).then(|| time.parse().map_err(|why| field.fault(why))).transpose()
    }

    pub(super) const ZERO: Self = Self(Duration::ZERO);
    pub(super) const USUAL: Self = Self(Duration::from_secs(300));
    /// A century, which can still be added to a time.
    const FOR_EVER: Self = Self(Duration::from_secs(100 * 365 * 24 * 3600));
}

impl From<Duration> for KeepAlive {
    fn from(duration: Duration) -> Self {
        Self(duration.min(Self::FOR_EVER.0))
    }
}

impl FromStr for KeepAlive {
    type Err = ServeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text.strip_prefix('-').unwrap_or(text);
        let duration = match size.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds.clamp(f64::MIN, Self::FOR_EVER.0.as_secs_f64())).ok(),
            Err(_) => humantime::parse_duration(size).ok(),
        };
        let wrong = || ServeError::Options("it must be a number of seconds, or a duration such as \"5m\"".into());
        match duration.ok_or_else(wrong)? {
            duration if size != text && !duration.is_zero() => Ok(Self::FOR_EVER),
            duration => Ok(duration.into()),
        }
    }
}

pub struct ModelPool {
    loader: EngineBuilder,
    capacity: usize,
    keep_alive: KeepAlive,
    state: Mutex<State>,
    changed: Condvar,
    /// When a request last failed for lack of memory while no model was loaded, if none has been since. It stands apart
    /// from the state, which is locked for as long as an unload takes.
    lack: Mutex<Option<Instant>>,
    log: Log,
}

#[derive(Default)]
struct State {
    slots: Vec<Slot>,
    /// The requests that have no lease yet, oldest first. Only the first may load a model, and it stays first meanwhile.
    waiting: VecDeque<Arc<Located>>,
    /// Whether the first of those has found no room for its model beside the others, so that one must go.
    is_crowded: bool,
    is_closed: bool,
}

struct Slot {
    model: Located,
    engine: Engine,
    leases: usize,
    loaded: Instant,
    last_used: Instant,
    keep_alive: KeepAlive,
}

impl Slot {
    /// A model may have several names, and is in memory once.
    fn holds(&self, model: &Located) -> bool {
        self.model.path == model.path && self.model.defaults == model.defaults
    }

    /// How long the model will stay if no more requests come.
    fn time_left(&self) -> Duration {
        if self.leases > 0 { self.keep_alive.0 } else { self.keep_alive.0.saturating_sub(self.last_used.elapsed()) }
    }
}

/// A model in memory, as `/api/ps` shows it.
pub struct Resident {
    pub model: Located,
    pub device: String,
    pub gpu_share: f64,
    pub time_left: Duration,
}

impl State {
    fn find(&self, model: &Located) -> Option<usize> {
        self.slots.iter().position(|slot| slot.holds(model))
    }

    /// The slot that is next to make room: an idle one if there is one, and the least recently used.
    fn victim(&self, spared: Option<&Located>) -> Option<usize> {
        let others = (0..self.slots.len()).filter(|&index| spared.is_none_or(|model| !self.slots[index].holds(model)));
        others.min_by_key(|&index| (self.slots[index].leases > 0, self.slots[index].last_used))
    }

    /// Unloads the victim if it is idle. Its memory is free on return.
    fn evict(&mut self, spared: Option<&Located>, log: &Log) -> bool {
        let idle = self.victim(spared).filter(|&index| self.slots[index].leases == 0);
        idle.map(|index| unload(self.slots.remove(index), log)).is_some()
    }

    fn expire(&mut self, log: &Log) {
        let Self { slots, waiting, .. } = self;
        let is_wanted = |slot: &Slot| slot.leases > 0 || waiting.iter().any(|model| slot.holds(model));
        slots.extract_if(.., |slot| slot.time_left().is_zero() && !is_wanted(slot)).for_each(|slot| unload(slot, log));
    }
}

fn unload(slot: Slot, log: &Log) {
    log(Level::Note, &format!("unloaded {}", slot.model.name));
    drop(slot);
    heap::trim();
}

impl ModelPool {
    /// An empty pool, with a thread that unloads models when their time is up.
    pub fn start(
        loader: EngineBuilder,
        capacity: usize,
        keep_alive: KeepAlive,
        log: Log,
    ) -> Result<Arc<Self>, ServeError> {
        let (state, changed, lack) = Default::default();
        let pool = Arc::new(Self { loader, capacity, keep_alive, state, changed, lack, log });
        let watched = pool.clone();
        let thread = std::thread::Builder::new().name("keep-alive".into()).spawn(move || {
            let mut state = watched.lock();
            while !state.is_closed {
                state.expire(&watched.log);
                let next = state.slots.iter().filter(|slot| slot.leases == 0).map(Slot::time_left).min();
                state = watched.wait(state, next.unwrap_or(KeepAlive::FOR_EVER.0).max(CANCEL_POLL));
            }
        });
        thread.map_err(|error| ServeError::Io(format!("cannot start the thread that unloads models: {error}")))?;
        Ok(pool)
    }

    /// Ends the pool's thread, after which its last user frees the models.
    pub fn close(&self) {
        self.update(|state| state.is_closed = true);
    }

    /// Waits for the model to be in memory, and holds it there. Without `keep_alive` the model keeps the time it has.
    pub fn lease(&self, model: Located, keep_alive: Option<KeepAlive>, cancel: &Cancel) -> Result<Lease<'_>> {
        let (model, arrived) = (Arc::new(model), Instant::now());
        self.lock().waiting.push_back(model.clone());
        let _place = QueuePlace { pool: self, model: &model };
        let mut state = self.lock();
        while !cancel.is_cancelled() {
            let mut ahead = state.waiting.iter().take_while(|other| !Arc::ptr_eq(other, &model)).peekable();
            let is_first = ahead.peek().is_none();
            let is_full = state.slots.len() >= self.capacity || (state.is_crowded && !state.slots.is_empty());
            // The victim takes no newer requests while an older one needs its room, or it might never fall idle. But one
            // load serves all the requests that waited for it.
            let leaving = state.victim(None).filter(|_| is_full && ahead.any(|other| state.find(other).is_none()));
            match state.find(&model) {
                Some(index) if Some(index) != leaving || arrived < state.slots[index].loaded => {
                    let slot = &mut state.slots[index];
                    slot.leases += 1;
                    slot.last_used = Instant::now();
                    slot.keep_alive = keep_alive.unwrap_or(slot.keep_alive);
                    return Ok(Lease { engine: slot.engine.clone(), hold: Hold { pool: self, model: model.clone() } });
                }
                None if is_first && (!is_full || state.evict(None, &self.log)) => {
                    let is_alone = state.slots.is_empty();
                    state.is_crowded = false;
                    drop(state);
                    let slot = self.load(&model, is_alone)?;
                    state = self.lock();
                    state.is_crowded = slot.is_none();
                    state.slots.extend(slot);
                }
                _ => state = self.wait(state, CANCEL_POLL),
            }
        }
        Err(ApiError::cancelled())
    }

    /// Gives nothing if the model may fit once another has gone.
    fn load(&self, model: &Located, is_alone: bool) -> Result<Option<Slot>> {
        let engine = match self.loader.load_located(model.clone()).inspect_err(|_| heap::trim()) {
            // The device may only be too full.
            Err(Error::Device(_)) if !is_alone => return Ok(None),
            Err(Error::Device(cause)) => return Err(self.lacks(UNAVAILABLE, &cause)),
            loaded => loaded?,
        };
        card::placement(engine.info()).iter().for_each(|line| (self.log)(Level::Note, line));
        let (model, loaded, keep_alive) = (model.clone(), Instant::now(), self.keep_alive);
        *self.lack() = None;
        Ok(Some(Slot { model, engine, leases: 0, loaded, last_used: loaded, keep_alive }))
    }

    /// Unloads an idle model for its memory, and says whether there was one.
    pub fn relieve(&self, spared: Option<&Located>) -> bool {
        self.lock().evict(spared, &self.log)
    }

    /// Refuses a request for lack of memory, and notes that.
    pub fn lacks(&self, code: &'static str, message: &str) -> ApiError {
        let is_empty = self.lock().slots.is_empty();
        *self.lack() = is_empty.then(Instant::now);
        ApiError::unavailable(code, message)
    }

    /// Whether a request waits for a model that is not in memory.
    pub fn is_awaited(&self) -> bool {
        let state = self.lock();
        state.waiting.iter().any(|model| state.find(model).is_none())
    }

    /// Whether there is a model to answer with, or no sign that one could not be loaded.
    pub fn is_healthy(&self) -> bool {
        self.lack().is_none_or(|since| since.elapsed() > LACK_LASTS)
    }

    fn lack(&self) -> MutexGuard<'_, Option<Instant>> {
        self.lack.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Unloads the model as soon as no request uses it.
    pub fn unload(&self, model: &Located) {
        self.update(|state| {
            state.slots.iter_mut().filter(|slot| slot.holds(model)).for_each(|slot| slot.keep_alive = KeepAlive::ZERO)
        });
    }

    pub fn residents(&self) -> Vec<Resident> {
        let resident = |slot: &Slot| Resident {
            model: slot.model.clone(),
            device: slot.engine.info().device.clone(),
            gpu_share: slot.engine.info().gpu_share,
            time_left: slot.time_left(),
        };
        self.lock().slots.iter().map(resident).collect()
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        state.expire(&self.log);
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, at_most: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, at_most).unwrap_or_else(PoisonError::into_inner).0
    }
}

/// A request's place among those that wait, which it leaves however it ends.
struct QueuePlace<'a> {
    pool: &'a ModelPool,
    model: &'a Arc<Located>,
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        self.pool.update(|state| {
            state.is_crowded &= state.waiting.front().is_some_and(|first| !Arc::ptr_eq(first, self.model));
            state.waiting.retain(|other| !Arc::ptr_eq(other, self.model));
        });
    }
}

/// The use of a model by one request.
pub struct Lease<'a> {
    /// Dropped before the hold, so that unloading an idle slot drops the engine's last clone.
    pub engine: Engine,
    hold: Hold<'a>,
}

impl Lease<'_> {
    /// Has the model loaded afresh once its requests have ended, as after a fault of its device.
    pub fn discard(&self) {
        self.hold.pool.unload(&self.hold.model);
    }

    /// Unloads another model that is idle, and says whether there was one.
    pub fn relieve(&self) -> bool {
        self.hold.pool.relieve(Some(&self.hold.model))
    }
}

struct Hold<'a> {
    pool: &'a ModelPool,
    model: Arc<Located>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.pool.update(|state| {
            for slot in state.slots.iter_mut().filter(|slot| slot.holds(&self.model)) {
                slot.leases -= 1;
                // While it is busy its time stands, so that the victim among busy slots stays the same.
                if slot.leases == 0 {
                    slot.last_used = Instant::now();
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keep_alive_is_read_as_ollama_reads_it() {
        let seconds = |text: &str| text.parse::<KeepAlive>().ok().map(|time| time.0.as_secs_f64());
        for (text, expected) in
            [("0", 0.0), ("0s", 0.0), ("2.5", 2.5), ("300ms", 0.3), ("1h30m", 5400.0), ("1.5h", 5400.0)]
        {
            assert_eq!(seconds(text), Some(expected), "{text}");
        }
        for text in ["-1", "-1m", "1e300", "9999999h"] {
            assert_eq!(text.parse().ok(), Some(KeepAlive::FOR_EVER), "{text}");
        }
        for text in ["", "soon", "NaN", "--1", "5 parsecs"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
