//! Finds the calls behind the return addresses that a window opens with.

use std::sync::OnceLock;

use iced_x86::Mnemonic;
use rewake_formats::trace::{ModuleId, Segment, SiteId, TraceError};
use rustc_hash::FxHashMap;

use super::tree::CallStep;
use crate::subject::Subject;

pub struct ReturnAddresses<'a> {
    subject: &'a Subject<'a>,
    /// The trace's calls, by their module and the address that follows them.
    calls: OnceLock<FxHashMap<(Option<ModuleId>, u64), SiteId>>,
}

impl<'a> ReturnAddresses<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        Self { subject, calls: OnceLock::new() }
    }

    /// The step behind each return address, as things are mapped at the start of a segment.
    pub fn steps(
        &self,
        segment: &Segment,
        addresses: impl Iterator<Item = u64>,
    ) -> Result<Vec<CallStep>, TraceError> {
        let Subject { trace, program, .. } = self.subject;
        let calls = self.calls.get_or_init(|| {
            let calls = program.instructions().filter(|(_, i)| i.mnemonic() == Mnemonic::Call);
            calls
                .map(|(id, i)| ((trace.code().sites()[id.index()].module, i.next_ip()), id))
                .collect()
        });
        let space = trace.threads()[segment.thread.index()].start.space;
        let mappings = trace.layout(space, segment.round)?.unwrap_or_default().mappings;
        let step = |address: u64| {
            // The call's last byte is what must be mapped.
            let mapping = mappings.get(mappings.partition_point(|mapping| mapping.end < address));
            let module = mapping.filter(|mapping| mapping.start < address).and_then(|m| m.module);
            let (module, address) = match module {
                Some((id, bias)) if id.index() < trace.modules().len() => {
                    (Some(id), address.wrapping_sub(bias))
                }
                _ => (None, address),
            };
            let unrecorded = CallStep::Unrecorded(module, address.wrapping_sub(1));
            calls.get(&(module, address)).map_or(unrecorded, |&site| CallStep::Call(site))
        };
        Ok(addresses.map(step).collect())
    }
}
