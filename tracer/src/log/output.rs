//! The thread that compresses and writes the trace.
//!
//! Its queue is short, so a slow disk slows the program, and memory stays flat.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender, SyncSender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rewake_formats::trace::{
    Chunk, CodeRun, CodeRuns, Header, Metadata, ModuleId, SpaceId, TraceWriter,
};

use super::{
    code::{NewCode, joined},
    lines::{self, Request},
    reuse::History,
};
use crate::{symbols::ModuleFile, sys::host};

const QUEUE_LENGTH: usize = 16;
/// Code is written at the latest when this many runs of instructions wait.
const MAX_WAITING: usize = 1 << 16;

enum Message {
    Metadata(Metadata),
    Module(ModuleId, Box<ModuleFile>),
    Code(Vec<NewCode>),
    /// Addresses in modules whose lines are needed, though their code may never be recorded.
    Places(Vec<(ModuleId, u64)>),
    Chunk(Chunk),
    /// No more code will come.
    Finish,
}

/// Hands frames to the writer, which keeps their order.
#[derive(Clone)]
pub struct Output {
    queue: SyncSender<Message>,
    failed: Arc<AtomicBool>,
    /// Code that has not been queued: waking the writer costs more than translating a block.
    code: Arc<Mutex<Vec<NewCode>>>,
    history: Arc<Mutex<History>>,
    /// Before this time, lines are looked for only if they are due.
    lines_resume: Arc<Mutex<Instant>>,
}

/// The threads behind an [`Output`].
pub struct Writer {
    output: Output,
    writing: JoinHandle<Written>,
    /// It is disconnected once all lines are written.
    finding_lines: Receiver<()>,
}

/// What got into the file.
#[derive(Default)]
pub struct Written {
    pub instructions: u64,
    pub size: u64,
    pub error: Option<io::Error>,
}

impl Output {
    pub fn start(file: File, header: &Header) -> io::Result<(Self, Writer)> {
        let trace = TraceWriter::new(file, header)?;
        let (queue, messages) = mpsc::sync_channel(QUEUE_LENGTH);
        let (requests, requested) = mpsc::channel();
        let history = Arc::new(Mutex::new(History::new()));
        let lines_resume = Arc::new(Mutex::new(Instant::now()));
        let output =
            Self { queue, failed: Arc::default(), code: Arc::default(), history, lines_resume };
        let for_lines = output.clone();
        let failed = output.failed.clone();
        let sink = Sink { trace, code: BTreeMap::new(), lines: Some(requests), instructions: 0 };
        let writing = thread::Builder::new().spawn(move || sink.run(&messages, &failed))?;
        let (running, finding_lines) = mpsc::channel();
        thread::Builder::new().spawn(move || lines::serve(&requested, for_lines, running))?;
        Ok((output.clone(), Writer { output, writing, finding_lines }))
    }

    fn send(&self, message: Message) {
        self.send_code();
        // If the writer has stopped, `failed` says so.
        let _ = self.queue.send(message);
    }

    pub fn metadata(&self, metadata: Metadata) {
        self.history.lock().add_metadata(&metadata);
        self.send(Message::Metadata(metadata));
    }

    /// Writes a module, and later the lines of its code.
    pub fn module(&self, id: ModuleId, file: ModuleFile) {
        self.history.lock().add_file_module();
        self.send(Message::Module(id, Box::new(file)));
    }

    /// Writes the lines of these addresses in their modules, sooner or later.
    pub fn lines_of(&self, places: Vec<(ModuleId, u64)>) {
        self.send(Message::Places(places));
    }

    /// Keeps the search for lines off the cores for a while.
    pub fn put_off_lines(&self, time: Duration) {
        *self.lines_resume.lock() = Instant::now() + time;
    }

    pub(super) fn lines_resume(&self) -> Instant {
        *self.lines_resume.lock()
    }

    /// Adds instructions, before any thread can run them.
    pub fn code(&self, code: NewCode) {
        self.history.lock().add_code(&code);
        self.code.lock().push(code);
    }

    /// Queues the code so far. Any other frame does that too, before itself.
    pub fn send_code(&self) {
        let mut code = self.code.lock();
        if !code.is_empty() {
            let _ = self.queue.send(Message::Code(std::mem::take(&mut code)));
        }
    }

    pub fn chunk(&self, chunk: Chunk) {
        self.send(Message::Chunk(chunk));
    }

    /// Whether a write has failed, so that nothing more can be recorded.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }
}

impl Writer {
    /// Completes the file. Every [`Output`] must have been dropped.
    pub fn finish(self) -> Written {
        self.output.send(Message::Finish);
        let reused = self.output.history.lock().names();
        for symbols in reused {
            self.output.metadata(Metadata::Symbols(symbols));
        }
        // DWARF that makes its parser panic costs only lines.
        let _ = self.finding_lines.recv();
        self.output.metadata(Metadata::Clock(host::clock_tie()));
        drop(self.output);
        self.writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct Sink {
    trace: TraceWriter<File>,
    /// Code waits here, because it compresses well only in bulk.
    code: BTreeMap<SpaceId, Vec<CodeRun>>,
    lines: Option<Sender<Request>>,
    instructions: u64,
}

impl Sink {
    fn run(mut self, messages: &Receiver<Message>, failed: &AtomicBool) -> Written {
        let result = messages.iter().try_for_each(|message| self.write(message));
        let Self { trace, lines, instructions, .. } = self;
        let size = trace.size();
        drop(lines);
        match result.and_then(|()| trace.finish()) {
            Ok(file) => Written {
                instructions,
                size: file.metadata().map_or(size, |status| status.len().max(size)),
                error: None,
            },
            Err(error) => {
                failed.store(true, Relaxed);
                messages.iter().for_each(drop);
                Written { instructions, size, error: Some(error) }
            }
        }
    }

    fn write(&mut self, message: Message) -> io::Result<()> {
        match message {
            Message::Metadata(metadata) => {
                // A forked space inherits the code that comes before it in the file.
                if let Metadata::Space(space) = &metadata
                    && let Some(parent) = space.copy_of
                {
                    self.write_code(parent)?;
                }
                self.trace.metadata(&metadata)
            }
            Message::Module(id, file) => {
                self.trace.metadata(&Metadata::Module(file.describe()))?;
                self.request(Request::Module(id, file));
                Ok(())
            }
            Message::Code(code) => {
                self.request(Request::for_code(&code));
                code.into_iter().try_for_each(|NewCode { space, run }| {
                    let waiting = self.code.entry(space).or_default();
                    waiting.push(run);
                    if waiting.len() < MAX_WAITING { Ok(()) } else { self.write_code(space) }
                })
            }
            Message::Places(places) => {
                let byte = |(module, at): (ModuleId, u64)| (module, at..at.saturating_add(1));
                self.request(Request::Code(places.into_iter().map(byte).collect()));
                Ok(())
            }
            Message::Chunk(chunk) => {
                while let Some(&space) = self.code.keys().next() {
                    self.write_code(space)?;
                }
                self.trace.chunk(&chunk)?;
                self.instructions += chunk.instructions();
                Ok(())
            }
            Message::Finish => {
                self.lines = None;
                Ok(())
            }
        }
    }

    fn write_code(&mut self, space: SpaceId) -> io::Result<()> {
        let Some(runs) = self.code.remove(&space).map(joined) else { return Ok(()) };
        self.trace.metadata(&Metadata::Code(CodeRuns { space, runs }))
    }

    fn request(&self, request: Request) {
        if let Some(lines) = &self.lines {
            let _ = lines.send(request);
        }
    }
}
