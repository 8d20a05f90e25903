//! What a request in an io_uring does to memory.

use super::{
    Effect::{self, Changes, Reads, Writes},
    LONGEST_ADDRESS, LONGEST_PATH,
    pointers::{Memory, Walk},
};

/// The size of a request. One of twice that size has only a driver's command in its second half.
pub const REQUEST: u64 = 64;
/// The size of an entry in a ring of provided buffers.
pub const PROVIDED: u64 = 16;

/// The request takes its buffer from those that were provided.
const IOSQE_BUFFER_SELECT: u8 = 1 << 5;
const IORING_SEND_VECTORIZED: u8 = 1 << 5;

/// The effects of the request at an address, from its submission to its completion.
pub fn request(address: u64, memory: Memory) -> Vec<Effect> {
    let mut walk = Walk::new(memory);
    let [operation, flags, send_flags, ..] = walk.word(address, 0).to_le_bytes();
    let [second, first, third] = [8, 16, 48].map(|offset| walk.word(address, offset));
    let [descriptor, length] = [4, 24].map(|offset| walk.int(address, offset));
    let selects = flags & IOSQE_BUFFER_SELECT != 0;
    walk.optional(Reads, address, REQUEST);
    match operation {
        // The forms of `read` and `recv`.
        4 | 22 | 27 | 49 if selects => {}
        4 | 22 | 27 => walk.optional(Writes, first, length),
        1 | 60 if selects => walk.optional(Reads, first, length * 16),
        1 | 60 => walk.vector(Writes, first, length),
        10 => walk.message(first, Changes, (!selects).then_some(Writes)),
        // The forms of `write` and `send`, and `madvise`.
        5 | 23 | 25 => walk.optional(Reads, first, length),
        2 | 61 => walk.vector(Reads, first, length),
        26 | 47 => {
            walk.optional(Reads, second, LONGEST_ADDRESS);
            match send_flags & IORING_SEND_VECTORIZED {
                0 => walk.optional(Reads, first, length),
                _ => walk.vector(Reads, first, length),
            }
        }
        9 | 48 => walk.message(first, Reads, (!selects).then_some(Reads)),
        // Providing buffers, whose count is in the descriptor's place.
        31 => walk.optional(Writes, first, length * descriptor),
        // Time-outs, `epoll_ctl` and futexes; a time-out's update.
        11 | 15 | 29 | 51 | 52 => walk.optional(Reads, first, 16),
        12 => walk.optional(Reads, second, 16),
        // `accept`; `connect` and `bind`.
        13 => {
            walk.optional(Changes, first, LONGEST_ADDRESS);
            walk.optional(Changes, second, 4);
        }
        16 | 56 => walk.optional(Reads, first, LONGEST_ADDRESS),
        // One path; two, or one and the structure of `openat2`.
        18 | 36 | 37 => walk.optional(Reads, first, LONGEST_PATH),
        28 | 35 | 38 | 39 => {
            walk.optional(Reads, first, LONGEST_PATH);
            walk.optional(Reads, second, LONGEST_PATH);
        }
        // `statx`.
        21 => {
            walk.optional(Reads, first, LONGEST_PATH);
            walk.optional(Writes, second, 256);
        }
        // Setting and getting extended attributes.
        41..=44 => {
            walk.optional(Reads, first, LONGEST_PATH);
            walk.optional(Reads, third, LONGEST_PATH);
            walk.optional(if operation < 43 { Reads } else { Writes }, second, length);
        }
        // Updating registered files, `waitid`, `epoll_wait`, `pipe` and `futex_waitv`.
        20 => walk.optional(Changes, first, length * 4),
        50 => walk.optional(Changes, second, 128),
        59 => walk.optional(Writes, first, length * 12),
        62 => walk.optional(Writes, first, 8),
        53 => walk.lose(Reads),
        // Those that name only descriptors and other requests.
        0 | 3 | 6..=8 | 14 | 17 | 19 | 24 | 30 | 32..=34 | 40 | 45 | 54 | 55 | 57 | 63 => {}
        _ => walk.lose(Changes),
    }
    walk.finish()
}

/// The effects of handing the kernel the entry at an address in a ring of provided buffers.
pub fn provided(address: u64, memory: Memory) -> Vec<Effect> {
    let mut walk = Walk::new(memory);
    let start = walk.word(address, 0);
    let size = walk.int(address, 8);
    walk.optional(Reads, address, PROVIDED);
    walk.optional(Writes, start, size);
    walk.finish()
}
