//! Whether the recorder and a thread of the program can each have a core.

use std::{fs::File, num::NonZeroUsize, os::unix::fs::FileExt, thread};

pub struct Cores {
    /// How many the recorder may use.
    count: usize,
    load: Option<File>,
}

impl Cores {
    pub fn new() -> Self {
        let count = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self { count, load: File::open("/proc/loadavg").ok() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether one is idle now, even if all that runs on the machine runs on these.
    pub fn has_idle(&self) -> bool {
        self.runnable().is_some_and(|threads| threads < self.count)
    }

    fn runnable(&self) -> Option<usize> {
        let mut text = [0; 128];
        let size = self.load.as_ref()?.read_at(&mut text, 0).ok()?;
        runnable_in(str::from_utf8(&text[..size]).ok()?)
    }
}

fn runnable_in(load: &str) -> Option<usize> {
    let (runnable, _all) = load.split(' ').nth(3)?.split_once('/')?;
    runnable.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_gives_the_runnable_threads() {
        assert_eq!(runnable_in("1.42 1.43 1.74 3/175 19996\n"), Some(3));
        assert_eq!(runnable_in("1.42 1.43\n"), None);
    }
}
