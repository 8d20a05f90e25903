//! Says what a finding's sites, scope and zeros mean, and what to do about it.

use rewake_formats::tables::SiteRow;

use super::{charge::Function, table::Sum, zeros};
use crate::{
    places::Place,
    run::{Run, total},
    sections::{group, heaviest, sum},
    text::{count, percent},
};

/// With more loads than this in each iteration of their scope, an inner loop makes them.
const FEW_PER_ITERATION: u64 = 2;

const CALL_IT_LESS: &str =
    "call it less often or on less data, or keep its result for the same arguments";

/// What is known of one finding.
pub struct Evidence<'e, 'r> {
    pub run: &'r Run<'r>,
    /// All of it, and the part with its most common other end and scope.
    pub all: &'e [&'e Sum<'r>],
    pub usual: &'e [&'e Sum<'r>],
}

/// The end of a finding's explanation, and its fix.
pub type Advice = (String, String);

/// What a function of the C library does for its caller.
#[derive(Clone, Copy, PartialEq)]
enum Routine {
    Clear,
    Copy,
    Other,
}

impl Evidence<'_, '_> {
    fn first(&self) -> &Sum<'_> {
        self.usual[0]
    }

    fn routine(&self) -> Option<Routine> {
        let has = |words: &[&str], name: &str| words.iter().any(|word| name.contains(word));
        self.first().at.inside.map(|Function { name, .. }| match name {
            _ if has(&["memset", "bzero", "calloc"], name) => Routine::Clear,
            _ if has(&["memcpy", "mempcpy", "memmove", "strcpy", "strncpy"], name) => Routine::Copy,
            _ => Routine::Other,
        })
    }

    fn is_own_pair(&self) -> bool {
        let Sum { at, other, .. } = self.first();
        other.is_some_and(|other| Place::of(&other.site.site) == Place::of(&at.site.site))
    }

    /// The other end after `lead`, such as `, overwritten by this line`.
    fn other(&self, lead: &str) -> String {
        let Some(other) = self.first().other else { return String::new() };
        let name = match (self.is_own_pair(), Place::of(&other.site.site)) {
            (true, Place::Line(..)) => "this line".into(),
            (true, Place::Site(_)) => "this instruction".into(),
            (false, _) => self.name(other.site),
        };
        let inside = other.inside.filter(|_| !self.is_own_pair());
        format!(
            ", {lead} {}{name}",
            inside.map(|it| format!("{} at ", it.name)).unwrap_or_default()
        )
    }

    /// A site's name, which is only its line if it is in the finding's function.
    fn name(&self, row: &SiteRow) -> String {
        let here = &self.first().at.site.site;
        let there = &row.site;
        match there.line.filter(|_| (&here.file, &here.function) == (&there.file, &there.function))
        {
            Some(line) => format!("line {line}"),
            None => self.run.places.short(row),
        }
    }
}

pub fn dead_store(evidence: &Evidence) -> Advice {
    let fix = match evidence.routine() {
        Some(Routine::Clear) => "drop the clearing, or clear only what is read before it is set",
        Some(Routine::Copy) => "copy only what is read later, or pass a pointer instead",
        Some(Routine::Other) => CALL_IT_LESS,
        None if evidence.is_own_pair() => {
            "keep the value in a local and store it once at the end, or store only what is read"
        }
        None => "drop this store, or make it only where the later one does not follow",
    };
    (format!("are never read{}", evidence.other("overwritten by")), fix.into())
}

pub fn silent_store(evidence: &Evidence) -> Advice {
    let fix = match evidence.routine() {
        Some(Routine::Clear) => "note what changes, and clear only that",
        Some(Routine::Copy) => "copy only what has changed, or swap two pointers instead",
        Some(Routine::Other) => CALL_IT_LESS,
        None if evidence.is_own_pair() => {
            "compute and store it once, or skip the update when its inputs have not changed"
        }
        None => "skip this store, and the work for it, where the value has not changed",
    };
    (format!("write the value already there{}", evidence.other("last written by")), fix.into())
}

pub fn redundant_load(evidence: &Evidence) -> Advice {
    let text = format!("get the same value again{}", evidence.other("last loaded by"));
    let Some(scope) = evidence.first().scope else {
        let fix = match evidence.routine() {
            Some(_) => CALL_IT_LESS,
            None => "keep the first load's value in a local; if they are in two loops, fuse those",
        };
        return (text, fix.into());
    };
    let name = evidence.name(scope);
    let iterations = total([scope.executions]).max(1);
    // Several loops can share a line, as those of an OpenMP `for` do.
    let is_within = |sum: &&Sum| sum.scope.is_some_and(|s| s.site.site_id == scope.site.site_id);
    // By instruction, since unrolling makes several of one load.
    let by_access =
        group(evidence.usual.iter().copied().filter(is_within), |sum| sum.access.site.site_id);
    let loads = by_access.iter().map(|sums| sum(sums, |sum| sum.count)).max().unwrap_or(0);
    let is_invariant = |sum: &&Sum| {
        sum.other.is_some_and(|other| other.site.site.site_id == sum.at.site.site.site_id)
    };
    let invariant = total(evidence.usual.iter().copied().filter(is_invariant).map(|sum| sum.bytes));
    let is_stack = evidence.first().object.as_deref().is_some_and(|name| name.starts_with("stack"));
    let fix = match loads / iterations {
        _ if evidence.routine().is_some() => {
            "move the call out of that loop, or keep its result for the same arguments".into()
        }
        each @ FEW_PER_ITERATION.. => format!(
            "each iteration repeats about {} loads of earlier ones: compute once what does not \
             change, search with an index or by bisection, or group the iterations that read the \
             same data",
            count(each)
        ),
        _ if invariant <= sum(evidence.usual, |sum| sum.bytes) / 2 => {
            "carry the value to the next iteration in a local, or let that loop be vectorised"
                .into()
        }
        _ if is_stack => "the loop has too few registers: split it, or move its calls out".into(),
        _ => "load it into a local before that loop, or declare the pointers restrict".into(),
    };
    (format!("{text} in an earlier iteration of the loop at {name}"), fix)
}

pub fn redundant_zero(evidence: &Evidence) -> Advice {
    let site = |sum: &Sum| sum.access.site.site_id;
    let main = heaviest(evidence.all, site, |sum| sum.bytes).unwrap_or(evidence.first());
    let map = main.zero_map.as_deref().unwrap_or_default();
    if !map.contains('X') {
        let fix = "skip the work on this data, or leave it out: every value is zero";
        return ("only ever get zero".into(), fix.into());
    }
    if let Some((enough, width)) = zeros::narrower(map) {
        let enough = 8 * enough;
        let width = 8 * width;
        let text = format!("get {width}-bit values that all fit in {enough} bits");
        return (
            text,
            format!("keep them in a type of {enough} bits, if no other input needs more"),
        );
    }
    let zeros =
        total(evidence.all.iter().filter(|sum| site(sum) == site(main)).map(|sum| sum.bytes));
    let loaded = total([main.access.executions]).saturating_mul(map.len() as u64).max(zeros);
    let fix = "keep only the nonzero values, with their indices, or keep the few large ones apart";
    (format!("get zeros in {} of their bytes", percent(zeros, loaded)), fix.into())
}
