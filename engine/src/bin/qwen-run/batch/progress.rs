//! Shows how far a batch has come: a bar on a terminal, and a line now and then in a log.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::Output;
use crate::terminal;

const LOG_EVERY: Duration = Duration::from_secs(30);

pub struct Progress {
    bar: ProgressBar,
    logged: Instant,
}

impl Progress {
    /// `total` is unknown for a pipe.
    pub fn new(done: u64, total: Option<u64>) -> Self {
        let layout = if total.is_some() { "{bar:30} {pos}/{len}, {eta} left {wide_msg}" } else { "{pos} {wide_msg}" };
        let style = ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style).with_position(done);
        bar.reset_eta();
        bar.tick();
        Self { bar: bar.with_finish(ProgressFinish::AndClear), logged: Instant::now() }
    }

    pub fn show(&mut self, output: &Output) {
        if !self.bar.is_hidden() {
            self.bar.set_position(output.len());
            self.bar.set_message(counts(output));
        } else if self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            terminal::note(summary(output, self.bar.length()));
        }
    }
}

/// As in `5 of 8 records: 4 valid, 1 error`.
pub fn summary(output: &Output, total: Option<u64>) -> String {
    let done = output.len();
    let of_total = total.filter(|&total| total != done).map_or_else(String::new, |total| format!(" of {total}"));
    let noun = if total.unwrap_or(done) == 1 { "record" } else { "records" };
    format!("{done}{of_total} {noun}{}{}", if done == 0 { "" } else { ": " }, counts(output))
}

fn counts(output: &Output) -> String {
    output.counts.iter().map(|(tally, count)| format!("{count} {}", tally.name())).collect::<Vec<_>>().join(", ")
}
