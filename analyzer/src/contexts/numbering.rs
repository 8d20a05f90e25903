//! Makes the final tree, with recursion folded and inline frames spelled out, and numbers it.

use std::collections::BTreeMap;

use rewake_formats::{
    tables::{ContextRow, ResultWriter, SiteColumns, TableError},
    trace::{ModuleId, SiteId, Trace},
};

use super::tree::{CallStep, Tree};
use crate::{
    events::{ContextKey, PointKey},
    facts::cycles::cycles,
    names::{Names, SiteName},
};

/// The final ids of contexts.
pub struct Numbering {
    /// By context key.
    ids: Vec<i64>,
    /// By point key.
    points: Vec<(ContextKey, SiteId)>,
    /// By id: the parent, and the step from there unless that is an inlined call.
    links: Vec<(Option<i64>, Option<CallStep>)>,
}

/// What tells a context from its siblings, and orders them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label<'n> {
    /// A step, and whether it lies on a cycle.
    CallStep(CallStep, bool),
    Inlined(SiteName<'n>),
}

impl Label<'_> {
    fn step(self) -> Option<CallStep> {
        if let Self::CallStep(step, _) = self { Some(step) } else { None }
    }
}

/// The final tree: the index of each child, by its parent's index and its label. The root's is 0.
#[derive(Default)]
struct Children<'n>(BTreeMap<(usize, Option<Label<'n>>), usize>);

impl<'n> Children<'n> {
    fn child(&mut self, parent: usize, label: Label<'n>) -> usize {
        let next = self.0.len() + 1;
        *self.0.entry((parent, Some(label))).or_insert(next)
    }
}

/// Where a context is in the final tree.
#[derive(Clone, Copy, Default)]
struct Folded {
    index: usize,
    /// The cycle that its last step lies on, and the index of the context that entered that.
    cycle: Option<(usize, usize)>,
}

impl Numbering {
    /// Ids count through the tree depth first, so a parent's is lower than its children's.
    pub(super) fn new(
        tree: &Tree,
        points: Vec<(ContextKey, SiteId)>,
        trace: &Trace,
        names: &Names,
        tables: &mut ResultWriter,
    ) -> Result<Self, TableError> {
        let (folded, children) = fold(tree, trace, names);
        let mut ids = vec![0; children.0.len() + 1];
        let mut open = vec![(None, 0, None)];
        let mut next = 0;
        let mut links = Vec::new();
        tables.write(std::iter::from_fn(|| {
            let (parent_id, index, label) = open.pop()?;
            let context_id = next;
            ids[index] = context_id;
            next += 1;
            links.push((parent_id, label.and_then(Label::step)));
            let below = children.0.range((index, None)..(index + 1, None)).rev();
            open.extend(below.map(|(&(_, label), &child)| (Some(context_id), child, label)));
            Some(ContextRow { context_id, parent_id, ..describe(label, trace, names) })
        }))?;
        let ids = folded.iter().map(|folded| ids[folded.index]).collect();
        Ok(Self { ids, points, links })
    }

    /// A context's id in the `contexts` table. Several keys can have the same.
    pub fn id(&self, key: ContextKey) -> i64 {
        self.ids[key.index()]
    }

    /// The calls on the path to the context with an id, innermost first.
    pub fn calls(&self, id: i64, trace: &Trace) -> impl Iterator<Item = Caller> {
        let link = |id: i64| self.links[id as usize];
        let links = std::iter::successors(Some(link(id)), move |last| last.0.map(link));
        links.filter_map(|(_, step)| caller(step?, trace))
    }

    /// A point's site, and the id of its context.
    pub fn point(&self, key: PointKey) -> (SiteId, i64) {
        let (context, site) = self.points[key.0 as usize];
        (site, self.id(context))
    }
}

/// Of the steps of a path that lie on one cycle of the call graph, keeps only the last.
fn fold<'n>(tree: &Tree, trace: &Trace, names: &'n Names) -> (Vec<Folded>, Children<'n>) {
    let cycles = cycles(tree.steps.len(), tree.call_graph());
    let inlined = |&step| place(step, trace).map(|(module, at)| names.inlined_into(module, at));
    let inlined: Vec<_> = tree.steps.iter().map(|step| inlined(step).unwrap_or_default()).collect();
    let mut folded = Vec::<Folded>::new();
    let mut children = Children::default();
    for key in tree.keys() {
        let link = tree.links(key).next();
        folded.push(link.map_or_else(Folded::default, |(parent, step)| {
            let from = match folded[parent.index()] {
                Folded { cycle: Some((cycle, from)), .. } if Some(cycle) == cycles[step] => from,
                parent => parent.index,
            };
            let labels = inlined[step].iter().copied().map(Label::Inlined);
            let labels = labels.chain([Label::CallStep(tree.steps[step], cycles[step].is_some())]);
            let index = labels.fold(from, |parent, label| children.child(parent, label));
            Folded { index, cycle: cycles[step].map(|cycle| (cycle, from)) }
        }));
    }
    (folded, children)
}

/// A call: its site, if the trace has its code, and its module and address.
pub type Caller = (Option<SiteId>, Option<ModuleId>, u64);

pub(super) fn caller(step: CallStep, trace: &Trace) -> Option<Caller> {
    let site =
        if let CallStep::Call(site) | CallStep::TailCall(site) = step { Some(site) } else { None };
    place(step, trace).map(|(module, address)| (site, module, address))
}

/// A step's module and its address there.
fn place(step: CallStep, trace: &Trace) -> Option<(Option<ModuleId>, u64)> {
    match step {
        CallStep::Call(site) | CallStep::TailCall(site) => {
            let site = &trace.code().sites()[site.index()];
            Some((site.module, site.address))
        }
        CallStep::Unrecorded(module, address) => Some((module, address)),
        CallStep::Signal(_) => None,
    }
}

fn describe(label: Option<Label>, trace: &Trace, names: &Names) -> ContextRow {
    let row = |kind: &str, site| ContextRow { kind: kind.into(), site, ..ContextRow::default() };
    let (step, recursive) = match label {
        None => return row("root", SiteColumns::default()),
        Some(Label::Inlined(name)) => return row("inlined", name.columns(None)),
        Some(Label::CallStep(step, recursive)) => (step, recursive),
    };
    let (kind, site, signal) = match step {
        CallStep::Call(site) => ("call", Some(site), None),
        CallStep::TailCall(site) => ("tail_call", Some(site), None),
        CallStep::Unrecorded(..) => ("call", None, None),
        CallStep::Signal(number) => ("signal", None, Some(number.into())),
    };
    let place = place(step, trace);
    let by_address = || place.map(|(module, address)| names.at(module, address));
    let name = site.map(|site| names.of(site)).or_else(by_address).unwrap_or_default();
    let address = place.map(|(_, address)| address as i64);
    ContextRow { address, signal, recursive, ..row(kind, name.columns(site)) }
}
