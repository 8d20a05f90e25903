//! Follows a thread into and out of libraries, so that what they make is put down to the program's call.

use iced_x86::FlowControl;
use rewake_formats::trace::SiteId;

use super::{roles::Role, tags::Tags};
use crate::events::Block;

/// What visits depend on of a block.
#[derive(Clone, Copy)]
pub struct Outline {
    pub role: Role,
    first: SiteId,
    last: SiteId,
    returns: bool,
}

impl Outline {
    pub fn of(block: Block, tags: &Tags) -> Self {
        let first = block.first;
        let last = tags.program.last(block);
        let returns = tags.program.instruction(last).flow_control() == FlowControl::Return;
        Self { role: tags.roles.of(first), first, last, returns }
    }
}

/// A call from the program's own code into a library.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Visit {
    pub call: Option<SiteId>,
    /// The first site of the function.
    pub entry: Option<SiteId>,
    /// Whether it has come past the linkage, to the function.
    has_entered: bool,
}

#[derive(Clone)]
pub struct Visits {
    /// Each with the depth of its frame, outermost first.
    open: Vec<(Visit, u32)>,
    /// The last block's role, and whether it ended with a return.
    role: Role,
    has_returned: bool,
    /// The last instruction that ran, but for linkage. At the start of a function, it is the call.
    pub last: Option<SiteId>,
}

impl Default for Visits {
    fn default() -> Self {
        Self { open: Vec::new(), role: Role::Linkage, has_returned: false, last: None }
    }
}

impl Visits {
    /// Starts a block. Among blocks of one role in a row, only the first and the last matter. `depth`
    /// gives that of the call stack.
    #[inline]
    pub fn enter(&mut self, block: &Outline, depth: impl FnOnce() -> u32) {
        let from = std::mem::replace(&mut self.role, block.role);
        let returned = std::mem::replace(&mut self.has_returned, block.returns);
        if from != block.role || block.role != Role::Own && self.open.is_empty() {
            self.cross(block, from == Role::Own && !returned, from == Role::Own, depth());
        }
    }

    /// Goes from code of one role to that of another.
    fn cross(&mut self, block: &Outline, is_call: bool, is_from_own: bool, depth: u32) {
        // A tail call takes over the frame of a visit that has called back.
        let kept = self.open.partition_point(|&(_, own)| own + u32::from(is_call) <= depth);
        self.open.truncate(kept);
        if block.role == Role::Own {
            // A stub that leads to the program's own code was no visit.
            self.open.pop_if(|(visit, _)| !visit.has_entered);
            return;
        }
        if is_call || self.open.is_empty() {
            let call = self.last.filter(|_| is_from_own);
            self.open.push((Visit { call, entry: None, has_entered: false }, depth));
        }
        if let Some((visit, _)) = self.open.last_mut()
            && block.role == Role::Library
            && !visit.has_entered
        {
            visit.has_entered = true;
            // Without a call, as in start-up and exit, the visit goes on through unrelated functions.
            visit.entry = visit.call.and(Some(block.first));
        }
    }

    /// Goes on in a new thread, which has no frames. All its life is within the call that started it.
    pub fn start_thread(&mut self) {
        self.open = Vec::from_iter(self.open.last().map(|&(visit, _)| (visit, 0)));
    }

    /// Ends a block.
    #[inline]
    pub fn leave(&mut self, block: &Outline) {
        if block.role != Role::Linkage {
            self.last = Some(block.last);
        }
    }

    /// The visit that code of a role runs in.
    #[inline]
    pub fn current(&self, role: Role) -> Option<Visit> {
        self.open.last().map(|&(visit, _)| visit).filter(|_| role != Role::Own)
    }

    /// The program's call of the library that the thread is in, or else a site of its own.
    pub fn own_call(&self, site: Option<SiteId>) -> Option<SiteId> {
        self.current(self.role).map_or(site, |visit| visit.call)
    }
}
