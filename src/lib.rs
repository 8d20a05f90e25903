//! Write your own analysis of a Rewake trace.
//!
//! [`Trace::fold`] shows every instruction and access, and uses all cores. [`Trace::in_order`] shows
//! the accesses of all threads in one order. `examples/strides.rs` is a whole program.
//!
//! ```no_run
//! let trace = rewake::Trace::open("gzip.rwk")?;
//! let count = |stores: &mut usize, batch: rewake::Batch| {
//!     *stores += batch.accesses().filter(|access| access.writes()).count();
//! };
//! println!("{} stores", trace.fold(count, |sum, stores| *sum += stores)?);
//! # Ok::<(), rewake::Error>(())
//! ```

mod library;

pub use library::{Access, Batch, Error, Location, Names, Site, Trace};
