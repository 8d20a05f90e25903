//! Tags: numbers that stand for what made a byte, or for where it was when tagging began.

use std::sync::OnceLock;

use iced_x86::OpKind;
use parking_lot::Mutex;
use rewake_formats::trace::{SiteId, Trace};
use rustc_hash::FxHashMap;

use super::{Kind, flow, roles::Roles};
use crate::{events::Program, names::Names, subject::Subject};

/// One of three things, told apart by the top bits:
///
/// - a site's id;
/// - a [`Kind`] and an index among the other makers;
/// - an [`Heirloom`], with its first store and whether it is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(u64);

/// A byte that is older than the tagging: an index into the [`Heritage`](super::heritage::Heritage),
/// and an offset in that page or register file.
#[derive(Clone, Copy)]
pub struct Heirloom {
    pub source: usize,
    pub offset: usize,
}

const INHERITED: u64 = 1 << 63;
const DOUBTED: u64 = 1 << 62;
const KIND_SHIFT: u32 = 32;
const SOURCE_SHIFT: u32 = 12;
const STORE_SHIFT: u32 = 36;
const STORE_MASK: u64 = DOUBTED - (1 << STORE_SHIFT);

impl Tag {
    pub const UNKNOWN: Self = Self::other(Kind::Unknown, 0);
    pub const BEFORE_WINDOW: Self = Self::other(Kind::BeforeWindow, 1);

    /// That of what an instruction makes.
    pub fn of(site: SiteId) -> Self {
        Self(site.0.into())
    }

    const fn other(kind: Kind, index: usize) -> Self {
        Self((kind as u64 + 1) << KIND_SHIFT | index as u64)
    }

    pub fn inherited(Heirloom { source, offset }: Heirloom) -> Self {
        Self(INHERITED | (source as u64) << SOURCE_SHIFT | offset as u64)
    }

    #[inline]
    fn site(self) -> Option<SiteId> {
        self.0.try_into().ok().map(SiteId)
    }

    /// Whether its maker is of a kind that no single instruction has.
    pub fn is(self, kind: Kind) -> bool {
        self.0 >> KIND_SHIFT == kind as u64 + 1
    }

    #[inline]
    pub fn heirloom(self) -> Option<Heirloom> {
        let number = self.0 as usize % (1 << STORE_SHIFT);
        let source = number >> SOURCE_SHIFT;
        let offset = number % (1 << SOURCE_SHIFT);
        (self.0 & INHERITED != 0).then_some(Heirloom { source, offset })
    }

    /// The first instruction that stored an heirloom. It is the origin if that proves to be a
    /// [hoisted](Tags::is_hoisted) constant.
    pub fn first_store(self) -> Option<SiteId> {
        let number = ((self.0 & STORE_MASK) >> STORE_SHIFT) as u32;
        number.checked_sub(1).map(SiteId)
    }

    /// Whether it is an heirloom that nothing has stored.
    #[inline]
    pub fn awaits_store(self) -> bool {
        self.0 & (INHERITED | STORE_MASK) == INHERITED
    }

    /// The same after a store.
    #[inline]
    pub fn stored_by(self, site: SiteId) -> Self {
        let store = (u64::from(site.0) + 1) << STORE_SHIFT;
        if self.awaits_store() && store <= STORE_MASK { Self(self.0 | store) } else { self }
    }

    /// The same after something unseen has changed the byte. An heirloom still tells its place.
    pub fn doubted(self) -> Self {
        if self.0 & INHERITED != 0 { Self(self.0 | DOUBTED) } else { Self::UNKNOWN }
    }

    pub fn is_doubted(self) -> bool {
        self.0 & DOUBTED != 0
    }
}

/// What a tag stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Maker {
    pub site: Option<SiteId>,
    pub kind: Kind,
    pub name: Option<String>,
}

/// The program, and the makers that all taggings have met in it. There are as many as the program has calls, variables and
/// files. Their numbers depend on which thread came first, so nothing is ordered by them.
pub struct Tags<'a> {
    pub trace: &'a Trace,
    pub program: &'a Program,
    pub roles: Roles<'a>,
    names: &'a Names<'a>,
    others: Mutex<Others>,
    /// By site: its function, if it puts a constant in a register.
    constants: Vec<OnceLock<Option<&'a str>>>,
}

#[derive(Default)]
struct Others {
    makers: Vec<Maker>,
    tags: FxHashMap<Maker, Tag>,
}

impl<'a> Tags<'a> {
    pub fn new(subject: &Subject<'a>, names: &'a Names<'a>) -> Self {
        let Subject { trace, program, .. } = *subject;
        let roles = Roles::new(trace, names);
        let constants = vec![OnceLock::new(); program.site_count()];
        let tags = Self { trace, program, roles, names, others: Mutex::default(), constants };
        assert_eq!(tags.of(Kind::Unknown, None, None), Tag::UNKNOWN);
        assert_eq!(tags.of(Kind::BeforeWindow, None, None), Tag::BEFORE_WINDOW);
        tags
    }

    pub fn of(&self, kind: Kind, site: Option<SiteId>, name: Option<&str>) -> Tag {
        let Others { makers, tags } = &mut *self.others.lock();
        *tags.entry(Maker { kind, site, name: name.map(Into::into) }).or_insert_with_key(|maker| {
            makers.push(maker.clone());
            Tag::other(kind, makers.len() - 1)
        })
    }

    /// The tag of what the library function that starts at `entry` makes for a call.
    pub fn of_call(&self, call: Option<SiteId>, entry: Option<SiteId>) -> Tag {
        self.of(Kind::Library, call, entry.and_then(|entry| self.function(entry)))
    }

    pub fn function(&self, site: SiteId) -> Option<&'a str> {
        self.names.of(site).outer_function
    }

    /// Whether a tag is that of a constant which a store's own function put in a register. Compilers
    /// hoist those out of loops and share them, so the store has the line that a user looks for.
    #[inline]
    pub fn is_hoisted(&self, tag: Tag, function: Option<&str>) -> bool {
        let Some(site) = tag.site() else { return false };
        let home = self.constants[site.index()].get_or_init(|| {
            let instruction = self.program.instruction(site);
            let sets =
                instruction.op0_kind() == OpKind::Register && flow::makes_constant(instruction);
            self.function(site).filter(|_| sets)
        });
        home.is_some() && *home == function
    }

    /// That of a tag which is no heirloom.
    pub fn maker(&self, tag: Tag) -> Maker {
        let Some(site) = tag.site() else {
            return self.others.lock().makers[tag.0 as u32 as usize].clone();
        };
        let is_constant = flow::makes_constant(self.program.instruction(site));
        let kind = if is_constant { Kind::Constant } else { Kind::Computed };
        Maker { kind, site: Some(site), name: None }
    }
}
