//! Writes a ChampSim trace.
//!
//! ChampSim tells the kind of a branch by its registers, so each kind gets one fixed pattern. An
//! instruction with more accesses than a record holds, such as `rep movs`, gets more records.

use std::io::{self, Write};

use super::{Accessed, Executed, Exporter, Flow, RegisterSet};
use crate::exchange::champsim::{FLAGS, INSTRUCTION_POINTER as IP, Record, STACK_POINTER as SP};

/// The numbers that ChampSim's own tracer gives the general registers, which are Pin's.
const GENERAL: [u8; 16] = [10, 9, 8, 7, SP, 5, 4, 3, 11, 12, 13, 14, 15, 16, 17, 18];
const FIRST_VECTOR: u8 = 64;
/// Stands for the source of an indirect branch that reads no register.
const OTHER: u8 = 63;

/// The exporter for ChampSim.
pub struct Champsim<'a, W> {
    out: W,
    /// The last instruction and its last record, which wait for where it went.
    held: Option<(Executed<'a>, Record)>,
    more_records: u64,
    null_accesses: u64,
}

fn numbers(set: RegisterSet) -> impl Iterator<Item = u8> {
    let general = (0..16).filter(move |bit| set.general >> bit & 1 != 0).map(|bit| GENERAL[bit]);
    let vectors = (0..32).filter(move |bit| set.vectors >> bit & 1 != 0);
    general.chain(vectors.map(|bit| FIRST_VECTOR + bit)).chain(set.flags.then_some(FLAGS))
}

/// The first that fit, and then zeros.
fn slots<const N: usize>(numbers: impl IntoIterator<Item = u8>) -> [u8; N] {
    let mut numbers = numbers.into_iter().fuse();
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

impl<W: Write> Champsim<'_, W> {
    /// An exporter that writes to `out`.
    pub fn new(out: W) -> Self {
        Self { out, held: None, more_records: 0, null_accesses: 0 }
    }

    /// Writes the held record. `next` is the address of the next instruction, if this one has ended.
    fn release(&mut self, next: Option<u64>) -> io::Result<()> {
        let Some((Executed { ip, facts, retires, .. }, mut record)) = self.held.take() else {
            return Ok(());
        };
        let others = || numbers(facts.reads).filter(|number| ![SP, FLAGS].contains(number));
        let target = || others().chain(others().next().is_none().then_some(OTHER));
        let flow =
            if retires && !record.continues() { facts.flow_to(ip, next) } else { Flow::Next };
        (record.sources, record.destinations) = match flow {
            Flow::Next | Flow::Unknown => {
                (slots(numbers(facts.reads)), slots(numbers(facts.writes)))
            }
            Flow::Jump => (slots([IP]), [IP, 0]),
            Flow::IndirectJump => (slots(target()), [IP, 0]),
            Flow::Conditional => (slots([IP, FLAGS].into_iter().chain(others())), [IP, 0]),
            Flow::Call => (slots([IP, SP]), [IP, SP]),
            Flow::IndirectCall => (slots([IP, SP].into_iter().chain(target())), [IP, SP]),
            Flow::Return => (slots([SP]), [IP, SP]),
        };
        if flow != Flow::Next {
            let falls_through = next.is_none_or(|next| facts.is_followed(ip, next));
            (record.is_branch, record.taken) =
                (1, u8::from(flow != Flow::Conditional || !falls_through));
        }
        self.out.write_all(record.bytes().as_flattened())
    }
}

impl<'a, W: Write> Exporter<'a> for Champsim<'a, W> {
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
        // A reader takes the loads first, and the same address in both as a read-modify-write.
        let load_fits = record.stores[0] == 0 && free(&record.loads).is_some();
        let store_fits = free(&record.stores).is_some() && !record.loads.contains(&address);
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
        self.held = Some((instruction, record));
        Ok(())
    }

    fn end_thread(&mut self) -> io::Result<()> {
        self.release(None)
    }

    fn finish(&mut self) -> io::Result<Vec<String>> {
        let remarks = [
            (
                self.more_records,
                "more records hold accesses that fit in no instruction's own; ChampSim counts them as instructions",
            ),
            (
                self.null_accesses,
                "accesses to address 0 were left out, since ChampSim has no way to write it",
            ),
        ];
        let remarks = remarks.into_iter().filter(|(count, _)| *count > 0);
        Ok(remarks.map(|(count, what)| format!("{count} {what}")).collect())
    }
}
