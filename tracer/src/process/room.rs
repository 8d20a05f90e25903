//! Keeps the recorder's memory out of the program's way, where limits make them compete.
//!
//! Before the program asks for memory, the recorder checks that the limits leave it. If not, mirrors
//! shrink: the threads take key frames, and the parts that they no longer use are unmapped. The code
//! cache is no larger than it must be, and grows on demand.

use std::ops::Range;

use super::{
    Handled, Supervisor,
    inject::{Injector, no_shared_memory},
    remap::pages,
    space::Space,
    syscalls::Call,
    thread::{Phase, Thread},
};
use crate::{
    runtime::{
        CACHE_ADDRESS, CACHE_SIZE, Mode,
        routines::routines,
        state::{self, Parked},
    },
    sys::{
        limits::{Amount, Limits},
        ptrace::{Signal, Status, Tid},
        shared::segment_size,
    },
    translate::SMALL_CACHE,
};

/// Left free beyond what is asked for, for what the kernel maps by itself.
const MARGIN: i64 = 16 << 20;
/// The code of a SIGSEGV at an address that is not mapped.
const SEGV_MAPERR: i32 = 1;

/// The size of cache for a new program. The recorder maps each cache too, under its own limits.
pub fn first_cache_size(limits: Limits) -> usize {
    let own = Limits::of(Tid(std::process::id() as i32));
    if limits.count_shared_memory() || own.count_shared_memory() { SMALL_CACHE } else { CACHE_SIZE }
}

impl Thread {
    /// How much more the process would have mapped after the call, if it asks for memory.
    fn demand(&self, call: &Call) -> Option<Amount> {
        let [address, size, third, flags, ..] = call.arguments;
        let mappings = self.space.mappings.borrow();
        let size_in = |range: &Range<u64>, only_data: bool| -> u64 {
            let overlapping = mappings.overlapping(range).into_iter();
            let counted =
                overlapping.filter(|old| !only_data || is_data(old.protection.into(), old.shared));
            counted.map(|old| old.end.min(range.end) - old.start.max(range.start)).sum()
        };
        let mapped = |size, is_data| match is_data {
            true => Amount::of_data(size),
            false => Amount::of_address_space(size),
        };
        let replacing = |range: Range<u64>, new: Amount| {
            let address_space = size_in(&range, false) as i64;
            new.less(Amount { address_space, data: size_in(&range, true) as i64 })
        };
        match call.number {
            libc::SYS_mmap => {
                let new = mapped(size, is_data(third, flags as i32 & libc::MAP_SHARED != 0));
                let is_fixed = flags as i32 & libc::MAP_FIXED != 0;
                Some(if is_fixed { replacing(pages(address, size), new) } else { new })
            }
            libc::SYS_mprotect | libc::SYS_pkey_mprotect if is_data(third, false) => {
                Some(replacing(pages(address, size), Amount::of_data(size)))
            }
            libc::SYS_mremap => {
                let old = mappings.at(address)?;
                let freed = if flags as i32 & libc::MREMAP_DONTUNMAP == 0 { size } else { 0 };
                Some(mapped(third.checked_sub(freed)?, is_data(old.protection.into(), old.shared)))
            }
            libc::SYS_brk => Some(Amount::of_data(address.checked_sub(mappings.program_break?)?)),
            libc::SYS_shmat => segment_size(address as i32).map(Amount::of_address_space),
            // The margin has room for a new thread's area.
            _ => self.clone_request().map(|_| Amount::default()),
        }
    }

    /// Whether it cannot touch more of its mirror than is wanted, before it next takes a key frame.
    fn spares_surplus(&self) -> bool {
        let area = self.area();
        let is_held = match area.parked() {
            _ if !matches!(self.phase, Phase::Running) => true,
            Some(Parked::InSyscall) => true,
            Some(_) => area.get(state::WAITING) != 0,
            None => false,
        };
        is_held
            || self.window.mode == Mode::Skipping
            || area.mirror_bits() == self.space.areas.borrow().wanted_bits(area)
    }
}

fn is_data(protection: u64, is_shared: bool) -> bool {
    protection as i32 & libc::PROT_WRITE != 0 && !is_shared
}

/// The process, the resource and the address of the new limit, for a call that sets one.
fn limit_request(call: &Call) -> Option<(i32, u32, u64)> {
    let [first, second, third, ..] = call.arguments;
    match call.number {
        libc::SYS_setrlimit => Some((0, first as u32, second)),
        libc::SYS_prlimit64 => Some((first as i32, second as u32, third)),
        _ => None,
    }
}

impl Space {
    /// Whether memory is to be unmapped before any thread goes on.
    fn has_surplus(&self) -> bool {
        self.areas.borrow().has_surplus() || self.cache_is_too_large.get()
    }
}

impl Supervisor<'_> {
    /// Says whether the parked thread must let memory be unmapped before it makes its call.
    pub(super) fn needs_room_for(&mut self, thread: &Thread, call: &Call) -> bool {
        let limits = thread.space.limits.get();
        if let Some((pid, resource, address)) = limit_request(call)
            && [0, thread.pid, thread.tid.0].contains(&pid)
            && let Ok(soft) = thread.space.log.memory.read_word(address)
        {
            let lowered = limits.lowered(resource, soft);
            self.plan_room(&thread.space, thread.tid, lowered, Amount::default());
        } else if limits.exist()
            && let Some(demand) = thread.demand(call)
        {
            self.plan_room(&thread.space, thread.tid, limits, demand);
        }
        thread.space.has_surplus()
    }

    /// Catches up with the limits after a managed call. Says whether the call failed for a limit that
    /// was set from outside, and is to be made again.
    pub(super) fn follow_limits(&mut self, thread: &Thread, call: &Call, result: u64) -> bool {
        if let Some((pid, ..)) = limit_request(call) {
            thread.space.limits.set(Limits::of(thread.tid));
            let other = self.threads.values().find(|other| other.pid == pid && other.is_live());
            if let Some((space, tid)) = other.map(|other| (other.space.clone(), other.tid)) {
                space.limits.set(Limits::of(tid));
                self.plan_room(&space, tid, space.limits.get(), Amount::default());
            }
            return false;
        }
        let was_refused = match call.number {
            libc::SYS_brk => result < call.arguments[0],
            _ => result as i64 == -i64::from(libc::ENOMEM),
        };
        if !was_refused || thread.demand(call).is_none() {
            return false;
        }
        let limits = Limits::of(thread.tid);
        thread.space.limits.replace(limits) != limits
    }

    /// Says whether the fault may be that of a stack which has no room to grow, and room will be made.
    pub(super) fn needs_room_for_stack(&mut self, thread: &Thread, signal: &Signal) -> bool {
        let limits = thread.space.limits.get();
        let address = signal.detail;
        let Some(depth) = thread.stack.end.checked_sub(address) else { return false };
        let is_in_stack =
            (signal.number, signal.code) == (libc::SIGSEGV, SEGV_MAPERR) && depth <= limits.stack;
        if !is_in_stack || !limits.count_shared_memory() {
            return false;
        }
        let mapped = thread.tid.status_field("VmStk");
        let mapped = mapped.and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
        let growth = depth.saturating_sub(mapped.unwrap_or(0) << 10);
        self.plan_room(&thread.space, thread.tid, limits, Amount::of_address_space(growth));
        thread.space.has_surplus()
    }

    /// Decides what to unmap so that `demand` fits. `tid` is any thread of the space.
    fn plan_room(&mut self, space: &Space, tid: Tid, limits: Limits, demand: Amount) {
        if !limits.exist() {
            return;
        }
        let mut left = limits.room(tid).less(demand);
        if left.least() >= MARGIN {
            return;
        }
        let (cache, needed_cache) = space.code.borrow().sizes();
        let cuts_cache = left.address_space < MARGIN && cache > 2 * needed_cache;
        if cuts_cache {
            left.address_space += (cache - needed_cache) as i64;
        }
        let spare = space.areas.borrow().spare_size();
        // A program may ask for what it could never have, and that is no reason to shrink.
        if demand != Amount::default() && left.least() + spare < 0 {
            let areas =
                space.areas.borrow().ranges().map(|area| area.end - area.start).sum::<u64>();
            let held = areas as i64 + if cuts_cache { needed_cache } else { cache } as i64;
            if left.address_space + held >= 0 && left.data + spare >= 0 {
                let size = (held - spare) >> 20;
                self.warn(format!(
                    "the program was refused memory that it could have had without the \
                     recorder's {size} MiB; raise `ulimit -v` by that much"
                ));
            }
            return;
        }
        if cuts_cache {
            space.cache_is_too_large.set(true);
            space.log.call_attention();
        }
        if space.areas.borrow_mut().want_freed(MARGIN - left.least()) {
            space.code.borrow_mut().mask_addresses();
            space.log.next_round();
        }
    }

    /// Has the parked thread unmap what is to go, and enlarge a cache that is nearly full. Says
    /// whether it is done, or must wait for other threads' key frames.
    pub(super) fn resize_memory(&mut self, thread: &mut Thread) -> Handled<bool> {
        let space = thread.space.clone();
        let (cache, needed_cache) = space.code.borrow().sizes();
        let larger_cache = (cache < needed_cache).then_some((cache + cache / 2).max(needed_cache));
        let larger_cache = larger_cache.map(|size| size.min(CACHE_SIZE));
        if let Some(size) = larger_cache {
            let growth = Amount::of_address_space((size - cache) as u64);
            self.plan_room(&space, thread.tid, space.limits.get(), growth);
        }
        if larger_cache.is_none() && !space.has_surplus() || thread.stop == Status::GroupStop {
            return Ok(true);
        }
        let mut siblings = self.threads.values().filter(|other| other.space.id == space.id);
        if !siblings.all(Thread::spares_surplus) {
            return Ok(false);
        }
        let mut injector = self.injector(thread)?;
        space.areas.borrow_mut().unmap_surplus(&mut injector)?;
        if space.cache_is_too_large.take() {
            shrink_cache(&space, &mut injector)?;
        }
        if let Some(size) = larger_cache {
            let cache = &mut space.code.borrow_mut().cache;
            let memory = cache.copy_memory(size).map_err(no_shared_memory)?;
            injector.attach_cache(&memory, size, libc::SHM_REMAP)?;
            cache.move_to(memory, size);
        }
        Ok(true)
    }

    /// Gives a process that goes on untraced what a leaving thread no longer needs.
    pub(super) fn unmap_for_leaving(&mut self, thread: &mut Thread) -> Handled {
        let space = thread.space.clone();
        let mut injector = self.injector(thread)?;
        shrink_cache(&space, &mut injector)?;
        space.areas.borrow_mut().unmap_unused(thread.area(), &mut injector)
    }

    fn injector(&mut self, thread: &mut Thread) -> Handled<Injector<'_>> {
        thread.stop = Status::Syscall;
        Injector::new(thread.tid, routines().bare_syscall, &mut self.postponed)
    }
}

fn shrink_cache(space: &Space, injector: &mut Injector) -> Handled {
    let cache = &mut space.code.borrow_mut().cache;
    let size = cache.needed_size().min(cache.size());
    injector.unmap(CACHE_ADDRESS + size as u64..CACHE_ADDRESS + cache.size() as u64)?;
    cache.shrink(size);
    Ok(())
}
