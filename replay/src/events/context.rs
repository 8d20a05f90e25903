//! Which calling context each event of a batch is in.

use serde::{Deserialize, Serialize};

use super::{Batch, Block};

/// A provisional name for a calling context.
///
/// Keys depend on the order of work, and several can mean one context. Only the ids that they map to
/// at the end may decide anything in a table.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ContextKey(pub u32);

impl ContextKey {
    /// The empty call path.
    pub const ROOT: Self = Self(0);

    /// The key as an index: keys count up from the root's.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A provisional name for a *point*: a site in a context. It is as provisional as a [`ContextKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PointKey(pub u32);

impl PointKey {
    /// All keys are below this, so that they fit in three bytes with room to spare.
    pub const LIMIT: u32 = 15 << 20;
}

/// Where in a batch a context takes over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The index of its first block.
    pub block: u32,
    /// The index of its first access.
    pub access: u32,
    /// The context.
    pub context: ContextKey,
    /// The one that the innermost frame's [last call](Batch::last_call) ran in.
    pub caller: ContextKey,
}

impl Batch {
    /// All blocks in order, in runs that share a context. A `call` runs in the caller's context, and
    /// a `ret` in the callee's.
    #[inline]
    pub fn blocks_by_context(&self) -> impl Iterator<Item = (ContextKey, &[Block])> {
        let mut start = 0;
        let mut context = ContextKey::ROOT;
        let end = Span { block: self.blocks.len() as u32, ..Span::default() };
        self.spans.iter().copied().chain([end]).filter_map(move |next| {
            let run = (context, &self.blocks[start..next.block as usize]);
            start = next.block as usize;
            context = next.context;
            (!run.1.is_empty()).then_some(run)
        })
    }

    /// The point of the system call that is one of the marks.
    pub fn point_of_mark(&self, index: usize) -> Option<PointKey> {
        let found = self.syscall_points.binary_search_by_key(&index, |entry| entry.0).ok()?;
        Some(self.syscall_points[found].1)
    }

    /// [`Span::caller`] after one of the changes of the stack. The batch must not be skimmed.
    #[inline]
    pub fn caller_context(&self, change: usize) -> ContextKey {
        self.spans.get(change).map_or(ContextKey::ROOT, |span| span.caller)
    }

    /// The context of one block.
    pub fn context_of_block(&self, index: usize) -> ContextKey {
        let before = &self.spans[..self.spans.partition_point(|span| span.block as usize <= index)];
        before.last().map_or(ContextKey::ROOT, |span| span.context)
    }
}
