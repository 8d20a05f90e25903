//! Blocks that are copied from one cache to another, for code that may be loaded elsewhere there.
//!
//! They keep their place in the cache, so only the program's addresses in them change.

use std::ops::Range;

use super::{CodeCache, RESERVE, TableEntry, Target, address, offset, patch};
use crate::{
    runtime::{
        Mode,
        emitter::{Relocations, relocate},
    },
    translate::FaultPoint,
};

pub struct Image {
    mode: Mode,
    /// Its place in a cache.
    place: Range<u64>,
    bytes: Vec<u8>,
    /// What is free of its last pieces.
    usual: Range<u64>,
    rare: Range<u64>,
    relocations: Relocations,
    /// Only its own blocks and jumps are in them.
    targets: Vec<(u64, Target)>,
    entries: Vec<TableEntry>,
    faults: Vec<FaultPoint>,
}

impl Image {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl CodeCache {
    /// Begins an image of the blocks that are added from now on, and gives its start.
    pub fn begin_image(&mut self) -> u64 {
        self.usual = self.top..self.top;
        self.rare = self.top..self.top;
        self.relocations = Some(Relocations::default());
        self.top
    }

    pub fn finish_image(&mut self, mode: Mode, start: u64) -> Image {
        let place = start..self.top;
        let mut bytes = vec![0; (place.end - place.start) as usize];
        self.memory.read(offset(start), &mut bytes);
        let directory = &self.modes[mode as usize];
        let own_part = |(ip, target): (u64, &Target)| {
            let block = target.block.filter(|block| place.contains(&block.address()));
            let mut jumps = target.jumps.clone();
            jumps.retain(|jump| place.contains(&address(jump.end)));
            let is_own = block.is_some() || !jumps.is_empty();
            is_own.then_some((ip, Target { block, has_entry: false, jumps }))
        };
        let mut targets: Vec<_> = directory.targets.iter().filter_map(own_part).collect();
        targets.sort_unstable_by_key(|(ip, _)| *ip);
        let entries = directory.chains.values().flatten();
        let block_of = |entry: &TableEntry| directory.targets.get(entry.ip)?.block;
        let is_own = |entry: &&TableEntry| {
            block_of(entry).is_some_and(|block| place.contains(&block.address()))
        };
        let entries = entries.filter(is_own).cloned().collect();
        Image {
            mode,
            bytes,
            usual: self.usual.clone(),
            rare: self.rare.clone(),
            relocations: self.relocations.take().unwrap_or_default(),
            targets,
            entries,
            faults: self.faults[self.faults.partition_point(|point| point.at < start)..].to_vec(),
            place,
        }
    }

    /// Whether an image's place is free, and it suits code that is loaded `shift` bytes further.
    pub fn can_take(&self, image: &Image, shift: u64) -> bool {
        self.top <= image.place.start
            && offset(image.place.end) + RESERVE <= self.size
            && (shift == 0 || !image.relocations.is_pinned)
    }

    /// Adds an image that it can take, for code that has no blocks yet.
    pub fn add_image(&mut self, image: &Image, shift: u64) {
        self.write_image(image, shift);
        self.top = image.place.end;
        self.usual = image.usual.clone();
        self.rare = image.rare.clone();
        let moved = |point: &FaultPoint| FaultPoint { ip: point.ip.wrapping_add(shift), ..*point };
        self.faults.extend(image.faults.iter().map(moved));

        let directory = &mut self.modes[image.mode as usize];
        let blocks = image.targets.iter().filter(|(_, own)| own.block.is_some());
        directory.starts.extend(blocks.map(|(ip, _)| ip.wrapping_add(shift)));
        let mut reached_from_outside = Vec::new();
        for (ip, own) in &image.targets {
            let ip = ip.wrapping_add(shift);
            let target = directory.target(ip);
            let has_other_jumps = !target.jumps.is_empty();
            target.jumps.extend_from_slice(&own.jumps);
            match own.block {
                Some(block) if has_other_jumps => reached_from_outside.push((ip, block)),
                Some(_) => target.block = own.block,
                None => target.set_block(&self.memory, target.block),
            }
        }
        // Only now may other threads get in.
        for (ip, block) in reached_from_outside {
            directory.target(ip).set_block(&self.memory, Some(block));
        }
        for entry in &image.entries {
            let ip = entry.ip.wrapping_add(shift);
            patch(&self.memory, entry.jump_end, self.first_entry(image.mode, ip));
            self.publish(image.mode, TableEntry { ip, ..*entry });
        }
    }

    fn write_image(&self, image: &Image, shift: u64) {
        let at = |address: u64| (address - image.place.start) as usize;
        // Pages that are not written cost nothing.
        let mut free = [&image.usual, &image.rare];
        free.sort_by_key(|free| free.start);
        let [first, second] = free;
        for used in
            [image.place.start..first.start, first.end..second.start, second.end..image.place.end]
        {
            self.memory.write(offset(used.start), &image.bytes[at(used.start)..at(used.end)]);
        }
        for &(field, size) in &image.relocations.fields {
            let value = &mut [0; 8][..size];
            self.memory.read(offset(field), value);
            relocate(value, shift);
            self.memory.write(offset(field), value);
        }
    }
}
