//! Measures each call of each function, in instructions.

use std::collections::VecDeque;

use rewake_formats::{
    calls::MAX_PERIOD,
    trace::{SiteId, ThreadId},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Findings;
use crate::{
    engine::Observer,
    events::{Batch, Call, CallKind, Event, Step, Steps, Transfers},
    maps::DenseMap,
};

/// Enough calls to judge the longest period on five of its repeats.
const KEPT_CALLS: usize = 8 * MAX_PERIOD;
/// More frames than fit on a usual stack. A made-up trace could call without end.
const MAX_DEPTH: usize = 1 << 19;

#[derive(Default, Serialize, Deserialize)]
pub struct Function {
    pub calls: u64,
    pub instructions: u64,
    pub own_instructions: u64,
    /// The first thread that calls it, and the work of that thread's last calls.
    pub thread: ThreadId,
    pub work: VecDeque<u64>,
}

struct Frame {
    slot: u64,
    /// None until code runs that is no stub.
    function: Option<SiteId>,
    is_tail: bool,
    /// The thread's instructions when it started, and those of its callees since.
    start: u64,
    in_callees: u64,
}

#[derive(Default)]
struct Thread {
    frames: Vec<Frame>,
    /// By function: how many of the frames are its own.
    depths: DenseMap<u32>,
    instructions: u64,
}

type Functions = DenseMap<Option<Box<Function>>>;

pub struct Calls<'a> {
    transfers: &'a Transfers,
    threads: FxHashMap<ThreadId, Thread>,
    functions: Functions,
}

impl<'a> Calls<'a> {
    pub fn new(transfers: &'a Transfers) -> Self {
        Self { transfers, threads: FxHashMap::default(), functions: Functions::default() }
    }

    fn follow(&mut self, batch: &Batch) {
        let (thread, mut next) = (self.threads.entry(batch.thread).or_default(), 0);
        for call in batch.calls.iter().map(Some).chain([None]) {
            let end = call.map_or(batch.blocks.len(), |call| call.block as usize);
            let blocks = &batch.blocks[std::mem::replace(&mut next, end)..end];
            if let Some(top) = thread.frames.last_mut().filter(|top| top.function.is_none()) {
                top.function = blocks.iter().map(|b| b.first).find(|&s| !self.transfers.is_stub(s));
                top.function.iter().for_each(|site| *thread.depths.entry(site.0) += 1);
            }
            thread.instructions += blocks.iter().map(|block| u64::from(block.length)).sum::<u64>();
            call.iter().for_each(|call| thread.transfer(call, batch.thread, &mut self.functions));
        }
        // A call that goes on through a gap has no known length.
        if batch.marks.iter().any(|mark| mark.event == Event::Gap) {
            self.threads.remove(&batch.thread);
        }
    }
}

impl Thread {
    fn transfer(
        &mut self,
        &Call { kind, slot, .. }: &Call,
        id: ThreadId,
        functions: &mut Functions,
    ) {
        let ends = |frame: &mut Frame| match kind {
            CallKind::Call | CallKind::Return => frame.slot <= slot,
            // Only the function that was called lasts through a chain of tail calls.
            CallKind::TailCall => frame.slot < slot || frame.slot == slot && frame.is_tail,
            CallKind::LongJump => frame.slot < slot,
        };
        while let Some(frame) = self.frames.pop_if(ends) {
            let work = self.instructions - frame.start;
            self.frames.last_mut().iter_mut().for_each(|caller| caller.in_callees += work);
            let Some(site) = frame.function else { continue };
            let (function, depth) = (functions.entry(site.0), self.depths.entry(site.0));
            let function = function.get_or_insert_default();
            function.own_instructions += work - frame.in_callees;
            *depth -= 1;
            if *depth == 0 {
                function.add(id, work);
            }
        }
        if matches!(kind, CallKind::Call | CallKind::TailCall) && self.frames.len() < MAX_DEPTH {
            let (is_tail, start) = (kind == CallKind::TailCall, self.instructions);
            self.frames.push(Frame { slot, function: None, is_tail, start, in_callees: 0 });
        }
    }
}

impl Function {
    fn add(&mut self, thread: ThreadId, work: u64) {
        if self.calls == 0 || thread < self.thread {
            self.thread = thread;
            self.work.clear();
        }
        (self.calls, self.instructions) = (self.calls + 1, self.instructions + work);
        if thread == self.thread {
            if self.work.len() == KEPT_CALLS {
                self.work.pop_front();
            }
            self.work.push_back(work);
        }
    }
}

impl Observer<Findings> for Calls<'_> {
    fn feed(&mut self, slice: &Steps) {
        slice.joined.iter().for_each(|batch| self.follow(batch));
        for step in &slice.steps {
            if let Step::ThreadEnd(thread) = step {
                self.threads.remove(thread);
            }
        }
    }

    fn finish(self: Box<Self>) -> Findings {
        let all = self.functions.into_entries();
        let functions = all.filter_map(|(site, function)| Some((SiteId(site), *function?)));
        Findings { functions: functions.collect(), ..Findings::default() }
    }
}
