//! Runs tasks outside a pass on several threads, and notes their times.

use std::num::NonZeroUsize;

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use super::{TaskId, Timings};

pub struct Crew<'a> {
    timings: &'a Timings,
    threads: Threads,
    /// How many tasks it does at once.
    pub size: usize,
    /// The last task that decided what to do next.
    pub last: Option<TaskId>,
}

/// Who does the tasks. The answer is the same.
enum Threads {
    Caller,
    Own(ThreadPool),
    /// Those of the crew whose task this one works for. More threads would each have a heap of their own.
    Outer,
}

impl Threads {
    fn start(count: usize) -> Self {
        let pool = (count > 1).then(|| ThreadPoolBuilder::new().num_threads(count).build().ok());
        pool.flatten().map_or(Self::Caller, Self::Own)
    }
}

impl<'a> Crew<'a> {
    pub fn new(timings: &'a Timings, size: NonZeroUsize) -> Self {
        Self { timings, threads: Threads::start(size.get()), size: size.get(), last: None }
    }

    /// Splits this thread's task around the tasks of a crew.
    pub fn within_task<R>(
        timings: &'a Timings,
        size: NonZeroUsize,
        work: impl FnOnce(&mut Self) -> R,
    ) -> R {
        timings.interrupt(|last| {
            let size = size.get();
            let fits =
                rayon::current_thread_index().is_some() && rayon::current_num_threads() == size;
            let threads = if fits { Threads::Outer } else { Threads::start(size) };
            let mut crew = Self { timings, threads, size, last };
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
        let side_by_side =
            |items: Vec<_>| items.into_par_iter().with_max_len(1).map(task).collect();
        match &self.threads {
            Threads::Caller => items.into_iter().map(task).collect(),
            Threads::Own(pool) => pool.install(|| side_by_side(items)),
            Threads::Outer => side_by_side(items),
        }
    }
}
