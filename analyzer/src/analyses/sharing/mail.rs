//! Which owner has which lines and pages, and the edges that wait to go to each.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{lines, pages};
use crate::{
    coherence::{Change, GROUP},
    engine::{Edges, Keys, Outbox},
};

pub const OWNERS: usize = 8;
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
        self.lines.iter().map(lines::Edge::size).sum::<usize>() + size_of_val(&self.pages[..])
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

/// The owner of a page, or of a group of lines. All bits count, so that no stride has a single one.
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
        self.0[owner(page)].pages.push(edge);
    }

    pub fn for_pages(&mut self, pages: Range<u64>, edge: &pages::Edge) {
        let is_long = pages.end - pages.start > OWNERS as u64;
        for (index, letter) in self.0.iter_mut().enumerate() {
            if is_long || pages.clone().any(|page| owner(page) == index) {
                letter.pages.push(edge.clone());
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.iter().map(Letter::len).sum::<usize>() >= FULL
    }

    pub fn send(&mut self, outbox: &mut Outbox<Letter>) {
        let letters = std::mem::take(&mut self.0).into_iter().enumerate();
        outbox.extend(letters.filter(|(_, letter)| letter.len() > 0));
    }
}
