//! Checks every form of every modelled instruction against the host CPU.
//!
//! The forms come from the decoder's own list, so a new row of the table is tested as it is added.
//! `REWAKE_CASES` sets how many cases each form gets.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod accesses;
mod cases;
mod compare;
mod compiled;
mod host;
mod values;

use capstone::{Capstone, arch::x86::ArchMode, prelude::*};
use cases::Case;
use compare::Bench;
use fastrand::Rng;
use host::Host;
use iced_x86::{Code, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind, RflagsBits};

/// Enough tries to hit the rarest encoding of a form.
const TRIES: usize = 3000;

fn cases_per_form() -> usize {
    std::env::var("REWAKE_CASES").map_or(200, |count| count.parse().expect("a number of cases"))
}

/// Every form that has a modelled encoding.
fn forms(rng: &mut Rng, host: &Host) -> Vec<Code> {
    let has_model = |&code: &Code| {
        matches!(code.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
            && code.op_code().is_instruction()
            && code.op_code().mode64()
            && (0..TRIES / 4).any(|_| cases::encoding(rng, host, code, host.code()).is_some())
    };
    let (forms, unsupported): (Vec<_>, Vec<_>) =
        Code::values().filter(has_model).partition(|&code| host::supports(code));
    if !unsupported.is_empty() {
        eprintln!("not tested, because this CPU lacks them: {unsupported:?}");
    }
    forms
}

fn single(rng: &mut Rng, host: &Host, code: Code) -> Case {
    let case = (0..10 * TRIES).find_map(|_| cases::single(rng, host, code));
    case.unwrap_or_else(|| panic!("no case could be made for {code:?}"))
}

#[test]
fn every_form_agrees_with_the_host() {
    let (mut rng, mut bench) = (Rng::with_seed(1), Bench::new());
    let forms = forms(&mut rng, &bench.host);
    assert!(forms.len() > 1400, "only {} forms have a model", forms.len());
    let first_failure = |&code: &Code| {
        (0..cases_per_form()).find_map(|_| {
            let case = single(&mut rng, &bench.host, code);
            bench.check(&case).err()
        })
    };
    let failures: Vec<_> = forms.iter().filter_map(first_failure).collect();
    assert!(failures.is_empty(), "{} forms differ:\n{}", failures.len(), failures.join("\n"));
    println!("{} forms agree", forms.len());
}

/// Dead flags, fused comparisons and early exits appear only among several instructions.
#[test]
fn sequences_agree_with_the_host() {
    let (mut rng, mut bench) = (Rng::with_seed(2), Bench::new());
    let uses_flags = |code: &Code| {
        let mut instruction = Instruction::default();
        instruction.set_code(*code);
        let flags = instruction.rflags_read() | instruction.rflags_modified();
        let is_safe = !matches!(code.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
        flags & !RflagsBits::DF != 0 && is_safe && !code.is_string_instruction()
    };
    let forms: Vec<_> = forms(&mut rng, &bench.host).into_iter().filter(uses_flags).collect();
    let only = |keep: fn(&Code) -> bool| forms.iter().copied().filter(keep).collect::<Vec<_>>();
    let comparisons = only(|code| matches!(code.mnemonic(), Mnemonic::Cmp | Mnemonic::Test));
    let jumps = only(|code| code.flow_control() == FlowControl::ConditionalBranch);
    for _ in 0..200 * cases_per_form() {
        let mut case = Case { bytes: vec![], instructions: vec![], state: values::state(&mut rng) };
        let mut undefined = 0;
        while case.instructions.len() < 5 {
            let pool = [&forms, &forms, &comparisons, &jumps][rng.usize(0..4)];
            let ip = bench.host.code() + case.bytes.len() as u64;
            let code = pool[rng.usize(0..pool.len())];
            let Some((bytes, instruction)) = cases::encoding(&mut rng, &bench.host, code, ip)
            else {
                continue;
            };
            if instruction.rflags_read() & undefined == 0
                && instruction.op_kinds().all(|kind| kind != OpKind::Memory)
            {
                undefined = compare::still_undefined(undefined, &instruction);
                case.bytes.extend(bytes);
                case.instructions.push(instruction);
            }
        }
        bench.check(&case).unwrap();
    }
}

#[test]
fn a_wrong_model_is_caught() {
    use Code::*;
    let (mut rng, mut bench) = (Rng::with_seed(3), Bench::new());
    for (real, wrong, symptom) in [
        (Add_rm64_r64, Adc_rm64_r64, ""),
        (Cmp_rm32_r32, Test_rm32_r32, "flags"),
        (Paddsw_xmm_xmmm128, Paddw_xmm_xmmm128, "ymm"),
        (Cvtsd2si_r64_xmmm64, Cvttsd2si_r64_xmmm64, "register"),
        (Movnti_m32_r32, Add_rm32_r32, ""),
        (Movups_xmm_xmmm128, VEX_Vmovups_xmm_xmmm128, "ymm"),
        (Jl_rel8_64, Jle_rel8_64, "ip"),
    ] {
        let failure = (0..200).find_map(|_| {
            let mut case = single(&mut rng, &bench.host, real);
            assert_eq!(bench.check(&case), Ok(()));
            case.instructions[0].set_code(wrong);
            bench.check(&case).err()
        });
        assert!(
            failure.is_some_and(|text| text.contains(symptom)),
            "{wrong:?} passed for {real:?}"
        );
    }
}

#[test]
fn a_second_decoder_agrees_on_lengths() {
    let (mut rng, host) = (Rng::with_seed(4), Host::new());
    let capstone = Capstone::new().x86().mode(ArchMode::Mode64).build().unwrap();
    let forms = forms(&mut rng, &host);
    let mut known = 0;
    for &code in &forms {
        let bytes = single(&mut rng, &host, code).bytes;
        let padded = [&bytes[..], &[0; 8]].concat();
        if let Some(decoded) = capstone.disasm_count(&padded, 0, 1).unwrap().first() {
            assert_eq!(decoded.len(), bytes.len(), "{code:?} {bytes:02x?}");
            known += 1;
        }
    }
    // It rejects a few redundant prefixes that CPUs accept.
    assert!(known * 100 > forms.len() * 95, "capstone knows {known} of {} forms", forms.len());
}
