//! Shows a download or a conversion on stderr.

use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use qwen_run_core::Progress;

use crate::command::terminal;

/// A listener that draws one bar for each task. Away from a terminal it only names the task.
pub fn bars() -> impl Fn(Progress) + Send + Sync + 'static {
    let current = Mutex::new(None::<(String, ProgressBar)>);
    move |Progress { what, done, total, .. }| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|(task, _)| *task != what);
        let (_, bar) = current.get_or_insert_with(|| {
            terminal::note(&what);
            let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
            let bar = ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            (what, bar.with_position(done).with_finish(ProgressFinish::AndClear))
        });
        bar.set_position(done);
        if done >= total {
            bar.finish_and_clear();
        }
    }
}
