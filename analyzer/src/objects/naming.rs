//! Gives objects ids and names that depend on the trace alone.

use rewake_formats::{
    tables::SiteColumns,
    trace::{ModuleId, SiteId, SymbolKind, Trace},
};
use rewake_names::{FunctionName, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Catalog, Description, Family};
use crate::{
    contexts::{Caller, Numbering},
    events::ObjectKey,
    names::{self, Names, SiteName},
    regions::{OPENMP_LIBRARIES, OPENMP_PREFIXES},
};

/// A longer name of a function is shortened.
const MAX_FUNCTION: usize = 60;
/// How the names of the runtimes' libraries, of their sources and of their functions start.
const RUNTIME_MODULES: [&str; 14] = [
    "libc.",
    "libc-",
    "ld-",
    "libstdc++",
    "libc++",
    "libgfortran",
    "libgomp",
    "libomp",
    "libgcc",
    "libstd-",
    "libjemalloc",
    "libmimalloc",
    "libtcmalloc",
    "libtbb",
];
const RUNTIME_FILES: [&str; 4] = ["/usr/include/", "/usr/lib/", "/rustc/", "/rust/deps/"];
const RUNTIME_FUNCTIONS: [&str; 8] = [
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "core::",
    "operator new",
    "__rust",
    "_Fortran",
    "for_alloc",
];
/// How the names of a program's own wrappers end, as `xmalloc` does.
const WRAPPER_ENDS: [&str; 5] = ["alloc", "memalign", "strdup", "strndup", "mmap"];

/// A name looks no further up a call path.
const MAX_CALLS: usize = 64;

/// A data object as tables show it.
pub struct Object {
    /// No other object has the same.
    pub name: String,
    /// If it is allocated in an OpenMP region: how much of that names its line.
    stem: Option<usize>,
    pub description: Description,
    /// The id of the context that allocated it.
    pub context_id: Option<i64>,
    /// The line of the program that did; for a variable, only its module.
    pub site: SiteColumns,
}

/// The final ids and names of objects.
pub struct ObjectNames {
    /// By key, from the one after [`ObjectKey::NONE`].
    ids: Vec<usize>,
    /// By id.
    objects: Vec<Object>,
}

impl ObjectNames {
    pub fn new(catalog: &Catalog, trace: &Trace, names: &Names, contexts: &Numbering) -> Self {
        let lasting = |&description: &Description| match description {
            Description::Allocation { context, call, family } => {
                (Some(contexts.id(context)), call, None, Some(family))
            }
            _ => (None, None, Some(description), None),
        };
        let identities: Vec<_> = catalog.descriptions.iter().map(lasting).collect();
        let mut order: Vec<_> = (0..identities.len()).collect();
        order.sort_by_key(|&index| identities[index]);
        let mut namer = Namer::new(trace, names);
        let mut ids = vec![0; order.len()];
        let mut objects = Vec::new();
        // A block from before a window does not say its family, and takes that of its context.
        let is_same = |&a: &usize, &b: &usize| {
            let [a, b] = [a, b].map(|index| identities[index]);
            a == b || (a.0, a.1) == (b.0, b.1) && b.3 == Some(Family::Unknown)
        };
        for same in order.chunk_by(is_same) {
            same.iter().for_each(|&index| ids[index] = objects.len());
            let description = catalog.descriptions[same[0]];
            let context_id = identities[same[0]].0;
            let calls = Vec::from_iter(context_id.iter().flat_map(|&id| path(contexts, id, trace)));
            objects.push(Object { context_id, ..namer.object(description, &calls) });
        }
        Self { ids, objects }
    }

    /// An object's id. Several keys can have the same.
    pub fn id(&self, key: ObjectKey) -> Option<usize> {
        Some(self.ids[key.index().checked_sub(1)?])
    }

    /// By key: the first key of the same object. Only the order of those depends on the trace alone.
    pub fn first_keys(&self) -> Vec<ObjectKey> {
        let mut firsts = vec![None; self.objects.len()];
        let keys = (1..).map(ObjectKey).zip(&self.ids);
        let keys = keys.map(|(key, &id)| *firsts[id].get_or_insert(key));
        [ObjectKey::NONE].into_iter().chain(keys).collect()
    }

    /// An object's name.
    pub fn name(&self, key: ObjectKey) -> Option<&str> {
        Some(&self.objects[self.id(key)?].name)
    }

    /// The name of an object, but only that of its line if one of some `others` was allocated there too,
    /// in an OpenMP region. The thread that opens one has another context there than its workers.
    pub fn name_among(&self, key: ObjectKey, others: &[ObjectKey]) -> Option<&str> {
        let own = self.id(key)?;
        let line = |id: usize| {
            let Object { name, stem, .. } = &self.objects[id];
            stem.map(|stem| &name[..stem])
        };
        let mut others = others.iter().filter_map(|&other| self.id(other));
        let shared = others.find(|&other| other != own && line(other) == line(own));
        shared.and_then(line).or(self.name(key))
    }

    /// The object with an id.
    pub fn get(&self, id: usize) -> &Object {
        &self.objects[id]
    }
}

fn path(contexts: &Numbering, id: i64, trace: &Trace) -> impl Iterator<Item = Caller> {
    contexts.calls(id, trace).take(MAX_CALLS)
}

struct Namer<'a> {
    trace: &'a Trace,
    names: &'a Names<'a>,
    taken: FxHashSet<String>,
    /// The last number that was put after each name.
    last: FxHashMap<String, usize>,
}

impl<'a> Namer<'a> {
    fn new(trace: &'a Trace, names: &'a Names) -> Self {
        Self { trace, names, taken: FxHashSet::default(), last: FxHashMap::default() }
    }

    fn object(&mut self, description: Description, calls: &[Caller]) -> Object {
        let module = |id: ModuleId| &self.trace.modules()[id.index()];
        let mut site = SiteColumns::default();
        let (name, detail) = match description {
            Description::Variable(id, index) => {
                let symbol = &module(id).symbols[index as usize];
                let raw = names::shortened(&symbol.name);
                site.module = Some(names::file_name(module(id)).into());
                let kind = if symbol.kind == SymbolKind::Data { "" } else { "thread-local " };
                let detail = format!(" ({kind}in {})", names::file_name(module(id)));
                (demangle(raw).unwrap_or_else(|| raw.into()), detail)
            }
            Description::Section(id, index) => {
                let section = names::shortened(&module(id).sections[index as usize].0);
                site.module = Some(names::file_name(module(id)).into());
                (format!("{section} of {}", names::file_name(module(id))), String::new())
            }
            Description::Stack(thread) => (format!("stack of thread {}", thread.0), String::new()),
            Description::Break => ("heap".into(), String::new()),
            Description::Allocation { call, family, .. } => {
                let mut frames = self.own_frames(call, calls).into_iter();
                let (id, frame) = frames.next().unwrap_or_default();
                site = frame.columns(id);
                let caller = frames.next().map(|(_, caller)| format!(" from {}", place(&caller)));
                let asker = call
                    .map(|call| self.names.of(call))
                    .or(calls.first().map(|c| self.names.at(c.1, c.2)));
                let library = asker.and_then(|name| name.module).filter(|&name| {
                    Some(name) != frame.module
                        && family != Family::Mmap
                        && starts(Some(name), &RUNTIME_MODULES)
                });
                let by = library.map(|name| format!(" by {name}")).unwrap_or_default();
                (format!("{}{by} in {}", family.name(), place(&frame)), caller.unwrap_or_default())
            }
        };
        let is_openmp = |&(_, module, address): &Caller| {
            let name = self.names.at(module, address);
            starts(name.module, &OPENMP_LIBRARIES) || starts(name.function, &OPENMP_PREFIXES)
        };
        Object {
            stem: calls.iter().any(is_openmp).then_some(name.len()),
            name: self.unique(name, &detail),
            description,
            context_id: None,
            site,
        }
    }

    /// The frames of a call path that are the program's own, innermost first; or else the nearest.
    fn own_frames(
        &self,
        call: Option<SiteId>,
        calls: &[Caller],
    ) -> Vec<(Option<SiteId>, SiteName<'a>)> {
        let sites = self.trace.code().sites();
        let call = call.map(|id| (Some(id), sites[id.index()].module, sites[id.index()].address));
        let frames =
            call.into_iter().chain(calls.iter().copied()).flat_map(|(site, module, address)| {
                let outer = self.names.inlined_into(module, address).into_iter().rev();
                [self.names.at(module, address)]
                    .into_iter()
                    .chain(outer)
                    .map(move |name| (site, name))
            });
        let mut frames: Vec<_> = frames.collect();
        let tests: [fn(&SiteName) -> bool; 3] =
            [|name| !is_runtime(name), |name| !is_wrapper(name), |name| name.line.is_some()];
        for is_better in tests {
            if frames.iter().any(|frame| is_better(&frame.1)) {
                frames.retain(|frame| is_better(&frame.1));
            }
        }
        frames
    }

    /// The name as it is, or else with the detail, or else with a number too.
    fn unique(&mut self, name: String, detail: &str) -> String {
        if self.taken.insert(name.clone()) {
            return name;
        }
        let detailed = name + detail;
        let mut name = detailed.clone();
        let number = self.last.entry(detailed.clone()).or_insert(1);
        while !self.taken.insert(name.clone()) {
            *number += 1;
            name = format!("{detailed} #{number}");
        }
        name
    }
}

fn starts(text: Option<&str>, starts: &[&str]) -> bool {
    text.is_some_and(|text| starts.iter().any(|s| text.trim_start_matches('<').starts_with(s)))
}

fn is_runtime(name: &SiteName) -> bool {
    starts(name.module, &RUNTIME_MODULES)
        || starts(name.file, &RUNTIME_FILES)
        || starts(name.function, &RUNTIME_FUNCTIONS)
}

fn is_wrapper(name: &SiteName) -> bool {
    let function = name.function.unwrap_or_default().split(['(', '.']).next().unwrap_or_default();
    WRAPPER_ENDS.iter().any(|end| function.to_ascii_lowercase().ends_with(end))
}

/// Such as `main (solve.c:12)`.
fn place(name: &SiteName) -> String {
    let bare = |function| FunctionName::new(FunctionName::new(function).without_parameters());
    let function = name.function.map(|function| bare(function).shortened(MAX_FUNCTION));
    let function = function.as_deref().or(name.module).unwrap_or("unknown code");
    match (name.file.and_then(|path| path.rsplit('/').next()), name.line) {
        (Some(file), Some(line)) => format!("{function} ({file}:{line})"),
        _ => function.into(),
    }
}
