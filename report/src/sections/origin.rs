//! Says where a trivial value came from.

use rewake_formats::tables::TrivialityRow;

use crate::run::Run;

/// A sentence without its full stop; none if the value was not followed back.
pub(super) fn sentence(run: &Run, row: &TrivialityRow) -> Option<String> {
    let kind = row.origin_kind.as_deref()?;
    let place = run.site(row.origin_site_id).map(|site| run.places.full(site));
    let at = |lead: &str| place.as_ref().map(|place| format!("{lead} {place}")).unwrap_or_default();
    let what = match (kind, row.origin_name.as_deref()) {
        ("constant", _) => format!("is a constant{}", at(" set at")),
        ("computed", _) => format!("is computed{}", at(" at")),
        ("library", name) => {
            format!("is made by {}{}", name.unwrap_or("a library"), at(", called at"))
        }
        ("input", Some(call)) => format!("is input from the system call {call}{}", at(" at")),
        ("input", None) => format!("is input from a system call{}", at(" at")),
        ("file", path) => {
            format!("is input from {}{}", path.unwrap_or("a file"), at(", mapped at"))
        }
        ("data", name) => format!("is initial data of {}", name.unwrap_or("the program")),
        ("fresh", Some(variable)) if place.is_none() => {
            format!("is in {variable}, which nothing had written")
        }
        ("fresh", _) => {
            format!("is in fresh memory that nothing had written{}", at(", obtained at"))
        }
        ("before_window", _) => "was made before the recording window".into(),
        _ => "was written by something outside the trace, or by a racing thread".into(),
    };
    Some(match row.origin_percent {
        Some(percent @ ..90) => format!("In {percent}% of the cases followed, the value {what}"),
        _ => format!("The value {what}"),
    })
}
