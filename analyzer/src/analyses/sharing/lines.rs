//! Finds the coherence misses of private caches without bounds.
//!
//! A line's *epoch* rises with its first write, and with each write after another thread's touch. A
//! thread misses if the epoch has risen since its last touch. A worker counts epochs from 0, and an
//! owner adds those of the time before.

use rewake_formats::trace::{SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::{
    Found,
    history::{Blame, History, Reference},
    mail::Mail,
};
use crate::{
    coherence::{Change, Core, Directory, GROUP, Private},
    engine::Keys,
    events::{Batch, ObjectKey, Run, Steps},
    shared_memory::{Aliases, SHARED, SharedMemory},
};

/// About what a worker keeps for each local id, and more for each line that is written.
const LINE_SIZE: u64 = 40;
const HISTORY_SIZE: u64 = 112;

/// What a worker tells the owner of a line.
#[derive(Serialize, Deserialize)]
pub enum Edge {
    FirstTouch(FirstTouch),
    /// A thread's last touch came after some of the worker's writes, in this epoch.
    LastTouch {
        thread: ThreadId,
        space: SpaceId,
        line: u64,
        epoch: u64,
    },
    /// The worker's writes, up to this epoch. They follow the line's last touches.
    Writes {
        space: SpaceId,
        line: u64,
        epoch: u64,
        history: Box<History>,
    },
    Change(Change),
}

/// The first of a thread's references to a line that a worker sees.
#[derive(Serialize, Deserialize)]
pub struct FirstTouch {
    pub thread: ThreadId,
    pub space: SpaceId,
    pub line: u64,
    /// As the thread's process has it.
    pub address: u64,
    pub reference: Reference,
    /// Among the writes that the worker saw before it, if there were any.
    pub blame: Option<Box<Blame>>,
}

impl Edge {
    /// About how many bytes it has on the heap.
    pub fn heap_size(&self) -> usize {
        match self {
            Self::Writes { history, .. } => history.size(),
            Self::FirstTouch(FirstTouch { blame: Some(_), .. }) => size_of::<Blame>(),
            _ => 0,
        }
    }

    pub fn translate(&mut self, keys: &Keys) {
        let translate =
            |reference: &mut Reference| reference.object = keys.object(reference.object);
        match self {
            Self::FirstTouch(FirstTouch { reference, blame, .. }) => {
                translate(reference);
                blame.iter_mut().for_each(|blame| translate(&mut blame.write));
            }
            Self::Writes { history, .. } => translate(&mut history.last),
            Self::LastTouch { .. } | Self::Change(_) => {}
        }
    }
}

/// By local id: the first epoch that the thread has not seen, or [`UNTOUCHED`].
#[derive(Default)]
struct Unseen(Vec<u64>);

pub const UNTOUCHED: u64 = 0;

impl Private for Unseen {
    fn forget(&mut self, _: u64, local: usize) {
        self.0.get_mut(local).map(std::mem::take);
    }
}

#[derive(Default)]
struct Line {
    epoch: u64,
    history: Option<Box<History>>,
}

/// The state for an id, which is the default at first.
#[inline]
fn state<T: Default>(states: &mut Vec<T>, id: usize) -> &mut T {
    if id >= states.len() {
        states.resize_with((id + 1).next_multiple_of(GROUP), T::default);
    }
    &mut states[id]
}

/// A worker's part: it settles all references but each thread's first to each line.
pub struct Classifier {
    line_bits: u32,
    /// Whether another thread is alive, which a write could take a line from.
    has_company: bool,
    directory: Directory<Unseen>,
    /// By global id, each with whether only its last writer has seen its epoch.
    lines: Vec<(Line, bool)>,
    histories: u64,
    room: u64,
}

impl Classifier {
    /// It keeps about `room` bytes.
    pub fn new(line_bits: u32, has_company: bool, room: u64) -> Self {
        let directory = Directory::new(line_bits);
        Self { line_bits, has_company, directory, lines: Vec::new(), histories: 0, room }
    }

    pub fn change(&mut self, change: &Change, mail: &mut Mail) {
        self.directory.change(change, |_, global| {
            self.lines.get_mut(global).map(std::mem::take);
        });
        mail.for_all_lines(change);
    }

    #[inline(never)]
    pub fn run(
        &mut self,
        steps: &Steps,
        runs: &[Run],
        memory: &SharedMemory,
        mail: &mut Mail,
        found: &mut Found,
    ) {
        for &run in runs {
            let (batch, accesses) = steps.accesses(run);
            let aliases = memory.aliases(batch.space);
            self.directory.enter(batch.thread, Unseen::default);
            for (index, access) in (run.start as usize..).zip(accesses) {
                let lines = access.lines(self.line_bits);
                lines.for_each(|line| self.touch((batch, index), line, aliases, mail, found));
            }
        }
    }

    #[inline(always)]
    fn touch(
        &mut self,
        (batch, index): (&Batch, usize),
        own_line: u64,
        aliases: Option<&Aliases>,
        mail: &mut Mail,
        found: &mut Found,
    ) {
        let access = &batch.accesses[index];
        let thread = batch.thread;
        let bits = self.line_bits;
        let shared = aliases.and_then(|aliases| aliases.locate(own_line << bits));
        let (space, line) = shared.map_or((batch.space, own_line), |at| (SHARED, at >> bits));
        let local = self.directory.locate(space, thread, line);
        let Core { view, private } = self.directory.core(thread);
        let unseen = state(&mut private.0, local);
        let (Line { epoch, history }, is_private) = state(&mut self.lines, view.global(local));
        let writes = access.kind.writes() && self.has_company;
        if *unseen > *epoch && !writes {
            return;
        }

        let address = access.address.max(own_line << bits);
        let position = address % (1 << bits);
        let skipped = address - access.address;
        let size = u64::from(access.size) - skipped;
        let object = batch.object(index);
        let reference = Reference {
            site: access.site,
            object,
            offset: if object == ObjectKey::NONE { 0 } else { batch.offset(index) + skipped },
            position: position as u16,
            size: size.min((1 << bits) - position) as u16,
        };
        if *unseen <= *epoch {
            let blame = history.as_ref().map(|history| history.blame(reference, *unseen));
            if *unseen == UNTOUCHED {
                let blame = blame.map(Box::new);
                let touch = FirstTouch { thread, space, line, address, reference, blame };
                mail.for_line(line, Edge::FirstTouch(touch));
            } else if let Some(blame) = blame {
                blame.count(reference, address, found);
            }
            *is_private = false;
        }
        if writes {
            *epoch += u64::from(!std::mem::replace(is_private, true));
            let history = history.get_or_insert_with(|| {
                self.histories += 1;
                History::new(reference).into()
            });
            history.write(reference, *epoch);
        }
        *unseen = *epoch + 1;
    }

    pub fn is_full(&self) -> bool {
        self.directory.ids_given() * LINE_SIZE + self.histories * HISTORY_SIZE > self.room
    }

    /// Leaves what it knows to the owners, and starts again.
    pub fn hand_over(&mut self, mail: &mut Mail) {
        let mut spaces = vec![SHARED; self.lines.len() / GROUP];
        for (space, _, global) in self.directory.lines().step_by(GROUP) {
            spaces[global / GROUP] = space;
        }
        for (thread, Core { view, private }) in self.directory.cores() {
            for (line, local) in view.lines() {
                if let Some(&unseen @ 2..) = private.0.get(local) {
                    let space = spaces[view.global(local) / GROUP];
                    mail.for_line(line, Edge::LastTouch { thread, space, line, epoch: unseen - 1 });
                }
            }
        }
        for (space, line, global) in self.directory.lines() {
            if let Some((Line { epoch, history }, _)) = self.lines.get_mut(global)
                && let Some(history) = history.take()
            {
                mail.for_line(line, Edge::Writes { space, line, epoch: *epoch, history });
            }
        }
        *self = Self::new(self.line_bits, self.has_company, self.room);
    }
}
