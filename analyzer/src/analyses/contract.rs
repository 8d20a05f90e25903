//! What an analysis must provide, beside what the engine asks of it.

use rewake_formats::tables::TableError;

use super::Output;
use crate::{
    Options,
    engine::{Job, Running, Sliced},
    subject::Subject,
};

/// The name that chooses every analysis.
pub const EVERYTHING: &str = "all";

/// One question about a run: slices to counts and edges, edges to counts, and counts to rows.
pub trait Analysis: Sliced + Send + Sized + 'static {
    /// Its name for `--only`.
    const NAME: &'static str;
    /// The names of the parts that can be chosen one by one.
    const KINDS: &'static [&'static str] = &[Self::NAME];
    /// The kinds that run when the user names no analysis.
    const BY_DEFAULT: &'static [&'static str] = Self::KINDS;
    /// The kinds that run only under their own names or with `all`, not under [`NAME`](Self::NAME).
    const COSTLY: &'static [&'static str] = &[];
    /// The kinds that can run on samples alone. Their counts must scale, and be [measured](Sliced::measure).
    const ESTIMATED: &'static [&'static str] = &[];
    /// Whether it looks for [origins](crate::origin). It must then be ordered, and want what that needs.
    const FINDS_ORIGINS: bool = false;

    /// Whether the user gave an option that only it uses, so that it joins the default analyses.
    fn is_implied(_options: &Options) -> bool {
        false
    }

    /// Why a trace cannot support one of the kinds, if it cannot.
    fn obstacle(_subject: &Subject, _kind: &str) -> Option<&'static str> {
        None
    }

    /// Prepares to find the chosen kinds.
    fn new(subject: &Subject, kinds: &[&str]) -> Self;

    /// Turns the total into rows, in an order that depends on nothing else.
    fn write(&self, counts: Self::Counts, output: &mut Output) -> Result<(), TableError>;
}

/// Any analysis, with the total of its counts.
pub trait Chosen: Job + Send {
    /// As [`Analysis::FINDS_ORIGINS`].
    fn finds_origins(&self) -> bool;

    /// Turns that total into rows.
    fn write(&self, output: &mut Output) -> Result<(), TableError>;
}

impl<A: Analysis> Chosen for Running<A> {
    fn finds_origins(&self) -> bool {
        A::FINDS_ORIGINS
    }

    fn write(&self, output: &mut Output) -> Result<(), TableError> {
        self.computation.write(self.take_total(), output)
    }
}

/// An entry in the list of analyses.
pub struct Listing {
    pub name: &'static str,
    pub kinds: &'static [&'static str],
    by_default: &'static [&'static str],
    costly: &'static [&'static str],
    pub estimated: &'static [&'static str],
    is_implied: fn(&Options) -> bool,
    pub obstacle: fn(&Subject, &str) -> Option<&'static str>,
    pub start: fn(&Subject, &[&str]) -> Box<dyn Chosen>,
}

impl Listing {
    /// The entry for an analysis.
    pub const fn of<A: Analysis>() -> Self {
        Self {
            name: A::NAME,
            kinds: A::KINDS,
            by_default: A::BY_DEFAULT,
            costly: A::COSTLY,
            estimated: A::ESTIMATED,
            is_implied: A::is_implied,
            obstacle: A::obstacle,
            start: |subject, kinds| Box::new(Running::new(A::new(subject, kinds))),
        }
    }

    /// Whether one of its kinds runs, given the user's choices.
    pub fn is_chosen(&self, kind: &str, options: &Options) -> bool {
        let only = &options.only;
        let by_default = self.by_default.contains(&kind) || (self.is_implied)(options);
        let named = |name: &str| only.iter().any(|chosen| chosen == name);
        let with_analysis = named(self.name) || only.is_empty() && by_default;
        named(EVERYTHING) || named(kind) || with_analysis && !self.costly.contains(&kind)
    }
}
