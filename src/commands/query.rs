//! `rewake query`: SQL over a result directory.

use std::path::PathBuf;

use anyhow::Result;

/// Run SQL over the tables in a result directory
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  rewake query rewake-1
  rewake query rewake-1 "SELECT file, line, SUM(bytes) AS wasted FROM redundancy \
    WHERE class = 'data' GROUP BY file, line ORDER BY wasted DESC LIMIT 10"
  rewake query rewake-1 "SELECT * FROM metrics" --csv > metrics.csv"#)]
pub struct Arguments {
    /// The directory that holds the tables
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// One statement in polars's SQL. Without it, the tables and their columns are listed
    #[arg(value_name = "SQL")]
    sql: Option<String>,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long, requires = "sql")]
    csv: bool,
    /// Print a JSON array with an object for each row
    #[arg(long, requires = "sql", conflicts_with = "csv")]
    json: bool,
}

#[cfg(feature = "query")]
pub fn execute(arguments: &Arguments) -> Result<()> {
    use std::io::{self, BufWriter, Write};

    use rewake_formats::tables::Results;
    use rewake_report::{query::Database, text::escape};

    let results = Results::open(&arguments.directory)?;
    let database = Database::open(&results)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let Some(sql) = &arguments.sql else {
        for (table, columns) in database.tables() {
            writeln!(out, "{}", escape(&format!("{table}: {}", columns.join(", "))))?;
        }
        return Ok(out.flush()?);
    };
    let answer = database.query(sql)?;
    for run in results.runs() {
        super::warn_of_coverage(&run.coverage, format!("trace {}", run.trace).as_ref());
    }
    if arguments.csv {
        answer.write_csv(&mut out)?;
    } else if arguments.json {
        answer.write_json(&mut out)?;
    } else {
        answer.write_table(&mut out)?;
    }
    Ok(out.flush()?)
}

#[cfg(not(feature = "query"))]
pub fn execute(_: &Arguments) -> Result<()> {
    anyhow::bail!(
        "this rewake was built without the feature `query`; build it without \
         --no-default-features, or read the Parquet files with another tool"
    )
}
