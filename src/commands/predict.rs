//! `rewake predict`: reuse profiles for core counts and problem sizes that were not recorded.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use rewake_analyzer::{AnalyzeError, PredictError, Prediction, predict};
use rewake_formats::tables::Results;
use rewake_report::{Filter, Run};

use crate::{messages, units};

/// Predict reuse profiles and cache misses for other core counts or problem sizes
#[derive(clap::Args)]
#[command(
    after_help = "Example: rewake predict threads-2 threads-4 --cores 16,64,256 -o predicted"
)]
pub struct Arguments {
    /// Results of `analyze --interleave uniform` at two core counts, two sizes, or both. Any further
    /// ones are compared with what is predicted for them
    #[arg(required = true, num_args = 2.., value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// The core counts to predict, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = units::count, required_unless_present = "to_size")]
    cores: Vec<u64>,
    /// The problem size of each DIR, in any unit, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = units::count, requires = "to_size")]
    sizes: Vec<u64>,
    /// The problem size to predict
    #[arg(long, value_name = "N", value_parser = units::count, requires = "sizes")]
    to_size: Option<u64>,
    /// Where to write the tables
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Replace the tables in the output directory
    #[arg(long)]
    force: bool,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { directories, cores, sizes, to_size, output, force } = arguments;
    let sizes = to_size.map(|target| (sizes.clone(), target));
    let prediction = Prediction { cores: cores.clone(), sizes, force: *force };
    let info = predict(directories, &prediction, output).map_err(|error| match error {
        PredictError::Request(reason) => AnalyzeError::Options(reason).into(),
        other => anyhow::Error::from(other),
    })?;
    info.warnings.iter().for_each(|warning| messages::note(format_args!("warning: {warning}")));
    let results = Results::open(output)?;
    let summary =
        rewake_report::prediction(&Run::read(&results, Filter::default())?)?.unwrap_or_default();
    Ok(io::stdout().write_all(summary.as_bytes())?)
}
