//! Facts about a trace's code that several analyses use.

pub mod class;
pub mod cycles;
pub mod math;
pub mod syscall_numbers;
pub mod tolerance;
