//! `rewake costs`: prints the default cost table. It also reads the tables that replace it.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use rewake_analyzer::Costs;

/// Far more than a row for every mnemonic takes.
const MAX_BYTES: u64 = 1 << 20;

/// Print the default table of instruction costs, to edit and pass to --costs
#[derive(clap::Args)]
#[command(after_help = "Example: rewake costs > costs.txt")]
pub struct Arguments {}

pub fn execute() -> Result<()> {
    Ok(io::stdout().write_all(Costs::DEFAULT.as_bytes())?)
}

pub fn read(path: &Path) -> Result<Costs> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_BYTES && !bytes.contains(&0),
            "it is no cost table in UTF-8; `rewake costs` prints one"
        );
        String::from_utf8_lossy(&bytes).parse().map_err(|problem: String| anyhow!(problem))
    };
    read().with_context(|| path.display().to_string())
}
