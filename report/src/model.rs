//! What the results say: a verdict and findings for each analysis. Every view is made from these.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::tables::SiteRow;

use crate::{
    callers::{self, CallPath},
    run::Run,
    text::percent,
};

/// Waste below this share of the run is not worth a change.
pub(crate) const WORTHWHILE_SHARE: f64 = 0.01;

/// Nor is waste that happens fewer times than this, though it may be much of a very short run.
const WORTHWHILE_TIMES: u64 = 500;

/// One kind of waste that an analysis looks for.
pub struct Section<'r> {
    /// The analysis, by its name for `--only`.
    pub analysis: &'static str,
    /// The kind's name for scripts, such as `dead_store`. No two sections share one.
    pub kind: &'static str,
    /// Its name for people.
    pub title: &'static str,
    /// All that the selected code wastes in this way.
    pub waste: Waste,
    /// The same in words, without a full stop.
    pub summary: String,
    /// Rows of a small table, the heading first: a label, then its cells.
    pub table: Vec<(String, Vec<String>)>,
    /// Sentences on how to read the figures, such as a warning that they are estimates.
    pub notes: Vec<String>,
    /// The largest first.
    pub findings: Vec<Finding<'r>>,
    /// The site and amount of each smaller one, which the view will not list.
    pub unlisted: Vec<(&'r SiteRow, u64)>,
    /// How much was left out as nothing that a programmer can fix, if that is worth a mention.
    pub folded: Option<String>,
    /// The part of that which a change elsewhere in the program might save.
    pub folded_waste: Option<Waste>,
    /// The instructions that it could not examine, since their operands are not known.
    pub unexamined: u64,
    /// Why it may hold much more than it shows, as a clause. `sections` fills it in.
    pub doubt: Option<String>,
    /// Whether it heeds [`Filter::threads`](crate::Filter::threads).
    pub by_thread: bool,
}

impl<'r> Section<'r> {
    pub(crate) fn new(
        analysis: &'static str,
        kind: &'static str,
        title: &'static str,
        waste: Waste,
        findings: Vec<Finding<'r>>,
    ) -> Self {
        Self {
            analysis,
            kind,
            title,
            waste,
            summary: format!("{} of {}", waste.percent(), waste.of),
            table: Vec::new(),
            notes: Vec::new(),
            findings,
            unlisted: Vec::new(),
            folded: None,
            folded_waste: None,
            unexamined: 0,
            doubt: None,
            by_thread: false,
        }
    }

    /// The findings that are worth a change.
    pub fn worthwhile(&self) -> impl Iterator<Item = &Finding<'r>> {
        self.findings.iter().filter(|finding| finding.waste.is_worthwhile)
    }

    /// Whether there is anything to do about it.
    pub fn verdict(&self) -> Verdict {
        match self.worthwhile().next() {
            Some(_) => Verdict::WorthALook,
            None if self.waste.is_worthwhile => Verdict::SpreadThin,
            None if self.doubt.is_some() => Verdict::Inconclusive,
            None => Verdict::Negligible,
        }
    }
}

/// Whether a kind of waste is worth a programmer's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// At least one finding is.
    WorthALook,
    /// There is much of it, but little at any one place.
    SpreadThin,
    /// Little of it shows, but what was not seen or was left out could change that.
    Inconclusive,
    /// There is little of it.
    Negligible,
}

impl Verdict {
    /// As the report says it.
    pub fn words(self) -> &'static str {
        match self {
            Self::WorthALook => "worth a look",
            Self::SpreadThin => "spread thin",
            Self::Inconclusive => "inconclusive",
            Self::Negligible => "negligible",
        }
    }
}

/// The waste of one kind at one place: a source line, an instruction without one, or an object.
pub struct Finding<'r> {
    /// Names it in links, and across runs. It holds while its function stays as it is.
    pub id: String,
    /// That of its [`Section`].
    pub analysis: &'static str,
    /// That of its [`Section`].
    pub kind: &'static str,
    /// The instruction that wastes most there; none for an object that no instruction made.
    pub site: Option<&'r SiteRow>,
    /// Other instructions that explain it, each with its role, such as `overwritten by`.
    pub related: Vec<(&'static str, &'r SiteRow)>,
    /// The data object that it concerns most.
    pub object: Option<String>,
    /// The thread that does nearly all of it, in a program with several.
    pub thread: Option<i64>,
    /// How large it is.
    pub waste: Waste,
    /// What happens, without the last full stop.
    pub explanation: String,
    /// What to try, as a clause.
    pub fix: String,
    /// For a trivial operation, what held.
    pub trivial: Option<Trivial>,
    /// Its amount by instruction and context. A pair may occur more than once.
    pub parts: Vec<Part>,
}

impl<'r> Finding<'r> {
    /// Takes the site from the parts. `sections` fills in the id, the analysis and the kind.
    pub(crate) fn new(
        run: &'r Run,
        waste: Waste,
        parts: Vec<Part>,
        explanation: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            id: String::new(),
            analysis: "",
            kind: "",
            site: run.site(heaviest(&parts, |part| part.site_id)),
            related: Vec::new(),
            object: None,
            thread: None,
            waste,
            explanation: explanation.into(),
            fix: fix.into(),
            trivial: None,
            parts,
        }
    }

    /// The few callers that cause most of it; none if only start-up code called it.
    pub fn call_path(&self, run: &'r Run) -> Option<CallPath<'r>> {
        callers::of(self, run)
    }

    /// The context with the largest part of it, if its analysis tells contexts apart.
    pub fn context_id(&self) -> Option<i64> {
        heaviest(&self.parts, |part| part.context_id)
    }
}

/// Those worth a look first, and otherwise the heaviest.
pub(crate) fn ranked<'s>(findings: impl Iterator<Item = &'s Finding<'s>>) -> Vec<&'s Finding<'s>> {
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by(|Finding { waste: a, .. }, Finding { waste: b, .. }| {
        b.is_worthwhile.cmp(&a.is_worthwhile).then(b.weight.total_cmp(&a.weight))
    });
    findings
}

fn heaviest(parts: &[Part], key: impl Fn(&Part) -> Option<i64>) -> Option<i64> {
    let mut sums = BTreeMap::<i64, i64>::new();
    for part in parts {
        let Some(key) = key(part) else { continue };
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(part.amount);
    }
    sums.into_iter().min_by_key(|&(_, sum)| Reverse(sum)).map(|(key, _)| key)
}

/// The condition that makes an operation trivial.
pub struct Trivial {
    /// As in the table `triviality`.
    pub condition: String,
    /// Where the value came from, as a sentence without its full stop.
    pub origin: Option<String>,
}

/// What one instruction in one context adds to a finding.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The key into `sites`.
    pub site_id: Option<i64>,
    /// The key into `contexts`, if the analysis tells them apart.
    pub context_id: Option<i64>,
    /// In the finding's unit.
    pub amount: i64,
}

/// An amount of waste.
#[derive(Clone, Copy, Debug)]
pub struct Waste {
    /// How much.
    pub amount: u64,
    /// Of what: a plural noun, such as `bytes`.
    pub unit: &'static str,
    /// What it is a share of, in the same unit.
    pub whole: u64,
    /// That in words, such as `the bytes stored`.
    pub of: &'static str,
    /// How often it happened.
    pub times: u64,
    /// Ranks it across analyses: its share of the run's cost, or of all memory accesses.
    pub weight: f64,
    /// Whether it is worth a change.
    pub is_worthwhile: bool,
    /// Where the exact amount should lie, if this is an estimate and the tables tell.
    pub interval: Option<Interval>,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    /// The least amount.
    pub low: u64,
    /// The greatest.
    pub high: u64,
}

impl Waste {
    /// Whether waste of this weight, which happens so many times, is worth a change.
    pub(crate) fn matters(weight: f64, times: u64) -> bool {
        weight >= WORTHWHILE_SHARE && times >= WORTHWHILE_TIMES
    }

    /// Its share of the whole, from 0 to 1.
    pub fn share(&self) -> f64 {
        self.amount as f64 / self.whole.max(1) as f64
    }

    /// The same as text.
    pub fn percent(&self) -> String {
        percent(self.amount, self.whole)
    }
}

/// How a section measures its waste. The first three fields are those of [`Waste`].
#[derive(Clone, Copy)]
pub(crate) struct Measure {
    pub unit: &'static str,
    pub whole: u64,
    pub of: &'static str,
    /// The amount that has the weight 1: usually the whole.
    pub scale: u64,
}

impl Measure {
    pub fn waste(self, amount: u64, times: u64) -> Waste {
        let Self { unit, whole, of, scale } = self;
        let weight = amount as f64 / scale.max(1) as f64;
        let is_worthwhile = Waste::matters(weight, times);
        Waste { amount, unit, whole, of, times, weight, is_worthwhile, interval: None }
    }
}
