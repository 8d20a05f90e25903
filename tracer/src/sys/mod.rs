//! Safe wrappers around Linux and the CPU. All of the tracer's `unsafe` is here.
#![allow(unsafe_code)]

pub mod cores;
pub mod host;
pub mod limits;
pub mod memory;
pub mod ptrace;
pub mod shared;
pub mod signals;
pub mod spawn;
pub mod vectors;

use std::io;

/// Turns a C result into an error if it is -1.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
