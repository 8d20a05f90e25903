//! Gives each site that accesses memory a key in each of its contexts.
//!
//! The accesses of a block run together, so they get neighbouring keys at once, as a *group*.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use iced_x86::{Instruction, Mnemonic, OpKind};
use parking_lot::Mutex;
use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::PointSites;
use crate::events::{ContextKey, PointKey, Program};

/// The most sites from a group's first to its last.
const SPAN: u32 = u16::BITS;
/// The contexts are dealt out to so many locks.
const LOCKS: usize = 256;

/// Some sites: the first, and a bit for each that belongs to it, from that one on.
#[derive(Clone, Copy)]
struct Group {
    first: SiteId,
    members: u16,
}

impl Group {
    fn sites(self) -> impl Iterator<Item = SiteId> {
        let mut left = self.members;
        std::iter::from_fn(move || {
            let site = SiteId(self.first.0 + left.trailing_zeros());
            left &= left.checked_sub(1)?;
            Some(site)
        })
    }
}

/// The first key of each of a context's groups, by its first site. One call then finds all of them in a
/// few cache lines.
type Bases = FxHashMap<SiteId, u32>;

pub struct Points {
    /// By site. One that does not seem to access memory is a group by itself.
    groups: Vec<Group>,
    /// By the remainder of a context's key, and then by the quotient. The root's keys are the sites' ids.
    bases: Box<[Mutex<Vec<Bases>>; LOCKS]>,
    count: AtomicU64,
    pub sites: Arc<PointSites>,
}

impl Points {
    pub fn new(program: &Program) -> Self {
        let alone = |(first, _)| Group { first, members: 1 };
        let mut groups = Vec::from_iter(program.instructions().map(alone));
        let mut open = None::<Group>;
        for (site, instruction) in program.instructions() {
            if seems_to_access(instruction) {
                let joined = open.filter(|group| site.0 - group.first.0 < SPAN);
                let mut group = joined.unwrap_or(groups[site.index()]);
                group.members |= 1 << (site.0 - group.first.0);
                group.sites().for_each(|member| groups[member.index()] = group);
                open = Some(group);
            }
            open = open.filter(|_| program.next(site) == Some(SiteId(site.0 + 1)));
        }
        let count = AtomicU64::new(groups.len() as u64);
        let sites = Arc::new(PointSites::new(groups.len() as u32));
        Self { groups, bases: Box::new([const { Mutex::new(Vec::new()) }; _]), count, sites }
    }

    /// If they are, some keys are wrong.
    pub fn are_too_many(&self) -> bool {
        self.count.load(Relaxed) > PointKey::LIMIT.into()
    }

    pub fn key(&self, context: ContextKey, site: SiteId) -> PointKey {
        self.keys_onward(context, site).next().expect("a site is in its group").1
    }

    /// The keys of a site, and of some that are about to run after it.
    #[inline]
    pub fn keys_onward(
        &self,
        context: ContextKey,
        site: SiteId,
    ) -> impl Iterator<Item = (SiteId, PointKey)> + use<> {
        let group = self.groups[site.index()];
        let base = (context != ContextKey::ROOT).then(|| self.base(context, group));
        let key = move |(site, rank): (SiteId, u32)| {
            (site, PointKey(base.map_or(site.0, |base| base + rank)))
        };
        group.sites().zip(0..).skip_while(move |&(member, _)| member != site).map(key)
    }

    fn base(&self, context: ContextKey, group: Group) -> u32 {
        let mut bases = self.bases[context.index() % LOCKS].lock();
        let index = context.index() / LOCKS;
        if index >= bases.len() {
            bases.resize_with(index + 1, Bases::default);
        }
        *bases[index].entry(group.first).or_insert_with(|| {
            let base = self.count.fetch_add(group.members.count_ones().into(), Relaxed);
            let base = base.min(PointKey::LIMIT.into()) as u32;
            (base..).zip(group.sites()).for_each(|(key, site)| self.sites.set(PointKey(key), site));
            base
        })
    }

    /// What each key means. There must not be too many.
    pub fn list(&self) -> Vec<(ContextKey, SiteId)> {
        let keys = 0..self.count.load(Relaxed) as u32;
        let mut all = Vec::from_iter(keys.map(|key| (ContextKey::ROOT, SiteId(key))));
        for (remainder, bases) in self.bases.iter().enumerate() {
            for (context, bases) in (remainder as u32..).step_by(LOCKS).zip(bases.lock().iter()) {
                for (first, &base) in bases {
                    for (key, site) in (base as usize..).zip(self.groups[first.index()].sites()) {
                        all[key] = (ContextKey(context), site);
                    }
                }
            }
        }
        all
    }
}

/// A wrong answer only costs a little memory.
fn seems_to_access(instruction: &Instruction) -> bool {
    let has_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let only_computes = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    has_operand && !only_computes || instruction.is_stack_instruction()
}
