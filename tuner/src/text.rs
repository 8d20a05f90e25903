//! Reads the text files that users write.

use std::{fs::File, io::Read, path::Path};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::TuneError;

/// A file's text, less any byte-order mark.
pub fn read(path: &Path) -> Result<String, TuneError> {
    let mut bytes = Vec::new();
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true);
    File::open(path)
        .and_then(|file| decoder.build(file).read_to_end(&mut bytes))
        .map_err(|error| TuneError::Refused(format!("{}: {error}", path.display())))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
