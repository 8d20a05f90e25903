//! The limits in `docs/exchange.md`. Endless inputs show that a refusal needs no more than a start.

use std::{
    fmt::Write,
    io::{self, Read},
};

use rewake_formats::exchange::import::{Format, ImportOptions, import_stream};

use crate::{assert_refused, import_with, samples::compressed};

fn refusal(input: impl Read, format: Format) -> String {
    let options = ImportOptions { format: Some(format), ..ImportOptions::default() };
    import_stream(input, &options, &mut io::sink()).unwrap_err().to_string()
}

#[test]
fn endless_inputs_without_records_are_refused() {
    let line = b"0 10\n".chain(io::repeat(b'0'));
    assert!(refusal(line, Format::Dinero).starts_with("line 2: it has over 65536 bytes"));
    let quote = b"address\n\"".chain(io::repeat(b'\n'));
    assert!(refusal(quote, Format::Csv).starts_with("line 2: its row has over 65536 bytes"));
    assert!(refusal(io::repeat(b'\n'), Format::Lackey).contains("no record for"));
    assert!(refusal(io::repeat(0), Format::Champsim).starts_with("byte 0: a record is all zeros"));
}

#[test]
fn the_unpacked_size_is_limited() {
    let packed = compressed("0 10\n".repeat(1000).as_bytes(), "zst");
    let limited =
        |size| import_with(&packed, ImportOptions { max_size: Some(size), ..Default::default() });
    assert_eq!(limited(5000).unwrap().0.loads, 1000);
    assert!(limited(4999).err().unwrap().contains("pass a larger --max-size"));
    assert_refused(compressed(&compressed(&packed, "gz"), "gz"), "more than 2 times over");
}

#[test]
fn the_number_of_threads_is_limited() {
    let mut input = String::from("thread,address\n");
    (0..=65_536).for_each(|thread| writeln!(input, "{thread},0x10").unwrap());
    assert_refused(input, "line 65538: it has over 65536 threads");
}
