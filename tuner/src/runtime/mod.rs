//! The tuner's side of the small library that is preloaded into the program.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::{
        ffi::OsStringExt,
        fs::FileExt,
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::{TuneError, run::tool};

/// The most calls in one plan.
pub const MAX_PLAN: usize = 1 << 14;
const MAX_NAME: usize = 1 << 16;
/// A process answers at once, unless it was stopped.
const PATIENCE: Duration = Duration::from_secs(60);

/// As in `runtime.c`.
enum Operation {
    ListModules,
    Reserve,
    Write,
    LookUp,
    Call,
    Adopt,
    Plan,
}

/// The built library, and the socket and file next to it through which it reports.
pub struct Runtime {
    pub library: PathBuf,
    pub listener: UnixListener,
    state: File,
}

/// What the timed thread is doing.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct State {
    /// How many timed calls it has begun.
    pub calls: u64,
    /// The address of the version that it is in, or 0.
    pub running: u64,
}

impl Runtime {
    pub fn build(directory: &Path) -> Result<Self, TuneError> {
        fs::write(directory.join("runtime.c"), include_str!("runtime.c"))?;
        fs::write(directory.join("dispatch.s"), include_str!("dispatch.s"))?;
        let mut command = Command::new("cc");
        command.current_dir(directory).args(["-O2", "-fPIC", "-shared", "runtime.c", "dispatch.s"]);
        command.args([format!("-DMAX_PLAN={MAX_PLAN}"), format!("-DMAX_NAME={MAX_NAME}")]);
        // It must be first to start, before a library's constructors touch that library's statics.
        command.args(["-Wl,-z,initfirst,-z,now", "-o", "runtime.so", "-ldl", "-pthread"]);
        tool(&mut command, None).map_err(|failure| {
            failure.fatal(|why| {
                format!("tuning a function needs a working C compiler named cc: {why}")
            })
        })?;
        let listener = UnixListener::bind(directory.join("socket"))?;
        listener.set_nonblocking(true)?;
        let state = File::create_new(directory.join("state"))?;
        Ok(Self { library: directory.join("runtime.so"), listener, state })
    }

    /// Forgets the last run, whose killed processes may still be in the socket's queue.
    pub fn reset(&self) -> io::Result<()> {
        while self.listener.accept().is_ok() {}
        self.state.write_all_at(&[0; 16], 0)
    }

    pub fn state(&self) -> io::Result<State> {
        let mut words = [[0; 8]; 2];
        self.state.read_exact_at(words.as_flattened_mut(), 0)?;
        let [calls, running] = words.map(u64::from_le_bytes);
        Ok(State { calls, running })
    }

    /// The next process that waits for the tuner, if any does.
    pub fn accept(&self) -> Option<Process> {
        let (stream, _) = self.listener.accept().ok()?;
        stream.set_nonblocking(false).and(stream.set_read_timeout(Some(PATIENCE))).ok()?;
        let mut process = Process { stream, identity: 0, id: 0, times: Vec::new() };
        process.identity = process.word().ok()?;
        process.id = process.word().ok()?;
        let count = process.word().ok()?;
        process.times = process.words(count as usize).ok()?;
        Some(process)
    }
}

/// An executable or library in a process.
#[derive(Clone)]
pub struct Loaded {
    pub path: PathBuf,
    /// What is added to the addresses in the file.
    pub bias: u64,
    /// Its number for `__tls_get_addr`.
    pub thread_storage: u64,
    /// Where its variables start from the thread pointer, which is below that; 0 if it has none.
    pub thread_block: u64,
}

/// A process that waits for requests. It goes on when this is dropped.
pub struct Process {
    stream: UnixStream,
    /// What [`adopt`](Self::adopt) gave it or its parent; 0 if it has just started.
    pub identity: u64,
    pub id: u64,
    /// The nanoseconds of each call of its last plan.
    pub times: Vec<u64>,
}

impl Process {
    pub fn modules(&mut self) -> io::Result<Vec<Loaded>> {
        self.send(Operation::ListModules, [0, 0], &[])?;
        let mut modules = Vec::new();
        while let length @ 1.. = self.word()? {
            let mut path = vec![0; (length as usize).min(MAX_NAME)];
            self.stream.read_exact(&mut path)?;
            let path = OsString::from_vec(path).into();
            let bias = self.word()?;
            let thread_storage = self.word()?;
            let thread_block = self.word()?;
            modules.push(Loaded { path, bias, thread_storage, thread_block });
        }
        Ok(modules)
    }

    /// Claims addresses, if they are free.
    pub fn reserve(&mut self, address: u64, size: u64) -> io::Result<bool> {
        self.send(Operation::Reserve, [address, size], &[])?;
        Ok(self.word()? != 0)
    }

    /// Makes `size` bytes usable, and fills the first of them.
    pub fn write(&mut self, address: u64, size: u64, bytes: &[u8]) -> io::Result<()> {
        self.send(Operation::Write, [address, size], bytes)?;
        self.word().map(drop)
    }

    /// The address that the dynamic linker has for a symbol. That of a thread's variable counts from
    /// the thread pointer.
    pub fn look_up(&mut self, name: &str, is_per_thread: bool) -> io::Result<Option<u64>> {
        if name.len() > MAX_NAME {
            return Ok(None);
        }
        self.send(Operation::LookUp, [is_per_thread.into(), 0], name.as_bytes())?;
        Ok(Some(self.word()?).filter(|&address| address != 0))
    }

    pub fn call(&mut self, function: u64, argument: u64) -> io::Result<()> {
        self.send(Operation::Call, [function, argument], &[])
    }

    /// Gives it a number other than 0, and the version for calls that are not timed.
    pub fn adopt(&mut self, identity: u64, original: u64) -> io::Result<()> {
        self.send(Operation::Adopt, [identity, original], &[])
    }

    /// Has it time calls of these versions, in turn, and then come back. Without a plan it never does.
    pub fn plan(mut self, versions: &[u64]) -> io::Result<()> {
        let bytes: Vec<_> = versions.iter().flat_map(|version| version.to_le_bytes()).collect();
        self.send(Operation::Plan, [0, 0], &bytes)
    }

    fn send(&mut self, operation: Operation, [a, b]: [u64; 2], bytes: &[u8]) -> io::Result<()> {
        let header = [operation as u64, a, b, bytes.len() as u64].map(u64::to_le_bytes);
        self.stream.write_all(&[header.as_flattened(), bytes].concat())
    }

    fn word(&mut self) -> io::Result<u64> {
        Ok(self.words(1)?[0])
    }

    fn words(&mut self, count: usize) -> io::Result<Vec<u64>> {
        let mut words = vec![[0; 8]; count.min(MAX_PLAN)];
        self.stream.read_exact(words.as_flattened_mut())?;
        Ok(words.into_iter().map(u64::from_le_bytes).collect())
    }
}
