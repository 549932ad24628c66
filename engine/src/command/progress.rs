//! Shows on stderr how far a download, a conversion or a row of records has come.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use qwen_run_core::Progress;

use crate::command::terminal;

const TICK: Duration = Duration::from_millis(200);
const LOG_EVERY: Duration = Duration::from_secs(30);

/// A bar on a terminal, and a line now and then in a log. Both go on while a slow record runs.
pub struct Meter {
    bar: ProgressBar,
    /// The thread that moves it ends when this is dropped.
    _alive: Sender<()>,
}

impl Meter {
    pub fn start(done: u64, total: Option<u64>, message: impl Into<String>) -> Self {
        let layout = if total.is_some() {
            "{spinner} {elapsed_precise} {bar:24} {wide_msg}"
        } else {
            "{spinner} {elapsed_precise} {wide_msg}"
        };
        let style = ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
        let (bar, (alive, ended)) = (bar.with_position(done).with_message(message.into()), mpsc::channel());
        bar.reset_eta();
        let own = bar.clone();
        // Without a thread, it moves only with its records.
        let _ = std::thread::Builder::new().spawn(move || {
            while ended.recv_timeout(if own.is_hidden() { LOG_EVERY } else { TICK }) == Err(RecvTimeoutError::Timeout) {
                if own.is_hidden() { terminal::note(own.message()) } else { own.tick() }
            }
        });
        Self { bar, _alive: alive }
    }

    pub fn show(&self, done: u64, message: String) {
        self.bar.set_position(done);
        let left = Some(self.bar.eta()).filter(|it| !it.is_zero() && !self.bar.is_hidden());
        self.bar
            .set_message(left.map_or_else(|| message.clone(), |it| format!("{:#} left, {message}", HumanDuration(it))));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// A listener that draws one bar for each task. Away from a terminal it only names the task.
pub fn bars() -> impl Fn(Progress) + Send + Sync + 'static {
    let draw = file_bars();
    move |Progress { what, done, total, .. }| draw(&what, done, total)
}

/// The same, given the task, the bytes so far, and the bytes in all.
pub fn file_bars() -> impl Fn(&str, u64, u64) + Send + Sync + 'static {
    let current = Mutex::new(None::<(String, ProgressBar)>);
    move |what, done, total| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|(task, _)| *task != what);
        let (_, bar) = current.get_or_insert_with(|| {
            terminal::note(what);
            let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
            let bar = ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            (what.into(), bar.with_position(done).with_finish(ProgressFinish::AndClear))
        });
        bar.set_position(done);
        if done >= total {
            bar.finish_and_clear();
        }
    }
}
