//! `rewake tune`: the fastest way to compile a hot function.

use std::{
    ffi::OsString,
    io::{self, Write},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use rewake_formats::tables::Results;
use rewake_tuner::{Build, Checks, Compile, Request, tune};

use crate::{messages, units};

const EXAMPLES: &str = "\
Example: rewake tune --function solve --compile 'gcc -O2 -c solver.c' -o tuned -- ./app input.dat
         rewake tune --function solve --compile-commands build -o tuned -- build/app input.dat
         rewake tune --build 'make -B CFLAGS=\"-O2 $TUNE_FLAGS\"' -o tuned -- ./app input.dat";

/// Find the compiler flags that make a function fastest, by trying many in one run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("how").required(true))]
pub struct Arguments {
    /// The C, C++ or Fortran function to tune
    #[arg(long, value_name = "NAME", required_unless_present = "build", value_parser = NonEmptyStringValueParser::new())]
    function: Option<String>,
    /// The command that compiles its source file, or that builds the whole program
    #[arg(long, value_name = "COMMAND", group = "how")]
    compile: Option<String>,
    /// A compile_commands.json that has this command, or its directory
    #[arg(long, value_name = "FILE", group = "how")]
    compile_commands: Option<PathBuf>,
    /// The function's source file, if several have such a function
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    /// Give each candidate a whole run, for a function that is inlined or has no stable calls
    #[arg(long)]
    plain: bool,
    /// In place of a function: a shell command that builds the program with the flags in $TUNE_FLAGS
    #[arg(long, value_name = "COMMAND", group = "how", conflicts_with_all = ["function", "source"])]
    build: Option<String>,
    /// Your own candidates: the flags of one on each line, or what `rewake train` wrote
    #[arg(long, value_name = "FILE")]
    candidates: Option<PathBuf>,
    /// Try all built-in candidates, not only the 16 trained ones
    #[arg(long, conflicts_with = "candidates")]
    all: bool,
    /// Measure only this many, the most promising first
    #[arg(long, value_name = "N")]
    evaluations: Option<NonZeroUsize>,
    /// Also try flags that change floating-point results. They usually need --tolerance
    #[arg(long)]
    fast_math: bool,
    /// A file that the program writes, and that must stay the same like its output; repeatable
    #[arg(long, value_name = "FILE")]
    check: Vec<PathBuf>,
    /// Lines of output with this text may differ; repeatable
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    ignore: Vec<String>,
    /// Numbers in the output may differ by this share, such as 1e-9
    #[arg(long, value_name = "E", default_value = "0", value_parser = share)]
    tolerance: f64,
    /// Take a run's time from the number that the program prints after this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    time_from: Option<String>,
    /// A longer run has hung [default: ten times the original's, and 10 s more]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// How many compilers run at once [default: one per core]
    #[arg(short, long, value_name = "N", value_parser = units::jobs)]
    jobs: Option<NonZeroUsize>,
    /// Where to write the tables
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Replace the tables in the output directory
    #[arg(long)]
    force: bool,
    /// The program and its arguments. It runs several times
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..1.0).contains(share))
        .ok_or("expected a share below 1, such as 1e-9")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0);
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds above 0")
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let Arguments { source, plain, check: files, ignore, tolerance, .. } = arguments;
    let database = arguments.compile_commands.map(Compile::Database);
    let build = match arguments.function.zip(arguments.compile.map(Compile::Command).or(database)) {
        Some((function, compile)) => Build::File { function, compile, source, plain },
        None => Build::Shell(arguments.build.unwrap_or_default()),
    };
    let request = Request {
        candidates: arguments.candidates,
        all: arguments.all,
        evaluations: arguments.evaluations,
        fast_math: arguments.fast_math,
        checks: Checks { files, ignore, tolerance },
        time_from: arguments.time_from,
        timeout: arguments.timeout,
        jobs: arguments.jobs.unwrap_or_else(super::all_cores),
        force: arguments.force,
        ..Request::new(build, arguments.command, arguments.output)
    };
    tune(&request, &|line| messages::note(line))?;
    let summary = rewake_report::tuning(&Results::open(&request.output)?)?.unwrap_or_default();
    Ok(io::stdout().write_all(summary.as_bytes())?)
}
