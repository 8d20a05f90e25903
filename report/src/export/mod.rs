//! Results as a profile that other viewers open: each kind of waste is one of its metrics.
//!
//! [`Profile`] is a call tree with amounts at its nodes. One module for each format writes it.

mod callgrind;
mod pprof;

use std::collections::{BTreeMap, HashMap};

use rewake_formats::tables::{ContextRow, SiteColumns, SiteRow};

use crate::{model::Section, run::Run, text::escape};

/// All findings of a run, and its instruction counts, by call path and source line.
#[derive(Default)]
pub struct Profile {
    /// The recorded command line.
    command: String,
    /// What a reader must know of the results.
    warnings: Vec<String>,
    metrics: Vec<Metric>,
    /// The metric of the section that wastes most.
    main_metric: usize,
    names: Interned<String>,
    frames: Interned<Frame>,
    /// A parent comes before its children.
    nodes: Interned<Node>,
    /// By node and metric: the amount at the node itself.
    amounts: BTreeMap<(usize, usize), i64>,
}

struct Metric {
    name: &'static str,
    title: &'static str,
    unit: &'static str,
}

/// Each field is an index into the profile's names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Function {
    module: usize,
    file: usize,
    name: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Frame {
    function: Function,
    /// 0 if it is not known.
    line: u64,
    /// In the module. It is 0 where the line is known, so that a line's instructions merge.
    address: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    parent: Option<usize>,
    frame: usize,
}

/// Distinct values, numbered in the order in which they came.
struct Interned<T> {
    values: Vec<T>,
    indices: HashMap<T, usize>,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indices: HashMap::new() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Interned<T> {
    fn index(&mut self, value: T) -> usize {
        *self.indices.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}

impl Profile {
    /// Gathers the parts of all findings.
    pub fn new(run: &Run, sections: &[Section]) -> Self {
        let command = escape(&run.results.info().command.join(" "));
        let warnings = run.warnings().iter().map(|warning| escape(warning)).collect();
        let mut builder = Builder {
            run,
            profile: Self { command, warnings, ..Self::default() },
            contexts: HashMap::new(),
            sites: HashMap::new(),
        };
        // The name of what is not known. pprof needs it to be the first.
        builder.profile.names.index(String::new());

        builder.start(Metric { name: "instructions", title: "Instructions", unit: "instructions" });
        // Executions are not counted by thread.
        let is_wanted = |row: &&SiteRow| run.selects(&row.site) && !run.tells_threads_apart();
        let mut sites: Vec<_> = run.sites().filter(is_wanted).collect();
        sites.sort_by_key(|row| row.site.site_id);
        for row in sites {
            builder.add(Some(row), None, row.executions);
        }
        let mut largest = 0.0;
        for section in sections {
            let Section { kind, title, waste, findings, .. } = section;
            let metric = builder.start(Metric { name: kind, title, unit: waste.unit });
            if waste.weight > largest {
                largest = waste.weight;
                builder.profile.main_metric = metric;
            }
            for finding in findings {
                for part in &finding.parts {
                    builder.add(run.site(part.site_id), part.context_id, part.amount);
                }
                if finding.parts.is_empty() {
                    builder.add(finding.site, None, finding.waste.amount as i64);
                }
            }
        }
        builder.profile
    }

    fn frame(&self, node: usize) -> Frame {
        self.frames.values[self.nodes.values[node].frame]
    }
}

struct Builder<'r> {
    run: &'r Run<'r>,
    profile: Profile,
    /// The node of each context so far.
    contexts: HashMap<i64, usize>,
    /// The frames of each site so far: the one that it was inlined into, if any, and its own.
    sites: HashMap<Option<i64>, (Option<usize>, usize)>,
}

impl Builder<'_> {
    /// Starts the metric that [`add`](Self::add) adds to.
    fn start(&mut self, metric: Metric) -> usize {
        self.profile.metrics.push(metric);
        self.profile.metrics.len() - 1
    }

    fn add(&mut self, site: Option<&SiteRow>, context: Option<i64>, amount: i64) {
        if amount <= 0 {
            return;
        }
        let mut parent = context.and_then(|id| self.context(id));
        let node = match (site, parent) {
            // An object that was allocated by a call whose code the trace lacks.
            (None, Some(call)) => call,
            _ => {
                let (outer, frame) = self.site(site);
                if let Some(frame) = outer {
                    parent = Some(self.profile.nodes.index(Node { parent, frame }));
                }
                self.profile.nodes.index(Node { parent, frame })
            }
        };
        let sum = self.profile.amounts.entry((node, self.profile.metrics.len() - 1)).or_default();
        *sum = sum.saturating_add(amount);
    }

    /// The node of a context's last call; none for the root.
    fn context(&mut self, id: i64) -> Option<usize> {
        let mut parent = None;
        let mut new = Vec::new();
        for row in self.run.path(id) {
            parent = self.contexts.get(&row.context_id).copied();
            if parent.is_some() {
                break;
            }
            new.push(row);
        }
        for row in new.into_iter().rev() {
            let frame = self.call(row);
            let node = self.profile.nodes.index(Node { parent, frame });
            self.contexts.insert(row.context_id, node);
            parent = Some(node);
        }
        parent
    }

    fn call(&mut self, row: &ContextRow) -> usize {
        let Some(signal) = row.signal else { return self.frame(&row.site, row.address) };
        let function = Some(format!("[signal {signal}]").into());
        self.frame(&SiteColumns { function, ..SiteColumns::default() }, None)
    }

    fn site(&mut self, row: Option<&SiteRow>) -> (Option<usize>, usize) {
        let Some(SiteRow { site, address, .. }) = row else {
            return (None, self.frame(&SiteColumns::default(), None));
        };
        if let Some(&frames) = self.sites.get(&site.site_id) {
            return frames;
        }
        let outer = SiteColumns {
            function: site.outer_function.clone(),
            file: site.outer_file.clone(),
            line: site.outer_line,
            ..site.clone()
        };
        let is_inlined = outer.function.is_some() && outer.function != site.function;
        let outer = is_inlined.then(|| self.frame(&outer, Some(*address)));
        let frames = (outer, self.frame(site, Some(*address)));
        self.sites.insert(site.site_id, frames);
        frames
    }

    /// The frame that a site's innermost names make.
    fn frame(&mut self, site: &SiteColumns, address: Option<i64>) -> usize {
        let unnamed = || format!("[{}]", site.module.as_deref().unwrap_or("unknown"));
        let name = site
            .function
            .clone()
            .filter(|name| !name.is_empty())
            .or_else(|| Some(unnamed().into()));
        // Viewers print names as they are, and a line break would end a Callgrind record.
        let [module, file, name] = [&site.module, &site.file, &name]
            .map(|text| self.profile.names.index(escape(text.as_deref().unwrap_or_default())));
        let line = site.line.unwrap_or(0).max(0) as u64;
        let address = if line == 0 { address.unwrap_or(0) as u64 } else { 0 };
        self.profile.frames.index(Frame {
            function: Function { module, file, name },
            line,
            address,
        })
    }
}
