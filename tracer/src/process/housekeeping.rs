//! The recorder's second thread. It drains the rings, and stands in for the program towards the
//! shell: it passes signals on, and stops when the program is stopped from the terminal.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::{
    RecordOptions,
    log::{KeyFramePolicy, Output, SpaceLog},
    sys::{
        ptrace::Tid,
        signals::{self, Received, SignalSet, Waker},
    },
};

const TICK: Duration = Duration::from_millis(3);
/// How often new code is handed on, so that its lines are found while the program runs.
const CODE_TIME: Duration = Duration::from_millis(20);
/// A signal to a whole process group reaches the program by itself. One that has not done so after
/// this long was meant for the recorder alone, and is passed on.
const ECHO_TIME: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(2);
const OUTLIVED: &str = "the program has ended, but processes that it started still run; Ctrl-C \
                        ends the trace and leaves them running";

/// A signal that a process sent.
#[derive(Clone, Copy)]
struct Sent {
    number: i32,
    sender: i32,
    time: Instant,
}

/// What the two threads tell each other.
pub struct Shared {
    root: Tid,
    policy: KeyFramePolicy,
    on_notice: Option<fn(&str)>,
    supervisor: Waker,
    spaces: Mutex<Vec<Weak<SpaceLog>>>,
    processes: Mutex<FxHashSet<i32>>,
    /// The signals that the program has lately received from other processes.
    seen: Mutex<Vec<Sent>>,
    /// What to tell the user while no module has the function that opens windows.
    pub missing_function: Mutex<Option<String>>,
    pub root_is_stopped: AtomicBool,
    pub root_has_ended: AtomicBool,
    pub release_all: AtomicBool,
    finished: AtomicBool,
}

impl Shared {
    /// To be called on the thread that traces.
    pub fn new(root: Tid, options: &RecordOptions) -> Self {
        let mirror_limit = options.mirror_limit.unwrap_or(u64::MAX);
        Self {
            root,
            policy: KeyFramePolicy { interval: options.key_frame_interval, mirror_limit },
            on_notice: options.on_notice,
            supervisor: Waker::new(),
            spaces: Mutex::default(),
            processes: Mutex::default(),
            seen: Mutex::default(),
            missing_function: Mutex::default(),
            root_is_stopped: AtomicBool::new(false),
            root_has_ended: AtomicBool::new(false),
            release_all: AtomicBool::new(false),
            finished: AtomicBool::new(false),
        }
    }

    /// Ends [`run`] when the result is dropped.
    pub fn stop_on_exit(&self) -> impl Drop {
        struct Guard<'a>(&'a AtomicBool);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        Guard(&self.finished)
    }

    pub fn watch(&self, space: &Arc<SpaceLog>) {
        self.spaces.lock().push(Arc::downgrade(space));
    }

    pub fn add_process(&self, pid: i32) {
        self.processes.lock().insert(pid);
    }

    pub fn saw_signal(&self, number: i32, sender: i32) {
        if !self.processes.lock().contains(&sender) {
            let mut seen = self.seen.lock();
            seen.retain(|old| {
                (old.number, old.sender) != (number, sender) && old.time.elapsed() < 10 * ECHO_TIME
            });
            seen.push(Sent { number, sender, time: Instant::now() });
        }
    }

    fn has_seen(&self, signal: Sent) -> bool {
        self.seen.lock().iter().any(|seen| {
            (seen.number, seen.sender) == (signal.number, signal.sender)
                && seen.time + ECHO_TIME > signal.time
        })
    }

    fn live_spaces(&self) -> Vec<Arc<SpaceLog>> {
        let mut spaces = self.spaces.lock();
        spaces.retain(|space| space.strong_count() > 0);
        spaces.iter().filter_map(Weak::upgrade).collect()
    }
}

pub fn run(shared: &Shared, output: &Output, signals: SignalSet) {
    let mut relay = SignalRelay { shared, unanswered: Vec::new(), stop_signal: None };
    let mut outlived = Notice::default();
    let mut unfound = Notice::default();
    let mut last_code = Instant::now();
    while !shared.finished.load(Relaxed) {
        if let Some(signal) = signals.wait(TICK) {
            relay.receive(&signal);
        }
        relay.act();
        shared.live_spaces().iter().for_each(|space| space.drain(shared.policy));
        if last_code.elapsed() > CODE_TIME {
            output.send_code();
            last_code = Instant::now();
        }
        if output.has_failed() {
            shared.release_all.store(true, Relaxed);
        }
        if shared.release_all.load(Relaxed) && !shared.live_spaces().is_empty() {
            shared.supervisor.wake();
        }
        let has_ended = shared.root_has_ended.load(Relaxed);
        outlived.check(shared, has_ended.then(|| OUTLIVED.into()));
        let missing = shared.missing_function.lock().clone();
        unfound.check(shared, missing.map(|complaint| format!("so far, {complaint}")));
    }
}

/// Tells the user once of something that has been so for a while.
#[derive(Default)]
struct Notice {
    since: Option<Instant>,
    is_told: bool,
}

impl Notice {
    fn check(&mut self, shared: &Shared, message: Option<String>) {
        let Some((message, tell)) = message.zip(shared.on_notice) else { return };
        if !self.is_told && self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            tell(&message);
            self.is_told = true;
        }
    }
}

/// Makes signals to the recorder act as if the program had been started in its place.
struct SignalRelay<'a> {
    shared: &'a Shared,
    unanswered: Vec<Sent>,
    /// The job-control signal that the recorder will obey once the program has.
    stop_signal: Option<i32>,
}

impl SignalRelay<'_> {
    fn receive(&mut self, &Received { number, sender }: &Received) {
        match number {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.stop_signal = Some(number),
            libc::SIGCONT => self.stop_signal = None,
            _ => {}
        }
        if sender.is_some_and(|sender| {
            sender == std::process::id() as i32 || self.shared.processes.lock().contains(&sender)
        }) {
            return;
        }
        if !self.shared.root_has_ended.load(Relaxed) {
            self.unanswered.extend(sender.map(|sender| Sent {
                number,
                sender,
                time: Instant::now(),
            }));
        } else if matches!(number, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT) {
            self.shared.release_all.store(true, Relaxed);
        }
    }

    fn act(&mut self) {
        let shared = self.shared;
        for signal in self.unanswered.extract_if(.., |signal| signal.time.elapsed() >= ECHO_TIME) {
            if !shared.has_seen(signal) && !shared.root_has_ended.load(Relaxed) {
                signals::kill(shared.root.0, signal.number);
            }
        }
        let may_stop = shared.root_is_stopped.load(Relaxed) || shared.root_has_ended.load(Relaxed);
        if let Some(signal) = self.stop_signal.take_if(|_| may_stop) {
            signals::suspend(signal);
        }
    }
}
