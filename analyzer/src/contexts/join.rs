//! Passes stacks from each segment to the next, and from a parent to its forked child.

use rewake_formats::trace::ThreadId;
use rustc_hash::FxHashMap;

use super::{
    Shared,
    stack::{Entry, Frame, Stack},
};

/// The start of a segment: its thread, and its index there.
pub type Start = (ThreadId, usize);

#[derive(Default)]
pub struct Joins {
    /// Starting stacks that their segments have not taken yet.
    stacks: FxHashMap<Start, Vec<Frame>>,
    /// The logs of segments that ended before their starting stack was known.
    logs: FxHashMap<Start, Vec<Entry>>,
}

impl Shared {
    /// Puts a segment's stack on its real base, if that is known by now.
    pub fn join(&mut self, start: Start, stack: &mut Stack) {
        let Some(frames) = self.joins.stacks.remove(&start) else { return };
        let log = stack.base.take().map(|base| base.log).unwrap_or_default();
        let mut handovers = Vec::new();
        let base = self.play(frames, log, &mut handovers);
        stack.frames = self.stacked(base, &stack.frames);
        self.pass_on(handovers);
    }

    /// Makes a stack the starting stack of another segment, now or once its base is known.
    pub fn hand_over(&mut self, stack: &mut Stack, to: Start) {
        match &mut stack.base {
            Some(base) => base.log.push(Entry::Handover(to, stack.frames.clone())),
            None => self.pass_on(vec![(to, stack.frames.clone())]),
        }
    }

    /// Empties a segment's stack. What it has logged is still played.
    pub fn release(&mut self, start: Start, stack: &mut Stack) {
        self.join(start, stack);
        self.joins.logs.extend(std::mem::take(stack).base.map(|base| (start, base.log)));
    }

    fn pass_on(&mut self, mut handovers: Vec<(Start, Vec<Frame>)>) {
        while let Some((start, frames)) = handovers.pop() {
            match self.joins.logs.remove(&start) {
                Some(log) => drop(self.play(frames, log, &mut handovers)),
                None => drop(self.joins.stacks.insert(start, frames)),
            }
        }
    }

    /// Plays a log on the real starting stack, and returns what is left of that.
    fn play(
        &mut self,
        frames: Vec<Frame>,
        log: Vec<Entry>,
        handovers: &mut Vec<(Start, Vec<Frame>)>,
    ) -> Vec<Frame> {
        let mut stack = Stack { frames, base: None };
        for entry in log {
            match entry {
                Entry::Exit(exit, key) => {
                    stack.exit(exit, &mut || unreachable!("all of this stack is known"));
                    self.tree.settle(key, stack.context());
                }
                Entry::Handover(to, top) => {
                    handovers.push((to, self.stacked(stack.frames.clone(), &top)));
                }
            }
        }
        stack.frames
    }

    fn stacked(&mut self, frames: Vec<Frame>, top: &[Frame]) -> Vec<Frame> {
        let mut stack = Stack { frames, base: None };
        for &frame in top {
            stack.push(Frame { context: self.tree.settled(frame.context), ..frame });
        }
        stack.frames
    }
}
