//! Tells the analyses how much memory the process has left, and the user when that is little.

use std::sync::Once;

use nix::sys::resource::{Resource, getrlimit};
use procfs::{Current, Meminfo, process::Process};
use rewake_analyzer::{Gauge, Usage};
use rewake_report::text::size;

use super::cgroup;
use crate::messages;

pub struct ProcessGauge {
    /// The limits on its resident memory, its data and its address space.
    group: Option<u64>,
    data: Option<u64>,
    addresses: Option<u64>,
    warning: Once,
}

impl ProcessGauge {
    /// None where `/proc` is missing.
    pub fn new() -> Option<Self> {
        let limit =
            |resource| Some(getrlimit(resource).ok()?.0).filter(|&it| it != libc::RLIM_INFINITY);
        let gauge = Self {
            group: cgroup::memory_limit(),
            data: limit(Resource::RLIMIT_DATA),
            addresses: limit(Resource::RLIMIT_AS),
            warning: Once::new(),
        };
        gauge.nearest().map(|_| gauge)
    }

    fn nearest(&self) -> Option<Usage> {
        let pages = Process::myself().ok()?.statm().ok()?;
        let bytes = |pages: u64| pages * procfs::page_size();
        // The system can take back the pages of files.
        let resident = bytes(pages.resident.saturating_sub(pages.shared));
        let available = Meminfo::current().ok()?.mem_available;
        let limits = [
            (resident, available.map(|more| resident + more)),
            (resident, self.group),
            (bytes(pages.data), self.data),
            (bytes(pages.size), self.addresses),
        ];
        let usages =
            limits.into_iter().filter_map(|(used, limit)| Some(Usage { used, capacity: limit? }));
        let fill = |usage: &Usage| usage.used as f64 / usage.capacity.max(1) as f64;
        usages.max_by(|a, b| fill(a).total_cmp(&fill(b)))
    }
}

impl Gauge for ProcessGauge {
    fn read(&self) -> Usage {
        // It may have run out of descriptors.
        self.nearest().unwrap_or(Usage { used: 0, capacity: 0 })
    }

    fn warn(&self, usage: Usage) {
        self.warning.call_once(|| {
            messages::note(format_args!(
                "the analysis needs more than the {} of memory that it can have, so part of its state \
                 goes to TMPDIR, which is slower; for less, lower -j, or run fewer analyses with --only, \
                 or record only a part",
                size(usage.capacity)
            ));
        });
    }
}
