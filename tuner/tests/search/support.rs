//! Builds a test program in a directory of its own, and tunes it.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use rewake_formats::tables::{MetricRow, Results, TuningRow};
use rewake_tuner::{Build, Compile, Request, tune};
use tempfile::TempDir;

pub struct Project(TempDir);

pub struct Tuned {
    pub rows: Vec<TuningRow>,
    metrics: Vec<MetricRow>,
}

impl Project {
    /// Copies the programs, and runs a shell command among them.
    #[track_caller]
    pub fn build(command: &str) -> Self {
        let project = Self(tempfile::Builder::new().prefix("a project").tempdir().unwrap());
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/search/programs");
        for file in fs::read_dir(programs).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), project.0.path().join(file.file_name())).unwrap();
        }
        let mut shell = Command::new("sh");
        let built = shell.args(["-ec", command]).current_dir(&project.0).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A live search in `./app`, whose file is compiled by `compile` in the project's directory.
    pub fn request(&self, function: &str, compile: &str, candidates: &[&str]) -> Request {
        let database = serde_json::json!([{ "directory": self.0.path(), "command": compile }]);
        fs::write(self.path("compile_commands.json"), database.to_string()).unwrap();
        fs::write(self.path("candidates"), candidates.join("\n")).unwrap();
        let function = function.into();
        let compile = Compile::Database(self.0.path().into());
        let build = Build::File { function, compile, source: None, plain: false };
        Request {
            candidates: Some(self.path("candidates")),
            time_from: Some("ticks".into()),
            force: true,
            ..Request::new(build, vec![self.path("app").into()], self.path("tuned"))
        }
    }

    /// The name and contents of every file, but for the results.
    pub fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> =
            paths.filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect();
        files.sort();
        files
    }
}

/// `work.c`, and a search in a run of it with these arguments.
pub fn work(arguments: &str, candidates: &[&str]) -> (Project, Request) {
    let project = Project::build("gcc -O2 -rdynamic -pthread work.c clock.c -o app");
    let mut request = project.request("work", "gcc -O2 -c work.c", candidates);
    request.command.extend(arguments.split(' ').map(Into::into));
    (project, request)
}

pub fn make_plain(request: &mut Request) {
    if let Build::File { plain, .. } = &mut request.build {
        *plain = true;
    }
}

#[track_caller]
pub fn search(request: &Request) -> Tuned {
    tune(request, &|line| println!("{line}")).unwrap();
    let results = Results::open(&request.output).unwrap();
    Tuned { rows: results.read().unwrap().unwrap(), metrics: results.read().unwrap().unwrap() }
}

/// Asserts that the search fails with all of `words`, and writes no results.
#[track_caller]
pub fn assert_refused(request: &Request, words: &[&str]) {
    let message = tune(request, &|_| ()).unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} in {message}");
    assert!(Results::open(&request.output).is_err());
}

impl Tuned {
    #[track_caller]
    pub fn row(&self, flags: &str) -> &TuningRow {
        self.rows.iter().find(|row| row.flags == flags).expect(flags)
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> i64 {
        self.metrics.iter().find(|row| row.name == name).expect(name).value
    }

    #[track_caller]
    pub fn winner(&self) -> &str {
        let winners: Vec<_> = self.rows.iter().filter(|row| row.winner).collect();
        assert_eq!(winners.len(), 1);
        &winners[0].flags
    }

    /// Asserts that each candidate has the speed-up that its `-DCOST` gives, and that the first won.
    #[track_caller]
    pub fn assert_measured(&self, candidates: &[&str]) {
        for flags in candidates {
            let row = self.row(flags);
            let cost = flags.rsplit_once("-DCOST=").unwrap().1;
            let expected = 100.0 / cost.parse::<f64>().unwrap();
            assert!(
                row.speedup.is_some_and(|speedup| (speedup - expected).abs() < 1e-9),
                "{row:?}"
            );
        }
        assert_eq!(self.winner(), candidates[0]);
    }
}

/// Whether a tool is installed. If not, it says that the test is skipped, or fails under `CI=true`.
pub fn installed(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    if !found {
        assert!(env::var("CI").as_deref() != Ok("true"), "{tool} is missing; add it to .ci/run");
        // Past the harness, which hides what `eprintln!` prints in a passing test.
        let _ = writeln!(io::stderr(), "skipped a test of tuning: {tool} is not installed");
    }
    found
}
