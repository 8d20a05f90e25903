//! Turns another tool's trace into an address-only one.
//!
//! `input` unpacks the bytes and `detect` names their format. That format's module reads them as a
//! stream and tells the `builder` what happened. All input is untrusted.

mod builder;
mod champsim;
mod columns;
mod csv;
mod detect;
mod drmemtrace;
mod gaps;
mod input;
mod lines;
mod listings;
mod parquet;
mod text;
mod zip;

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Read, Write},
    path::Path,
    str::FromStr,
};

use builder::Builder;
use input::Input;

/// A format that can be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// DynamoRIO's.
    Drmemtrace,
    /// ChampSim's, with standard or CloudSuite records.
    Champsim,
    /// That of Valgrind's `lackey --trace-mem=yes`.
    Lackey,
    /// Dinero's, traditional or extended.
    Dinero,
    /// That of Pin's example tool.
    Pinatrace,
    /// Lines with a kind and an address, and no header.
    Text,
    /// A table as text.
    Csv,
    /// A table in Parquet.
    Parquet,
}

impl Format {
    /// All of them.
    pub const ALL: [Self; 8] = [
        Self::Drmemtrace,
        Self::Champsim,
        Self::Lackey,
        Self::Dinero,
        Self::Pinatrace,
        Self::Text,
        Self::Csv,
        Self::Parquet,
    ];

    /// Its name for `--format`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Drmemtrace => "drmemtrace",
            Self::Champsim => "champsim",
            Self::Lackey => "lackey",
            Self::Dinero => "dinero",
            Self::Pinatrace => "pinatrace",
            Self::Text => "text",
            Self::Csv => "csv",
            Self::Parquet => "parquet",
        }
    }

    fn names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = if text.eq_ignore_ascii_case("cloudsuite") { "champsim" } else { text };
        let found = Self::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("expected one of {}", Self::names()))
    }
}

/// How a table writes addresses that have no `0x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Radix {
    /// In base 10.
    Decimal,
    /// In base 16.
    Hexadecimal,
}

impl FromStr for Radix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "10" | "dec" | "decimal" => Ok(Self::Decimal),
            "16" | "hex" | "hexadecimal" => Ok(Self::Hexadecimal),
            _ => Err("expected 10 or 16"),
        }
    }
}

/// The user's choices.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// The format, if it is not to be detected.
    pub format: Option<Format>,
    /// The radix, if it is not to be detected.
    pub radix: Option<Radix>,
    /// The names of the columns of headerless text, if they are not to be detected.
    pub columns: Vec<String>,
    /// The most bytes that a file may unpack to, in place of a limit by its size.
    pub max_size: Option<u64>,
}

/// What an import found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Imported {
    /// The name of the format.
    pub format: &'static str,
    /// How many threads did anything.
    pub threads: u64,
    /// How many instructions the input lists. Some formats list none.
    pub instructions: u64,
    /// How many accesses read.
    pub loads: u64,
    /// How many write.
    pub stores: u64,
    /// What it holds, if that is only some of the run's references.
    pub filtered: Option<&'static str>,
    /// What was left out or assumed, and how often; 0 if it is no matter of counting.
    pub remarks: BTreeMap<String, u64>,
}

/// Why an import stopped. Each message gives the cause and the fix; callers add the path.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// The input cannot be read, or breaks its format or a limit.
    #[error("{0}")]
    Input(String),
    /// The trace cannot be written.
    #[error(transparent)]
    Output(#[from] io::Error),
}

type Result<T, E = ImportError> = std::result::Result<T, E>;

impl ImportError {
    /// Says where in the input it happened.
    fn at(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Input(what) => Self::Input(format!("{place}: {what}")),
            output => output,
        }
    }
}

fn refuse<T>(what: impl Into<String>) -> Result<T> {
    Err(ImportError::Input(what.into()))
}

/// A piece of the input, made fit for a message.
fn quoted(text: &[u8]) -> String {
    const SHOWN: usize = 40;
    let start = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    format!("`{}{}`", start.escape_debug(), if text.len() > SHOWN { "..." } else { "" })
}

/// Imports a file, a named pipe, or a directory of drmemtrace files.
pub fn import(path: &Path, options: &ImportOptions, out: &mut dyn Write) -> Result<Imported> {
    if !path.is_dir() {
        return convert(
            Input::of_file(crate::files::open_source(path).map_err(unopened)?, options)?,
            options,
            out,
        );
    }
    if options.format.is_some_and(|format| format != Format::Drmemtrace)
        || !options.columns.is_empty()
    {
        return refuse("only a drmemtrace trace can be a directory; name a file");
    }
    let mut builder = Builder::new(Format::Drmemtrace, out)?;
    drmemtrace::read_directory(path, options, &mut builder)?;
    builder.finish()
}

/// Imports a stream, such as standard input.
pub fn import_stream(
    stream: impl Read,
    options: &ImportOptions,
    out: &mut dyn Write,
) -> Result<Imported> {
    convert(Input::of_stream(stream, options)?, options, out)
}

fn unopened(error: io::Error) -> ImportError {
    ImportError::Input(format!("{error}; check the path and its permissions"))
}

fn convert(input: Input, options: &ImportOptions, out: &mut dyn Write) -> Result<Imported> {
    let format = detect::format(input.head(), options)?;
    let mut builder = Builder::new(format, out)?;
    match format {
        Format::Drmemtrace => drmemtrace::read(input, &mut builder),
        Format::Champsim => champsim::read(input, &mut builder),
        Format::Lackey | Format::Dinero | Format::Pinatrace => {
            listings::read(format, input, &mut builder)
        }
        Format::Text => text::read(input, options, &mut builder),
        Format::Csv => csv::read(input, options.radix, &mut builder),
        Format::Parquet => parquet::read(input, options, &mut builder),
    }?;
    builder.finish()
}
