//! Where in a batch the frames of its thread's call stack begin and end.

use std::ops::Range;

use rewake_formats::trace::SiteId;

use super::Batch;

/// One change of a call stack. It ends frames or begins one, never both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackChange {
    /// What happens.
    pub kind: ChangeKind,
    /// The index in [`Batch::blocks`] of the block that runs next.
    pub block: u32,
    /// The index in [`Batch::accesses`] of the first access after it.
    pub access: u32,
    /// How many frames there are after it.
    pub depth: u32,
    /// The index of the last change that [began](ChangeKind::begins) what the innermost frame now
    /// runs; 0 if that was in an earlier batch.
    pub opener: u32,
    /// The instruction, if it [is a call](ChangeKind::is_call) or a return.
    pub site: SiteId,
    /// If it begins a frame, the address at which that ends. For a call, its return address lies there.
    pub slot: u64,
}

/// What a [`StackChange`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// A call adds a frame.
    Call,
    /// Frames end, and the outermost of them returns to its caller.
    Return,
    /// Another function takes over the innermost frame.
    TailCall,
    /// A tail call finds no frame to take over, as in a signal's handler, and adds one.
    Jump,
    /// Frames end in any other way than by a return.
    Leave,
    /// A signal with this number adds a frame, for its handler and its restorer.
    Signal(u8),
    /// A recording window opens within this frame.
    Earlier,
    /// A forked child starts with this frame of its parent.
    Inherited,
    /// Nothing is known of the stack any more: the thread enters or leaves a gap, or leaves a function
    /// whose call was not seen.
    Reset,
    /// The batch starts.
    Start,
}

impl ChangeKind {
    /// Whether other code than before runs in the innermost frame, or outside all frames.
    #[inline]
    pub fn begins(self) -> bool {
        !matches!(self, Self::Return | Self::Leave | Self::Start)
    }

    /// Whether an instruction enters a function.
    #[inline]
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::TailCall | Self::Jump)
    }
}

/// The instructions that led to a frame. Either is none if it was not recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Callers {
    /// The innermost true call.
    pub call: Option<SiteId>,
    /// That, or the last tail call since.
    pub last: Option<SiteId>,
}

impl Callers {
    /// Those of the frame that a change begins, given those of the innermost frame before it.
    pub fn after(change: &StackChange, before: Self) -> Self {
        let site = change.kind.is_call().then_some(change.site);
        Self { call: if keeps_call(change) { before.call } else { site }, last: site }
    }
}

fn keeps_call(change: &StackChange) -> bool {
    matches!(change.kind, ChangeKind::TailCall | ChangeKind::Jump | ChangeKind::Signal(_))
}

/// Changes are given by their index in [`Batch::stack`].
impl Batch {
    /// The change after which a block runs, which must not come before `from`.
    #[inline]
    pub fn change_at(&self, from: usize, block: u32) -> usize {
        from + self.stack[from + 1..].iter().take_while(|change| change.block <= block).count()
    }

    /// Tells how many frames there are while each of some blocks runs. They must ascend.
    #[inline]
    pub fn depths(&self) -> impl FnMut(usize) -> u32 {
        let mut last = None;
        move |block| {
            let block = block as u32;
            let search = || self.stack.partition_point(|change| change.block <= block) - 1;
            let change = last.map_or_else(search, |last| self.change_at(last, block));
            last = Some(change);
            self.stack[change].depth
        }
    }

    /// The blocks between a change and the next.
    #[inline]
    pub fn blocks_after(&self, change: usize) -> Range<usize> {
        let end = self.stack.get(change + 1).map_or(self.blocks.len(), |next| next.block as usize);
        self.stack[change].block as usize..end
    }

    /// The first change after `from` that ends the frame at a depth. A tail call does not.
    #[inline]
    pub fn end_of_frame(&self, from: usize, depth: u32) -> Option<usize> {
        let ends = |change: &StackChange| change.depth < depth || change.kind == ChangeKind::Reset;
        self.stack[from + 1..].iter().position(ends).map(|steps| from + 1 + steps)
    }

    /// Lists, in order, the changes after `from` that begin the frames which are open after `to`. It
    /// takes no time for the calls that have returned by then.
    pub fn list_openers(&self, from: usize, mut to: usize, openers: &mut Vec<usize>) {
        openers.clear();
        while let opener = self.stack[to].opener as usize
            && opener > from
        {
            openers.push(opener);
            to = opener - 1;
        }
        openers.reverse();
    }

    /// [`Callers::last`] of the innermost frame after a change.
    #[inline]
    pub fn last_call(&self, change: usize) -> Option<SiteId> {
        match self.stack[change].opener as usize {
            0 => self.callers_at_start(change).last,
            opener => Callers::after(&self.stack[opener], Callers::default()).last,
        }
    }

    /// [`Callers::call`] of the same.
    pub fn true_call(&self, mut change: usize) -> Option<SiteId> {
        loop {
            match self.stack[change].opener as usize {
                0 => return self.callers_at_start(change).call,
                opener if keeps_call(&self.stack[opener]) => change = opener - 1,
                opener => return self.last_call(opener),
            }
        }
    }

    fn callers_at_start(&self, change: usize) -> Callers {
        self.earlier_callers[(self.stack[0].depth - self.stack[change].depth) as usize]
    }
}
