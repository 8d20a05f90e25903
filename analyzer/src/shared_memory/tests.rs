use rewake_formats::trace::{
    self, ChunkEncoder, EndReason, Header, KeyFrame, Metadata, Parent, ProcessId, Record, SiteId,
    SpaceStart, ThreadStart, TraceWriter,
};

use super::*;
use crate::events::Batch;

const PAGE: u64 = 4096;
const FORK: u64 = 57;

/// Each space has one thread, and both have the number of its pid. Spaces 1 and 2 are forks of 0.
fn trace(spaces: u32) -> Trace {
    let mut writer = TraceWriter::new(Vec::new(), &Header::default()).unwrap();
    for id in 0..spaces {
        let is_fork = matches!(id, 1 | 2);
        let copy_of = is_fork.then_some(SpaceId(0));
        writer.metadata(&Metadata::Space(SpaceStart { copy_of })).unwrap();
        let start = ThreadStart {
            process: ProcessId(id),
            space: SpaceId(id),
            pid: id,
            tid: id,
            parent: (id > 0).then_some(Parent { thread: ThreadId(0), position: 0 }),
            memory: if is_fork { Inheritance::Copied } else { Inheritance::New },
            stack_low: 0,
            stack_high: 0,
            fs_base: 0,
        };
        writer.metadata(&Metadata::Thread(start)).unwrap();
        let mut encoder = ChunkEncoder::new(ThreadId(id));
        let key_frame = KeyFrame { mirror_bits: 12, ..KeyFrame::default() };
        encoder.push(0, &Record::Event(&trace::Event::KeyFrame(key_frame.into())));
        let end = trace::Event::End { reason: EndReason::KeyFrame, digest: None };
        encoder.push(0, &Record::Event(&end));
        writer.chunk(&encoder.take()).unwrap();
    }
    Trace::from_bytes(writer.finish().unwrap()).unwrap()
}

fn anonymous(pages: Range<u64>) -> Mapping {
    Mapping { start: pages.start * PAGE, end: pages.end * PAGE, shared: true, ..Mapping::default() }
}

fn file(pages: Range<u64>, inode: u64, first_page: u64) -> Mapping {
    Mapping { device: 1, inode, offset: first_page * PAGE, ..anonymous(pages) }
}

fn map(mapping: Mapping) -> Event {
    Event::Map(mapping.into())
}

fn unmap(pages: Range<u64>) -> Event {
    Event::Unmap { start: pages.start * PAGE, end: pages.end * PAGE }
}

fn call(number: u64, [first, second, third]: [u64; 3], result: u64) -> Event {
    let arguments = [first, second, third, 0, 0, 0];
    Event::Syscall(Syscall { site: SiteId(0), number, arguments, result: Some(result) }.into())
}

impl SharedMemory<'_> {
    /// Returns the shared bytes that are forgotten.
    fn take(&mut self, step: Step) -> Vec<Range<u64>> {
        let mut forgotten = Vec::new();
        self.follow(&step, |space, bytes| forgotten.extend((space == SHARED).then_some(bytes)));
        forgotten
    }

    fn events<const N: usize>(&mut self, id: u32, events: [Event; N]) -> Vec<Range<u64>> {
        let mut batch = Batch { thread: ThreadId(id), space: SpaceId(id), ..Batch::default() };
        events.into_iter().for_each(|event| batch.push_mark(event));
        let (batch, lives) = (batch.into(), Arc::default());
        let interval = Interval { batch, accesses: 0..0, marks: 0..N, continues: false, lives };
        self.take(Step::Open(interval))
    }

    fn window(&mut self, id: u32, after_gap: bool, mapping: Mapping) -> Vec<Range<u64>> {
        let window = Window { space: SpaceId(id), after_gap, mappings: vec![mapping] };
        self.take(Step::Window(window.into()))
    }

    fn page(&self, id: u32, page: u64) -> Option<u64> {
        self.aliases(SpaceId(id))?.locate(page * PAGE)
    }
}

#[test]
fn a_file_is_the_same_at_different_addresses() {
    let trace = trace(4);
    let mut memory = SharedMemory::new(&trace);
    memory.events(0, [map(file(10..14, 7, 0))]);
    memory.window(3, false, file(50..52, 7, 2));
    let segment = Mapping { name: b"/SYSV00000000 (deleted)".into(), ..file(60..64, 7, 0) };
    let private = Mapping { shared: false, ..file(70..74, 7, 0) };
    memory.events(3, [map(segment), map(private)]);
    assert_eq!(memory.locate(SpaceId(0), 13 * PAGE + 5), memory.locate(SpaceId(3), 51 * PAGE + 5));
    assert_ne!(memory.page(0, 10).unwrap(), memory.page(3, 60).unwrap());
    assert_eq!([memory.page(0, 9), memory.page(0, 14), memory.page(3, 70)], [None; 3]);
}

#[test]
fn memory_is_forgotten_when_nobody_maps_it() {
    let trace = trace(4);
    let mut memory = SharedMemory::new(&trace);
    memory.events(0, [map(file(10..14, 7, 0))]);
    memory.events(3, [map(file(51..53, 7, 1))]);
    let base = memory.page(0, 10).unwrap();
    assert!(memory.events(0, [unmap(11..12)]).is_empty());
    assert_eq!(memory.page(0, 12), Some(base + 2 * PAGE));
    let ends = [base..base + PAGE, base + 3 * PAGE..base + 4 * PAGE];
    assert_eq!(memory.take(Step::SpaceEnd(SpaceId(0))), ends);
    assert!(memory.events(3, [unmap(0..100)])[0].contains(&(base + PAGE)));
    assert!(memory.aliases(SpaceId(3)).is_none());
}

#[test]
fn a_child_keeps_what_its_parent_replaces_before_it_runs() {
    let trace = trace(4);
    let mut memory = SharedMemory::new(&trace);
    memory.events(0, [map(anonymous(10..12))]);
    let first = memory.page(0, 11);
    memory.events(0, [call(FORK, [0; 3], 1)]);
    assert!(memory.events(0, [map(anonymous(10..12))]).is_empty());
    for id in 1..4 {
        memory.window(id, false, anonymous(11..12));
    }
    let second = memory.page(0, 11);
    assert_ne!(first, second);
    assert_eq!([memory.page(1, 11), memory.page(2, 11)], [first, second]);
    assert!(![first, second, None].contains(&memory.page(3, 11)));
}

#[test]
fn anonymous_memory_stays_the_same_when_it_moves() {
    let trace = trace(2);
    let mut memory = SharedMemory::new(&trace);
    memory.events(0, [map(anonymous(10..12))]);
    memory.window(1, false, anonymous(10..12));
    let moves = call(MREMAP, [10 * PAGE, 2 * PAGE, 2 * PAGE], 30 * PAGE);
    memory.events(1, [moves, unmap(10..12), map(anonymous(30..32))]);
    assert_eq!([memory.page(1, 11), memory.page(1, 31)], [None, memory.page(0, 11)]);
}

#[test]
fn a_gap_forgets_what_others_still_map() {
    let trace = trace(2);
    let mut memory = SharedMemory::new(&trace);
    memory.events(0, [map(anonymous(10..11))]);
    assert!(memory.window(1, false, anonymous(10..11)).is_empty());
    let base = memory.page(0, 10).unwrap();
    assert_eq!(memory.window(1, true, anonymous(10..11)).first(), Some(&(base..base + PAGE)));
    assert_eq!(memory.page(1, 10), Some(base));
}

#[test]
fn one_process_shares_nothing() {
    let trace = trace(1);
    let mut memory = SharedMemory::new(&trace);
    memory.events(0, [map(file(10..14, 7, 0))]);
    assert!(memory.aliases(SpaceId(0)).is_none());
}
