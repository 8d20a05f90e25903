//! Carries out the steps of a plan.

use std::ops::Range;

use iced_x86::Register;
use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::{
    flow::{LOADED, Move, RAX, VECTORS, WIDEST, place},
    heritage::Heritage,
    memory::Memory,
    plan::{Action, Plans, TagStep},
    poll::Poll,
    registers::{Holder, Registers},
    shuffles::{Control, Steering},
    tags::Tag,
    thread::Thread,
    visits::Visit,
};
use crate::events::{Access, Batch};

/// The tag of each visit, since a look-up by name is too slow for every block.
pub type Calls = FxHashMap<Visit, Tag>;

/// The accesses that are left of a batch, and all that steps work on beside the thread.
pub struct Run<'r, 'a> {
    pub plans: &'r Plans<'a>,
    pub batch: &'r Batch,
    pub accesses: &'r [Access],
    /// How many of the batch's accesses have their objects.
    pub placed: usize,
    pub memory: &'r mut Memory<'a>,
    pub heritage: &'r mut Heritage,
    pub calls: &'r mut Calls,
    pub poll: &'r mut Poll,
}

impl<'r> Run<'r, '_> {
    /// The tag of what a library makes.
    #[inline]
    pub fn tag_of(&mut self, visit: Visit) -> Tag {
        *self.calls.entry(visit).or_insert_with(|| self.plans.tags.of_call(visit.call, visit.entry))
    }

    /// `made` is the tag of what the instruction makes, and `words` are the block's probed values.
    #[inline(always)]
    pub fn step(&mut self, thread: &mut Thread, step: &TagStep, made: Tag, words: &[u64]) {
        let Registers { file, loaded, .. } = &mut thread.registers;
        let site = step.site;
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
                    loaded[to / 8] = loaded[from / 8];
                }
            }
            Action::Move(Move::Load { to }) => {
                let holder = self.next_holder();
                if let Some(access) = self.take(site) {
                    self.load(access, &mut file[to..]);
                    loaded[to / 8] = (holder, file[to]);
                }
            }
            Action::Move(Move::Store { from }) => {
                if let Some(access) = self.take(site) {
                    if self.plans.tags.is_hoisted(file[from], step.function) {
                        self.store_constant(access, &file[from..][..WIDEST], made);
                    } else if file[from].awaits_store() && !step.is_push {
                        self.store_heirloom(access, &file[from..]);
                    } else {
                        self.store(access, &file[from..]);
                    }
                }
            }
            Action::Move(Move::Pass { most }) => self.pass(site, most, made),
            Action::Move(ref rare) => {
                self.rare_move(&mut thread.registers, step, rare, made, words)
            }
            Action::Vote(query, literal) => {
                self.vote(thread, step, query, literal.then_some(made), words)
            }
        }
    }

    #[inline(never)]
    fn rare_move(
        &mut self,
        Registers { file, loaded, saved, .. }: &mut Registers,
        step: &TagStep,
        rare: &Move,
        made: Tag,
        words: &[u64],
    ) {
        let site = step.site;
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
                    loaded[to / 8] = loaded[from / 8];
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
                let to = place(result).unwrap_or(LOADED);
                let size = result.size();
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
            Move::SaveVectors => saved.push(file.clone()),
            Move::RestoreVectors => match saved.pop(self.heritage) {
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
        step: &TagStep,
        index: usize,
        literal: Option<Tag>,
        words: &[u64],
    ) {
        let query = &self.plans.queries[index];
        if !self.poll.asks(index) || query.call.is_some() && query.call != thread.visits.last {
            return;
        }
        if let Some(register) = query.register {
            if self.poll.holds(query, &probed(register, step, words)) {
                let at = place(register).unwrap_or(LOADED);
                self.poll.vote(
                    index,
                    query,
                    &thread.registers.file[at..],
                    thread.registers.holder(at),
                );
            }
        } else if let Some(access) = self.accesses.first().filter(|access| access.site == step.site)
            && self.poll.holds(query, &self.found(access))
        {
            let mut tags = [literal.unwrap_or(Tag::UNKNOWN); WIDEST];
            let mut holder = Holder::NONE;
            if literal.is_none() {
                self.load(access, &mut tags);
                holder = self.next_holder();
            }
            self.poll.vote(index, query, &tags, holder);
        }
    }

    /// The object of the next access.
    #[inline]
    fn next_holder(&self) -> Holder {
        let index = self.batch.accesses.len() - self.accesses.len();
        if index >= self.placed {
            return Holder::NONE;
        }
        let key = self.plans.objects.get(self.batch.object(index).index());
        key.map_or(Holder::NONE, |&key| Holder::Object(key))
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
                self.memory.store(access.address, bytes, self.heritage, |tags, _| tags.fill(made));
            }
        }
    }

    #[inline]
    fn load(&mut self, access: &Access, into: &mut [Tag]) {
        let buffer = &mut [0; 8];
        let found = self.batch.old_bytes(access, buffer);
        self.memory.load(access.address, &found[followed(access)], into, self.heritage);
    }

    #[inline]
    fn store(&mut self, access: &Access, from: &[Tag]) {
        let buffer = &mut [0; 8];
        let bytes = &self.batch.new_bytes(access, buffer)[followed(access)];
        self.memory.store(access.address, bytes, self.heritage, |tags, offset| {
            tags.copy_from_slice(&from[offset..][..tags.len()]);
        });
    }

    /// Whether the bytes are a hoisted constant is not known yet, so their tags note the store.
    #[inline]
    fn store_heirloom(&mut self, access: &Access, from: &[Tag]) {
        let buffer = &mut [0; 8];
        let bytes = &self.batch.new_bytes(access, buffer)[followed(access)];
        self.memory.store(access.address, bytes, self.heritage, |tags, offset| {
            for (tag, from) in tags.iter_mut().zip(&from[offset..]) {
                *tag = from.stored_by(access.site);
            }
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
        let mut control = [0; _];
        let buffer = &mut [0; 8];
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
fn probed(register: Register, step: &TagStep, words: &[u64]) -> Control {
    let mut bytes = [[0; 8]; 4];
    let start = place(register).unwrap_or(0) % 8;
    for (to, word) in bytes.iter_mut().zip(&words[step.word as usize..]) {
        *to = (word >> (8 * start)).to_le_bytes();
    }
    std::array::from_fn(|byte| bytes.as_flattened()[byte])
}
