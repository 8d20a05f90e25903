//! The names that findings show, and that options take.
