//! What a profile says of caches: misses by capacity, and the capacities at which they change.

use rewake_formats::tables::{ResultWriter, ReuseCapacityRow, ReuseCurveRow, ReuseRow, TableError};

use super::rows::PROFILES;

/// Two counts of misses differ if they are this share apart.
const MARGIN: f64 = 0.1;
/// Private caches with fewer lines than this are too small to compare with a shared one.
const LEAST_PRIVATE: u64 = 16;

/// The misses of fully associative LRU caches. References with an unknown outcome are left out.
pub struct Curve {
    /// By rising distance: each bin's least, and the reuses that are at least that far.
    beyond: Vec<(u64, u64)>,
    /// Cold and coherence misses.
    always: u64,
    /// The lines that a cache needs to hit at every reuse.
    reach: u64,
}

impl Curve {
    /// The curve of rows that belong to one profile.
    pub fn new<'r>(rows: impl IntoIterator<Item = &'r ReuseRow>) -> Self {
        let mut curve = Self { beyond: Vec::new(), always: 0, reach: 0 };
        let number = |value: i64| value.max(0) as u64;
        for row in rows.into_iter().filter(|row| row.outcome != "unknown") {
            match row.distance_min.zip(row.distance_max) {
                Some((least, greatest)) => {
                    curve.beyond.push((number(least), number(row.count)));
                    curve.reach = curve.reach.max(number(greatest) + 1);
                }
                None => curve.always = curve.always.saturating_add(number(row.count)),
            }
        }
        curve.beyond.sort_unstable();
        let mut sum = 0u64;
        for (_, count) in curve.beyond.iter_mut().rev() {
            sum = sum.saturating_add(*count);
            *count = sum;
        }
        curve
    }

    /// The misses of a cache with this many lines. With none, that is all references.
    pub fn misses(&self, lines: u64) -> u64 {
        let first = self.beyond.partition_point(|&(least, _)| least < lines);
        self.always.saturating_add(self.beyond.get(first).map_or(0, |bin| bin.1))
    }

    /// The lines that a cache needs to hit at every reuse.
    pub fn reach(&self) -> u64 {
        self.reach
    }

    /// Capacities in lines, four to each power of two, through the first power of two that holds
    /// `reach`. No bin straddles one.
    pub fn capacities(reach: u64) -> impl DoubleEndedIterator<Item = u64> {
        let last = reach.min(1 << 32).next_power_of_two();
        let larger = (0..31).flat_map(|shift| (4..8).map(move |quarters| quarters << shift));
        (1..4).chain(larger).filter(move |&lines| lines <= last)
    }
}

/// Both profiles at one number of cores.
pub struct Curves {
    cores: i64,
    line_size: u64,
    /// CRD, then PRD.
    pub curves: [Curve; 2],
}

impl Curves {
    /// The curves of rows that all have these cores.
    pub fn new(rows: &[ReuseRow], cores: i64, line_size: u64) -> Self {
        let curve = |profile| Curve::new(rows.iter().filter(|row| row.profile == profile));
        Self { cores, line_size, curves: PROFILES.map(curve) }
    }

    /// Adds to `reuse_curves` and `reuse_capacities`. Ccore needs a `base` with fewer cores.
    pub fn write(
        &self,
        instructions: u64,
        base: Option<&Self>,
        tables: &mut ResultWriter,
    ) -> Result<(), TableError> {
        let [shared, private] = &self.curves;
        let cores = self.cores;
        let bytes = |lines: u64| lines.saturating_mul(self.line_size).min(i64::MAX as u64) as i64;
        let reach = shared.reach.max(private.reach);
        for (profile, curve) in PROFILES.into_iter().zip(&self.curves) {
            let point = |lines| {
                let misses = curve.misses(lines);
                ReuseCurveRow {
                    profile: profile.into(),
                    cores,
                    capacity: bytes(lines),
                    misses: misses as i64,
                    miss_ratio: misses as f64 / curve.misses(0).max(1) as f64,
                    mpki: (instructions > 0).then(|| 1000.0 * misses as f64 / instructions as f64),
                }
            };
            tables.write(Curve::capacities(reach).map(point))?;
        }
        tables.write([ReuseCapacityRow {
            cores,
            cmax: bytes(shared.reach),
            cmax_private: bytes(private.reach),
            ccore: base
                .filter(|base| base.cores < cores)
                .map(|base| bytes(self.core_capacity(base))),
            cshare: self.share_capacity().map(bytes),
        }])
    }

    /// The least capacity from which on a shared cache misses about as seldom as with `base`'s cores.
    fn core_capacity(&self, base: &Self) -> u64 {
        let many = &self.curves[0];
        let few = &base.curves[0];
        // First touches are misses at any capacity, so they would hide it.
        let is_alike = |&lines: &u64| {
            let added =
                (many.misses(lines) - many.always) as f64 - (few.misses(lines) - few.always) as f64;
            added <= MARGIN * few.misses(lines) as f64
        };
        Curve::capacities(many.reach).rev().take_while(is_alike).last().unwrap_or(many.reach)
    }

    /// The least total capacity at which a shared cache misses clearly less than private ones.
    fn share_capacity(&self) -> Option<u64> {
        let [shared, private] = &self.curves;
        let cores = self.cores.max(1) as u64;
        let wins = |&each: &u64| {
            let misses = shared.misses(each.saturating_mul(cores));
            each >= LEAST_PRIVATE && (misses as f64) < (1.0 - MARGIN) * private.misses(each) as f64
        };
        let mut capacities = Curve::capacities(shared.reach.max(private.reach).max(LEAST_PRIVATE));
        capacities.find(wins).map(|each| each.saturating_mul(cores))
    }
}
