//! What every run reports: how often each site ran, and the figures that findings are fractions of.

use std::{collections::BTreeSet, mem::replace};

use rewake_formats::{
    sources::digest_text,
    tables::{SiteRow, SourceRow, TableError, metric},
    trace::SiteId,
};
use rewake_isa::has_known_operands;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Analysis, Output};
use crate::{
    disassembly::{Disassembler, Syntax},
    engine::{self, Lookout, Observer, Quantity, Sheet, Sliced, within_slices},
    estimates::{EXECUTIONS, Figure, Samples},
    events::{Access, Block, Steps, Wants},
    maps::DenseMap,
    subject::Subject,
};

const ACCESS_METRICS: [&str; 4] =
    [metric::LOADS, metric::STORES, metric::BYTES_LOADED, metric::BYTES_STORED];

/// The analysis behind `metrics`, `sites` and `sources`.
pub struct Totals;

/// Counts of blocks and accesses.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Executions by first site and length.
    blocks: FxHashMap<(SiteId, u32), u64>,
    instructions: u64,
    /// How many accesses and bytes, by `AccessKind`.
    accesses: [(u64, u64); 3],
}

impl Counts {
    /// The figures of [`ACCESS_METRICS`].
    fn of_accesses(&self) -> [u64; 4] {
        let [load, store, modify] = self.accesses;
        [load.0 + modify.0, store.0 + modify.0, load.1 + modify.1, store.1 + modify.1]
    }
}

/// An estimate of all loads and stores.
pub fn accesses(samples: &Samples) -> u64 {
    samples.total(Quantity(metric::LOADS, 0)) + samples.total(Quantity(metric::STORES, 0))
}

impl engine::Counts for Counts {
    fn scale(&mut self, factor: u64) {
        let accesses = self.accesses.iter_mut().flat_map(|(count, bytes)| [count, bytes]);
        self.blocks
            .values_mut()
            .chain(accesses)
            .chain([&mut self.instructions])
            .for_each(|count| *count *= factor);
    }

    fn merge(&mut self, other: Self) {
        for (block, count) in other.blocks {
            *self.blocks.entry(block).or_default() += count;
        }
        self.instructions += other.instructions;
        for (sum, (count, bytes)) in self.accesses.iter_mut().zip(other.accesses) {
            *sum = (sum.0 + count, sum.1 + bytes);
        }
    }
}

impl Sliced for Totals {
    const ORDERED: bool = false;
    type Counts = Counts;
    type Edges = ();

    fn want(&self, wants: &mut Wants) {
        wants.blocks = true;
        wants.accesses = true;
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Counts, ()> + 'a> {
        within_slices(|_| Counter::default())
    }

    fn measure(&self, counts: &Counts, subject: &Subject, sheet: &mut Sheet) {
        for (&(first, length), &count) in &counts.blocks {
            for site in subject.program.sites(Block { first, length }) {
                sheet.add(EXECUTIONS, Some(site), count);
            }
        }
        for (name, amount) in ACCESS_METRICS.into_iter().zip(counts.of_accesses()) {
            sheet.add(Quantity(name, 0), None, amount);
        }
    }
}

impl Analysis for Totals {
    const NAME: &'static str = "totals";

    fn new(_: &Subject, _: &[&str]) -> Self {
        Self
    }

    fn write(&self, counts: Counts, output: &mut Output) -> Result<(), TableError> {
        let Subject { trace, program, .. } = output.subject;
        let mut executions = vec![0; program.site_count()];
        for (&(first, length), count) in &counts.blocks {
            for site in program.sites(Block { first, length }) {
                executions[site.index()] += count;
            }
        }
        let costs = output.subject.options.costs.of_sites(program);
        let mut total_cost = 0;
        let mut unexamined = 0;
        let mut unexamined_cost = 0;
        for ((site, instruction), cost) in program.instructions().zip(&costs) {
            let count = executions[site.index()];
            total_cost += count * cost;
            if count > 0 && !(output.subject.has_values && has_known_operands(instruction)) {
                unexamined += count;
                unexamined_cost += count * cost;
            }
        }
        output.metrics(&[(metric::INSTRUCTIONS, counts.instructions)])?;
        output.metrics(&Vec::from_iter(ACCESS_METRICS.into_iter().zip(counts.of_accesses())))?;
        output.metrics(&[
            (metric::THREADS, trace.thread_count() as u64),
            (metric::PROCESSES, trace.process_count() as u64),
            (metric::TOTAL_COST, total_cost),
            (metric::UNEXAMINED_INSTRUCTIONS, unexamined),
            (metric::UNEXAMINED_COST, unexamined_cost),
        ])?;
        if let Some(samples) = output.samples {
            output.metrics(&[(metric::SAMPLED_INSTRUCTIONS, samples.analyzed)])?;
            let missed = samples.missed_share;
            for (name, amount) in ACCESS_METRICS.into_iter().zip(counts.of_accesses()) {
                output.estimate(Figure::new(name, Quantity(name, 0), missed * amount as f64))?;
            }
            output.estimate(Figure {
                worth: &|site| site.map_or(0.0, |site| costs[site.index()] as f64),
                ..Figure::new(metric::TOTAL_COST, EXECUTIONS, missed * total_cost as f64)
            })?;
        }
        let files = trace.sources().iter().map(|f| (&f.path, f.digest, f.newer_than_module));
        output.tables.write(BTreeSet::from_iter(files).into_iter().map(
            |(path, digest, newer)| SourceRow {
                file: path.clone(),
                digest: digest_text(digest),
                newer_than_module: newer,
            },
        ))?;
        let columns = output.site_columns();
        let names = output.names;
        // A trace that lists only accesses has no site that did not run, and an estimate cannot tell.
        let lists_all =
            trace.instructions() == 0 && !output.subject.has_values || output.samples.is_some();
        let executions = &executions;
        let columns = &columns;
        output.write_large(executions.len(), |range| {
            let disassembler = Disassembler::new(Syntax::default());
            range.filter(move |&index| executions[index] > 0 || lists_all).map(move |index| {
                let id = SiteId(index as u32);
                let site = &trace.code().sites()[index];
                SiteRow {
                    site: columns(id),
                    address: site.address as i64,
                    disassembly: disassembler.text(site.bytes(), site.address),
                    executions: executions[index] as i64,
                    loader: names.of(id).in_loader,
                }
            })
        })
    }
}

#[derive(Default)]
struct Counter {
    /// By first site: the length that the block last had, and how often in a row.
    recent: DenseMap<(u32, u64)>,
    counts: Counts,
}

/// Counts blocks as long as each is as long as it last was, and says how many.
#[inline(never)]
fn count_known(recent: &mut DenseMap<(u32, u64)>, blocks: &[Block]) -> usize {
    let count = |block: &Block| {
        let known = recent.existing(block.first.0).filter(|known| known.0 == block.length);
        known.map(|known| known.1 += 1)
    };
    blocks.iter().map_while(count).count()
}

impl Observer<Counts> for Counter {
    fn feed(&mut self, steps: &Steps) {
        let Some(batch) = &steps.joined else { return };
        self.counts.instructions += batch.instructions;
        let mut blocks = &batch.blocks[..];
        while let [block, later @ ..] = &blocks[count_known(&mut self.recent, blocks)..] {
            let (length, count) = replace(self.recent.entry(block.first.0), (block.length, 1));
            if count > 0 {
                *self.counts.blocks.entry((block.first, length)).or_default() += count;
            }
            blocks = later;
        }
        // A batch is small enough for a count and its bytes to share a word. With one sum for each
        // kind, every addition would wait for the last.
        let mut sums = [[0; 3]; 4];
        let (fours, rest) = batch.accesses.as_chunks::<4>();
        let mut add = |accesses: &[Access]| {
            for (sums, access) in sums.iter_mut().zip(accesses) {
                sums[access.kind as usize] += 1 << 40 | u64::from(access.size);
            }
        };
        fours.iter().for_each(|four| add(four));
        add(rest);
        let packed = (0..3).map(|kind| sums.iter().map(|sums| sums[kind]).sum::<u64>());
        for (sum, packed) in self.counts.accesses.iter_mut().zip(packed) {
            *sum = (sum.0 + (packed >> 40), sum.1 + packed % (1 << 40));
        }
    }

    fn finish(mut self: Box<Self>) -> Counts {
        for (first, &(length, count)) in self.recent.iter().filter(|(_, recent)| recent.1 > 0) {
            *self.counts.blocks.entry((SiteId(first), length)).or_default() += count;
        }
        self.counts
    }
}
