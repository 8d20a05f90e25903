//! Links the needed parts of an object file into a process.
//!
//! The system's linker cannot do that: it knows neither a running program's addresses, nor that two
//! files' statics are one.

use std::collections::{BTreeMap, HashMap};

use object::elf;

use super::{
    object::{Object, Relocation, Role, Scope},
    space::{PAGE, Space, lacks, lost},
    statics::Match,
};
use crate::{
    error::{Failure, Fault},
    runtime::Process,
};

/// `jmp *2(%rip)`, and padding up to the address that it reads.
const FAR_JUMP: [u8; 8] = [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc];
const SLOT: u64 = 16;
/// `jmp` with a 32-bit displacement.
pub const JUMP_SIZE: u64 = 5;
/// The widest vector, and a cache line.
const LINE: u64 = 64;

/// Where the sections of an object file went.
pub struct Image {
    pub addresses: HashMap<usize, u64>,
}

/// What to load.
#[derive(Default)]
pub struct Order<'a> {
    /// The sections that the program will enter. The first is placed at `offset` in its page.
    pub roots: Vec<usize>,
    pub offset: u64,
    /// Sections that get their first contents where the program has them already.
    pub in_place: HashMap<usize, u64>,
    /// The file whose statics to use.
    pub host: Option<(&'a Object, &'a Image)>,
}

#[derive(Clone, Copy)]
enum Target {
    Section(usize, u64),
    Address(u64),
}

struct Linker<'a, 'm> {
    object: &'a Object,
    space: &'a mut Space<'m>,
    process: &'a mut Process,
    addresses: HashMap<usize, u64>,
    /// Sixteen bytes each, for what is reached indirectly, by their contents.
    slots: BTreeMap<[u64; 2], u64>,
    slots_start: u64,
}

pub fn load(
    object: &Object,
    order: &Order,
    space: &mut Space,
    process: &mut Process,
) -> Result<Image, Failure> {
    let addresses = order.in_place.clone();
    let slots = BTreeMap::new();
    let mut linker = Linker { object, space, process, addresses, slots, slots_start: 0 };
    let needed = linker.gather(order)?;
    let (variables, rest): (Vec<_>, Vec<_>) =
        needed.iter().partition(|&&index| object.sections[index].role == Role::Variable);
    // A store to a page with code would empty the CPU's pipeline.
    linker.place(&variables, 0)?;
    linker.place(&rest, order.offset)?;
    let uses = needed.iter().map(|&index| object.sections[index].relocations.len() as u64);
    linker.slots_start = linker.space.allocate(SLOT * uses.sum::<u64>(), PAGE)?;
    for &index in needed.iter().chain(order.in_place.keys()) {
        linker.write(index)?;
    }
    linker.finish()
}

impl Linker<'_, '_> {
    /// Lists the sections to load, and notes the addresses of those that the host has.
    fn gather(&mut self, order: &Order) -> Result<Vec<usize>, Failure> {
        let object = self.object;
        let matches = order.host.map(|(host, _)| object.match_statics(host)).unwrap_or_default();
        let frames =
            (0..object.sections.len()).filter(|&i| object.sections[i].role == Role::Frames);
        let mut queue: Vec<_> =
            order.roots.iter().chain(order.in_place.keys()).copied().chain(frames).collect();
        let mut seen = vec![false; object.sections.len()];
        let mut needed = Vec::new();
        let mut done = 0;
        while let Some(&index) = queue.get(done) {
            done += 1;
            if std::mem::replace(&mut seen[index], true) {
                continue;
            }
            match (matches.get(&index), order.host) {
                (Some(Match::Conflict(name)), _) => {
                    let why = format!("it stores the static {name} in another form; try --plain");
                    return Err(Fault::Unusable.because(why));
                }
                (Some(Match::Section(theirs)), Some((_, image))) => {
                    if let Some(&address) = image.addresses.get(theirs) {
                        self.addresses.insert(index, address);
                        continue;
                    }
                }
                _ => {}
            }
            if !order.in_place.contains_key(&index) {
                needed.push(index);
            }
            let section = &object.sections[index];
            for relocation in &section.relocations {
                if let Some(Target::Section(to, _)) = self.target(relocation)?
                    && (section.role != Role::Frames || object.sections[to].role != Role::Code)
                {
                    queue.push(to);
                }
            }
        }
        Ok(needed)
    }

    /// None for a thread's variable.
    fn target(&mut self, relocation: &Relocation) -> Result<Option<Target>, Failure> {
        let symbol = &self.object.symbols[relocation.symbol];
        let own = symbol.section.map(|section| Target::Section(section, symbol.offset));
        // Calls stay within the version. A function's address is the one that the program knows.
        let is_own_call = relocation.kind == elf::R_X86_64_PLT32
            && symbol.section.is_some_and(|section| {
                symbol.scope == Scope::Global || self.object.sections[section].is_shared
            });
        if symbol.is_per_thread {
            return Ok(None);
        } else if symbol.scope == Scope::Local || is_own_call {
            return Ok(own);
        }
        match self.space.address(symbol, self.process)?.map(Target::Address).or(own) {
            None if symbol.scope == Scope::Weak => Ok(Some(Target::Address(0))),
            None => Err(lacks(symbol)),
            found => Ok(found),
        }
    }

    fn place(&mut self, sections: &[usize], mut end: u64) -> Result<(), Failure> {
        let mut offsets = Vec::new();
        let mut most_aligned = 1;
        for &index in sections {
            let section = &self.object.sections[index];
            let (alignment, spare) = match section.role {
                // Another version may want to use wider vectors on it.
                Role::Variable | Role::Constant if section.owner.is_some() => {
                    (section.alignment.max(section.size.next_power_of_two().min(LINE)), 0)
                }
                // A zero ends the list of frames.
                Role::Frames => (section.alignment, 4),
                _ => (section.alignment, JUMP_SIZE.saturating_sub(section.size)),
            };
            let start = end.next_multiple_of(alignment.max(1));
            end = start + section.size + spare;
            most_aligned = alignment.max(most_aligned);
            offsets.push((index, start));
        }
        let start = self.space.allocate(end, most_aligned)?;
        self.addresses.extend(offsets.into_iter().map(|(index, offset)| (index, start + offset)));
        self.process.write(start, end, &[]).map_err(lost)
    }

    fn write(&mut self, index: usize) -> Result<(), Failure> {
        let section = &self.object.sections[index];
        let address = self.addresses[&index];
        let mut bytes = section.bytes.clone();
        for relocation in &section.relocations {
            let field = self.resolve(relocation, address + relocation.offset as u64)?;
            let place = bytes.get_mut(relocation.offset..relocation.offset + field.len());
            place
                .ok_or_else(|| Fault::Unusable.because("a relocation is outside its section"))?
                .copy_from_slice(&field);
        }
        if bytes.is_empty() {
            return Ok(());
        }
        self.process.write(address, section.size, &bytes).map_err(lost)
    }

    /// The bytes that belong at `place`.
    fn resolve(&mut self, relocation: &Relocation, place: u64) -> Result<Vec<u8>, Failure> {
        let symbol = &self.object.symbols[relocation.symbol];
        // For a thread's variable: what `__tls_get_addr` takes.
        let mut in_block = [0, 0];
        let address = match self.target(relocation)? {
            Some(Target::Address(address)) => address,
            Some(Target::Section(section, offset)) => match self.addresses.get(&section) {
                Some(start) => start + offset,
                // The frame of a function that was left out. Unwinders skip one that starts at 0.
                None => return Ok(Vec::new()),
            },
            None => {
                let (place, home) = self.space.per_thread(symbol, self.process)?;
                in_block = [home.thread_storage, place.wrapping_sub(home.thread_block)];
                place
            }
        };
        let plus = |value: u64| value.wrapping_add_signed(relocation.addend);
        let from_here = |value: u64| plus(value).wrapping_sub(place);
        let fits = |value: u64| i32::try_from(value as i64).is_ok();
        let far_jump = [u64::from_le_bytes(FAR_JUMP), address];
        let value = match relocation.kind {
            elf::R_X86_64_64 => return Ok(plus(address).to_le_bytes().into()),
            elf::R_X86_64_PC64 => return Ok(from_here(address).to_le_bytes().into()),
            elf::R_X86_64_PLT32 if !fits(from_here(address)) => from_here(self.slot(far_jump)),
            elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => from_here(address),
            // The linker has copied a library's variables into such a program, so this is a function.
            elf::R_X86_64_32 | elf::R_X86_64_32S if !fits(address) && symbol.section.is_none() => {
                plus(self.slot(far_jump))
            }
            elf::R_X86_64_32 | elf::R_X86_64_32S => plus(address),
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                from_here(self.slot([address, 0]))
            }
            elf::R_X86_64_TPOFF32 => plus(address),
            elf::R_X86_64_GOTTPOFF => from_here(self.slot([address, 0])),
            elf::R_X86_64_TLSGD => from_here(self.slot(in_block)),
            elf::R_X86_64_TLSLD => from_here(self.slot([in_block[0], 0])),
            elf::R_X86_64_DTPOFF32 => plus(in_block[1]),
            other => {
                return Err(Fault::Unusable
                    .because(format!("relocation type {} is not supported", other.0)));
            }
        };
        if !fits(value) {
            return Err(Fault::Unusable.because(format!("{} is out of its reach", symbol.name)));
        }
        Ok((value as u32).to_le_bytes().into())
    }

    fn slot(&mut self, contents: [u64; 2]) -> u64 {
        let next = self.slots_start + SLOT * self.slots.len() as u64;
        *self.slots.entry(contents).or_insert(next)
    }

    fn finish(self) -> Result<Image, Failure> {
        let Self { object, space, process, addresses, slots, .. } = self;
        for (contents, address) in slots {
            process
                .write(address, SLOT, contents.map(u64::to_le_bytes).as_flattened())
                .map_err(lost)?;
        }
        // A program without this function throws no exceptions.
        const REGISTER: &str = "__register_frame";
        let own = space.module.global(REGISTER).map(|own| space.loaded.bias + own.address);
        if let Some(register) = own.or(space.look_up(REGISTER, process)?) {
            for (_, &frames) in
                addresses.iter().filter(|(i, _)| object.sections[**i].role == Role::Frames)
            {
                process.call(register, frames).map_err(lost)?;
            }
        }
        Ok(Image { addresses })
    }
}

/// Overwrites the code at `from` with a jump to `to`.
pub fn redirect(
    from: u64,
    to: u64,
    space: &mut Space,
    process: &mut Process,
) -> Result<(), Failure> {
    match i32::try_from(to.wrapping_sub(from + JUMP_SIZE) as i64) {
        Ok(distance) => {
            let jump = [&[0xe9][..], &distance.to_le_bytes()].concat();
            process.write(from, JUMP_SIZE, &jump).map_err(lost)
        }
        Err(_) => {
            let slot = space.allocate(SLOT, PAGE)?;
            process.write(slot, SLOT, [FAR_JUMP, to.to_le_bytes()].as_flattened()).map_err(lost)?;
            redirect(from, slot, space, process)
        }
    }
}
