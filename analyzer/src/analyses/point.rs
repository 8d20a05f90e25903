//! The key of findings.

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

/// One id for a site in a calling context. Every context is the root, so points count as sites do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Point(pub u32);

impl Point {
    /// The id of the empty call path.
    pub const ROOT_CONTEXT: i64 = 0;

    /// A site in the root context.
    #[inline]
    pub fn at(site: SiteId) -> Self {
        Self(site.0)
    }

    /// Its site.
    #[inline]
    pub fn site(self) -> SiteId {
        SiteId(self.0)
    }

    /// Its context's id in the `contexts` table.
    pub fn context(self) -> i64 {
        Self::ROOT_CONTEXT
    }
}
