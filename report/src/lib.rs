//! Rewake's results, for people to read.
