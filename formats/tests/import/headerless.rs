//! The text that simulators, courses and Pin tools write.

use rewake_formats::{
    exchange::import::{Format, ImportOptions},
    trace::AccessKind::*,
};

use crate::{accesses, assert_refused, import, import_with};

fn with_columns(names: &str) -> ImportOptions {
    ImportOptions { columns: names.split(',').map(String::from).collect(), ..Default::default() }
}

#[test]
fn a_kind_and_an_address_may_come_in_either_order_and_any_spelling() {
    let spellings = [
        ("r", "w"),
        ("R", "W"),
        ("l", "s"),
        ("LD", "ST"),
        ("Read", "Write"),
        ("load", "store"),
        ("P_MEM_RD", "P_MEM_WR"),
        ("0", "1"),
    ];
    for (load, store) in spellings {
        for (prefix, separator) in [("0x", " "), ("", "\t"), ("0x", ","), ("", ": ")] {
            let lines = [(store, "50061a00"), (load, "52355910"), (load, "50061a00")];
            let kind_first = lines.map(|(kind, at)| format!("{kind}{separator}{prefix}{at}\n"));
            let kind_last = lines.map(|(kind, at)| format!("{prefix}{at}{separator}{kind}\n"));
            for input in [kind_first.concat(), kind_last.concat()] {
                let expected = [
                    (0, Store, 0x5006_1a00, 1),
                    (0, Load, 0x5235_5910, 1),
                    (0, Load, 0x5006_1a00, 1),
                ];
                assert_eq!(accesses(&import(&input).1), expected, "{input}");
            }
        }
    }
}

#[test]
fn what_can_only_be_a_size_is_one() {
    for input in [
        "R 0x7f00 16\nW 0x7f40 8\n",
        "r 7f00 10\nw 7f40 8\n",
        "0x7f00 R 16\n0x7f40 W 8\n",
        "L 7f00 16\nS 7f40 8\n",
        " L 7f00,16\n S 7f40,8\n",
        " L 7f00;16\n S 7f40;8\n",
        "\u{a0}L\u{a0}7f00,16\n S 7f40,8\n",
        "read,0x7f00,16.0\nwrite,0x7f40,8.0\n",
        "read,0x7f00,0x10\nwrite,0x7f40,0x8\n",
        "ADDR: 0x7f00, SIZE: 16, R\nADDR: 0x7f40, SIZE: 8, W\n",
        "op=read addr=0x7f00 size=16\nop=write addr=0x7f40 size=8\n",
    ] {
        assert_eq!(
            accesses(&import(input).1),
            [(0, Load, 0x7f00, 16), (0, Store, 0x7f40, 8)],
            "{input}"
        );
    }
}

#[test]
fn an_unclear_column_is_asked_about() {
    for (input, column, names) in [
        ("s 0x7f00 1\nl 0x7f40 6\nl 0x7f80 0\n", 3, "kind,address,skip"),
        ("s 0x7f00 1\nl 0x7f40 2\nl 0x7f80 1\n", 3, "kind,address,skip"),
        ("s,0x7f00,3\nl,0x7f40,2\nl,0x7f80,5\n", 3, "kind,address,skip"),
        ("W 0x7f00 12\nR 0x7f40 3\nR 0x7f80 7\n", 3, "kind,address,skip"),
        ("W 0x7f00 0xdeadbeef\nR 0x7f40\nR 0x7f80\n", 3, "kind,address,skip"),
        ("0x7f00 WRITE 1030\n0x7f40 READ 1160\n0x7f80 READ 1165\n", 3, "address,kind,skip"),
        ("0x7f00 W 0\n0x7f40 R 1\n0x7f80 R 1\n", 3, "address,kind,skip"),
        ("0 W 0x7f00\n1 R 0x7f40\n2 R 0x7f80\n", 1, "skip,kind,address"),
        ("0 0x7f00 W\n1 0x7f40 R\n0 0x7f80 R\n", 1, "skip,address,kind"),
    ] {
        assert_refused(input, &format!("line 1: column {column}, "));
        assert_refused(input, &format!("leave it out with --columns {names}"));
        let trace = import_with(input.as_bytes(), with_columns(names)).unwrap().1;
        let expected = [(0, Store, 0x7f00, 1), (0, Load, 0x7f40, 1), (0, Load, 0x7f80, 1)];
        assert_eq!(accesses(&trace), expected, "{input}");
    }
    assert_refused("r 1000\nw 2000\n", "pass --radix");
}

#[test]
fn named_columns_get_their_meaning() {
    let input = b"3 W 0x7f00 6 50\n5 R 0x7f40 3 70\n";
    let trace = import_with(input, with_columns("thread,kind,address,size,time")).unwrap().1;
    assert_eq!(accesses(&trace), [(0, Store, 0x7f00, 6)]);
    let starts = trace.threads().iter().map(|t| (t.start.tid, t.segments[0].start_time));
    assert_eq!(Vec::from_iter(starts), [(3, 50), (5, 70)]);
    for (names, words) in [("kind,adress", "has `adress`"), ("addr,address", "twice")] {
        assert!(import_with(input, with_columns(names)).err().unwrap().contains(words));
    }
    // A header with spaces says the same.
    let trace = import("kind address time\nW 0x7f00 4\nR 0x7f40 8\n").1;
    assert_eq!(accesses(&trace), [(0, Store, 0x7f00, 1), (0, Load, 0x7f40, 1)]);
}

#[test]
fn pin_tools_may_add_threads_values_and_routines() {
    let routines =
        "RTN: main\n0x401110: R 0x604040  8 0x1\nRTN: add\n0x401120: W 0x604048  4 0x2\n#eof\n";
    let (imported, trace) = import(routines);
    assert_eq!(
        accesses(&trace),
        [(0x40_1110, Load, 0x60_4040, 8), (0x40_1120, Store, 0x60_4048, 4)]
    );
    assert_eq!(imported.remarks["lines that name a routine or an image were left out"], 2);
    for input in [
        "0x401110: R 0x604040; TID: 7\n0x401120: W 0x604048; TID: 8\n",
        "threadId: 7, 0x401110: R 0x604040\nRTN: add\nthreadId: 8, 0x401120: W 0x604048\n",
        "[tid 7] pc=0x401110 R 0x604040\n[tid 8] pc=0x401120 W 0x604048\n",
    ] {
        for format in [None, Some(Format::Pinatrace)] {
            let options = ImportOptions { format, ..ImportOptions::default() };
            let trace = import_with(input.as_bytes(), options).unwrap().1;
            assert_eq!(accesses(&trace), [(0x40_1110, Load, 0x60_4040, 1)], "{input}");
            assert_eq!(Vec::from_iter(trace.threads().iter().map(|t| t.start.tid)), [7, 8]);
        }
    }
}

#[test]
fn a_bad_line_is_not_passed_over() {
    assert_refused("r 0x7f00\nw 0x7f40\nx 0x7f80\n", "line 3: the kind is `x`");
    assert_refused("x 0x7f00\nw 0x7f40\nr 0x7f80\n", "line 1: the kind is `x`");
    assert_refused("r 0x7f00\nw\nr 0x7f80\n", "line 2: the address is missing");
    assert_refused("read 0x7f00 8\nread 0x7f40\n", "line 2: the size is missing");
    assert_refused("read 0x7f00 8E+00\nread 0x7f40 4E+00\n", "line 1: column 3");
    assert_refused("<b>S</b> 7ffc10,8\n L 7ffc18,8\n", "line 1: `<b>S</b>` is not");
}
