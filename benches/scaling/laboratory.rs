//! Records and analyzes the programs, has them predicted, and reads the results.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rewake_formats::tables::{
    CacheLevelRow, MetricRow, Results, ReuseAccuracyRow, ReuseCurveRow, Table, metric,
};

const REWAKE: &str = env!("CARGO_BIN_EXE_rewake");
const CC: [&str; 5] = ["-O3", "-ffast-math", "-g", "-march=x86-64-v3", "-fopenmp"];

/// The paper's caches are 32 KiB for each core, and 4 to 128 MiB shared. These are a sixteenth of
/// that, since the problems are small too.
const FIRST_LEVEL: &str = "2K:4";
const LAST_LEVELS: [i64; 6] = [256 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20, 8 << 20];
const WAYS: u32 = 32;

/// The thread counts that predictions are made from.
const MEASURED: [u64; 2] = [2, 4];

pub struct Program {
    pub name: String,
    pub path: PathBuf,
    /// Its argument and its problem size, rising. Cores are predicted at the last.
    pub sizes: Option<[(u64, u64); 3]>,
}

pub struct Laboratory {
    directory: PathBuf,
    threads: Vec<u64>,
}

impl Laboratory {
    pub fn new(directory: &Path, threads: Vec<u64>) -> Result<Self> {
        ensure!(threads.iter().all(|&count| count > MEASURED[1]), "--threads must all be above 4");
        fs::create_dir_all(directory)?;
        Ok(Self { directory: directory.canonicalize()?, threads })
    }

    /// Compiles one of the kernels.
    pub fn build(&self, name: &str) -> Result<PathBuf> {
        let source = format!("{}/benches/scaling/kernels/{name}.c", env!("CARGO_MANIFEST_DIR"));
        self.run(Command::new("cc").args(CC).args(["-o", name, &source, "-lm"]))?;
        Ok(self.directory.join(name))
    }

    /// The figures under the table's headings. Those of sizes are missing if it has none.
    pub fn figures(&self, program: &Program) -> Result<Vec<f64>> {
        let profiles = |argument, threads: &[u64], simulates| -> Result<Vec<_>> {
            threads.iter().map(|&count| self.profile(program, argument, count, simulates)).collect()
        };
        let largest = program.sizes.map(|sizes| sizes[2].0);
        let (few, many) =
            (profiles(largest, &MEASURED, false)?, profiles(largest, &self.threads, true)?);
        let cores = list(self.threads.iter().copied());
        let predicted = self.predict(&[&few[..], &many].concat(), &["--cores", &cores])?;
        let most = self.threads.iter().max().map(|&most| most as i64);
        let mut figures = Vec::from(accuracies(&predicted, |_| true)?);
        figures.extend(accuracies(&predicted, |cores| Some(cores) == most)?);
        let mut errors = [Vec::new(), Vec::new()];
        for (name, &cores) in many.iter().zip(&self.threads) {
            let measured = Results::open(&self.directory.join(name))?;
            for (errors, estimate) in errors.iter_mut().zip([&predicted, &measured]) {
                errors.extend(miss_errors(estimate, &measured, cores as i64)?);
            }
        }
        figures.extend(errors.map(mean));

        if let Some([small, medium, large]) = program.sizes {
            let smaller = [
                profiles(Some(small.0), &MEASURED, false)?,
                profiles(Some(medium.0), &MEASURED, false)?,
            ];
            let inputs = [smaller.concat(), few, many].concat();
            let sizes = [small.1, small.1, medium.1, medium.1]
                .into_iter()
                .chain(std::iter::repeat(large.1));
            let (sizes, target) = (list(sizes.take(inputs.len())), large.1.to_string());
            let predicted = self.predict(&inputs, &["--sizes", &sizes, "--to-size", &target])?;
            let is_measured = |cores| MEASURED.contains(&(cores as u64));
            figures.extend(accuracies(&predicted, is_measured)?);
            figures.extend(accuracies(&predicted, |cores| !is_measured(cores))?);
        }
        Ok(figures)
    }

    /// Records and analyzes one run, unless that was done. Returns the name of its results.
    fn profile(
        &self,
        program: &Program,
        argument: Option<u64>,
        threads: u64,
        simulates: bool,
    ) -> Result<String> {
        let name = format!("{}-{}-{threads}", program.name, argument.unwrap_or(0));
        if Results::open(&self.directory.join(&name)).is_ok() {
            return Ok(name);
        }
        let trace = format!("{name}.rwk");
        let mut record = Command::new(REWAKE);
        record.args(["record", "--force", "-o", &trace, "--"]).arg(&program.path);
        // Waiting is left out either way, but spinning takes time to record.
        record.env("OMP_NUM_THREADS", threads.to_string()).env("OMP_WAIT_POLICY", "passive");
        self.run(record.args(argument.map(|argument| argument.to_string())))?;
        let mut analyze = Command::new(REWAKE);
        analyze.args(["analyze", &trace, "-o", &name, "--interleave", "uniform", "--only"]);
        analyze.arg(if simulates { "reuse,cache" } else { "reuse" });
        for size in LAST_LEVELS.iter().filter(|_| simulates) {
            analyze.args(["--cache", &format!("{FIRST_LEVEL},{size}:{WAYS}")]);
        }
        self.run(&mut analyze)?;
        fs::remove_file(self.directory.join(trace))?;
        Ok(name)
    }

    fn predict(&self, inputs: &[String], flags: &[&str]) -> Result<Results> {
        let output = format!("{}-predicted", inputs[0]);
        self.run(
            Command::new(REWAKE)
                .args(["predict", "--force", "-o", &output])
                .args(inputs)
                .args(flags),
        )?;
        Ok(Results::open(&self.directory.join(output))?)
    }

    fn run(&self, command: &mut Command) -> Result<()> {
        let output = command
            .current_dir(&self.directory)
            .output()
            .with_context(|| format!("{command:?}"))?;
        ensure!(
            output.status.success(),
            "{command:?}: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}

/// The mean profile accuracy of CRD and of PRD, over some core counts.
fn accuracies(predicted: &Results, counts: impl Fn(i64) -> bool) -> Result<[f64; 2]> {
    let checks = rows::<ReuseAccuracyRow>(predicted)?;
    Ok(["crd", "prd"].map(|profile| {
        let chosen = checks.iter().filter(|check| check.profile == profile && counts(check.cores));
        mean(chosen.map(|check| check.profile_accuracy))
    }))
}

/// For each last level, how far a CRD profile's MPKI is from the simulated, as a share of that.
fn miss_errors(estimate: &Results, measured: &Results, cores: i64) -> Result<Vec<f64>> {
    let metrics = rows::<MetricRow>(measured)?;
    let instructions = metrics.iter().find(|row| row.name == metric::PROFILED_INSTRUCTIONS);
    let thousands = instructions.context("no count of instructions")?.value as f64 / 1000.0;
    let (curves, mut levels) = (rows::<ReuseCurveRow>(estimate)?, rows::<CacheLevelRow>(measured)?);
    levels.retain(|level| level.unit == "cache" && level.level == 2);
    ensure!(levels.len() == LAST_LEVELS.len(), "the kept profiles have other caches; remove them");
    let error = |level: &CacheLevelRow| {
        let fits = |point: &&ReuseCurveRow| {
            point.profile == "crd"
                && point.cores == cores
                && point.capacity <= level.entries * level.line_size
        };
        let point =
            curves.iter().rfind(fits).with_context(|| format!("no profile has {cores} cores"))?;
        Ok((point.mpki.context("no count of instructions")?
            / (level.counts.misses as f64 / thousands)
            - 1.0)
            .abs())
    };
    levels.iter().map(error).collect()
}

fn rows<T: Table>(results: &Results) -> Result<Vec<T>> {
    results.read()?.with_context(|| format!("there is no table {}", T::NAME))
}

fn list(numbers: impl Iterator<Item = u64>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}
