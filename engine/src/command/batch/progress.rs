//! Shows how far a batch has come: a bar on a terminal, and a line now and then in a log.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use qwen_run_batch::Summary;

use crate::command::terminal;

const LOG_EVERY: Duration = Duration::from_secs(30);

pub struct ProgressDisplay {
    bar: ProgressBar,
    logged: Instant,
}

impl ProgressDisplay {
    /// Begins with the lines of earlier runs.
    pub fn start(earlier: &Summary) -> Self {
        if earlier.done > 0 {
            terminal::note(format_args!("resuming after {earlier}"));
        }
        let layout = if earlier.total.is_some() { "{bar:30} {eta} left, {wide_msg}" } else { "{wide_msg}" };
        let style = ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = earlier.total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_position(earlier.done);
        bar.reset_eta();
        Self { bar: bar.with_finish(ProgressFinish::AndClear), logged: Instant::now() }
    }

    pub fn show(&mut self, summary: &Summary) {
        if !self.bar.is_hidden() {
            self.bar.set_position(summary.done);
            self.bar.set_message(summary.to_string());
        } else if self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            terminal::note(summary);
        }
    }
}
