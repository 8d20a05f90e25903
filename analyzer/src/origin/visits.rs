//! Follows a thread into and out of libraries, so that what they make is put down to the program's call.

use std::collections::VecDeque;

use iced_x86::FlowControl;
use rewake_formats::trace::SiteId;

use super::{roles::Role, tags::Tags};
use crate::events::Block;

/// How deep signal handlers, saved registers and calls into libraries are remembered. `longjmp`
/// leaves entries behind, so the oldest must go.
pub const DEPTH: usize = 16;

/// Adds to a stack that forgets its oldest entry.
pub fn push<T>(stack: &mut VecDeque<T>, item: T) {
    if stack.len() == DEPTH {
        stack.pop_front();
    }
    stack.push_back(item);
}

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
    stack: VecDeque<Visit>,
    /// The last block's role, and whether it ended with a return.
    role: Role,
    has_returned: bool,
    /// The last instruction that ran, but for linkage. At the start of a function, it is the call.
    pub last: Option<SiteId>,
}

impl Default for Visits {
    fn default() -> Self {
        Self { stack: VecDeque::new(), role: Role::Linkage, has_returned: false, last: None }
    }
}

impl Visits {
    /// Starts a block. Among blocks of one role in a row, only the first and the last matter.
    #[inline]
    pub fn enter(&mut self, block: &Outline) {
        let from = std::mem::replace(&mut self.role, block.role);
        let returned = std::mem::replace(&mut self.has_returned, block.returns);
        if block.role == Role::Own {
            // A stub that leads to the program's own code was no visit.
            if from != Role::Own && (returned || self.stack.back().is_some_and(|v| !v.has_entered))
            {
                self.stack.pop_back();
            }
            return;
        }
        if from == Role::Own && !returned || self.stack.is_empty() {
            let call = self.last.filter(|_| from == Role::Own);
            push(&mut self.stack, Visit { call, entry: None, has_entered: false });
        }
        if let Some(visit) = self.stack.back_mut()
            && block.role == Role::Library
            && !visit.has_entered
        {
            visit.has_entered = true;
            // Without a call, as in start-up and exit, the visit goes on through unrelated functions.
            visit.entry = visit.call.and(Some(block.first));
        }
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
        self.stack.back().copied().filter(|_| role != Role::Own)
    }

    /// The program's call of the library that the thread is in, or else a site of its own.
    pub fn own_call(&self, site: Option<SiteId>) -> Option<SiteId> {
        self.current(self.role).map_or(site, |visit| visit.call)
    }
}
