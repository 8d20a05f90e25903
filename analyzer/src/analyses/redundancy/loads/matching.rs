//! Compares any load with a shadow, and notes it there.

use rewake_formats::trace::SiteId;

use super::{
    loaded::{Loader, Page},
    loops::LoopId,
};
use crate::{
    analyses::redundancy::{
        findings::{Kind, Pair, Trait},
        room::Meter,
    },
    events::{Access, ObjectKey, PointKey},
    facts::tolerance::Tolerance,
    maps::pages::{PAGE, Pages},
};

/// How a redundant load relates to the last of its bytes.
#[derive(Clone, Copy)]
pub struct Repeat {
    /// What last loaded its first byte.
    pub earlier: Loader,
    pub is_near: bool,
}

impl Repeat {
    #[inline(always)]
    pub fn pair(self, point: PointKey, object: ObjectKey, is_reused: bool, scope: LoopId) -> Pair {
        Pair::new(Kind::RedundantLoad, point, object)
            .with_other(Some(self.earlier.point()))
            .with_trait(Trait::Near, self.is_near)
            .with_trait(Trait::Reused, is_reused)
            .with_scope(scope)
    }
}

#[derive(Clone, Copy)]
pub struct Load<'b> {
    pub address: u64,
    pub bytes: &'b [u8],
    pub site: SiteId,
    pub loader: Loader,
}

pub struct Matcher<'a> {
    pub tolerance: &'a Tolerance,
    /// What a load's bytes were when last loaded, if near matches count.
    before: Vec<u8>,
}

impl<'a> Matcher<'a> {
    pub fn new(tolerance: &'a Tolerance) -> Self {
        Self { tolerance, before: Vec::new() }
    }

    /// Bytes in pages that the shadow lacks were never loaded, and are not noted.
    #[inline(always)]
    pub fn exchange(
        &mut self,
        shadow: &mut Pages<Page>,
        load: Load,
        meter: &mut Meter,
    ) -> Option<Repeat> {
        let Load { mut address, mut bytes, site, loader } = load;
        let is_tolerant = self.tolerance.applies(site);
        if !is_tolerant
            && let Some(page) = shadow.get(address / PAGE)
            && let Some((is_same, earlier)) = match bytes.len() {
                size @ ..=Access::NARROW => {
                    page.exchange_narrow(address, size as u64, word(bytes), loader)
                }
                _ => page.exchange_vector(address, bytes, loader),
            }
        {
            return is_same.then_some(Repeat { earlier, is_near: false });
        }
        self.before.clear();
        let mut first = None;
        let mut is_known = true;
        let mut is_same = true;
        while !bytes.is_empty() {
            let (part, later) = bytes.split_at(bytes.len().min((PAGE - address % PAGE) as usize));
            let mut earlier = None;
            if let Some(page) = shadow.get(address / PAGE) {
                earlier = page.last_load(address, part.len());
                let before = page.values(address, part.len());
                is_same &= earlier.is_some() && before == part;
                if is_tolerant {
                    self.before.extend_from_slice(before);
                }
                page.note(address, part, loader, meter);
            }
            is_known &= earlier.is_some();
            first = first.or(earlier);
            address = address.wrapping_add(part.len() as u64);
            bytes = later;
        }
        let earlier = first.filter(|_| is_known)?;
        let is_near =
            !is_same && is_tolerant && self.tolerance.near(site, &self.before, load.bytes);
        (is_same || is_near).then_some(Repeat { earlier, is_near })
    }
}

/// 1 to 8 bytes. Their two ends are read, which may overlap.
#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&low), Some(&high)) => {
            let [low, high] = [low, high].map(|half| u64::from(u32::from_le_bytes(half)));
            low | high << (8 * (bytes.len() - 4))
        }
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
