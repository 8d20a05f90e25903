//! Names the stubs of the procedure linkage table, which no symbol table lists.
//!
//! Linkers lay stubs out differently, but each one jumps through a slot that a relocation names.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use object::{
    LittleEndian as LE, Object, ObjectSection, ReadRef,
    elf::{R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_JUMP_SLOT},
    read::elf::{Rela, SectionHeader},
};
use rewake_formats::trace::{Symbol, SymbolKind};
use rustc_hash::FxHashMap;

use super::{elf::Elf, table::SymbolNames};

const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const MAX_STUB_SIZE: u64 = 16;

/// A symbol `name@plt` for each stub. `symbols` are the module's own, by address.
pub(super) fn stubs<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>, symbols: &[Symbol]) -> Vec<Symbol> {
    let mut slots = slot_names(elf, symbols);
    let mut stubs = Vec::new();
    for section in STUB_SECTIONS.iter().filter_map(|name| elf.section_by_name(name)) {
        let jumps = slot_jumps(section.data().unwrap_or_default(), section.address());
        let section_end = section.address().saturating_add(section.size());
        for (index, &(address, slot)) in jumps.iter().enumerate() {
            let Some(name) = slots.remove(&slot) else { continue };
            let end = jumps.get(index + 1).map_or(section_end, |next| next.0);
            let size = end.saturating_sub(address).min(MAX_STUB_SIZE);
            let name = name + "@plt";
            stubs.push(Symbol { kind: SymbolKind::Function, address, size, name });
        }
    }
    stubs
}

/// The start of each stub in `code`, and the slot that it jumps through.
fn slot_jumps(code: &[u8], address: u64) -> Vec<(u64, u64)> {
    let mut start = address;
    let mut jumps = Vec::new();
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let flow = instruction.flow_control();
        if flow == FlowControl::IndirectBranch && instruction.is_ip_rel_memory_operand() {
            jumps.push((start, instruction.ip_rel_memory_address()));
        }
        if flow != FlowControl::Next || instruction.mnemonic() == Mnemonic::Nop {
            start = instruction.next_ip();
        }
    }
    jumps
}

/// The function that the loader puts in each slot.
fn slot_names<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>, symbols: &[Symbol]) -> FxHashMap<u64, String> {
    let imports = elf.elf_dynamic_symbol_table();
    let names = SymbolNames::new(elf, imports);
    let resolver = |address: u64| {
        (symbols[symbols.partition_point(|symbol| symbol.address < address)..].iter())
            .take_while(|symbol| symbol.address == address)
            .filter(|symbol| symbol.kind == SymbolKind::Resolver)
            .min_by_key(|symbol| symbol.name.starts_with('_'))
            .map(|symbol| symbol.name.clone())
    };
    let tables = elf.elf_section_table().iter().filter_map(|s| s.rela(LE, elf.data()).ok()?);
    let slots = tables.flat_map(|(relocations, _)| relocations).filter_map(|relocation| {
        let name = match relocation.r_type(LE, false) {
            R_X86_64_JUMP_SLOT | R_X86_64_GLOB_DAT => {
                names.of(imports.symbols().get(relocation.r_sym(LE, false) as usize)?)
            }
            R_X86_64_IRELATIVE => resolver(relocation.r_addend(LE) as u64),
            _ => None,
        };
        Some((relocation.r_offset(LE), name?))
    });
    slots.collect()
}
