//! drmemtrace in its containers, ChampSim, and Parquet as others write it.

use std::{io::Write, sync::Arc};

use arrow_array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use rewake_formats::{
    exchange::import::{self as importing, Format, ImportOptions},
    trace::{AccessKind::*, AddressStep, Trace},
};

use crate::{
    SAMPLE, accesses, assert_refused, import,
    samples::{compressed, entries, sample},
    steps,
};

fn thread(pid: u64, tid: u64, body: &[(u16, u16, u64)]) -> Vec<u8> {
    entries(
        &[&[(25, 0, 7), (22, 4, tid), (24, 4, pid)], body, &[(23, 4, tid), (26, 0, 0)]].concat(),
    )
}

#[test]
fn a_zip_archive_is_read_as_its_members_in_a_row() {
    let mut file = Vec::new();
    let mut archive = rawzip::ZipArchiveWriter::new(&mut file);
    for (index, chunk) in sample(Format::Drmemtrace).chunks(60).enumerate() {
        let name = format!("chunk.{index:04}");
        let (mut member, config) = archive.new_file(name.as_str()).start().unwrap();
        let mut data = config.wrap(&mut member);
        data.write_all(chunk).unwrap();
        let (_, descriptor) = data.finish().unwrap();
        member.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    assert_eq!(accesses(&import(&file).1), SAMPLE);
    file[70] ^= 1;
    assert_refused(file, "checksum is wrong");
}

#[test]
fn a_directory_has_a_file_for_each_thread() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, bytes: &[u8]| std::fs::write(directory.path().join(name), bytes).unwrap();
    let body = |time| [(28, 2, time), (10, 2, 0x1000), (0, 8, 0x2000)];
    write("app.1.trace", &thread(1, 1, &body(50)));
    write("app.2.trace.gz", &compressed(&thread(1, 2, &body(20)), "gz"));
    write("app.3.trace.sz", &compressed(&thread(3, 3, &body(70)), "sz"));
    write("serial_schedule.bin.gz", b"not a trace");
    let read =
        |file: &mut Vec<u8>| importing::import(directory.path(), &ImportOptions::default(), file);
    let mut file = Vec::new();
    read(&mut file).unwrap();
    let trace = Trace::from_bytes(file).unwrap();
    assert_eq!((trace.thread_count(), trace.process_count()), (3, 2));
    assert_eq!(Vec::from_iter(trace.segments().map(|segment| segment.start_time)), [50, 20, 70]);
    write("app.4.trace", &thread(1, 4, &body(80))[..60]);
    assert!(read(&mut Vec::new()).unwrap_err().to_string().starts_with("`app.4.trace`: it is cut"));
}

#[test]
fn repeats_and_prefetches_are_no_instructions_or_accesses() {
    let body = [
        (30, 2, 0x10),
        (1, 1, 0x50),
        (30, 2, 0x10),
        (1, 1, 0x51),
        (29, 2, 0x10),
        (1, 1, 0x52),
        (3, 1, 0x90),
    ];
    let (imported, trace) = import(thread(1, 1, &body));
    assert_eq!((imported.instructions, imported.remarks["prefetches were left out"]), (1, 1));
    assert_eq!(accesses(&trace), [0x50, 0x51, 0x52].map(|address| (0x10, Store, address, 1)));
}

#[test]
fn changed_code_gets_its_own_site() {
    let body = [(47, 1, 0x90), (10, 1, 0x10), (10, 1, 0x10), (47, 1, 0xc3), (16, 1, 0x10)];
    let trace = import(thread(1, 1, &body)).1;
    let mut reader = trace.read_steps(&trace.threads()[0].segments[0]);
    let mut bytes = Vec::<u8>::new();
    while let Some(step) = reader.read().unwrap() {
        if step == AddressStep::Instruction(0x10) {
            bytes.extend(trace.code().sites()[reader.site().index()].bytes());
        }
    }
    assert_eq!(bytes, [0x90, 0x90, 0xc3]);
}

#[test]
fn damage_gets_its_place() {
    assert_refused(thread(1, 1, &[(99, 0, 0)]), "byte 36: an entry has the unknown type 99");
    assert_refused(entries(&[(25, 0, 8)]), "its version, 8, is above 7");
    assert_refused(&sample(Format::Champsim)[..150], "byte 128: it is cut within a record");
    let packed = compressed(&sample(Format::Lackey), "gz");
    assert_refused(&packed[..packed.len() - 9], "it is cut or damaged");
}

#[test]
fn a_long_trace_has_many_segments_that_continue_each_other() {
    let turn = entries(&[(10, 2, 0x10), (0, 8, 0x2000), (11, 2, 0x12)]);
    let input = [entries(&[(25, 0, 7)]), turn.repeat(400_000), entries(&[(26, 0, 0)])].concat();
    let trace = import(input).1;
    assert_eq!((trace.segments().count(), trace.instructions()), (2, 800_000));
    let loads =
        steps(&trace, 0).into_iter().filter(|step| matches!(step, AddressStep::Access { .. }));
    assert_eq!(loads.count(), 400_000);
}

#[test]
fn parquet_may_have_snappy_text_and_floats() {
    let table = |size| {
        let columns: [(_, ArrayRef); 3] = [
            ("Size", Arc::new(Float64Array::from(vec![Some(size), None]))),
            ("address", Arc::new(StringArray::from(vec!["1000", "20ff"]))),
            ("ip", Arc::new(Int32Array::from(vec![7, 8]))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer =
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    };
    assert_eq!(accesses(&import(table(8.0)).1), [(7, Load, 0x1000, 8), (8, Load, 0x20ff, 1)]);
    assert_refused(table(0.5), "the column `Size` holds 0.5");
}
