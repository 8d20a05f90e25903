//! Conducts one live run: loads versions into the program, and tells it which to call.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    choice,
    rhythm::{Evidence, NextCalls, Rhythm},
};
use crate::{
    compile::Shape,
    error::{Failure, Fault},
    link::{self, Object, Replaced},
    run::ProcessHandler,
    runtime::{Process, State},
    standings::{ORIGINAL, Standings},
    statistics::Noise,
    versions::Relinked,
};

/// A call has hung if it takes this many times the original's longest, and a while more.
const HANG_FACTOR: u32 = 50;
const HANG_GRACE: Duration = Duration::from_secs(2);

pub struct Conductor<'r, 'a, 'n> {
    standings: &'r mut Standings<'n>,
    versions: &'r mut Relinked<'a>,
    evidence: &'r mut Evidence,
    /// The only candidates to try, when looking for a faulty one.
    suspects: Option<&'r [usize]>,
    host: Arc<Object>,
    /// By identity, from 1.
    processes: Vec<Tuned<'a>>,
    /// The index and id of the first process to call the function. No other is timed.
    timed: Option<(usize, u64)>,
    rhythm: Rhythm,
    on_trial: usize,
    /// When the state was last seen to change.
    progress: (State, Instant),
    /// The candidates that were put into a plan, and how many valid trials each had.
    pub used: Vec<(usize, usize)>,
}

struct Tuned<'a> {
    replaced: Replaced<'a>,
    /// Where each entry's version is.
    addresses: HashMap<usize, u64>,
}

impl<'r, 'a, 'n> Conductor<'r, 'a, 'n> {
    pub fn new(
        standings: &'r mut Standings<'n>,
        versions: &'r mut Relinked<'a>,
        evidence: &'r mut Evidence,
        suspects: Option<&'r [usize]>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            host: versions.object("", Shape::Host)?,
            standings,
            versions,
            evidence,
            suspects,
            processes: Vec::new(),
            timed: None,
            rhythm: Rhythm::new(),
            on_trial: ORIGINAL,
            progress: (State::default(), Instant::now()),
            used: Vec::new(),
        })
    }

    /// The candidate that is in the midst of a call, or was when the run ended.
    pub fn running(&self, state: State) -> Option<usize> {
        let address = self.processes[self.timed?.0].addresses.get(&self.on_trial)?;
        (self.on_trial != ORIGINAL && *address == state.running).then_some(self.on_trial)
    }

    fn adopt(&mut self, mut process: Process) -> Result<(), Failure> {
        let replaced = Replaced::new(self.versions.target, &self.host, &mut process)?;
        let Some(mut replaced) = replaced else { return Ok(()) };
        replaced.divert(&self.host, &mut process)?;
        self.processes.push(Tuned { replaced, addresses: HashMap::new() });
        let original = self.load(self.processes.len() - 1, ORIGINAL, &mut process)?;
        process.adopt(self.processes.len() as u64, original).map_err(link::lost)
    }

    fn load(&mut self, tuned: usize, entry: usize, process: &mut Process) -> Result<u64, Failure> {
        let Tuned { replaced, addresses } = &mut self.processes[tuned];
        if let Some(&address) = addresses.get(&entry) {
            return Ok(address);
        }
        let version =
            self.versions.object(&self.standings.entries[entry].flags, Shape::Function)?;
        let address = replaced.add(&version, &self.host, process)?;
        addresses.insert(entry, address);
        Ok(address)
    }

    fn record(&mut self, times: &[u64]) {
        const RECENT: usize = 200;
        let Some(gain) = self.rhythm.learn(times, self.evidence) else { return };
        self.standings.entries[self.on_trial].samples.push(gain);
        self.used.iter_mut().filter(|used| used.0 == self.on_trial).for_each(|used| used.1 += 1);
        let noise = &self.evidence.noise;
        self.standings.noise = Noise::of(&noise[noise.len().saturating_sub(RECENT)..]);
    }

    /// The version for each of the next calls.
    fn plan(&mut self, tuned: usize, process: &mut Process) -> Result<Vec<u64>, Failure> {
        let original = self.processes[tuned].addresses[&ORIGINAL];
        self.on_trial = ORIGINAL;
        let (own_calls, calls) = match self.rhythm.step() {
            NextCalls::GiveUp => return Ok(Vec::new()),
            NextCalls::Watch(calls) => return Ok(vec![original; calls]),
            NextCalls::Trial(own_calls, calls) => (own_calls, calls),
        };
        while let Some(entry) = self.choose()? {
            let address = match self.load(tuned, entry, process) {
                // Another thread has ended the process, which is not this candidate's fault.
                Err(Failure::Version(Fault::Crashed, _)) => break,
                loaded => self.standings.survive(entry, loaded)?,
            };
            if let Some(address) = address {
                self.on_trial = entry;
                if self.used.iter().all(|used| used.0 != entry) {
                    self.used.push((entry, 0));
                }
                return Ok([vec![address; own_calls], vec![original; calls]].concat());
            }
        }
        Ok(Vec::new())
    }

    fn choose(&mut self) -> Result<Option<usize>, Failure> {
        if let Some(suspects) = self.suspects {
            return Ok(choice::among(suspects, &self.used, self.standings));
        }
        let versions = &mut *self.versions;
        let mut prepare = |flags: &str| {
            let object = versions.object(flags, Shape::Function)?;
            Ok(Some(object.fingerprint(Some(link::function(&object, &versions.target.function)?))))
        };
        Ok(choice::next(self.standings, &mut prepare)?)
    }
}

impl ProcessHandler for Conductor<'_, '_, '_> {
    fn serve(&mut self, mut process: Process) -> Result<(), Failure> {
        let Some(tuned) = (process.identity as usize).checked_sub(1) else {
            return self.adopt(process);
        };
        let asker = (tuned, process.id);
        if tuned >= self.processes.len() || *self.timed.get_or_insert(asker) != asker {
            return Ok(());
        }
        self.record(&process.times);
        let plan = self.plan(tuned, &mut process)?;
        // If the process has ended meanwhile, its status tells why.
        let _ = process.plan(&plan);
        Ok(())
    }

    fn check(&mut self) -> Result<(), Failure> {
        let state = self.versions.runtime.state()?;
        if state != self.progress.0 {
            self.progress = (state, Instant::now());
        }
        let limit = HANG_FACTOR * Duration::from_nanos(self.evidence.longest_call) + HANG_GRACE;
        if self.running(state).is_some() && self.progress.1.elapsed() > limit {
            return Err(Fault::Hung.because(format!("a call did not return within {limit:.1?}")));
        }
        Ok(())
    }
}
