//! Measures each call of each function, in instructions.
//!
//! A [`Meter`] measures the calls that begin and end in its slice. It does not know the frames that
//! it inherits, so it writes a [`Log`] of what may concern them. One owner, the [`Ledger`], has those
//! frames, and drops the calls that turn out to be recursive.

use std::{collections::VecDeque, io, mem};

use rewake_formats::{
    calls::MAX_PERIOD,
    trace::{SiteId, ThreadId},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Findings,
    frames::{Ended, Frame, Frames, Level},
};
use crate::{
    engine::{Edges, Outbox, Owner},
    events::{Batch, Block, Event, StackChange, Step, Steps, Transfers},
};

/// Enough calls to judge the longest period on five of its repeats.
const KEPT_CALLS: usize = 8 * MAX_PERIOD;

#[derive(Default, Serialize, Deserialize)]
pub struct Function {
    pub calls: u64,
    pub instructions: u64,
    pub own_instructions: u64,
    /// The first thread that calls it, and the work of that thread's last calls.
    pub thread: ThreadId,
    pub work: VecDeque<u64>,
}

/// By first site.
type Functions = FxHashMap<SiteId, Function>;

impl Function {
    #[inline]
    fn add(&mut self, thread: ThreadId, call: &Ended) {
        self.own_instructions += call.own_work;
        if !call.is_outermost {
            return;
        }
        if self.count(thread, 1, call.work) {
            if self.work.len() == KEPT_CALLS {
                self.work.pop_front();
            }
            self.work.push_back(call.work);
        }
    }

    /// Adds later calls, all of one thread.
    fn append(&mut self, mut later: Self, are_outermost: bool) {
        self.own_instructions += later.own_instructions;
        if !are_outermost || later.calls == 0 {
            return;
        }
        if self.count(later.thread, later.calls, later.instructions) {
            let excess = (self.work.len() + later.work.len()).saturating_sub(KEPT_CALLS);
            self.work.drain(..excess);
            self.work.append(&mut later.work);
        }
    }

    /// Counts calls of a thread, and says whether their work is to be kept.
    #[inline]
    fn count(&mut self, thread: ThreadId, calls: u64, instructions: u64) -> bool {
        if self.calls == 0 || thread < self.thread {
            self.thread = thread;
            self.work.clear();
        }
        self.calls += calls;
        self.instructions += instructions;
        thread == self.thread
    }
}

/// What one thread did in a slice. Instructions are counted from its start.
#[derive(Serialize, Deserialize)]
pub struct Log {
    thread: ThreadId,
    notes: Vec<Note>,
    instructions: u64,
    /// The frames that it adds. None if the thread ends or enters a gap, so that no call goes on.
    open: Option<Vec<Frame>>,
}

/// Something that happens directly above the inherited frames.
#[derive(Serialize, Deserialize)]
enum Note {
    /// Code runs that is no stub.
    Runs(SiteId),
    /// Calls begin and end, which take so many instructions in all.
    Calls { functions: Functions, work: u64 },
    /// A change of the stack ends a lower level than any before it in the slice.
    Rises { level: Level, now: u64 },
}

impl Edges for Log {
    fn size(&self) -> usize {
        let of_function = |it: &Function| size_of::<Function>() + size_of::<u64>() * it.work.len();
        let of_note = |note: &Note| match note {
            Note::Calls { functions, .. } => functions.values().map(of_function).sum(),
            Note::Runs(_) | Note::Rises { .. } => size_of::<Note>(),
        };
        self.notes.iter().map(of_note).sum::<usize>() + self.open.as_deref().map_or(0, size_of_val)
    }
}

pub struct Meter<'a> {
    transfers: &'a Transfers,
    threads: FxHashMap<ThreadId, Thread>,
}

/// One since the last cut.
#[derive(Default)]
struct Thread {
    frames: Frames,
    instructions: u64,
    notes: Vec<Note>,
    /// That of the last [`Note::Rises`], and whether a [`Note::Runs`] has followed it.
    level: Option<Level>,
    has_run: bool,
    /// What the next [`Note::Calls`] will hold.
    functions: Functions,
    work: u64,
}

impl<'a> Meter<'a> {
    pub fn new(transfers: &'a Transfers) -> Self {
        Self { transfers, threads: FxHashMap::default() }
    }

    pub fn feed(&mut self, steps: &Steps, outbox: &mut Outbox<Log>) {
        if let Some(batch) = &steps.joined {
            self.follow(batch);
            // A call that goes on through a gap has no known length.
            if batch.marks.iter().any(|mark| mark.event == Event::Gap) {
                self.end_thread(batch.thread, outbox);
            }
        }
        for step in &steps.steps {
            match *step {
                Step::ThreadEnd(thread) => self.end_thread(thread, outbox),
                Step::Cut(_) => self.end_slice(outbox),
                _ => {}
            }
        }
    }

    pub fn end_slice(&mut self, outbox: &mut Outbox<Log>) {
        outbox.extend(self.threads.drain().map(|(id, thread)| (0, thread.into_log(id))));
    }

    fn end_thread(&mut self, id: ThreadId, outbox: &mut Outbox<Log>) {
        let log = self.threads.remove(&id).unwrap_or_default().into_log(id);
        outbox.push((0, Log { open: None, ..log }));
    }

    fn follow(&mut self, batch: &Batch) {
        let thread = self.threads.entry(batch.thread).or_default();
        let mut next = 0;
        for change in &batch.stack[1..] {
            let end = change.block as usize;
            thread.run(&batch.blocks[next..end], self.transfers);
            thread.change(change, batch.thread);
            next = end;
        }
        thread.run(&batch.blocks[next..], self.transfers);
    }
}

impl Thread {
    #[inline]
    fn run(&mut self, blocks: &[Block], transfers: &Transfers) {
        let code = || blocks.iter().map(|block| block.first).find(|&site| !transfers.is_stub(site));
        if !self.frames.is_empty() {
            self.frames.name_top(code);
        } else if !self.has_run
            && let Some(site) = code()
        {
            self.note(Note::Runs(site));
            self.has_run = true;
        }
        self.instructions += blocks.iter().map(|block| u64::from(block.length)).sum::<u64>();
    }

    #[inline]
    fn change(&mut self, change: &StackChange, id: ThreadId) {
        let Some(level) = Level::ended_by(change) else { return };
        while let Some(ended) = self.frames.pop_from(level, self.instructions) {
            if self.frames.is_empty() {
                self.work += ended.work;
            }
            if let Some(site) = ended.function {
                self.functions.entry(site).or_default().add(id, &ended);
            }
        }
        if self.frames.is_empty() && self.level.is_none_or(|lowest| level < lowest) {
            self.note(Note::Rises { level, now: self.instructions });
            self.level = Some(level);
            self.has_run = false;
        }
        if change.kind.is_call() {
            self.frames.push(Frame::new(level, self.instructions));
        }
    }

    #[cold]
    fn note(&mut self, note: Note) {
        self.note_calls();
        self.notes.push(note);
    }

    fn note_calls(&mut self) {
        if self.work > 0 || !self.functions.is_empty() {
            let functions = mem::take(&mut self.functions);
            self.notes.push(Note::Calls { functions, work: mem::take(&mut self.work) });
        }
    }

    fn into_log(mut self, thread: ThreadId) -> Log {
        self.note_calls();
        let open = Some(self.frames.into_vec());
        Log { thread, notes: self.notes, instructions: self.instructions, open }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Each one's frames and instructions at the end of its last log.
    threads: FxHashMap<ThreadId, (Frames, u64)>,
    functions: Functions,
}

impl Owner<Findings, Log> for Ledger {
    fn join(&mut self, log: Log) -> io::Result<()> {
        let (mut frames, start) = self.threads.remove(&log.thread).unwrap_or_default();
        for note in log.notes {
            match note {
                Note::Runs(site) => frames.name_top(|| Some(site)),
                Note::Calls { functions, work } => {
                    frames.add_callees(work);
                    for (site, calls) in functions {
                        let are_outermost = !frames.is_within(site);
                        self.functions.entry(site).or_default().append(calls, are_outermost);
                    }
                }
                Note::Rises { level, now } => {
                    while let Some(ended) = frames.pop_from(level, start + now) {
                        let Some(site) = ended.function else { continue };
                        self.functions.entry(site).or_default().add(log.thread, &ended);
                    }
                }
            }
        }
        if let Some(open) = log.open {
            open.into_iter().for_each(|frame| frames.push(frame.delayed(start)));
            self.threads.insert(log.thread, (frames, start + log.instructions));
        }
        Ok(())
    }

    fn harvest(&mut self) -> Findings {
        Findings::default()
    }

    fn finish(self: Box<Self>) -> io::Result<Findings> {
        Ok(Findings { functions: self.functions.into_iter().collect(), ..Findings::default() })
    }
}
