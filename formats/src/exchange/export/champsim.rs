//! Writes a ChampSim trace.
//!
//! An instruction that came from ChampSim gets its own registers back. For any other, ChampSim tells the
//! kind of a branch by its registers, so each kind gets the pattern that says so. An instruction with
//! more accesses than a record holds, such as `rep movs`, gets more records.

use std::io::{self, Write};

use super::{Accessed, Executed, Exporter, RegisterSet, UNKNOWN_FLOW, counted};
use crate::{
    exchange::champsim::{
        FLAGS, INSTRUCTION_POINTER as IP, Record, RecordLayout, STACK_POINTER as SP, slots,
    },
    trace::{ChampsimFields, Flow},
};

/// The numbers that ChampSim's own tracer gives the general registers, which are Pin's.
const GENERAL: [u8; 16] = [10, 9, 8, 7, SP, 5, 4, 3, 11, 12, 13, 14, 15, 16, 17, 18];
const FIRST_VECTOR: u8 = 64;
/// ChampSim takes a branch for indirect only if it reads an ordinary register. Nothing writes this one.
const OTHER: u8 = 63;

/// The exporter for ChampSim.
pub struct Champsim<'a, W> {
    out: W,
    layout: RecordLayout,
    bytes: Vec<u8>,
    /// The last instruction and its last record, which wait for where it went.
    held: Option<(Executed<'a>, Record)>,
    /// Whether that record has a store that is no part of a read-modify-write.
    has_plain_store: bool,
    more_records: u64,
    null_accesses: u64,
    unknown_flows: u64,
    unknown_registers: u64,
    crowded: u64,
}

fn numbers(set: RegisterSet) -> impl Iterator<Item = u8> {
    let general = (0..16).filter(move |bit| set.general >> bit & 1 != 0).map(|bit| GENERAL[bit]);
    let vectors = (0..32).filter(move |bit| set.vectors >> bit & 1 != 0);
    general.chain(vectors.map(|bit| FIRST_VECTOR + bit)).chain(set.flags.then_some(FLAGS))
}

/// An instruction's registers, arranged so that ChampSim finds this flow.
fn arranged(flow: Flow, reads: RegisterSet, writes: RegisterSet) -> ChampsimFields {
    let ordinary = |set| numbers(set).filter(|number| ![SP, FLAGS].contains(number));
    let reads_none = ordinary(reads).next().is_none();
    let target = || ordinary(reads).chain(reads_none.then_some(OTHER));
    let (sources, destinations) = match flow {
        Flow::Next | Flow::Unknown | Flow::OtherBranch => {
            (slots(numbers(reads)), slots(numbers(writes)))
        }
        Flow::Jump => (slots([IP]), slots([IP])),
        Flow::IndirectJump => (slots(target()), slots([IP])),
        Flow::Conditional => {
            // `jrcxz` and `loop` test a register in place of the flags.
            let flags = (reads.flags || reads_none).then_some(FLAGS);
            let sources = [IP].into_iter().chain(flags).chain(ordinary(reads));
            (slots(sources), slots([IP].into_iter().chain(ordinary(writes))))
        }
        Flow::Call => (slots([IP, SP]), slots([IP, SP])),
        Flow::IndirectCall => (slots([IP, SP].into_iter().chain(target())), slots([IP, SP])),
        Flow::Return => (slots([SP]), slots([IP, SP])),
    };
    let is_branch = destinations.contains(&IP).into();
    ChampsimFields { is_branch, destinations, sources, address_spaces: [0; 2] }
}

impl<W: Write> Champsim<'_, W> {
    /// An exporter that writes to `out`.
    pub fn new(out: W, layout: RecordLayout) -> Self {
        Self {
            out,
            layout,
            bytes: Vec::new(),
            held: None,
            has_plain_store: false,
            more_records: 0,
            null_accesses: 0,
            unknown_flows: 0,
            unknown_registers: 0,
            crowded: 0,
        }
    }

    /// Writes the held record. `next` is the address of the next instruction, if this one has ended.
    fn release(&mut self, next: Option<u64>) -> io::Result<()> {
        let Some((held, mut record)) = self.held.take() else { return Ok(()) };
        self.has_plain_store = false;
        let is_own = held.retires && !record.continues();
        let flow = if is_own { held.flow() } else { Flow::Next };
        if let Some(fields) = held.traits.champsim {
            record.fields = self.fitted(fields, is_own);
            record.taken |= u8::from(is_own && held.traits.taken == Some(true));
        } else {
            record.fields = arranged(flow, held.facts.reads, held.facts.writes);
            if record.fields.is_branch == 1 {
                record.taken = u8::from(flow != Flow::Conditional || held.is_taken(next));
            }
            self.unknown_flows += u64::from(flow == Flow::Unknown);
            self.unknown_registers += u64::from(is_own && held.facts.bytes.is_empty());
        }
        record.encode(self.layout, &mut self.bytes);
        self.out.write_all(&self.bytes)
    }

    /// The fields of an imported instruction, for its own record or for one that only has more accesses.
    fn fitted(&mut self, mut fields: ChampsimFields, is_own: bool) -> ChampsimFields {
        if !is_own {
            fields.is_branch = 0;
            fields.destinations = slots(fields.destinations.into_iter().filter(|&to| to != IP));
        }
        let overflows = |all: [u8; 4]| all[self.layout.outputs()..].iter().any(|&to| to != 0);
        if overflows(fields.destinations) {
            // Those that tell the kind of branch must stay.
            fields.destinations.sort_by_key(|&to| (to != IP, to != SP, to == 0));
            self.crowded += u64::from(is_own && overflows(fields.destinations));
        }
        fields
    }
}

impl<'a, W: Write> Exporter<'a> for Champsim<'a, W> {
    fn window(&mut self, _: u64) -> io::Result<()> {
        self.release(None)
    }

    fn instruction(&mut self, next: Executed<'a>) -> io::Result<()> {
        let last = self.held.map(|(last, _)| last).filter(|last| last.ip == next.ip);
        if last.is_some() && !next.retires {
            return Ok(());
        }
        self.release(Some(next.ip))?;
        // If its first accesses came before it retired, it has had its own record.
        let continues = last.is_some_and(|last| !last.retires);
        self.more_records += u64::from(!next.retires);
        self.held =
            Some((next, Record { ip: next.ip, taken: continues.into(), ..Record::default() }));
        Ok(())
    }

    fn access(&mut self, Accessed { kind, address, .. }: Accessed) -> io::Result<()> {
        let Some((instruction, mut record)) = self.held.filter(|_| address != 0) else {
            self.null_accesses += 1;
            return Ok(());
        };
        let free = |slots: &[u64]| slots.iter().position(|&slot| slot == 0);
        let uses = |slots: &[u64]| slots.iter().filter(|&&slot| slot == address).count();
        // A reader takes the loads first, and the same address in both as a read-modify-write.
        let load_fits = !self.has_plain_store && free(&record.loads).is_some();
        let store_fits = free(&record.stores[..self.layout.outputs()]).is_some()
            && uses(&record.loads) <= uses(&record.stores);
        if kind.reads() && !load_fits || kind.writes() && !store_fits {
            self.release(None)?;
            self.more_records += 1;
            record = Record { ip: instruction.ip, taken: 1, ..Record::default() };
        }
        for (applies, slots) in
            [(kind.reads(), &mut record.loads[..]), (kind.writes(), &mut record.stores)]
        {
            if let Some(index) = free(slots).filter(|_| applies) {
                slots[index] = address;
            }
        }
        self.has_plain_store |= !kind.reads();
        self.held = Some((instruction, record));
        Ok(())
    }

    fn end_thread(&mut self) -> io::Result<()> {
        self.release(None)
    }

    fn finish(&mut self) -> io::Result<Vec<String>> {
        Ok(counted([
            (
                self.more_records,
                "more records hold accesses that fit in no instruction's own; ChampSim counts them as instructions",
            ),
            (
                self.null_accesses,
                "accesses to address 0 were left out, since ChampSim has no way to write it",
            ),
            (self.unknown_flows, UNKNOWN_FLOW),
            (
                self.unknown_registers,
                "instructions lack their registers, since the trace does not name them; ChampSim finds no dependences there",
            ),
            (
                self.crowded,
                "instructions write more registers than a record holds; --format cloudsuite keeps them all",
            ),
        ]))
    }
}
