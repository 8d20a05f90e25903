//! Stacks the results of several traces into one dataset.

use std::{collections::BTreeMap, path::Path};

use super::{ResultWriter, Results, RunInfo, Table, TableError, TraceRow, table_names};

/// Writes the rows of all `inputs` to `output`. Each comes with the file of its trace, if that is
/// known. An input may itself be a stack.
pub fn stack(
    inputs: &[(Results, Option<String>)],
    output: &Path,
    force: bool,
) -> Result<RunInfo, TableError> {
    let mut runs = Vec::new();
    let mut seen = BTreeMap::new();
    for (results, _) in inputs {
        for run in results.runs() {
            if let Some(earlier) = seen.insert(&run.trace, results.directory()) {
                return Err(TableError::Repeated(earlier.into(), results.directory().into()));
            }
            runs.push(run.clone());
        }
    }
    let mut writer = ResultWriter::create(output, "", force)?;
    for (results, file) in inputs {
        for table in table_names().filter(|&table| table != TraceRow::NAME) {
            results.batches(
                table,
                None,
                |_| true,
                |batch| writer.append(table, batch).map_err(|e| e.to_string()),
            )?;
        }
        // Rows of `traces` are written anew, since older ones may hold secrets.
        let mut files = results.read::<TraceRow>()?.into_iter().flatten().map(|row| row.file);
        for run in results.runs() {
            writer.trace.clone_from(&run.trace);
            writer.write([TraceRow {
                file: files.next().unwrap_or_else(|| file.clone()),
                command: run.command.join(" "),
                analyses: run.analyses.join(","),
                partial: run.partial,
            }])?;
        }
    }
    writer.finish(match &runs[..] {
        [only] => RunInfo { stacked: runs.clone(), ..only.clone() },
        _ => RunInfo { stacked: runs, ..RunInfo::default() },
    })
}
