//! The steps of a search, from the reference run to the tables.

use std::{
    collections::HashSet,
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rewake_formats::tables::{MetricRow, ResultWriter, RunInfo, tuning_metric as metric};
use tempfile::TempDir;

use crate::{
    Build, Candidates, Compile, Request, TuneError,
    candidates::Family,
    compile::{self, Found, Shape},
    error::{Failure, refuse},
    link::{Module, Object, Target},
    live, plain,
    run::{self, ProcessHandler, Runner},
    runtime::{Process, Runtime},
    standings::{ORIGINAL, Standings},
    versions::{FLAGS_VARIABLE, Rebuilt, Relinked, Versions},
};

struct Search<'a> {
    request: &'a Request,
    note: &'a dyn Fn(&str),
    scratch: &'a Path,
    runner: Runner<'a>,
    /// The user's own.
    candidates: Option<Candidates>,
    info: RunInfo,
    metrics: Vec<(&'static str, u128)>,
    writer: ResultWriter,
}

pub fn search(request: &Request, note: &dyn Fn(&str)) -> Result<(), TuneError> {
    if request.command.is_empty() {
        refuse!("name the program to run");
    }
    let candidates = request.candidates.as_deref().map(Candidates::read).transpose()?;
    let mut hasher = DefaultHasher::new();
    format!("{request:?} {:?}", env::current_dir()).hash(&mut hasher);
    let info = RunInfo {
        trace: format!("{:016x}", hasher.finish()),
        command: request.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        analyses: vec!["tune".into()],
        ..RunInfo::default()
    };
    let writer = ResultWriter::create(&request.output, &info.trace, request.force)?;
    run::catch_interrupts();
    let directory = scratch_directory()?;
    let scratch = directory.path();
    let metrics = Vec::new();
    let runner = Runner::new(request, scratch);
    let search = Search { request, note, scratch, runner, candidates, info, metrics, writer };
    match &request.build {
        Build::Shell(command) => search.rebuilding(command),
        Build::File { function, compile, source, plain } => {
            search.relinking(function, compile, source.as_deref(), !plain)
        }
    }
}

/// Its path must fit into a socket's address, and be one word of `LD_PRELOAD`.
fn scratch_directory() -> Result<TempDir, TuneError> {
    let usual = env::temp_dir();
    let suits = usual.to_str().is_some_and(|path| path.len() < 70 && !path.contains([' ', ':']));
    let parent = if suits && usual.is_absolute() { usual } else { "/tmp".into() };
    Ok(tempfile::Builder::new().prefix("rewake-").tempdir_in(parent)?)
}

impl<'a> Search<'a> {
    fn rebuilding(mut self, command: &str) -> Result<(), TuneError> {
        if !command.contains(FLAGS_VARIABLE) {
            self.warn(format!(
                "--build does not name ${FLAGS_VARIABLE}, which holds the flags to try"
            ));
        }
        let mut versions = Rebuilt::new(command);
        let unbuilt = |failure: Failure| failure.fatal(|why| format!("--build fails: {why}"));
        versions.prepare("").map_err(unbuilt)?;
        self.reference(None)?;
        let family = if command.contains("clang") { Family::Clang } else { Family::Gcc };
        let mut standings = self.standings(family, command);
        let modified = |program| fs::metadata(program).and_then(|file| file.modified()).ok();
        let first_built = modified(&self.request.command[0]);
        let winner = self.search_plainly(&mut standings, &mut versions);
        // Whatever happened, the user gets the original back.
        let restored = versions.prepare("").map_err(unbuilt);
        if matches!(restored, Err(TuneError::Interrupted)) {
            (self.note)("warning: the program may be left built with a candidate; build it again");
        }
        let winner = winner?;
        restored?;
        if first_built.is_some() && first_built == modified(&self.request.command[0]) {
            self.warn(
                "--build never changed the program; if it should, force it, as `make -B` does"
                    .into(),
            );
        }
        self.finish(&standings, winner, versions.compile_time())
    }

    fn relinking(
        mut self,
        function: &str,
        compile: &Compile,
        source: Option<&Path>,
        is_live: bool,
    ) -> Result<(), TuneError> {
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            refuse!("tuning a function needs x86-64 Linux; use --build here");
        }
        let start = Instant::now();
        let Found { mut compiler, object, symbol } =
            compile::find(function, compile, source, self.scratch)?;
        let file = compiler.command.source.clone();
        match &symbol {
            Some(symbol) if is_live => compiler.keep(&object, symbol)?,
            None if is_live => {
                let advice = compile::inlining_advice(&compiler.command);
                refuse!(
                    "{function} is inlined or unused in {file}, so it has no code of its own; {advice}"
                );
            }
            _ => {}
        }
        compile::build_if_missing(compile, &compiler.command)?;
        let runtime = Runtime::build(self.scratch)?;
        let preparation = start.elapsed();

        let mut finder = ModuleFinder { object: &object, seen: HashSet::new(), found: None };
        self.reference(Some((&runtime, &mut finder)))?;
        let module = finder.module(&file)?;
        let target = Target { module, original: object, function: symbol.unwrap_or_default() };
        let mut versions = Relinked::new(&target, &runtime, &compiler);
        let mut standings = self.standings(compiler.family, &compiler.command.options.join(" "));
        let shape = if is_live { Shape::Function } else { Shape::File };
        versions.compile_ahead(&standings.certain(), shape, self.request.jobs);
        self.info.options.extend([("function".into(), function.into()), ("source".into(), file)]);
        let winner = match is_live {
            true => self.search_live(function, &mut standings, &mut versions)?,
            false => self.search_plainly(&mut standings, &mut versions)?,
        };
        self.finish(&standings, winner, preparation + versions.compile_time())
    }

    fn reference(
        &mut self,
        preload: Option<(&Runtime, &mut dyn ProcessHandler)>,
    ) -> Result<(), TuneError> {
        (self.note)("running the original");
        let start = Instant::now();
        let ran = self.runner.run(preload);
        ran.map_err(|failure| failure.fatal(|why| format!("the original fails: {why}")))?;
        self.metrics.push((metric::REFERENCE_NANOSECONDS, start.elapsed().as_nanos()));
        if let Some(status) = self.runner.odd_status() {
            self.warn(format!(
                "the original ends with {status}, so every version must do that too"
            ));
        }
        Ok(())
    }

    fn standings(&mut self, family: Family, command: &str) -> Standings<'a> {
        let Request { all, fast_math, evaluations, .. } = *self.request;
        let built_in = || Candidates::built_in(family, all, fast_math).fitted_to(command);
        let candidates = self.candidates.take().unwrap_or_else(built_in);
        let count = candidates.flags().count();
        let budget = evaluations.map_or(count, |most| most.get().min(count));
        (self.note)(&format!("trying {budget} of {count} candidates"));
        let mut standings = Standings::new(candidates, budget, self.note);
        if !fast_math {
            standings.drop_inexact();
        }
        standings
    }

    fn search_plainly(
        &mut self,
        standings: &mut Standings,
        versions: &mut dyn Versions,
    ) -> Result<usize, TuneError> {
        self.info.options.insert("mode".into(), "plain".into());
        self.timed(metric::SEARCH_NANOSECONDS, versions, |versions, runner| {
            plain::search(standings, versions, runner)
        })?;
        self.confirm(standings, versions, false)
    }

    fn search_live(
        &mut self,
        function: &str,
        standings: &mut Standings,
        versions: &mut Relinked,
    ) -> Result<usize, TuneError> {
        self.info.options.insert("mode".into(), "live".into());
        let evidence = self.timed(metric::SEARCH_NANOSECONDS, versions, |versions, runner| {
            live::Search { standings, versions, runner, function }.run_all()
        })?;
        if let Some(pattern) = evidence.pattern {
            self.metrics.extend([
                (metric::CALL_PERIOD, pattern.period as u128),
                (metric::CALL_CLASSES, pattern.classes.len() as u128),
                (metric::PREDICTIONS, evidence.predictions.into()),
                (metric::RIGHT_PREDICTIONS, evidence.right_predictions.into()),
            ]);
        }
        self.confirm(standings, versions, true)
    }

    fn confirm(
        &mut self,
        standings: &mut Standings,
        versions: &mut dyn Versions,
        is_live: bool,
    ) -> Result<usize, TuneError> {
        self.metrics.push((metric::SEARCH_RUNS, u128::from(self.runner.runs - 1)));
        (self.note)("confirming the best with whole runs");
        let writes_files = !self.request.checks.files.is_empty();
        self.timed(metric::CONFIRM_NANOSECONDS, versions, |versions, runner| {
            let winner = plain::confirm(standings, versions, runner, is_live)?;
            // The files must not be left as a faulty candidate wrote them.
            if winner == ORIGINAL && writes_files {
                plain::original(versions, runner)?;
            }
            Ok(winner)
        })
    }

    /// Notes the time that `work` takes, without that of compiling.
    fn timed<V: Versions + ?Sized, T>(
        &mut self,
        name: &'static str,
        versions: &mut V,
        work: impl FnOnce(&mut V, &mut Runner) -> Result<T, TuneError>,
    ) -> Result<T, TuneError> {
        let start = Instant::now();
        let compiled = versions.compile_time();
        let value = work(versions, &mut self.runner)?;
        let time = start.elapsed().saturating_sub(versions.compile_time() - compiled);
        self.metrics.push((name, time.as_nanos()));
        Ok(value)
    }

    fn warn(&mut self, warning: String) {
        (self.note)(&format!("warning: {warning}"));
        self.info.warnings.push(warning);
    }

    fn finish(
        mut self,
        standings: &Standings,
        winner: usize,
        compiling: Duration,
    ) -> Result<(), TuneError> {
        self.metrics.push((metric::COMPILE_NANOSECONDS, compiling.as_nanos()));
        let row =
            |&(name, value): &(&str, u128)| MetricRow { name: name.into(), value: value as i64 };
        self.writer.write(self.metrics.iter().map(row))?;
        self.writer.write(standings.rows(winner))?;
        Ok(self.writer.finish(self.info).map(drop)?)
    }
}

/// Looks for the tuned file in the modules of each process that starts.
struct ModuleFinder<'a> {
    object: &'a Object,
    seen: HashSet<PathBuf>,
    found: Option<Module>,
}

impl ProcessHandler for ModuleFinder<'_> {
    fn serve(&mut self, mut process: Process) -> Result<(), Failure> {
        for module in process.modules().unwrap_or_default() {
            if self.found.is_none() && self.seen.insert(module.path.clone()) {
                self.found = Module::holding(self.object, &module.path);
            }
        }
        Ok(())
    }
}

impl ModuleFinder<'_> {
    fn module(self, file: &str) -> Result<Module, TuneError> {
        self.found.ok_or_else(|| {
            TuneError::Refused(format!(
                "no program or library of the run has the code of {file}; link dynamically, do not \
                 strip, and load it at the start and not with dlopen; or else use --build"
            ))
        })
    }
}
