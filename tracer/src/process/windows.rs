//! Opens and closes recording windows.
//!
//! A window opens for a whole address space, and each thread follows when it next parks. Instruction
//! counts are over all threads. Each running thread gets a share of what is left until the next
//! change, and parks when that is used up, so a lone thread switches at the exact instruction.

use rewake_formats::trace::{
    EndReason, Event, Gap, GapReason, MAX_RECORD_DISTANCE, Metadata, OpenCall,
};

use super::{Handled, Supervisor, thread::Thread};
use crate::{
    Windows,
    log::Output,
    runtime::{
        Mode,
        emitter::Gpr,
        state::{self, Parked},
    },
    sys::host,
    translate::MAX_STEPS,
};

impl Windows {
    /// Whether the counts allow a window after `retired` instructions, and for how many more that
    /// holds.
    fn at(&self, retired: u64) -> (bool, u64) {
        let Some(since) = retired.checked_sub(self.skip) else {
            return (false, self.skip - retired);
        };
        match self.sample.map(|(on, period)| (since % period, on.get(), period.get())) {
            Some((phase, on, period)) if on < period && phase < on => (true, on - phase),
            Some((phase, on, period)) if on < period => (false, period - phase),
            _ => (true, u64::MAX),
        }
    }
}

/// Instruction counts of threads.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub retired: u64,
    pub recorded: u64,
}

impl Totals {
    pub fn add(&mut self, thread: &Thread) {
        // The thread may be running, and between two writes that only together keep its position.
        let position = thread.area().position().max(thread.window.switched_at);
        self.retired += position;
        self.recorded += thread.window.recorded;
        if thread.window.mode == Mode::Recording {
            self.recorded += position - thread.window.switched_at;
        }
    }
}

/// A thread's place among the windows.
pub struct ThreadWindow {
    pub mode: Mode,
    /// The number of the window that it records, among its address space's.
    number: u32,
    /// Its position when its mode last changed.
    switched_at: u64,
    /// What it had recorded by then.
    recorded: u64,
}

impl Default for ThreadWindow {
    fn default() -> Self {
        Self { mode: Mode::Skipping, number: 0, switched_at: 0, recorded: 0 }
    }
}

/// Whether an address space is being recorded.
#[derive(Clone, Copy)]
pub struct SpaceWindow {
    /// How many windows it has had.
    count: u32,
    /// If none is open: since when, and its threads' instructions by then.
    closed: Option<(u64, u64)>,
    /// The instructions of its threads that have ended.
    retired: u64,
}

impl Default for SpaceWindow {
    fn default() -> Self {
        Self { count: 0, closed: Some((host::now(), 0)), retired: 0 }
    }
}

impl Thread {
    /// Whether a window may open later, and will then need its calls.
    pub fn follows_calls(&self, windows: &Windows) -> bool {
        self.window.mode == Mode::Skipping || windows.function.is_some() || windows.sample.is_some()
    }

    /// Whether it has yet to follow its address space into or out of a window.
    pub fn must_switch(&self) -> bool {
        let space = self.space.window.get();
        match self.window.mode {
            Mode::Recording => space.closed.is_some() || space.count != self.window.number,
            Mode::Skipping => space.closed.is_none(),
        }
    }

    /// The instructions of its address space, its own among them.
    fn retired_in_space(&self) -> u64 {
        let threads = self.space.log.threads.lock();
        self.space.window.get().retired + threads.iter().map(|log| log.area.position()).sum::<u64>()
    }

    /// Opens or closes its address space's window.
    fn set_window(&self, open: bool, output: &Output) {
        let mut window = self.space.window.get();
        if open == window.closed.is_none() {
            return;
        }
        if open {
            self.log_gap(Some(host::now()), output);
            window.count += 1;
            window.closed = None;
        } else {
            window.closed = Some((host::now(), self.retired_in_space()));
        }
        self.space.window.set(window);
        if open && window.count > 1 {
            self.space.log.next_round()
        } else {
            self.space.log.call_attention()
        }
    }

    /// Tells the trace what its address space has run since its window closed.
    fn log_gap(&self, end_time: Option<u64>, output: &Output) {
        let Some((start_time, before)) = self.space.window.get().closed else { return };
        let instructions = self.retired_in_space().saturating_sub(before);
        if instructions > 0 {
            let process = self.process;
            let reason = GapReason::OutsideWindow;
            output.metadata(Metadata::Gap(Gap {
                process,
                reason,
                start_time,
                end_time,
                instructions: Some(instructions),
            }));
        }
    }

    /// Accounts for a thread that is gone, before its log leaves the address space.
    pub fn leave_windows(&self, is_last: bool, output: &Output) {
        if is_last {
            self.log_gap(Some(host::now()), output);
        }
        let window = self.space.window.get();
        self.space
            .window
            .set(SpaceWindow { retired: window.retired + self.area().position(), ..window });
    }

    fn set_mode(&mut self, mode: Mode) {
        let mut totals = Totals::default();
        totals.add(self);
        let number = self.space.window.get().count;
        self.window =
            ThreadWindow { mode, number, switched_at: totals.retired, recorded: totals.recorded };
        self.area().set(state::TABLE, mode.table() / 8);
    }

    /// Follows its address space into or out of a window.
    fn switch(&mut self, output: &Output) -> Handled {
        if self.window.mode == Mode::Recording {
            self.end_segment(EndReason::Gap)?;
            self.area().set(state::MIRROR_IS_STALE, 1);
            self.set_mode(Mode::Skipping);
        }
        if self.must_switch() {
            self.start_segment(output)?;
            self.set_mode(Mode::Recording);
            self.log_what_came_before(output);
        }
        Ok(())
    }

    /// Starts a window with the thread's open calls, and with the heap if the trace lacks it.
    fn log_what_came_before(&self, output: &Output) {
        let log = &self.space.log;
        let stack_pointer = self.register(Gpr::RSP);
        let is_open = |call: &OpenCall| {
            call.stack_pointer >= stack_pointer
                && log
                    .memory
                    .read_word(call.stack_pointer)
                    .is_ok_and(|found| found == call.return_address)
        };
        let calls: Vec<_> = self.area().calls().filter(is_open).collect();
        let changes = log.current_heap().take_changes();
        let origins = changes.iter().flat_map(|changes| &changes.origins).flatten().copied();
        let last_byte = |return_address: u64| {
            let address = return_address.wrapping_sub(1);
            let (module, bias) = self.space.mappings.borrow().at(address)?.module?;
            Some((module, address.wrapping_sub(bias)))
        };
        let returns = calls.iter().map(|call| call.return_address).chain(origins);
        output.lines_of(returns.filter_map(last_byte).collect());
        let mut stream = self.log.drained();
        if !calls.is_empty() {
            stream.event(&Event::OpenCalls(calls));
        }
        changes.into_iter().for_each(|changes| stream.event(&Event::Heap(Box::new(changes))));
    }

    /// Makes it park after exactly `count` more instructions, or earlier to be steered again. Gives
    /// the length of the block that it must run next, if an ordinary one would overshoot.
    fn aim(&self, count: u64) -> Option<usize> {
        let area = self.area();
        if count > MAX_RECORD_DISTANCE {
            return None;
        }
        let position = area.position();
        let slack = count.saturating_sub(MAX_STEPS as u64);
        let budget = (area.get(state::BUDGET) as i64).max(-(slack.max(1) as i64));
        area.set(state::BUDGET, budget as u64);
        area.set(state::BASE, position.wrapping_sub(budget as u64));
        (slack == 0).then_some(count as usize)
    }
}

impl Supervisor<'_> {
    /// Brings all windows up to date with the counts, and the parked thread with its window.
    pub(super) fn steer(&mut self, thread: &mut Thread) -> Handled {
        let windows = self.windows;
        if *windows == Windows::default() {
            thread.set_window(true, &self.output);
            return if thread.must_switch() { thread.switch(&self.output) } else { Ok(()) };
        }
        let all = || self.threads.values().chain([&*thread]);
        let mut totals = self.ended;
        all().for_each(|thread| totals.add(thread));
        let (allowed, mut left) = windows.at(totals.retired);
        let quota = windows.limit.map_or(u64::MAX, |limit| limit.saturating_sub(totals.recorded));
        if quota == 0 {
            self.has_reached_limit = true;
            self.release_process(thread.pid, "the limit was reached", Some(thread));
            return Ok(());
        }

        let inside: Vec<_> = all()
            .filter(|thread| thread.area().is_in_function())
            .map(|thread| thread.space.id)
            .collect();
        for other in all() {
            let open = allowed && (windows.function.is_none() || inside.contains(&other.space.id));
            other.set_window(open, &self.output);
            if open {
                left = left.min(quota);
            }
        }
        let is_running =
            |other: &&Thread| other.area().parked() != Some(Parked::InSyscall) && other.is_live();
        let share = (left / (1 + self.threads.values().filter(is_running).count() as u64)).max(1);
        all().for_each(|other| {
            other.area().set(state::DEADLINE, other.area().position().saturating_add(share))
        });

        if thread.must_switch() {
            thread.switch(&self.output)?;
        }
        let last_steps = thread.aim(share);
        let entry = last_steps.and_then(|steps| self.translate_once(thread, steps));
        thread.area().set(state::NEXT_ENTRY, entry.unwrap_or(0));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedule_agrees_with_counting_one_by_one() {
        for (skip, on, period) in [(0, 1, 2), (7, 3, 10), (5, 4, 4), (0, 9, 4)] {
            let sample = Some((on.try_into().unwrap(), period.try_into().unwrap()));
            let windows = Windows { skip, sample, ..Windows::default() };
            let allowed = |n: u64| n >= skip && (n - skip) % period < on;
            for n in 0..50 {
                let change = (n..100).find(|&later| allowed(later) != allowed(n));
                assert_eq!(windows.at(n), (allowed(n), change.map_or(u64::MAX, |later| later - n)));
            }
        }
    }
}
