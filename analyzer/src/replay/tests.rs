//! Replays traces that are built by hand.
