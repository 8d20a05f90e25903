//! Which owner has which lines and pages, and the edges that wait to go to each.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{lines, pages};
use crate::{
    coherence::{Change, GROUP},
    engine::{Edges, Keys, Outbox},
    maps::capacity_bytes,
};

pub const OWNERS: usize = 32;
/// So many neighbouring pages have one owner.
pub const PAGE_GRAIN: u64 = 16;
/// The letters are sent when they have so many edges together.
const FULL: usize = 1 << 14;

#[derive(Default, Serialize, Deserialize)]
pub struct Letter {
    pub lines: Vec<lines::Edge>,
    pub pages: Vec<pages::Edge>,
}

impl Letter {
    fn len(&self) -> usize {
        self.lines.len() + self.pages.len()
    }
}

impl Edges for Letter {
    fn size(&self) -> usize {
        let boxes = self.lines.iter().map(lines::Edge::heap_size);
        capacity_bytes(&self.lines) + boxes.sum::<usize>() + capacity_bytes(&self.pages)
    }

    fn translate(&mut self, keys: &Keys) {
        self.lines.iter_mut().for_each(|edge| edge.translate(keys));
        for edge in &mut self.pages {
            if let pages::Edge::Use { object, .. } = edge {
                *object = keys.object(*object);
            }
        }
    }
}

/// By owner.
#[derive(Default)]
pub struct Mail([Letter; OWNERS]);

/// The owner of a group of pages or lines. All bits count, so that no stride has a single one.
fn owner(number: u64) -> usize {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % OWNERS
}

impl Mail {
    pub fn for_line(&mut self, line: u64, edge: lines::Edge) {
        self.0[owner(line / GROUP as u64)].lines.push(edge);
    }

    pub fn for_all_lines(&mut self, change: &Change) {
        self.0.iter_mut().for_each(|letter| letter.lines.push(lines::Edge::Change(change.clone())));
    }

    pub fn for_page(&mut self, page: u64, edge: pages::Edge) {
        self.0[owner(page / PAGE_GRAIN)].pages.push(edge);
    }

    pub fn for_pages(&mut self, pages: Range<u64>, edge: &pages::Edge) {
        let groups = pages.start / PAGE_GRAIN..pages.end.div_ceil(PAGE_GRAIN);
        let is_long = groups.end - groups.start > OWNERS as u64;
        for (index, letter) in self.0.iter_mut().enumerate() {
            if is_long || groups.clone().any(|group| owner(group) == index) {
                letter.pages.push(edge.clone());
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.iter().map(Letter::len).sum::<usize>() >= FULL
    }

    pub fn send(&mut self, outbox: &mut Outbox<Letter>) {
        for (owner, letter) in self.0.iter_mut().enumerate().filter(|(_, it)| it.len() > 0) {
            letter.lines.shrink_to_fit();
            letter.pages.shrink_to_fit();
            outbox.push((owner, std::mem::take(letter)));
        }
    }
}
