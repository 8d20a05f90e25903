//! The time of each task of a run, and what it had to wait for. That tells what more cores would gain.

use std::cell::RefCell;

use cpu_time::ThreadTime;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A task's number. A task's is higher than those of the tasks that it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub usize);

/// A piece of work that one thread did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskTime {
    /// Its number.
    pub id: TaskId,
    /// What kind of work it is.
    pub stage: String,
    /// Its CPU time.
    pub seconds: f64,
    /// The tasks that must end before it can start.
    pub after: Vec<TaskId>,
}

/// Collects the times of a run's tasks. By default it keeps none.
#[derive(Default)]
pub struct Timings(Option<Mutex<Log>>);

static UNKEPT: Timings = Timings(None);

#[derive(Default)]
struct Log {
    tasks: Vec<TaskTime>,
    /// The last task that waited for all before it.
    barrier: Option<TaskId>,
    /// The later tasks that nothing waits for yet.
    loose: std::collections::BTreeSet<TaskId>,
}

/// A task that has started.
struct Begun {
    stage: String,
    started: ThreadTime,
    after: Vec<TaskId>,
}

thread_local! {
    /// The task that this thread is doing.
    static BEGUN: RefCell<Option<Begun>> = const { RefCell::new(None) };
}

impl Timings {
    /// One that keeps none.
    pub const NONE: &'static Self = &UNKEPT;

    /// One that keeps them.
    pub fn kept() -> Self {
        Self(Some(Mutex::default()))
    }

    /// Does a task that needs only the tasks `after`, and all up to the last [`serial`](Self::serial) one.
    pub fn task<R>(
        &self,
        stage: &str,
        after: impl IntoIterator<Item = TaskId>,
        work: impl FnOnce() -> R,
    ) -> (TaskId, R) {
        let Some(log) = &self.0 else { return (TaskId(0), work()) };
        let after = after.into_iter().collect();
        let begun = Begun { stage: stage.into(), started: ThreadTime::now(), after };
        let outer = BEGUN.replace(Some(begun));
        let result = work();
        let begun = BEGUN.replace(outer).expect("the task has begun");
        (log.lock().add(begun), result)
    }

    /// Notes earlier tasks that one turned out to need.
    pub fn add_needs(&self, task: TaskId, needs: &[TaskId]) {
        let Some(mut log) = self.0.as_ref().map(Mutex::lock) else { return };
        needs.iter().for_each(|earlier| _ = log.loose.remove(earlier));
        let after = &mut log.tasks[task.0].after;
        after.extend(needs);
        after.sort_unstable();
        after.dedup();
    }

    /// Splits this thread's task around `work`, which has tasks of its own. That gets the first part,
    /// and returns the task that the second part waits for.
    pub fn interrupt<R>(&self, work: impl FnOnce(Option<TaskId>) -> (Option<TaskId>, R)) -> R {
        let Some((log, begun)) = self.0.as_ref().and_then(|log| Some((log, BEGUN.take()?))) else {
            return work(None).1;
        };
        let stage = begun.stage.clone();
        let first = log.lock().add(begun);
        let (last, result) = work(Some(first));
        let after = vec![last.unwrap_or(first)];
        BEGUN.set(Some(Begun { stage, started: ThreadTime::now(), after }));
        result
    }

    /// Does a task that needs all earlier ones, and that all later ones need.
    pub fn serial<R>(&self, stage: &str, work: impl FnOnce() -> R) -> R {
        let loose = self.0.iter().flat_map(|log| log.lock().loose.clone());
        let (id, result) = self.task(stage, Vec::from_iter(loose), work);
        if let Some(log) = &self.0 {
            log.lock().barrier = Some(id);
        }
        result
    }

    /// The tasks, by number.
    pub fn into_tasks(self) -> Vec<TaskTime> {
        self.0.map(|log| log.into_inner().tasks).unwrap_or_default()
    }
}

impl Log {
    fn add(&mut self, Begun { stage, started, mut after }: Begun) -> TaskId {
        let seconds = started.elapsed().as_secs_f64();
        if after.iter().all(|&id| Some(id) < self.barrier) {
            after.extend(self.barrier);
        }
        after.sort_unstable();
        after.dedup();
        let id = TaskId(self.tasks.len());
        after.iter().for_each(|earlier| _ = self.loose.remove(earlier));
        self.loose.insert(id);
        self.tasks.push(TaskTime { id, stage, seconds, after });
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_task_becomes_two_around_the_inner_ones() {
        let timings = Timings::kept();
        let inner = |first| (Some(timings.task("inner", first, || ()).0), ());
        timings.task("outer", [], || timings.interrupt(inner));
        let tasks = timings.into_tasks();
        let found = Vec::from_iter(tasks.iter().map(|task| (&task.stage[..], &task.after[..])));
        assert_eq!(found, [("outer", &[][..]), ("inner", &[TaskId(0)]), ("outer", &[TaskId(1)])]);
    }
}
