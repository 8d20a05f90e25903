//! Translates for a thread that runs on another core, and asks for blocks without stopping.
//!
//! New code comes in bursts, and a stop costs as much as translating several blocks. So after one,
//! the recorder listens for a while, and translates ahead whenever the thread wants nothing. Both
//! sides spin, which only pays while a core would else be idle.

use std::time::{Duration, Instant};

use super::{BlockMaker, Frontier, Habits};
use crate::{
    process::{Supervisor, thread::Thread},
    runtime::state::{self, Area},
    sys::{
        cores::Cores,
        ptrace::{self, Tid},
    },
    translate::CacheError,
};

/// How often a thread looks for its answer, which is for about a tenth of a millisecond.
const PATIENCE: u64 = 5000;
/// A burst is over when nothing has been asked for so long.
const SILENCE: Duration = Duration::from_micros(200);
/// After this long, the recorder checks again that a core is idle.
const LONGEST: Duration = Duration::from_millis(5);
/// On two cores, reading DWARF would take the idle one. It waits this long after listening starts.
const BREAK: Duration = Duration::from_millis(15);
/// How often it looks for stops of other threads, which takes a system call.
const LOOK_TIME: Duration = Duration::from_micros(50);
const MOST_SKIPPED: u32 = 64;

/// Decides when to listen.
pub struct Listener {
    cores: Cores,
    /// The thread that has been told to ask, and where it had stopped.
    invited: Option<(Tid, u64)>,
    backoff: Backoff,
}

/// Skips more and more chances to listen while that is in vain.
#[derive(Default)]
struct Backoff {
    /// How many are yet to be skipped now, and after the next failure.
    left: u32,
    next: u32,
}

impl Backoff {
    fn skips(&mut self) -> bool {
        let skips = self.left > 0;
        self.left = self.left.saturating_sub(1);
        skips
    }

    fn learn(&mut self, has_paid: bool) {
        if has_paid {
            self.next = 0;
        } else {
            self.left = self.next;
            self.next = (2 * self.next).clamp(1, MOST_SKIPPED);
        }
    }
}

impl Listener {
    pub fn new() -> Self {
        Self { cores: Cores::new(), invited: None, backoff: Backoff::default() }
    }

    /// Lets a thread that has stopped for new code ask for more, if that is likely to pay.
    pub(super) fn invite(&mut self, thread: &Thread) {
        let ip = thread.ip();
        // A thread in an IFUNC resolver must stop when that returns.
        let may_ask = thread.resolving.is_none() && thread.space.is_trusted(ip);
        if may_ask && !self.backoff.skips() && self.cores.has_idle() {
            thread.area().set(state::PATIENCE, PATIENCE);
            self.invited = Some((thread.tid, ip));
        }
    }
}

impl Supervisor<'_> {
    /// Answers the invited thread, if any, until its burst is over or some thread has stopped.
    pub(in crate::process) fn listen(&mut self) {
        let Some((tid, ip)) = self.listener.invited.take() else { return };
        let Some(thread) = self.threads.get(&tid) else { return };
        if self.listener.cores.count() == 2 {
            self.output.put_off_lines(BREAK);
        }
        let mut habits = std::mem::take(&mut self.habits);
        let was_asked = self.with_maker(thread, ip, |maker| {
            let mut burst = Burst { area: thread.area(), frontier: None };
            // The thread's next stop meets the same error, and reports it.
            let _ = burst.serve(maker, &mut habits);
            burst.frontier.is_some()
        });
        thread.area().set(state::PATIENCE, 0);
        self.habits = habits;
        self.listener.backoff.learn(was_asked);
    }
}

/// The requests of one thread, while the recorder listens.
struct Burst<'a> {
    area: &'a Area,
    /// What is left to translate ahead of the last request.
    frontier: Option<Frontier>,
}

impl Burst<'_> {
    fn serve(&mut self, maker: &mut BlockMaker, habits: &mut Habits) -> Result<(), CacheError> {
        let start = Instant::now();
        let mut last_request = start;
        let mut last_look = start;
        while self.area.get(state::WAITING) == 0 && maker.code.has_room_to_spare() {
            let now = Instant::now();
            match self.area.get(state::WANTED) {
                0 if now - last_request > SILENCE => break,
                0 => self.translate_ahead(maker)?,
                ip if self.answer(maker, habits, ip)? => last_request = now,
                _ => break,
            }
            if now - last_look > LOOK_TIME {
                if now - start > LONGEST || ptrace::has_report() {
                    break;
                }
                last_look = now;
            }
        }
        Ok(())
    }

    /// Says false if the thread must stop for this address.
    fn answer(
        &mut self,
        maker: &mut BlockMaker,
        habits: &mut Habits,
        ip: u64,
    ) -> Result<bool, CacheError> {
        if maker.needs_stop_at(ip) {
            return Ok(false);
        }
        habits.on_new_code(maker, ip);
        let mut frontier = Frontier::at(ip);
        maker.advance(&mut frontier)?;
        if !maker.has_block(ip) {
            return Ok(false);
        }
        self.area.set(state::WANTED, 0);
        self.frontier = Some(frontier);
        Ok(true)
    }

    fn translate_ahead(&mut self, maker: &mut BlockMaker) -> Result<(), CacheError> {
        if let Some(frontier) = &mut self.frontier {
            maker.advance(frontier)?;
        }
        Ok(())
    }
}

impl BlockMaker<'_> {
    /// Code that is not trusted must be read afresh, and an IFUNC resolver is followed by its registers.
    fn needs_stop_at(&self, ip: u64) -> bool {
        let module = self.reader.mappings.at(ip).and_then(|mapping| mapping.module);
        let is_resolver =
            |(module, bias)| self.modules.awaits_resolver(module, ip.wrapping_sub(bias));
        !self.space.is_trusted(ip) || module.is_some_and(is_resolver)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_double_what_is_skipped_until_one_success() {
        let mut backoff = Backoff::default();
        let mut skipped_after = |has_paid| {
            backoff.learn(has_paid);
            (0..).take_while(|_| backoff.skips()).count()
        };
        assert_eq!([false; 9].map(&mut skipped_after), [0, 1, 2, 4, 8, 16, 32, 64, 64]);
        assert_eq!([true, false, false].map(skipped_after), [0, 0, 1]);
    }
}
