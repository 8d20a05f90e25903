//! The places where compiled code returns to its caller.

use super::frame::COLUMNS;
use crate::{Block, Routine};

/// Bytes written past the end of each column of the log.
pub type Logged = [u32; COLUMNS];

pub enum Halt {
    Stop(Stop),
    /// The interpreter runs one instruction, and the code goes on at an offset in its unit.
    Detour {
        routine: Box<Routine>,
        unit: u32,
        offset: u32,
    },
}

/// Where the program stands, and what the code has not yet entered in the frame.
#[derive(Clone, Copy)]
pub struct Stop {
    pub ip: u64,
    /// With those of `block`.
    pub retired: u32,
    pub logged: Logged,
    /// The part of a block that lies before it, if any.
    pub block: Option<Begun>,
}

#[derive(Clone, Copy)]
pub struct Begun {
    pub block: Block,
    pub is_logged: bool,
    pub last_tag: u32,
}
