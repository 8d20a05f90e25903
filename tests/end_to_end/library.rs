//! The public API, against the command's own tables.

use std::{collections::BTreeMap, fs};

use rewake::{Batch, Trace};
use rewake_formats::tables::SiteRow;

use crate::support::*;

fn sweeps() -> (Sandbox, Trace) {
    let sandbox = Sandbox::default();
    let program = sandbox.build("two_sweeps.c", &["-O1", "-g", "-pthread"]);
    sandbox.rewake(&["record", "-o", "t.rwk", "--key-frames", "500000", "--", &program]).success();
    let trace = Trace::open(sandbox.path("t.rwk")).unwrap();
    (sandbox, trace)
}

#[test]
fn a_fold_sees_every_instruction_with_its_place() {
    let (sandbox, trace) = sweeps();
    let count = |counts: &mut BTreeMap<_, i64>, batch: Batch| {
        batch.instructions().for_each(|site| *counts.entry(site).or_default() += 1);
    };
    let add = |sums: &mut BTreeMap<_, i64>, counts: BTreeMap<_, _>| {
        counts.into_iter().for_each(|(site, count)| *sums.entry(site).or_default() += count);
    };
    let names = trace.names();
    let seen = trace.fold(count, add).unwrap().into_iter().map(|(site, count)| {
        let place = names.of(site);
        (Some(site.id() as i64), place.address as i64, place.line.map(i64::from), count)
    });
    let table = rows::<SiteRow>(&sandbox.analyze("t.rwk", "out", &["--only", "dead_store"]));
    let table =
        table.iter().map(|row| (row.site.site_id, row.address, row.site.line, row.executions));
    assert!(seen.eq(table) && trace.is_complete());
}

#[test]
fn in_order_a_thread_finds_what_it_stored() {
    let (_sandbox, trace) = sweeps();
    let (names, mut cells, mut checked) = (trace.names(), BTreeMap::new(), [0; 2]);
    let line = line_of("two_sweeps.c", "cells[i] =") as u32;
    let visit = |access: rewake::Access| {
        let place = names.of(access.site());
        if access.writes() && place.line == Some(line) && place.function == Some("sweep") {
            let earlier = cells.insert(access.address(), Vec::from_iter(access.after()));
            assert_eq!(earlier.unwrap_or(vec![0; 8]), Vec::from_iter(access.before()));
            checked[access.thread()] += 1;
        }
    };
    trace.in_order(visit).unwrap();
    assert_eq!(checked, [20 << 13; 2]);
}

#[test]
fn a_file_that_is_no_trace_is_an_error() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("t.rwk"), "text").unwrap();
    assert!(Trace::open(sandbox.path("t.rwk")).err().unwrap().to_string().contains("t.rwk"));
}
