//! What another tool's trace says of an instruction, beside any encoding. Field and variant order is
//! the wire format.

use serde::{Deserialize, Serialize};

use super::SpaceId;

/// Where an instruction goes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Flow {
    /// The trace does not say.
    #[default]
    Unknown,
    /// To the next one.
    Next,
    /// To a fixed address.
    Jump,
    /// To a computed address.
    IndirectJump,
    /// To a fixed address or the next one.
    Conditional,
    /// Into a fixed function.
    Call,
    /// Into a computed function.
    IndirectCall,
    /// Out of a function.
    Return,
    /// It is a branch of none of those kinds.
    OtherBranch,
}

/// What is known of an instruction. The default says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traits {
    /// Where it goes.
    pub flow: Flow,
    /// Whether the branch is taken. Each direction of a branch has a code version of its own.
    pub taken: Option<bool>,
    /// The rest of its record, if it came from ChampSim.
    pub champsim: Option<ChampsimFields>,
}

/// The fields of a ChampSim record that only ChampSim can interpret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChampsimFields {
    /// The record's flag. ChampSim goes by the registers instead.
    pub is_branch: u8,
    /// The registers that it writes. Zero marks an unused place.
    pub destinations: [u8; 4],
    /// Those that it reads.
    pub sources: [u8; 4],
    /// CloudSuite's numbers for the address spaces of code and data.
    pub address_spaces: [u8; 2],
}

/// Names one instruction of the code frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeKey {
    /// Its address space.
    pub space: SpaceId,
    /// Its address there.
    pub address: u64,
    /// The version of its run.
    pub version: u32,
}
