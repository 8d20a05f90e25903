//! How much of an analysis only one core can do, and what that leaves for many.

use rewake_analyzer::ReplayTimes;

use crate::table::number;

const CORES: f64 = 64.0;

/// The seconds of one run of `analyze`.
#[derive(Clone, Copy)]
pub struct Split {
    /// All work, as if one core did it.
    whole: f64,
    /// The longest stage of each replay, and everything outside the replays.
    serial: f64,
}

impl Split {
    pub fn new(elapsed: f64, replays: &[ReplayTimes]) -> Self {
        let sum = |part: fn(&ReplayTimes) -> std::time::Duration| -> f64 {
            replays.iter().map(|replay| part(replay).as_secs_f64()).sum()
        };
        let outside = elapsed - sum(|replay| replay.elapsed);
        Self {
            whole: outside + sum(|replay| replay.work),
            serial: outside + sum(|replay| replay.longest.1),
        }
    }

    /// By Amdahl's law.
    fn on_many_cores(self) -> f64 {
        self.serial + (self.whole - self.serial) / CORES
    }
}

/// The analyses of one case, and its native time.
pub struct Splits {
    pub native: f64,
    pub by_analysis: Vec<(&'static str, Split)>,
}

/// Prints each analysis's serial share in each case, and the geometric means of its times.
pub fn print(cases: &[(&str, Splits)]) {
    let Some((_, first)) = cases.first().filter(|case| !case.1.by_analysis.is_empty()) else {
        return;
    };
    let names: String = cases.iter().map(|case| format!("{:>13}", case.0)).collect();
    let title = "serial share, %";
    println!(
        "\n{title:<22}{names}   geomean  1 core, x native  {CORES} cores, x native (estimate)"
    );
    for (index, (analysis, _)) in first.by_analysis.iter().enumerate() {
        let splits = || cases.iter().map(|(_, case)| (case.by_analysis[index].1, case.native));
        let share = |(split, _): (Split, f64)| 100.0 * split.serial / split.whole;
        let mean = |figure: &dyn Fn((Split, f64)) -> f64| {
            let logarithms: f64 = splits().map(|split| figure(split).ln()).sum();
            number(Some((logarithms / cases.len() as f64).exp()))
        };
        let shares: String = splits().map(|split| format!("{:>13.1}", share(split))).collect();
        println!(
            "{analysis:<22}{shares}{:>10}{:>18}{:>20}",
            mean(&share),
            mean(&|(split, native)| split.whole / native),
            mean(&|(split, native)| split.on_many_cores() / native),
        );
    }
}
