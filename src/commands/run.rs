//! `rewake run`: records a program, analyzes the trace, and prints the summary.

use std::{
    env, fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use clap::{Args, parser::ValueSource};
use console::Term;
use rewake_formats::tables::ResultWriter;

use super::{
    TRACE_NAME,
    analyze::{self, AnalysisFlags},
    record::{self, RecordFlags},
    report::{self, ReportFlags},
    timings::TimingsFlag,
};
use crate::{messages, stops};

const NUMBERED: &str = "rewake-";

/// Record a program, analyze it, and print where it wastes work
#[derive(clap::Args)]
#[command(after_help = "Example: rewake run -- gzip -c README.md > /dev/null")]
pub struct Arguments {
    /// Where to keep the trace and the tables; %p, %h and %r work as for `record` [default: a new
    /// rewake-N]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Replace the trace and the tables in DIR
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    analysis: AnalysisFlags,
    #[command(flatten)]
    timings: TimingsFlag,
    #[command(flatten)]
    report: ReportFlags,
    #[command(flatten)]
    record: RecordFlags,
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    let options = arguments.analysis.options(arguments.force)?;
    let output = match &arguments.output {
        Some(pattern) => Output::named(record::expand(pattern)),
        None => Output::numbered()?,
    };
    let directory = &output.directory;
    let trace = output.directory.join(TRACE_NAME);
    // Makes the directory, and refuses a bad one now, not after a long recording.
    ResultWriter::create(directory, "", arguments.force)?;
    let log = arguments.timings.open(arguments.force)?;

    let recording = record::record(&trace, arguments.force, &arguments.record)?;
    stops::set_parting_note(&format!(
        "the trace is kept; to go on, run: {}",
        resumption(&trace, directory, arguments.force)
    ));
    stops::watch(true)?;
    // The summary has the warnings.
    analyze::analyze_quietly(&trace, directory, &options, &log.timings)?;
    log.save()?;
    let summary = report::render(directory, &arguments.report, &Term::stderr())?;
    // If nobody reads the stream any more, the program's status still counts.
    let _ = write!(io::stderr(), "\n{summary}\n");
    let shown = directory.display();
    messages::note(format_args!("the trace and the tables are in {shown}"));
    messages::note(format_args!(
        "for a page with all findings: rewake report {shown} --html report.html"
    ));
    let status = record::program_status(&recording);
    if status != 0 {
        messages::note(format_args!("the program ended with status {status}, and so does rewake"));
    }
    Ok(status)
}

/// The shell command that does the rest of this run.
fn resumption(trace: &Path, directory: &Path, force: bool) -> String {
    let path = |path: &Path| match path.as_os_str().as_encoded_bytes().starts_with(b"-") {
        true => Path::new(".").join(path).display().to_string(),
        false => path.display().to_string(),
    };
    let mut words = vec![path(trace), "-o".into(), path(directory)];
    words.extend(force.then(|| "--force".into()));
    words.extend(analysis_words());
    let quoted = |words: &[String]| {
        shlex::try_join(words.iter().map(String::as_str)).expect("no argument holds a NUL")
    };
    format!("rewake analyze {} && rewake report {}", quoted(&words), quoted(&[path(directory)]))
}

/// The options of the analysis, as the user gave them.
fn analysis_words() -> Vec<String> {
    let run = Arguments::augment_args(clap::Command::new("run"));
    let given = run.get_matches_from(env::args_os().skip(1));
    let mut words = Vec::new();
    for option in AnalysisFlags::augment_args(clap::Command::new("analyze")).get_arguments() {
        let id = option.get_id().as_str();
        if given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        for value in given.get_raw(id).into_iter().flatten() {
            words.extend(option.get_long().map(|name| format!("--{name}")));
            words
                .extend(option.get_action().takes_values().then(|| value.to_string_lossy().into()));
        }
    }
    words
}

/// The output directory. What was made for it is removed again if it stays empty.
struct Output {
    directory: PathBuf,
    /// How many of the path's last components are new.
    new: usize,
}

impl Output {
    fn named(directory: PathBuf) -> Self {
        let is_new = |path: &&Path| path.symlink_metadata().is_err();
        Self { new: directory.ancestors().take_while(is_new).count(), directory }
    }

    /// Makes the folder with the next number, so that the latest run always has the highest.
    fn numbered() -> Result<Self> {
        let names = fs::read_dir(".").into_iter().flatten().flatten().map(|e| e.file_name());
        let used = names.filter_map(|name| name.to_str()?.strip_prefix(NUMBERED)?.parse().ok());
        let mut number = u64::from(used.max().unwrap_or(0u32));
        loop {
            number += 1;
            let directory = format!("{NUMBERED}{number}");
            match fs::create_dir(&directory) {
                Ok(()) => return Ok(Self { directory: directory.into(), new: 1 }),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => bail!("{directory}: {error}; choose another directory with -o"),
            }
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        for path in self.directory.ancestors().take(self.new) {
            let _ = fs::remove_dir(path);
        }
    }
}
