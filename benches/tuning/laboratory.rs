//! Builds the benchmark's programs, and tunes them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use rewake_formats::tables::{MetricRow, Results, TuningRow};
use rewake_tuner::{Build, Compile, Request, tune};

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/tuning");

pub struct Laboratory {
    pub directory: PathBuf,
    pub compiler: String,
}

/// What a search wrote.
pub struct Tuned {
    pub directory: PathBuf,
    pub rows: Vec<TuningRow>,
    metrics: Vec<MetricRow>,
}

impl Tuned {
    pub fn metric(&self, name: &str) -> f64 {
        self.metrics.iter().find(|row| row.name == name).map_or(f64::NAN, |row| row.value as f64)
    }

    pub fn winner(&self) -> &str {
        self.rows.iter().find(|row| row.winner).map_or("", |row| &row.flags)
    }

    pub fn speedup(&self, flags: &str) -> Option<f64> {
        self.rows.iter().find(|row| row.flags == flags)?.speedup
    }
}

/// The names of the kernels, sorted.
pub fn kernels() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(Path::new(SOURCES).join("kernels"))? {
        names.extend(entry?.path().file_stem().map(|stem| stem.to_string_lossy().into_owned()));
    }
    names.sort();
    Ok(names)
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).map(Into::into).unwrap_or_default()
}

fn shell(command: &str, flags: &str) -> Result<()> {
    let status = Command::new("sh").args(["-c", command]).env("TUNE_FLAGS", flags).status()?;
    ensure!(status.success(), "{command} failed");
    Ok(())
}

impl Laboratory {
    fn compile(&self, source: &str) -> String {
        format!("{} -O2 {}", self.compiler, quoted(&Path::new(SOURCES).join(source)))
    }

    /// The shell command that builds a kernel's program with `$TUNE_FLAGS`.
    fn build_command(&self, kernel: &str, program: &Path) -> Result<String> {
        let driver = quoted(&self.directory.join("driver.o"));
        if !self.directory.join("driver.o").exists() {
            shell(&format!("{} -c -o {driver}", self.compile("driver.c")), "")?;
        }
        let compile = self.compile(&format!("kernels/{kernel}.c"));
        Ok(format!("{compile} $TUNE_FLAGS {driver} -lm -o {}", quoted(program)))
    }

    pub fn build(&self, kernel: &str, flags: &str, name: &str) -> Result<PathBuf> {
        let program = self.directory.join(name);
        shell(&self.build_command(kernel, &program)?, flags).map(|()| program)
    }

    /// A live search of all built-in candidates.
    pub fn live(&self, kernel: &str) -> Result<Tuned> {
        let program = self.build(kernel, "", "original")?;
        let request = self.live_request(&format!("kernels/{kernel}.c"), &program, kernel);
        self.search(&Request { all: true, ..request }).with_context(|| kernel.to_owned())
    }

    /// A real build and a run for each of them.
    pub fn exhaustive(&self, kernel: &str) -> Result<Tuned> {
        let program = self.directory.join("rebuilt");
        let build = Build::Shell(self.build_command(kernel, &program)?);
        let output = self.directory.join(format!("{kernel}-exhaustive"));
        self.search(&Request { all: true, ..Request::new(build, vec![program.into()], output) })
    }

    /// A live search of `candidates` in one of the programs of `rhythms.c`.
    pub fn rhythm(&self, name: &str, candidates: &str) -> Result<Tuned> {
        let (program, list) = (self.directory.join("rhythms"), self.directory.join("list.txt"));
        shell(&format!("{} -o {}", self.compile("rhythms.c"), quoted(&program)), "")?;
        fs::write(&list, candidates)?;
        let mut request = self.live_request("rhythms.c", &program, name);
        request.command.push(name.into());
        self.search(&Request { candidates: Some(list), ..request })
    }

    fn live_request(&self, source: &str, program: &Path, name: &str) -> Request {
        let compile = Compile::Command(self.compile(source));
        let build = Build::File { function: "kernel".into(), compile, source: None, plain: false };
        Request::new(build, vec![program.into()], self.directory.join(name))
    }

    /// Results that are there already are used as they are.
    fn search(&self, request: &Request) -> Result<Tuned> {
        if Results::open(&request.output).is_err() {
            tune(request, &|_| ())?;
        }
        let results = Results::open(&request.output)?;
        let (rows, metrics) =
            (results.read()?.unwrap_or_default(), results.read()?.unwrap_or_default());
        Ok(Tuned { directory: request.output.clone(), rows, metrics })
    }
}

/// The median ratio of the times of two programs, run by turns.
pub fn time_ratio(a: &Path, b: &Path) -> Result<f64> {
    const PAIRS: usize = 9;
    let time = |program| -> Result<f64> {
        let start = Instant::now();
        ensure!(Command::new(program).stdout(Stdio::null()).status()?.success(), "a kernel failed");
        Ok(start.elapsed().as_secs_f64())
    };
    let mut ratios = (0..PAIRS).map(|_| Ok(time(a)? / time(b)?)).collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    Ok(ratios[PAIRS / 2])
}
