//! What a trace says beside the threads' streams. Field and variant order is the wire format.

use serde::{Deserialize, Serialize};

use super::{CodeKey, Traits};

macro_rules! id {
    ($(#[$doc:meta] $name:ident),*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            /// The id as an index: ids count up from 0 in the order of their frames.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

id! {
    /// A thread, local to the trace. `exec` starts a new one.
    ThreadId,
    /// A process, local to the trace. It lasts through `exec`.
    ProcessId,
    /// An address space, local to the trace.
    SpaceId,
    /// An executable or library, local to the trace.
    ModuleId
}

/// The first frame of a trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// Which instructions replay must know.
    pub model_revision: u32,
    /// The program that wrote the trace, and its version.
    pub writer: String,
    /// The recorded command line.
    pub command: Vec<Vec<u8>>,
    /// The directory that the command ran in.
    pub directory: Vec<u8>,
    /// The machine that ran it.
    pub cpu: Cpu,
    /// The clock when recording began.
    pub clock: ClockTie,
}

/// The recording machine's processor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    /// The brand string.
    pub name: String,
    /// How many logical CPUs the program could use.
    pub count: u32,
    /// Whether `cpuid` showed the program all features, not only x86-64-v3.
    pub native_features: bool,
    /// Data and unified caches, nearest first.
    pub caches: Vec<CpuCache>,
}

/// One cache of the recording machine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuCache {
    /// 1 for the nearest.
    pub level: u32,
    /// Capacity in bytes.
    pub size: u64,
    /// Associativity.
    pub ways: u32,
    /// Line size in bytes.
    pub line: u32,
    /// How many logical CPUs share it.
    pub shared_by: u32,
}

/// One reading of both the trace's clock and the wall clock. Two of them give the clock's rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClockTie {
    /// The clock that time stamps use.
    pub time: u64,
    /// Nanoseconds since 1970.
    pub unix_nanos: u64,
}

/// A new address space.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpaceStart {
    /// The space that `fork` copied. Its code so far is this space's code too.
    pub copy_of: Option<SpaceId>,
}

/// A new thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadStart {
    /// Its process: a known one, or the next id.
    pub process: ProcessId,
    /// Its address space.
    pub space: SpaceId,
    /// The kernel's process id.
    pub pid: u32,
    /// The kernel's thread id.
    pub tid: u32,
    /// Who started it; nobody for the first thread.
    pub parent: Option<Parent>,
    /// How its memory relates to its parent's.
    pub memory: Inheritance,
    /// The lowest address of its stack.
    pub stack_low: u64,
    /// The address above its stack.
    pub stack_high: u64,
    /// Its `fs` base at the start. Key frames and captures follow later changes.
    pub fs_base: u64,
}

/// The system call that started a thread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    /// The calling thread.
    pub thread: ThreadId,
    /// The position of its `syscall` instruction.
    pub position: u64,
}

/// Where a new thread's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Inheritance {
    /// The parent's own: a thread, or `vfork`.
    Shared,
    /// A copy of the parent's: `fork`.
    Copied,
    /// Fresh: `exec`.
    New,
}

/// An executable or library. Addresses in it are the ones that its ELF file uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// Where it was on the recording machine, or a name such as `[vdso]`.
    pub path: Vec<u8>,
    /// The GNU build id; empty if it has none.
    pub build_id: Vec<u8>,
    /// Its symbols, with names as the linker spells them.
    pub symbols: Vec<Symbol>,
    /// Start and size of each function in `.eh_frame`.
    pub functions: Vec<(u64, u64)>,
    /// Name, start and size of each section that is loaded.
    pub sections: Vec<(String, u64, u64)>,
}

/// The path of the module that stands for code in no file.
pub const GENERATED: &[u8] = b"[generated]";

/// An entry of [`Module::sections`] that has no size, and whose start is the alignment of the module's
/// thread-local block.
pub const TLS_ALIGNMENT: &str = "[tls alignment]";

/// A name for part of a module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    /// What it names.
    pub kind: SymbolKind,
    /// Its address in the module, or its offset in the module's thread-local block.
    pub address: u64,
    /// Its size in bytes; 0 if unknown.
    pub size: u64,
    /// Its name.
    pub name: String,
}

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SymbolKind {
    /// Code.
    Function,
    /// A static variable or constant.
    Data,
    /// A thread-local variable.
    ThreadLocal,
    /// The resolver of an IFUNC symbol.
    Resolver,
    /// The code that an IFUNC resolver chose, under the IFUNC's name.
    Resolved,
}

/// Symbols of a module that were learned while the program ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoreSymbols {
    /// The module.
    pub module: ModuleId,
    /// The symbols.
    pub symbols: Vec<Symbol>,
}

/// Source lines for some of a module's code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lines {
    /// The module.
    pub module: ModuleId,
    /// The function and file names that `rows` index. An empty one means unknown.
    pub names: Vec<String>,
    /// Ranges of code that share their inline frames.
    pub rows: Vec<LineRow>,
}

/// A file that [`Lines`] names, as it was while the program was recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    /// Its path.
    pub path: String,
    /// Its content's [`digest`](crate::sources::digest).
    pub digest: u64,
    /// Whether it was written after the module's debugging information.
    pub newer_than_module: bool,
}

/// A range of code and where it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LineRow {
    /// Its start in the module.
    pub address: u64,
    /// Its size in bytes.
    pub size: u32,
    /// Its inline frames, innermost first.
    pub frames: Vec<InlineFrame>,
}

/// A place in the source.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InlineFrame {
    /// The function's name, as an index into [`Lines::names`].
    pub function: u32,
    /// The file's path, as an index into [`Lines::names`].
    pub file: u32,
    /// The line; 0 if unknown.
    pub line: u32,
}

/// Instructions that an address space may execute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeRuns {
    /// The address space.
    pub space: SpaceId,
    /// The instructions.
    pub runs: Vec<CodeRun>,
}

/// Instructions that follow each other in memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeRun {
    /// The address of the first.
    pub address: u64,
    /// The code version from which they replace earlier instructions at their addresses.
    pub version: u32,
    /// Their module, and the first one's address in it.
    pub module: Option<(ModuleId, u64)>,
    /// The length of each. Without bytes, 0 means unknown.
    pub lengths: Vec<u8>,
    /// Their bytes. An address-only trace may have none.
    pub bytes: Vec<u8>,
    /// The captured ones, by index in the run, ascending.
    pub captures: Vec<(u32, Capture)>,
}

impl CodeRun {
    /// Adds an instruction at its end.
    pub fn push(&mut self, bytes: &[u8], capture: Option<Capture>) {
        self.captures.extend(capture.map(|capture| (self.lengths.len() as u32, capture)));
        self.lengths.push(bytes.len() as u8);
        self.bytes.extend_from_slice(bytes);
    }
}

/// What the trace holds for each execution of an instruction that replay does not compute.
///
/// The captured bytes come in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capture {
    /// A bit for each general register that it writes: 8 bytes each, lowest number first.
    pub general: u16,
    /// A bit for each vector register that it writes: 32 bytes each, lowest number first.
    pub vectors: u16,
    /// Whether it writes flags: 4 bytes.
    pub flags: bool,
    /// Whether it writes MXCSR's control bits: 4 bytes.
    pub mxcsr: bool,
    /// Whether it writes the `fs` base: 8 bytes.
    pub fs_base: bool,
    /// Whether it may go elsewhere than the next instruction: 8 bytes, the next address.
    pub jumps: bool,
    /// Its one access through the mirror. If that writes, the new bytes come last.
    pub memory: Option<CapturedAccess>,
}

impl Capture {
    /// How many bytes each execution adds to the capture column.
    pub fn size(&self) -> usize {
        let stored = self.memory.filter(|access| access.kind.writes()).map_or(0, |a| a.size);
        8 * self.general.count_ones() as usize
            + 32 * self.vectors.count_ones() as usize
            + 4 * (usize::from(self.flags) + usize::from(self.mxcsr))
            + 8 * (usize::from(self.fs_base) + usize::from(self.jumps))
            + usize::from(stored)
    }
}

/// The memory access of a captured instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CapturedAccess {
    /// How to find its address, from the registers before the instruction.
    pub place: Place,
    /// What it does there.
    pub kind: AccessKind,
    /// Its size in bytes.
    pub size: u16,
}

/// Where a captured instruction accesses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// At its encoded memory operand.
    Operand,
    /// At `rsp` less the size.
    Push,
    /// At `rsp`.
    Pop,
}

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[repr(u8)]
pub enum AccessKind {
    /// Reads.
    Load,
    /// Writes.
    Store,
    /// Reads, then writes.
    Modify,
}

impl AccessKind {
    /// Whether the program uses the bytes that were there.
    #[inline]
    pub fn reads(self) -> bool {
        self != Self::Store
    }

    /// Whether it replaces them.
    #[inline]
    pub fn writes(self) -> bool {
        self != Self::Load
    }
}

/// A range of an address space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Linux's `PROT_READ` (1), `PROT_WRITE` (2) and `PROT_EXEC` (4).
    pub protection: u8,
    /// Whether other mappings or processes can see stores to it.
    pub shared: bool,
    /// The file's path, a name such as `[heap]`, or nothing.
    pub name: Vec<u8>,
    /// The file's device; 0 if there is no file.
    pub device: u64,
    /// The file's inode; 0 if there is no file.
    pub inode: u64,
    /// Where in the file `start` lies.
    pub offset: u64,
    /// For executable parts of a module: the module, and what loading added to its addresses.
    pub module: Option<(ModuleId, u64)>,
}

/// An address space as it is when a round of key frames begins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The address space.
    pub space: SpaceId,
    /// The round. A space starts in round 0.
    pub round: u32,
    /// All its mappings, ascending.
    pub mappings: Vec<Mapping>,
}

/// A stretch of a process's life that was not recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// The process.
    pub process: ProcessId,
    /// Why.
    pub reason: GapReason,
    /// When it began.
    pub start_time: u64,
    /// When it ended; never if the process ran on untraced.
    pub end_time: Option<u64>,
    /// How many instructions ran in it, if they were counted.
    pub instructions: Option<u64>,
}

/// Why part of a run was not recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GapReason {
    /// It lay outside the windows that the user asked for.
    OutsideWindow,
    /// The process could not be traced, for the reason given.
    Untraceable(String),
}

/// How the recorded command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// With this exit status.
    Exited(u8),
    /// By this signal.
    Killed(u8),
}

/// How a trace was made from another, and what it lacks. A recorded trace has the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Derivation {
    /// Whether its chunks hold [`AddressStep`](super::AddressStep)s, not the records that replay needs.
    pub addresses_only: bool,
    /// Whether some of a process's threads were left out.
    pub lacks_threads: bool,
    /// The other tool's format that it came from.
    pub imported_from: Option<String>,
    /// The identity of the trace that it is a slice of.
    pub sliced_from: Option<String>,
}

/// The content of any frame but the header, a chunk and the index.
#[derive(Clone, Debug, PartialEq)]
pub enum Metadata {
    /// The next address space.
    Space(SpaceStart),
    /// The next thread.
    Thread(ThreadStart),
    /// The next module.
    Module(Module),
    /// More names for a module.
    Symbols(MoreSymbols),
    /// Source lines.
    Lines(Lines),
    /// The state of source files.
    Sources(Vec<SourceFile>),
    /// Instructions.
    Code(CodeRuns),
    /// The mappings at a round of key frames.
    Layout(Layout),
    /// Something not recorded.
    Gap(Gap),
    /// A later reading of the clocks.
    Clock(ClockTie),
    /// The command's end.
    Outcome(Outcome),
    /// How the trace was made. It comes before any address space.
    Derivation(Derivation),
    /// Which references an import holds, if its source had only some. The last such frame counts.
    Filter(String),
    /// What an import knows of instructions, beside their encodings.
    Traits(Vec<(CodeKey, Traits)>),
}
