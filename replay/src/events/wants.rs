//! What the chosen analyses read, so that a source fills nothing else.

use std::sync::Arc;

use rewake_formats::trace::SiteId;

/// The columns to fill. A source may fill more of them, but runs exactly these probes.
///
/// A copy shares its tables, so it is cheap to make and to compare.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wants {
    /// [`Batch::blocks`](super::Batch::blocks).
    pub blocks: bool,
    /// [`Batch::accesses`](super::Batch::accesses).
    pub accesses: bool,
    /// The values of accesses.
    pub values: bool,
    /// [`Batch::calls`](super::Batch::calls), from which the engine makes
    /// [`Batch::stack`](super::Batch::stack).
    pub calls: bool,
    /// [`Steps::runs`](super::Steps::runs). The engine makes them, not the source.
    pub runs: bool,
    /// [`Batch::spans`](super::Batch::spans). The engine makes them too.
    pub contexts: bool,
    /// [`Batch::points`](super::Batch::points), which come with contexts.
    pub points: bool,
    /// [`Batch::object`](super::Batch::object) and [`Interval::lives`](super::Interval::lives), for
    /// the workers of the merged order.
    pub objects: bool,
    /// [`Batch::offset`](super::Batch::offset), which comes with objects.
    pub offsets: bool,
    /// [`Event::Clue`](super::Event::Clue).
    pub clues: bool,
    /// [`Batch::region_changes`](super::Batch::region_changes).
    pub regions: bool,
    /// Whether lookouts need all columns too, so that the scout skims nothing. That makes it slow.
    pub scouts_accesses: bool,
    /// By site: whether skimmed batches have its context.
    scouted_contexts: Arc<Vec<bool>>,
    /// By site: all probes, and those that skimmed batches have too.
    probes: [Arc<Vec<Probe>>; 2],
}

impl Wants {
    /// The registers to read before each execution of a site.
    #[inline]
    pub fn probe(&self, site: SiteId) -> Probe {
        self.probe_in(site, false)
    }

    /// The same in a batch that may be skimmed.
    #[inline]
    pub fn probe_in(&self, site: SiteId, is_skimmed: bool) -> Probe {
        self.probes[usize::from(is_skimmed)].get(site.index()).copied().unwrap_or_default()
    }

    /// Asks for registers at a site, beside those that other analyses asked for.
    pub fn add_probe(&mut self, site: SiteId, probe: Probe) {
        self.blocks = true;
        include(Arc::make_mut(&mut self.probes[0]), site, probe);
    }

    /// The same, also in skimmed batches.
    pub fn add_scouted_probe(&mut self, site: SiteId, probe: Probe) {
        self.add_probe(site, probe);
        include(Arc::make_mut(&mut self.probes[1]), site, probe);
    }

    /// Asks, also in skimmed batches, for the context of the blocks that start at a site. That must have
    /// a scouted probe.
    pub fn add_scouted_context(&mut self, site: SiteId) {
        self.contexts = true;
        let scouted = Arc::make_mut(&mut self.scouted_contexts);
        scouted.resize(scouted.len().max(site.index() + 1), false);
        scouted[site.index()] = true;
    }

    /// Whether anything has asked for that.
    #[inline]
    pub fn scouts_context(&self, site: SiteId) -> bool {
        self.scouted_contexts.get(site.index()) == Some(&true)
    }
}

fn include(probes: &mut Vec<Probe>, site: SiteId, probe: Probe) {
    if probes.len() <= site.index() {
        probes.resize(site.index() + 1, Probe::default());
    }
    let all = &mut probes[site.index()];
    all.general |= probe.general;
    all.vectors |= probe.vectors;
    all.vector_words = all.vector_words.max(probe.vector_words);
}

/// Registers to append to [`Batch::operands`](super::Batch::operands) before an instruction runs:
/// the general ones, then the vectors, each by rising number. Memory operands are among the accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// A bit for each general register. Each gives one word, with all its 64 bits.
    pub general: u16,
    /// A bit for each vector register.
    pub vectors: u16,
    /// How many words each vector gives, lowest first: 1, 2 or 4.
    pub vector_words: u8,
}

impl Probe {
    /// How many words each execution appends.
    #[inline]
    pub fn words(self) -> usize {
        self.general.count_ones() as usize
            + self.vectors.count_ones() as usize * usize::from(self.vector_words)
    }

    /// Where among those words a general register is.
    pub fn general_offset(self, register: usize) -> usize {
        Self { general: self.general & ((1 << register) - 1), ..Self::default() }.words()
    }

    /// Where among those words a vector register starts.
    pub fn vector_offset(self, register: usize) -> usize {
        Self { vectors: self.vectors & ((1 << register) - 1), ..self }.words()
    }
}
