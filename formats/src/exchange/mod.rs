//! Other tools' trace formats, as described in `docs/exchange.md`.
//!
//! [`import`] turns one into an address-only trace. An [`export::Exporter`] writes one.

mod champsim;
mod drmemtrace;
pub mod export;
pub mod import;
