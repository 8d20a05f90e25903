//! The sizes of MPI's predefined types, by their handles.

use rewake_formats::trace::{Mapping, SymbolKind, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

/// MPICH and its descendants put this in a predefined type's highest byte, and the size in its second.
const MPICH_PREDEFINED: u8 = 0x4c;

/// Those of one address space.
#[derive(Clone, Default)]
pub struct Types {
    /// A handle of Open MPI is the address of a variable.
    by_address: FxHashMap<u64, u64>,
    /// The index and bias of each module that has been searched for those.
    modules: FxHashSet<(usize, u64)>,
}

impl Types {
    pub fn map(&mut self, trace: &Trace, mapping: &Mapping) {
        let Some((id, bias)) = mapping.module else { return };
        let module = trace.modules().get(id.index());
        let Some(module) = module.filter(|_| self.modules.insert((id.index(), bias))) else {
            return;
        };
        for symbol in module.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Data) {
            let size = symbol.name.strip_prefix("ompi_mpi_").and_then(open_mpi_size);
            self.by_address.extend(size.map(|size| (symbol.address.wrapping_add(bias), size)));
        }
    }

    /// How many bytes an element takes, with its padding. None for a derived type.
    pub fn size(&self, handle: u64) -> Option<u64> {
        if !self.by_address.is_empty() {
            return self.by_address.get(&handle).copied();
        }
        let [_, size, _, kind] = (handle as u32).to_le_bytes();
        (kind == MPICH_PREDEFINED).then_some(size.into())
    }
}

fn open_mpi_size(name: &str) -> Option<u64> {
    Some(match name {
        "byte" | "packed" | "char" | "signed_char" | "unsigned_char" | "character" | "int8_t"
        | "uint8_t" | "c_bool" | "cxx_bool" | "integer1" | "logical1" => 1,
        "short" | "unsigned_short" | "int16_t" | "uint16_t" | "integer2" | "logical2" | "real2" => {
            2
        }
        "int" | "unsigned" | "float" | "wchar" | "int32_t" | "uint32_t" | "integer" | "real"
        | "logical" | "integer4" | "logical4" | "real4" => 4,
        "long" | "unsigned_long" | "long_long_int" | "unsigned_long_long" | "double"
        | "int64_t" | "uint64_t" | "aint" | "offset" | "count" | "dblprec" | "integer8"
        | "logical8" | "real8" | "cplex" | "complex8" | "c_complex" | "c_float_complex"
        | "cxx_cplex" | "2int" | "2integer" | "2real" | "float_int" | "short_int" => 8,
        "long_double" | "integer16" | "real16" | "dblcplex" | "complex16" | "c_double_complex"
        | "cxx_dblcplex" | "2dblprec" | "2cplex" | "double_int" | "long_int" => 16,
        "ldblcplex"
        | "complex32"
        | "c_long_double_complex"
        | "cxx_ldblcplex"
        | "2dblcplex"
        | "longdbl_int" => 32,
        _ => return None,
    })
}
