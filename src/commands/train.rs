//! `rewake train`: a short list of candidates for `rewake tune`, from its earlier results.

use std::{io::Write, num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use rewake_tuner::Candidates;

use crate::output::Output;

/// Choose candidates for `rewake tune`, and learn their order, from its results on your programs
#[derive(clap::Args)]
#[command(after_help = "Example: rewake train tuned-heat tuned-waves tuned-flow -o candidates.txt")]
pub struct Arguments {
    /// Results of `rewake tune`, best with --all, one for each function or program
    #[arg(required = true, value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// How many candidates to keep
    #[arg(long, value_name = "N", default_value = "16")]
    keep: NonZeroUsize,
    /// The file to write, for `rewake tune --candidates`
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the file
    #[arg(long)]
    force: bool,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let mut file = Output::create(&arguments.output, arguments.force)?;
    write!(file, "{}", Candidates::train(&arguments.directories, arguments.keep)?)?;
    file.finish()
}
