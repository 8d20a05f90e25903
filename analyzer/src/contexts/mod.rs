//! Calling contexts.

use crate::events::ContextKey;

/// The final ids of contexts.
pub struct Numbering {
    /// By key.
    ids: Vec<i64>,
}

impl Default for Numbering {
    fn default() -> Self {
        Self { ids: vec![0] }
    }
}

impl Numbering {
    /// A context's id in the `contexts` table. Several keys can have the same.
    pub fn id(&self, key: ContextKey) -> i64 {
        self.ids[key.0 as usize]
    }
}
