//! Runs a case on the host and on the models, in every style, and says how they differ.

use iced_x86::{Instruction, Mnemonic, OpKind, RflagsBits};
use rewake_isa::{
    AccessKind, Duties, Machine, Probe, Routine, Step, Style, is_repeated, undefined_flags,
};

use crate::{
    accesses::{self, Expected},
    cases::Case,
    compiled,
    host::{Host, State},
    values::STATUS_AND_DIRECTION,
};

pub struct Bench {
    pub host: Host,
    machine: Machine,
    cases: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Interpreted(Style),
    Compiled(Duties),
}

/// The flags that may be wrong after an instruction, given those that may be before it.
pub fn still_undefined(before: u32, instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    let shifts = matches!(
        instruction.mnemonic(),
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd
    );
    let may_keep = shifts && instruction.op_kinds().last() == Some(OpKind::Register);
    let written = if may_keep { 0 } else { instruction.rflags_modified() };
    before & !written | undefined_flags(instruction)
}

fn rflags(flags: u32) -> u64 {
    let places = [
        (RflagsBits::CF, 0),
        (RflagsBits::PF, 2),
        (RflagsBits::ZF, 6),
        (RflagsBits::SF, 7),
        (RflagsBits::OF, 11),
    ];
    places.iter().map(|&(flag, place)| u64::from(flags & flag != 0) << place).sum()
}

impl Bench {
    pub fn new() -> Self {
        Self { host: Host::new(), machine: Machine::default(), cases: 0 }
    }

    /// Compares the host's run of the case's bytes with the models' run of its instructions.
    pub fn check(&mut self, case: &Case) -> Result<(), String> {
        let real = self.host.run(&case.bytes, &case.state);
        let expected = match &case.instructions[..] {
            [only] => accesses::expected(&self.host, only, &case.state, &real),
            _ => Vec::new(),
        };
        self.cases += 1;
        let bit = |index: usize| self.cases >> index & 1 != 0;
        let duties = Duties {
            mirror_bits: self.machine.mirror.bits(),
            log_accesses: bit(0),
            omit_wide: false,
            log_block: bit(1),
            log_transfer: bit(1),
            flags_at_next: bit(2),
            flags_at_target: bit(2),
        };
        let compiles = !is_repeated(&case.instructions[0]);
        let ways = [Style::Quick, Style::Watched, Style::Divisible].map(Way::Interpreted);
        for style in ways.into_iter().chain(compiles.then_some(Way::Compiled(duties))) {
            self.check_style(case, style, &real, &expected).map_err(|difference| {
                let codes: Vec<_> = case.instructions.iter().map(Instruction::code).collect();
                format!(
                    "{codes:?} {:02x?}, {style:?}, mxcsr {:x}: {difference}",
                    case.bytes, case.state.mxcsr
                )
            })?;
        }
        Ok(())
    }

    fn check_style(
        &mut self,
        case: &Case,
        style: Way,
        real: &State,
        expected: &[Expected],
    ) -> Result<(), String> {
        let (m, window, before) = (&mut self.machine, self.host.window(), &case.state);
        (*m.general(), *m.vectors(), m.mxcsr) = (before.general, before.vectors, before.mxcsr);
        *m.fs_base() = self.host.fs_base;
        m.set_rflags(before.rflags as u32);
        m.finish_instruction();
        let (logs, keeps_flags) = match style {
            Way::Interpreted(style) => (style == Style::Watched, true),
            Way::Compiled(duties) => (duties.log_accesses, duties.flags_at_next),
        };
        m.log = rewake_isa::Log { enabled: logs, ..Default::default() };
        let range =
            |address: u64, size| (address - window) as usize..(address - window) as usize + size;
        let mut start = before.memory;
        if style == Way::Interpreted(Style::Divisible) {
            // The first access to any byte finds it wrong, and must take it from its own miss.
            let mut seen = [false; crate::host::WINDOW];
            for access in expected {
                let range = range(access.address, access.size);
                if !seen[range.clone()].contains(&true) {
                    m.watch.push_miss(access.number, &before.memory[range.clone()]);
                    start[range.clone()].iter_mut().for_each(|byte| *byte ^= 0x5a);
                }
                seen[range].fill(true);
            }
        }
        m.mirror.write(window, &start);

        let step = |&instruction| Step { instruction, tag: 0, probe: Probe::default() };
        let steps: Vec<_> = case.instructions.iter().map(step).collect();
        let retired = match style {
            Way::Interpreted(style) => m.run(&Routine::new(&steps, style)),
            Way::Compiled(duties) => compiled::run(m, &steps, duties),
        };

        let mut model = State { general: *m.general(), vectors: *m.vectors(), ..real.clone() };
        m.mirror.read(window, &mut model.memory);
        let undefined = case.instructions[..retired].iter().fold(0, still_undefined);
        let followed = STATUS_AND_DIRECTION & !rflags(if keeps_flags { undefined } else { !0 });
        let end = self.host.code() + case.bytes.len() as u64;
        same("ip", m.ip, if real.jumped != 0 { self.host.target() } else { end })?;
        same("flags", u64::from(m.rflags()) & followed, real.rflags & followed)?;
        for i in 0..16 {
            same(format_args!("register {i}"), model.general[i], real.general[i])?;
            let words = |state: &State| {
                state.vectors[i]
                    .as_chunks()
                    .0
                    .iter()
                    .map(|w| u64::from_le_bytes(*w))
                    .collect::<Vec<_>>()
            };
            if model.vectors[i] != real.vectors[i] {
                same(
                    format_args!("ymm{i}, which was {:x?},", words(before)),
                    words(&model),
                    words(real),
                )?;
            }
        }
        same("memory", model.memory, real.memory)?;
        same(
            "misses left over, or of a wrong size",
            (m.watch.waiting(), m.watch.misfit()),
            (0, false),
        )?;
        if logs {
            let logged = m.log.accesses.iter().map(|a| (a.kind, a.address, usize::from(a.size)));
            let prescribed = expected.iter().map(|a| (a.kind, a.address, a.size));
            same("the list of accesses", logged.collect::<Vec<_>>(), prescribed.collect())?;
            let mut memory = before.memory;
            for access in &m.log.accesses {
                let size = usize::from(access.size);
                let bytes = |kept: u64| match size {
                    ..=8 => kept.to_le_bytes()[..size].to_vec(),
                    _ => m.log.wide[kept as usize..][..size].to_vec(),
                };
                let place = &mut memory[range(access.address, size)];
                same("an old value", &bytes(access.old)[..], &*place)?;
                if access.kind != AccessKind::Load {
                    place.copy_from_slice(&bytes(access.value));
                }
                same("a value", &bytes(access.value)[..], &*place)?;
            }
            same("memory by the log", memory, real.memory)?;
        }
        Ok(())
    }
}

fn same<T: PartialEq + std::fmt::Debug>(
    what: impl std::fmt::Display,
    model: T,
    real: T,
) -> Result<(), String> {
    if model == real { Ok(()) } else { Err(format!("{what} is {model:x?}, not {real:x?}")) }
}
