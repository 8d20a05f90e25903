//! The two sources of whole versions of the program: a build command, and one recompiled file.

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    compile::{Compiler, Shape},
    error::Failure,
    link::{Object, Replaced, Target},
    run::{ProcessHandler, Runner, tool},
    runtime::{Process, Runtime},
};

/// The variable through which a build command gets the flags.
pub const FLAGS_VARIABLE: &str = "TUNE_FLAGS";

pub trait Versions {
    /// Builds a version, and returns a hash of its code if it has one.
    fn prepare(&mut self, flags: &str) -> Result<Option<u64>, Failure>;

    /// Runs a version, and returns its time.
    fn run(&mut self, flags: &str, runner: &mut Runner) -> Result<f64, Failure>;

    /// The time that building has taken so far.
    fn compile_time(&self) -> Duration;
}

pub struct Rebuilt<'a> {
    command: &'a str,
    /// The flags of the version that is on the disk.
    current: Option<String>,
    limit: Option<Duration>,
    spent: Duration,
}

impl<'a> Rebuilt<'a> {
    pub fn new(command: &'a str) -> Self {
        Self { command, current: None, limit: None, spent: Duration::ZERO }
    }
}

impl Versions for Rebuilt<'_> {
    fn prepare(&mut self, flags: &str) -> Result<Option<u64>, Failure> {
        if self.current.as_deref() != Some(flags) {
            let start = Instant::now();
            self.current = None;
            let mut shell = Command::new("sh");
            let built =
                tool(shell.args(["-c", self.command]).env(FLAGS_VARIABLE, flags), self.limit);
            self.spent += start.elapsed();
            built?;
            // The first build may have had little to do.
            self.limit.get_or_insert(50 * start.elapsed() + Duration::from_secs(3600));
            self.current = Some(flags.into());
        }
        Ok(None)
    }

    fn run(&mut self, flags: &str, runner: &mut Runner) -> Result<f64, Failure> {
        self.prepare(flags)?;
        runner.run(None)
    }

    fn compile_time(&self) -> Duration {
        self.spent
    }
}

pub struct Relinked<'a> {
    pub target: &'a Target,
    pub runtime: &'a Runtime,
    pub compiler: &'a Compiler<'a>,
    compiled: HashMap<(String, Shape), Result<Arc<Object>, Failure>>,
    spent: Duration,
}

impl<'a> Relinked<'a> {
    pub fn new(target: &'a Target, runtime: &'a Runtime, compiler: &'a Compiler) -> Self {
        Self { target, runtime, compiler, compiled: HashMap::new(), spent: Duration::ZERO }
    }

    pub fn object(&mut self, flags: &str, shape: Shape) -> Result<Arc<Object>, Failure> {
        let key = (flags.to_owned(), shape);
        let start = Instant::now();
        let object = self.compiled.remove(&key).unwrap_or_else(|| self.compile(flags, shape));
        self.spent += start.elapsed();
        object.inspect(|object| drop(self.compiled.insert(key, Ok(object.clone()))))
    }

    /// Compiles several at once, while nothing is being timed.
    pub fn compile_ahead(&mut self, all: &[&str], shape: Shape, jobs: NonZeroUsize) {
        let start = Instant::now();
        let waiting = Mutex::new(all.iter());
        let work = || -> Vec<_> {
            let next = || waiting.lock().next();
            let compile = |&flags: &&str| ((flags.to_owned(), shape), self.compile(flags, shape));
            std::iter::from_fn(next).map(compile).collect()
        };
        let done: Vec<_> = thread::scope(|scope| {
            let workers: Vec<_> =
                (0..jobs.get().min(all.len())).map(|_| scope.spawn(work)).collect();
            workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
        });
        self.compiled.extend(done);
        self.spent += start.elapsed();
    }

    fn compile(&self, flags: &str, shape: Shape) -> Result<Arc<Object>, Failure> {
        let mut object = self.compiler.compile(flags, shape)?;
        // Wider vectors want their arrays more aligned, but the program's globals cannot move.
        if self.target.module.misaligns(&object) {
            let flags = format!("{flags} {}", self.compiler.unaligned_moves());
            object = self.compiler.compile(&flags, shape)?;
        }
        Ok(Arc::new(object))
    }
}

impl Versions for Relinked<'_> {
    fn prepare(&mut self, flags: &str) -> Result<Option<u64>, Failure> {
        Ok(Some(self.object(flags, Shape::File)?.fingerprint(None)))
    }

    fn run(&mut self, flags: &str, runner: &mut Runner) -> Result<f64, Failure> {
        let object = self.object(flags, Shape::File)?;
        runner.run(Some((self.runtime, &mut Replacer(self.target, &object))))
    }

    fn compile_time(&self) -> Duration {
        self.spent
    }
}

/// Replaces the file in each process that starts.
struct Replacer<'a>(&'a Target, &'a Object);

impl ProcessHandler for Replacer<'_> {
    fn serve(&mut self, mut process: Process) -> Result<(), Failure> {
        Replaced::new(self.0, self.1, &mut process).map(drop)
    }
}
