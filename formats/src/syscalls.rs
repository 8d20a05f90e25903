//! What each Linux x86-64 system call does to the caller's memory.
//!
//! A row lists the memory that the arguments point to. What is reached through further pointers is
//! in the trace, as [`Event::SyscallRange`](crate::trace::Event::SyscallRange). A call without a row
//! may read anything; `fork`, `clone`, `execve` and `ioctl` are among them on purpose.

use std::ops::Range;

use Rule::{Fills, Uses};
use Size::{Argument, Fixed, Returned};

/// Something that a system call does to memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It may read or write any of these bytes.
    Uses(Range<u64>),
    /// It wrote all of these bytes, and read none.
    Overwrites(Range<u64>),
    /// It may read or write anything.
    Unknown,
}

/// A call's name, if it has a row.
pub fn name(number: u64) -> Option<&'static str> {
    TABLE.binary_search_by_key(&number, |row| row.0).ok().map(|row| TABLE[row].1)
}

/// The effects of one call. `result` is `rax` after it, if it returned.
pub fn effects(number: u64, arguments: &[u64; 6], result: Option<u64>) -> Vec<Effect> {
    let Ok(row) = TABLE.binary_search_by_key(&number, |row| row.0) else {
        return vec![Effect::Unknown];
    };
    let success = result.filter(|&result| (result as i64) >= 0);
    let effect = |rule: &Rule| {
        let (Uses(pointer, size) | Fills(pointer, size)) = *rule;
        let size = match size {
            Fixed(bytes) => bytes,
            Argument(count, each) => arguments[count].saturating_mul(each),
            Returned(each) => success?.saturating_mul(each),
        };
        let start = arguments[pointer];
        let range = start..start.saturating_add(size);
        let is_certain = matches!(rule, Fills(..)) && success.is_some();
        let effect = if is_certain { Effect::Overwrites } else { Effect::Uses };
        (start != 0 && size != 0).then(|| effect(range))
    };
    TABLE[row].2.iter().filter_map(effect).collect()
}

/// What a call does with the memory that an argument, counted from 0, points to.
#[derive(Clone, Copy)]
enum Rule {
    /// It reads or writes at most this much.
    Uses(usize, Size),
    /// It writes exactly this much if it succeeds.
    Fills(usize, Size),
}

#[derive(Clone, Copy)]
enum Size {
    Fixed(u64),
    /// An argument's value, times a size.
    Argument(usize, u64),
    /// The result, times a size.
    Returned(u64),
}

const INT: Size = Fixed(4);
const WORD: Size = Fixed(8);
const TIME: Size = Fixed(16);
const TIMER: Size = Fixed(32);
const LIMIT: Size = Fixed(16);
const STAT: Size = Fixed(144);
const USAGE: Size = Fixed(144);
const SIGINFO: Size = Fixed(128);
const MESSAGE: Size = Fixed(56);
/// The longest that a socket address can be.
const ADDRESS: Size = Fixed(128);
/// The longest that a path can be. Its real end is not in the trace.
const PATH: Size = Fixed(4096);
const IOVECS: Size = Argument(2, 16);

/// Number, name and rules, by rising number.
const TABLE: &[(u64, &str, &[Rule])] = &[
    (0, "read", &[Fills(1, Returned(1))]),
    (1, "write", &[Uses(1, Argument(2, 1))]),
    (2, "open", &[Uses(0, PATH)]),
    (3, "close", &[]),
    (4, "stat", &[Uses(0, PATH), Fills(1, STAT)]),
    (5, "fstat", &[Fills(1, STAT)]),
    (6, "lstat", &[Uses(0, PATH), Fills(1, STAT)]),
    (7, "poll", &[Uses(0, Argument(1, 8))]),
    (8, "lseek", &[]),
    (9, "mmap", &[]),
    (10, "mprotect", &[]),
    (11, "munmap", &[]),
    (12, "brk", &[]),
    (13, "rt_sigaction", &[Uses(1, Fixed(32)), Uses(2, Fixed(32))]),
    (14, "rt_sigprocmask", &[Uses(1, WORD), Uses(2, WORD)]),
    // The signal frame has an event of its own.
    (15, "rt_sigreturn", &[]),
    (17, "pread64", &[Fills(1, Returned(1))]),
    (18, "pwrite64", &[Uses(1, Argument(2, 1))]),
    (19, "readv", &[Uses(1, IOVECS)]),
    (20, "writev", &[Uses(1, IOVECS)]),
    (21, "access", &[Uses(0, PATH)]),
    (22, "pipe", &[Fills(0, WORD)]),
    (24, "sched_yield", &[]),
    (25, "mremap", &[Uses(0, Argument(1, 1))]),
    (26, "msync", &[Uses(0, Argument(1, 1))]),
    (28, "madvise", &[Uses(0, Argument(1, 1))]),
    (32, "dup", &[]),
    (33, "dup2", &[]),
    (34, "pause", &[]),
    (35, "nanosleep", &[Uses(0, TIME), Uses(1, TIME)]),
    (36, "getitimer", &[Fills(1, TIMER)]),
    (37, "alarm", &[]),
    (38, "setitimer", &[Uses(1, TIMER), Uses(2, TIMER)]),
    (39, "getpid", &[]),
    (40, "sendfile", &[Uses(2, WORD)]),
    (41, "socket", &[]),
    (42, "connect", &[Uses(1, ADDRESS)]),
    (43, "accept", &[Uses(1, ADDRESS), Uses(2, INT)]),
    (44, "sendto", &[Uses(1, Argument(2, 1)), Uses(4, ADDRESS)]),
    // With MSG_TRUNC the result is not what was written.
    (45, "recvfrom", &[Uses(1, Argument(2, 1)), Uses(4, ADDRESS), Uses(5, INT)]),
    (46, "sendmsg", &[Uses(1, MESSAGE)]),
    (47, "recvmsg", &[Uses(1, MESSAGE)]),
    (48, "shutdown", &[]),
    (49, "bind", &[Uses(1, ADDRESS)]),
    (50, "listen", &[]),
    (51, "getsockname", &[Uses(1, ADDRESS), Uses(2, INT)]),
    (52, "getpeername", &[Uses(1, ADDRESS), Uses(2, INT)]),
    (53, "socketpair", &[Fills(3, WORD)]),
    (60, "exit", &[]),
    (61, "wait4", &[Uses(1, INT), Uses(3, USAGE)]),
    (62, "kill", &[]),
    (63, "uname", &[Fills(0, Fixed(390))]),
    (72, "fcntl", &[Uses(2, Fixed(32))]),
    (73, "flock", &[]),
    (74, "fsync", &[]),
    (75, "fdatasync", &[]),
    (76, "truncate", &[Uses(0, PATH)]),
    (77, "ftruncate", &[]),
    (79, "getcwd", &[Fills(0, Returned(1))]),
    (80, "chdir", &[Uses(0, PATH)]),
    (81, "fchdir", &[]),
    (82, "rename", &[Uses(0, PATH), Uses(1, PATH)]),
    (83, "mkdir", &[Uses(0, PATH)]),
    (84, "rmdir", &[Uses(0, PATH)]),
    (87, "unlink", &[Uses(0, PATH)]),
    (89, "readlink", &[Uses(0, PATH), Fills(1, Returned(1))]),
    (90, "chmod", &[Uses(0, PATH)]),
    (91, "fchmod", &[]),
    (93, "fchown", &[]),
    (95, "umask", &[]),
    (96, "gettimeofday", &[Uses(1, WORD), Fills(0, TIME)]),
    (97, "getrlimit", &[Fills(1, LIMIT)]),
    (98, "getrusage", &[Fills(1, USAGE)]),
    (99, "sysinfo", &[Fills(0, Fixed(112))]),
    (100, "times", &[Fills(0, Fixed(32))]),
    (102, "getuid", &[]),
    (104, "getgid", &[]),
    (107, "geteuid", &[]),
    (108, "getegid", &[]),
    (110, "getppid", &[]),
    (111, "getpgrp", &[]),
    (127, "rt_sigpending", &[Uses(0, WORD)]),
    (128, "rt_sigtimedwait", &[Uses(0, WORD), Uses(1, SIGINFO), Uses(2, TIME)]),
    (130, "rt_sigsuspend", &[Uses(0, WORD)]),
    (131, "sigaltstack", &[Uses(0, Fixed(24)), Uses(1, Fixed(24))]),
    (137, "statfs", &[Uses(0, PATH), Fills(1, Fixed(120))]),
    (138, "fstatfs", &[Fills(1, Fixed(120))]),
    (149, "mlock", &[]),
    (150, "munlock", &[]),
    (158, "arch_prctl", &[Uses(1, WORD)]),
    (160, "setrlimit", &[Uses(1, LIMIT)]),
    (186, "gettid", &[]),
    (200, "tkill", &[]),
    (201, "time", &[Fills(0, WORD)]),
    (202, "futex", &[Uses(0, INT), Uses(3, TIME), Uses(4, INT)]),
    (203, "sched_setaffinity", &[Uses(2, Argument(1, 1))]),
    (204, "sched_getaffinity", &[Fills(2, Returned(1))]),
    // The padding between entries is not written.
    (217, "getdents64", &[Uses(1, Returned(1))]),
    (218, "set_tid_address", &[Uses(0, INT)]),
    (221, "fadvise64", &[]),
    (228, "clock_gettime", &[Fills(1, TIME)]),
    (229, "clock_getres", &[Fills(1, TIME)]),
    (230, "clock_nanosleep", &[Uses(2, TIME), Uses(3, TIME)]),
    (231, "exit_group", &[]),
    (232, "epoll_wait", &[Fills(1, Returned(12))]),
    (233, "epoll_ctl", &[Uses(3, Fixed(12))]),
    (234, "tgkill", &[]),
    (247, "waitid", &[Uses(2, SIGINFO), Uses(4, USAGE)]),
    (257, "openat", &[Uses(1, PATH)]),
    (258, "mkdirat", &[Uses(1, PATH)]),
    (262, "newfstatat", &[Uses(1, PATH), Fills(2, STAT)]),
    (263, "unlinkat", &[Uses(1, PATH)]),
    (264, "renameat", &[Uses(1, PATH), Uses(3, PATH)]),
    (267, "readlinkat", &[Uses(1, PATH), Fills(2, Returned(1))]),
    (269, "faccessat", &[Uses(1, PATH)]),
    (271, "ppoll", &[Uses(0, Argument(1, 8)), Uses(2, TIME), Uses(3, WORD)]),
    (273, "set_robust_list", &[Uses(0, Argument(1, 1))]),
    (280, "utimensat", &[Uses(1, PATH), Uses(2, TIMER)]),
    (281, "epoll_pwait", &[Uses(4, WORD), Fills(1, Returned(12))]),
    (285, "fallocate", &[]),
    (288, "accept4", &[Uses(1, ADDRESS), Uses(2, INT)]),
    (290, "eventfd2", &[]),
    (291, "epoll_create1", &[]),
    (292, "dup3", &[]),
    (293, "pipe2", &[Fills(0, WORD)]),
    (295, "preadv", &[Uses(1, IOVECS)]),
    (296, "pwritev", &[Uses(1, IOVECS)]),
    (302, "prlimit64", &[Uses(2, LIMIT), Fills(3, LIMIT)]),
    (309, "getcpu", &[Fills(0, INT), Fills(1, INT)]),
    (318, "getrandom", &[Fills(0, Returned(1))]),
    (319, "memfd_create", &[Uses(0, PATH)]),
    (324, "membarrier", &[]),
    (326, "copy_file_range", &[Uses(1, WORD), Uses(3, WORD)]),
    (327, "preadv2", &[Uses(1, IOVECS)]),
    (328, "pwritev2", &[Uses(1, IOVECS)]),
    (332, "statx", &[Uses(1, PATH), Fills(4, Fixed(256))]),
    (334, "rseq", &[Uses(0, Argument(1, 1))]),
    (436, "close_range", &[]),
    (439, "faccessat2", &[Uses(1, PATH)]),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_sorted_and_uses_come_before_fills() {
        assert!(TABLE.is_sorted_by(|a, b| a.0 < b.0));
        // A path may lie in the buffer that the call then fills.
        for (_, name, rules) in TABLE {
            assert!(rules.is_sorted_by_key(|rule| matches!(rule, Fills(..))), "{name}");
        }
    }

    #[test]
    fn a_read_overwrites_only_what_it_returned() {
        let read = |result| effects(0, &[3, 0x1000, 100, 0, 0, 0], result);
        assert_eq!(read(Some(40)), [Effect::Overwrites(0x1000..0x1028)]);
        assert_eq!(read(Some(-4i64 as u64)), []);
        assert_eq!(read(None), []);
    }

    #[test]
    fn a_failed_call_overwrites_nothing() {
        let fstat = effects(5, &[3, 0x1000, 0, 0, 0, 0], Some(-9i64 as u64));
        assert_eq!(fstat, [Effect::Uses(0x1000..0x1090)]);
    }

    #[test]
    fn null_pointers_huge_sizes_and_unknown_calls_are_safe() {
        assert_eq!(effects(35, &[8, 0, 0, 0, 0, 0], Some(0)), [Effect::Uses(8..24)]);
        assert_eq!(effects(20, &[1, 8, u64::MAX, 0, 0, 0], None), [Effect::Uses(8..u64::MAX)]);
        assert_eq!(effects(57, &[0; 6], Some(0)), [Effect::Unknown]);
    }
}
