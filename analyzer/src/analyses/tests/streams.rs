//! Random runs of several threads, and their stretches between stamps.

use std::{collections::BTreeMap, ops::Range};

use fastrand::Rng;
use rewake_formats::trace::{AccessKind, Mapping, SiteId};

use super::script::{Item, Part, Script, Thread, Touch, stamp};
use crate::events::{Event, Syscall};

const BASE: u64 = 0x10_0000;
pub const PAGE: u64 = 4096;
pub const READ: u64 = 0;
pub const WRITE: u64 = 1;
pub const FORK: u64 = 57;

/// A run with `threads` threads and about `length` accesses, over `pages` pages.
pub fn random(seed: u64, threads: usize, length: usize, pages: u64) -> Script {
    let rng = &mut Rng::with_seed(seed);
    let spaces = rng.u32(1..=2);
    // A coarse clock makes ties common.
    let tick = *rng.choice(&[3, 40, 5000]).unwrap();
    let has_gap = rng.u8(..4) == 0;
    let thread = |_| {
        let mut time = rng.u64(..tick * 4);
        let part = |round: u32| {
            if has_gap && round == 2 {
                time += 1 << 40;
            }
            let mut part = Part { round, time, items: Vec::new() };
            for _ in 0..rng.usize(..=length / threads / 20) {
                if rng.u8(..6) == 0 {
                    part.items.push(Item::Event(event(rng, pages)));
                }
                let count = if rng.u8(..4) == 0 { 0 } else { rng.usize(..40) };
                part.items.extend((0..count).map(|_| Item::Touch(access(rng, pages))));
                time += rng.u64(..tick);
                part.items.push(stamp(time));
                part.items.extend((rng.u8(..3) == 0).then_some(Item::Cut));
            }
            part.items.extend((0..rng.usize(..4)).map(|_| Item::Touch(access(rng, pages))));
            part.items.extend((has_gap && round == 1).then_some(Item::Event(Event::Gap)));
            time += rng.u64(..tick);
            part
        };
        Thread { segments: (0..3).map(part).collect(), space: rng.u32(..spaces) }
    };
    Script { threads: (0..threads).map(thread).collect(), ..Script::of([]) }
}

/// Half of all accesses go to a few lines on both sides of a page's start.
fn address(rng: &mut Rng, pages: u64) -> u64 {
    if rng.bool() { BASE + PAGE - 96 + rng.u64(..192) } else { BASE + rng.u64(..pages * PAGE) }
}

fn access(rng: &mut Rng, pages: u64) -> Touch {
    use AccessKind::*;
    let kind = *rng.choice(&[Load, Load, Store, Store, Store, Modify]).unwrap();
    let size = *rng.choice(&[1, 1, 2, 4, 4, 8, 8, 8, 10, 16, 32, 64, 200]).unwrap();
    let alignment = if rng.bool() { 1 } else { 8 };
    let address = address(rng, pages) / alignment * alignment;
    let mut value = || {
        let mut bytes = vec![u8::from(rng.u8(..4) == 0); size];
        bytes[rng.usize(..size)] ^= u8::from(rng.u8(..6) == 0);
        bytes
    };
    let (old, new) = (value(), value());
    Touch { site: rng.u32(..6), kind, address, old, new }
}

fn event(rng: &mut Rng, pages: u64) -> Event {
    let (address, size) = (address(rng, pages), rng.u64(1..300));
    let (start, end) = (address / PAGE * PAGE, address / PAGE * PAGE + PAGE * rng.u64(1..3));
    match rng.u8(..12) {
        0 => Event::Unmap { start, end },
        1 | 2 => {
            Event::Map(Mapping { start, end, shared: rng.u8(..4) == 0, ..<_>::default() }.into())
        }
        3 => syscall(FORK, 0, 0, 0),
        4 | 5 => Event::SyscallRange { kind: AccessKind::Load, address, size },
        6..9 => syscall(WRITE, address, size, size),
        _ => syscall(READ, address, size, rng.u64(..=size)),
    }
}

/// A call at site 7 with a buffer.
pub fn syscall(number: u64, address: u64, size: u64, result: u64) -> Event {
    let arguments = [3, address, size, 0, 0, 0];
    Event::Syscall(Syscall { site: SiteId(7), number, arguments, result: Some(result) }.into())
}

/// What a thread does between two stamps.
pub struct Stretch<'a> {
    pub thread: usize,
    pub space: u32,
    /// Whether a gap came before.
    pub after_gap: bool,
    pub start: u64,
    pub end: u64,
    pub items: Vec<&'a Item>,
}

/// The stretches that are not empty, by thread and then in order.
pub fn stretches(script: &Script) -> Vec<Stretch<'_>> {
    let mut all = Vec::new();
    for (thread, &Thread { space, ref segments }) in script.threads.iter().enumerate() {
        let mut after_gap = false;
        for (index, part) in segments.iter().enumerate() {
            let (mut start, mut items) = (part.time, Vec::new());
            for item in &part.items {
                match *item {
                    Item::Event(Event::Stamp(end)) => {
                        let items = std::mem::take(&mut items);
                        all.push(Stretch { thread, space, after_gap, start, end, items });
                        start = end;
                    }
                    Item::Cut => {}
                    _ => items.push(item),
                }
            }
            let gap = matches!(items.last(), Some(Item::Event(Event::Gap)));
            let end = segments.get(index + 1).filter(|_| !gap).map_or(start, |next| next.time);
            all.push(Stretch { thread, space, after_gap, start, end, items });
            after_gap |= gap;
        }
    }
    all.retain(|stretch| !stretch.items.is_empty());
    all
}

/// What happens at one point of the recorded order.
pub enum Happening<'a> {
    Touch(&'a Touch),
    Event(&'a Event),
    /// Recording of the thread's address space starts again after a gap.
    Window,
    /// The space's last thread ends.
    SpaceEnd,
}

/// All that happens, with its thread and address space, sorted by time.
pub fn happenings(script: &Script) -> Vec<(usize, u32, Happening<'_>)> {
    let (mut windows, mut ends) = (BTreeMap::new(), BTreeMap::new());
    for (thread, Thread { space, segments }) in script.threads.iter().enumerate() {
        for [before, part] in segments.array_windows() {
            if matches!(before.items.last(), Some(Item::Event(Event::Gap))) {
                let first = windows.entry(*space).or_insert((part.time, thread));
                *first = (part.time, thread).min(*first);
            }
        }
        let last = segments.last().expect("a thread has a segment");
        let stamp = |item: &Item| match *item {
            Item::Event(Event::Stamp(time)) => Some(time),
            _ => None,
        };
        let end = ends.entry(*space).or_insert((0, 0));
        *end = (last.items.iter().rev().find_map(stamp).unwrap_or(last.time), thread).max(*end);
    }
    let mut timed = Vec::from_iter(windows.into_iter().map(|(s, at)| (at, s, Happening::Window)));
    for Stretch { thread, space, start, end, items, .. } in stretches(script) {
        let parts = 1 + items.iter().filter(|item| matches!(item, Item::Touch(_))).count() as u64;
        let mut times = (1..).map(|done| start + (end - start) * done / parts);
        timed.extend(items.into_iter().filter_map(|item| match item {
            Item::Touch(touch) => Some(((times.next()?, thread), space, Happening::Touch(touch))),
            Item::Event(event) => Some(((start, thread), space, Happening::Event(event))),
            _ => None,
        }));
    }
    timed.extend(ends.into_iter().map(|(space, at)| (at, space, Happening::SpaceEnd)));
    timed.sort_by_key(|&(at, ..)| at);
    timed.into_iter().map(|((_, thread), space, happening)| (thread, space, happening)).collect()
}

impl Happening<'_> {
    /// Whether it discards what is known of a line of its space.
    pub fn forgets(&self, line: u64, line_size: u64) -> bool {
        let overlaps =
            |r: Range<u64>| (r.start / line_size..=(r.end - 1) / line_size).contains(&line);
        match self {
            Self::Touch(_) => false,
            Self::Event(event) => event.remapped().is_some_and(overlaps),
            Self::Window | Self::SpaceEnd => true,
        }
    }
}

impl Touch {
    /// Its bytes in each line that it touches.
    pub fn pieces(&self, line_size: u64) -> Vec<(u64, Vec<u64>)> {
        let bytes = Vec::from_iter((0..self.old.len() as u64).map(|byte| self.address + byte));
        let pieces = bytes.chunk_by(|a, b| a / line_size == b / line_size);
        pieces.map(|piece| (piece[0] / line_size, piece.to_vec())).collect()
    }
}
