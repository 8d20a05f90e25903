//! The owner of a family's twins: it tells which misses of evicted lines are conflicts.
//!
//! A twin spans all sets, so it needs the references of all parts, in order. It needs no addresses,
//! though, and so it does little for each.

use std::{collections::VecDeque, io, mem::take};

use super::{
    Counts, Letter,
    log::ROUND,
    plan::{Family, Tree},
    report::{Action, Edit, FIRST_TIME, Report, User},
    tally::{Class, Tally, counter},
    twin::Twin,
};
use crate::{engine::Owner, host};

/// Where a touch is among the reports of a round.
#[derive(Clone, Copy, Default)]
struct Place {
    part: u16,
    index: u16,
}

pub struct Classifier<'a> {
    /// The tree's index.
    tree: usize,
    family: &'a Family,
    /// By part: its reports of the rounds that others have yet to report.
    waiting: Vec<VecDeque<Report>>,
    /// The time of the next round's first entry.
    start: u64,
    /// By holder, and then by member.
    twins: Vec<Twin>,
    /// By place in the round: its touch, if its bit in `touched` is set.
    places: Box<[Place; ROUND]>,
    touched: Box<[u64; ROUND / 64]>,
    tally: Tally,
}

impl<'a> Classifier<'a> {
    pub fn new(tree: &Tree, family: &'a Family) -> Self {
        Self {
            tree: tree.index,
            family,
            waiting: tree.parts.clone().map(|_| VecDeque::new()).collect(),
            start: FIRST_TIME,
            twins: Vec::new(),
            places: Box::new([Place::default(); _]),
            touched: Box::new([0; _]),
            tally: Tally::of_misses(tree),
        }
    }

    /// Takes a report of each part.
    fn take_round(&mut self, reports: &[Report]) {
        let members = &self.family.members;
        while self.twins.len() < reports[0].holders * members.len() {
            self.twins.extend(members.iter().map(|member| Twin::new(member.geometry.entries())));
        }
        let edits = reports.iter().map(|it| it.edits.iter().map(|edit| (edit, &*it.users)));
        let mut edits = Vec::from_iter(edits.flatten());
        edits.sort_by_key(|(edit, _)| edit.order);
        classify(self, reports, &edits);
        self.start += u64::from(reports[0].round);
    }

    #[inline(always)]
    fn sort_touches(&mut self, reports: &[Report]) {
        for (part, report) in (0..).zip(reports) {
            for (index, touch) in report.touches.iter().enumerate() {
                let order = usize::from(touch.order) % ROUND;
                self.places[order] = Place { part, index: index as u16 };
                self.touched[order / 64] |= 1 << (order % 64);
            }
        }
    }

    /// Makes the touches and edits of a round, in order. Most families have one member, which is
    /// compiled apart.
    #[inline(always)]
    fn classify(&mut self, members: usize, reports: &[Report], mut edits: &[(&Edit, &[User])]) {
        let is_shared = self.family.is_shared;
        let start = self.start;
        for word in 0..usize::from(reports[0].round).div_ceil(64) {
            for bit in super::ones(take(&mut self.touched[word])) {
                let order = word * 64 + bit;
                while let [(edit, users), later @ ..] = edits
                    && usize::from(edit.order) < order
                {
                    self.edit(edit, users);
                    edits = later;
                }
                let Place { part, index } = self.places[order % ROUND];
                let report = &reports[usize::from(part)];
                let touch = report.touches[usize::from(index)];
                let user = &report.users[usize::from(touch.user)];
                let holder = if is_shared { user.domain } else { user.core };
                for member in 0..members {
                    let twin = &mut self.twins[holder as usize * members + member];
                    let twin_hits = twin.touch(touch.last, start + order as u64);
                    if u32::from(twin_hits) & touch.missed >> member != 0 {
                        self.count_conflict(member, user);
                    }
                }
            }
        }
        edits.iter().for_each(|(edit, users)| self.edit(edit, users));
    }

    #[inline(never)]
    fn edit(&mut self, edit: &Edit, users: &[User]) {
        let members = &self.family.members;
        for (index, member) in members.iter().enumerate() {
            let twin = &mut self.twins[edit.holder as usize * members.len() + index];
            match edit.action {
                Action::Remove(time) => _ = twin.remove(time),
                Action::RemoveAll(ref times) => times.iter().for_each(|&it| _ = twin.remove(it)),
                Action::Lend { last, fill, missed_by } => {
                    let twin_hits = twin.remove(last);
                    twin.make_room(fill);
                    if let Some(user) = missed_by.filter(|_| twin_hits) {
                        self.count_conflict(index, &users[usize::from(user)]);
                    }
                }
                Action::Clear => *twin = Twin::new(member.geometry.entries()),
            }
        }
    }

    #[inline(never)]
    fn count_conflict(&mut self, member: usize, user: &User) {
        let row = self.tally.row(user.site, user.object);
        self.tally.add(row, counter(self.family.members[member].cache, Class::Conflict), true);
    }
}

impl Owner<Counts, Letter> for Classifier<'_> {
    fn is_downstream(&self) -> bool {
        true
    }

    fn join(&mut self, letter: Letter) -> io::Result<()> {
        let Letter::Report(report) = letter else { unreachable!("workers write only to parts") };
        self.waiting[report.part].push_back(report);
        if self.waiting.iter().all(|reports| !reports.is_empty()) {
            let reports = Vec::from_iter(self.waiting.iter_mut().filter_map(VecDeque::pop_front));
            self.take_round(&reports);
        }
        Ok(())
    }

    fn harvest(&mut self) -> Counts {
        Counts::of(Some(self.tree), &mut self.tally)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Counts> {
        Ok(self.harvest())
    }
}

host::tuned! {
    fn classify(classifier: &mut Classifier, reports: &[Report], edits: &[(&Edit, &[User])]) {
        classifier.sort_touches(reports);
        match classifier.family.members.len() {
            1 => classifier.classify(1, reports, edits),
            members => classifier.classify(members, reports, edits),
        }
    }
}
