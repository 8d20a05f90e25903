//! Writes an address-only trace: cuts the threads' steps into chunks and segments.

use std::io::{self, Write};

use super::{
    AddressStep, ChunkHeader, CodeKey, CodeRun, CodeRuns, EndReason, Metadata, Note, SpaceId,
    ThreadId, TraceWriter, Traits, steps::StepEncoder,
};

/// A thread's chunk goes out when it has this many bytes.
const CHUNK_SIZE: usize = 1 << 20;
/// All go out after this many steps, so memory does not grow with the number of threads.
const HELD_STEPS: usize = 1 << 22;
/// A segment ends at the first stamp after this many steps, and after twice as many without one.
const SEGMENT_STEPS: u64 = 1 << 20;
/// The most runs of code in a frame.
const HELD_RUNS: usize = 1 << 16;

/// One thread's open segment.
struct Stream {
    encoder: StepEncoder,
    round: u32,
    steps: u64,
    /// What the next segment must say again.
    version: u32,
    ip: Option<u64>,
}

/// Takes the steps of any number of threads, in any interleaving.
pub struct AddressWriter<W> {
    writer: TraceWriter<W>,
    /// By thread.
    streams: Vec<Option<Stream>>,
    held_steps: usize,
    /// Code that must go out before the next chunk.
    code: Vec<(SpaceId, CodeRun)>,
    traits: Vec<(CodeKey, Traits)>,
}

impl<W: Write> AddressWriter<W> {
    /// Goes on with a trace whose derivation says that it is address-only.
    pub fn new(writer: TraceWriter<W>) -> Self {
        Self { writer, streams: Vec::new(), held_steps: 0, code: Vec::new(), traits: Vec::new() }
    }

    /// Appends a frame of metadata.
    pub fn metadata(&mut self, metadata: &Metadata) -> io::Result<()> {
        self.writer.metadata(metadata)
    }

    /// Adds code, before any step that names it. The traits are those of its first instruction.
    pub fn code(&mut self, space: SpaceId, run: CodeRun, traits: Traits) -> io::Result<()> {
        if traits != Traits::default() {
            let key = CodeKey { space, address: run.address, version: run.version };
            self.traits.push((key, traits));
        }
        self.code.push((space, run));
        if self.code.len() >= HELD_RUNS { self.write_code() } else { Ok(()) }
    }

    /// Starts a stretch of a thread's stream, which lasts until a [`Note::End`].
    pub fn start(&mut self, thread: ThreadId, round: u32, position: u64, time: u64) {
        if self.streams.len() <= thread.index() {
            self.streams.resize_with(thread.index() + 1, || None);
        }
        let encoder = StepEncoder::new(ChunkHeader {
            thread,
            starts_round: Some(round),
            start: position,
            end: position,
            start_time: time,
            end_time: time,
            ..ChunkHeader::default()
        });
        self.streams[thread.index()] =
            Some(Stream { encoder, round, steps: 0, version: 0, ip: None });
    }

    /// Adds a step to a stretch that has started.
    #[inline]
    pub fn push(&mut self, thread: ThreadId, step: &AddressStep) -> io::Result<()> {
        if self.stream(thread).steps >= SEGMENT_STEPS {
            self.consider_cut(thread, step)?;
        }
        let stream = self.stream(thread);
        stream.encoder.push(step);
        stream.steps += 1;
        match step {
            &(AddressStep::Instruction(ip) | AddressStep::At(ip)) => stream.ip = Some(ip),
            AddressStep::Note(note) if let Note::CodeVersion(version) = **note => {
                stream.version = version
            }
            _ => {}
        }
        let chunk = &stream.encoder.chunk;
        if chunk.header.ends_segment || chunk.size() >= CHUNK_SIZE {
            self.write_chunk(thread)?;
        }
        self.held_steps += 1;
        if self.held_steps == HELD_STEPS {
            self.held_steps = 0;
            (0..self.streams.len() as u32).try_for_each(|id| self.write_chunk(ThreadId(id)))?;
        }
        Ok(())
    }

    /// Marks the trace as complete. Every stretch must have ended.
    pub fn finish(mut self) -> io::Result<W> {
        self.write_code()?;
        self.writer.finish()
    }

    #[inline]
    fn stream(&mut self, thread: ThreadId) -> &mut Stream {
        self.streams[thread.index()].as_mut().expect("the stretch has started")
    }

    /// Starts a new segment before a step, if that is a good place.
    fn consider_cut(&mut self, thread: ThreadId, next: &AddressStep) -> io::Result<()> {
        let &mut Stream { ref mut encoder, round, steps, version, ip } = self.stream(thread);
        let ChunkHeader { end, end_time, .. } = encoder.chunk.header;
        let time = match *next {
            AddressStep::Stamp(time) => time.max(end_time),
            AddressStep::Instruction(_) | AddressStep::At(_) | AddressStep::Access { .. }
                if steps >= 2 * SEGMENT_STEPS =>
            {
                end_time
            }
            _ => return Ok(()),
        };
        encoder.push(&Note::End(EndReason::KeyFrame).into());
        self.write_chunk(thread)?;
        self.start(thread, round, end, time);
        self.push(thread, &Note::CodeVersion(version).into())?;
        // More accesses of the last instruction may follow.
        ip.map_or(Ok(()), |ip| self.push(thread, &AddressStep::At(ip)))
    }

    fn write_chunk(&mut self, thread: ThreadId) -> io::Result<()> {
        let place = &mut self.streams[thread.index()];
        let Some(stream) = place.as_mut().filter(|stream| stream.encoder.chunk.size() > 0) else {
            return Ok(());
        };
        let chunk = stream.encoder.take();
        if chunk.header.ends_segment {
            *place = None;
        }
        self.write_code()?;
        self.writer.chunk(&chunk)
    }

    fn write_code(&mut self) -> io::Result<()> {
        // The order within a space stays, since later versions must come later.
        self.code.sort_by_key(|&(space, _)| space);
        for same in std::mem::take(&mut self.code).chunk_by(|a, b| a.0 == b.0) {
            let runs = same.iter().map(|(_, run)| run.clone()).collect();
            self.writer.metadata(&Metadata::Code(CodeRuns { space: same[0].0, runs }))?;
        }
        if !self.traits.is_empty() {
            self.writer.metadata(&Metadata::Traits(std::mem::take(&mut self.traits)))?;
        }
        Ok(())
    }
}
