//! Data that is too dense is refused, unless the writer has padded it.

use super::*;

fn packed(value: &impl serde::Serialize) -> Vec<u8> {
    zstd::bulk::compress(&postcard::to_stdvec(value).unwrap(), 3).unwrap()
}

/// A file of one chunk that has this record `count` times, `distance` apart: as the writer makes it,
/// and without the chunk's padding.
fn repeated(record: Record, count: u64, distance: u64) -> [Vec<u8>; 2] {
    let mut writer = writer();
    let mut encoder = ChunkEncoder::new(ThreadId(0));
    encoder.push(0, &Record::Event(&key_frame(0, 0)));
    (1..=count).for_each(|index| encoder.push(index * distance, &record));
    let start = writer.size() as usize;
    writer.chunk(&encoder.take()).unwrap();
    let file = unfinished(writer);
    let payload = &file[start + 12..];
    let (_, padding) = postcard::take_from_bytes::<(ChunkHeader, [&[u8]; 4])>(payload).unwrap();
    let bare = [&file[..start], &frame(12, &payload[..payload.len() - padding.len()])].concat();
    [file, bare]
}

#[test]
fn a_chunk_pays_for_its_instructions_columns_and_interruptions() {
    let stamp = Record::Stamp(Stamp { kind: StampKind::Atomic, time: 0, cpu: 0 });
    let miss = Record::Miss { access: 0, bytes: &[1; MAX_ACCESS] };
    let interruption = Record::Event(&Event::Interrupted { accesses: 0 });
    for (record, distance, words) in [
        (stamp, MAX_RECORD_DISTANCE, "more instructions than its size allows"),
        (miss, 1, "unpacks to more than its size allows"),
        (interruption, 0, "more interruptions than its size allows"),
    ] {
        let [padded, bare] = repeated(record, 500, distance);
        assert_eq!(records(&Trace::from_bytes(padded).unwrap()).unwrap().len(), 501);
        assert_refused(bare, words);
    }
}

#[test]
fn metadata_pays_for_what_it_unpacks_to() {
    let lines = Lines { names: vec![String::new(); 1 << 19], ..Lines::default() };
    let mappings = vec![Mapping::default(); 1 << 16];
    let layout = Layout { mappings, ..Layout::default() };
    for (kind, payload, metadata) in [
        (6, packed(&lines), Metadata::Lines(lines)),
        (8, packed(&layout), Metadata::Layout(layout)),
    ] {
        let [mut padded, mut bare] = [writer(), writer()];
        for writer in [&mut padded, &mut bare] {
            writer.metadata(&Metadata::Module(Module::default())).unwrap();
        }
        (0..3).for_each(|_| padded.metadata(&metadata).unwrap());
        let file = padded.finish().unwrap();
        for &(cut, _) in &frames(&file)[1..] {
            Trace::from_bytes(file[..cut].to_vec()).unwrap();
        }
        Trace::from_bytes(file).unwrap().check_frames().unwrap();

        let start = unfinished(bare);
        let frame = frame(kind, &payload);
        Trace::from_bytes([&start[..], &frame].concat()).unwrap();
        assert_refused([start, frame.repeat(3)].concat(), "unpacks to more than its size allows");
    }
}

#[test]
fn an_index_cannot_list_overlapping_frames_or_be_huge() {
    let start = unfinished(writer());
    let with_index = |body: &[u8], entries: &[(usize, u32)]| {
        let entries: Vec<_> = entries.iter().map(|&(at, kind)| (at, kind, 0u32, 0u8)).collect();
        let trailer = frame(14, &(body.len() as u64).to_le_bytes());
        [body, &frame(13, &packed(&(entries, None::<u64>))), &trailer].concat()
    };
    let mut entries = frames(&start);
    Trace::from_bytes(with_index(&start, &entries)).unwrap();
    entries.push((start.len() - 1, 1 << 31));
    assert_refused(with_index(&start, &entries), "runs past its end");
    entries.push((usize::MAX, 1 << 31));
    assert_refused(with_index(&start, &entries), "out of order");
    assert_refused(with_index(&start, &[(0, 0); 1000]), "unpacks to more than its size allows");
}
