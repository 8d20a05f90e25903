//! An address-only trace as a source of batches for the analyses.

use std::sync::Arc;

use rewake_formats::trace::{AddressStep, EndReason, Note, Segment, SiteId, StepReader, Trace};

use crate::events::{
    Access, Batch, Batches, Block, Call, Event, Limit, Program, Snapshot, Source, SourceError,
    Syscall, Wants,
};

/// There may be no stamps, so a batch also ends at this many instructions or marks.
const MAX_INSTRUCTIONS: u64 = 1 << 18;
const MAX_MARKS: usize = 1 << 16;

/// The events of an address-only trace.
pub struct Addresses<'t>(pub &'t Trace);

impl Source for Addresses<'_> {
    fn has_values(&self) -> bool {
        false
    }

    fn open<'a>(
        &'a self,
        segment: &'a Segment,
        program: &'a Program,
        _: &'a Wants,
    ) -> Result<Box<dyn Batches<'a> + 'a>, SourceError> {
        let reader = self.0.read_steps(segment);
        Ok(Box::new(SegmentBatches { reader, program, next: None, limit: Limit::NONE }))
    }
}

#[derive(Clone)]
struct SegmentBatches<'a> {
    reader: StepReader<'a>,
    program: &'a Program,
    /// The step that did not fit in the last batch.
    next: Option<AddressStep>,
    limit: Limit,
}

impl<'a> Snapshot<'a> for SegmentBatches<'a> {
    fn resume(&self) -> Box<dyn Batches<'a> + 'a> {
        Box::new(self.clone())
    }
}

impl<'a> Batches<'a> for SegmentBatches<'a> {
    fn fill(&mut self, batch: &mut Batch) -> Result<bool, SourceError> {
        let Limit { instructions, mut stamps, skims } = self.limit;
        // The site that would continue the last block, and whether accesses still belong to that.
        let mut chain = None;
        let mut is_open = false;
        while let Some(step) =
            self.next.take().map_or_else(|| self.reader.read(), |s| Ok(Some(s)))?
        {
            let site = self.reader.site();
            match step {
                AddressStep::Instruction(_)
                    if batch.instructions == instructions.min(MAX_INSTRUCTIONS) =>
                {
                    self.next = Some(step);
                    return Ok(true);
                }
                AddressStep::Instruction(_) => {
                    match batch.blocks.last_mut() {
                        Some(block) if chain == Some(site) => block.length += 1,
                        _ => batch.blocks.push(Block { first: site, length: 1 }),
                    }
                    batch.block_ends.truncate(batch.blocks.len() - 1);
                    batch.block_ends.push(batch.accesses.len() as u32);
                    batch.instructions += 1;
                    chain = self.program.next(site);
                    is_open = true;
                }
                AddressStep::At(_) => is_open = false,
                AddressStep::Access { .. } if skims => {}
                AddressStep::Access { kind, address, size } => {
                    batch.accesses.push(Access { address, value: 0, old: 0, site, size, kind });
                    if let Some(end) = batch.block_ends.last_mut().filter(|_| is_open) {
                        *end = batch.accesses.len() as u32;
                    }
                    if batch.is_full() {
                        return Ok(true);
                    }
                }
                AddressStep::Call { kind, slot, target } => {
                    let block = batch.blocks.len() as u32;
                    let access = batch.accesses.len() as u32;
                    // Analyses count on one call at most for each block.
                    if batch.calls.last().is_none_or(|last| last.block < block) {
                        batch.calls.push(Call { kind, site, block, access, slot, target });
                    }
                    chain = None;
                    is_open = false;
                }
                AddressStep::Stamp(time) => {
                    batch.push_mark(Event::Stamp(time));
                    stamps -= 1;
                    if batch.is_ready() || stamps == 0 {
                        return Ok(true);
                    }
                }
                AddressStep::Note(note) => {
                    if let Some(event) = event(*note, site) {
                        batch.push_mark(event);
                        chain = None;
                        is_open = false;
                    }
                    if batch.marks.len() >= MAX_MARKS {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    fn steer(&mut self, limit: Limit) {
        self.limit = limit;
    }

    fn snapshot(&mut self) -> Arc<dyn Snapshot<'a> + 'a> {
        Arc::new(self.clone())
    }
}

/// What a note means to an analysis. `site` is that of the last instruction.
pub(super) fn event(note: Note, site: SiteId) -> Option<Event> {
    Some(match note {
        Note::End(EndReason::KeyFrame) | Note::CodeVersion(_) => return None,
        Note::End(EndReason::Gap) => Event::Gap,
        Note::End(EndReason::Exit | EndReason::Exec) => Event::Exit,
        Note::Map(mapping) => Event::Map(Box::new(mapping)),
        Note::Unmap(range) => Event::Unmap { start: range.start, end: range.end },
        Note::Protect(range, protection) => {
            Event::Protect { start: range.start, end: range.end, protection }
        }
        Note::OpenCalls(calls) => Event::OpenCalls(calls),
        Note::SignalEntry { signal, stack_pointer, interrupted } => {
            Event::SignalEntry { signal, stack_pointer, interrupted }
        }
        Note::SignalReturn(stack_pointer) => Event::SignalReturn { stack_pointer },
        Note::Syscall(number) => {
            Event::Syscall(Box::new(Syscall { site, number, arguments: [0; 6], result: None }))
        }
    })
}
