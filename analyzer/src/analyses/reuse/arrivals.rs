//! What happens in a slice that bears on the stacks that earlier slices left.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rewake_formats::trace::{SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use crate::engine::in_bulk;

/// Something that is frequent enough to be packed.
#[derive(Clone, Copy)]
pub enum Arrival {
    /// Who makes the next touches and refills. It is told again after a notice.
    Turn(Turn),
    Touch(FirstTouch),
    /// The thread fetches a line again that it lost within the slice, and has no hole for it there.
    Refill,
    /// The first write to a line. Its writer has touched it, so it is lost to all that have not.
    Write(u32),
    /// The index of a [`Notice`].
    Notice(u32),
}

/// A thread, and the worker's index of its region.
#[derive(Clone, Copy, PartialEq)]
pub struct Turn {
    pub thread: ThreadId,
    pub region: u32,
}

/// A thread's first reference to a line.
#[derive(Clone, Copy)]
pub struct FirstTouch {
    pub line: u32,
    /// The worker's index of its site and object.
    pub row: u32,
    /// Whether no other thread came before it.
    pub is_first_of_all: bool,
    /// Whether the thread's stack had a hole from within the slice.
    pub fills_hole: bool,
    /// Whether it also stands for a [`Arrival::Write`].
    pub is_first_write: bool,
    pub is_shared: bool,
}

/// Something rare.
#[derive(Clone, Serialize, Deserialize)]
pub enum Notice {
    /// Lines are unmapped.
    Forget(SpaceId, Range<u64>),
    /// Lines that processes share were open to a gap, so that their next touches are first ones.
    Discard(Range<u64>),
    Window {
        space: SpaceId,
        after_gap: bool,
    },
    SpaceEnd(SpaceId),
    ThreadEnd(ThreadId),
    /// Accesses were left out, so that no line is known to be new.
    Skim,
}

/// An [`Arrival`] in 8 bytes, since streaming code has one for each line of each slice.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Packed {
    /// A line, a thread or an index.
    subject: u32,
    /// A row or a region, above a tag.
    rest: u32,
}

const TAG_BITS: u32 = 5;
const TURN: u32 = 0;
const REFILL: u32 = 1;
const WRITE: u32 = 2;
const NOTICE: u32 = 3;
/// The bits below it are the touch's flags.
const TOUCH: u32 = 16;
const FIRST_OF_ALL: u32 = 1;
const FILLS_HOLE: u32 = 2;
const FIRST_WRITE: u32 = 4;
const IS_SHARED: u32 = 8;

impl Packed {
    #[inline(always)]
    fn of(arrival: Arrival) -> Self {
        let (subject, number, tag) = match arrival {
            Arrival::Turn(Turn { thread, region }) => (thread.0, region, TURN),
            Arrival::Touch(touch) => {
                let flags = u32::from(touch.is_first_of_all) * FIRST_OF_ALL
                    + u32::from(touch.fills_hole) * FILLS_HOLE
                    + u32::from(touch.is_first_write) * FIRST_WRITE
                    + u32::from(touch.is_shared) * IS_SHARED;
                (touch.line, touch.row, TOUCH + flags)
            }
            Arrival::Refill => (0, 0, REFILL),
            Arrival::Write(line) => (line, 0, WRITE),
            Arrival::Notice(index) => (index, 0, NOTICE),
        };
        Self { subject, rest: number << TAG_BITS | tag }
    }

    #[inline(always)]
    fn unpack(self) -> Arrival {
        let Self { subject, rest } = self;
        if rest & TOUCH != 0 {
            return Arrival::Touch(FirstTouch {
                line: subject,
                row: rest >> TAG_BITS,
                is_first_of_all: rest & FIRST_OF_ALL != 0,
                fills_hole: rest & FILLS_HOLE != 0,
                is_first_write: rest & FIRST_WRITE != 0,
                is_shared: rest & IS_SHARED != 0,
            });
        }
        match rest % TOUCH {
            TURN => Arrival::Turn(Turn { thread: ThreadId(subject), region: rest >> TAG_BITS }),
            REFILL => Arrival::Refill,
            WRITE => Arrival::Write(subject),
            _ => Arrival::Notice(subject),
        }
    }
}

/// Arrivals in their order.
#[derive(Default, Serialize, Deserialize)]
pub struct Arrivals {
    #[serde(with = "in_bulk")]
    packed: Vec<Packed>,
    notices: Vec<Notice>,
    /// The turn that was told last.
    #[serde(skip)]
    turn: Option<Turn>,
}

impl Arrivals {
    pub fn len(&self) -> usize {
        self.packed.len()
    }

    pub fn is_empty(&self) -> bool {
        self.packed.is_empty()
    }

    /// Adds a touch or a refill.
    #[inline(always)]
    pub fn add(&mut self, turn: Turn, arrival: Arrival) {
        if self.turn != Some(turn) {
            self.turn = Some(turn);
            self.packed.push(Packed::of(Arrival::Turn(turn)));
        }
        self.packed.push(Packed::of(arrival));
    }

    #[inline(always)]
    pub fn add_write(&mut self, line: u32) {
        self.packed.push(Packed::of(Arrival::Write(line)));
    }

    pub fn add_notice(&mut self, notice: Notice) {
        self.packed.push(Packed::of(Arrival::Notice(self.notices.len() as u32)));
        self.notices.push(notice);
        self.turn = None;
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = Arrival> {
        self.packed.iter().map(|packed| packed.unpack())
    }

    pub fn notice(&self, index: u32) -> &Notice {
        &self.notices[index as usize]
    }

    /// Marks the first touches of shared lines, after the first `earlier` arrivals.
    pub fn mark_shared(&mut self, earlier: usize, is_shared: impl Fn(u32) -> bool) {
        for packed in &mut self.packed[earlier..] {
            if packed.rest & TOUCH != 0 && is_shared(packed.subject) {
                packed.rest |= IS_SHARED;
            }
        }
    }

    /// The bytes that they take, without the room for more.
    pub fn size(&self) -> usize {
        size_of_val(&self.packed[..]) + size_of_val(&self.notices[..])
    }

    /// Gives up the room for more.
    pub fn shrink_to_fit(&mut self) {
        self.packed.shrink_to_fit();
        self.notices.shrink_to_fit();
    }
}
