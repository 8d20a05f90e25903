//! Reads DynamoRIO's drmemtrace files: one for each thread, one for each core, or one for all threads.
//!
//! `directory` finds the files, and `stream` reads one. A thread moves between the files of cores, so
//! those are read side by side.

mod directory;
mod stream;

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    path::{Path, PathBuf},
};

pub use stream::starts;
use stream::{Stream, Threads};

use super::{
    ImportError, ImportOptions, Result, builder::Builder, input::Input, quoted, refuse, unopened,
};

/// Reads a trace that is one file.
pub fn read(input: Input, builder: &mut Builder) -> Result<()> {
    let mut stream = Stream::new(input)?;
    let mut threads = Threads::default();
    while stream.run(&mut threads, builder)?.is_some() {}
    if stream.is_core() {
        if threads.overlaps > 0 {
            return refuse(
                "it joins the files of several cores; name a directory with each of them",
            );
        }
        builder.filter("only what ran on one core");
    }
    threads.finish(builder)
}

pub fn read_directory(path: &Path, options: &ImportOptions, builder: &mut Builder) -> Result<()> {
    let files = directory::files(path)?;
    let mut threads = Threads::default();
    for group in &files.groups {
        read_group(path, group, options, &mut threads, builder)?;
    }
    if files.unconverted_windows > 0 {
        builder.filter("only the windows that DynamoRIO had converted");
        builder.remark(
            "windows were left out until `drrun -t drmemtrace -indir DIR/raw/window.NNNN` converts them",
            files.unconverted_windows,
        );
    }
    if threads.overlaps > 0 {
        builder.remark(
            "turns of a thread overlap by their cores' clocks, so their order may be wrong",
            threads.overlaps,
        );
    }
    threads.finish(builder)
}

/// Reads the files of threads one after another, and those of cores in the order of their turns.
fn read_group(
    top: &Path,
    paths: &[PathBuf],
    options: &ImportOptions,
    threads: &mut Threads,
    builder: &mut Builder,
) -> Result<()> {
    let in_file = |path: &Path, error: ImportError| {
        error.at(quoted(path.strip_prefix(top).unwrap_or(path).as_os_str().as_encoded_bytes()))
    };
    let open = |path: &Path| {
        Stream::new(Input::of_file(crate::files::open_source(path).map_err(unopened)?, options)?)
    };
    let mut cores = Vec::new();
    let mut turns = BinaryHeap::new();
    for path in paths {
        let mut stream = open(path).map_err(|error| in_file(path, error))?;
        if let Some(time) = stream.run(threads, builder).map_err(|error| in_file(path, error))? {
            turns.push(Reverse((time, cores.len())));
            cores.push((path, stream));
        }
    }
    while let Some(Reverse((_, core))) = turns.pop() {
        let (path, stream) = &mut cores[core];
        let next = stream.run(threads, builder).map_err(|error| in_file(path, error))?;
        turns.extend(next.map(|time| Reverse((time, core))));
    }
    Ok(())
}
