//! The frames of a call stack, and what depends on them, in corners and across batches.

use fastrand::Rng;
use rewake_formats::trace::{
    AccessKind, Module, OpenCall, Segment, SiteId, Symbol, SymbolKind, Trace,
};

use super::{
    contexts::{self, Step, WORK},
    script::{Item, Script, touch},
};
use crate::{
    Options,
    calls::{Follower, Forks},
    contexts::{Contexts, Regions, Tracker},
    events::{
        Batch, CallKind, ChangeKind, Clue, Event, Limit, MpiCall, Probe, ProbeFinder, Program,
        Region, Source, Wants,
    },
    outside::mpi::Inside,
    regions::{self, Runtimes},
    subject::Subject,
};

/// The first thread's batches with their stacks. `skims` is asked for each.
fn batches<'t>(
    script: &Script,
    trace: &'t Trace,
    wants: &Wants,
    mut skims: impl FnMut() -> bool,
) -> Vec<(&'t Segment, Batch)> {
    let program = Program::new(trace.code().sites());
    let forks = Forks::new(trace);
    let mut follower = Follower::new(trace, &forks);
    let probes = ProbeFinder::new(&program, wants);
    let mut all = Vec::new();
    for segment in &trace.threads()[0].segments {
        let mut reader = script.open(segment, &program, wants).unwrap();
        let mut has_more = true;
        while has_more {
            let mut batch = Batch { is_skimmed: skims(), ..Batch::default() };
            reader.steer(Limit { skims: batch.is_skimmed, ..Limit::NONE });
            has_more = reader.fill(&mut batch).unwrap();
            follower.follow(segment, &mut batch);
            probes.iter().for_each(|probes| probes.find(&mut batch));
            all.push((segment, batch));
        }
    }
    all
}

fn transfer(site: u32, kind: CallKind, slot: u64) -> Vec<Item> {
    vec![Item::Retire(site, Box::default()), Item::Call(kind, slot)]
}

fn event(event: Event) -> Vec<Item> {
    vec![Item::Event(event)]
}

/// The kind of each change, and the depth after it.
fn changes(items: &[Vec<Item>]) -> Vec<(ChangeKind, u32)> {
    let script = Script { code: vec![vec![0xc3]], ..Script::of([items.concat()]) };
    let trace = script.trace();
    let batches = batches(&script, &trace, &Wants::default(), || false);
    batches[0].1.stack[1..].iter().map(|change| (change.kind, change.depth)).collect()
}

#[test]
fn a_handler_on_a_higher_stack_ends_no_frame_that_it_interrupts() {
    use ChangeKind::*;
    let entry = Event::SignalEntry { signal: 9, stack_pointer: 9000, interrupted: 400 };
    let start = [transfer(0, CallKind::Call, 800), transfer(0, CallKind::Call, 500), event(entry)];
    let before = [(Call, 1), (Call, 2), (Signal(9), 3)];
    let returns = [
        transfer(0, CallKind::TailCall, 9000),
        transfer(0, CallKind::Return, 9000),
        event(Event::SignalReturn { stack_pointer: 9008 }),
        transfer(0, CallKind::Return, 500),
    ];
    let after = [(Jump, 4), (Return, 3), (Leave, 2), (Return, 1)];
    assert_eq!(changes(&[&start[..], &returns].concat()), [&before[..], &after].concat());
    let jumps = [transfer(0, CallKind::Call, 8000), transfer(0, CallKind::LongJump, 508)];
    let after = [(Call, 4), (Leave, 1)];
    assert_eq!(changes(&[&start[..], &jumps].concat()), [&before[..], &after].concat());
}

#[test]
fn a_frame_ends_once_the_stack_pointer_is_seen_above_it() {
    use ChangeKind::*;
    let calls = [800, 700, 600, 700].map(|slot| transfer(0, CallKind::Call, slot));
    let rest = [
        transfer(0, CallKind::Return, 600),
        transfer(0, CallKind::TailCall, 800),
        transfer(0, CallKind::Return, 900),
    ];
    let expected = [1, 2, 3].map(|depth| (Call, depth));
    let later = [(Leave, 1), (Call, 2), (Leave, 1), (TailCall, 1), (Leave, 0)];
    assert_eq!(changes(&[&calls[..], &rest].concat()), [&expected[..], &later].concat());
}

#[test]
fn a_window_has_the_frames_that_it_opens_with() {
    use ChangeKind::*;
    let open = [800, 700].map(|stack_pointer| OpenCall { return_address: 0, stack_pointer });
    let returns = [700, 800, 900].map(|slot| transfer(0, CallKind::Return, slot));
    let found = changes(&[&[event(Event::OpenCalls(open.into()))][..], &returns].concat());
    assert_eq!(
        found,
        [(Reset, 0), (Earlier, 1), (Earlier, 2), (Return, 1), (Return, 0), (Reset, 0)]
    );
}

#[test]
fn a_frame_knows_its_calls_in_any_later_batch() {
    let mut known = 0;
    for seed in 0..60 {
        let (script, paths) = contexts::random(seed);
        let trace = script.trace();
        let mut paths = paths.iter();
        for (_, batch) in batches(&script, &trace, &Wants::default(), || false) {
            let has_gap = batch.marks.iter().any(|mark| mark.event == Event::Gap);
            for (block, path) in (0..batch.blocks.len() as u32).zip(&mut paths) {
                let call = |step: &Step| match *step {
                    Step::Call(site) => Some(SiteId(site)),
                    Step::Signal(_) => None,
                };
                let change = batch.change_at(0, block);
                assert_eq!(batch.last_call(change), path.last().and_then(call), "seed {seed}");
                let true_call = path.iter().filter_map(call).rfind(|site| site.0 % 4 != 0);
                assert_eq!(batch.true_call(change), true_call, "seed {seed}");
                known += usize::from(true_call.is_some());
            }
            // The calls that a window opens with have no sites.
            if has_gap {
                break;
            }
        }
    }
    assert!(known > 1000, "{known}");
}

#[test]
fn skims_find_the_contexts_and_operands_that_whole_batches_have() {
    let mut wants = Wants::default();
    wants.add_probe(SiteId(1), Probe { general: 0b111, ..Probe::default() });
    wants.add_scouted_probe(SiteId(2), Probe { general: 0b1, ..Probe::default() });
    wants.add_scouted_probe(SiteId(WORK), Probe { general: 0b11, ..Probe::default() });
    wants.add_scouted_context(SiteId(WORK));
    for seed in 0..60 {
        let (script, _) = contexts::random(seed);
        let trace = script.trace();
        let options = Options::default();
        let program = Program::new(trace.code().sites());
        let subject = Subject::new(&trace, &program, &options, true);
        let contexts = Contexts::new(&subject, Regions::default());
        let follow = |skims: &mut dyn FnMut() -> bool| {
            let mut tracker = Tracker::new(&contexts, &wants);
            let mut all = batches(&script, &trace, &wants, skims);
            all.iter_mut().for_each(|(segment, batch)| tracker.follow(segment, batch).unwrap());
            all.into_iter().map(|(_, batch)| batch)
        };
        let mut rng = Rng::with_seed(seed);
        for (some, whole) in follow(&mut || rng.u8(..4) > 0).zip(follow(&mut || false)) {
            let mut probed = some.probed.iter();
            let mut start = 0;
            for (index, block) in some.blocks.iter().enumerate() {
                let end = start + wants.probe_in(block.first, some.is_skimmed).words() as u32;
                if wants.probe_in(block.first, true).words() > 0 {
                    let found = probed.next().map(|it| (it.block as usize, it.operands.clone()));
                    assert_eq!(found, Some((index, start..end)), "seed {seed}");
                }
                if !some.is_skimmed || block.first.0 == WORK {
                    assert_eq!(some.context_of_block(index), whole.context_of_block(index));
                }
                start = end;
            }
            assert_eq!(probed.next(), None);
        }
    }
}

#[test]
fn lazy_binding_is_waiting_wherever_batches_end() {
    let [caller, stub, loader, barrier] = [0, 1, 2, 3];
    let symbol = |(site, name): (u32, &str)| Symbol {
        kind: SymbolKind::Function,
        address: 0x1000 + u64::from(site),
        size: 1,
        name: name.into(),
    };
    let names = [(stub, "pthread_barrier_wait@plt"), (barrier, "pthread_barrier_wait")];
    let module = Module { symbols: names.map(symbol).into(), ..Module::default() };
    let load =
        |site| vec![touch(site, AccessKind::Load, 8, 8, 0, 0), Item::Retire(site, Box::default())];
    let run = [
        load(caller),
        transfer(caller, CallKind::Call, 800),
        load(stub),
        load(loader),
        transfer(loader, CallKind::Call, 700),
        load(loader),
        transfer(loader, CallKind::Return, 700),
        load(barrier),
        transfer(barrier, CallKind::Return, 800),
        load(caller),
    ];
    for cut in 1..=run.len() {
        let items = [run[..cut].concat(), vec![Item::Cut], run[cut..].concat()].concat();
        let script = Script { code: vec![vec![0xc3]; 4], ..Script::of([items]) };
        let trace = script.trace_in(Some(&module));
        let options = Options::default();
        let program = Program::new(trace.code().sites());
        let runtimes = Runtimes::new(&Subject::new(&trace, &program, &options, true));
        let mut follower = regions::Follower::new(&trace, Default::default());
        let mut found = Vec::new();
        for (_, mut batch) in batches(&script, &trace, &Wants::default(), || false) {
            follower.follow(&runtimes, &mut batch);
            let region = |access| {
                let last = batch.region_changes.iter().rfind(|change| change.access <= access);
                last.map(|change| change.region).or(batch.region).unwrap()
            };
            found.extend((0..batch.accesses.len() as u32).map(region));
        }
        let after = Region::After(SiteId(caller));
        assert_eq!(
            found,
            [&[Region::Serial][..], &[Region::Waiting; 4], &[after]].concat(),
            "{cut}"
        );
    }
}

#[test]
fn a_call_of_mpi_lasts_as_long_as_its_frame() {
    let load = || vec![touch(0, AccessKind::Load, 8, 8, 0, 0), Item::Retire(0, Box::default())];
    let start = MpiCall { entry: SiteId(0), arguments: [0; _] };
    let clue = || event(Event::Clue(Clue::Mpi(start.clone()).into()));
    let call = |slot| [transfer(0, CallKind::Call, slot), clue()].concat();
    let run = [
        load(),
        call(800),
        load(),
        call(700),
        transfer(0, CallKind::Return, 700),
        transfer(0, CallKind::TailCall, 800),
        load(),
        transfer(0, CallKind::Return, 800),
        load(),
        call(800),
        load(),
        transfer(0, CallKind::LongJump, 808),
        load(),
    ];
    for cut in 1..=run.len() {
        let items = [run[..cut].concat(), vec![Item::Cut], run[cut..].concat()].concat();
        let script = Script { code: vec![vec![0xc3]], ..Script::of([items]) };
        let mut inside = Inside::default();
        let mut found = Vec::new();
        for (_, batch) in batches(&script, &script.trace(), &Wants::default(), || false) {
            inside.join(&batch);
            found.extend((0..batch.accesses.len()).map(|access| inside.at(batch.thread, access).0));
        }
        assert_eq!(found, [false, true, true, false, true, false], "{cut}");
    }
}
