//! Redundant computations and repeated calls, on random runs.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use rewake_formats::{
    tables::{MetricRow, RedundancyRow, metric},
    trace::{AccessKind, Module, Symbol, SymbolKind},
};

use super::{
    script::{Item, Part, Registers, Script, Thread, Touch, only, stamp},
    shards::assert_shards_equal_whole,
};
use crate::{
    Options,
    events::{CallKind, Event},
};

/// Counts by site and the site before.
type Pairs = BTreeMap<(i64, i64), i64>;

fn pairs(rows: Vec<RedundancyRow>, exact: bool) -> Pairs {
    let mut pairs = Pairs::new();
    for row in rows.into_iter().filter(|row| row.exact == exact) {
        *pairs.entry((row.site.site_id.unwrap(), row.other_site_id.unwrap())).or_default() +=
            row.count;
    }
    pairs
}

/// Ends a batch or a segment now and then. Returns whether a gap came of it.
fn interrupt(rng: &mut Rng, segments: &mut Vec<Part>, may_pause: bool) -> bool {
    let (time, round) = (segments.len() as u64, segments.len() as u32);
    let items = &mut segments.last_mut().unwrap().items;
    let choice = rng.u8(..100);
    let pauses = may_pause && choice == 0;
    match choice {
        ..4 => {
            items.extend(pauses.then_some(Item::Event(Event::Gap)));
            segments.push(Part { round, time, items: Vec::new() });
        }
        4..12 => items.extend([stamp(time), Item::Cut]),
        _ => {}
    }
    pauses
}

/// An instruction on 64-bit registers 0 to 2, and memory at `rbx`.
#[derive(Clone, Copy)]
enum Instruction {
    Move(usize, usize),
    Set(usize, u8),
    Load(usize),
    Store(usize),
    Add(usize, usize),
    AddMemory(usize),
    Subtract(usize, usize),
    Multiply(usize, usize),
}

impl Instruction {
    fn random(rng: &mut Rng) -> Self {
        let to = rng.usize(..3);
        let from = (to + rng.usize(1..3)) % 3;
        match rng.u8(..10) {
            0 => Self::Move(to, from),
            1 => Self::Set(to, rng.u8(..3)),
            2..=4 => Self::Load(to),
            5 => Self::Store(from),
            6 => Self::Add(to, from),
            7 => Self::AddMemory(to),
            8 => Self::Subtract(to, from),
            _ => Self::Multiply(to, from),
        }
    }

    fn encode(self) -> Vec<u8> {
        let both = |first: usize, second: usize| (0xc0 | first << 3 | second) as u8;
        let memory = |register: usize| (register << 3 | 3) as u8;
        match self {
            Self::Move(to, from) => vec![0x48, 0x8b, both(to, from)],
            Self::Set(to, value) => vec![0xb8 + to as u8, value, 0, 0, 0],
            Self::Load(to) => vec![0x48, 0x8b, memory(to)],
            Self::Store(from) => vec![0x48, 0x89, memory(from)],
            Self::Add(to, from) => vec![0x48, 0x01, both(from, to)],
            Self::AddMemory(to) => vec![0x48, 0x03, memory(to)],
            Self::Subtract(to, from) => vec![0x48, 0x2b, both(to, from)],
            Self::Multiply(to, from) => vec![0x48, 0x0f, 0xaf, both(to, from)],
        }
    }
}

/// Value numbering as a textbook has it: a table from each expression to its number.
#[derive(Default)]
struct Textbook {
    registers: [usize; 3],
    /// By address: the number, and what the thread last saw there.
    memory: HashMap<u64, (usize, u64)>,
    /// Each has its number, and the site that last computed it.
    expressions: HashMap<(char, usize, usize), (usize, u32)>,
    /// Numbers below this are constants.
    next: usize,
}

impl Textbook {
    fn new() -> Self {
        Self { registers: [10, 11, 12], next: 13, ..Self::default() }
    }

    fn issue(&mut self) -> usize {
        self.next += 1;
        self.next
    }

    /// `value` is what the instruction loads or stores at `address`, if it does.
    fn run(
        &mut self,
        site: u32,
        instruction: Instruction,
        (address, value): (u64, u64),
    ) -> Option<u32> {
        let (registers, new) = (self.registers, self.issue());
        let known = self.memory.get(&address).filter(|known| known.1 == value);
        let loaded = known.map_or(new, |known| known.0);
        let (to, operator, other) = match instruction {
            Instruction::Move(to, from) => (to, '=', registers[from]),
            Instruction::Set(to, value) => (to, '=', value.into()),
            Instruction::Load(to) => (to, '=', loaded),
            Instruction::Store(from) => {
                self.memory.insert(address, (registers[from], value));
                return None;
            }
            Instruction::Add(to, from) => (to, '+', registers[from]),
            Instruction::AddMemory(to) => (to, '+', loaded),
            Instruction::Subtract(to, from) => (to, '-', registers[from]),
            Instruction::Multiply(to, from) => (to, '*', registers[from]),
        };
        if let Instruction::Load(_) | Instruction::AddMemory(_) = instruction {
            self.memory.insert(address, (loaded, value));
        }
        let key = match (operator, registers[to]) {
            ('=', _) => {
                self.registers[to] = other;
                return None;
            }
            ('-', own) => (operator, own, other),
            (_, own) => (operator, own.min(other), own.max(other)),
        };
        let earlier = self.expressions.get(&key).copied();
        self.registers[to] = earlier.map_or(self.issue(), |earlier| earlier.0);
        self.expressions.insert(key, (self.registers[to], site));
        Some(earlier?.1)
    }
}

/// A run and what the textbook finds in it. It foresees the cuts only for one thread.
fn computing(seed: u64, threads: u32, slice_length: u64) -> (Script, Pairs) {
    let (rng, mut expected) = (&mut Rng::with_seed(seed), Pairs::new());
    let code: Vec<_> = (0..40).map(|_| Instruction::random(rng)).collect();
    let thread = |space| {
        let (mut segments, mut textbook) = (vec![Part::default()], Textbook::new());
        let mut site = 0;
        let mut work = 0;
        for _ in 0..1500 {
            site = if rng.u8(..8) == 0 { rng.u32(..40) } else { (site + 1) % 40 };
            // Now and then, something unseen has changed memory.
            let (address, value) = (8 * rng.u64(..3), u64::from(rng.u8(..10) == 0));
            let kind = match code[site as usize] {
                Instruction::Load(_) | Instruction::AddMemory(_) => Some(AccessKind::Load),
                Instruction::Store(_) => Some(AccessKind::Store),
                _ => None,
            };
            let (old, new) = (value.to_le_bytes().to_vec(), value.to_le_bytes().to_vec());
            let items = &mut segments.last_mut().unwrap().items;
            items.extend(kind.map(|kind| Item::Touch(Touch { site, kind, address, old, new })));
            items.push(Item::Retire(site, Box::default()));
            if let Some(earlier) = textbook.run(site, code[site as usize], (address, value)) {
                *expected.entry((site.into(), earlier.into())).or_default() += 1;
            }
            let has_gap = interrupt(rng, &mut segments, true);
            // A slice ends at a stamp or with a segment. Each of those counts as an instruction.
            let may_cut = !matches!(segments.last().unwrap().items.last(), Some(Item::Retire(..)));
            work += 1 + u64::from(may_cut);
            let is_cut = may_cut && work >= slice_length;
            if is_cut {
                work = 0;
            }
            if has_gap || is_cut {
                textbook = Textbook::new();
            }
        }
        Thread { space, segments }
    };
    let threads = (0..threads).map(thread).collect();
    let script =
        Script { code: code.iter().map(|i| i.encode()).collect(), threads, ..Script::of([]) };
    assert!(!expected.is_empty());
    (script, expected)
}

fn computations_in_slices_of(length: u64) -> Options {
    Options { slice_length: Some(length), ..only(&["redundant_computation"]) }
}

#[test]
fn redundant_computations_equal_the_textbook() {
    for seed in 0..20 {
        let (script, expected) = computing(seed, 2, u64::MAX);
        let tables = script.analyze(1 + seed as usize % 3, &computations_in_slices_of(u64::MAX));
        assert_eq!(pairs(tables.rows(), true), expected, "seed {seed}");
    }
}

#[test]
fn value_numbers_start_anew_in_each_slice() {
    for (seed, length) in (0..6).zip([20, 90, 400].into_iter().cycle()) {
        let (script, expected) = computing(seed, 1, length);
        let options = computations_in_slices_of(length);
        let tables = script.analyze(1 + seed as usize % 2, &options);
        assert_eq!(pairs(tables.rows(), true), expected, "seed {seed}");
        assert_shards_equal_whole(&computing(seed, 3, length).0, &options, 2);
    }
}

/// Three calls, a stub, and the entries of three functions, which return at once.
fn calling_code() -> (Vec<Vec<u8>>, Module) {
    let code = [vec![vec![0xff, 0xd0]; 3], vec![vec![0xff, 0xe0]], vec![vec![0xc3]; 3]].concat();
    let symbol = |(address, name): (u64, &str)| Symbol {
        kind: if name.ends_with("@plt") { SymbolKind::Function } else { SymbolKind::Resolved },
        address,
        size: 1,
        name: name.into(),
    };
    let functions = (0x1008..).zip(["exp", "powf", "other"]);
    let symbols = [(0x1006, "exp@plt")].into_iter().chain(functions).map(symbol).collect();
    (code, Module { path: b"libm.so.6".into(), symbols, ..Module::default() })
}

#[test]
fn repeated_calls_equal_the_reference() {
    for seed in 0..20 {
        let (rng, mut expected, mut calls) =
            (&mut Rng::with_seed(seed), [Pairs::new(), Pairs::new()], 0);
        let thread = |space| {
            let (mut segments, mut last) = (vec![Part::default()], HashMap::new());
            for _ in 0..500 {
                let (site, function) = (rng.u32(..3), rng.u32(..6).saturating_sub(3));
                let function = (function + site) % 3;
                let arguments = [(); 2].map(|()| *rng.choice(&[1.0f32, 1.001, 2.0]).unwrap());
                let mut registers = Registers::default();
                registers.general[4] = 0x8000;
                for (vector, argument) in registers.vectors.iter_mut().zip(arguments) {
                    rng.fill(vector);
                    match function {
                        0 => vector[..8].copy_from_slice(&f64::from(argument).to_le_bytes()),
                        _ => vector[..4].copy_from_slice(&argument.to_le_bytes()),
                    }
                }
                let retire = |site| Item::Retire(site, Box::new(registers.clone()));
                segments
                    .last_mut()
                    .unwrap()
                    .items
                    .extend([retire(site), Item::Call(CallKind::Call, 0x8000)]);
                interrupt(rng, &mut segments, false);
                segments.last_mut().unwrap().items.push(retire(3));
                interrupt(rng, &mut segments, false);
                let rest = [retire(4 + function), Item::Call(CallKind::Return, 0x8000)];
                segments.last_mut().unwrap().items.extend(rest);

                let used = arguments[..(function as usize + 1) % 3].to_vec();
                calls += i64::from(!used.is_empty());
                if !used.is_empty()
                    && let Some(earlier) = last.insert(site, used.clone())
                    && earlier.len() == used.len()
                    && earlier.iter().zip(&used).all(|(a, b)| (a - b).abs() < 0.01)
                {
                    let pairs = &mut expected[usize::from(earlier == used)];
                    *pairs.entry((site.into(), site.into())).or_default() += 1;
                }
                if interrupt(rng, &mut segments, true) {
                    last.clear();
                }
            }
            Thread { space, segments }
        };
        let (threads, (code, module)) = ((0..2).map(thread).collect(), calling_code());
        let script = Script { code, threads, ..Script::of([]) };
        let options = Options { rel_tolerance: 0.01, ..only(&["repeated_call"]) };
        let tables = script.analyze_in(Some(&module), 1 + seed as usize % 3, &options);
        assert!(expected.iter().all(|pairs| !pairs.is_empty()));
        assert_eq!([false, true].map(|exact| pairs(tables.rows(), exact)), expected, "seed {seed}");
        let total = MetricRow { name: metric::MATH_CALLS.into(), value: calls };
        assert!(tables.rows::<MetricRow>().contains(&total));
    }
}

#[test]
fn a_sample_compares_its_first_call_with_the_last_of_its_warm_up() {
    let mut registers = Registers::default();
    registers.general[4] = 0x8000;
    let retire = |site| Item::Retire(site, Box::new(registers.clone()));
    let [enter, leave] = [CallKind::Call, CallKind::Return].map(|kind| Item::Call(kind, 0x8000));
    let call = [retire(0), enter, retire(3), retire(4), leave];
    let (code, module) = calling_code();
    let script = Script { code, ..Script::of([vec![call; 1000].concat()]) };
    let options =
        Options { budget: Some(1e-9), slice_length: Some(30), ..only(&["repeated_call"]) };
    let tables = script.analyze_in(Some(&module), 1, &options);
    assert!(tables.0.info().estimated);
    assert_eq!(pairs(tables.rows(), true), Pairs::from_iter([((0, 0), 999)]));
}
