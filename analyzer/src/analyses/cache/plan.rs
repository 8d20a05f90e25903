//! Which caches to simulate. Hierarchies that start alike share those levels, as a tree.

use std::ops::Range;

use rewake_formats::{
    caches::{Geometry, Hierarchy, Tlb},
    trace::{Cpu, Trace},
};

use crate::{Options, shared_memory::Homes, subject::Subject};

/// The source of the recording machine's hierarchy.
const RECORDED: &str = "recorded";

/// The parent of a first level. Caches are numbered from 1.
pub const PROCESSOR: usize = 0;

/// A tree has up to `1 << MOST_PART_BITS` parts. More would wait for the owners of the twins.
const MOST_PART_BITS: u32 = 3;
/// The most owners among which the twins of a family are divided, by core or domain.
const MOST_TWIN_OWNERS: usize = 4;
/// A word has a bit for each.
const MOST_MEMBERS: usize = u32::BITS as usize;

/// One first level, and all the caches below it.
pub struct Tree {
    /// In [`Forest::trees`].
    pub index: usize,
    pub line_bits: u32,
    /// What decides the set of a line that processes share.
    pub homes: Homes,
    /// Whether a write takes its line from other threads.
    pub is_coherent: bool,
    /// There is none if the threads share their only level.
    pub first: Option<Geometry>,
    /// Each comes after the family of its parent, and so the first level is alone in the first.
    pub private: Vec<Family>,
    pub shared: Vec<Family>,
    pub domains: Domains,
    /// How many caches it has.
    pub caches: usize,
    /// So many of a line's lowest bits give its part. They are bits of its set in every cache.
    pub part_bits: u32,
    /// The owners of its parts. Those of its families follow them.
    pub parts: Range<usize>,
}

/// Which cores have the same copy of the shared caches.
#[derive(Clone, Copy)]
pub struct Domains {
    count: usize,
    /// In each.
    cores: usize,
}

impl Domains {
    const ONE: Self = Self { count: 1, cores: 1 };

    /// Those of the CPUs that the program could use. CPUs that share a first level are one core.
    fn of_machine(cpu: &Cpu) -> Self {
        match &cpu.caches[..] {
            [first, .., last] if last.shared_by > 0 => Self {
                count: cpu.count.div_ceil(last.shared_by).max(1) as usize,
                cores: (last.shared_by / first.shared_by.max(1)).max(1) as usize,
            },
            _ => Self::ONE,
        }
    }

    /// Cores fill one domain after another. Those beyond the machine's start again with the first.
    pub fn of_core(self, core: usize) -> usize {
        core / self.cores % self.count
    }
}

/// Caches that see the misses of the same parent.
pub struct Family {
    pub parent: usize,
    pub is_shared: bool,
    pub members: Vec<Member>,
    /// The owners of their twins.
    pub owners: Range<usize>,
}

pub struct Member {
    /// Its number in the tree.
    pub cache: usize,
    pub geometry: Geometry,
}

impl Tree {
    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.private.iter().chain(&self.shared)
    }

    /// The number of a cache below `parent`, which is added unless it is there.
    fn child(&mut self, parent: usize, geometry: Geometry, is_shared: bool) -> usize {
        let families = if is_shared { &mut self.shared } else { &mut self.private };
        let mut siblings =
            families.iter().filter(|it| it.parent == parent).flat_map(|it| &it.members);
        if let Some(known) = siblings.find(|member| member.geometry == geometry) {
            return known.cache;
        }
        let (_, family) = find_or_add(
            families,
            |family| family.parent == parent && family.members.len() < MOST_MEMBERS,
            || Family { parent, is_shared, members: Vec::new(), owners: 0..0 },
        );
        self.caches += 1;
        family.members.push(Member { cache: self.caches, geometry });
        self.part_bits = self.part_bits.min(geometry.sets.trailing_zeros());
        self.caches
    }

    /// Numbers its owners from `first` on, and returns the next number.
    fn number_owners(&mut self, first: usize, threads: usize) -> usize {
        self.parts = first..first + (1 << self.part_bits);
        let mut next = self.parts.end;
        for family in self.private.iter_mut().chain(&mut self.shared) {
            let holders = match family {
                Family { is_shared: true, .. } => self.domains.count.min(threads),
                // Workers leave little to do for the twins of the first level.
                Family { parent: PROCESSOR, .. } => 1,
                _ => threads,
            };
            family.owners = next..next + holders.clamp(1, MOST_TWIN_OWNERS);
            next = family.owners.end;
        }
        next
    }
}

fn find_or_add<T>(
    items: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> (usize, &mut T) {
    let index = items.iter().position(is_it).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    });
    (index, &mut items[index])
}

/// What a configuration describes.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Cache,
    Tlb,
}

/// One hierarchy or TLB that results are given for.
pub struct Config {
    pub unit: Unit,
    pub name: String,
    /// Who chose it.
    pub source: &'static str,
    /// An index into [`Forest::trees`].
    pub tree: usize,
    /// Each level's number in that tree, and its shape.
    pub levels: Vec<(usize, Geometry)>,
}

#[derive(Default)]
pub struct Forest {
    pub trees: Vec<Tree>,
    pub configs: Vec<Config>,
}

/// The hierarchies to simulate or estimate, and who chose them.
pub fn hierarchies(trace: &Trace, options: &Options) -> (Vec<Hierarchy>, &'static str) {
    let fits = |caches: &Hierarchy| caches.levels(options.line_size).is_ok();
    match Hierarchy::of_machine(&trace.header().cpu.caches).filter(fits) {
        _ if !options.caches.is_empty() => (options.caches.clone(), "option"),
        Some(recorded) => (vec![recorded], RECORDED),
        None => (Vec::from_iter(Some(Hierarchy::default()).filter(fits)), "default"),
    }
}

impl Forest {
    pub fn new(subject: &Subject) -> Self {
        let mut plan = Self::default();
        let options = subject.options;
        let has_threads = subject.trace.threads().len() > 1;
        let (hierarchies, source) = hierarchies(subject.trace, options);
        let domains = match source {
            RECORDED => Domains::of_machine(&subject.trace.header().cpu),
            _ => Domains::ONE,
        };
        for caches in hierarchies {
            let levels = caches.levels(options.line_size).expect("the options were checked");
            let (tree, levels) =
                plan.add(subject.trace, &levels, options.line_size, has_threads.then_some(domains));
            let name = caches.to_string();
            plan.name(Config { unit: Unit::Cache, name, source, tree, levels });
        }
        let (tlbs, source) = match &options.tlbs[..] {
            [] => (&[Tlb::default()][..], "default"),
            chosen => (chosen, "option"),
        };
        for tlb in tlbs {
            let (tree, levels) = plan.add(subject.trace, &tlb.levels(), tlb.page_size(), None);
            plan.name(Config { unit: Unit::Tlb, name: tlb.to_string(), source, tree, levels });
        }
        let threads = subject.trace.threads().len();
        plan.trees.iter_mut().fold(0, |first, tree| tree.number_owners(first, threads));
        plan
    }

    /// Adds the caches that are new. If there are `domains`, their threads share the last; else none.
    fn add(
        &mut self,
        trace: &Trace,
        levels: &[Geometry],
        line_size: u64,
        domains: Option<Domains>,
    ) -> (usize, Vec<(usize, Geometry)>) {
        let is_coherent = domains.is_some();
        let domains = domains.unwrap_or(Domains::ONE);
        let private = levels.len() - usize::from(is_coherent);
        let line_bits = line_size.ilog2();
        let first = levels[..private].first().copied();
        let count = self.trees.len();
        let (index, tree) = find_or_add(
            &mut self.trees,
            |tree| {
                (tree.line_bits, tree.is_coherent, tree.first) == (line_bits, is_coherent, first)
            },
            || Tree {
                index: count,
                line_bits,
                homes: Homes::new(trace, line_bits),
                is_coherent,
                first,
                private: vec![],
                shared: vec![],
                domains,
                caches: 0,
                part_bits: MOST_PART_BITS,
                parts: 0..0,
            },
        );
        let mut number = PROCESSOR;
        let numbered = levels.iter().enumerate().map(|(level, &geometry)| {
            number = tree.child(number, geometry, level == private);
            (number, geometry)
        });
        (index, numbered.collect())
    }

    fn name(&mut self, config: Config) {
        if !self.configs.iter().any(|c| (c.unit, &c.name) == (config.unit, &config.name)) {
            self.configs.push(config);
        }
    }
}
