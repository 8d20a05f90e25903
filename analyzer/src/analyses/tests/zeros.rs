//! Redundant zeros against a count of each element's bytes.

use std::collections::BTreeMap;

use fastrand::Rng;
use iced_x86::code_asm::*;
use rewake_formats::{tables::RedundancyRow, trace::AccessKind};

use super::script::{Item, Script, Touch, only, stamp};

#[derive(Clone, Copy)]
enum Element {
    Integer(usize),
    Real(usize),
    /// Of no known type.
    Word,
}

type Emit = fn(&mut CodeAssembler) -> Result<(), IcedError>;

/// A load, with what follows it, its size and its elements.
const LOADS: [(Emit, usize, Element); 14] = [
    (|a| a.movzx(eax, byte_ptr(rbx)), 1, Element::Integer(1)),
    (|a| a.mov(ax, ptr(rbx)), 2, Element::Integer(2)),
    (|a| a.add(ptr(rbx), eax), 4, Element::Integer(4)),
    (|a| a.mov(rax, ptr(rbx)), 8, Element::Integer(8)),
    (|a| a.addss(xmm0, ptr(rbx)), 4, Element::Real(4)),
    (|a| a.movsd_2(xmm0, ptr(rbx)), 8, Element::Real(8)),
    (|a| a.vpaddw(ymm0, ymm0, ptr(rbx)), 32, Element::Integer(2)),
    (|a| a.vmulps(ymm0, ymm0, ptr(rbx)), 32, Element::Real(4)),
    (|a| a.pmovzxbd(xmm0, ptr(rbx)), 4, Element::Integer(1)),
    (|a| a.movups(xmm1, ptr(rbx)).and(a.mulpd(xmm1, xmm2)), 16, Element::Real(8)),
    (|a| a.movdqu(xmm1, ptr(rbx)).and(a.paddd(xmm2, xmm1)), 16, Element::Integer(4)),
    (|a| a.movups(xmm1, ptr(rbx)).and(a.movups(ptr(rax), xmm1)), 16, Element::Word),
    (|a| a.vmovups(ymm1, ptr(rbx)).and(a.vaddps(ymm1, ymm2, ymm3)), 32, Element::Word),
    (|a| a.vmovups(zmm1, ptr(rbx)).and(a.vpaddq(zmm1, zmm2, zmm1)), 64, Element::Integer(8)),
];

fn zeros(bytes: &[u8], element: Element) -> usize {
    let (Element::Integer(size) | Element::Real(size)) = element else {
        return 8 * bytes.chunks(8).filter(|word| *word == [0; 8]).count();
    };
    let of = |bytes: &[u8]| match (element, bytes.try_into(), bytes.try_into()) {
        (Element::Real(_), Ok(float), _) => size * usize::from(f32::from_le_bytes(float) == 0.0),
        (Element::Real(_), _, Ok(double)) => size * usize::from(f64::from_le_bytes(double) == 0.0),
        _ => bytes.iter().rev().take_while(|&&byte| byte == 0).count(),
    };
    bytes.chunks(size).map(of).sum()
}

#[test]
fn zeros_and_their_maps_equal_a_count_of_bytes() {
    let (mut code, mut sites) = (Vec::new(), Vec::new());
    for (emit, ..) in LOADS {
        let mut assembler = CodeAssembler::new(64).unwrap();
        emit(&mut assembler).and(assembler.ret()).unwrap();
        sites.push(code.len() as u32);
        for instruction in assembler.instructions() {
            let mut encoder = iced_x86::Encoder::new(64);
            encoder.encode(instruction, 0).unwrap();
            code.push(encoder.take_buffer());
        }
    }
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let used: Vec<u64> = LOADS.iter().map(|_| rng.u64(..) | rng.u64(..)).collect();
        let (mut threads, mut expected) = (vec![Vec::new(); 3], BTreeMap::new());
        for time in 0..3000 {
            let load = rng.usize(..LOADS.len());
            let (site, (_, size, element)) = (sites[load], LOADS[load]);
            let byte =
                |at| *rng.choice(&[0, 0, 0, 0, 0, 1, 0x80]).unwrap() * (used[load] >> at & 1);
            let old: Vec<u8> = (0..size).map(byte).map(|byte| byte as u8).collect();
            let kind =
                *rng.choice(&[AccessKind::Load, AccessKind::Modify, AccessKind::Store]).unwrap();
            if kind.reads() {
                let sum = expected.entry(i64::from(site)).or_insert((0, 0, vec![b'0'; size]));
                let found = zeros(&old, element) as i64;
                (sum.0, sum.1) = (sum.0 + found.min(1), sum.1 + found);
                sum.2
                    .iter_mut()
                    .zip(&old)
                    .filter(|pair| *pair.1 != 0)
                    .for_each(|pair| *pair.0 = b'X');
            }
            let touch = Touch { site, kind, address: rng.u64(..9000), old, new: vec![9; size] };
            threads[rng.usize(..3)].extend([Item::Touch(touch), stamp(time)]);
        }
        expected.retain(|_, sum| sum.0 > 0);
        assert_eq!(expected.len(), LOADS.len());
        let script = Script { code: code.clone(), ..Script::of(threads) };
        for jobs in [1, 3] {
            let rows = script.analyze(jobs, &only(&["redundant_zero"])).rows::<RedundancyRow>();
            let found = rows.into_iter().map(|row| {
                (
                    row.site.site_id.unwrap(),
                    (row.count, row.bytes, row.zero_map.unwrap().as_str().into()),
                )
            });
            assert!(found.eq(expected.clone()), "seed {seed}, -j {jobs}");
        }
    }
}
