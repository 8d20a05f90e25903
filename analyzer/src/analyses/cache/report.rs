//! What a part tells the owners of the twins.
//!
//! Here a line goes by the *time* of its last reference to a family: that reference's place among the
//! entries of all rounds.

use std::sync::Arc;

use rewake_formats::trace::SiteId;

use crate::{events::ObjectKey, maps::capacity_bytes};

/// The time of the first entry. No cache holds a line with an earlier one.
pub const FIRST_TIME: u64 = 3;

/// What one part saw of one family in one round.
#[derive(Default)]
pub struct Report {
    pub part: usize,
    /// The entries of the round.
    pub round: u16,
    /// The most cores or domains that have had the family's caches.
    pub holders: usize,
    /// One for each source of the part's log.
    pub users: Arc<[User]>,
    pub touches: Vec<Touch>,
    pub edits: Vec<Edit>,
}

/// Who makes some references.
#[derive(Clone, Copy)]
pub struct User {
    pub site: SiteId,
    pub object: ObjectKey,
    pub core: u32,
    pub domain: u32,
}

/// A reference that reached the family.
#[derive(Clone, Copy)]
pub struct Touch {
    /// The line's time before it.
    pub last: u64,
    /// Its place in the round.
    pub order: u16,
    /// An index into [`Report::users`].
    pub user: u16,
    /// A bit for each member that it missed.
    pub missed: u32,
}

/// Anything else that changes the twins of one core or domain.
pub struct Edit {
    pub order: u16,
    pub holder: u32,
    pub action: Action,
}

pub enum Action {
    Remove(u64),
    RemoveAll(Vec<u64>),
    /// A line of the first level goes to a worker, whose twin then has `fill` lines. The user is given
    /// if the line was not in its set.
    Lend {
        last: u64,
        fill: u64,
        missed_by: Option<u16>,
    },
    /// The core's thread ends.
    Clear,
}

impl Report {
    pub fn size(&self) -> usize {
        let lists = self.edits.iter().map(|edit| match &edit.action {
            Action::RemoveAll(times) => capacity_bytes(times),
            _ => 0,
        });
        size_of::<Self>()
            + size_of_val(&*self.users) / Arc::strong_count(&self.users).max(1)
            + capacity_bytes(&self.touches)
            + capacity_bytes(&self.edits)
            + lists.sum::<usize>()
    }
}
