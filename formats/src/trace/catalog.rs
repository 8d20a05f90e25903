//! Gathers a trace's frames into tables, and checks that they fit together.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{
    ChunkHeader, ClockTie, Code, CodeKey, CodeRuns, Derivation, Gap, Lines, Module, ModuleId,
    MoreSymbols, Outcome, SourceFile, SpaceId, ThreadId, ThreadStart, Traits,
    error::{Breach, TraceError, damaged},
    frame::{Frame, IndexEntry, Summary, kind},
    limits::least_chunk_size,
    storage::Storage,
};

/// No thread retires this many instructions, so sums of positions cannot overflow in practice.
const MAX_POSITION: u64 = 1 << 62;

/// A thread and its recorded stretches.
#[derive(Debug)]
pub struct Thread {
    /// How it began.
    pub start: ThreadStart,
    /// Its segments, in order.
    pub segments: Vec<Segment>,
}

/// A thread's stream from one key frame to the next.
#[derive(Debug)]
pub struct Segment {
    /// The thread.
    pub thread: ThreadId,
    /// The round of its key frame.
    pub round: u32,
    /// The position of its key frame.
    pub start: u64,
    /// The position of its last record.
    pub end: u64,
    /// The time of its key frame.
    pub start_time: u64,
    /// The time of its last stamp.
    pub end_time: u64,
    /// How many of its instructions are captured.
    pub captured: u64,
    /// Whether the trace holds its end.
    pub whole: bool,
    pub(super) chunks: Vec<(Range<u64>, ChunkHeader)>,
}

impl Segment {
    /// How many instructions it retires.
    pub fn instructions(&self) -> u64 {
        self.end - self.start
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    pub threads: Vec<Thread>,
    pub processes: u32,
    pub modules: Vec<Module>,
    pub lines: Vec<Lines>,
    pub sources: Vec<SourceFile>,
    pub code: Code,
    pub layouts: FxHashMap<(SpaceId, u32), Range<u64>>,
    pub gaps: Vec<Gap>,
    pub clock: Option<ClockTie>,
    pub outcome: Option<Outcome>,
    pub derivation: Derivation,
    pub traits: FxHashMap<CodeKey, Traits>,
    pub filter: Option<String>,
    pub instructions: u64,
}

impl Catalog {
    /// Takes in one frame, which ends by `end`. `budget` is what metadata may still unpack to.
    pub fn add(
        &mut self,
        file: &Storage,
        entry: &IndexEntry,
        end: u64,
        budget: &mut usize,
    ) -> Result<(), TraceError> {
        let extent = entry.offset..end;
        let frame = || Frame::within(file, &extent);
        match (entry.kind, &entry.summary) {
            (kind::CHUNK, Summary::Chunk(header)) => self.add_chunk(extent, *header),
            (kind::LAYOUT, &Summary::Layout(space, round)) => {
                // It is read only when needed, but is charged now like all metadata.
                frame()?.charge(budget)?;
                self.layouts.insert((space, round), extent);
                Ok(())
            }
            (kind::SPACE, _) => self.code.add_space(frame()?.value(budget)?),
            (kind::THREAD, _) => self.add_thread(frame()?.value(budget)?),
            (kind::MODULE, _) => {
                self.modules.push(frame()?.value(budget)?);
                Ok(())
            }
            (kind::SYMBOLS, _) => {
                let MoreSymbols { module, symbols } = frame()?.value(budget)?;
                self.module(module).map(|module| module.symbols.extend(symbols))
            }
            (kind::LINES, _) => self.add_lines(frame()?.value(budget)?),
            (kind::SOURCES, _) => {
                self.sources.extend(frame()?.value::<Vec<_>>(budget)?);
                Ok(())
            }
            (kind::CODE, _) => self.add_code(&frame()?.value(budget)?),
            (kind::GAP, _) => {
                self.gaps.push(frame()?.value(budget)?);
                Ok(())
            }
            (kind::CLOCK, _) => {
                self.clock = Some(frame()?.value(budget)?);
                Ok(())
            }
            (kind::OUTCOME, _) => {
                self.outcome = Some(frame()?.value(budget)?);
                Ok(())
            }
            (kind::TRAITS, _) => {
                self.traits.extend(frame()?.value::<Vec<(CodeKey, Traits)>>(budget)?);
                Ok(())
            }
            (kind::FILTER, _) => {
                let kept: String = frame()?.value(budget)?;
                self.filter = Some(kept.replace(char::is_control, " "));
                Ok(())
            }
            (kind::DERIVATION, _) if self.code.space_count() == 0 => {
                self.derivation = frame()?.value(budget)?;
                Ok(())
            }
            (..=kind::DERIVATION, _) => Err("it is out of place"),
            (kind::OPTIONAL.., _) => Ok(()),
            (unknown, _) => return Err(TraceError::TooNew(format!("frame kind {unknown}"))),
        }
        .map_err(|what| damaged(entry.offset, what))
    }

    fn module(&mut self, id: ModuleId) -> Result<&mut Module, Breach> {
        self.modules.get_mut(id.index()).ok_or("it names an unknown module")
    }

    fn add_lines(&mut self, lines: Lines) -> Result<(), Breach> {
        self.module(lines.module)?;
        let mut frames = lines.rows.iter().flat_map(|row| &row.frames);
        if frames.any(|frame| frame.function.max(frame.file) as usize >= lines.names.len()) {
            return Err("a source line has an unknown name");
        }
        self.lines.push(lines);
        Ok(())
    }

    fn add_code(&mut self, code: &CodeRuns) -> Result<(), Breach> {
        for run in &code.runs {
            if let Some((module, _)) = run.module {
                self.module(module)?;
            }
            self.code.add_run(code.space, run, self.derivation.addresses_only)?;
        }
        Ok(())
    }

    fn add_thread(&mut self, start: ThreadStart) -> Result<(), Breach> {
        if start.space.index() >= self.code.space_count()
            || start.process.0 > self.processes
            || start.parent.is_some_and(|parent| parent.thread.index() >= self.threads.len())
        {
            return Err("a thread has an unknown address space, process or parent");
        }
        self.processes = self.processes.max(start.process.0 + 1);
        self.threads.push(Thread { start, segments: Vec::new() });
        Ok(())
    }

    fn add_chunk(&mut self, extent: Range<u64>, header: ChunkHeader) -> Result<(), Breach> {
        const DISJOINT: Breach = "it does not continue its thread's stream";
        let ChunkHeader { thread, start, end, start_time, end_time, .. } = header;
        let segments =
            &mut self.threads.get_mut(thread.index()).ok_or("it names an unknown thread")?.segments;
        if start > end || end > MAX_POSITION || start_time > end_time {
            return Err("its positions or times are impossible");
        }
        if least_chunk_size(&header, 0, 0) > extent.end - extent.start {
            return Err("it claims more instructions than its size allows");
        }
        if let Some(round) = header.starts_round {
            if segments.last().is_some_and(|last| !last.whole || last.end > start) {
                return Err(DISJOINT);
            }
            let end = start;
            let end_time = start_time;
            let chunks = Vec::new();
            let captured = 0;
            let whole = false;
            segments.push(Segment {
                thread,
                round,
                start,
                end,
                start_time,
                end_time,
                captured,
                whole,
                chunks,
            });
        }
        let segment = (segments.last_mut())
            .filter(|last| !last.whole && last.end == start && last.end_time == start_time)
            .ok_or(DISJOINT)?;
        segment.end = end;
        segment.end_time = end_time;
        segment.whole = header.ends_segment;
        segment.captured = segment.captured.saturating_add(header.captured);
        segment.chunks.push((extent, header));
        self.instructions += end - start;
        if self.instructions > MAX_POSITION || segment.captured > segment.instructions() {
            return Err("its instruction counts are impossible");
        }
        Ok(())
    }
}
