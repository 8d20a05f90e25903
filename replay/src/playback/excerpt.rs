//! Makes a segment that replays by itself out of a part of another.
//!
//! The records stay as they are. The part gets a key frame, the bytes of the mirror that it will touch,
//! and a digest of its own. Replay finds those, so it runs before the records are copied.

use std::{collections::BTreeMap, io::Write, ops::Range};

use rewake_formats::trace::{
    ChunkEncoder, EndReason, Event, KeyFrame, MAX_ACCESS, MIRROR_PAGE, OpenCall, Record, Segment,
    SegmentDigest, SegmentReader, SiteId, ThreadId, Trace, TraceWriter,
};
use rewake_isa::Machine;
use rustc_hash::FxHashMap;

use super::{
    blocks::{Block, Body, ReplayPlan},
    player::{Observer, Player},
    records::registers,
};
use crate::playback::walk::{ConvertError, Walks};

const CHUNK_SIZE: usize = 1 << 20;
const STRAY_KEY_FRAME: &str = "a key frame lies inside a segment; copy or record the trace again";

/// A part of a segment, and what the new trace calls it.
pub struct Part<'a> {
    pub positions: Range<u64>,
    pub thread: ThreadId,
    pub round: u32,
    pub time: u64,
    pub open_calls: Option<&'a [OpenCall]>,
    pub ends_with_gap: bool,
}

/// What all excerpts of a trace share.
pub struct Excerpts<'a> {
    walks: &'a Walks<'a>,
    /// By site: whether its accesses bypass the mirror.
    bypasses: Vec<bool>,
}

impl<'a> Excerpts<'a> {
    pub fn new(walks: &'a Walks<'a>) -> Self {
        let mut bypasses = vec![false; walks.program.site_count()];
        for (site, capture) in walks.trace.code().captures() {
            bypasses[site.index()] = capture.memory.is_none();
        }
        Self { walks, bypasses }
    }

    /// Writes parts of one segment, which are in order and do not overlap.
    pub fn write(
        &self,
        segment: &Segment,
        parts: &[Part],
        writer: &mut TraceWriter<impl Write>,
    ) -> Result<(), ConvertError> {
        let trace = self.walks.trace;
        let mut copier = Copier::new(trace, segment)?;
        let mut player = Player::new(trace, segment, ReplayPlan::fastest())?;
        let mut skipped = Captures(0);
        for part in parts {
            let Range { start, end } = part.positions;
            let mut out = Output { encoder: ChunkEncoder::new(part.thread), writer };
            let mut key_frame =
                KeyFrame { round: part.round, time: part.time, ..copier.key_frame.clone() };
            let reaches_end = end == segment.end && segment.whole;
            if start == segment.start && reaches_end {
                out.begin(part, key_frame)?;
                let (reason, digest) = copier.copy(part, 0..u64::MAX, true, &mut out)?.end;
                return out.end(part, reason, digest, segment.captured);
            }
            player.replan(ReplayPlan::fastest());
            player.play(start, &mut skipped)?;
            key_frame.code_version = player.blocks.version;
            key_frame.registers = registers(&mut player.machine);
            let first_capture = skipped.0;
            let captured = player.captured;

            let mut watcher = self.watcher(&mut player.machine, key_frame.mirror_bits, skipped);
            player.replan(ReplayPlan { logs_accesses: true, ..ReplayPlan::fastest() });
            player.play(if reaches_end { u64::MAX } else { end }, &mut watcher)?;
            watcher.has_enough(&mut player.machine);
            skipped = watcher.captures;

            out.begin(part, key_frame)?;
            let mut digest = SegmentDigest::new(&registers(&mut player.machine));
            watcher.finish(&mut digest, |preload| out.push(start, &Record::Event(&preload)))?;
            let copied = copier.copy(part, first_capture..skipped.0, false, &mut out)?;
            let digest = copied.can_be_checked.then(|| digest.finish());
            out.end(part, copied.end.0, digest, player.captured - captured)?;
        }
        Ok(())
    }

    fn watcher(&self, machine: &mut Machine, mirror_bits: u8, captures: Captures) -> Watcher<'_> {
        let parts =
            machine.mirror.parts().map(|(offset, bytes)| offset..offset + bytes.len() as u64);
        // The preloads of a slice may be yet to come.
        let is_slice = self.walks.trace.derivation().sliced_from.is_some();
        Watcher {
            bypasses: &self.bypasses,
            size: 1 << mirror_bits,
            filled: if is_slice { std::iter::once(0..u64::MAX).collect() } else { parts.collect() },
            pages: FxHashMap::default(),
            captures,
        }
    }
}

/// Counts the bytes that captured instructions take.
#[derive(Clone, Copy)]
struct Captures(u64);

impl Observer for Captures {
    #[inline]
    fn retired(&mut self, _: &mut Machine, block: &Block, _: &[SiteId]) {
        if let Body::Captured(captured) = &block.body {
            self.0 += captured.1.size() as u64;
        }
    }
}

/// The bytes of a page of the mirror that were touched: as first found, and as left. Others are zeros.
struct Page {
    touched: [bool; MIRROR_PAGE],
    first: [u8; MIRROR_PAGE],
    last: [u8; MIRROR_PAGE],
}

/// Follows what a part does to the mirror.
struct Watcher<'a> {
    bypasses: &'a [bool],
    size: u64,
    /// Where the mirror may have held other than zeros when the part began, ascending.
    filled: Vec<Range<u64>>,
    pages: FxHashMap<u64, Box<Page>>,
    captures: Captures,
}

impl Watcher<'_> {
    #[inline]
    fn touch(&mut self, mut offset: u64, mut old: &[u8], mut new: &[u8]) {
        while !old.is_empty() {
            let page = self.pages.entry(offset / MIRROR_PAGE as u64).or_insert_with(|| {
                let zeros = [0; MIRROR_PAGE];
                Box::new(Page { touched: [false; MIRROR_PAGE], first: zeros, last: zeros })
            });
            let start = offset as usize % MIRROR_PAGE;
            let size = old.len().min(MIRROR_PAGE - start);
            for (at, (&old, &new)) in (start..start + size).zip(old.iter().zip(new)) {
                if !std::mem::replace(&mut page.touched[at], true) {
                    page.first[at] = old;
                }
                page.last[at] = new;
            }
            offset += size as u64;
            old = &old[size..];
            new = &new[size..];
        }
    }

    /// Adds the new mirror's last state to a digest, and gives its first as preloads.
    fn finish(
        self,
        digest: &mut SegmentDigest,
        mut preload: impl FnMut(Event) -> Result<(), ConvertError>,
    ) -> Result<(), ConvertError> {
        let mut last_byte = 0;
        for (number, page) in BTreeMap::from_iter(self.pages) {
            digest.page(number as u32, &page.last);
            let start = number * MIRROR_PAGE as u64;
            let around = self.filled.get(self.filled.partition_point(|range| range.end <= start));
            if !around.is_some_and(|range| range.contains(&start)) {
                continue;
            } else if start == self.size {
                // Only an access that starts within the mirror reaches the page after it.
                let bytes = [&[last_byte], &page.first[..MAX_ACCESS - 1]].concat();
                return preload(Event::Preload { address: start - 1, bytes });
            } else if start + MIRROR_PAGE as u64 == self.size {
                last_byte = page.first[MIRROR_PAGE - 1];
            }
            for (address, bytes) in (start..).step_by(MAX_ACCESS).zip(page.first.chunks(MAX_ACCESS))
            {
                let mut used = bytes.iter().enumerate().filter(|(_, byte)| **byte != 0);
                if let Some((first, _)) = used.next() {
                    let last = used.next_back().map_or(first, |(last, _)| last);
                    let address = address + first as u64;
                    let bytes = bytes[first..=last].into();
                    preload(Event::Preload { address, bytes })?;
                }
            }
        }
        Ok(())
    }
}

impl Observer for Watcher<'_> {
    #[inline]
    fn retired(&mut self, machine: &mut Machine, block: &Block, sites: &[SiteId]) {
        self.captures.retired(machine, block, sites);
    }

    fn has_enough(&mut self, machine: &mut Machine) -> bool {
        let log = &mut machine.log;
        for access in log.accesses.drain(..).filter(|access| !self.bypasses[access.tag as usize]) {
            let offset = access.address % self.size;
            let size = usize::from(access.size);
            let kept = [access.old, access.value];
            let words = kept.map(u64::to_le_bytes);
            let [old, new] = match size {
                ..=8 => [&words[0][..size], &words[1][..size]],
                _ => kept.map(|at| &log.wide[at as usize..][..size]),
            };
            self.touch(offset, old, new);
        }
        log.wide.clear();
        false
    }
}

/// The new segment.
struct Output<'a, W> {
    encoder: ChunkEncoder,
    writer: &'a mut TraceWriter<W>,
}

impl<W: Write> Output<'_, W> {
    fn push(&mut self, position: u64, record: &Record) -> Result<(), ConvertError> {
        if self.encoder.size() >= CHUNK_SIZE {
            self.writer.chunk(&self.encoder.take())?;
        }
        self.encoder.push(position, record);
        Ok(())
    }

    fn begin(&mut self, part: &Part, key_frame: KeyFrame) -> Result<(), ConvertError> {
        let open_calls = part.open_calls.map(|calls| Event::OpenCalls(calls.into()));
        let mut events = [Event::KeyFrame(Box::new(key_frame))].into_iter().chain(open_calls);
        events.try_for_each(|event| self.push(part.positions.start, &Record::Event(&event)))
    }

    fn end(
        mut self,
        part: &Part,
        reason: EndReason,
        digest: Option<u64>,
        captured: u64,
    ) -> Result<(), ConvertError> {
        let reason = if part.ends_with_gap { EndReason::Gap } else { reason };
        self.encoder.push(part.positions.end, &Record::Event(&Event::End { reason, digest }));
        self.encoder.count_captured(captured);
        Ok(self.writer.chunk(&self.encoder.take())?)
    }
}

/// Reads the old segment's records a second time.
struct Copier<'t> {
    reader: SegmentReader<'t>,
    key_frame: KeyFrame,
    /// Where the segment ends, if it is whole.
    end: Option<u64>,
    /// How many bytes of captures have been passed.
    captures: u64,
}

struct Copied {
    /// The old segment's end, if the part reaches that.
    end: (EndReason, Option<u64>),
    /// Whether the accesses that replay showed are all that changed the mirror.
    can_be_checked: bool,
}

impl<'t> Copier<'t> {
    fn new(trace: &'t Trace, segment: &'t Segment) -> Result<Self, ConvertError> {
        let mut reader = trace.read(segment)?;
        let Some((_, Record::Event(Event::KeyFrame(key_frame)))) = reader.current() else {
            unreachable!("a reader starts at a key frame");
        };
        let key_frame = KeyFrame::clone(key_frame);
        reader.advance()?;
        Ok(Self { reader, key_frame, end: segment.whole.then_some(segment.end), captures: 0 })
    }

    /// Copies a part's records, and these bytes of the segment's captures.
    fn copy(
        &mut self,
        part: &Part,
        captures: Range<u64>,
        keeps_preloads: bool,
        out: &mut Output<impl Write>,
    ) -> Result<Copied, ConvertError> {
        let mut copied = Copied { end: (EndReason::Gap, None), can_be_checked: true };
        let reaches_end = self.end == Some(part.positions.end);
        let mut last_miss = None;
        loop {
            let size = (self.reader.captures_left() as u64).min(captures.end - self.captures);
            let before = captures.start.saturating_sub(self.captures).min(size);
            out.encoder.capture(&self.reader.capture(size as usize)?[before as usize..]);
            self.captures += size;
            let Some((at, record)) = self.reader.current() else { return Ok(copied) };
            match record {
                _ if at < part.positions.start => {}
                _ if at >= part.positions.end && !reaches_end => return Ok(copied),
                Record::Event(&Event::End { reason, digest }) => {
                    copied.end = (reason, digest);
                    copied.can_be_checked &= digest.is_some();
                }
                Record::Event(Event::Preload { .. }) if !keeps_preloads => {}
                Record::Event(Event::KeyFrame(_)) => {
                    return Err(ConvertError::Input(STRAY_KEY_FRAME.into()));
                }
                _ => {
                    if let Record::Event(&Event::Interrupted { accesses }) = record {
                        // The miss of a store that faulted is no access.
                        copied.can_be_checked &= last_miss < Some((at, accesses));
                    } else if let Record::Miss { access, .. } = record {
                        last_miss = Some((at, access));
                    }
                    out.push(at, &record)?;
                }
            }
            self.reader.advance()?;
        }
    }
}
