//! Runs the search's tasks on several threads, and notes their times.

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use crate::engine::{TaskId, Timings};

pub struct Crew<'a> {
    timings: &'a Timings,
    /// None if one thread does all, which gives the same answer.
    pool: Option<ThreadPool>,
    /// How many tasks it does at once.
    pub size: usize,
    /// The last task that decided what to do next.
    pub last: Option<TaskId>,
}

impl<'a> Crew<'a> {
    pub fn new(timings: &'a Timings, size: usize, last: Option<TaskId>) -> Self {
        let pool = (size > 1).then(|| ThreadPoolBuilder::new().num_threads(size).build().ok());
        Self { timings, pool: pool.flatten(), size, last }
    }

    /// Does a task that needs the last such one, and also those `after`.
    pub fn next<R>(
        &mut self,
        stage: &str,
        after: impl IntoIterator<Item = TaskId>,
        work: impl FnOnce() -> R,
    ) -> R {
        let (id, result) = self.timings.task(stage, after.into_iter().chain(self.last), work);
        self.last = Some(id);
        result
    }

    /// Does a task for each item. Each comes with the task that it needs.
    pub fn each<T: Send, R: Send>(
        &self,
        stage: &str,
        items: Vec<(Option<TaskId>, T)>,
        work: impl Fn(T) -> R + Sync,
    ) -> Vec<(TaskId, R)> {
        let task = |(after, item)| self.timings.task(stage, after, || work(item));
        match &self.pool {
            Some(pool) => {
                pool.install(|| items.into_par_iter().with_max_len(1).map(task).collect())
            }
            None => items.into_iter().map(task).collect(),
        }
    }
}
