//! Turns linkage names of C++, Rust and Fortran back into the source's.

use std::fmt;

/// A short mangled name can spell an enormous one. Past this size it stays mangled.
const MAX_DEMANGLED: usize = 4096;

/// The name as the source spells it; none if it is not mangled.
pub fn demangle(name: &str) -> Option<String> {
    if let Some(target) = name.strip_suffix("@plt") {
        return demangle_symbol(target).map(|target| target + "@plt");
    }
    demangle_symbol(name)
}

fn demangle_symbol(name: &str) -> Option<String> {
    // Rust comes first, because its older names are valid C++ names that end in a hash.
    rust(name).or_else(|| cpp(name)).or_else(|| fortran(name))
}

fn rust(name: &str) -> Option<String> {
    let symbol = rustc_demangle::try_demangle(name).ok().filter(|_| name.starts_with('_'))?;
    let mut text = Bounded::default();
    fmt::write(&mut text, format_args!("{symbol:#}")).ok()?;
    Some(text.0)
}

fn cpp(name: &str) -> Option<String> {
    // Without the prefix, a C function named `f` would be read as the type `float`.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok())??;
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let mut text = Bounded::default();
    symbol.structured_demangle(&mut text, &options).ok()?;
    Some(text.0)
}

/// Module procedures, as gfortran (`__m_MOD_p`), Intel (`m_mp_p_`) and Flang (`_QMmPp`) spell them.
fn fortran(name: &str) -> Option<String> {
    let gnu = || name.strip_prefix("__")?.split_once("_MOD_");
    let intel = || name.strip_suffix('_')?.split_once("_mp_");
    let flang = || name.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gnu().or_else(intel).or_else(flang)?;
    (!module.is_empty() && !procedure.is_empty()).then(|| format!("{module}::{procedure}"))
}

#[derive(Default)]
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
