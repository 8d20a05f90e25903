//! What one call of an allocator does, given its arguments and its result.

use super::{ARGUMENTS, Action, Allocator, Argument, Library, Pool};

const PAGE: u64 = 4096;
/// `MALLOCX_ZERO`.
const ZERO_FLAG: u64 = 0x40;

/// A call that has begun.
#[derive(Clone, Copy)]
pub struct Call {
    allocator: Allocator,
    arguments: [u64; ARGUMENTS],
    pool: Option<Pool>,
}

/// What a call handed over, as its [`Delivery`](super::Delivery) says. It is all 0 if the call threw.
#[derive(Clone, Copy, Default)]
pub struct Returned {
    /// What it returned or stored.
    pub value: u64,
    /// The size of its string, with the final zero.
    pub string_size: u64,
}

/// What a call has done when it ends.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// Nothing more than at its start.
    Nothing,
    /// It failed, so the block that it was [given](Call::given_back) lives on.
    Kept(u64),
    /// It made a block.
    Allocated(Allocation),
    /// It made a pool. An earlier one at that address may have ended unseen, with its thread.
    PoolEnded(PoolEnd),
}

/// A new block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    /// Its address.
    pub start: u64,
    /// The size that was asked for.
    pub size: u64,
    /// Whether it is filled with zeros.
    pub is_zeroed: bool,
    /// The block whose contents it has taken over. At the same address, it stays in that one's pool.
    pub replaces: Option<u64>,
    /// The pool that was asked for it.
    pub pool: Option<Pool>,
}

/// A pool has no blocks any more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolEnd {
    /// The pool.
    pub pool: Pool,
    /// Whether its blocks end too. Else they live on without one.
    pub frees_blocks: bool,
}

impl Call {
    /// Begins a call. `default_pool` is the thread's, which the call may use or change.
    pub fn new(
        allocator: Allocator,
        arguments: [u64; ARGUMENTS],
        default_pool: &mut Option<Pool>,
    ) -> Self {
        let mut call = Self { allocator, arguments, pool: None };
        call.pool = match call.all(Argument::Pool).next() {
            Some(address) => Pool::at(address),
            None => default_pool.filter(|_| allocator.library() == Library::Mimalloc),
        };
        if call.action() == Action::ChoosePool {
            *default_pool = call.pool;
        } else if call.pool_end().is_some_and(|end| Some(end.pool) == *default_pool) {
            *default_pool = None;
        }
        call
    }

    /// Takes note of a call that this one makes, which may know the pool better.
    pub fn include(&mut self, inner: &Self) {
        self.pool = self.pool.or(inner.pool);
    }

    /// What is called.
    pub fn allocator(&self) -> Allocator {
        self.allocator
    }

    /// Where it puts its result, if it does that through a pointer.
    pub fn result_pointer(&self) -> u64 {
        self.arguments[0]
    }

    /// The block that ends as the call begins.
    pub fn given_back(&self) -> Option<u64> {
        self.block().filter(|_| !matches!(self.action(), Action::Expand | Action::Stretch))
    }

    /// The pool that ends as the call begins.
    pub fn pool_end(&self) -> Option<PoolEnd> {
        let frees_blocks = match self.action() {
            Action::EmptyPool => true,
            Action::DissolvePool => false,
            _ => return None,
        };
        Some(PoolEnd { pool: self.pool?, frees_blocks })
    }

    /// Ends the call.
    pub fn outcome(&self, returned: Returned) -> Outcome {
        let asked = self.all(Argument::Size).fold(1, u64::saturating_mul);
        let (start, size) = match self.action() {
            Action::Allocate
            | Action::AllocateOrFree
            | Action::AllocateThrough
            | Action::Expand => (returned.value, asked),
            Action::AllocatePages => (returned.value, asked.div_ceil(PAGE).saturating_mul(PAGE)),
            Action::Duplicate => (returned.value, returned.string_size),
            Action::Stretch if returned.value >= asked => {
                let most = self.all(Argument::Extra).fold(asked, u64::saturating_add);
                (self.block().unwrap_or(0), returned.value.min(most))
            }
            Action::MakePool => {
                let end = |pool| Outcome::PoolEnded(PoolEnd { pool, frees_blocks: false });
                return Pool::at(returned.value).map_or(Outcome::Nothing, end);
            }
            _ => return Outcome::Nothing,
        };
        if start == 0 {
            // `realloc` frees for a size of 0.
            let kept = self.given_back().filter(|_| self.action() == Action::Allocate && size != 0);
            return kept.map_or(Outcome::Nothing, Outcome::Kept);
        }
        let is_zeroed = self.allocator.signature().zeroes
            || self.all(Argument::Flags).any(|flags| flags & ZERO_FLAG != 0);
        let replaces = self.block();
        Outcome::Allocated(Allocation { start, size, is_zeroed, replaces, pool: self.pool })
    }

    fn action(&self) -> Action {
        self.allocator.signature().action
    }

    fn block(&self) -> Option<u64> {
        self.all(Argument::Block).find(|&address| address != 0)
    }

    /// The arguments that have a role.
    fn all(&self, role: Argument) -> impl Iterator<Item = u64> + use<> {
        let roles = self.allocator.signature().arguments.iter();
        roles.zip(self.arguments).filter(move |(own, _)| **own == role).map(|(_, value)| value)
    }
}
