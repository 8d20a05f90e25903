//! Reads a ChampSim trace, with either kind of record. It has one thread, and gives no sizes.

use super::{Result, builder::Builder, input::Input, refuse};
use crate::{
    exchange::champsim::{Record, RecordLayout},
    trace::{AccessKind, Traits},
};

/// How many records decide whether a file is one of these.
const SAMPLED: usize = 64;

/// CloudSuite's comes second, since standard records with many loads can pass for it.
const LAYOUTS: [RecordLayout; 2] = [RecordLayout::Standard, RecordLayout::CloudSuite];

fn has_flags(record: &Record) -> bool {
    record.fields.is_branch.max(record.taken) <= 1
}

/// The share of the first records that look right. The format has no magic number, but each record has
/// two flags and an instruction's address, where the wrong layout mostly finds an unused address.
fn fit(head: &[u8], layout: RecordLayout) -> f64 {
    let records = head.chunks_exact(layout.size()).take(SAMPLED);
    let count = records.len().max(1);
    let records = records.map(|bytes| Record::parse(bytes, layout));
    records.filter(|record| has_flags(record) && record.ip != 0).count() as f64 / count as f64
}

pub fn starts(head: &[u8]) -> bool {
    LAYOUTS.into_iter().any(|layout| fit(head, layout) == 1.0)
}

pub fn read(input: Input, builder: &mut Builder) -> Result<()> {
    builder.remark("the format has no sizes, so each access counts as 1 byte", 0);
    // A damaged record among the first should be reported as that.
    let fitting = LAYOUTS.into_iter().find(|&layout| fit(input.head(), layout) > 0.9);
    let layout = fitting.unwrap_or(RecordLayout::Standard);
    if layout == RecordLayout::CloudSuite {
        builder.remark("it has CloudSuite's records, whose address spaces count as one", 0);
    }
    let mut records = input.records(layout.size());
    let mut last_ip = None;
    while let Some(bytes) = records.read()? {
        let record = Record::parse(bytes, layout);
        let continues = last_ip.replace(record.ip) == Some(record.ip) && record.continues();
        take(record, continues, builder).map_err(|error| records.locate(error))?;
    }
    Ok(())
}

#[inline]
fn take(mut record: Record, continues: bool, builder: &mut Builder) -> Result<()> {
    if !has_flags(&record) {
        return refuse("a record's flags are neither 0 nor 1; check that it is a ChampSim trace");
    } else if record == Record::default() {
        return refuse("a record is all zeros; copy or make the file again");
    } else if continues {
        builder.repeat()?;
    } else {
        let taken = Some(record.taken == 1);
        let traits = Traits { flow: record.flow(), taken, champsim: Some(record.fields) };
        builder.described_instruction(record.ip, 0, &[], traits)?;
    }
    for address in record.loads.into_iter().filter(|&address| address != 0) {
        let store = record.stores.iter_mut().find(|store| **store == address);
        let kind = store.map(std::mem::take).map_or(AccessKind::Load, |_| AccessKind::Modify);
        builder.access(kind, address, 1)?;
    }
    let mut stores = record.stores.into_iter().filter(|&address| address != 0);
    stores.try_for_each(|address| builder.access(AccessKind::Store, address, 1))
}
