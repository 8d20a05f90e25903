//! Turns linkage names of C++, Rust and Fortran back into the source's.

mod cpp;
pub(crate) mod fortran;
#[cfg(test)]
mod tests;

use std::fmt;

/// A short mangled name can spell an enormous one.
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
    rust(name).or_else(|| cpp::demangle(name)).or_else(|| fortran::scoped(name))
}

fn rust(name: &str) -> Option<String> {
    let is_rust = name.starts_with("_R") || name.starts_with("_ZN") && has_rust_hash(name);
    let symbol = is_rust.then(|| rustc_demangle::try_demangle(name).ok())??;
    let mut text = Bounded::default();
    fmt::write(&mut text, format_args!("{symbol:#}")).ok()?;
    Some(text.0)
}

fn has_rust_hash(name: &str) -> bool {
    name.match_indices("17h").any(|(at, marker)| {
        let after = name[at + marker.len()..].split_at_checked(16);
        after.is_some_and(|(hash, rest)| {
            hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && rest.starts_with('E')
        })
    })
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
