//! Names a format by the first bytes of the unpacked input.

use super::{
    Format, ImportOptions, Result, champsim, csv, drmemtrace, input::PARQUET_MAGIC, lines::Sample,
    listings, refuse, text::Survey,
};

/// The format to read the input as, given the one that the user has named.
pub fn format(head: &[u8], options: &ImportOptions) -> Result<Format> {
    match options.format {
        None | Some(Format::Text | Format::Csv | Format::Pinatrace)
            if !options.columns.is_empty() =>
        {
            Ok(Format::Text)
        }
        _ if !options.columns.is_empty() => refuse("--columns is for --format text; leave one out"),
        // Tools made from Pin's example add fields with labels.
        Some(Format::Pinatrace)
            if Survey::new(&Sample::new(head)).is_some_and(|s| s.has_labels()) =>
        {
            Ok(Format::Text)
        }
        Some(format) => Ok(format),
        None => detect(head),
    }
}

fn detect(head: &[u8]) -> Result<Format> {
    if head.starts_with(PARQUET_MAGIC) {
        return Ok(Format::Parquet);
    } else if drmemtrace::starts(head) {
        return Ok(Format::Drmemtrace);
    } else if champsim::starts(head) {
        return Ok(Format::Champsim);
    } else if head.starts_with(b"\x89REWAKE") {
        return refuse("it is a Rewake trace already; analyze it as it is");
    }
    let sample = Sample::new(head);
    let survey = Survey::new(&sample);
    // The labels in a record such as `addr: 16 R size: 8` are no header.
    let is_header =
        |layout: &csv::Layout| !survey.as_ref().is_some_and(|s| s.has_line(layout.line()));
    let table = csv::Layout::find(&sample).filter(is_header);
    let listing = listings::detect(&sample)
        .filter(|&format| survey.as_ref().is_none_or(|survey| survey.agrees_with(format)));
    match (table, listing, survey) {
        // Words with spaces between may as well be the title of a listing.
        (Some(layout), ..) if layout.is_certain() => Ok(Format::Csv),
        (_, Some(format), _) => Ok(format),
        (Some(layout), ..) if layout.names_references() => Ok(Format::Csv),
        (.., Some(_)) => Ok(Format::Text),
        (Some(_), ..) => Ok(Format::Csv),
        (None, ..) => refuse(format!(
            "its format is unknown; a table needs a header with `address` or --columns, and DynamoRIO's raw files \
             need converting by `drrun -t drmemtrace -indir DIR`; else pass --format with one of {}",
            Format::names()
        )),
    }
}
