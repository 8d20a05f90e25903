//! Runs tasks outside a pass on several threads, and notes their times.

use std::num::NonZeroUsize;

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use super::{TaskId, Timings};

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
    pub fn new(timings: &'a Timings, size: NonZeroUsize) -> Self {
        let size = size.get();
        let pool = (size > 1).then(|| ThreadPoolBuilder::new().num_threads(size).build().ok());
        Self { timings, pool: pool.flatten(), size, last: None }
    }

    /// Splits this thread's task around the tasks of a crew.
    pub fn within_task<R>(
        timings: &'a Timings,
        size: NonZeroUsize,
        work: impl FnOnce(&mut Self) -> R,
    ) -> R {
        timings.interrupt(|last| {
            let mut crew = Self { last, ..Self::new(timings, size) };
            let result = work(&mut crew);
            (crew.last, result)
        })
    }

    /// Does a task for each item, between the last deciding task and the next.
    pub fn map<T: Send, R: Send>(
        &mut self,
        stage: &str,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let items = items.into_iter().map(|item| (self.last, item)).collect();
        let (tasks, results): (Vec<_>, _) = self.each(stage, items, work).into_iter().unzip();
        self.next(stage, tasks, || results)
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
