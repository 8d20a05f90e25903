//! Cache hierarchies and TLBs, as options and tables spell them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{trace::CpuCache, units};

const MAX_LEVELS: usize = 8;
/// A set is searched way by way, so more than this needs `full`, which has no sets.
const MAX_WAYS: u64 = 1024;
/// Each entry of a set-associative level takes a word, whether it is used or not.
const MAX_ENTRIES: u64 = 1 << 26;
const DEFAULT_PAGE: u64 = 4096;

/// Data caches, nearest first: `32K:8,1M:16,32M:16`. Each thread has its own of all but the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hierarchy(Vec<Level>);

/// The levels of a TLB, in entries, and its page size: `64:4,1536:12@4K`. Each thread has its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Tlb {
    levels: Vec<Level>,
    page_size: u64,
}

/// A size, and the ways unless it is fully associative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Level(u64, Option<u64>);

/// How one level is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// A line's set is its number modulo this. One set is fully associative.
    pub sets: u64,
    /// The lines in each.
    pub ways: u64,
}

impl Geometry {
    /// How many lines it holds.
    pub fn entries(self) -> u64 {
        self.sets * self.ways
    }
}

impl Level {
    fn geometry(self, entry_size: u64) -> Result<Geometry, String> {
        let Self(size, ways) = self;
        let entries = size / entry_size;
        let ways = ways.unwrap_or(entries.max(1));
        if !size.is_multiple_of(entry_size) || !entries.is_multiple_of(ways) {
            let set = u128::from(ways) * u128::from(entry_size);
            return Err(format!("{size} is no multiple of a set's size, {set}; change one"));
        }
        if ways < entries && (ways > MAX_WAYS || entries > MAX_ENTRIES) {
            let most = MAX_ENTRIES >> 20;
            return Err(format!("over {MAX_WAYS} ways or {most}M entries need `full` as the ways"));
        }
        Ok(Geometry { sets: entries / ways, ways })
    }
}

impl Hierarchy {
    /// The caches of a recording machine, unless they are missing or no real machine's.
    pub fn of_machine(caches: &[CpuCache]) -> Option<Self> {
        const MAX_PRIVATE: u64 = 16 << 20;
        const MAX_SHARED: u64 = 2 << 30;
        let (last, private) = caches.split_last()?;
        let is_real = caches.len() <= 4
            && last.size <= MAX_SHARED
            && private.iter().all(|cache| cache.size <= MAX_PRIVATE)
            && caches.iter().all(|cache| cache.size > 0 && (1..=64).contains(&cache.ways));
        let level = |cache: &CpuCache| Level(cache.size, Some(cache.ways.into()));
        is_real.then(|| Self(caches.iter().map(level).collect()))
    }

    /// Its levels, given the size of a line; or why they cannot have such lines.
    pub fn levels(&self, line_size: u64) -> Result<Vec<Geometry>, String> {
        let levels: Result<_, _> = self.0.iter().map(|level| level.geometry(line_size)).collect();
        levels.map_err(|cause| format!("cache {self} with lines of {line_size} bytes: {cause}"))
    }
}

/// A typical server core's caches.
impl Default for Hierarchy {
    fn default() -> Self {
        Self(vec![Level(32 << 10, Some(8)), Level(1 << 20, Some(16)), Level(32 << 20, Some(16))])
    }
}

impl Tlb {
    /// Its levels.
    pub fn levels(&self) -> Vec<Geometry> {
        self.levels.iter().flat_map(|level| level.geometry(1)).collect()
    }

    /// The bytes in a page: a power of two.
    pub fn page_size(&self) -> u64 {
        self.page_size
    }
}

/// A typical server core's TLB.
impl Default for Tlb {
    fn default() -> Self {
        Self { levels: vec![Level(64, Some(4)), Level(1536, Some(12))], page_size: DEFAULT_PAGE }
    }
}

fn parse_levels(text: &str) -> Option<Vec<Level>> {
    let positive = |text: &str| units::size(text.trim()).ok().filter(|&number| number > 0);
    let level = |text: &str| {
        let (size, ways) = text.split_once(':')?;
        let is_full = ways.trim().eq_ignore_ascii_case("full");
        Some(Level(positive(size)?, if is_full { None } else { Some(positive(ways)?) }))
    };
    text.split(',').map(level).collect::<Option<Vec<_>>>().filter(|all| all.len() <= MAX_LEVELS)
}

impl FromStr for Hierarchy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_levels(text).map(Self).ok_or_else(|| {
            format!("expected up to {MAX_LEVELS} levels of SIZE:WAYS, such as {}", Self::default())
        })
    }
}

impl FromStr for Tlb {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (levels, page_size) = match text.split_once('@') {
            Some((levels, page)) => (levels, units::size(page).ok()),
            None => (text, Some(DEFAULT_PAGE)),
        };
        let page_size = page_size
            .filter(|size| size.is_power_of_two() && (1 << 9..=1 << 30).contains(size))
            .ok_or("the page size must be a power of two from 512 to 1G, such as @2M")?;
        let levels = parse_levels(levels).ok_or_else(|| {
            format!(
                "expected up to {MAX_LEVELS} levels of ENTRIES:WAYS, such as {}",
                Self::default()
            )
        })?;
        levels.iter().try_for_each(|level| level.geometry(1).map(drop))?;
        Ok(Self { levels, page_size })
    }
}

/// A size with the largest suffix that keeps it whole.
fn exact_size(bytes: u64) -> String {
    let unit = (bytes.trailing_zeros() as usize / 10).min(4);
    format!("{}{}", bytes >> (10 * unit), ["", "K", "M", "G", "T"][unit])
}

fn spell(levels: &[Level], size: fn(u64) -> String) -> String {
    let level = |&Level(amount, ways): &Level| {
        format!("{}:{}", size(amount), ways.map_or("full".into(), |ways| ways.to_string()))
    };
    levels.iter().map(level).collect::<Vec<_>>().join(",")
}

impl fmt::Display for Hierarchy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&spell(&self.0, exact_size))
    }
}

impl fmt::Display for Tlb {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let levels = spell(&self.levels, |entries| entries.to_string());
        write!(f, "{levels}@{}", exact_size(self.page_size))
    }
}

/// Saved options hold the text, so that reading them checks it again.
macro_rules! saved_as_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(spec: $type) -> Self {
                spec.to_string()
            }
        }
    )*};
}

saved_as_text!(Hierarchy, Tlb);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_become_one() {
        let caches: Hierarchy = "49152:12, 1.25mib:10,1024k:Full".parse().unwrap();
        assert_eq!(caches.to_string(), "48K:12,1280K:10,1M:full");
        let levels = caches.levels(64).unwrap();
        let shapes: Vec<_> = levels.iter().map(|level| (level.sets, level.ways)).collect();
        assert_eq!(shapes, [(64, 12), (2048, 10), (1, 16384)]);
        for (typed, shown) in [("64:4,2k:8", "64:4,2048:8@4K"), ("32:full@2MiB", "32:full@2M")] {
            assert_eq!(typed.parse::<Tlb>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn impossible_levels_are_refused() {
        for text in ["", "32K", "32K:", "0:8", "32K:0", "32K:8,", "32K:8:64", "-1:1", "1e30:8"] {
            assert!(text.parse::<Hierarchy>().is_err() && text.parse::<Tlb>().is_err(), "{text}");
        }
        for text in ["32K:7", "100:1", "32:full", "64:2", "1M:2048", "1T:16", "64:1e19"] {
            assert!(text.parse::<Hierarchy>().unwrap().levels(64).is_err(), "{text}");
        }
        for text in ["64:5", "64:4@", "64:4@3K", "64:4@2G", "1G:4"] {
            assert!(text.parse::<Tlb>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_header_is_believed_only_if_it_could_be_real() {
        let machine = |levels: &[(u64, u32)]| {
            let cache = |&(size, ways)| CpuCache { level: 1, size, ways, line: 64, shared_by: 1 };
            Hierarchy::of_machine(&levels.iter().map(cache).collect::<Vec<_>>())
        };
        assert_eq!(machine(&[(48 << 10, 12), (105 << 20, 15)]), "48K:12,105M:15".parse().ok());
        let unreal: [&[_]; 5] =
            [&[], &[(0, 8)], &[(4096, 0)], &[(1 << 40, 8)], &[(1 << 30, 8), (1 << 30, 8)]];
        assert!(unreal.iter().all(|levels| machine(levels).is_none()));
    }
}
