//! Origins against a forward taint over the whole run. The reference is an interpreter of its own, in
//! which each byte carries its maker. It also writes down the events that the search gets.

use std::{collections::BTreeMap, num::NonZeroUsize, ops::Range};

use iced_x86::{Register, code_asm::*};
use rewake_formats::trace::{AccessKind, Mapping, SiteId};

use super::script::{Item, Part, Registers, Script, Thread, Touch, stamp};
use crate::{
    Interleave, Options,
    contexts::{Contexts, Regions},
    engine::{Activity, Budget, Cuts, Meter, Pass, Shared, Stage, Timings},
    events::{Event, Probe, Program, Syscall, Wants},
    names::Names,
    origin::{Finder, History, Kind, Needs, Origin, Query, Scale, Value},
    subject::Subject,
};

/// The program's memory straddles two pages.
const BASE: u64 = 0x1_0000 - 64;
const WORDS: usize = 16;
const GENERAL: [(AsmRegister64, AsmRegister32); 3] = [(rax, eax), (rcx, ecx), (rdx, edx)];
const VECTORS: [(AsmRegisterYmm, AsmRegisterXmm); 3] = [(ymm0, xmm0), (ymm1, xmm1), (ymm2, xmm2)];

/// The operands are general registers `r` and `s`, vectors `v` and `w`, and the memory at `at`.
#[derive(Clone, Copy)]
enum Operation {
    Set(u64),
    Copy,
    Copy32,
    And,
    Select,
    Load,
    Store,
    StoreByte,
    Clear,
    Exchange,
    AndMemory,
    ToVector,
    FromVector,
    Broadcast,
    Interleave,
    LoadVector,
    StoreVector,
    Convert,
    Truncate,
    Halve,
    CopyString,
    FillString,
    Read,
    Map,
    Jump,
}

#[derive(Clone, Copy)]
struct Line {
    operation: Operation,
    operands: [usize; 4],
    at: usize,
}

impl Line {
    fn random(random: &mut fastrand::Rng) -> Self {
        use Operation::*;
        let operation = random.choice([
            Set(0),
            Set(0),
            Set(1),
            Copy,
            Copy32,
            And,
            Select,
            Load,
            Load,
            Store,
            Store,
            StoreByte,
            Clear,
            Exchange,
            AndMemory,
            ToVector,
            FromVector,
            Broadcast,
            Interleave,
            LoadVector,
            StoreVector,
            Convert,
            Truncate,
            Halve,
            CopyString,
            FillString,
            Read,
            Map,
            Jump,
            Jump,
        ]);
        let at =
            random.usize(..WORDS - 4) * 8 + if random.u8(..4) == 0 { random.usize(..8) } else { 0 };
        Self { operation: operation.unwrap(), operands: [(); 4].map(|()| random.usize(..3)), at }
    }

    /// Addresses are in the events, so the instruction need not compute them.
    fn encode(self) -> Vec<u8> {
        use Operation::*;
        let mut a = CodeAssembler::new(64).unwrap();
        let [r, s, v, w] = self.operands;
        let ((r, r32), (s, s32), (v, v128), (_, w128)) =
            (GENERAL[r], GENERAL[s], VECTORS[v], VECTORS[w]);
        match self.operation {
            Set(value) => a.mov(r, value),
            Copy => a.mov(r, s),
            Copy32 => a.mov(r32, s32),
            And => a.and(r, s),
            Select => a.cmovne(r, s),
            Load => a.mov(r, ptr(rbx)),
            Store => a.mov(ptr(rbx), r),
            StoreByte => a.mov(ptr(rbx), al),
            Clear => a.mov(qword_ptr(rbx), 0),
            Exchange => a.xchg(ptr(rbx), r),
            AndMemory => a.and(ptr(rbx), r),
            ToVector => a.vmovq(v128, r),
            FromVector => a.vpextrq(r, v128, 1),
            Broadcast => a.vpbroadcastq(v, w128),
            Interleave => a.punpcklqdq(v128, w128),
            LoadVector => a.vmovdqu(v, ptr(rbx)),
            StoreVector => a.vmovdqu(ptr(rbx), v),
            Convert => a.cvtsi2sd(v128, r),
            Truncate => a.cvttsd2si(r, v128),
            Halve => a.mulsd(v128, xmm7),
            CopyString => a.rep().movsq(),
            FillString => a.rep().stosb(),
            Read | Map => a.syscall(),
            Jump => a.jmp(rbp),
        }
        .unwrap();
        a.assemble(0).unwrap()
    }
}

type Maker = (Kind, Option<SiteId>);
type Bytes = Vec<(u8, Maker)>;

fn number(bytes: &[(u8, Maker)]) -> u64 {
    bytes[..8].iter().rev().fold(0, |number, byte| number << 8 | u64::from(byte.0))
}

fn made(number: u64, maker: Maker) -> Bytes {
    number.to_le_bytes().map(|byte| (byte, maker)).into()
}

#[derive(Clone)]
struct Cpu {
    general: [Bytes; 3],
    vectors: [Bytes; 3],
}

struct Reference {
    random: fastrand::Rng,
    memory: Bytes,
    items: Vec<Item>,
    /// Whether the last instruction was a `cmov`.
    selected: bool,
    /// A batch that ends without a stamp has no exact place among other threads' events.
    is_alone: bool,
    /// For each site and operand, how often each maker made a zero that it held.
    votes: BTreeMap<(u32, Option<Register>), BTreeMap<Maker, u64>>,
}

impl Cpu {
    fn new() -> Self {
        let unknown = |size| [(); 3].map(|()| vec![(1, (Kind::Unknown, None)); size]);
        Self { general: unknown(8), vectors: unknown(32) }
    }
}

impl Reference {
    fn new(random: fastrand::Rng) -> Self {
        let votes = BTreeMap::new();
        Self { random, memory: vec![], items: vec![], selected: false, is_alone: false, votes }
    }

    fn vote(&mut self, site: u32, operand: Option<Register>, bytes: &[(u8, Maker)]) {
        if number(bytes) == 0 {
            *self.votes.entry((site, operand)).or_default().entry(bytes[0].1).or_default() += 1;
        }
    }

    /// Returns what memory held.
    fn touch(&mut self, site: u32, kind: AccessKind, at: usize, new: &[(u8, Maker)]) -> Bytes {
        let old: Bytes = self.memory.splice(at..at + new.len(), new.to_vec()).collect();
        let values = |bytes: &[(u8, Maker)]| bytes.iter().map(|byte| byte.0).collect();
        let address = BASE + at as u64;
        self.items.push(Item::Touch(Touch {
            site,
            kind,
            address,
            old: values(&old),
            new: values(new),
        }));
        old
    }

    fn load(&mut self, site: u32, at: usize, size: usize) -> Bytes {
        let same = self.memory[at..][..size].to_vec();
        self.touch(site, AccessKind::Load, at, &same)
    }

    fn map(&mut self, site: Option<SiteId>) {
        let (start, end) = (BASE & !0xfff, (BASE | 0xfff) + 0x1001);
        self.items
            .push(Item::Event(Event::Map(Mapping { start, end, ..Mapping::default() }.into())));
        self.memory = vec![(0, (Kind::Fresh, site)); 8 * WORDS];
    }

    fn run(&mut self, cpu: &mut Cpu, site: u32, line: Line) {
        use {AccessKind::Modify, Operation::*};
        let (Line { operation, operands: [r, s, v, w], at }, id) = (line, SiteId(site));
        let (constant, computed) = ((Kind::Constant, Some(id)), (Kind::Computed, Some(id)));
        let Cpu { general, vectors } = cpu;
        let mut found = Box::<Registers>::default();
        for register in 0..3 {
            found.general[register] = number(&general[register]);
            found.vectors[register] = std::array::from_fn(|byte| vectors[register][byte].0);
        }
        self.vote(site, Some(GENERAL[r].0.into()), &general[r]);
        self.vote(site, Some(VECTORS[v].1.into()), &vectors[v]);
        let (x, y, float) =
            (number(&general[r]), number(&general[s]), f64::from_bits(number(&vectors[v])));
        let store = AccessKind::Store;
        // The result of a `cmov` that ends a batch is not seen.
        let may_cut =
            !std::mem::replace(&mut self.selected, matches!(operation, Select)) && self.is_alone;
        match operation {
            Set(value) => general[r] = made(value, constant),
            Copy => general[r] = general[s].clone(),
            Copy32 => general[r] = [&general[s][..4], &made(0, constant)[4..]].concat(),
            And => general[r] = made(x & y, computed),
            Select if self.random.bool() && x != y => general[r] = general[s].clone(),
            Load => general[r] = self.load(site, at, 8),
            Store => _ = self.touch(site, store, at, &general[r]),
            StoreByte => _ = self.touch(site, store, at, &general[0][..1]),
            Clear => _ = self.touch(site, store, at, &made(0, constant)),
            Exchange => general[r] = self.touch(site, Modify, at, &general[r]),
            AndMemory => {
                let old =
                    self.touch(site, Modify, at, &made(x & number(&self.memory[at..]), computed));
                self.vote(site, None, &old);
            }
            ToVector => vectors[v] = [general[r].clone(), vec![(0, constant); 24]].concat(),
            FromVector => general[r] = vectors[v][8..16].to_vec(),
            Broadcast => vectors[v] = vectors[w][..8].repeat(4),
            Interleave => {
                vectors[v] = [&vectors[v][..8], &vectors[w][..8], &vectors[v][16..]].concat()
            }
            LoadVector => vectors[v] = self.load(site, at, 32),
            StoreVector => _ = self.touch(site, store, at, &vectors[v]),
            Convert => _ = vectors[v].splice(..8, made((x as f64).to_bits(), general[r][0].1)),
            Truncate => {
                let maker = if float == float.trunc() { vectors[v][0].1 } else { computed };
                general[r] = made(float as i64 as u64, maker);
            }
            Halve => _ = vectors[v].splice(..8, made((float / 2.0).to_bits(), computed)),
            CopyString | FillString => {
                for element in 0..=s {
                    let (to, bytes) = match operation {
                        CopyString => (at + 8 * element, self.load(site, 8 * (v + w + element), 8)),
                        _ => (at + element, general[0][..1].to_vec()),
                    };
                    self.touch(site, store, to, &bytes);
                    self.items.extend((may_cut && self.random.u8(..8) == 0).then_some(Item::Cut));
                }
                general[1] = made(0, computed);
            }
            Select | Jump | Read | Map => {}
        }
        self.items.push(Item::Retire(site, found));
        if let Read | Map = operation {
            let (number, input) =
                (if matches!(operation, Read) { 0 } else { 9 }, (Kind::Input, Some(id)));
            let (arguments, result) = ([0, BASE + at as u64, 8, 0, 0, 0], Some(8));
            self.items.push(Item::Event(Event::Syscall(
                Syscall { site: id, number, arguments, result }.into(),
            )));
            (general[0], general[1]) = (made(8, input), made(1, computed));
            match operation {
                Read => _ = self.memory.splice(at..at + 8, made(self.random.u64(..2), input)),
                _ => self.map(Some(id)),
            }
        }
    }
}

/// Threads take turns, of one block each, at running the same lines in a loop.
fn run(seed: u64) -> (Script, Reference) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut lines: Vec<_> = (0..random.usize(10..60)).map(|_| Line::random(&mut random)).collect();
    // The load keeps the accesses of a string instruction apart from those of its next execution.
    let ending = [Operation::Load, Operation::Jump].map(|operation| Line { operation, ..lines[0] });
    lines.extend(ending);
    let mut reference = Reference::new(random.fork());
    // A constant is the first thing in each register, so that its tag is known.
    let setup = [Operation::Set(0), Operation::ToVector].into_iter().flat_map(|operation| {
        (0..3).map(move |register| Line { operation, operands: [register; 4], at: 0 })
    });
    lines.splice(..0, setup);
    let mut cpus = vec![(Cpu::new(), 0); random.usize(1..4)];
    let mut threads = vec![Thread { space: 0, segments: vec![Part::default()] }; cpus.len()];
    reference.is_alone = cpus.len() == 1;
    reference.map(None);
    for time in 1..200 {
        let thread = random.usize(..cpus.len());
        let ((cpu, next), segments) = (&mut cpus[thread], &mut threads[thread].segments);
        loop {
            let (site, line) = (*next, lines[*next]);
            reference.run(cpu, site as u32, line);
            *next = if site + 1 == lines.len() { 6 } else { site + 1 };
            if matches!(line.operation, Operation::Jump) {
                break;
            }
        }
        reference.items.push(stamp(time));
        reference.items.extend((random.u8(..8) == 0).then_some(Item::Cut));
        segments.last_mut().unwrap().items.append(&mut reference.items);
        segments.extend((random.u8(..16) == 0).then(|| Part { time, ..Part::default() }));
    }
    let code = lines.iter().map(|line| line.encode()).collect();
    (Script { code, threads, ..Script::default() }, reference)
}

fn query(site: u32, register: Option<Register>, held: u64) -> Query {
    Query {
        site: SiteId(site),
        call: None,
        register,
        lane_bytes: 8,
        lanes: 1,
        value: Value::Integer { bits: 0, mask: u64::MAX },
        held,
        is_major: true,
    }
}

fn queries(reference: &Reference) -> Vec<Query> {
    let votes = reference.votes.iter();
    votes.map(|(&(site, register), votes)| query(site, register, votes.values().sum())).collect()
}

fn options(slice_length: u64, jobs: usize, memory: Option<u64>) -> Options {
    let jobs = NonZeroUsize::new(jobs).unwrap();
    Options { jobs, memory, slice_length: Some(slice_length), ..Options::default() }
}

fn find(
    script: &Script,
    queries: &[Query],
    scale: Scale,
    options: &Options,
) -> Vec<Option<Origin>> {
    let trace = &script.trace();
    let program = &Program::new(trace.code().sites());
    let subject = &Subject::new(trace, program, options, true);
    let contexts = Contexts::new(subject, Regions::default());
    let shared = &Shared { subject, source: script, contexts, catalog: <_>::default() };
    let mut wants = Wants::default();
    Needs::new(subject).want(&mut wants);
    for query in queries {
        wants.add_probe(query.site, Probe { general: 0b111, vectors: 0b111, vector_words: 1 });
    }
    let stage = &Stage::new(shared, wants, Interleave::Recorded, Cuts::Even(options.slice_length));
    let slices = stage.plan.count();
    let pass = &Pass {
        stage,
        jobs: &[],
        tasks: Vec::from_iter(std::iter::once(slices - 1..slices)),
        store: None,
        sampler: None,
        budget: Budget::new(&Options::default()),
        timings: Timings::NONE,
        meter: &Meter::new(&|_, _, _| {}, Activity::Analyzing),
    };
    let names = &Names::new(trace);
    let (history, _) = History::of(pass, names, scale).unwrap();
    history.find(queries.to_vec(), None, Vec::new(), Timings::NONE)
}

#[test]
fn origins_match_a_forward_taint_of_random_programs() {
    let kinds = match_a_forward_taint(0..150, Scale::DEFAULT);
    let expected = [Kind::Constant, Kind::Computed, Kind::Input, Kind::Fresh];
    assert!(expected.iter().all(|kind| kinds[kind] > 50), "{kinds:?}");
}

#[test]
fn leaps_match_it_too() {
    let kinds = match_a_forward_taint(16..36, Scale { swept: 0, piece: 1, ..Scale::DEFAULT });
    assert!(kinds.len() >= 4, "{kinds:?}");
    match_a_forward_taint(56..66, Scale { swept: 0, piece: 30, ..Scale::DEFAULT });
}

/// Returns how often each kind won.
fn match_a_forward_taint(seeds: Range<u64>, scale: Scale) -> BTreeMap<Kind, usize> {
    let mut kinds = BTreeMap::new();
    for seed in seeds {
        let (script, reference) = run(seed);
        let queries = queries(&reference);
        let slice = match seed {
            0..6 => 1,
            6..18 => 17,
            18..60 => 200,
            _ => u64::MAX,
        };
        let memory = (seed % 5 == 0).then_some(1);
        let scale = Scale { room: [u64::MAX, 0][seed as usize % 2], ..scale };
        let origins =
            find(&script, &queries, scale, &options(slice, 1 + seed as usize % 3, memory));
        for ((query, votes), origin) in queries.iter().zip(reference.votes.values()).zip(origins) {
            let (origin, most) = (origin.unwrap(), *votes.values().max().unwrap());
            let expected = (Some(&most), most as f64 / query.held as f64);
            let found = (votes.get(&(origin.kind, origin.site)), origin.share);
            assert_eq!(found, expected, "seed {seed}: {query:?}: {origin:?} in {votes:?}");
            *kinds.entry(origin.kind).or_insert(0) += 1;
        }
    }
    kinds
}

#[test]
fn sampled_origins_do_not_depend_on_jobs_or_memory() {
    let scale = Scale { sampled: 200, reach: 300, room: 0, ..SAMPLED };
    for seed in 0..4 {
        let (script, reference) = run(seed);
        let mut queries = queries(&reference);
        queries.iter_mut().step_by(2).for_each(|query| query.is_major = false);
        let find = |jobs, memory| find(&script, &queries, scale, &options(20, jobs, memory));
        let origins = find(1, None);
        assert!(origins.iter().skip(1).step_by(2).all(Option::is_some), "seed {seed}");
        assert_eq!(origins, find(5, None), "seed {seed}");
        assert_eq!(origins, find(2, Some(1)), "seed {seed}");
    }
}

/// The sites of [`phases`]. Each is followed by a jump.
const WARM_UP: u32 = 0;
const SOLVE: u32 = 2;
const FETCH: u32 = 4;
const USE: u32 = 6;
const IDLE: u32 = 8;

/// Samples cover a small part of the runs of [`phases`].
const SAMPLED: Scale = Scale { whole: 0, swept: 0, sampled: 512, piece: 8, ..Scale::DEFAULT };

/// A run that repeats each list of sites so many times. Two sites clear a word, one loads it, and one
/// reads that register. With the query for that last one.
fn phases(phases: &[(&[u32], usize)]) -> (Script, Query) {
    use Operation::*;
    let line = |operation| Line { operation, operands: [0, 1, 0, 0], at: 0 };
    let lines =
        [Clear, Clear, Load, ToVector, Interleave].map(|it| [line(it), line(Jump)]).concat();
    let mut reference = Reference::new(fastrand::Rng::with_seed(0));
    let mut cpu = Cpu::new();
    reference.map(None);
    let rounds = phases.iter().flat_map(|&(sites, times)| std::iter::repeat_n(sites, times));
    for (time, sites) in (1..).zip(rounds) {
        for site in sites.iter().flat_map(|&site| [site, site + 1]) {
            reference.run(&mut cpu, site, lines[site as usize]);
        }
        reference.items.extend([stamp(time), Item::Cut]);
    }
    let held = reference.votes[&(USE, Some(Register::RAX))].values().sum();
    let code = lines.iter().map(|line| line.encode()).collect();
    (Script { code, ..Script::of([reference.items]) }, query(USE, Some(Register::RAX), held))
}

/// The site and the percent of a run's origin, which must be the same with few snapshots and any `-j`.
fn winner((script, query): (Script, Query)) -> (u32, f64) {
    let queries = [query];
    let find = |jobs, memory| find(&script, &queries, SAMPLED, &options(100, jobs, memory));
    let origins = find(1, None);
    assert_eq!(origins, find(3, None));
    assert_eq!(origins, find(2, Some(1)));
    let origin = origins[0].as_ref().unwrap();
    (origin.site.unwrap().0, 100.0 * origin.share)
}

#[test]
fn a_late_majority_wins() {
    let work = &[FETCH, USE][..];
    let (site, percent) =
        winner(phases(&[(&[WARM_UP], 1), (work, 300), (&[SOLVE], 1), (work, 2700)]));
    assert_eq!(site, SOLVE);
    assert!((percent - 90.0).abs() < 1.0, "{percent}");
}

#[test]
fn a_value_that_stays_in_a_register_gets_its_early_origin() {
    let run = phases(&[(&[WARM_UP, FETCH, SOLVE], 1), (&[IDLE], 2000), (&[USE], 2000)]);
    assert_eq!(winner(run), (WARM_UP, 100.0));
}

#[test]
fn a_finding_that_the_samples_miss_is_polled_everywhere() {
    let early = (&[WARM_UP, FETCH, USE][..], 1);
    let idle = (&[IDLE][..], 9000);
    let run = phases(&[early, idle, (&[SOLVE, FETCH, USE, USE, USE], 1), (&[IDLE], 40)]);
    assert_eq!(winner(run), (SOLVE, 75.0));
}

fn minor((script, query): (Script, Query)) -> (Script, Query) {
    (script, Query { is_major: false, ..query })
}

#[test]
fn a_minor_finding_votes_over_the_whole_run_too() {
    let work = &[FETCH, USE][..];
    let run = phases(&[(&[WARM_UP], 1), (work, 300), (&[SOLVE], 1), (work, 900)]);
    let (site, percent) = winner(minor(run));
    assert_eq!(site, SOLVE);
    assert!((percent - 75.0).abs() < 7.0, "{percent}");
}

#[test]
fn a_minor_finding_that_the_samples_miss_has_no_origin() {
    let early = (&[WARM_UP, FETCH, USE][..], 1);
    let idle = (&[IDLE][..], 9000);
    let run = phases(&[early, idle, (&[SOLVE, FETCH, USE, USE, USE], 1), (&[IDLE], 40)]);
    let (script, query) = minor(run);
    assert_eq!(find(&script, &[query], SAMPLED, &options(100, 1, None)), [None]);
}
