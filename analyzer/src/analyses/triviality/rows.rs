//! Turns the merged counts into benefits, and those into rows.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::InstructionInfoFactory;
use rewake_formats::{
    tables::{BenefitParts, TableError, TrivialityRow, TrivialityThreadRow, metric},
    trace::{SiteId, ThreadId},
};
use rustc_hash::FxHashMap;

use super::{
    Triviality,
    benefit::Appraiser,
    findings::{Cause, Findings, Scope, Set, Tally, Variant},
    graphs::Graphs,
};
use crate::{
    analyses::Output,
    dataflow::{Effects, Liveness, Locations},
    subject::Subject,
};

/// The benefits of one cause, by context id and thread.
type Tallies = BTreeMap<(i64, ThreadId), Tally>;
/// How often an operation ran, by its site, the function that it calls, context id and thread.
type Executions = FxHashMap<(SiteId, Option<SiteId>, (i64, ThreadId)), u64>;

pub fn write(
    analysis: &Triviality,
    mut findings: Findings,
    output: &mut Output,
) -> Result<(), TableError> {
    let subject = output.subject;
    let contexts = output.contexts;
    let final_scope = |(context, thread): Scope| (contexts.id(context), thread);
    let mut variants = Vec::from_iter(std::mem::take(&mut findings.variants));
    variants.sort_unstable();
    let graphs = settle(analysis, subject, &variants, &mut findings);

    let (mut causes, mut executions) = (BTreeMap::<Cause, Tallies>::new(), Executions::default());
    for ((cause, scope), tally) in std::mem::take(&mut findings.tallies) {
        *causes.entry(cause).or_default().entry(final_scope(scope)).or_default() += tally;
        executions.insert((cause.site, cause.entry, final_scope(scope)), 0);
    }
    let in_blocks = variants.iter().flat_map(|((variant, scope), count)| {
        let sites = subject.program.sites(variant.block());
        let checked = sites.filter(|site| analysis.rules[site.index()].is_some());
        checked.map(|site| (site, None, *scope, *count))
    });
    let calls = findings.calls.iter().map(|(&(call, to, scope), &n)| (call, Some(to), scope, n));
    let mut checked = 0;
    for (site, entry, scope, count) in in_blocks.chain(calls) {
        executions.entry((site, entry, final_scope(scope))).and_modify(|sum| *sum += count);
        checked += count;
    }

    let dead = BTreeMap::from_iter(findings.dead);
    let mut threads: BTreeMap<_, _> = findings
        .costs
        .iter()
        .map(|(&thread, &cost)| (thread, (cost, Tally::default(), 0)))
        .collect();
    let columns = output.site_columns();
    let mut rows = Vec::new();
    for (&cause, tallies) in &causes {
        let trivial: u64 = tallies.values().map(|tally| tally.trivial).sum();
        let all_dead = dead.range((cause, SiteId(0))..=(cause, SiteId(u32::MAX)));
        let mostly_dead: Vec<_> =
            all_dead.filter(|(_, count)| 2 * **count >= trivial).map(|(key, _)| key.1).collect();
        let rule = analysis.rule(cause.site, cause.entry);
        let number = cause.number.into();
        let (kind, condition) = rule.describe(number);
        let guard = subject.options.costs.guard() * rule.tested(number).len() as u64;
        let shared = TrivialityRow {
            site: columns(cause.site),
            kind: kind.into(),
            operation: rule.operation_name().into(),
            condition: condition.into(),
            guard_cost: guard as i64,
            dead_work: dead_work(analysis, subject, &mostly_dead).map(Into::into),
            dead_lines: dead_lines(output, cause.site, &mostly_dead).map(Into::into),
            ..TrivialityRow::default()
        };
        for (&(context_id, thread), tally) in tallies {
            let executions = executions[&(cause.site, cause.entry, (context_id, thread))];
            let net = tally.expected as i64 - (tally.overhead + executions * guard) as i64;
            let (_, sum, net_sum) = threads.entry(thread).or_default();
            *sum += *tally;
            *net_sum += net.max(0) as u64;
            rows.push(TrivialityRow {
                context_id,
                thread: thread.0.into(),
                executions: executions as i64,
                trivial: tally.trivial as i64,
                lanes: (executions * rule.lanes as u64) as i64,
                trivial_lanes: (tally.trivial * rule.lanes as u64 + tally.stray_lanes) as i64,
                expected_benefit: tally.expected as i64,
                branch_benefit: net,
                parts: parts(tally),
                ..shared.clone()
            });
        }
    }
    let of_rows = causes.iter().flat_map(|(cause, tallies)| vec![*cause; tallies.len()]);
    let total_cost = findings.costs.values().sum();
    let of_rows = Vec::from_iter(of_rows);
    super::origins::fill(analysis, output, total_cost, findings.stores, &of_rows, &mut rows);
    super::intervals::write(&rows, total_cost, output)?;
    output.tables.write(rows)?;
    let benefit = |tallies: &Tallies| tallies.values().map(|tally| tally.expected).sum();
    let benefits = causes.iter().map(|(&cause, tallies)| (cause, benefit(tallies)));
    graphs.write(analysis, benefits.collect(), output)?;
    output.metrics(&[
        (metric::CHECKED_OPERATIONS, checked),
        (metric::TRIVIAL_OPERATIONS, findings.trivial),
        (metric::EXPECTED_BENEFIT, threads.values().map(|(_, sum, _)| sum.expected).sum()),
        (metric::BRANCH_BENEFIT, threads.values().map(|(.., net)| net).sum()),
    ])?;
    output.tables.write(threads.into_iter().map(|(thread, (cost, sum, net))| TrivialityThreadRow {
        thread: thread.0.into(),
        cost: cost as i64,
        expected_benefit: sum.expected as i64,
        branch_benefit: net as i64,
        parts: parts(&sum),
    }))
}

/// Marks each distinct variant once. They must be sorted.
fn settle(
    analysis: &Triviality,
    subject: &Subject,
    variants: &[((Variant, Scope), u64)],
    findings: &mut Findings,
) -> Graphs {
    let mut graphs = Graphs::default();
    let transfers = BTreeSet::from_iter(std::mem::take(&mut findings.transfers));
    let liveness = Liveness::new(subject.program, subject.trace.code().sites(), transfers);
    for of_block in variants.chunk_by(|a, b| a.0.0.block() == b.0.0.block()) {
        let mut appraiser = None;
        for of_set in of_block.chunk_by(|a, b| a.0.0 == b.0.0) {
            let ((variant, _), _) = &of_set[0];
            if variant.set != Set::Short(0) {
                let counts: Vec<_> = of_set.iter().map(|((_, scope), n)| (*scope, *n)).collect();
                let new =
                    || Appraiser::new(analysis, subject, variant.block(), |s| liveness.after(s));
                appraiser.get_or_insert_with(new).settle(
                    &variant.set,
                    &counts,
                    findings,
                    Some(&mut graphs),
                );
            }
        }
    }
    graphs
}

fn parts(tally: &Tally) -> BenefitParts {
    BenefitParts {
        heavy_benefit: tally.heavy as i64,
        chained_benefit: tally.chained as i64,
        sliced_benefit: tally.sliced as i64,
        combined_benefit: tally.combined as i64,
    }
}

/// Such as `1 division, 2 loads, 3 other instructions`.
fn dead_work(analysis: &Triviality, subject: &Subject, sites: &[SiteId]) -> Option<String> {
    // By rank: arithmetic, then memory, then the rest.
    let mut counts = BTreeMap::<_, u32>::new();
    for &site in sites {
        let effects =
            Effects::of(subject.program.instruction(site), &mut InstructionInfoFactory::new());
        let noun = |rule: &_| (0, super::operations::noun(rule));
        let nouns = [
            analysis.rules[site.index()].as_deref().map(noun),
            effects.reads.overlaps(Locations::MEMORY).then_some((1, "load")),
            effects.writes.overlaps(Locations::MEMORY).then_some((1, "store")),
        ];
        let other = (nouns == [None; 3]).then_some((2, "other instruction"));
        for noun in nouns.into_iter().flatten().chain(other) {
            *counts.entry(noun).or_default() += 1;
        }
    }
    let ending = |count| if count == 1 { "" } else { "s" };
    list(counts.into_iter().map(|((_, noun), count)| format!("{count} {noun}{}", ending(count))))
}

/// The lines of those sites that are in the root's file.
fn dead_lines(output: &Output, root: SiteId, sites: &[SiteId]) -> Option<String> {
    let file = output.names.of(root).file?;
    let names = sites.iter().map(|&site| output.names.of(site));
    let lines: BTreeSet<_> =
        names.filter(|n| n.file == Some(file)).filter_map(|n| n.line).collect();
    list(lines.iter().map(u32::to_string))
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| format!("{list}, {item}"))
}
