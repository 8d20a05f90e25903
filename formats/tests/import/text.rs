//! Text as people save it.

use rewake_formats::{
    exchange::import::{Format, ImportOptions, Radix},
    trace::{AccessKind::*, AddressStep},
};

use crate::{SAMPLE, accesses, assert_refused, import, import_with, samples::sample, steps};

#[test]
fn however_it_is_saved_it_gives_the_same() {
    for format in [Format::Lackey, Format::Dinero, Format::Pinatrace, Format::Text, Format::Csv] {
        let clean = String::from_utf8(sample(format)).unwrap();
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            format!("\u{feff}{clean}"),
            clean.to_uppercase(),
            clean.to_lowercase(),
            clean.replace("0x", ""),
            clean.replace(" 7ffc", " 0x7ffc"),
            clean.replace('\n', "  \n\n# a comment, with commas\n"),
            format!("Address trace of run 7\nexported today; by me\n\n{clean}"),
            clean.replace([' ', ','], "\t"),
            clean.replace([' ', ','], ";"),
            clean.replace(',', " "),
            clean.replace(',', ", "),
            clean.trim_end().into(),
        ];
        for input in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let (imported, trace) = import(&input);
            let shown = String::from_utf8_lossy(&input);
            assert_eq!(
                (imported.format, accesses(&trace)),
                (format.name(), SAMPLE.into()),
                "{shown}"
            );
        }
    }
}

#[test]
fn columns_may_be_reordered_quoted_extra_or_missing() {
    let (imported, trace) = import(
        "\"Size (bytes)\",note,Addr,R/W\n8,\"two\nlines, \"\"quoted\"\"\",0x10,W\n,,,\n4.0,,\"0x20\",r\n",
    );
    assert_eq!(accesses(&trace), [(0, Store, 0x10, 8), (0, Load, 0x20, 4)]);
    assert!(imported.remarks.contains_key("these columns were not used: `note`"));
    for input in ["address\n0x10\n0x2a", "10\n2a\n", "# size addr\n1 10\n1 2a\n"] {
        assert_eq!(accesses(&import(input).1), [(0, Load, 0x10, 1), (0, Load, 0x2a, 1)]);
    }
}

#[test]
fn an_unclear_radix_is_asked_for() {
    let input = "address\n4096\n8192\n";
    assert_refused(input, "line 2: the address `4096` may be decimal or hexadecimal; pass --radix");
    assert_refused("address\n0x10\n4096\n", "line 3: the address `4096` may be");
    for (radix, address) in [(Radix::Decimal, 4096), (Radix::Hexadecimal, 0x4096)] {
        let options = ImportOptions { radix: Some(radix), ..ImportOptions::default() };
        assert_eq!(accesses(&import_with(input.as_bytes(), options).unwrap().1)[0].2, address);
    }
    assert_eq!(accesses(&import("address\n4096\n18446744073709551615").1)[0].2, 4096);
}

#[test]
fn a_bad_line_gets_its_number_and_cause() {
    for (input, words) in [
        ("0 10\r\n\r\n7 20\r\n", "line 3: `7` is not one of Dinero's labels"),
        ("0 1g\n0 10\n", "line 1: the address `1g` is no whole hexadecimal number"),
        ("r 10 4\nw 10\n", "line 2: the size is missing"),
        ("I  400000,3\nhello\n", "line 2: `hello` is not I, L, S or M"),
        (" L 400000,0\n", "line 1: an access has size 0"),
        ("0x1: R 0x10\n0x1: \x1b 0x10\n", "line 2: `\\u{1b}` is not R or W"),
        ("address\n0x10000000000000000\n", "line 2: the address `0x10000000000000000` is no"),
        ("address,size\n1.4E+14,8\n", "line 2: the address `1.4E+14` is no whole decimal"),
        ("address,kind\n0x1,jump\n", "line 2: the kind is `jump`"),
        ("address,kind\n0x1,load\n,load\n", "line 3: the address is missing"),
        ("address,size\n0x1,1,024\n", "line 2: `024` is in no column"),
        ("address,time\n0x1,5\n0x2,4\n", "line 3: its time, 4, is before"),
        ("address,note\n0x1,\"open\n0x2,\n", "line 2: a quote is never closed"),
        ("address,Address\n0x1,0x2\n", "two columns `address`"),
        ("address,size\n0x1,1.000\n", "line 2: the size `1.000` is no whole decimal"),
        ("size,address\n8,0x1\n#DIV/0!,0x2\n", "line 3: the size `#DIV/0!` is no"),
        ("tid,address\n1,0x1\ninf,0x2\n", "line 3: one thread has a name and another a number"),
        ("thread,time\n1,10\n", "it has no column `address`"),
        ("a,b,c\n1,10,20\n", "its format is unknown"),
        ("address,size\n", "no instructions or accesses"),
        ("dear reader\n", "its format is unknown"),
        ("", "it is empty"),
    ] {
        assert_refused(input, words);
    }
}

#[test]
fn what_is_left_out_is_counted() {
    let (imported, trace) = import("My trace\n0 10\n1 10\n4 0\n5 0\n");
    // Without instructions, nothing says that one made both.
    assert_eq!(accesses(&trace), [(0, Load, 0x10, 1), (0, Store, 0x10, 1)]);
    assert_eq!(imported.remarks["flushes were left out"], 2);
    assert_eq!(imported.remarks["lines above the first record were taken as a title"], 1);
}

/// The time of each of a thread's accesses, which must lie between equal stamps.
fn times(input: &str, thread: usize) -> Vec<u64> {
    let trace = import(input).1;
    let mut now = trace.threads()[thread].segments[0].start_time;
    let mut is_open = false;
    let mut all = vec![];
    for step in steps(&trace, thread) {
        match step {
            AddressStep::Stamp(time) => {
                assert!(!std::mem::take(&mut is_open) || time == now);
                now = time;
            }
            AddressStep::Access { .. } => (is_open, _) = (true, all.push(now)),
            _ => {}
        }
    }
    all
}

#[test]
fn threads_keep_their_times_or_else_their_order() {
    let timed = "tid,time,address\nmain,5,0x1\nworker,3,0x2\nmain,5,0x3\nmain,90,0x4\n";
    assert_eq!([times(timed, 0), times(timed, 1)], [vec![5, 5, 90], vec![3]]);
    let untimed = "tid,address\n7,0x1\n9,0x2\n9,0x3\n7,0x4\n";
    let first = times(untimed, 0);
    let second = times(untimed, 1);
    assert!(first[0] < second[0] && second[1] < first[1]);
    assert_eq!(import(untimed).1.threads()[1].start.tid, 9);
}
