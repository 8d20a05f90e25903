//! Runs the user's command. The first run is the reference, which every later one must match.

mod output;
mod process;
mod system;

use std::{
    env,
    fs::{self, File},
    io::{self, BufReader},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

pub use process::tool;
pub use system::catch_interrupts;

use crate::{
    Checks, Request,
    error::{Failure, Fault, refuse},
    runtime::{Process, Runtime},
};

/// Deals with the processes of a run that has the runtime preloaded.
pub trait ProcessHandler {
    fn serve(&mut self, process: Process) -> Result<(), Failure>;

    /// Called now and then. An error ends the run.
    fn check(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

struct Reference {
    status: ExitStatus,
    time: Duration,
    printed: u64,
}

pub struct Runner<'a> {
    request: &'a Request,
    checks: Checks,
    scratch: &'a Path,
    reference: Option<Reference>,
    pub runs: u64,
}

impl<'a> Runner<'a> {
    pub fn new(request: &'a Request, scratch: &'a Path) -> Self {
        let mut checks = request.checks.clone();
        checks.ignore.extend(request.time_from.clone());
        Self { request, checks, scratch, reference: None, runs: 0 }
    }

    /// Runs the command, and returns its time if it behaved as the reference did.
    pub fn run(
        &mut self,
        preload: Option<(&Runtime, &mut dyn ProcessHandler)>,
    ) -> Result<f64, Failure> {
        self.runs += 1;
        let printed = File::create(self.scratch.join("stdout"))?;
        let mut log = tempfile::tempfile()?;
        let mut command = Command::new(&self.request.command[0]);
        command.args(&self.request.command[1..]);
        command.stdin(input()).stdout(printed.try_clone()?).stderr(log.try_clone()?);
        let (status, time) = self.supervise(&mut command, &printed, preload)?;

        let log = process::tail(&mut log)?;
        let said = process::complaint(&log).map(|line| format!(": {line}")).unwrap_or_default();
        let failure = Fault::Crashed.because(format!("the run ended with {status}{said}"));
        match &self.reference {
            Some(reference) if reference.status != status => return Err(failure),
            Some(_) => self.compare()?,
            // A program may exit with a status of its own, but these are a shell's failures.
            None if status.code().is_none_or(|code| code >= 126) => return Err(failure),
            None => {
                self.keep_outputs()?;
                self.reference =
                    Some(Reference { status, time, printed: printed.metadata()?.len() });
            }
        }
        let Some(label) = &self.request.time_from else { return Ok(time.as_secs_f64()) };
        let printed = fs::read(self.scratch.join("stdout"))?;
        let text = format!("{}\n{log}", String::from_utf8_lossy(&printed));
        output::printed_time(&text, label).ok_or_else(|| {
            Fault::WrongOutput.because(format!("it printed no time above 0 after {label:?}"))
        })
    }

    /// The reference run's status, if that is not success.
    pub fn odd_status(&self) -> Option<ExitStatus> {
        self.reference.as_ref().map(|reference| reference.status).filter(|status| !status.success())
    }

    fn supervise(
        &self,
        command: &mut Command,
        printed: &File,
        mut preload: Option<(&Runtime, &mut dyn ProcessHandler)>,
    ) -> Result<(ExitStatus, Duration), Failure> {
        if let Some((runtime, _)) = preload {
            let mut libraries = env::var_os("LD_PRELOAD").unwrap_or_default();
            libraries.push(" ");
            libraries.push(&runtime.library);
            command.env("LD_PRELOAD", libraries);
            runtime.reset()?;
        }
        let reference = self.reference.as_ref();
        let usual_limit = reference.map(|reference| 10 * reference.time + Duration::from_secs(10));
        let most_printed =
            reference.map_or(u64::MAX, |reference| 2 * reference.printed + (64 << 20));
        let listener = preload.as_ref().map(|&(runtime, _)| runtime.listener.as_fd());
        process::supervise(
            command,
            self.request.timeout.or(usual_limit),
            listener,
            &mut |is_waiting| {
                if printed.metadata()?.len() > most_printed {
                    return Err(Fault::WrongOutput.because("it prints far more than the original"));
                }
                let Some((runtime, handler)) = &mut preload else { return Ok(()) };
                handler.check()?;
                let process = is_waiting.then(|| runtime.accept()).flatten();
                process.map_or(Ok(()), |process| handler.serve(process))
            },
        )
    }

    /// Each output's name, its path, and the path of the reference's copy.
    fn outputs(&self) -> impl Iterator<Item = (String, PathBuf, PathBuf)> {
        let files = self.checks.files.iter().map(|file| (file.display().to_string(), file.clone()));
        let all = [("the output".into(), self.scratch.join("stdout"))].into_iter().chain(files);
        let copy = |number| self.scratch.join(format!("reference-{number}"));
        (0..).zip(all).map(move |(number, (name, path))| (name, path, copy(number)))
    }

    fn keep_outputs(&self) -> Result<(), Failure> {
        for (name, path, copy) in self.outputs() {
            if let Err(error) = fs::copy(path, copy) {
                refuse!(
                    "cannot keep {name}: {error}; --check takes a file that the program writes"
                );
            }
        }
        Ok(())
    }

    fn compare(&self) -> Result<(), Failure> {
        let open = |path| File::open(path).map(BufReader::new);
        for (name, path, copy) in self.outputs() {
            let reference = open(copy)?;
            let difference = open(path)
                .and_then(|own| output::difference(reference, own, &self.checks))
                .unwrap_or_else(|error: io::Error| Some(error.to_string()));
            if let Some(difference) = difference {
                return Err(Fault::WrongOutput.because(format!("{name} differs: {difference}")));
            }
        }
        Ok(())
    }
}

/// Our own input from its start, if it is a file. Anything else could be read only once.
fn input() -> Stdio {
    let path = Path::new("/proc/self/fd/0");
    path.is_file().then(|| File::open(path).ok()).flatten().map_or_else(Stdio::null, Stdio::from)
}
