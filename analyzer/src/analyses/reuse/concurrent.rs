//! Concurrent reuse distance: one stack for all threads, as in a shared cache.

use std::ops::Range;

use rewake_formats::trace::{SpaceId, ThreadId};

use super::{
    Stacks,
    histogram::Outcome,
    lines::{self, Cell, Lines},
    stack::Stack,
};

#[derive(Default)]
struct Space {
    lines: Lines<Cell>,
    after_gap: bool,
}

/// The lines of a space that has ended stay in the stack, where they add to the depth of older ones.
#[derive(Default)]
pub struct Concurrent {
    stack: Stack,
    /// By id; none unless it is being recorded.
    spaces: Vec<Option<Space>>,
}

impl Stacks for Concurrent {
    const COHERENT: bool = false;

    fn start_space(&mut self, space: SpaceId, after_gap: bool) {
        self.spaces.resize_with(self.spaces.len().max(space.index() + 1), || None);
        self.spaces[space.index()] = Some(Space { after_gap, ..Space::default() });
    }

    fn end_space(&mut self, space: SpaceId) {
        self.spaces[space.index()] = None;
    }

    fn end_thread(&mut self, _: ThreadId) {}

    fn forget(&mut self, space: SpaceId, lines: Range<u64>) {
        self.spaces[space.index()].iter_mut().for_each(|space| space.lines.forget(&lines));
    }

    #[inline]
    fn touch(&mut self, space: SpaceId, _: ThreadId, line: u64, _: bool) -> Outcome {
        if self.stack.is_full() {
            let spaces = self.spaces.iter_mut().flatten().map(|space| &mut space.lines);
            drop(lines::renumber(&mut self.stack, spaces));
        }
        let space = self.spaces[space.index()].as_mut().expect("its window has started");
        let cell = space.lines.entry(line);
        let outcome = match cell.slot() {
            Some(slot) => {
                let depth = self.stack.depth(slot);
                self.stack.remove(slot);
                if cell.is_forgotten() { Outcome::Cold } else { Outcome::Reuse(depth) }
            }
            None => Outcome::first_touch(space.after_gap),
        };
        *cell = Cell::at(self.stack.push());
        outcome
    }
}
