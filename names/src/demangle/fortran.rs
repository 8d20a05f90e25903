//! The names that Fortran compilers give to procedures.

/// A name that only Fortran has, as gfortran (`__m_MOD_p`), Intel (`m_mp_p_`) and Flang (`_QMmPp`)
/// spell it.
pub fn scoped(name: &str) -> Option<String> {
    let gnu = || name.strip_prefix("__")?.split_once("_MOD_");
    let intel = || name.strip_suffix('_')?.split_once("_mp_");
    let parts = match gnu().or_else(intel) {
        Some((module, procedure)) => vec![module, procedure],
        None => flang(name)?,
    };
    parts.iter().all(|part| !part.is_empty()).then(|| parts.join("::"))
}

/// A capital starts each part: module, submodule, host, and last the procedure.
fn flang(name: &str) -> Option<Vec<&str>> {
    let (scopes, procedure) = name.strip_prefix("_Q")?.split_once('P')?;
    let mut scopes = scopes.split(['M', 'S', 'F']);
    scopes.next().filter(|before_first| before_first.is_empty())?;
    // The main program is a host without a name.
    Some(scopes.filter(|scope| !scope.is_empty()).chain([procedure]).collect())
}

/// An external (`p_`) or internal (`p.0`) procedure, if the name is known to be Fortran's: C could
/// have the same.
pub fn unscoped(name: &str) -> Option<String> {
    let (stem, suffix) = name.split_at(name.find(['.', '@']).unwrap_or(name.len()));
    if !stem.starts_with(|c: char| c.is_ascii_lowercase()) || stem.contains(char::is_uppercase) {
        return None;
    }
    if suffix.strip_prefix('.').is_some_and(|number| number.parse::<u32>().is_ok()) {
        return Some(stem.into());
    }
    Some(format!("{}{suffix}", stem.strip_suffix('_')?))
}
