//! Walks any trace one instruction at a time, for `export` and `slice`.

use std::io;

use rewake_formats::trace::{AddressStep, Note, Segment, SiteId, StepReader, Trace, TraceError};

use crate::{
    ReplayError,
    events::{Program, SourceError, Transfers},
    playback::Stepper,
};

/// Why a trace could not be turned into another, or into another format.
#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    /// The trace cannot be read or replayed.
    #[error("{0}")]
    Input(SourceError),
    /// The options ask for what the trace does not have.
    #[error("{0}")]
    Options(String),
    /// The result cannot be written.
    #[error(transparent)]
    Output(#[from] io::Error),
}

impl From<ReplayError> for ConvertError {
    fn from(error: ReplayError) -> Self {
        Self::Input(error.into())
    }
}

impl From<TraceError> for ConvertError {
    fn from(error: TraceError) -> Self {
        Self::Input(error.into())
    }
}

/// The threads that the user has named, or else all, as a flag for each.
pub fn chosen_threads(trace: &Trace, named: &[u32]) -> Result<Vec<bool>, ConvertError> {
    let count = trace.threads().len();
    let mut chosen = vec![named.is_empty(); count];
    for &thread in named {
        let unknown =
            || format!("the trace has no thread {thread}; it has {count}, numbered from 0");
        *chosen.get_mut(thread as usize).ok_or_else(|| ConvertError::Options(unknown()))? = true;
    }
    Ok(chosen)
}

/// A step, with what an address-only trace would not store of it.
pub struct Seen<'a> {
    pub step: &'a AddressStep,
    /// That of the last instruction.
    pub site: SiteId,
    /// For an access, what memory held before and after, if the trace has values.
    pub old: &'a [u8],
    pub new: &'a [u8],
}

pub type Sink<'a> = &'a mut dyn FnMut(Seen) -> io::Result<()>;

/// What all walks of a trace share.
pub struct Walks<'t> {
    pub trace: &'t Trace,
    pub program: Program,
    pub transfers: Transfers,
}

impl<'t> Walks<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        let program = Program::new(trace.code().sites());
        Self { trace, transfers: Transfers::new(trace, &program), program }
    }

    pub fn start<'a>(&'a self, segment: &'a Segment) -> Result<Walker<'a>, ConvertError> {
        Ok(match self.trace.derivation().addresses_only {
            true => Walker::Read(Box::new(self.trace.read_steps(segment)), None, 0),
            false => Walker::Replayed(Box::new(Stepper::new(self, segment)?)),
        })
    }
}

/// A place in one segment.
pub enum Walker<'a> {
    Replayed(Box<Stepper<'a>>),
    /// With the instruction that was read too soon, and the code version.
    Read(Box<StepReader<'a>>, Option<AddressStep>, u32),
}

impl Walker<'_> {
    /// Moves on to a position, and gives the code version there.
    pub fn skip_to(&mut self, position: u64) -> Result<u32, ConvertError> {
        match self {
            Self::Replayed(stepper) => Ok(stepper.skip_to(position)?),
            Self::Read(reader, ahead, version) => {
                if reader.position() - u64::from(ahead.is_some()) < position {
                    read(reader, ahead, version, position, &mut |_| Ok(()))?;
                }
                Ok(*version)
            }
        }
    }

    /// Gives `sink` all steps up to a position, or up to the segment's end if that comes first.
    pub fn walk(&mut self, until: u64, sink: Sink) -> Result<(), ConvertError> {
        match self {
            Self::Replayed(stepper) => stepper.walk(until, sink),
            Self::Read(reader, ahead, version) => read(reader, ahead, version, until, sink),
        }
    }
}

fn read(
    reader: &mut StepReader,
    ahead: &mut Option<AddressStep>,
    version: &mut u32,
    until: u64,
    sink: Sink,
) -> Result<(), ConvertError> {
    while let Some(step) = ahead.take().map_or_else(|| reader.read(), |step| Ok(Some(step)))? {
        if reader.position() > until {
            *ahead = Some(step);
            break;
        } else if let AddressStep::Note(note) = &step
            && let Note::CodeVersion(new) = **note
        {
            *version = new;
        }
        sink(Seen { step: &step, site: reader.site(), old: &[], new: &[] })?;
    }
    Ok(())
}
