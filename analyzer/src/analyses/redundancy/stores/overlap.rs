//! Finds the stores whose order against another thread's read is in doubt.
//!
//! Stamps order intervals, but not the accesses of two that overlap in time. A byte that one of the
//! two stores and the other reads is *contested*: the read may have come before or after the store.

use std::sync::Arc;

use rewake_formats::trace::ThreadId;
use rustc_hash::FxHashMap;

use super::{footprint::Footprint, outline::Outline};
use crate::{events::Interval, outside::Touch};

/// Bit masks of bytes, by group.
pub type Bytes = FxHashMap<u64, u64>;

struct Open {
    thread: ThreadId,
    /// The part that is not in the footprint yet. A lone interval never needs one.
    unseen: Option<(Interval, Arc<[Touch]>)>,
    footprint: Footprint,
    /// None until it is needed.
    outline: Option<Box<Outline>>,
    /// None until another interval overlaps it.
    contested: Option<Bytes>,
    /// Whether owners have part of what is known of it: it is older than the worker, or in pieces.
    is_deferred: bool,
}

/// What overlapped a whole interval, as far as the worker saw.
#[derive(Default)]
pub struct Verdict {
    /// None if no other interval did.
    pub contested: Option<Bytes>,
    pub is_deferred: bool,
}

impl Open {
    /// None if it has several pieces, or the kernel touches memory in it.
    fn outline(&mut self) -> Option<&Outline> {
        if let Some((interval, touches)) = &self.unseen
            && touches.is_empty()
            && !self.is_deferred
        {
            self.outline.get_or_insert_with(|| Outline::of(interval));
        }
        self.outline.as_deref()
    }

    /// Whether it is sure that neither writes what the other reads.
    fn is_apart(&mut self, other: &mut Self) -> bool {
        let both = self.outline().and_then(|own| Some((own, other.outline()?)));
        both.is_some_and(|(own, theirs)| !own.may_contest(theirs) && !theirs.may_contest(own))
    }

    fn complete(&mut self) {
        if let Some((interval, touches)) = self.unseen.take() {
            self.footprint.add(&interval, &touches);
        }
    }
}

/// The open intervals of one address space.
#[derive(Default)]
pub struct Overlaps(Vec<Open>);

impl Overlaps {
    /// Notes an interval, or the next piece of one.
    pub fn open(&mut self, interval: &Interval, touches: &Arc<[Touch]>) {
        let thread = interval.batch.thread;
        let mut new = self.take(thread).unwrap_or_else(|| Open {
            thread,
            unseen: None,
            footprint: Footprint::default(),
            outline: None,
            contested: None,
            is_deferred: false,
        });
        new.is_deferred |= interval.continues;
        new.unseen = Some((interval.clone(), touches.clone()));
        if interval.continues {
            new.complete();
        }
        for other in &mut self.0 {
            if new.is_apart(other) {
                new.contested.get_or_insert_default();
                other.contested.get_or_insert_default();
                continue;
            }
            new.complete();
            other.complete();
            new.footprint.contest(&other.footprint, new.contested.get_or_insert_default());
            other.footprint.contest(&new.footprint, other.contested.get_or_insert_default());
        }
        self.0.push(new);
    }

    /// Notes an interval that an earlier worker has seen open, with the footprint of its early pieces.
    pub fn inherit(
        &mut self,
        thread: ThreadId,
        unseen: Option<(Interval, Arc<[Touch]>)>,
        footprint: Footprint,
    ) {
        self.0.push(Open {
            thread,
            unseen,
            footprint,
            outline: None,
            contested: None,
            is_deferred: true,
        });
    }

    /// Ends a whole interval.
    pub fn close(&mut self, thread: ThreadId) -> Verdict {
        let verdict = |Open { contested, is_deferred, .. }| Verdict { contested, is_deferred };
        self.take(thread).map(verdict).unwrap_or_default()
    }

    /// The threads whose open intervals have been overlapped, each with its contested bytes.
    pub fn into_contested(self) -> impl Iterator<Item = (ThreadId, Bytes)> {
        self.0.into_iter().filter_map(|open| Some((open.thread, open.contested?)))
    }

    fn take(&mut self, thread: ThreadId) -> Option<Open> {
        Some(self.0.swap_remove(self.0.iter().position(|open| open.thread == thread)?))
    }
}
