//! The calls whose use of memory depends on a command or on flags.

use super::{
    MSG_TRUNC,
    rules::{
        INT, PATH,
        Rule::{self, Anything, Changes, Fills, Reads, ReadsAll, Writes},
        Size::{Argument, Fitting, Fixed},
        TIME, WORD,
    },
};

// The requests whose further buffers `pointers` finds.
pub const SIOCGIFCONF: u32 = 0x8912;
pub const SIOCETHTOOL: u32 = 0x8946;
pub const FS_IOC_FIEMAP: u32 = 0xc020_660b;

pub fn recvfrom(flags: u32) -> Vec<Rule> {
    let rule = if u64::from(flags) & MSG_TRUNC == 0 { Fills } else { Writes };
    vec![rule(1, Fitting(2, 1))]
}

pub fn ioctl(request: u32) -> Vec<Rule> {
    const TERMIOS: u64 = 36;
    const IFREQ: u64 = 40;
    vec![match request {
        // Terminals and descriptors, with a number or nothing.
        0x5409..=0x540e
        | 0x541d
        | 0x5422
        | 0x5425
        | 0x5427
        | 0x5428
        | 0x5437
        | 0x5441
        | 0x5450
        | 0x5451 => return Vec::new(),
        0x5401 => Fills(2, Fixed(TERMIOS)),
        // Setting a terminal up is so rare that reading everything hides next to nothing.
        0x5402..=0x5404 | 0x5414 => ReadsAll,
        // TIOCGWINSZ, FIOQSIZE and BLKGETSIZE.
        0x5413 | 0x5460 | 0x1260 => Fills(2, WORD),
        // Such as FIONREAD and BLKSSZGET; such as FIONBIO.
        0x540f
        | 0x5411
        | 0x5415
        | 0x5419
        | 0x541b
        | 0x5424
        | 0x5429
        | 0x125e
        | 0x1268
        | 0x1278..=0x127c
        | 0x8903..=0x8905
        | 0x894b => Fills(2, INT),
        0x5410
        | 0x5412
        | 0x5416..=0x5418
        | 0x541a
        | 0x5420
        | 0x5421
        | 0x5423
        | 0x5452
        | 0x8901
        | 0x8902 => Reads(2, INT),
        // The time stamps of a socket.
        0x8906 | 0x8907 => Fills(2, TIME),
        // Network interfaces and neighbours.
        SIOCGIFCONF => Changes(2, Fixed(16)),
        0x8910
        | 0x8913..=0x8927
        | 0x8933
        | 0x8942
        | 0x8943
        | SIOCETHTOOL..=0x8949
        | 0x8970
        | 0x8971 => Changes(2, Fixed(IFREQ)),
        0x8953..=0x8955 => Changes(2, Fixed(68)),
        FS_IOC_FIEMAP => Changes(2, Fixed(32)),
        _ => return encoded_ioctl(request),
    }]
}

/// Newer requests state a size. A driver may ignore their direction, and may follow pointers.
fn encoded_ioctl(request: u32) -> Vec<Rule> {
    let size = u64::from(request >> 16 & 0x3fff);
    let has_no_pointers = match request as u16 {
        // FICLONE and FICLONERANGE; BLKBSZGET to BLKGETSIZE64; a file's flags and version.
        0x9409 | 0x940d | 0x1270..=0x1272 | 0x6601 | 0x6602 | 0x7601 | 0x7602 => true,
        // Extended flags; TCGETS2 and its kin; a perf event's period and id.
        0x581f | 0x5820 | 0x542a..=0x542d | 0x2404 | 0x2407 => true,
        // Those that turn a perf event on and off, and have no size.
        0x2400..=0x2403 | 0x2405 => return Vec::new(),
        // The state of the random pool; a pseudo-terminal's number, lock and modes.
        0x5200 | 0x5430 | 0x5431 | 0x5438..=0x5440 => true,
        _ => false,
    };
    vec![if has_no_pointers && size > 0 { Changes(2, Fixed(size)) } else { Anything }]
}

pub fn fcntl(command: u32) -> Vec<Rule> {
    const LOCK: u64 = 32;
    match command {
        6 | 7 | 37 | 38 => vec![Reads(2, Fixed(LOCK))],
        // An owner, or a hint of a file's lifetime.
        15 | 1036 | 1038 => vec![Reads(2, WORD)],
        16 | 17 | 1035 | 1037 => vec![Fills(2, WORD)],
        0..=4 | 8..=11 | 1024..=1034 => Vec::new(),
        _ => vec![Changes(2, Fixed(LOCK))],
    }
}

pub fn futex(operation: u32) -> Vec<Rule> {
    match operation & 0x7f {
        // Waiting; waking and moving waiters; the same with a change of the second word.
        0 | 9 => vec![Reads(0, INT), Reads(3, TIME)],
        1 | 3 | 4 | 10 => vec![Reads(0, INT)],
        5 => vec![Reads(0, INT), Changes(4, INT)],
        _ => vec![Changes(0, INT), Reads(3, TIME), Changes(4, INT)],
    }
}

pub fn madvise(advice: u32) -> Vec<Rule> {
    match advice {
        // MADV_DONTNEED and the others that discard, after which an earlier store is out of sight.
        4 | 8 | 9 | 24 | 100.. => vec![Reads(0, Argument(1, 1))],
        _ => Vec::new(),
    }
}

pub fn prctl(option: u32) -> Vec<Rule> {
    const NAME: u64 = 16;
    match option {
        15 => vec![Reads(1, Fixed(NAME))],
        16 => vec![Fills(1, Fixed(NAME))],
        // Those that give a setting through a pointer.
        2 | 25 | 37 => vec![Fills(1, INT)],
        40 => vec![Fills(1, WORD)],
        62 => vec![Changes(4, WORD)],
        // A seccomp filter, a memory map, and the selector of user dispatch.
        22 | 35 | 59 => vec![ReadsAll],
        // PR_SET_VMA and PR_GET_AUXV.
        0x5356_4d41 => vec![Reads(4, Fixed(80))],
        0x4155_5856 => vec![Fills(1, Fitting(2, 1))],
        // The last is PR_SET_PTRACER.
        0..=78 | 0x5961_6d61 => Vec::new(),
        _ => vec![Anything],
    }
}

pub fn arch_prctl(code: u32) -> Vec<Rule> {
    match code {
        // The bases of fs and gs, the permitted register state, address tags, and the shadow stack.
        0x1003 | 0x1004 | 0x1021 | 0x1022 | 0x1024 | 0x4001 | 0x4003 | 0x5005 => {
            vec![Fills(1, WORD)]
        }
        _ => Vec::new(),
    }
}

pub fn setsockopt(option: u32) -> Vec<Rule> {
    match option {
        // A filter's program lies behind a pointer.
        26 | 51 => vec![ReadsAll],
        _ => vec![Reads(3, Argument(4, 1))],
    }
}

pub fn semctl(command: u32) -> Vec<Rule> {
    /// The values of the largest set.
    const ALL: u64 = 2 * 32_000;
    match command & 0xff {
        13 => vec![Writes(3, Fixed(ALL))],
        17 => vec![Reads(3, Fixed(ALL))],
        1..=3 | 18..=20 => vec![Changes(3, Fixed(104))],
        _ => Vec::new(),
    }
}

pub fn keyctl(operation: u32) -> Vec<Rule> {
    match operation {
        // Describing a key, reading it, and getting its label.
        6 | 11 | 17 => vec![Writes(2, Argument(3, 1))],
        0..=22 => vec![ReadsAll],
        _ => vec![Anything],
    }
}

pub fn ptrace(request: u32) -> Vec<Rule> {
    match request {
        1..=3 | 0x4201 => vec![Fills(3, WORD)],
        // Registers, and a signal's details.
        12..=15 | 0x4202 | 0x4203 => vec![Changes(3, Fixed(512))],
        0 | 4..=9 | 16 | 17 | 24 | 0x4200 | 0x4206..=0x4208 => Vec::new(),
        _ => vec![Anything],
    }
}

pub fn io_uring_register(operation: u32) -> Vec<Rule> {
    match operation & 0x7fff_ffff {
        // A probe is as long as a path at most. The others write back into their own structure.
        8 => vec![Changes(2, PATH)],
        0..=31 => vec![ReadsAll, Changes(2, Fixed(64))],
        _ => vec![Anything],
    }
}
