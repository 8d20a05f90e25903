//! Tags: small numbers that stand for what made a byte.

use std::num::NonZeroU32;

use iced_x86::OpKind;
use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::{Kind, flow};
use crate::{names::Names, subject::Subject};

/// A site's id, or a later number for anything else.
pub type Tag = u32;

/// What a tag stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Maker {
    pub kind: Kind,
    pub site: Option<SiteId>,
    pub name: Option<String>,
}

/// All tags so far. There are as many as the program has calls, variables and files.
pub struct Tags<'a> {
    subject: &'a Subject<'a>,
    names: &'a Names<'a>,
    others: Vec<Maker>,
    numbers: FxHashMap<Maker, Tag>,
    /// By call and first site of the function, since a look-up by name is too slow for every call.
    calls: FxHashMap<(Option<SiteId>, Option<SiteId>), Tag>,
    /// By site: a number for its function, if known, and whether it puts a constant in a register.
    homes: Vec<(Option<NonZeroU32>, bool)>,
    functions: FxHashMap<&'a str, NonZeroU32>,
    pub unknown: Tag,
    pub before_window: Tag,
}

impl<'a> Tags<'a> {
    pub fn new(subject: &'a Subject<'a>, names: &'a Names<'a>) -> Self {
        let (others, numbers, calls, functions) = <_>::default();
        let homes = vec![(None, false); subject.program.site_count()];
        let mut tags = Self {
            subject,
            names,
            others,
            numbers,
            calls,
            homes,
            functions,
            unknown: 0,
            before_window: 0,
        };
        tags.unknown = tags.of(Kind::Unknown, None, None);
        tags.before_window = tags.of(Kind::BeforeWindow, None, None);
        tags
    }

    pub fn of(&mut self, kind: Kind, site: Option<SiteId>, name: Option<&str>) -> Tag {
        let maker = Maker { kind, site, name: name.map(Into::into) };
        *self.numbers.entry(maker).or_insert_with_key(|maker| {
            self.others.push(maker.clone());
            (self.subject.program.site_count() + self.others.len() - 1) as Tag
        })
    }

    /// Learns about a site before it first runs.
    pub fn meet(&mut self, site: SiteId) {
        let (instruction, name) = (self.subject.program.instruction(site), self.names.of(site));
        let next = NonZeroU32::MIN.saturating_add(self.functions.len() as u32);
        let function = name.outer_function.map(|name| *self.functions.entry(name).or_insert(next));
        let sets = instruction.op0_kind() == OpKind::Register && flow::makes_constant(instruction);
        self.homes[site.index()] = (function, sets);
    }

    /// Whether a tag is that of a constant which the function of `store` put in a register. Compilers
    /// hoist those out of loops and share them, so the store has the line that a user looks for.
    #[inline]
    pub fn is_hoisted(&self, tag: Tag, store: SiteId) -> bool {
        let is_here = |function| self.homes[store.index()].0 == Some(function);
        matches!(self.homes.get(tag as usize), Some(&(Some(function), true)) if is_here(function))
    }

    /// The tag of what the library function that starts at `entry` makes for a call.
    pub fn of_call(&mut self, call: Option<SiteId>, entry: Option<SiteId>) -> Tag {
        if let Some(&tag) = self.calls.get(&(call, entry)) {
            return tag;
        }
        let name = entry.and_then(|entry| self.names.of(entry).outer_function);
        let tag = self.of(Kind::Library, call, name);
        self.calls.insert((call, entry), tag);
        tag
    }

    /// The maker of a tag that is no site's.
    pub fn other(&self, tag: Tag) -> Option<&Maker> {
        self.others.get((tag as usize).checked_sub(self.subject.program.site_count())?)
    }

    pub fn maker(&self, tag: Tag) -> Maker {
        self.other(tag).cloned().unwrap_or_else(|| {
            let is_constant = flow::makes_constant(self.subject.program.instruction(SiteId(tag)));
            let kind = if is_constant { Kind::Constant } else { Kind::Computed };
            Maker { kind, site: Some(SiteId(tag)), name: None }
        })
    }
}
