//! A progress bar on standard error, if that is a terminal.

use std::fmt::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use rewake_report::text::count;

use crate::messages;

/// Shows work that is counted in instructions. It leaves nothing on the screen when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(action: &'static str) -> Self {
        let rate = |state: &ProgressState, out: &mut dyn Write| {
            let _ = out.write_str(&count(state.per_sec() as u64));
        };
        let template = "{msg} {wide_bar} {percent:>3}% {rate:>5} instructions/s, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style.with_key("rate", rate));
        Self(bar.with_message(action).with_finish(ProgressFinish::AndClear))
    }

    pub fn set(&self, done: u64, total: u64) {
        if self.0.length() != Some(total) {
            self.0.set_length(total);
        }
        // Workers report out of order, and a step back would restart the estimate.
        self.0.set_position(done.max(self.0.position()));
    }
}

/// Shows how many tasks have ended. Where there is no terminal, it prints a line for each tenth.
pub struct Tasks(ProgressBar);

impl Tasks {
    pub fn new(count: usize) -> Self {
        let style =
            ProgressStyle::with_template("Analyzing {wide_bar} {pos} of {len} tasks, {eta} left");
        let bar = ProgressBar::new(count as u64).with_style(style.expect("the template is valid"));
        bar.tick();
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn set(&self, done: usize) {
        let before = self.0.position();
        let done = done as u64;
        let all = self.0.length().unwrap_or(0);
        self.0.set_position(done);
        if self.0.is_hidden() && done > before && 10 * done / all > 10 * before / all {
            messages::note(format_args!("{done} of {all} tasks have ended"));
        }
    }

    /// Prints without garbling the bar.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.0.suspend(print);
    }
}
