//! Which instructions change the call stack.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rewake_formats::trace::{Module, SiteId, SymbolKind, Trace};

use super::{CallKind, Program};

/// The sections of stubs that only pass a call on.
const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// How far before its jump `longjmp` or an unwinder loads the stack and frame pointers.
const RESTORE_DISTANCE: usize = 32;

const SETS_STACK: u8 = 1;
const SETS_FRAME: u8 = 2;

/// What an instruction does to the call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Nothing.
    None,
    /// The same each time.
    Always(CallKind),
    /// It is a tail call whenever it goes to the start of a function.
    Jump,
}

/// The transfer of every site.
pub struct Transfers {
    transfers: Vec<Transfer>,
    entries: Vec<bool>,
    stubs: Vec<bool>,
}

impl Transfers {
    /// Classifies a trace's sites.
    pub fn new(trace: &Trace, program: &Program) -> Self {
        let modules: Vec<_> = trace.modules().iter().map(Starts::new).collect();
        let restored = restored_pointers(program);
        let unknown = Starts::default();
        let classify = |(id, instruction): (SiteId, &Instruction)| {
            let site = &trace.code().sites()[id.index()];
            let starts = site.module.map_or(&unknown, |module| &modules[module.index()]);
            let is_entry = starts.all.binary_search(&site.address).is_ok();
            (
                starts.transfer(instruction, restored[id.index()]),
                is_entry,
                starts.in_stub(site.address),
            )
        };
        let (transfers, entries, stubs) = program.instructions().map(classify).collect();
        Self { transfers, entries, stubs }
    }

    /// What a site does.
    #[inline]
    pub fn of(&self, site: SiteId) -> Transfer {
        self.transfers[site.index()]
    }

    /// Whether a function starts at a site.
    pub fn is_entry(&self, site: SiteId) -> bool {
        self.entries[site.index()]
    }

    /// Whether a site only passes a call on to a library.
    pub fn is_stub(&self, site: SiteId) -> bool {
        self.stubs[site.index()]
    }
}

/// Where a module's functions start, ascending.
#[derive(Default)]
struct Starts {
    all: Vec<u64>,
    /// Those with a symbol. Any other may be the cold part of a function.
    named: Vec<u64>,
    /// The start and size of each section of stubs.
    stubs: Vec<(u64, u64)>,
}

impl Starts {
    fn new(module: &Module) -> Self {
        let addresses = |cold: bool| {
            let mut addresses: Vec<_> = (module.symbols.iter())
                .filter(|symbol| !matches!(symbol.kind, SymbolKind::Data | SymbolKind::ThreadLocal))
                .filter(|symbol| symbol.name.contains(".cold") == cold)
                .map(|symbol| symbol.address)
                .collect();
            addresses.sort_unstable();
            addresses
        };
        let named = addresses(false);
        let cold = addresses(true);
        let bounds = module.functions.iter().map(|function| function.0);
        let mut all: Vec<_> = bounds.filter(|start| cold.binary_search(start).is_err()).collect();
        all.extend(&named);
        all.sort_unstable();
        let stubs = module.sections.iter().filter(|(name, ..)| STUB_SECTIONS.contains(&&**name));
        let stubs = stubs.map(|&(_, start, size)| (start, size));
        Self { all, named, stubs: stubs.take(STUB_SECTIONS.len()).collect() }
    }

    fn in_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|&(start, size)| address.wrapping_sub(start) < size)
    }

    fn transfer(&self, instruction: &Instruction, restored: u8) -> Transfer {
        let address = instruction.ip();
        let target = instruction.near_branch_target();
        let leaves_for = |starts: &[u64]| {
            let own = self.all[..self.all.partition_point(|&start| start <= address)].last();
            self.in_stub(target) || own != Some(&target) && starts.binary_search(&target).is_ok()
        };
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::Call, _) => Transfer::Always(CallKind::Call),
            (Mnemonic::Ret, _) => Transfer::Always(CallKind::Return),
            _ if self.in_stub(address) => Transfer::None,
            (_, FlowControl::IndirectBranch) if restored == SETS_STACK | SETS_FRAME => {
                Transfer::Always(CallKind::LongJump)
            }
            // The loader's lazy resolver restores only the stack pointer, and is no caller.
            (_, FlowControl::IndirectBranch) if restored & SETS_STACK == 0 => Transfer::Jump,
            (_, FlowControl::UnconditionalBranch) if leaves_for(&self.all) => {
                Transfer::Always(CallKind::TailCall)
            }
            (_, FlowControl::ConditionalBranch) if leaves_for(&self.named) => Transfer::Jump,
            _ => Transfer::None,
        }
    }
}

/// By site: which of the two pointers the straight code before it has loaded.
fn restored_pointers(program: &Program) -> Vec<u8> {
    let mut restored = vec![0; program.site_count()];
    for (site, instruction) in program.instructions() {
        let operands = (instruction.op0_register(), instruction.op1_register());
        let pointer = match (instruction.mnemonic(), operands) {
            // An ordinary prologue or epilogue.
            (_, (Register::RSP, Register::RBP) | (Register::RBP, Register::RSP)) => continue,
            (Mnemonic::Mov, (Register::RSP, _)) => SETS_STACK,
            (Mnemonic::Mov, (Register::RBP, _)) => SETS_FRAME,
            _ => continue,
        };
        let later = std::iter::successors(Some(site), |&site| program.next(site));
        later.take(RESTORE_DISTANCE).for_each(|site| restored[site.index()] |= pointer);
    }
    restored
}
