//! Triviality against the definitions, applied one lane at a time.

use std::collections::BTreeMap;

use fastrand::Rng;
use iced_x86::{IcedError, code_asm::*};
use rewake_formats::{tables::TrivialityRow, trace::AccessKind};

use super::script::{Item, Registers, Script, Touch, only};
use crate::Options;
use {At::*, Op::*, Type::*};

#[derive(Clone, Copy, PartialEq)]
enum Op {
    And,
    AndNot,
    Or,
    Add,
    Sub,
    Mul,
    Fused,
    Div,
    /// With the mask of its count.
    Shift(u64),
    /// A shift or rotation that leaves all ones as they are.
    Spread(u64),
    Unary,
}

/// With its size in bytes.
#[derive(Clone, Copy)]
enum Type {
    Int(usize),
    Float(usize),
}

#[derive(Clone, Copy)]
enum At {
    General(usize),
    HighByte(usize),
    /// `rdx:rax`.
    Dividend,
    Vector(usize),
    /// The low word of a vector, for every lane.
    Count(usize),
    Memory,
}

pub type Assemble = fn(&mut CodeAssembler) -> Result<(), IcedError>;

/// An instruction, its operation, the type and number of its lanes, and its operands by role.
#[rustfmt::skip]
const CASES: &[(Assemble, Op, Type, usize, &[At])] = &[
    (|a| a.add(rax, rcx), Add, Int(8), 1, &[General(0), General(1)]),
    (|a| a.add(dword_ptr(rbx), r9d), Add, Int(4), 1, &[Memory, General(9)]),
    (|a| a.xor(ah, al), Add, Int(1), 1, &[HighByte(0), General(0)]),
    (|a| a.sub(si, word_ptr(rbx)), Sub, Int(2), 1, &[General(6), Memory]),
    (|a| a.and(r12d, edx), And, Int(4), 1, &[General(12), General(2)]),
    (|a| a.test(ch, dl), And, Int(1), 1, &[HighByte(1), General(2)]),
    (|a| a.andn(rax, rdx, rcx), AndNot, Int(8), 1, &[General(2), General(1)]),
    (|a| a.or(r8b, byte_ptr(rbx)), Or, Int(1), 1, &[General(8), Memory]),
    (|a| a.imul_2(edi, esi), Mul, Int(4), 1, &[General(7), General(6)]),
    (|a| a.imul_2(rdi, rdi), Mul, Int(8), 1, &[General(7), General(7)]),
    (|a| a.mul(qword_ptr(rbx)), Mul, Int(8), 1, &[General(0), Memory]),
    (|a| a.mulx(rax, rbx, rcx), Mul, Int(8), 1, &[General(2), General(1)]),
    (|a| a.div(ecx), Div, Int(4), 1, &[Dividend, General(1)]),
    (|a| a.idiv(qword_ptr(rbx)), Div, Int(8), 1, &[Dividend, Memory]),
    (|a| a.shl(rax, cl), Shift(63), Int(8), 1, &[General(0), General(1)]),
    (|a| a.shrx(eax, edx, esi), Shift(31), Int(4), 1, &[General(2), General(6)]),
    (|a| a.sar(dx, cl), Spread(31), Int(2), 1, &[General(2), General(1)]),
    (|a| a.rol(dl, cl), Spread(7), Int(1), 1, &[General(2), General(1)]),
    (|a| a.addsd(xmm3, xmm1), Add, Float(8), 1, &[Vector(3), Vector(1)]),
    (|a| a.vsubss(xmm0, xmm9, dword_ptr(rbx)), Sub, Float(4), 1, &[Vector(9), Memory]),
    (|a| a.mulss(xmm2, xmm15), Mul, Float(4), 1, &[Vector(2), Vector(15)]),
    (|a| a.mulpd(xmm2, xmmword_ptr(rbx)), Mul, Float(8), 2, &[Vector(2), Memory]),
    (|a| a.vmulps(ymm0, ymm2, ymm1), Mul, Float(4), 8, &[Vector(2), Vector(1)]),
    (|a| a.vdivpd(ymm0, ymm2, ymmword_ptr(rbx)), Div, Float(8), 4, &[Vector(2), Memory]),
    (|a| a.divss(xmm4, xmm5), Div, Float(4), 1, &[Vector(4), Vector(5)]),
    (|a| a.vfmadd132sd(xmm1, xmm2, xmm3), Fused, Float(8), 1, &[Vector(1), Vector(3), Vector(2)]),
    (|a| a.vfnmsub213ps(xmm1, xmm2, xmm3), Fused, Float(4), 4, &[Vector(2), Vector(1), Vector(3)]),
    (|a| a.vfmaddsub231pd(ymm1, ymm2, ymmword_ptr(rbx)), Fused, Float(8), 4, &[Vector(2), Memory, Vector(1)]),
    (|a| a.vsqrtsd(xmm0, xmm1, xmm2), Unary, Float(8), 1, &[Vector(2)]),
    (|a| a.roundps(xmm0, xmm1, 1), Unary, Float(4), 4, &[Vector(1)]),
    (|a| a.vcvtsi2sd(xmm0, xmm1, edx), Unary, Int(4), 1, &[General(2)]),
    (|a| a.cvttsd2si(rax, qword_ptr(rbx)), Unary, Float(8), 1, &[Memory]),
    (|a| a.vcvtps2pd(ymm0, xmm1), Unary, Float(4), 4, &[Vector(1)]),
    (|a| a.vcvtpd2ps(xmm0, ymm1), Unary, Float(8), 4, &[Vector(1)]),
    (|a| a.cvtdq2pd(xmm0, qword_ptr(rbx)), Unary, Int(4), 2, &[Memory]),
    (|a| a.vpaddb(ymm0, ymm1, ymm2), Add, Int(1), 32, &[Vector(1), Vector(2)]),
    (|a| a.psubusw(xmm1, xmm2), Sub, Int(2), 8, &[Vector(1), Vector(2)]),
    (|a| a.vpmulld(ymm0, ymm1, ymmword_ptr(rbx)), Mul, Int(4), 8, &[Vector(1), Memory]),
    (|a| a.pandn(xmm1, xmm2), AndNot, Int(8), 2, &[Vector(1), Vector(2)]),
    (|a| a.vorps(ymm0, ymm1, ymm2), Or, Int(4), 8, &[Vector(1), Vector(2)]),
    (|a| a.vpsllvq(ymm0, ymm1, ymm2), Shift(u64::MAX), Int(8), 4, &[Vector(1), Vector(2)]),
    (|a| a.vpsrad(ymm0, ymm1, xmm2), Spread(u64::MAX), Int(4), 8, &[Vector(1), Count(2)]),
];

pub fn encode(assemble: Assemble) -> Vec<u8> {
    let mut assembler = CodeAssembler::new(64).unwrap();
    assemble(&mut assembler).unwrap();
    assembler.assemble(0).unwrap()
}

fn kind_of_integers(op: Op, ones: u64, a: u64, b: u64) -> Option<&'static str> {
    let (absorbing, identical) = match op {
        And => (a == 0 || b == 0, a == ones || b == ones),
        AndNot => return kind_of_integers(And, ones, !a & ones, b),
        Or => (a == ones || b == ones, a == 0 || b == 0),
        Add => (false, a == 0 || b == 0),
        Sub => (false, b == 0),
        Mul => (a == 0 || b == 0, a == 1 || b == 1),
        Div => (a == 0, b == 1),
        Shift(mask) => (a == 0, b & mask == 0),
        Spread(mask) => (a == 0 || a == ones, b & mask == 0),
        Unary | Fused => return (a <= 1).then_some("functional"),
    };
    absorbing.then_some("absorbing").or(identical.then_some("identical"))
}

fn kind_of_floats(op: Op, [a, b, c]: [f64; 3]) -> Option<&'static str> {
    let has_zero = a == 0.0 || b == 0.0;
    let (absorbing, identical) = match op {
        Add => (false, has_zero),
        Sub => (false, b == 0.0),
        Mul | Fused if has_zero => (a * b == 0.0, false),
        Mul => (false, a == 1.0 || b == 1.0),
        Fused => (false, a == 1.0 || b == 1.0 || c == 0.0),
        Div => (a == 0.0 && a / b == 0.0, b == 1.0),
        _ => return (a == 0.0 || a == 1.0).then_some("functional"),
    };
    absorbing.then_some("absorbing").or(identical.then_some("identical"))
}

/// Lanes that are mostly special values, and often all alike. The rest is noise.
fn random_lanes(rng: &mut Rng, kind: Type, lanes: usize) -> [u8; 32] {
    let (Int(size) | Float(size)) = kind;
    let floats = [0.0, -0.0, 1.0, -1.0, 2.5, 1e-30, f64::INFINITY, f64::NAN];
    let values = match kind {
        Int(_) => [0, 0, 1, u64::MAX, 8, 32, 64, 0x0100_0000_0100_0100],
        Float(4) => floats.map(|x| (x as f32).to_bits().into()),
        Float(_) => floats.map(f64::to_bits),
    };
    let (mut bytes, few) = ([0; 32].map(|_| rng.u8(..2)), [(); 2].map(|()| values[rng.usize(..8)]));
    let choices = [&few[..1], &few, &values][rng.usize(..3)];
    for lane in bytes.chunks_mut(size).take(lanes) {
        lane.copy_from_slice(&rng.choice(choices).unwrap().to_le_bytes()[..size]);
    }
    bytes
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Appends one execution of a case, and returns the kind of each lane.
fn execute(rng: &mut Rng, site: usize, items: &mut Vec<Item>) -> Vec<Option<&'static str>> {
    let (_, op, kind, lanes, operands) = CASES[site];
    let (Int(size) | Float(size)) = kind;
    let vectors = [(); 16].map(|()| random_lanes(rng, kind, lanes));
    let general = [(); 16].map(|()| number(&random_lanes(rng, kind, 1)[..8]));
    let memory = random_lanes(rng, kind, lanes)[..size * lanes].to_vec();
    let ones = u64::MAX >> (64 - 8 * size);
    let lane = |lane: usize| {
        let values = [0, 1, 2].map(|role| match *operands.get(role).unwrap_or(&Memory) {
            General(register) => general[register] & ones,
            HighByte(register) => general[register] >> 8 & ones,
            Dividend => (general[0] | general[2]) & ones,
            Vector(register) => number(&vectors[register][lane * size..][..size]),
            Count(register) => number(&vectors[register][..8]),
            Memory => number(&memory[lane * size..][..size]),
        });
        match kind {
            Int(_) => kind_of_integers(op, ones, values[0], values[1]),
            Float(4) => kind_of_floats(op, values.map(|bits| f32::from_bits(bits as u32).into())),
            Float(_) => kind_of_floats(op, values.map(f64::from_bits)),
        }
    };
    let kinds = (0..lanes).map(lane).collect();
    if operands.iter().any(|at| matches!(at, Memory)) {
        let (site, kind) = (2 * site as u32, AccessKind::Load);
        items.push(Item::Touch(Touch { site, kind, address: 64, old: memory, new: vec![] }));
    }
    items.push(Item::Retire(2 * site as u32, Registers { general, vectors }.into()));
    kinds
}

#[test]
fn counts_equal_the_definitions() {
    let rng = &mut Rng::with_seed(1);
    let (mut trivial, mut lanes, mut threads) = (BTreeMap::new(), BTreeMap::new(), vec![vec![]; 2]);
    for _ in 0..1500 {
        let (thread, first) = (rng.usize(..2), rng.usize(..CASES.len() + 10).saturating_sub(10));
        for site in (first..CASES.len()).take(rng.usize(1..30)) {
            let kinds = execute(rng, site, &mut threads[thread]);
            let key = (2 * site as i64, thread as i64);
            *lanes.entry(key).or_insert(0) += kinds.iter().flatten().count() as i64;
            if let Some(kinds) = kinds.into_iter().collect::<Option<Vec<_>>>() {
                // The kinds happen to sort by strength.
                *trivial.entry((key, kinds.into_iter().max().unwrap().into())).or_insert(0) += 1;
            }
        }
        threads[thread].extend(rng.bool().then_some(Item::Cut));
    }
    // An instruction that never runs keeps the cases apart, so that each is a root.
    let code = CASES.iter().flat_map(|case| [encode(case.0), encode(|a| a.ret())]).collect();
    let script = Script { code, ..Script::of(threads) };
    for jobs in [1, 3] {
        let (mut found, mut found_lanes) = (BTreeMap::<(_, String), _>::new(), BTreeMap::new());
        for row in script.analyze(jobs, &only(&["triviality"])).rows::<TrivialityRow>() {
            let key = (row.site.site_id.unwrap(), row.thread);
            *found_lanes.entry(key).or_insert(0) += row.trivial_lanes;
            *found.entry((key, row.kind.to_string())).or_insert(0) += row.trivial;
        }
        found.retain(|_, count| *count > 0);
        assert_eq!(found, trivial);
        assert_eq!(found_lanes, lanes);
    }
}

/// The rows for an instruction that runs once for each value, with it in every operand.
fn rows(assemble: Assemble, values: &[u64], abs_tolerance: f64) -> Vec<TrivialityRow> {
    let execution = |&value: &u64| {
        let vector: [u8; 32] = value.to_le_bytes().repeat(4).try_into().unwrap();
        let (kind, old) = (AccessKind::Load, value.to_le_bytes().into());
        let registers = Registers { general: [value; 16], vectors: [vector; 16] };
        [
            Item::Touch(Touch { site: 0, kind, address: 0, old, new: vec![] }),
            Item::Retire(0, registers.into()),
        ]
    };
    let items = values.iter().flat_map(execution).collect();
    let script = Script { code: vec![encode(assemble)], ..Script::of([items]) };
    script.analyze(1, &Options { abs_tolerance, ..only(&["triviality"]) }).rows()
}

#[test]
fn idioms_immediates_and_unknown_registers_are_no_findings() {
    let quiet: [Assemble; 15] = [
        |a| a.xor(eax, eax),
        |a| a.sub(rcx, rcx),
        |a| a.test(rax, rax),
        |a| a.test(al, 4),
        |a| a.vpxor(xmm0, xmm1, xmm1),
        |a| a.xorps(xmm0, xmm0),
        |a| a.add(rax, 0),
        |a| a.add(rax, 8),
        |a| a.and(dword_ptr(rax), 0),
        |a| a.or(eax, -1),
        |a| a.imul_3(rax, rcx, 1),
        |a| a.lock().add(qword_ptr(rax), rcx),
        |a| a.paddb(mm0, mm1),
        |a| a.vaddpd(zmm0, zmm1, zmm2),
        |a| a.evex().vaddpd(ymm0.k1(), ymm1, ymm2),
    ];
    for (index, assemble) in quiet.into_iter().enumerate() {
        assert_eq!(rows(assemble, &[0, 1, u64::MAX], 0.0), [], "{index}");
    }
}

#[test]
fn rows_name_the_condition_and_price_it() {
    let summary = |assemble, values: &[u64]| -> Vec<_> {
        let row = |r: TrivialityRow| {
            (r.condition.to_string(), r.executions, r.expected_benefit, r.branch_benefit)
        };
        rows(assemble, values, 0.0).into_iter().map(row).collect()
    };
    let expected = |condition: &str, saved, net| [(condition.to_string(), 3, saved, net)];
    let divide = summary(|a| a.div(r8b), &[1, 1, 7]);
    assert_eq!(divide, expected("divisor r8b == 1", 2 * 26, 2 * 26 - 3 * 2));
    let scale = summary(|a| a.imul_3(rax, qword_ptr(rbx), 10), &[0, 1, 7]);
    assert_eq!(scale, expected("factor in memory == 0", 3 + 4, 3 - 3 * 2));
    let multiply = summary(|a| a.mulsd(xmm1, qword_ptr(rbx)), &[0, 0, 7]);
    assert_eq!(multiply, expected("factor xmm1 == 0", 2 * 8, 2 * 8 - 3 * 2));
}

#[test]
fn the_tolerance_widens_zero_and_one() {
    let values = [0.0, 1e-9, -1e-9, 0.25, 1.0 + 1e-9].map(f64::to_bits);
    let trivial = |tolerance| -> Vec<_> {
        rows(|a| a.mulsd(xmm0, xmm1), &values, tolerance).iter().map(|row| row.trivial).collect()
    };
    assert_eq!((trivial(0.0), trivial(1e-6), trivial(0.25)), (vec![1], vec![3, 1], vec![3, 1]));
}
