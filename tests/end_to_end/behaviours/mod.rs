//! One tiny program per behaviour that recording must preserve.
//!
//! Each program checks itself (see `tests/programs/check.h`). To add one, write
//! `tests/programs/TOPIC/NAME.c` and put `NAME;` in the table of `TOPIC.rs`.

/// Makes a test of each row: `[TEST =] PROGRAM[.expectation(..)]*;`, with the methods of [`Behaviour`].
macro_rules! behaviours {
    ($($test:ident $(= $program:ident)? $(.$method:ident($($argument:expr),*))*;)*) => {$(
        #[test]
        fn $test() {
            let topic = module_path!().rsplit("::").next().unwrap();
            let name = [$(stringify!($program),)? stringify!($test)][0];
            super::Behaviour::of(&format!("{topic}/{name}"))$(.$method($($argument),*))*.check();
        }
    )*};
}

mod changing_code;
mod confinement;
mod instructions;
mod nothing_lost;
mod options;
mod processes;
mod signals;
mod threads;
mod transparency;

use std::collections::BTreeSet;

use rewake_formats::tables::{Results, SiteRow};

use crate::support::*;

/// A program exits with this, and prints why, if this machine cannot run it.
const SKIPPED: i32 = 77;
/// And of one that needs another CPU.
const SKIPPED_FOR_HARDWARE: i32 = 78;
/// The trace's name in the sandbox.
const TRACE: &str = "t.rwk";

/// A program, how to build and record it, and what must come of that.
#[derive(Default)]
struct Behaviour {
    sandbox: Sandbox,
    source: String,
    flags: &'static [&'static str],
    options: &'static [&'static str],
    arguments: &'static [&'static str],
    /// The words before the command, or before `rewake`.
    launcher: Vec<String>,
    status: i32,
    /// Keys of `rewake info --json`, with their values.
    counts: Vec<(&'static str, u64)>,
    /// Words of the warning about the one process that runs on untraced.
    untraced: Option<&'static str>,
    tool: Option<&'static str>,
}

impl Behaviour {
    fn of(name: &str) -> Self {
        Self { source: format!("{name}.c"), ..Self::default() }
    }

    fn cpp(self) -> Self {
        Self { source: format!("{}c", self.source), ..self }.flags(&["-lstdc++"]).needs("g++")
    }

    /// More flags for the compiler.
    fn flags(self, flags: &'static [&'static str]) -> Self {
        Self { flags, ..self }
    }

    /// Options of `rewake record`.
    fn options(self, options: &'static [&'static str]) -> Self {
        Self { options, ..self }
    }

    fn arguments(self, arguments: &'static [&'static str]) -> Self {
        Self { arguments, ..self }
    }

    fn needs(self, tool: &'static str) -> Self {
        Self { tool: Some(tool), ..self }
    }

    fn killed_by(self, signal: i32) -> Self {
        Self { status: 128 + signal, ..self }
    }

    fn threads(mut self, count: u64) -> Self {
        self.counts.push(("threads", count));
        self
    }

    fn processes(mut self, count: u64) -> Self {
        self.counts.push(("processes", count));
        self
    }

    fn untraced(self, because: &'static str) -> Self {
        Self { untraced: Some(because), ..self }
    }

    /// Builds another file of `tests/programs` for the program to use.
    fn beside(self, source: &str, flags: &[&str]) -> Self {
        self.sandbox.build(source, flags);
        self
    }

    /// Has another program of the topic start the command, which it gets after `arguments` and `--`.
    fn under(mut self, launcher: &str, arguments: &[&str]) -> Self {
        let (topic, _) = self.source.split_once('/').unwrap();
        self.launcher.push(build(&self.sandbox, &format!("{topic}/{launcher}.c"), &[]));
        self.launcher.extend(arguments.iter().chain(&["--"]).map(|&word| word.into()));
        self
    }

    /// Runs the command under these options of `ulimit`.
    fn limited(mut self, limits: &[&str]) -> Self {
        let setup: String = limits.iter().map(|limit| format!("ulimit {limit} && ")).collect();
        self.launcher = ["sh", "-c", &format!("{setup}exec \"$@\""), "sh"].map(Into::into).into();
        self
    }

    /// Runs it natively and recorded, and returns where the trace is, unless it was skipped.
    fn check(self) -> Option<Sandbox> {
        if !self.tool.is_none_or(installed) {
            return None;
        }
        let sandbox = self.sandbox;
        let program = build(&sandbox, &self.source, self.flags);
        let launcher: Vec<_> = self.launcher.iter().map(String::as_str).collect();
        let launch = |recorder: &[&str]| {
            sandbox.native(&[&launcher, recorder, &[program.as_str()], self.arguments].concat())
        };
        let native = launch(&[]);
        if native.status == SKIPPED {
            skip(native.text().trim());
            return None;
        }
        if native.status == SKIPPED_FOR_HARDWARE {
            skip_for_hardware(native.text().trim());
            return None;
        }
        assert_eq!(native.status, self.status, "natively: {}", native.stderr);

        let ran = launch(&[&[REWAKE, "record", "-o", TRACE], self.options].concat());
        assert_eq!(ran.status, native.status, "{}", ran.stderr);
        assert_same_lines(&native.text(), &ran.text());
        assert_eq!(ran.stderr.contains("warning"), self.untraced.is_some(), "{}", ran.stderr);
        assert!(self.untraced.is_none_or(|words| ran.stderr.contains(words)), "{}", ran.stderr);
        sandbox.rewake(&["verify", TRACE]).success();
        let info = sandbox.info(TRACE);
        assert_eq!(info["complete"], true);
        assert_eq!(info["gaps"], u64::from(self.untraced.is_some()));
        for (key, count) in self.counts {
            assert_eq!(info[key], count, "{key}");
        }
        Some(sandbox)
    }
}

/// Builds a program that uses `check.h`.
fn build(sandbox: &Sandbox, source: &str, flags: &[&str]) -> String {
    let include = format!("-I{}", source_path("").display());
    sandbox.build(source, &[&["-O1", "-Wall", "-pthread", &include], flags].concat())
}

/// Shows only the lines that differ.
#[track_caller]
fn assert_same_lines(native: &str, recorded: &str) {
    let differing = native.lines().zip(recorded.lines()).filter(|(a, b)| a != b);
    let shown: Vec<_> = differing.map(|(a, b)| format!("native   {a}\nrecorded {b}")).collect();
    assert!(shown.is_empty(), "{}", shown.join("\n"));
    assert_eq!(native, recorded);
}

/// The functions with an instruction that ran at least this often.
fn functions_run(results: &Results, times: i64) -> BTreeSet<String> {
    let sites = rows::<SiteRow>(results).into_iter().filter(|row| row.executions >= times);
    sites.filter_map(|row| row.site.function.as_deref().map(Into::into)).collect()
}
