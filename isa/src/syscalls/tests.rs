use std::collections::BTreeMap;

use super::{
    Effect::{Changes, Overwrites, Reads, ReadsAll, Unknown, Writes},
    pointers::Logged,
    *,
};

fn number(name: &str) -> u64 {
    TABLE.iter().find(|row| row.1 == name).expect(name).0.into()
}

fn padded(arguments: &[u64]) -> [u64; 6] {
    std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0))
}

fn direct(name: &str, arguments: &[u64], result: i64) -> Vec<Effect> {
    effects(number(name), &padded(arguments), Some(result as u64))
}

/// Memory in which some words follow each of some addresses.
fn memory(parts: &[(u64, &[u64])]) -> impl FnMut(u64) -> u64 + use<> {
    let mut bytes = BTreeMap::new();
    for &(start, words) in parts {
        bytes.extend((start..).zip(words.iter().flat_map(|word| word.to_le_bytes())));
    }
    move |address| {
        let byte = |offset| bytes.get(&(address + offset as u64)).copied().unwrap_or(0);
        u64::from_le_bytes(std::array::from_fn(byte))
    }
}

fn pointed(name: &str, arguments: &[u64], result: u64, parts: &[(u64, &[u64])]) -> Vec<Effect> {
    pointers::effects(number(name), &padded(arguments), Some(result), &mut memory(parts))
}

#[test]
fn rows_are_sorted_and_leave_out_no_number() {
    let numbers = TABLE.iter().map(|row| row.0);
    assert!(numbers.eq((0..=336).chain(424..=471)));
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn rows_have_the_names_and_numbers_of_the_kernels_header() {
    let places = ["/usr/include/x86_64-linux-gnu/asm", "/usr/include/asm"];
    let header = places.map(|place| std::fs::read_to_string(format!("{place}/unistd_64.h")));
    let header = header.into_iter().find_map(Result::ok).expect("a C compiler comes with them");
    let definitions = header.lines().filter_map(|line| line.strip_prefix("#define __NR_"));
    let calls = Vec::from_iter(definitions.filter_map(|line| line.split_once(' ')));
    assert!(calls.len() > 300);
    for (expected, number) in calls {
        let number = number.trim().parse().unwrap();
        assert!(number > 471 || name(number) == Some(expected), "{expected}");
    }
}

#[test]
fn nothing_is_read_after_it_is_overwritten() {
    // A path may lie in the buffer that the call then fills.
    for &(number, name, _) in TABLE {
        let all = effects(number.into(), &[1 << 20; 6], Some(1));
        assert!(all.is_sorted_by_key(|effect| matches!(effect, Overwrites(_))), "{name}");
    }
}

#[test]
fn a_read_overwrites_only_what_it_returned() {
    let read = |result| effects(0, &[3, 0x1000, 100, 0, 0, 0], result);
    assert_eq!(read(Some(40)), [Overwrites(0x1000..0x1028)]);
    assert_eq!(read(Some(-4i64 as u64)), []);
    assert_eq!(read(None), []);
}

#[test]
fn a_result_beyond_the_buffer_is_not_what_was_written() {
    assert_eq!(direct("recvfrom", &[3, 1000, 100, 0], 40), [Overwrites(1000..1040)]);
    assert_eq!(direct("recvfrom", &[3, 1000, 100, MSG_TRUNC], 900), [Writes(1000..1100)]);
    assert_eq!(direct("getgroups", &[0, 1000], 5), []);
    assert_eq!(direct("flistxattr", &[3, 1000, 0], 50), []);
}

#[test]
fn a_failed_call_overwrites_nothing() {
    assert_eq!(direct("fstat", &[3, 0x1000], -9), [Reads(0x1000..0x1090)]);
}

#[test]
fn null_pointers_huge_sizes_and_unknown_calls_are_safe() {
    assert_eq!(direct("nanosleep", &[8], 0), [Reads(8..24)]);
    assert_eq!(effects(20, &[1, 8, u64::MAX, 0, 0, 0], None), [Reads(8..u64::MAX)]);
    assert_eq!(direct("fork", &[], 0), [ReadsAll]);
    assert_eq!(effects(1000, &[0; 6], Some(0)), [Unknown]);
    for &(number, ..) in TABLE {
        for value in [0, 1, u64::MAX] {
            let number = number.into();
            let arguments = [value; 6];
            let result = Some(value >> 1);
            let mut all = effects(number, &arguments, result);
            all.extend(pointers::effects(number, &arguments, result, &mut |_| value));
            let remote = pointers::remote(number, &arguments, result, &mut |_| value);
            all.extend(remote.into_iter().flat_map(|remote| remote.effects));
            assert!(all.iter().all(|effect| effect.range().start <= effect.range().end));
        }
    }
}

#[test]
fn commands_have_their_own_directions() {
    let ioctl = |request| direct("ioctl", &[1, request, 1000], 0);
    assert_eq!(ioctl(0x5401), [Overwrites(1000..1036)], "TCGETS");
    assert_eq!(ioctl(0x5421), [Reads(1000..1004)], "FIONBIO");
    assert_eq!(ioctl(0x5451), [], "FIOCLEX");
    assert_eq!(ioctl(0x8008_1272), [Changes(1000..1008)], "BLKGETSIZE64");
    assert_eq!(ioctl(0x2285), [Unknown], "SG_IO");
    assert_eq!(ioctl(0xc018_1b01), [Unknown], "RDMA_VERBS_IOCTL");
    let interfaces = pointed("ioctl", &[1, 0x8912, 80], 0, &[(80, &[40, 1000])]);
    assert_eq!(interfaces, [Writes(1000..1040)], "SIOCGIFCONF");
    assert_eq!(direct("prctl", &[16, 1000], 0), [Overwrites(1000..1016)]);
    assert_eq!(direct("fcntl", &[3, 4, 1000], 0), []);
    assert_eq!(direct("select", &[65, 1000], 0), [Changes(1000..1016)]);
    assert_eq!(direct("msgrcv", &[1, 1000, 90], 30), [Overwrites(1000..1038)]);
}

#[test]
fn a_vector_is_filled_in_order() {
    let vector: &[_] = &[(80, &[1000, 10, 0, 0, 2000, 10, 3000, 10][..])];
    let found = pointed("process_vm_readv", &[1, 80, 4], 14, vector);
    assert_eq!(found, [Overwrites(1000..1010), Overwrites(2000..2004)]);
    assert_eq!(pointed("process_vm_readv", &[1, 80, 2], 14, vector), [Unknown]);
    assert_eq!(pointed("process_vm_writev", &[1, 80, 2], 14, vector), [ReadsAll]);
}

#[test]
fn only_the_messages_that_came_are_written() {
    let headers = [0, 0, 80, 1, 0, 0, 0, 0, 0, 0, 96, 1];
    let parts: &[_] = &[(80, &[1000, 10, 2000, 10][..]), (200, &headers)];
    let found = pointed("recvmmsg", &[3, 200, 2], 1, parts);
    assert!(found.contains(&Writes(1000..1010)) && found.contains(&Reads(96..112)), "{found:?}");
    assert!(found.iter().all(|effect| !effect.range().contains(&2000)), "{found:?}");
}

#[test]
fn asynchronous_requests_have_their_buffers() {
    let parts: &[_] =
        &[(8, &[200, 300][..]), (200, &[0, 0, 1, 1000, 10]), (300, &[0, 0, 0, 2000, 20])];
    let expected = [Changes(200..264), Reads(1000..1010), Changes(300..364), Writes(2000..2020)];
    assert_eq!(pointed("io_submit", &[1, 2, 8], 2, parts), expected);
    let request = |operation: u64, pointer, length| {
        let parts: &[_] = &[(64, &[operation, 0, pointer, length][..]), (200, &[1000, 10])];
        io_uring::request(64, &mut memory(parts)).split_off(1)
    };
    assert_eq!(request(23, 1000, 10), [Reads(1000..1010)]);
    assert_eq!(request(1, 200, 1), [Reads(200..216), Writes(1000..1010)]);
    assert_eq!(request(31 | 3 << 32, 1000, 10), [Writes(1000..1030)]);
    assert_eq!(request(2, 400, 1), [Reads(400..416), ReadsAll]);
    assert_eq!(request(200, 0, 0), [Unknown]);
}

#[test]
fn logged_ranges_end_with_the_result() {
    let mut logged = Logged::new(number("recvmsg"), &[0; 6], Some(14));
    let ranges =
        [(true, 50, 16), (false, 80, 48), (true, 1000, 10), (true, 2000, 10), (true, 3000, 10)];
    let found =
        ranges.into_iter().filter_map(|(writes, start, size)| logged.next(writes, start, size));
    let expected = [Writes(50..66), Reads(80..128), Overwrites(1000..1010), Overwrites(2000..2004)];
    assert_eq!(Vec::from_iter(found), expected);
}
