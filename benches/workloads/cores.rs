//! Estimates the time of an analysis on many cores, by scheduling the tasks that it had on this machine.

use std::{cmp::Reverse, collections::BinaryHeap};

use anyhow::Result;
use rewake_analyzer::TaskTime;

use crate::table::number;

const CORES: [usize; 3] = [1, 16, 64];

/// The seconds of one run of `analyze` on each of [`CORES`].
#[derive(Clone, Copy)]
pub struct Estimate([f64; 3]);

impl Estimate {
    /// From what `--timings` wrote.
    pub fn new(lines: &str) -> Result<Self> {
        let tasks: Vec<TaskTime> =
            lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(Self(CORES.map(|cores| schedule(&tasks, cores))))
    }
}

/// Whenever a core is free, it takes the lowest of the tasks that are ready.
fn schedule(tasks: &[TaskTime], cores: usize) -> f64 {
    let mut awaited = Vec::from_iter(tasks.iter().map(|task| task.after.len()));
    let mut followers = vec![Vec::new(); tasks.len()];
    for task in tasks {
        task.after.iter().for_each(|earlier| followers[earlier.0].push(task.id.0));
    }
    let mut ready =
        BinaryHeap::from_iter((0..tasks.len()).filter(|&id| awaited[id] == 0).map(Reverse));
    // By their end, in nanoseconds.
    let mut running = BinaryHeap::new();
    let mut now = 0;
    loop {
        while running.len() < cores
            && let Some(Reverse(id)) = ready.pop()
        {
            running.push(Reverse((now + (tasks[id].seconds * 1e9) as u64, id)));
        }
        let Some(Reverse((end, id))) = running.pop() else { return now as f64 / 1e9 };
        now = end;
        for &follower in &followers[id] {
            awaited[follower] -= 1;
            ready.extend((awaited[follower] == 0).then_some(Reverse(follower)));
        }
    }
}

/// The analyses of one case, and its native time.
pub struct Estimates {
    pub native: f64,
    pub by_analysis: Vec<(&'static str, Estimate)>,
}

/// Prints each analysis's time on the most cores in each case, and its geometric mean on each number.
pub fn print(cases: &[(&str, Estimates)]) {
    let Some((_, first)) = cases.first().filter(|case| !case.1.by_analysis.is_empty()) else {
        return;
    };
    let names: String = cases.iter().map(|case| format!("{:>13}", case.0)).collect();
    let means: String =
        CORES.iter().map(|cores| format!("{:>16}", format!("geomean on {cores}"))).collect();
    println!("\nx native, estimated\n{:<22}{names}{means}", format!("on {} cores", CORES[2]));
    for (index, (analysis, _)) in first.by_analysis.iter().enumerate() {
        let ratios = |column: usize| {
            cases.iter().map(move |(_, case)| case.by_analysis[index].1.0[column] / case.native)
        };
        let mean = |column| (ratios(column).map(f64::ln).sum::<f64>() / cases.len() as f64).exp();
        let each: String = ratios(2).map(|ratio| format!("{:>13}", number(Some(ratio)))).collect();
        let means: String =
            (0..3).map(|column| format!("{:>16}", number(Some(mean(column))))).collect();
        println!("{analysis:<22}{each}{means}");
    }
}
