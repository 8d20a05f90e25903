//! Reads a ChampSim trace. It has one thread, and gives no sizes.

use super::{Result, builder::Builder, input::Input, refuse};
use crate::{exchange::champsim::Record, trace::AccessKind};

/// How many records decide whether a file is one of these.
const SAMPLED: usize = 64;

/// The format has no magic number, but two flags in each record and a zero for what is unused.
pub fn starts(head: &[u8]) -> bool {
    let records = head.as_chunks().0.iter().take(SAMPLED).map(Record::parse);
    let fits = |record: Record| record.is_branch.max(record.taken) <= 1 && record.ip != 0;
    head.len() >= Record::SIZE && records.clone().all(fits)
}

pub fn read(input: Input, builder: &mut Builder) -> Result<()> {
    builder.remark("the format has no sizes, so each access counts as 1 byte", 0);
    let mut last = None;
    input.records(|bytes| {
        let mut record = Record::parse(bytes);
        if record.is_branch.max(record.taken) > 1 {
            return refuse(
                "a record's flags are neither 0 nor 1; check that it has 64 bytes, not CloudSuite's 96",
            );
        } else if *bytes == [0; Record::SIZE] {
            return refuse("a record is all zeros; copy or make the file again");
        }
        match last.replace(record.ip) == Some(record.ip) && record.continues() {
            true => builder.repeat()?,
            false => builder.instruction(record.ip, 0, &[])?,
        }
        for address in record.loads.into_iter().filter(|&address| address != 0) {
            let store = record.stores.iter_mut().find(|store| **store == address);
            let kind = store.map(std::mem::take).map_or(AccessKind::Load, |_| AccessKind::Modify);
            builder.access(kind, address, 1)?;
        }
        let mut stores = record.stores.into_iter().filter(|&address| address != 0);
        stores.try_for_each(|address| builder.access(AccessKind::Store, address, 1))
    })
}
