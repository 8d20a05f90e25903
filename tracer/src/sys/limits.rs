//! The limits on a process's memory, and how much they leave it.

use std::fs;

use super::ptrace::Tid;

// The kernel's numbers. C libraries differ in their type.
const RLIMIT_DATA: u32 = 2;
const RLIMIT_AS: u32 = 9;
/// What strict overcommit holds back for the administrator and for other processes, by default.
const COMMIT_RESERVE: i64 = (8 + 128) << 20;
/// Stands for no limit. It is far above any address space, and sums of a few do not overflow.
const UNLIMITED: i64 = 1 << 60;

/// Bytes, as the two kinds of limit count them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    /// All mappings.
    pub address_space: i64,
    /// Private, writable mappings.
    pub data: i64,
}

impl Amount {
    /// Memory that counts for both.
    pub fn of_data(size: u64) -> Self {
        Self { address_space: bounded(size), data: bounded(size) }
    }

    pub fn of_address_space(size: u64) -> Self {
        Self { address_space: bounded(size), data: 0 }
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            address_space: self.address_space - other.address_space,
            data: self.data - other.data,
        }
    }

    pub fn least(self) -> i64 {
        self.address_space.min(self.data)
    }
}

fn bounded(size: u64) -> i64 {
    size.min(UNLIMITED as u64) as i64
}

/// A process's soft limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    most: Amount,
    pub stack: u64,
    /// Whether the system charges for all memory that could be written, touched or not.
    is_strict: bool,
}

impl Limits {
    pub fn of(thread: Tid) -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let limits = read(&format!("/proc/{}/limits", thread.0));
        Self::parse(&limits, &read("/proc/sys/vm/overcommit_memory"))
    }

    fn parse(limits: &str, overcommit: &str) -> Self {
        let soft = |name| number_after(limits, name).unwrap_or(u64::MAX);
        let most = Amount {
            address_space: bounded(soft("Max address space")),
            data: bounded(soft("Max data size")),
        };
        Self { most, stack: soft("Max stack size"), is_strict: overcommit.trim() == "2" }
    }

    /// The limits once `setrlimit` has made one lower, if it does that.
    pub fn lowered(mut self, resource: u32, soft: u64) -> Self {
        let limit = match resource {
            RLIMIT_AS => &mut self.most.address_space,
            RLIMIT_DATA => &mut self.most.data,
            _ => return self,
        };
        *limit = bounded(soft).min(*limit);
        self
    }

    pub fn exist(self) -> bool {
        self.is_strict || self.most.least() < UNLIMITED
    }

    /// Whether shared memory counts against one, even where it is not touched.
    pub fn count_shared_memory(self) -> bool {
        self.is_strict || self.most.address_space < UNLIMITED
    }

    /// How much more the thread's process may map. It is negative if the process is over a limit.
    pub fn room(self, thread: Tid) -> Amount {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let system = if self.is_strict { read("/proc/meminfo") } else { String::new() };
        self.room_given(&read(&format!("/proc/{}/status", thread.0)), &system)
    }

    /// The room that the process need not share. Under strict overcommit, all processes have the same.
    pub fn own_room(self, thread: Tid) -> i64 {
        const SHARERS: i64 = 16;
        self.room(thread).least() / if self.is_strict { SHARERS } else { 1 }
    }

    fn room_given(self, status: &str, system: &str) -> Amount {
        let bytes = |text, name| bounded(number_after(text, name).unwrap_or(0) << 10);
        let used =
            Amount { address_space: bytes(status, "VmSize:"), data: bytes(status, "VmData:") };
        let mut room = self.most.less(used);
        if self.is_strict {
            let uncommitted = bytes(system, "CommitLimit:") - bytes(system, "Committed_AS:");
            room.data = room.data.min(uncommitted - COMMIT_RESERVE);
        }
        room
    }
}

/// The number on the line that starts with `name`.
fn number_after(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "VmPeak:\t  9 kB\nVmSize:\t  3 kB\nVmData:\t  1 kB\n";

    #[test]
    fn each_limit_leaves_its_own_room() {
        let text = "Max data size  5000  unlimited  bytes\nMax address space  2000  9000  bytes\n";
        let limits = Limits::parse(text, "0\n");
        assert_eq!(limits.room_given(STATUS, ""), Amount { address_space: -1072, data: 3976 });
        let lowered = limits.lowered(RLIMIT_DATA, 1024);
        assert_eq!(lowered.room_given(STATUS, "").data, 0);
        assert_eq!(limits.lowered(RLIMIT_AS, u64::MAX), limits);
        assert!(!Limits::parse("Max data size  unlimited  unlimited  bytes\n", "1\n").exist());
    }

    #[test]
    fn strict_overcommit_leaves_what_is_not_committed() {
        let limits = Limits::parse("", "2\n");
        let system = "CommitLimit:  3145728 kB\nCommitted_AS:  1048576 kB\n";
        assert!(limits.exist() && limits.count_shared_memory());
        assert_eq!(limits.room_given(STATUS, system).least(), (2048 - 136) << 20);
    }
}
