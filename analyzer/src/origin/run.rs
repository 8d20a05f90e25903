//! Carries out the steps of a plan.

use std::ops::Range;

use iced_x86::Register;
use rewake_formats::trace::SiteId;

use super::{
    flow::{LOADED, Move, RAX, VECTORS, WIDEST, place},
    holders::Sighting,
    memory::Memory,
    plan::{Action, Step},
    poll::Poll,
    shuffles::{Control, Steering},
    tags::{Tag, Tags},
    thread::{Thread, push},
};
use crate::events::{Access, Batch};

/// The accesses that are left of a batch, and all that steps work on beside the thread.
pub struct Run<'r, 'm, 'a> {
    pub batch: &'r Batch,
    pub accesses: &'r [Access],
    pub memory: &'r mut Memory<'m>,
    pub tags: &'r mut Tags<'a>,
    pub poll: &'r mut Poll<'a>,
}

impl<'r> Run<'r, '_, '_> {
    /// `made` is the tag of what the instruction makes, and `words` are the block's probed values.
    #[inline(always)]
    pub fn step(&mut self, thread: &mut Thread, step: &Step, made: Tag, words: &[u64]) {
        let (file, site) = (&mut *thread.file, step.site);
        match step.action {
            // Fixed sizes become a few vector moves instead of a call.
            Action::Move(Move::Make { to, size: 8 }) => file[to..][..8].fill(made),
            Action::Move(Move::Make { to, size: 4 }) => file[to..][..4].fill(made),
            Action::Move(Move::Make { to, size }) => file[to..][..size].fill(made),
            Action::Move(Move::Copy { to, from, size }) => {
                match size {
                    8 => file.copy_within(from..from + 8, to),
                    _ => file.copy_within(from..from + size, to),
                }
                if to % 8 == 0 {
                    thread.loaded[to / 8] = thread.loaded[from / 8];
                }
            }
            Action::Move(Move::Load { to }) => {
                if let Some(access) = self.take(site) {
                    self.load(access, &mut file[to..]);
                    thread.loaded[to / 8] = (access.address, file[to]);
                }
            }
            Action::Move(Move::Store { from }) => {
                if let Some(access) = self.take(site) {
                    if self.tags.is_hoisted(file[from], site) {
                        self.store_constant(access, &file[from..][..WIDEST], made);
                    } else {
                        self.store(access, &file[from..]);
                    }
                }
            }
            Action::Move(Move::Pass { most }) => self.pass(site, most, made),
            Action::Move(ref rare) => self.rare_move(thread, step, rare, made, words),
            Action::Vote(query, literal) => {
                self.vote(thread, step, query, literal.then_some(made), words)
            }
        }
    }

    #[inline(never)]
    fn rare_move(
        &mut self,
        thread: &mut Thread,
        step: &Step,
        rare: &Move,
        made: Tag,
        words: &[u64],
    ) {
        let (file, site) = (&mut *thread.file, step.site);
        match *rare {
            Move::Shuffle { to, size, ref pick, steering } => {
                let taken = self.batch.accesses.len() - self.accesses.len();
                let control = match (steering, self.batch.accesses[..taken].last()) {
                    (Some(Steering::Register(register)), _) => probed(register, step, words),
                    (Some(Steering::Memory), Some(access)) => self.found(access),
                    _ => [0; _],
                };
                let mut result = [made; WIDEST];
                for (byte, tag) in result[..size].iter_mut().enumerate() {
                    *tag = pick(byte, &control).map_or(made, |from| file[from]);
                }
                file[to..][..size].copy_from_slice(&result[..size]);
                if let Some(from) = pick(0, &control) {
                    thread.loaded[to / 8] = thread.loaded[from / 8];
                }
            }
            Move::Exchange { with } => {
                if let Some(access) = self.take(site) {
                    self.load(access, &mut file[LOADED..]);
                    self.store(access, &file[with..]);
                    file.copy_within(LOADED..LOADED + usize::from(access.size).min(8), with);
                }
            }
            Move::Select { result, from } => {
                let (to, size) = (place(result).unwrap_or(LOADED), result.size());
                let change = |after: u32| words[after as usize] ^ words[step.word as usize];
                match step.result_word.map(|after| change(after) << (64 - 8 * size)) {
                    Some(0) => {}
                    Some(_) => file.copy_within(from..from + size, to),
                    None => file[to..][..size].fill(made),
                }
            }
            Move::Repeat { stores_rax } => {
                while let Some(access) = self.take(site) {
                    match access.kind.writes() {
                        true => self.store(access, &file[if stores_rax { RAX } else { LOADED }..]),
                        false => self.load(access, &mut file[LOADED..]),
                    }
                }
            }
            Move::Masked { register, lane, lanes, mask } => {
                let mask = probed(mask, step, words);
                for at in (0..lanes * lane).step_by(lane).filter(|at| mask[at + lane - 1] >= 0x80) {
                    match self.take(site) {
                        Some(access) if access.kind.writes() => {
                            self.store(access, &file[register + at..])
                        }
                        Some(access) => self.load(access, &mut file[register + at..]),
                        None => {}
                    }
                }
            }
            Move::SaveVectors => push(&mut thread.saved, thread.file.clone()),
            Move::RestoreVectors => match thread.saved.pop_back() {
                Some(saved) => file[VECTORS..].copy_from_slice(&saved[VECTORS..]),
                None => file[VECTORS..].fill(made),
            },
            _ => unreachable!("`step` does the common moves"),
        }
    }

    #[inline(never)]
    fn vote(
        &mut self,
        thread: &Thread,
        step: &Step,
        index: usize,
        literal: Option<Tag>,
        words: &[u64],
    ) {
        let query = &self.poll.queries[index];
        if query.call.is_some() && query.call != thread.last {
            return;
        }
        if let Some(register) = query.register {
            if self.poll.holds(query, &probed(register, step, words)) {
                let at = place(register).unwrap_or(LOADED);
                self.poll.vote(index, &thread.file[at..]);
                let (address, tag) = thread.loaded[at / 8];
                if tag == thread.file[at] {
                    self.sight(index, address);
                }
            }
        } else if let Some(access) = self.accesses.first().filter(|access| access.site == step.site)
            && self.poll.holds(query, &self.found(access))
        {
            let mut tags = [literal.unwrap_or(self.tags.unknown); WIDEST];
            if literal.is_none() {
                self.load(access, &mut tags);
                self.sight(index, access.address);
            }
            self.poll.vote(index, &tags);
        }
    }

    fn sight(&mut self, query: usize, address: u64) {
        let access = (self.batch.accesses.len() - self.accesses.len()) as u32;
        self.poll.sightings.push(Sighting { query, access, address });
    }

    /// The next access, if it is this instruction's.
    #[inline]
    fn take(&mut self, site: SiteId) -> Option<&'r Access> {
        let (access, rest) = self.accesses.split_first().filter(|(next, _)| next.site == site)?;
        self.accesses = rest;
        Some(access)
    }

    #[inline]
    pub fn pass(&mut self, site: SiteId, most: usize, made: Tag) {
        for _ in 0..most {
            let Some(access) = self.take(site) else { return };
            if access.kind.writes() {
                let buffer = &mut [0; 8];
                let bytes = self.batch.new_bytes(access, buffer);
                self.memory.store(access.address, bytes, self.tags, |tags, _| tags.fill(made));
            }
        }
    }

    #[inline]
    fn load(&mut self, access: &Access, into: &mut [Tag]) {
        let buffer = &mut [0; 8];
        let found = self.batch.old_bytes(access, buffer);
        self.memory.load(access.address, &found[followed(access)], into, self.tags);
    }

    #[inline]
    fn store(&mut self, access: &Access, from: &[Tag]) {
        let buffer = &mut [0; 8];
        let bytes = &self.batch.new_bytes(access, buffer)[followed(access)];
        self.memory.store(access.address, bytes, self.tags, |tags, offset| {
            tags.copy_from_slice(&from[offset..][..tags.len()]);
        });
    }

    /// The store takes over the bytes that have the same tag as the first.
    fn store_constant(&mut self, access: &Access, from: &[Tag], made: Tag) {
        let mut tags = [made; WIDEST];
        for byte in followed(access).filter(|&byte| from[byte] != from[0]) {
            tags[byte] = from[byte];
        }
        self.store(access, &tags);
    }

    fn found(&self, access: &Access) -> Control {
        let (mut control, buffer) = ([0; _], &mut [0; 8]);
        let bytes = self.batch.old_bytes(access, buffer);
        control.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        control
    }
}

/// A damaged trace may give a move an access that is wider than any register.
#[inline]
fn followed(access: &Access) -> Range<usize> {
    0..usize::from(access.size).min(WIDEST)
}

/// The value of the register that a step reads. Bytes past its size are arbitrary.
fn probed(register: Register, step: &Step, words: &[u64]) -> Control {
    let (mut bytes, start) = ([[0; 8]; 4], place(register).unwrap_or(0) % 8);
    for (to, word) in bytes.iter_mut().zip(&words[step.word as usize..]) {
        *to = (word >> (8 * start)).to_le_bytes();
    }
    std::array::from_fn(|byte| bytes.as_flattened()[byte])
}
