//! The names of functions: as linkers have them, as people read them, and as users type them.

mod demangle;
mod functions;
mod language;

pub use demangle::{demangle, fortran::unscoped as fortran_procedure};
pub use functions::{FunctionName, FunctionSearch};
pub use language::Language;
