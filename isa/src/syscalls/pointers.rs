//! The buffers that a call reaches through pointers in memory.
//!
//! The pointers come from a copy of memory in which unknown bytes are zero. So where a call must have
//! had a buffer and the copy shows none, anything may have been touched.

use super::{
    Direction,
    Effect::{self, Changes, Overwrites, Reads, Writes},
    LONGEST_PATH, MSG_TRUNC,
    commands::{FS_IOC_FIEMAP, SIOCETHTOOL, SIOCGIFCONF},
    name, on,
};

/// Gives the 8 bytes at an address.
pub type Memory<'a> = &'a mut dyn FnMut(u64) -> u64;

/// The most buffers of one call that are told apart.
const MAX_BUFFERS: usize = 1 << 12;
/// The most entries that the kernel takes in an array of `iovec` or `mmsghdr`.
const MAX_ENTRIES: u64 = 1 << 10;
const IOVEC: u64 = 16;
const MSGHDR: u64 = 56;
const MMSGHDR: u64 = 64;
const IOCB: u64 = 64;
const IORING_ENTER_EXT_ARG: u64 = 8;
/// Offsets that hardly any file reaches but `/proc/PID/mem`.
const MEMORY_OFFSETS: std::ops::Range<u64> = 1 << 46..1 << 47;

/// Collects effects by following pointers.
pub(super) struct Walk<'a> {
    memory: Memory<'a>,
    effects: Vec<Effect>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(memory: Memory<'a>) -> Self {
        Self { memory, effects: Vec::new() }
    }

    pub(super) fn finish(self) -> Vec<Effect> {
        self.effects
    }

    pub(super) fn word(&mut self, address: u64, offset: u64) -> u64 {
        (self.memory)(address.wrapping_add(offset))
    }

    pub(super) fn int(&mut self, address: u64, offset: u64) -> u64 {
        u64::from(self.word(address, offset) as u32)
    }

    /// Notes a buffer that may be absent.
    pub(super) fn optional(&mut self, direction: Direction, start: u64, size: u64) {
        if self.effects.len() < MAX_BUFFERS {
            self.effects.extend(on(direction, start, size));
        } else {
            self.lose(direction);
        }
    }

    /// Notes a buffer that the call must have had.
    pub(super) fn buffer(&mut self, direction: Direction, start: u64, size: u64) {
        match start == 0 || size == 0 {
            true => self.lose(direction),
            false => self.optional(direction, start, size),
        }
    }

    /// Notes that a buffer could be anywhere.
    pub(super) fn lose(&mut self, direction: Direction) {
        let effect = if direction(0..0).writes() { Effect::Unknown } else { Effect::ReadsAll };
        if self.effects.last() != Some(&effect) {
            self.effects.push(effect);
        }
    }

    /// Notes the buffers of an array of `iovec`: whole, or as far as the bytes that were `moved`.
    fn vector_within(&mut self, direction: Direction, array: u64, count: u64, moved: Option<u64>) {
        let mut left = moved.unwrap_or(u64::MAX);
        let first = self.effects.len();
        let mut is_whole = true;
        for offset in (0..count.min(MAX_ENTRIES)).map(|index| index * IOVEC) {
            let start = self.word(array, offset);
            let size = self.word(array, offset + 8).min(left);
            is_whole &= start != 0 && size != 0;
            left -= if start == 0 { 0 } else { size };
            self.optional(direction, start, size);
        }
        if moved.map_or(!is_whole, |_| left > 0) {
            // The bytes of an unknown entry may come before those of a known one.
            self.effects.truncate(first);
            self.lose(direction);
        }
    }

    /// Notes an array of `iovec` and its buffers.
    pub(super) fn vector(&mut self, direction: Direction, array: u64, count: u64) {
        self.buffer(Reads, array, count.saturating_mul(IOVEC));
        self.vector_within(direction, array, count, None);
    }

    /// Notes a `msghdr` and all that it points to. Its data is left out if it has no `direction`.
    pub(super) fn message(&mut self, header: u64, rest: Direction, data: Option<Direction>) {
        let [name, array, count, control, control_size] =
            [0, 16, 24, 32, 40].map(|offset| self.word(header, offset));
        let name_size = self.int(header, 8);
        self.optional(rest, header, MSGHDR);
        self.optional(rest, name, name_size);
        self.optional(rest, control, control_size);
        match data {
            Some(direction) => self.vector(direction, array, count),
            None => self.optional(Reads, array, count.saturating_mul(IOVEC)),
        }
    }

    fn messages(&mut self, array: u64, count: u64, rest: Direction, data: Option<Direction>) {
        for index in 0..count.min(MAX_ENTRIES) {
            self.message(array.wrapping_add(index * MMSGHDR), rest, data);
        }
    }

    fn ioctl(&mut self, request: u32, argument: u64) {
        match request {
            // Without a buffer, it asks for the size of one.
            SIOCGIFCONF => {
                let size = self.int(argument, 0);
                let buffer = self.word(argument, 8);
                self.optional(Writes, buffer, size);
            }
            SIOCETHTOOL => {
                let command = self.word(argument, 16);
                self.buffer(Changes, command, LONGEST_PATH);
            }
            FS_IOC_FIEMAP => {
                let extents = self.int(argument, 24);
                self.optional(Writes, argument.wrapping_add(32), extents * 56);
            }
            _ => {}
        }
    }

    /// Notes a request for asynchronous I/O.
    fn iocb(&mut self, address: u64) {
        if address == 0 {
            return self.lose(Changes);
        }
        let buffer = self.word(address, 24);
        let size = self.word(address, 32);
        self.optional(Changes, address, IOCB);
        match self.word(address, 16) as u16 {
            0 => self.buffer(Writes, buffer, size),
            1 => self.buffer(Reads, buffer, size),
            7 => self.vector(Writes, buffer, size),
            8 => self.vector(Reads, buffer, size),
            // Syncing and polling.
            2 | 3 | 5 | 6 => {}
            _ => self.lose(Changes),
        }
    }
}

/// The effects of a call on the caller's memory, beyond what its arguments point to.
pub fn effects(
    number: u64,
    arguments: &[u64; 6],
    success: Option<u64>,
    memory: Memory,
) -> Vec<Effect> {
    let mut walk = Walk::new(memory);
    let [_, array, count, ..] = *arguments;
    let count = u64::from(count as u32);
    match (name(number).unwrap_or_default(), success) {
        ("readv" | "preadv" | "preadv2" | "process_vm_readv", Some(_)) => {
            walk.vector_within(Overwrites, array, count, success);
        }
        ("writev" | "pwritev" | "pwritev2" | "process_vm_writev", _) => {
            walk.vector_within(Reads, array, count, None);
        }
        // Its direction is that of the pipe's end, which the trace does not hold.
        ("vmsplice", Some(_)) => walk.vector_within(Changes, array, count, success),
        ("vmsplice", None) => walk.vector_within(Reads, array, count, None),
        ("sendmsg", _) => walk.message(array, Reads, Some(Reads)),
        ("recvmsg", _) => walk.message(array, Changes, success.and(Some(Writes))),
        ("sendmmsg", _) => walk.messages(array, count, Reads, Some(Reads)),
        ("recvmmsg", _) => {
            let received = success.unwrap_or(0).min(count);
            walk.messages(array, received, Changes, Some(Writes));
            let unused = array.wrapping_add(received * MMSGHDR);
            walk.messages(unused, count - received, Reads, None);
        }
        ("io_submit", _) => {
            // The request after the last that was taken may have been read and refused.
            let looked_at = success.unwrap_or(0).saturating_add(1).min(arguments[1]);
            for index in 0..looked_at.min(MAX_BUFFERS as u64) {
                let request = walk.word(arguments[2], index * 8);
                walk.iocb(request);
            }
        }
        ("ioctl", _) => walk.ioctl(arguments[1] as u32, arguments[2]),
        ("getsockopt", Some(_)) => {
            let room = Some(walk.int(arguments[4], 0)).filter(|&room| room > 0);
            walk.optional(Changes, arguments[3], room.unwrap_or(LONGEST_PATH));
        }
        ("pselect6" | "io_pgetevents", _) if arguments[5] != 0 => {
            let signals = walk.word(arguments[5], 0);
            walk.optional(Reads, signals, 8);
        }
        ("io_uring_enter", _) if arguments[3] & IORING_ENTER_EXT_ARG != 0 => {
            let [signals, time] = [0, 16].map(|offset| walk.word(arguments[4], offset));
            walk.optional(Reads, signals, 8);
            walk.optional(Reads, time, 16);
        }
        _ => {}
    }
    walk.finish()
}

/// What a call does to memory that it names by address, and that may be another process's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The id of the process or of one of its threads, if the call gives one.
    pub process: Option<u32>,
    /// The effects on its memory.
    pub effects: Vec<Effect>,
}

/// What a call does to a process's memory, if it is one that does.
pub fn remote(
    number: u64,
    arguments: &[u64; 6],
    success: Option<u64>,
    memory: Memory,
) -> Option<Remote> {
    let name = name(number)?;
    let moved = success?;
    let direction = if name.contains("read") { Reads } else { Writes };
    let mut walk = Walk::new(memory);
    let process = match name {
        "process_vm_readv" | "process_vm_writev" => {
            walk.vector_within(direction, arguments[3], arguments[4], success);
            Some(arguments[0] as u32)
        }
        "pread64" | "pwrite64" if MEMORY_OFFSETS.contains(&arguments[3]) => {
            walk.optional(direction, arguments[3], moved);
            None
        }
        _ => return None,
    };
    Some(Remote { process, effects: walk.finish() })
}

/// Gives a direction to the ranges that the recorder has logged for one call.
#[derive(Clone)]
pub struct Logged {
    /// The direction of the data that the call takes in.
    input: Direction,
    /// How much more of that there is.
    left: u64,
    /// Whether an array of `iovec` has come. Before it come a message's address and control data.
    has_data: bool,
}

impl Logged {
    /// Starts on a call.
    pub fn new(number: u64, arguments: &[u64; 6], success: Option<u64>) -> Self {
        let moved = success.unwrap_or(0);
        let (input, left): (Direction, _) = match name(number).unwrap_or_default() {
            "recvmsg" if arguments[2] & MSG_TRUNC != 0 => (Writes, moved),
            "readv" | "preadv" | "preadv2" | "recvmsg" | "process_vm_readv" => (Overwrites, moved),
            "vmsplice" => (Changes, moved),
            _ => (Writes, u64::MAX),
        };
        Self { input, left, has_data: false }
    }

    /// The effect on the next range, whose size is the one that the program gave.
    pub fn next(&mut self, is_written: bool, start: u64, size: u64) -> Option<Effect> {
        if !is_written {
            self.has_data = true;
            return on(Reads, start, size);
        } else if !self.has_data {
            return on(Writes, start, size);
        }
        let size = size.min(self.left);
        self.left -= size;
        on(self.input, start, size)
    }
}
