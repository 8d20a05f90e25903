//! Which rules of naming hold in a source file.

/// The language of a source file, as far as it bears on the names of functions.
#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// Names have no letter case.
    Fortran,
    /// Names have no scopes.
    C,
    /// Any other, or a file that is included.
    Other,
}

impl Language {
    /// By the file's extension.
    pub fn of(path: &str) -> Self {
        const FORTRAN: [&str; 10] =
            ["f", "f77", "f90", "f95", "f03", "f08", "f18", "for", "fpp", "ftn"];
        match path.rsplit_once('.').unwrap_or_default().1 {
            "c" => Self::C,
            end if FORTRAN.iter().any(|known| end.eq_ignore_ascii_case(known)) => Self::Fortran,
            _ => Self::Other,
        }
    }
}
