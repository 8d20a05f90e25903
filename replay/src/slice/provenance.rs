//! Tells the code that came with the program from the code that may come from its input.
//!
//! A module's file decides, if it is here and is older than the recording. Otherwise the run itself
//! must show that nothing wrote the module. What stays in doubt is private.

use std::cell::LazyCell;

use rewake_formats::trace::{GENERATED, ModuleId};
use rustc_hash::FxHashSet;

use super::{
    originals::{self, Original, VDSO},
    suspects::Suspects,
};
use crate::playback::walk::Walks;

/// The first two modules are of those that the kernel loaded before the program ran.
const FIRST_PROGRAM: usize = 2;

/// How much of a module is private.
enum Private {
    /// The instructions at these addresses.
    Patches(FxHashSet<u64>),
    Code,
    /// Its names too: a compiler builds data into code, and names functions as its input does.
    All,
}

pub struct Provenance(Vec<Private>);

impl Provenance {
    pub fn find(walks: &Walks) -> Self {
        let trace = walks.trace;
        let mut sites = vec![Vec::new(); trace.modules().len()];
        for site in trace.code().sites().iter().filter(|site| !site.bytes().is_empty()) {
            site.module.into_iter().for_each(|module| sites[module.index()].push(site));
        }
        let suspects = LazyCell::new(|| Suspects::find(walks));
        let private = (0..).map(ModuleId).zip(trace.modules()).map(|(id, module)| {
            if module.path == GENERATED {
                return Private::All;
            }
            let was_written = match originals::compare(trace, module, &sites[id.index()]) {
                Original::Compared(patches) => {
                    return Private::Patches(patches.into_iter().collect());
                }
                Original::Written => true,
                Original::Unknown => false,
            };
            let could_be_written = id.index() >= FIRST_PROGRAM && module.path != VDSO;
            if could_be_written && (was_written || suspects.may_have_made(id)) {
                Private::All
            } else if could_be_written && suspects.may_have_written()
                || suspects.may_have_patched(id)
            {
                Private::Code
            } else {
                Private::Patches(FxHashSet::default())
            }
        });
        Self(private.collect())
    }

    pub fn has_private_names(&self, module: ModuleId) -> bool {
        matches!(self.0[module.index()], Private::All)
    }

    /// Whether the bytes of the instruction at an address of a module are private.
    pub fn is_private(&self, module: ModuleId, address: u64) -> bool {
        match &self.0[module.index()] {
            Private::Patches(addresses) => addresses.contains(&address),
            Private::Code | Private::All => true,
        }
    }
}
