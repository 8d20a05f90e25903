//! Rewake's traces and result tables on disk.
