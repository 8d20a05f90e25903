//! Private reuse distance: a stack for each thread, as in private caches that are kept coherent.

use std::{collections::BinaryHeap, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};

use super::{
    Stacks,
    histogram::Outcome,
    lines::{self, Cell, Lines},
    stack::Stack,
};

/// One thread's stack.
#[derive(Default)]
struct Cache {
    stack: Stack,
    lines: Lines<Cell>,
    /// The slots of invalidated lines. They count toward depth, and the topmost is the greatest.
    holes: BinaryHeap<u64>,
}

impl Cache {
    #[inline]
    fn touch(&mut self, line: u64, after_gap: bool) -> Outcome {
        if self.stack.is_full() {
            let new_slot = lines::renumber(&mut self.stack, [&mut self.lines]);
            self.holes = self.holes.drain().map(new_slot).collect();
        }
        let cell = self.lines.entry(line);
        let (outcome, freed) = match cell.slot() {
            Some(slot) => {
                let depth = self.stack.depth(slot);
                // Lines above the topmost hole move down into it, and those below it stay.
                let freed = match self.holes.peek_mut() {
                    Some(mut hole) if *hole > slot => std::mem::replace(&mut *hole, slot),
                    _ => slot,
                };
                let is_cold = cell.is_forgotten();
                (if is_cold { Outcome::Cold } else { Outcome::Reuse(depth) }, Some(freed))
            }
            None if *cell == Cell::INVALIDATED => (Outcome::Coherence, self.holes.pop()),
            None => (Outcome::first_touch(after_gap), self.holes.pop()),
        };
        if let Some(slot) = freed {
            self.stack.remove(slot);
        }
        *cell = Cell::at(self.stack.push());
        outcome
    }

    fn invalidate(&mut self, line: u64) {
        if let Some(cell) = self.lines.existing(line)
            && let Some(slot) = cell.slot()
        {
            self.holes.push(slot);
            *cell = if cell.is_forgotten() { Cell::UNTOUCHED } else { Cell::INVALIDATED };
        }
    }
}

#[derive(Default)]
struct Space {
    /// The caches of the threads that are alive. A new thread takes the first free seat.
    seats: Vec<Option<Box<Cache>>>,
    /// For each line, the seats that may hold it: bit `seat % 64`.
    holders: Lines<u64>,
    after_gap: bool,
}

impl Space {
    #[cold]
    fn take_seat(&mut self) -> usize {
        let seat = self.seats.iter().position(Option::is_none).unwrap_or(self.seats.len());
        self.seats.resize_with(self.seats.len().max(seat + 1), || None);
        self.seats[seat] = Some(Box::default());
        seat
    }

    #[inline(never)]
    fn invalidate(&mut self, line: u64, mut holders: u64, writer: usize) {
        while holders != 0 {
            let first = holders.trailing_zeros() as usize;
            holders &= holders - 1;
            for seat in (first..self.seats.len()).step_by(64).filter(|&seat| seat != writer) {
                self.seats[seat].iter_mut().for_each(|cache| cache.invalidate(line));
            }
        }
    }
}

#[derive(Default)]
pub struct Private {
    /// By id; none unless it is being recorded.
    spaces: Vec<Option<Space>>,
    /// By thread: where its cache is, if it has one.
    seats: Vec<Option<(SpaceId, usize)>>,
}

impl Stacks for Private {
    const COHERENT: bool = true;

    fn start_space(&mut self, space: SpaceId, after_gap: bool) {
        self.spaces.resize_with(self.spaces.len().max(space.index() + 1), || None);
        let new = Space { after_gap, ..Space::default() };
        if self.spaces[space.index()].replace(new).is_some() {
            self.seats.iter_mut().for_each(|seat| *seat = seat.filter(|seat| seat.0 != space));
        }
    }

    fn end_space(&mut self, space: SpaceId) {
        self.spaces[space.index()] = None;
    }

    fn end_thread(&mut self, thread: ThreadId) {
        if let Some((space, seat)) = self.seats.get_mut(thread.index()).and_then(Option::take) {
            self.spaces[space.index()].iter_mut().for_each(|space| space.seats[seat] = None);
        }
    }

    fn forget(&mut self, space: SpaceId, lines: Range<u64>) {
        let seats = self.spaces[space.index()].iter_mut().flat_map(|space| &mut space.seats);
        seats.flatten().for_each(|cache| cache.lines.forget(&lines));
    }

    #[inline]
    fn touch(&mut self, id: SpaceId, thread: ThreadId, line: u64, writes: bool) -> Outcome {
        let space = self.spaces[id.index()].as_mut().expect("its window has started");
        if self.seats.len() <= thread.index() {
            self.seats.resize(thread.index() + 1, None);
        }
        let (_, seat) = *self.seats[thread.index()].get_or_insert_with(|| (id, space.take_seat()));
        let cache = space.seats[seat].as_mut().expect("the seat is taken");
        let outcome = cache.touch(line, space.after_gap);
        let own = 1 << (seat % 64);
        if writes {
            let holders = std::mem::replace(space.holders.entry(line), own);
            if holders & !own != 0 || space.seats.len() > 64 {
                space.invalidate(line, holders, seat);
            }
        } else if !matches!(outcome, Outcome::Reuse(_)) {
            *space.holders.entry(line) |= own;
        }
        outcome
    }
}
