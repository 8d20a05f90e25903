//! What one instruction does to tags, as moves within a thread's *file* and to and from memory.
//!
//! The file has a tag for each byte of the registers, and two buffers for an operand in memory.

use std::ops::Range;

use iced_x86::{
    ConditionCode, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, MemorySize,
    Mnemonic, OpAccess, OpKind, Register,
};

use super::shuffles::{self, Pick, Steering};

/// The widest operand that is followed.
pub const WIDEST: usize = 64;
pub const VECTORS: usize = 16 * 8;
pub const LOADED: usize = VECTORS + 32 * WIDEST;
pub const STORED: usize = LOADED + WIDEST;
pub const FILE: usize = STORED + WIDEST;
pub const RAX: usize = 0;
const RCX: usize = 8;

/// One step of an instruction. `to` and `from` are places in the file.
pub enum Move {
    /// The instruction makes these bytes.
    Make {
        to: usize,
        size: usize,
    },
    Copy {
        to: usize,
        from: usize,
        size: usize,
    },
    /// Takes the next access.
    Load {
        to: usize,
    },
    Store {
        from: usize,
    },
    /// Takes up to so many accesses. The instruction makes what they store.
    Pass {
        most: usize,
    },
    /// Fills bytes one by one, all from the file as it was.
    Shuffle {
        to: usize,
        size: usize,
        pick: Pick,
        steering: Option<Steering>,
    },
    /// Swaps a register with memory.
    Exchange {
        with: usize,
    },
    /// A `cmov`. It moved if its result differs from what the register held.
    Select {
        result: Register,
        from: usize,
    },
    /// A string move or store, with all its elements.
    Repeat {
        stores_rax: bool,
    },
    /// A gather or masked move: one access for each lane whose mask is negative.
    Masked {
        register: usize,
        lane: usize,
        lanes: usize,
        mask: Register,
    },
    /// `xsave` and `xrstor`, which lazy binding puts around the arguments of a call.
    SaveVectors,
    RestoreVectors,
}

impl Move {
    /// The [`register_bits`] of what it may change.
    pub fn written(&self) -> u64 {
        match *self {
            Self::Make { to, size } | Self::Copy { to, size, .. } => register_bits(to..to + size),
            Self::Shuffle { to, size, .. } => register_bits(to..to + size),
            Self::Load { to } | Self::Exchange { with: to } | Self::Masked { register: to, .. } => {
                register_bits(to..to + 1)
            }
            Self::Select { result, .. } => place(result).map_or(0, |to| register_bits(to..to + 1)),
            Self::Repeat { .. } => register_bits(LOADED..STORED),
            Self::SaveVectors | Self::RestoreVectors => u64::MAX,
            Self::Store { .. } | Self::Pass { .. } => 0,
        }
    }
}

/// A bit for each register or buffer that has one of some places in the file.
pub fn register_bits(places: Range<usize>) -> u64 {
    let number = |at: usize| at.checked_sub(VECTORS).map_or(at / 8, |offset| 16 + offset / WIDEST);
    places.fold(0, |bits, at| bits | 1 << number(at))
}

/// The start of the register that has a place in the file.
pub fn register_start(at: usize) -> usize {
    at - at % if at < VECTORS { 8 } else { WIDEST }
}

/// Where a register starts in the file.
pub fn place(register: Register) -> Option<usize> {
    if register.is_gpr() {
        let is_high = (Register::AH..=Register::BH).contains(&register);
        Some(register.full_register().number() * 8 + usize::from(is_high))
    } else {
        register.is_vector_register().then(|| VECTORS + register.number() * WIDEST)
    }
}

/// Whether what an instruction makes is the same in every execution.
pub fn makes_constant(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let count = instruction.op_count();
    let register =
        |operand| Some(instruction.op_register(operand)).filter(|&r| r != Register::None);
    let repeats = count >= 2 && register(count - 1).is_some_and(|r| Some(r) == register(count - 2));
    match instruction.mnemonic() {
        Mov | Push | Vzeroupper | Vzeroall => true,
        Stosb | Stosw | Stosd | Stosq => !instruction.has_rep_prefix(),
        Xor | Sub | Pxor | Vpxor | Vpxord | Vpxorq | Xorps | Vxorps | Xorpd | Vxorpd | Pcmpeqb
        | Vpcmpeqb | Pcmpeqd | Vpcmpeqd => repeats,
        _ => shuffles::steering(instruction).is_none() && shuffles::pick(instruction).is_some(),
    }
}

/// Whether it is a `cmov`.
pub fn selects(instruction: &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None
        && instruction.flow_control() == FlowControl::Next
        && instruction.op_count() == 2
        && instruction.op0_register().is_gpr()
}

/// For a gather or masked move: the register that it moves, the size of a lane, and the mask.
pub fn masked(instruction: &Instruction) -> Option<(Register, usize, Register)> {
    use Mnemonic::*;
    let data = if instruction.op0_kind() == OpKind::Memory { 2 } else { 0 };
    let (lane, mask) = match instruction.mnemonic() {
        _ if instruction.encoding() != EncodingKind::VEX => return None,
        Vmaskmovps | Vpmaskmovd => (4, 1),
        Vmaskmovpd | Vpmaskmovq => (8, 1),
        Vgatherdps | Vpgatherdd | Vgatherqps | Vpgatherqd => (4, 2),
        Vgatherdpd | Vpgatherdq | Vgatherqpd | Vpgatherqq => (8, 2),
        _ => return None,
    };
    Some((instruction.op_register(data), lane, instruction.op_register(mask)))
}

/// An instruction's moves. It makes a `literal` that it loads.
pub fn moves(
    instruction: &Instruction,
    literal: bool,
    factory: &mut InstructionInfoFactory,
) -> Vec<Move> {
    let mut moves = Vec::new();
    let size = instruction.memory_size().size();
    let load = |moves: &mut Vec<Move>| match literal {
        true => moves.extend([Move::Pass { most: 1 }, Move::Make { to: LOADED, size }]),
        false => moves.push(Move::Load { to: LOADED }),
    };
    if !is_followed(instruction) {
        return made(instruction, factory);
    } else if let Some(special) = special(instruction) {
        return special;
    } else if let Some((register, lane, mask)) = masked(instruction) {
        let to = place(register).unwrap_or(STORED);
        let size = register.size();
        if instruction.op0_kind() == OpKind::Register && !instruction.is_vsib() {
            moves.push(Move::Make { to, size });
        }
        let indices = instruction.memory_index().size() / 8;
        let lanes = if instruction.is_vsib64() { indices } else { size / lane };
        moves.push(Move::Masked { register: to, lane, lanes, mask });
    } else if selects(instruction) {
        let from = place(instruction.op1_register()).unwrap_or_else(|| {
            load(&mut moves);
            LOADED
        });
        moves.push(Move::Select { result: instruction.op0_register(), from });
    } else if let Some(pick) = shuffles::pick(instruction).or_else(|| scalar(instruction)) {
        let result = instruction.op0_register();
        let (to, size) = place(result).map_or((STORED, size), |to| (to, result.size()));
        if (1..instruction.op_count()).any(|operand| instruction.op_kind(operand) == OpKind::Memory)
        {
            load(&mut moves);
        }
        match shuffles::steering(instruction) {
            None => in_runs(to, size, pick, &mut moves),
            steering => moves.push(Move::Shuffle { to, size, pick, steering }),
        }
        if to == STORED {
            moves.push(Move::Store { from: STORED });
        }
        skip_buffers(instruction.memory_size().size(), &mut moves);
    } else {
        return made(instruction, factory);
    }
    moves.extend(cleared(instruction));
    moves
}

/// Of AVX-512, only what copies and fills memory is.
fn is_followed(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_plain = matches!(
        instruction.mnemonic(),
        Vmovups | Vmovaps | Vmovupd | Vmovapd | Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64
    ) || matches!(
        instruction.mnemonic(),
        Vmovdqa32 | Vmovdqa64 | Vmovntdq | Vmovd | Vmovq | Vmovss | Vmovsd | Vpbroadcastb
    );
    instruction.encoding() != EncodingKind::EVEX
        || is_plain && instruction.op_mask() == Register::None
}

/// Instructions whose operands are implied, or that have two results.
fn special(instruction: &Instruction) -> Option<Vec<Move>> {
    use Mnemonic::*;
    let first = instruction.op0_register();
    let second = instruction.op1_register();
    let through = || vec![Move::Load { to: LOADED }, Move::Store { from: LOADED }];
    let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    let repeat = |stores_rax| vec![Move::Make { to: RCX, size: 8 }, Move::Repeat { stores_rax }];
    let widen = |size| vec![Move::Make { to: RAX + size, size: 8 - size }];
    Some(match instruction.mnemonic() {
        Movsb | Movsw | Movsd | Movsq if instruction.is_string_instruction() => match repeats {
            true => repeat(false),
            false => through(),
        },
        Stosb | Stosw | Stosd | Stosq if repeats => repeat(true),
        Stosb | Stosw | Stosd | Stosq => vec![Move::Store { from: RAX }],
        Lodsb | Lodsw | Lodsd | Lodsq if !repeats => {
            [Move::Load { to: RAX }].into_iter().chain(extension(first)).collect()
        }
        Push | Pop if instruction.op0_kind() == OpKind::Memory => through(),
        Push => vec![Move::Store { from: place(first)? }],
        Pop => vec![Move::Load { to: place(first)? }],
        Leave => vec![Move::Load { to: place(Register::RBP)? }],
        Cwde => widen(2),
        Cdqe => widen(4),
        Xchg => {
            let b = place(second)?;
            let size = second.size();
            let copy = |(to, from)| Move::Copy { to, from, size };
            let swap = match place(first) {
                Some(a) => [(STORED, a), (a, b), (b, STORED)].map(copy).into(),
                None => vec![Move::Exchange { with: b }],
            };
            swap.into_iter().chain(extension(first)).chain(extension(second)).collect()
        }
        Vzeroupper => {
            (0..16).map(|n| Move::Make { to: VECTORS + n * WIDEST + 16, size: 16 }).collect()
        }
        Xsave | Xsave64 | Xsavec | Xsavec64 | Fxsave | Fxsave64 => {
            vec![Move::SaveVectors, Move::Pass { most: usize::MAX }]
        }
        Xrstor | Xrstor64 | Fxrstor | Fxrstor64 => {
            vec![Move::RestoreVectors, Move::Pass { most: usize::MAX }]
        }
        _ => return None,
    })
}

/// Scalar floating-point arithmetic makes the lowest lane, and carries the others.
fn scalar(instruction: &Instruction) -> Option<Pick> {
    let result = instruction.op0_register();
    let lane = match instruction.memory_size() {
        MemorySize::Float32 => 4,
        MemorySize::Float64 => 8,
        _ => return None,
    };
    if !result.is_xmm() || instruction.rflags_modified() != 0 {
        return None;
    }
    let is_fused = format!("{:?}", instruction.mnemonic()).starts_with("Vf");
    let keeps = is_fused || instruction.encoding() == EncodingKind::Legacy;
    let rest = place(if keeps { result } else { instruction.op1_register() })?;
    Some(Box::new(move |byte, _| (byte >= lane).then_some(rest + byte)))
}

/// Turns a fixed choice of bytes into a few copies, if that is the same.
fn in_runs(start: usize, size: usize, pick: Pick, moves: &mut Vec<Move>) {
    let mut runs = Vec::new();
    let mut overwritten = false;
    for to in start..start + size {
        let source = pick(to - start, &[0; _]);
        overwritten |= source.is_some_and(|from| (start..to).contains(&from));
        match (source, runs.last_mut()) {
            (Some(from), _) if from == to => {}
            (None, Some(Move::Make { to: first, size })) if *first + *size == to => *size += 1,
            (Some(next), Some(Move::Copy { to: first, from, size }))
                if (*first + *size, *from + *size) == (to, next) =>
            {
                *size += 1;
            }
            (None, _) => runs.push(Move::Make { to, size: 1 }),
            (Some(from), _) => runs.push(Move::Copy { to, from, size: 1 }),
        }
    }
    if overwritten || runs.len() > 8 {
        runs = vec![Move::Shuffle { to: start, size, pick, steering: None }];
    }
    moves.append(&mut runs);
}

/// Lets a plain load or store of `bytes` go straight to or from its register.
fn skip_buffers(bytes: usize, moves: &mut Vec<Move>) {
    let is_loaded = |step: &Move| matches!(step, Move::Copy { from: LOADED..STORED, .. });
    match moves[..] {
        [Move::Load { .. }, Move::Copy { to, from: LOADED, size }, ref rest @ ..]
            if size == bytes && !rest.iter().any(is_loaded) =>
        {
            moves.splice(..2, [Move::Load { to }]);
        }
        [Move::Copy { from, size, .. }, Move::Store { .. }] if size == bytes => {
            *moves = vec![Move::Store { from }];
        }
        [Move::Load { .. }, Move::Make { .. }] => moves[0] = Move::Pass { most: 1 },
        _ => {}
    }
}

/// A write to 32 bits of a general register clears the rest.
fn extension(register: Register) -> Option<Move> {
    place(register).filter(|_| register.is_gpr32()).map(|to| Move::Make { to: to + 4, size: 4 })
}

/// The part of its result's register that an instruction clears.
fn cleared(instruction: &Instruction) -> Option<Move> {
    let result = instruction.op0_register();
    if result.is_xmm() && instruction.encoding() != EncodingKind::Legacy {
        return Some(Move::Make { to: place(result)? + 16, size: 16 });
    }
    extension(result)
}

/// The moves of an instruction that makes all that it writes.
fn made(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Vec<Move> {
    use OpAccess::*;
    let info = factory.info(instruction);
    let written = info.used_registers().iter().filter_map(|used| {
        let register = used.register();
        let writes = !matches!(used.access(), Read | CondRead);
        // iced names the whole zmm register for any VEX write.
        let is_wider = register.is_zmm() && !instruction.op0_register().is_zmm();
        let size = if is_wider { 32 } else { register.size() };
        let to = place(register).filter(|_| writes && register != Register::RSP)?;
        Some(Move::Make { to, size })
    });
    let is_open_ended =
        instruction.is_string_instruction() || instruction.op_mask() != Register::None;
    let most = if is_open_ended { usize::MAX } else { info.used_memory().len() };
    written.chain((most > 0).then_some(Move::Pass { most })).collect()
}
