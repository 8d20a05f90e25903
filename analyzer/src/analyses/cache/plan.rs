//! Which caches to simulate. Hierarchies that start alike share those levels, as a tree.

use rewake_formats::{
    caches::{Geometry, Hierarchy, Tlb},
    trace::{Cpu, Trace},
};

use crate::{Options, shared_memory::Homes, subject::Subject};

/// The source of the recording machine's hierarchy.
const RECORDED: &str = "recorded";

/// One first level, and all the caches below it. It has one owner.
pub struct Tree {
    pub line_bits: u32,
    /// What decides the set of a line that processes share.
    pub homes: Homes,
    /// Whether a write takes its line from other threads.
    pub is_coherent: bool,
    /// Cache number 0. There is none if the threads share their only level.
    pub first: Option<Geometry>,
    /// Each comes after the family of its parent.
    pub private: Vec<Family>,
    pub shared: Vec<Family>,
    pub domains: Domains,
    /// How many numbers its caches have.
    pub caches: usize,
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
    /// Their numbers and shapes.
    pub members: Vec<(usize, Geometry)>,
}

impl Tree {
    /// The number of a cache below `parent`, which is added unless it is there.
    fn child(&mut self, parent: usize, geometry: Geometry, is_shared: bool) -> usize {
        let families = if is_shared { &mut self.shared } else { &mut self.private };
        let members = &mut find_or_add(
            families,
            |family| family.parent == parent,
            || Family { parent, members: Vec::new() },
        )
        .1
        .members;
        let (_, &mut (number, _)) =
            find_or_add(members, |member| member.1 == geometry, || (self.caches, geometry));
        self.caches = self.caches.max(number + 1);
        number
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
    /// An index into [`Plan::trees`].
    pub tree: usize,
    /// Each level's number in that tree, and its shape.
    pub levels: Vec<(usize, Geometry)>,
}

#[derive(Default)]
pub struct Plan {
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

impl Plan {
    pub fn new(subject: &Subject) -> Self {
        let (mut plan, options) = (Self::default(), subject.options);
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
        let (line_bits, first) = (line_size.ilog2(), levels[..private].first().copied());
        let (index, tree) = find_or_add(
            &mut self.trees,
            |tree| {
                (tree.line_bits, tree.is_coherent, tree.first) == (line_bits, is_coherent, first)
            },
            || Tree {
                line_bits,
                homes: Homes::new(trace, line_bits),
                is_coherent,
                first,
                private: vec![],
                shared: vec![],
                domains,
                caches: 1,
            },
        );
        let mut number = 0;
        let numbered = levels.iter().enumerate().map(|(level, &geometry)| {
            if level > 0 || first.is_none() {
                number = tree.child(number, geometry, level == private);
            }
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
