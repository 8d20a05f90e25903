//! A small valid input in each format.

use std::{io::Write, path::Path};

use rewake_formats::{
    exchange::{
        export::{
            Accessed, Champsim, Compression, Compressor, Events, Executed, Exporter, Facts,
            RecordLayout,
        },
        import::Format,
    },
    trace::{AccessKind, Traits},
};

/// The endings of the names of compressed files.
pub const COMPRESSIONS: [&str; 6] = ["gz", "xz", "bz2", "zst", "lz4", "sz"];

/// Each has a store, then a load, then a read-modify-write.
pub fn sample(format: Format) -> Vec<u8> {
    let mut file = Vec::new();
    let facts = Facts { length: 3, ..Facts::default() };
    match format {
        Format::Lackey => file.extend(
            b"==7== Lackey\nI  0040a000,3\n S 7ffc10,8\nI  0040a003,3\n L 60a040,4\nI  0040a006,3\n M 7ffc10,8\n",
        ),
        Format::Dinero => file.extend(
            b"i 40a000 3\nw 7ffc10 8\ni 40a003 3\nr 60a040 4\ni 40a006 3\nr 7ffc10 8\nw 7ffc10 8\n",
        ),
        Format::Pinatrace => file.extend(
            b"0x40a000: W 0x7ffc10 8\n0x40a003: R 0x60a040 4\n0x40a006: R 0x7ffc10 8\n0x40a006: W 0x7ffc10 8\n#eof\n",
        ),
        Format::Text => file.extend(
            b"0x40a000: store 0x7ffc10 8 TID: 4\n0x40a003: load 0x60a040 4 TID: 4\n0x40a006: modify 0x7ffc10 8 TID: 4\n",
        ),
        Format::Csv => file.extend(
            b"thread,time,ip,kind,address,size\n4,10,0x40a000,store,0x7ffc10,8\n4,12,0x40a003,load,0x60a040,4\n4,15,0x40a006,modify,0x7ffc10,8\n",
        ),
        Format::Drmemtrace => file.extend(entries(&[
            (25, 0, 7),           // header
            (22, 4, 41),          // thread
            (24, 4, 40),          // process
            (28, 2, 1000),        // time
            (47, 3, 0x24_0489),   // encoding
            (10, 3, 0x40_a000),   // instruction
            (1, 8, 0x7f_fc10),    // write
            (17, 1, 3),           // a bundle of one instruction
            (0, 4, 0x60_a040),    // read
            (28, 2, 1010),
            (10, 3, 0x40_a006),
            (0, 8, 0x7f_fc10),
            (1, 8, 0x7f_fc10),
            (23, 4, 41),          // thread exit
            (26, 0, 0),           // footer
        ])),
        Format::Champsim => run(Champsim::new(&mut file, RecordLayout::Standard), &facts),
        Format::Parquet => run(Events::new(&mut file).unwrap(), &facts),
    }
    file
}

/// A drmemtrace file, from each entry's type, size and value.
pub fn entries(all: &[(u16, u16, u64)]) -> Vec<u8> {
    let bytes = |&(kind, size, value): &(u16, u16, u64)| {
        [&kind.to_le_bytes()[..], &size.to_le_bytes(), &value.to_le_bytes()].concat()
    };
    all.iter().flat_map(bytes).collect()
}

fn run<'a>(mut exporter: impl Exporter<'a>, facts: &'a Facts) {
    use AccessKind::*;
    let accesses = [(Store, 0x7f_fc10, 8), (Load, 0x60_a040, 4), (Modify, 0x7f_fc10, 8)];
    for (position, (kind, address, size)) in (0..).zip(accesses) {
        let ip = 0x40_a000 + 3 * position;
        let traits = Traits::default();
        exporter.instruction(Executed { ip, position, retires: true, facts, traits }).unwrap();
        exporter.access(Accessed { kind, address, size, old: &[], new: &[] }).unwrap();
    }
    exporter.end_thread().unwrap();
    exporter.finish().unwrap();
}

pub fn compressed(bytes: &[u8], ending: &str) -> Vec<u8> {
    let mut file = Vec::new();
    let how = Compression::of_name(&Path::new("file").with_extension(ending), &Compression::ALL);
    let mut out = Compressor::new(how.unwrap(), &mut file).unwrap();
    out.write_all(bytes).unwrap();
    out.finish().unwrap();
    file
}
