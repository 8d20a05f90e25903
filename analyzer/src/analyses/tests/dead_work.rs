//! Benefits against a reference that runs random blocks, and judges each execution by itself.
//!
//! The reference knows a toy language and no x86, and finds every fact by searching the execution.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use iced_x86::code_asm::*;
use rewake_formats::{tables::TrivialityRow, trace::AccessKind};

use super::{
    script::{Item, Registers, Script, Touch, only},
    triviality::{Assemble, encode},
};
use Op::*;
use Place::*;

const REGISTERS: [AsmRegister64; 4] = [rax, rcx, rdx, rbx];
const SLOTS: usize = 3;
const ONES: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Register(usize),
    Slot(usize),
    Flags,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Move,
    Add,
    Multiply,
    And,
    /// Never trivial.
    Not,
    /// Adds the carry flag.
    Carry,
    /// Loads through a pointer.
    Fetch,
}

/// An operation, its destination and its source. At most one of them is a slot.
#[derive(Clone, Copy, Debug)]
struct Line(Op, Place, Place);

impl Line {
    fn random(rng: &mut Rng) -> Self {
        let to = rng.usize(..4);
        let (to, from) = (Register(to), Register((to + rng.usize(1..4)) % 4));
        let slot = Slot(rng.usize(..SLOTS));
        let op = rng.choice([Move, Move, Move, Add, Add, Multiply, Multiply, And]).unwrap();
        match rng.usize(..12) {
            0 => Self(Not, to, to),
            1 => Self(Carry, to, Flags),
            2 => Self(Fetch, to, from),
            3..6 => Self(op, to, slot),
            6 | 7 => Self(Move, slot, from),
            _ => Self(op, to, from),
        }
    }

    /// Each fetch gets its own displacement.
    fn encode(self, site: usize) -> Vec<u8> {
        let mut a = CodeAssembler::new(64).unwrap();
        let (r, m) = (|n: usize| REGISTERS[n], |n: usize| qword_ptr(rsp + 8 * n));
        match self {
            Self(Move, Slot(to), Register(from)) => a.mov(m(to), r(from)),
            Self(Move, Register(to), Slot(from)) => a.mov(r(to), m(from)),
            Self(Move, Register(to), Register(from)) => a.mov(r(to), r(from)),
            Self(Add, Register(to), Slot(from)) => a.add(r(to), m(from)),
            Self(Add, Register(to), Register(from)) => a.add(r(to), r(from)),
            Self(And, Register(to), Slot(from)) => a.and(r(to), m(from)),
            Self(And, Register(to), Register(from)) => a.and(r(to), r(from)),
            Self(Multiply, Register(to), Slot(from)) => a.imul_2(r(to), m(from)),
            Self(Multiply, Register(to), Register(from)) => a.imul_2(r(to), r(from)),
            Self(Not, Register(to), _) => a.not(r(to)),
            Self(Carry, Register(to), _) => a.adc(r(to), 0),
            Self(Fetch, Register(to), Register(from)) => {
                a.mov(r(to), qword_ptr(r(from) + 8 * site))
            }
            _ => unreachable!("{self:?}"),
        }
        .unwrap();
        a.assemble(0).unwrap()
    }

    fn reads(self, place: Place) -> bool {
        place == self.2 || place == self.1 && !matches!(self.0, Move | Fetch)
    }

    fn writes(self, place: Place) -> bool {
        place == self.1 || place == Flags && matches!(self.0, Add | Multiply | And | Carry)
    }

    fn cost(self) -> i64 {
        let uses_memory = matches!(self, Self(Fetch, ..) | Self(_, Slot(_), _) | Self(.., Slot(_)));
        (if self.0 == Multiply { 3 } else { 1 }) + if uses_memory { 4 } else { 0 }
    }

    /// The operands that make it trivial, each with its value, and whether they absorb.
    fn conditions(self, [to, from]: [u64; 2]) -> (Vec<(Place, u64)>, bool) {
        let having = |value| {
            let operands = [(self.1, to), (self.2, from)].into_iter();
            operands.filter(|operand| operand.1 == value).collect()
        };
        match self.0 {
            Multiply | And if to == 0 || from == 0 => (having(0), true),
            Multiply => (having(1), false),
            And => (having(ONES), false),
            Add => (having(0), false),
            _ => (Vec::new(), false),
        }
    }
}

type Roots = BTreeSet<usize>;

/// Where a value comes from: the start of the block, or a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Start(Place),
    Result(usize),
}

fn source(lines: &[Line], at: usize, place: Place) -> Source {
    match (0..at).rfind(|&earlier| lines[earlier].writes(place)) {
        None => Source::Start(place),
        Some(earlier) if lines[earlier].0 == Move => source(lines, earlier, lines[earlier].2),
        Some(earlier) => Source::Result(earlier),
    }
}

/// A line whose result follows from the conditions of `roots`.
#[derive(Clone)]
struct Decided {
    roots: Roots,
    /// If it is a root itself, the operand that is tested.
    tests: Option<Place>,
    /// The operand that is its result.
    passes: Option<Place>,
}

fn decide(lines: &[Line], values: &[[u64; 2]]) -> Vec<Option<Decided>> {
    // A value's constant, the roots that tell it, and whether it is a result.
    let mut constants = BTreeMap::<Source, (u64, Roots, bool)>::new();
    let mut copies = BTreeMap::<Source, (Source, Roots)>::new();
    let mut all = Vec::new();
    for (at, &line) in lines.iter().enumerate() {
        let of = |place| source(lines, at, place);
        let constant = |place| {
            constants.get(&of(place)).cloned().or_else(|| {
                let (original, roots) = copies.get(&of(place))?;
                let (value, more, is_result) = constants.get(original)?;
                Some((*value, roots | more, *is_result))
            })
        };
        let (conditions, absorbs) = line.conditions(values[at]);
        if conditions.is_empty() {
            let roots = match line {
                Line(Move, Slot(_), from) => {
                    copies.get(&of(from)).filter(|copy| copy.0 == of(line.1)).map(|c| c.1.clone())
                }
                Line(Move, _, from) => constant(from).filter(|known| known.2).map(|known| known.1),
                _ => None,
            };
            all.push(roots.map(|roots| Decided { roots, tests: None, passes: None }));
            continue;
        }
        let implied = conditions.iter().find_map(|&(place, value)| {
            constant(place).filter(|known| known.0 == value).map(|known| (place, known.1))
        });
        let tests = implied.is_none().then_some(conditions[0].0);
        let (tested, roots) = implied.unwrap_or((conditions[0].0, [at].into()));
        if tests.is_some() {
            constants.insert(of(tested), (conditions[0].1, roots.clone(), false));
        }
        let passes = (!absorbs).then_some(if tested == line.1 { line.2 } else { line.1 });
        if let Some(passed) = passes.map(of) {
            let (original, earlier) = copies.get(&passed).cloned().unwrap_or((passed, [].into()));
            copies.insert(Source::Result(at), (original, &earlier | &roots));
            if let Some((value, more, is_result)) = constants.get(&passed).cloned() {
                constants.insert(Source::Result(at), (value, &more | &roots, is_result));
            }
        } else {
            constants.insert(Source::Result(at), (0, roots.clone(), true));
        }
        all.push(Some(Decided { roots, tests, passes }));
    }
    all
}

/// By site: trivial executions, then the expected, chained, sliced and combined benefits.
type Sums = BTreeMap<i64, [i64; 5]>;

/// Adds one execution of the block that starts at site `first`.
fn judge(lines: &[Line], values: &[[u64; 2]], live: &[Place], first: usize, sums: &mut Sums) {
    let decided = decide(lines, values);
    let mut add = |root: usize, terms: [i64; 5]| {
        let sums = sums.entry((first + root) as i64).or_default();
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    };
    // For each dead line and register that it reads: none if it still does, else who spared it.
    let (mut spared, mut relied_on) = (BTreeMap::<(usize, Place), Roots>::new(), Roots::new());
    for (at, &line) in lines.iter().enumerate().rev() {
        let (mut is_needed, mut freed) =
            (matches!(line.1, Slot(_)) && decided[at].is_none(), Roots::new());
        for place in
            [line.1, Flags].into_iter().filter(|&p| line.writes(p) && !matches!(p, Slot(_)))
        {
            let end = (at + 1..lines.len()).find(|&later| lines[later].writes(place));
            is_needed |= end.is_none() && live.contains(&place);
            for reader in
                (at + 1..=end.unwrap_or(lines.len() - 1)).filter(|&l| lines[l].reads(place))
            {
                match spared.get(&(reader, place)) {
                    Some(roots) => freed.extend(roots),
                    None => is_needed = true,
                }
            }
        }
        let is_root = decided[at].as_ref().is_some_and(|decided| decided.tests.is_some());
        if is_root {
            add(at, [1, 0, 0, 0, 0]);
        }
        let is_cut_off = !is_needed && !freed.is_empty();
        let is_sliced =
            is_cut_off && (decided[at].is_none() || is_root && !relied_on.contains(&at));
        let slice = Decided { roots: freed.clone(), tests: None, passes: None };
        let Some(Decided { roots, tests, passes }) =
            (if is_sliced { Some(slice) } else { decided[at].clone() })
        else {
            continue;
        };
        for place in [line.1, line.2].into_iter().filter(|&place| tests != Some(place)) {
            if passes != Some(place) {
                spared.insert((at, place), roots.clone());
            } else if !is_needed {
                spared.insert((at, place), &roots | &freed);
            }
        }
        let counts = [true, !is_sliced && !is_root, is_sliced, roots.len() > 1];
        let [all, chained, sliced, combined] = counts.map(|counts| line.cost() * i64::from(counts));
        add(*roots.first().unwrap(), [0, all, chained, sliced, combined]);
        relied_on.extend(roots);
    }
}

/// Whether some path that the run took from a block reads a place before it writes it.
fn is_live(blocks: &[Vec<Line>], path: &[usize], from: usize, place: Place) -> bool {
    let (mut open, mut seen) = (vec![from], BTreeSet::new());
    while let Some(block) = open.pop() {
        let next: BTreeSet<_> = path.windows(2).filter(|w| w[0] == block).map(|w| w[1]).collect();
        if next.is_empty() {
            return true;
        }
        for next in next.into_iter().filter(|&next| seen.insert(next)) {
            match blocks[next].iter().find(|line| line.reads(place) || line.writes(place)) {
                Some(line) if line.reads(place) => return true,
                Some(_) => {}
                None => open.push(next),
            }
        }
    }
    false
}

/// Runs a block from random values, appends its events, and returns each line's operands.
fn execute(rng: &mut Rng, lines: &[Line], first: usize, items: &mut Vec<Item>) -> Vec<[u64; 2]> {
    let random = |rng: &mut Rng| rng.choice([0, 0, 1, ONES, 3, 6, 7, 12]).unwrap();
    let (mut state, mut operands) = (BTreeMap::new(), Vec::new());
    state.extend((0..4).flat_map(|n| [Register(n), Slot(n), Flags]).map(|p| (p, random(rng))));
    for (site, &Line(op, to, from)) in (first as u32..).zip(lines) {
        let mut registers = Registers::default();
        (0..4).for_each(|number| registers.general[number] = state[&Register(number)]);
        let (a, b) = (state[&to], state[&from]);
        if let Slot(_) = from {
            let (kind, old) = (AccessKind::Load, b.to_le_bytes().into());
            items.push(Item::Touch(Touch { site, kind, address: 0, old, new: vec![] }));
        }
        items.push(Item::Retire(site, registers.into()));
        items.extend((rng.usize(..20) == 0).then_some(Item::Cut));
        let result = match op {
            Move => b,
            Add => a.wrapping_add(b),
            Multiply => a.wrapping_mul(b),
            And => a & b,
            Not => !a,
            Carry | Fetch => random(rng),
        };
        state.insert(to, result);
        operands.push([a, b]);
    }
    items.push(Item::Retire((first + lines.len()) as u32, Box::default()));
    operands
}

/// Runs the blocks along a path, checks the analysis against the reference, and returns the sums.
fn compare(rng: &mut Rng, blocks: &[Vec<Line>], path: &[usize]) -> Sums {
    let (mut code, mut firsts) = (Vec::new(), Vec::new());
    for lines in blocks {
        firsts.push(code.len());
        code.extend(lines.iter().zip(code.len()..).map(|(line, site)| line.encode(site)));
        code.push(encode(|a| a.jmp(r15)));
    }
    let live = |block| -> Vec<_> {
        let places = (0..4).map(Register).chain([Flags]);
        places.filter(|&place| is_live(blocks, path, block, place)).collect()
    };
    let live: Vec<_> = (0..blocks.len()).map(live).collect();
    let (mut items, mut expected, mut found) = (Vec::new(), Sums::new(), Sums::new());
    for &block in path {
        let values = execute(rng, &blocks[block], firsts[block], &mut items);
        judge(&blocks[block], &values, &live[block], firsts[block], &mut expected);
    }
    let tables = Script { code, ..Script::of([items]) }.analyze(1, &only(&["triviality"]));
    for TrivialityRow { site, trivial, expected_benefit: all, parts: p, .. } in tables.rows() {
        let terms = [trivial, all, p.chained_benefit, p.sliced_benefit, p.combined_benefit];
        let sums = found.entry(site.site_id.unwrap()).or_default();
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
    for (lines, first) in blocks.iter().zip(firsts) {
        let sites = first as i64..(first + lines.len()) as i64;
        let [found, expected] =
            [&found, &expected].map(|sums| Vec::from_iter(sums.range(sites.clone())));
        assert_eq!(found, expected, "from site {first}: {lines:?}");
    }
    expected
}

#[test]
fn benefits_equal_a_walk_of_each_execution() {
    for seed in 0..25 {
        let rng = &mut Rng::with_seed(seed);
        let mut block = |_| (0..rng.usize(1..28)).map(|_| Line::random(rng)).collect();
        let blocks: Vec<_> = (0..30).map(&mut block).collect();
        // Each block has few successors, or everything would be live.
        let next = |block: &usize| Some((block + 1 + rng.usize(..2) * (block % 3)) % 30);
        let path: Vec<_> = std::iter::successors(Some(0), next).take(500).collect();
        let sums = compare(rng, &blocks, &path);
        assert!((0..5).all(|part| sums.values().any(|sums| sums[part] > 0)));
    }
}

#[test]
fn a_block_with_too_many_sets_to_keep_is_still_counted() {
    let rng = &mut Rng::with_seed(0);
    let mut lines = Vec::new();
    for n in 0..24 {
        let (to, from) = (Register(n % 4), Register((n + 1) % 4));
        lines.extend([Line(Fetch, to, from), Line(Not, to, to), Line(Multiply, to, from)]);
    }
    // It leaves nothing that liveness could find dead.
    lines.push(Line(Carry, Register(0), Flags));
    lines.extend((0..4).map(|n| Line(Move, Slot(0), Register(n))));
    compare(rng, &[lines], &[0; 2500]);
}

/// The sliced benefit when the sites of `path` run, with `rax` zero and no other trivial value.
fn sliced(code: &[Assemble], path: &[u32]) -> i64 {
    let mut registers = Registers { general: [7; 16], ..Registers::default() };
    registers.general[0] = 0;
    let items = path.iter().map(|&site| Item::Retire(site, registers.clone().into())).collect();
    let code = code.iter().map(|&assemble| encode(assemble)).collect();
    let tables = Script { code, ..Script::of([items]) }.analyze(1, &only(&["triviality"]));
    tables.rows::<TrivialityRow>().iter().map(|row| row.parts.sliced_benefit).sum()
}

#[test]
fn a_value_is_live_if_this_caller_or_the_callee_reads_it() {
    // Both callers reach one function. The first has a slice, unless `rsi` is live.
    let sliced = |callee: Assemble, first: Assemble, second: Assemble| {
        #[rustfmt::skip]
        let code: [Assemble; 10] = [
            |a| a.popcnt(rsi, rdi), |a| a.imul_2(rax, rsi), |a| a.call(r15), first, |a| a.ret(),
            |a| a.call(r15), second, |a| a.ret(),
            callee, |a| a.ret(),
        ];
        sliced(&code, &[5, 8, 9, 6, 7, 0, 1, 2, 8, 9, 3, 4]) / 3
    };
    let [reads, writes, neither]: [Assemble; 3] =
        [|a| a.mov(rdx, rsi), |a| a.mov(esi, 1), |a| a.nop()];
    assert_eq!(sliced(neither, writes, neither), 1);
    assert_eq!(sliced(reads, writes, neither), 0, "an argument");
    assert_eq!(sliced(neither, reads, neither), 0, "kept across the call");
    assert_eq!(sliced(writes, reads, neither), 1, "a result of the call");
    assert_eq!(sliced(neither, writes, reads), 1, "only the other caller reads it");
}

#[test]
fn partial_and_conditional_writes_keep_a_value_live() {
    let sliced = |write: Assemble| {
        #[rustfmt::skip]
        let code: [Assemble; 6] = [
            |a| a.popcnt(rcx, rdi), |a| a.imul_2(rax, rcx), |a| a.jmp(r15),
            write, |a| a.push(rcx), |a| a.ret(),
        ];
        sliced(&code, &[0, 1, 2, 3, 4, 5]) / 3
    };
    assert_eq!([sliced(|a| a.mov(ecx, 1)), sliced(|a| a.xor(ecx, ecx))], [1, 1]);
    assert_eq!([sliced(|a| a.mov(cl, 1)), sliced(|a| a.mov(ch, 1))], [0, 0]);
    assert_eq!([sliced(|a| a.mov(cx, 1)), sliced(|a| a.cmovb(ecx, edx))], [0, 0]);
    assert_eq!(sliced(|a| a.lea(ecx, ptr(rcx + 1))), 0);
}
