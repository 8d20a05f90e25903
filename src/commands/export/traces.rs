//! The part of `rewake export` that writes traces.

use std::{fs, num::NonZeroU64, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use rewake_formats::{
    exchange::export::{
        Bbv, Champsim, Compression, Compressor, Dinero, Drmemtrace, Events, Exporter, RecordLayout,
    },
    trace::ThreadId,
};
use rewake_replay::Export;
use rewake_report::Filter;

use super::{Arguments, Format};
use crate::{commands, messages, output::Output, progress::Progress};

/// What SimPoint's authors use.
const DEFAULT_INTERVAL: NonZeroU64 = NonZeroU64::new(100_000_000).unwrap();

/// The compression that a name asks for, if the format's tool can read it.
fn compression(format: Format, path: &Path) -> Result<Option<Compression>> {
    use Compression::*;
    let (cause, usable): (_, &[_]) = match format {
        Format::Parquet => ("Parquet is compressed within, and its readers take nothing else", &[]),
        Format::Champsim | Format::Cloudsuite => {
            ("ChampSim cannot read that compression", &[Gzip, Xz, Bzip2])
        }
        Format::Drmemtrace if path.extension().is_some_and(|ending| ending == "zip") => {
            ("cannot write zip archives", &[Gzip, Lz4, Snappy])
        }
        Format::Drmemtrace => ("DynamoRIO cannot read that compression", &[Gzip, Lz4, Snappy]),
        Format::Bbv => ("SimPoint cannot read that compression", &[Gzip]),
        // Dinero opens no file. It reads a pipe, which any unpacker can fill.
        _ => ("cannot write that compression", &Compression::ALL),
    };
    Compression::of_name(path, usable).map_err(|fix| anyhow!("{}: {cause}; {fix}", path.display()))
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let &Arguments { ref input, ref output, format, force, .. } = arguments;
    let Filter { analyses, functions, files, modules, threads, .. } = arguments.selection.filter();
    if ![analyses, functions, files, modules].iter().all(Vec::is_empty) {
        bail!("of the filters, a trace takes only --thread; cut others out with `rewake slice`");
    }
    let trace = commands::open_trace(input)?;
    if trace.instructions() == 0 && format == Format::Bbv {
        bail!(
            "{} lists no instructions, so it has no blocks; choose another format",
            input.display()
        );
    }
    let export = Export::new(&trace);
    let named: Vec<_> = threads.iter().map(|&thread| thread as u32).collect();
    let threads =
        export.threads(&named).map_err(|error| commands::conversion_error(input, error))?;
    let segments = threads.iter().flat_map(|thread| &trace.threads()[thread.index()].segments);
    let total = segments.map(|segment| segment.instructions()).sum();
    let progress = Progress::new("Exporting");
    let mut done = 0;
    let mut remarks = Vec::new();

    let mut write = |path: &Path, threads: &[ThreadId]| {
        let compression = compression(format, path)?;
        let mut output = Output::create_from(input, path, force)?;
        let mut out = Compressor::new(compression, &mut output)?;
        let mut exporter: Box<dyn Exporter> = match format {
            Format::Parquet => Box::new(Events::new(&mut out)?),
            Format::Champsim => Box::new(Champsim::new(&mut out, RecordLayout::Standard)),
            Format::Cloudsuite => Box::new(Champsim::new(&mut out, RecordLayout::CloudSuite)),
            Format::Drmemtrace => Box::new(Drmemtrace::new(&mut out, &trace)),
            Format::Dinero => Box::new(Dinero(&mut out)),
            Format::Bbv => {
                Box::new(Bbv::new(&mut out, arguments.interval.unwrap_or(DEFAULT_INTERVAL)))
            }
            Format::Callgrind | Format::Pprof => unreachable!("those are for results"),
        };
        let written = export.write(threads, &mut *exporter, &mut |more| {
            done += more;
            progress.set(done, total);
        });
        remarks.extend(written.map_err(|error| commands::conversion_error(input, error))?);
        drop(exporter);
        out.finish()?;
        output.finish()
    };
    let is_directory = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
    if is_directory && format == Format::Drmemtrace {
        // DynamoRIO would take any other file there for one more thread.
        if output.read_dir().is_ok_and(|mut files| files.next().is_some()) {
            bail!("{} is not empty; name a new directory", output.display());
        }
        fs::create_dir_all(output).with_context(|| output.display().to_string())?;
        for &thread in &threads {
            write(&output.join(format!("drmemtrace.{}.trace.gz", thread.0)), &[thread])?;
        }
    } else {
        write(output, &threads)?;
        if threads.len() > 1 && format != Format::Parquet {
            let fix = match format {
                Format::Drmemtrace => "end the output's name in / to get a file for each",
                _ => "pass --thread to get one",
            };
            remarks.push(format!(
                "the {} threads follow each other in the file; {fix}",
                threads.len()
            ));
        }
    }
    drop(progress);
    remarks.iter().for_each(messages::note);
    commands::warn_of_gaps(&trace, input);
    Ok(())
}
