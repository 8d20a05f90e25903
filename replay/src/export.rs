//! Feeds a trace to the writer of another tool's format.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess};
use rewake_formats::{
    exchange::export::{Accessed, Executed, Exporter, Facts, RegisterSet},
    trace::{AddressStep, EndReason, Flow, Note, Segment, Site, ThreadId, Trace},
};

use crate::playback::walk::{ConvertError, Seen, Walks, chosen_threads};

/// Instructions between two reports of progress.
const STRIDE: u64 = 1 << 20;

/// A trace that is ready to be exported, to one file or several.
pub struct Export<'t> {
    walks: Walks<'t>,
    facts: Vec<Facts<'t>>,
    /// By process: the times at which its gaps began, ascending.
    gap_starts: Vec<Vec<u64>>,
}

impl<'t> Export<'t> {
    /// Decodes the trace's code.
    pub fn new(trace: &'t Trace) -> Self {
        let walks = Walks::new(trace);
        let mut uses = InstructionInfoFactory::new();
        let sites = trace.code().sites().iter().zip(walks.program.instructions());
        let facts = sites.map(|(site, (_, decoded))| facts(site, decoded, &mut uses)).collect();
        let mut gap_starts = vec![Vec::new(); trace.process_count()];
        for gap in trace.gaps() {
            if let Some(starts) = gap_starts.get_mut(gap.process.index()) {
                starts.push(gap.start_time);
            }
        }
        gap_starts.iter_mut().for_each(|starts| starts.sort_unstable());
        Self { walks, facts, gap_starts }
    }

    /// The threads that the user has named, or else all, less those that the trace has nothing of.
    pub fn threads(&self, named: &[u32]) -> Result<Vec<ThreadId>, ConvertError> {
        let trace = self.walks.trace;
        let threads = (0..).zip(chosen_threads(trace, named)?).zip(trace.threads());
        let ids =
            threads.filter(|((_, is_chosen), thread)| *is_chosen && !thread.segments.is_empty());
        Some(ids.map(|((id, _), _)| ThreadId(id)).collect::<Vec<_>>())
            .filter(|ids| !ids.is_empty())
            .ok_or_else(|| ConvertError::Options("nothing of those threads was recorded".into()))
    }

    /// Writes threads one after another, and returns the exporter's remarks. `progress` is told of each
    /// further number of instructions.
    pub fn write<'a>(
        &'a self,
        threads: &[ThreadId],
        exporter: &mut dyn Exporter<'a>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Vec<String>, ConvertError> {
        let trace = self.walks.trace;
        for &id in threads {
            let thread = &trace.threads()[id.index()];
            exporter.thread(id, &thread.start)?;
            let mut window = None;
            let mut least_window = 0;
            for segment in &thread.segments {
                exporter.stamp(segment.start_time)?;
                if let Some(gaps) = self.gaps_before(segment) {
                    least_window = least_window.max(gaps);
                    if window.replace(least_window) != Some(least_window) {
                        exporter.window(least_window)?;
                    }
                }
                let mut version = 0;
                let mut position = segment.start;
                let mut reported = segment.start;
                let mut sink = |Seen { step, site, old, new }: Seen| match *step {
                    AddressStep::Instruction(ip) | AddressStep::At(ip) => {
                        let retires = *step != AddressStep::At(ip);
                        let facts = &self.facts[site.index()];
                        let traits = trace.traits(thread.start.space, ip, version);
                        let executed = Executed { ip, position, retires, facts, traits };
                        position += u64::from(retires);
                        if position - reported == STRIDE {
                            progress(STRIDE);
                            reported = position;
                        }
                        exporter.instruction(executed)
                    }
                    AddressStep::Access { kind, address, size } => {
                        exporter.access(Accessed { kind, address, size, old, new })
                    }
                    AddressStep::Stamp(time) => exporter.stamp(time),
                    AddressStep::Note(ref note) => {
                        match **note {
                            Note::CodeVersion(new) => version = new,
                            // Windows can be closer than the clock tells apart.
                            Note::End(EndReason::Gap) => least_window += 1,
                            _ => {}
                        }
                        Ok(())
                    }
                    AddressStep::Call { .. } => Ok(()),
                };
                self.walks.start(segment)?.walk(u64::MAX, &mut sink)?;
                progress(position - reported);
            }
            exporter.end_thread()?;
        }
        Ok(exporter.finish()?)
    }

    /// How many gaps of its process began before a segment, if the process has any.
    fn gaps_before(&self, segment: &Segment) -> Option<u64> {
        let process = self.walks.trace.threads()[segment.thread.index()].start.process;
        let starts = Some(&self.gap_starts[process.index()]).filter(|all| !all.is_empty())?;
        Some(starts.partition_point(|&start| start < segment.start_time) as u64)
    }
}

fn facts<'t>(
    site: &'t Site,
    decoded: &Instruction,
    uses: &mut InstructionInfoFactory,
) -> Facts<'t> {
    let flow = match decoded.flow_control() {
        _ if decoded.is_invalid() => Flow::Unknown,
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::ConditionalBranch => Flow::Conditional,
        // System calls count as calls there.
        FlowControl::Call if decoded.mnemonic() == Mnemonic::Call => Flow::Call,
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::Return => Flow::Return,
        _ => Flow::Next,
    };
    let mut reads = RegisterSet { flags: decoded.rflags_read() != 0, ..RegisterSet::default() };
    let mut writes =
        RegisterSet { flags: decoded.rflags_modified() != 0, ..RegisterSet::default() };
    for used in uses.info(decoded).used_registers() {
        use OpAccess::*;
        let register = used.register().full_register();
        let is_read = matches!(used.access(), Read | CondRead | ReadWrite | ReadCondWrite);
        let is_written = matches!(used.access(), Write | CondWrite | ReadWrite | ReadCondWrite);
        for (applies, set) in [(is_read, &mut reads), (is_written, &mut writes)] {
            if applies && register.is_gpr() {
                set.general |= 1 << register.number();
            } else if applies && register.is_vector_register() {
                set.vectors |= 1 << register.number();
            }
        }
    }
    Facts { bytes: site.bytes(), length: site.length(), flow, reads, writes }
}
