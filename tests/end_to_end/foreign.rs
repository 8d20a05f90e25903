//! What survives the import and export of other tools' traces.
