//! Threads that share out the tasks of one job after another, with well under a microsecond between jobs.
//!
//! Each thread has a contiguous share of the tasks, so that it reads memory in order, and takes from the end of
//! another's share when its own is done. A job is over when its tasks are: nobody waits for a thread that has not
//! claimed one, so a worker that is asleep or descheduled costs only its help.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::buffer::SharedSlice;
use crate::Result;

/// How long a waiting thread keeps its core, which covers the gaps within a step and sampling between steps. It
/// never yields: on a busy machine that gives away a whole time slice.
const SPIN: Duration = Duration::from_micros(500);

/// How long the caller sleeps between looks at a late task. Its idle core lets a descheduled worker run.
const NAP: Duration = Duration::from_micros(50);

/// What the standard library gives a thread.
const STACK_BYTES: usize = 2 << 20;

/// Runs a task, given the thread's number and the task's.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// A value with a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

/// The unclaimed tasks `first..end` of a thread, as `first | end << 32`.
type Share = CachePadded<AtomicU64>;

impl Share {
    fn claim(&self, own: bool) -> Option<usize> {
        let take =
            |tasks: u64| (tasks & 0xFFFF_FFFF < tasks >> 32).then(|| if own { tasks + 1 } else { tasks - (1 << 32) });
        let tasks = self.0.fetch_update(Acquire, Relaxed, take).ok()?;
        Some(if own { tasks & 0xFFFF_FFFF } else { (tasks >> 32) - 1 } as usize)
    }
}

#[derive(Default)]
struct TaskBoard {
    shares: Vec<Share>,
    /// Points to a [`Job`] for as long as a task is unfinished.
    job: AtomicPtr<()>,
    /// How many jobs there have been.
    posted: AtomicUsize,
    closed: AtomicBool,
    unfinished: CachePadded<AtomicUsize>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl TaskBoard {
    fn work(&self, thread: usize) {
        let mut done = 0;
        for owner in (thread..self.shares.len()).chain(0..thread) {
            while let Some(task) = self.shares[owner].claim(owner == thread) {
                // SAFETY: the job was stored before its tasks, and `ThreadPool::run` does not return until this claimed
                // task is counted as finished below.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(thread, task))) {
                    *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, AcqRel);
        }
    }

    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.closed.load(Acquire) {
            wait_until(|| self.posted.load(Acquire) != seen || self.closed.load(Acquire), thread::park);
            seen = self.posted.load(Acquire);
            self.work(thread);
        }
    }
}

fn wait_until(ready: impl Fn() -> bool, sleep: impl Fn()) {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            sleep();
        }
    }
}

/// The caller's thread and some workers, which are joined on drop.
pub struct ThreadPool {
    board: Arc<TaskBoard>,
    workers: Vec<JoinHandle<()>>,
}

impl ThreadPool {
    pub fn new(threads: usize) -> Result<Self> {
        // A thread that gets its stack, and then nothing more, aborts the process.
        crate::memory::require(super::ID, ((threads - 1) * STACK_BYTES) as u64)?;
        let board = TaskBoard { shares: (0..threads).map(|_| Share::default()).collect(), ..TaskBoard::default() };
        let mut pool = Self { board: Arc::new(board), workers: Vec::new() };
        for index in 1..threads {
            let board = Arc::clone(&pool.board);
            let worker = thread::Builder::new().name(format!("qwen-run-{index}")).spawn(move || board.serve(index));
            pool.workers.push(worker.map_err(crate::threads::cannot_start)?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.board.shares.len()
    }

    /// Calls `task` once for each number below `tasks`, with the entry of `scratch` for the thread that runs it.
    pub fn run<T: Send>(&mut self, scratch: &mut [T], tasks: usize, task: impl Fn(&mut T, usize) + Sync) {
        let scratch = SharedSlice::new(scratch);
        // SAFETY: each thread has a number of its own, and runs one task at a time.
        self.run_job(tasks, &|thread, index| task(unsafe { &mut scratch.part(thread, 1)[0] }, index));
    }

    fn run_job(&mut self, tasks: usize, job: Job<'_>) {
        if tasks == 1 || self.workers.is_empty() {
            return (0..tasks).for_each(|task| job(0, task));
        }
        let board = &*self.board;
        let (count, threads) = (u64::from(u32::try_from(tasks).expect("tasks fit 32 bits")), self.threads() as u64);
        board.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        board.unfinished.0.store(tasks, Relaxed);
        for (thread, share) in (0..).zip(&board.shares) {
            share.0.store((count * thread).div_ceil(threads) | (count * (thread + 1)).div_ceil(threads) << 32, Release);
        }
        board.posted.fetch_add(1, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        board.work(0);
        wait_until(|| board.unfinished.0.load(Acquire) == 0, || thread::sleep(NAP));
        let panic = board.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.board.closed.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            worker.join().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once() {
        let mut pool = ThreadPool::new(5).unwrap();
        for tasks in (0..2000).map(|job| job % 40) {
            let mut seen = vec![Vec::new(); 5];
            pool.run(&mut seen, tasks, Vec::push);
            let mut seen = seen.concat();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..tasks));
        }
    }

    #[test]
    fn sleeping_workers_wake_and_are_joined() {
        let mut pool = ThreadPool::new(3).unwrap();
        thread::sleep(20 * SPIN);
        let all_three = std::sync::Barrier::new(3);
        pool.run(&mut [(); 3], 3, |(), _| _ = all_three.wait());
        let board = Arc::downgrade(&pool.board);
        drop(pool);
        assert_eq!(board.strong_count(), 0);
    }

    #[test]
    fn a_panic_reaches_the_caller_after_the_other_tasks() {
        let (mut pool, mut done) = (ThreadPool::new(3).unwrap(), [0; 3]);
        let task = |done: &mut usize, index| if index == 7 { resume_unwind(Box::new(())) } else { *done += 1 };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(&mut done, 9, task))).is_err());
        assert_eq!(done.iter().sum::<usize>(), 8);
    }
}
