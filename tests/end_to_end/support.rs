//! Builds programs, runs them natively and under `rewake`, and reads the results.

use std::{
    env, fs,
    io::{self, Read, Seek, Write},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rewake_formats::tables::*;
use tempfile::TempDir;

/// The command under test.
pub const REWAKE: &str = env!("CARGO_BIN_EXE_rewake");

/// Only a hang takes this long.
pub const TIME_OUT: Duration = Duration::from_secs(300);

/// A temporary directory in which commands run, so that tests can use short relative names.
pub struct Sandbox(TempDir);

/// A command that has ended.
#[derive(Debug, PartialEq)]
pub struct Ran {
    /// As a shell gives it: 128 + the signal if it was killed.
    pub status: i32,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Sandbox {
    /// The full path of a file in the sandbox.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The names in one of its directories, sorted.
    pub fn list(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Compiles `tests/programs/NAME.c`, `NAME.cc` or `NAME.s` with `cc`, and returns `./NAME`.
    ///
    /// Assembly is linked alone, and starts at `_start`.
    #[track_caller]
    pub fn build(&self, source: &str, flags: &[&str]) -> String {
        let (name, extension) = source.rsplit_once('.').unwrap();
        let program = format!("./{}", name.rsplit('/').next().unwrap());
        let alone: &[_] = if extension == "s" { &["-nostdlib", "-static"] } else { &[] };
        let mut cc = self.command(&["cc", "-o", &program]);
        run(cc.arg(source_path(source)).args(alone).args(flags)).success();
        program
    }

    /// A command that will run in the sandbox with no input. Pass it to [`run`].
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.0).stdin(Stdio::null());
        command.env_remove("COLUMNS").env_remove("NO_COLOR").env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Runs a command without Rewake.
    #[track_caller]
    pub fn native(&self, words: &[&str]) -> Ran {
        run(&mut self.command(words))
    }

    /// Runs `rewake` with these arguments.
    #[track_caller]
    pub fn rewake(&self, arguments: &[&str]) -> Ran {
        run(self.command(&[REWAKE]).args(arguments))
    }

    /// Runs `rewake record -o TRACE -- WORDS`.
    #[track_caller]
    pub fn record(&self, trace: &str, words: &[&str]) -> Ran {
        self.rewake(&[&["record", "-o", trace, "--"], words].concat())
    }

    /// The same, and asserts that output and status are as native, and that the trace verifies.
    #[track_caller]
    pub fn record_checked(&self, trace: &str, words: &[&str]) -> Ran {
        let (native, recorded) = (self.native(words), self.record(trace, words));
        assert_eq!(recorded.status, native.status, "{}", recorded.stderr);
        assert_eq!(recorded.text(), native.text());
        assert!(recorded.stdout == native.stdout, "the outputs differ in bytes that are no text");
        assert!(recorded.stderr.starts_with(&native.stderr), "{}", recorded.stderr);
        self.rewake(&["verify", trace]).success();
        recorded
    }

    /// What `rewake info --json` says of a trace.
    #[track_caller]
    pub fn info(&self, trace: &str) -> serde_json::Value {
        serde_json::from_slice(&self.rewake(&["info", "--json", trace]).success().stdout).unwrap()
    }

    /// Runs `rewake analyze TRACE -o DIRECTORY FLAGS`, and opens the results.
    #[track_caller]
    pub fn analyze(&self, trace: &str, directory: &str, flags: &[&str]) -> Results {
        self.rewake(&[&["analyze", trace, "-o", directory], flags].concat()).success();
        Results::open(&self.path(directory)).unwrap()
    }
}

impl Ran {
    /// Its standard output as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Asserts that its status is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    /// Asserts that it failed with `status`, and printed only one line, which has all of `words`.
    #[track_caller]
    pub fn refusal(&self, status: i32, words: &[&str]) {
        let message = &self.stderr;
        assert_eq!((self.status, message.lines().count()), (status, 1), "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} in {message}");
        assert_eq!(self.text(), "");
    }
}

/// The path of a file in `tests/programs`.
pub fn source_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Runs a command to its end, or kills it and fails after the time-out.
#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    // Files, not pipes: a process that outlives the command cannot keep the test waiting.
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let started = Instant::now();
    while child.try_wait().unwrap().is_none() && started.elapsed() < TIME_OUT {
        thread::sleep(Duration::from_millis(2));
    }
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(started.elapsed() < TIME_OUT, "{command:?} timed out");
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        bytes
    });
    let status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
    Ran { status, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() }
}

/// Whether a tool is installed. If not, the test is [skipped](skip).
#[track_caller]
pub fn installed(tool: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|directory| directory.join(tool).is_file());
    if !found {
        skip(&format!("{tool} is not installed"));
    }
    found
}

/// Whether a C or C++ compiler, with these flags, builds a program that includes `header`. A compiler
/// may be installed without its OpenMP runtime, say. If not, the test is [skipped](skip).
#[track_caller]
pub fn builds_with(compiler: &[&str], header: &str) -> bool {
    if !installed(compiler[0]) {
        return false;
    }
    let sandbox = Sandbox::default();
    let source = if compiler[0].contains("++") { "probe.cc" } else { "probe.c" };
    fs::write(sandbox.path(source), format!("#include <{header}>\nint main(void) {{}}\n")).unwrap();
    let builds = sandbox.native(&[&[compiler[0], source], &compiler[1..]].concat()).status == 0;
    if !builds {
        skip(&format!("`{}` cannot build a program with {header}", compiler.join(" ")));
    }
    builds
}

/// Says that the running test is skipped, and why. Under `CI=true` it fails instead.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "{reason}; have .ci/run provide it");
    skip_for_hardware(reason);
}

/// The same for what nobody can install, and so also under CI.
pub fn skip_for_hardware(reason: &str) {
    let test = thread::current().name().unwrap_or("a test").to_owned();
    // Past the harness, which hides what `eprintln!` prints in a passing test.
    let _ = writeln!(io::stderr(), "skipped {test}: {reason}");
}

/// All rows of a table that must exist.
#[track_caller]
pub fn rows<T: Table>(results: &Results) -> Vec<T> {
    results.read().unwrap().unwrap_or_else(|| panic!("there is no table {}", T::NAME))
}

/// One figure of the `metrics` table.
#[track_caller]
pub fn metric(results: &Results, name: &str) -> i64 {
    rows::<MetricRow>(results).iter().find(|row| row.name == name).expect(name).value
}

/// The number of the line of a test program that holds `marker`.
#[track_caller]
pub fn line_of(source: &str, marker: &str) -> i64 {
    let text = fs::read_to_string(source_path(source)).unwrap();
    1 + text.lines().position(|line| line.contains(marker)).expect(marker) as i64
}

/// Asserts that two runs wrote the same rows in the same order, and some in each table.
#[track_caller]
pub fn assert_same_tables(a: &Results, b: &Results) {
    #[track_caller]
    fn same<T: Table + PartialEq>(a: &Results, b: &Results) -> &'static str {
        let (a, b) = (rows::<T>(a), rows::<T>(b));
        assert!(!a.is_empty() && a == b, "{} is empty or differs", T::NAME);
        T::NAME
    }
    assert_eq!(a.info(), b.info());
    // A program without debugging information has no sources.
    assert_eq!(rows::<SourceRow>(a), rows::<SourceRow>(b));
    let compared = [
        SourceRow::NAME,
        same::<MetricRow>(a, b),
        same::<SiteRow>(a, b),
        same::<ContextRow>(a, b),
        same::<TrivialityRow>(a, b),
        same::<TrivialityGraphRow>(a, b),
        same::<TrivialityThreadRow>(a, b),
        same::<RedundancyRow>(a, b),
        same::<ReuseRow>(a, b),
        same::<ReuseSiteRow>(a, b),
        same::<ReuseRegionRow>(a, b),
        same::<ReuseCurveRow>(a, b),
        same::<ReuseCapacityRow>(a, b),
    ];
    assert!(a.info().tables.iter().all(|name| compared.contains(&name.as_str())));
}
