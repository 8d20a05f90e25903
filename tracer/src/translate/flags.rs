//! Which status flags matter where.
//!
//! A check clobbers the flags, so they are saved where they are *live*. Replay cannot compute flags
//! that a model leaves undefined, so those are logged where they may be *read*.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits as Bit};

use super::plan::{CodeSource, Region};
use crate::address_map::AddressMap;

pub const ALL: u32 = Bit::CF | Bit::PF | Bit::AF | Bit::ZF | Bit::SF | Bit::OF;

/// How many instructions one look ahead may decode.
const HORIZON: u32 = 96;

/// What an instruction does to the status flags.
#[derive(Clone, Copy)]
pub struct FlagEffect {
    pub read: u32,
    /// Those that it may change.
    pub changed: u32,
    /// Those whose old value certainly does not survive it.
    pub replaced: u32,
}

impl FlagEffect {
    pub fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let changed = instruction.rflags_modified() & ALL;
        let may_do_nothing = match instruction.mnemonic() {
            Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd => {
                let count = instruction.op_count() - 1;
                instruction.op_kind(count) == OpKind::Register
                    && instruction.op_register(count) == Register::CL
            }
            _ => instruction.is_string_instruction() && is_repeated(instruction),
        };
        // Some CPUs keep a flag that the manual calls undefined, and the program must see that.
        let kept = instruction.rflags_undefined() & !Bit::AF;
        let replaced = if may_do_nothing { 0 } else { changed & !kept };
        Self { read: instruction.rflags_read() & ALL, changed, replaced }
    }

    /// The flags that matter before the instruction, given those that do after it.
    pub fn before(self, after: u32) -> u32 {
        self.read | after & !self.replaced
    }
}

pub fn is_repeated(instruction: &Instruction) -> bool {
    instruction.has_rep_prefix() || instruction.has_repne_prefix()
}

/// What the code from some address on needs of the flags that it starts with.
#[derive(Clone, Copy, Default)]
pub struct FlagNeeds {
    /// Their real values must be kept.
    pub live: u32,
    /// Replay must know them, unless an indirect branch comes first.
    pub read: u32,
}

impl FlagNeeds {
    pub const UNKNOWN: Self = Self { live: ALL, read: ALL };
}

/// Finds [`FlagNeeds`] by following direct branches within code that cannot change unnoticed.
#[derive(Clone, Default)]
pub struct Lookahead {
    known: AddressMap<FlagNeeds>,
    /// Where a look has yet to go, and the flags that survive until there.
    paths: Vec<(u64, u32)>,
}

impl Lookahead {
    /// Forgets what it knows, because code has changed.
    pub fn clear(&mut self) {
        self.known = AddressMap::default();
    }

    /// What the code at `address` needs, as far as a block in `region` may rely on it.
    pub fn needs(
        &mut self,
        code: &mut impl CodeSource,
        region: &Region,
        address: u64,
    ) -> FlagNeeds {
        match region.trusted {
            _ if !region.range.contains(&address) => FlagNeeds::UNKNOWN,
            // Such a block logs the flags itself before it reads any that it did not set.
            false => FlagNeeds { live: ALL, read: 0 },
            true => *self
                .known
                .get_or_insert_with(address, || explore(code, region, address, &mut self.paths)),
        }
    }
}

fn explore(
    code: &mut impl CodeSource,
    region: &Region,
    start: u64,
    paths: &mut Vec<(u64, u32)>,
) -> FlagNeeds {
    let mut needs = FlagNeeds::default();
    paths.push((start, ALL));
    let mut horizon = HORIZON;
    while let Some((address, surviving)) = paths.pop() {
        let known = horizon > 0 && region.range.contains(&address);
        let Some((instruction, _)) = known.then(|| code.decode(address)).flatten() else {
            needs.live |= surviving;
            needs.read |= surviving;
            continue;
        };
        horizon -= 1;
        let effect = FlagEffect::of(&instruction);
        needs.live |= effect.read & surviving;
        needs.read |= effect.read & surviving;
        let surviving = surviving & !effect.replaced;
        if surviving == 0 {
            continue;
        }
        let direct = instruction.op0_kind() == OpKind::NearBranch64;
        match instruction.flow_control() {
            FlowControl::Next => paths.push((instruction.next_ip(), surviving)),
            FlowControl::ConditionalBranch if direct => {
                paths.push((instruction.near_branch_target(), surviving));
                paths.push((instruction.next_ip(), surviving));
            }
            FlowControl::UnconditionalBranch | FlowControl::Call if direct => {
                paths.push((instruction.near_branch_target(), surviving));
            }
            _ => needs.live |= surviving,
        }
    }
    needs
}
