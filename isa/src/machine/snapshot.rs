//! A machine's state at one moment, from which any number of machines can go on.

use super::{Flags, Log, Machine, Mirror, Watch, mirror::Frozen};

/// All of a [`Machine`] but its log.
pub struct MachineSnapshot {
    general: [u64; 256],
    vectors: [[u8; 32]; 32],
    flags: Flags,
    backwards: bool,
    elements: u64,
    ip: u64,
    mxcsr: u32,
    mirror: Frozen,
    watch: Watch,
}

impl Machine {
    /// Keeps its state. The cost follows the granules that it has touched since the last time.
    pub fn snapshot(&mut self) -> MachineSnapshot {
        let Self { general, vectors, flags, backwards, elements, ip, mxcsr, .. } = *self;
        let mirror = self.mirror.freeze().clone();
        let watch = self.watch.clone();
        MachineSnapshot { general, vectors, flags, backwards, elements, ip, mxcsr, mirror, watch }
    }
}

impl MachineSnapshot {
    /// How many bytes its mirror has, with those that other snapshots share.
    pub fn size(&self) -> u64 {
        self.mirror.size()
    }

    /// A machine in that state, with an empty log.
    pub fn resume(&self) -> Box<Machine> {
        Box::new(Machine {
            general: self.general,
            vectors: self.vectors,
            flags: self.flags,
            backwards: self.backwards,
            retired: 0,
            elements: self.elements,
            ip: self.ip,
            mxcsr: self.mxcsr,
            mirror: Mirror::new(self.mirror.clone()),
            watch: self.watch.clone(),
            log: Log::default(),
        })
    }
}
