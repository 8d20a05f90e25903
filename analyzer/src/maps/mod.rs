//! Maps for the hot paths of analyses. Their memory follows the keys that are used.

mod dense;
mod mix;
mod shadow;

pub use dense::DenseMap;
pub use mix::mix;
pub use shadow::Shadow;
