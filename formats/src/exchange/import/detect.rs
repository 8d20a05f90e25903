//! Names a format by the first bytes of the unpacked input.

use super::{
    Format, Result, champsim, csv, drmemtrace, input::PARQUET_MAGIC, lines::Sample, listings,
    refuse,
};

pub fn format(head: &[u8]) -> Result<Format> {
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
    match (csv::Layout::find(&sample), listings::detect(&sample)) {
        // Words with spaces between may as well be the title of a listing.
        (Some(layout), _) if layout.is_certain() => Ok(Format::Csv),
        (_, Some(format)) => Ok(format),
        (Some(_), None) => Ok(Format::Csv),
        (None, None) => refuse(format!(
            "its format is unknown; a table needs a header with `address`, and DynamoRIO's raw files \
             need converting by `drrun -t drmemtrace -indir DIR`; else pass --format with one of {}",
            Format::names()
        )),
    }
}
