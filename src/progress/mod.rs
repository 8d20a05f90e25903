//! A progress bar on standard error, if that is a terminal.

mod forecast;

use std::{
    fmt::Write,
    time::{Duration, Instant},
};

use forecast::Forecast;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use parking_lot::Mutex;
use rewake_analyzer::Activity;
use rewake_report::text::count;

use crate::{memory, messages};

const INSTRUCTIONS: &str = "{wide_bar} {percent:>3}% {rate:>5} instructions/s, {eta} left";

fn style(template: &str) -> ProgressStyle {
    let rate = |state: &ProgressState, out: &mut dyn Write| {
        let _ = out.write_str(&count(state.per_sec() as u64));
    };
    ProgressStyle::with_template(template).expect("the template is valid").with_key("rate", rate)
}

/// Shows work that is counted in instructions. It leaves nothing on the screen when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(action: &'static str) -> Self {
        let bar = ProgressBar::no_length().with_style(style(&format!("{action} {INSTRUCTIONS}")));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn set(&self, done: u64, total: u64) {
        if self.0.length() != Some(total) {
            self.0.set_length(total);
        }
        // Workers report out of order, and a step back would restart the estimate.
        self.0.set_position(done.max(self.0.position()));
    }
}

/// Shows each activity of an analysis in turn. With or without a terminal, it announces a long one.
pub struct Activities {
    progress: Progress,
    state: Mutex<State>,
}

struct State {
    activity: Activity,
    since: Instant,
    forecast: Forecast,
    /// What to suggest for a long analysis, until that has been done.
    shortcuts: Option<String>,
}

impl Activities {
    pub fn new(shortcuts: Option<String>) -> Self {
        let state = State {
            activity: Activity::Preparing,
            since: Instant::now(),
            forecast: Forecast::default(),
            shortcuts,
        };
        let activities = Self { progress: Progress::new(""), state: Mutex::new(state) };
        activities.show(Activity::Preparing);
        if !activities.progress.0.is_hidden() {
            activities.progress.0.enable_steady_tick(Duration::from_millis(200));
        }
        activities
    }

    pub fn set(&self, activity: Activity, done: u64, total: u64) {
        let mut state = self.state.lock();
        if activity != state.activity {
            state.activity = activity;
            state.since = Instant::now();
            self.show(activity);
            // The next activity needs blocks of other sizes.
            memory::trim();
        }
        self.progress.set(done, total);
        let elapsed = state.since.elapsed();
        if activity == Activity::Analyzing
            && let Some(left) = state.forecast.long_wait(elapsed, done, total)
            && let Some(shortcuts) = state.shortcuts.take()
        {
            let left = HumanDuration(left);
            let note = format!("the analysis will take about {left} more; for less, {shortcuts}");
            self.progress.0.suspend(|| messages::note(note));
        }
    }

    fn show(&self, activity: Activity) {
        let template = match activity {
            Activity::Preparing => "Preparing, {elapsed}",
            Activity::FindingPhases => &format!("Finding phases {INSTRUCTIONS}"),
            Activity::Analyzing => &format!("Analyzing {INSTRUCTIONS}"),
            Activity::Joining => "Joining {wide_bar} {percent:>3}%, {eta} left",
            Activity::Writing => "Writing tables {wide_bar} {pos} of {len} parts, {elapsed}",
        };
        self.progress.0.set_style(style(template));
        self.progress.0.reset();
    }
}

/// Shows how many tasks have ended. Where there is no terminal, it prints a line for each tenth.
pub struct Tasks(ProgressBar);

impl Tasks {
    pub fn new(count: usize) -> Self {
        let style = style("Analyzing {wide_bar} {pos} of {len} tasks, {eta} left");
        let bar = ProgressBar::new(count as u64).with_style(style);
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
