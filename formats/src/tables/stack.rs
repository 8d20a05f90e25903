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
    let (mut runs, mut seen) = (Vec::new(), BTreeMap::new());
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
        for table in table_names() {
            results
                .batches(table, |batch| writer.append(table, batch).map_err(|e| e.to_string()))?;
        }
        let info = results.info();
        if !info.tables.iter().any(|table| table == TraceRow::NAME) {
            let (command, analyses) = (info.command.join(" "), info.analyses.join(","));
            writer.trace.clone_from(&info.trace);
            writer.write([TraceRow {
                file: file.clone(),
                command,
                analyses,
                partial: info.partial,
            }])?;
        }
    }
    writer.finish(match &runs[..] {
        [only] => RunInfo { stacked: runs.clone(), ..only.clone() },
        _ => RunInfo { stacked: runs, ..RunInfo::default() },
    })
}
