//! Decides which findings of one kind are the same in two runs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

use super::align::SiteMap;
use crate::model::Finding;

/// Of the findings that share a site, as objects do, only the largest are tried for a partner there.
const MAX_CANDIDATES: usize = 16;

/// The indices of old findings and of the new ones that they have become. One list may be empty.
pub(super) type Group = [Vec<usize>; 2];

pub(super) fn findings(old: &[Finding], new: &[Finding], sites: &SiteMap) -> Vec<Group> {
    let mut groups = Groups { all: Vec::new(), of: [vec![None; old.len()], vec![None; new.len()]] };
    let site = |finding: &Finding| finding.site?.site.site_id;
    groups.pair_equal(
        old.iter().map(|finding| Some((*sites.get(&site(finding)?)?, &finding.object))),
        new.iter().map(|finding| Some((site(finding)?, &finding.object))),
    );

    let overlaps = overlaps(old, new, sites);
    for &(pair, _) in &overlaps {
        groups.pair(pair);
    }
    // The code differs, as after a change of compiler options, but the line is where it was in its
    // function.
    let keeps_its_id = |finding: &Finding| finding.site.is_none_or(|row| row.site.line.is_some());
    let ids = [old, new].map(|all| all.iter().map(|f| keeps_its_id(f).then_some(&f.id)));
    let [old_ids, new_ids] = ids;
    groups.pair_equal(old_ids, new_ids);

    // A line that was split or joined leaves a finding whose instructions are mostly another's.
    for &(pair, shared) in &overlaps {
        for (side, findings) in [old, new].into_iter().enumerate() {
            let own = pair[side];
            let other = pair[1 - side];
            if let (None, Some(group)) = (groups.of[side][own], groups.of[1 - side][other])
                && shared >= findings[own].waste.amount.div_ceil(2)
            {
                groups.join(group, side, own);
            }
        }
    }
    groups.finish()
}

/// The old and new findings that waste at the same instructions, and how much; the largest first.
fn overlaps(old: &[Finding], new: &[Finding], sites: &SiteMap) -> Vec<([usize; 2], u64)> {
    let mut owners = HashMap::<i64, Vec<(usize, u64)>>::new();
    for (index, finding) in new.iter().enumerate() {
        for (site, amount) in by_site(finding) {
            owners.entry(site).or_default().push((index, amount));
        }
    }
    let mut overlaps = BTreeMap::<[usize; 2], u64>::new();
    for (index, finding) in old.iter().enumerate() {
        for (site, amount) in by_site(finding) {
            let candidates = sites.get(&site).and_then(|site| owners.get(site));
            for &(other, other_amount) in candidates.into_iter().flatten().take(MAX_CANDIDATES) {
                let shared = overlaps.entry([index, other]).or_default();
                *shared = shared.saturating_add(amount.min(other_amount));
            }
        }
    }
    let mut overlaps: Vec<_> = overlaps.into_iter().collect();
    overlaps.sort_by_key(|&(_, shared)| Reverse(shared));
    overlaps
}

fn by_site(finding: &Finding) -> BTreeMap<i64, u64> {
    let mut amounts = BTreeMap::<i64, u64>::new();
    for part in &finding.parts {
        if let (Some(site), amount @ 1..) = (part.site_id, part.amount) {
            let sum = amounts.entry(site).or_default();
            *sum = sum.saturating_add(amount as u64);
        }
    }
    amounts
}

struct Groups {
    all: Vec<Group>,
    /// By side and finding: the group that it is in.
    of: [Vec<Option<usize>>; 2],
}

impl Groups {
    fn join(&mut self, group: usize, side: usize, finding: usize) {
        self.all[group][side].push(finding);
        self.of[side][finding] = Some(group);
    }

    fn start(&mut self, side: usize, finding: usize) -> usize {
        self.all.push(Group::default());
        self.join(self.all.len() - 1, side, finding);
        self.all.len() - 1
    }

    /// Makes a group of two findings, unless one of them has one.
    fn pair(&mut self, [old, new]: [usize; 2]) {
        if self.of[0][old].is_none() && self.of[1][new].is_none() {
            let group = self.start(0, old);
            self.join(group, 1, new);
        }
    }

    /// Pairs the findings that have equal keys, in their order.
    fn pair_equal<K: Eq + Hash>(
        &mut self,
        old: impl Iterator<Item = Option<K>>,
        new: impl DoubleEndedIterator<Item = Option<K>> + ExactSizeIterator,
    ) {
        let mut waiting = HashMap::<K, Vec<usize>>::new();
        for (index, key) in new.enumerate().rev() {
            if let (Some(key), None) = (key, self.of[1][index]) {
                waiting.entry(key).or_default().push(index);
            }
        }
        for (index, key) in old.enumerate() {
            if self.of[0][index].is_none()
                && let Some(other) = key.and_then(|key| waiting.get_mut(&key)?.pop())
            {
                self.pair([index, other]);
            }
        }
    }

    /// Each finding that is left makes a group of its own.
    fn finish(mut self) -> Vec<Group> {
        for side in 0..2 {
            for finding in 0..self.of[side].len() {
                if self.of[side][finding].is_none() {
                    self.start(side, finding);
                }
            }
        }
        self.all
    }
}
