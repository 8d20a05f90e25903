//! How threads share memory: true and false sharing of lines, and who touches each page first.
//!
//! Workers settle the `lines` that a thread touches again within their slices, and count the uses of
//! `pages`. The rest goes by `mail` to owners, which each have a part of the lines and pages.

mod history;
mod joiner;
mod lines;
mod mail;
mod pages;
mod ranges;
mod worker;

use std::{collections::BTreeMap, io};

use history::{Example, Pair};
use mail::{Letter, OWNERS};
use pages::{Figures, Toucher};
use rewake_formats::tables::{NumaRow, SharingRow, TableError};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use worker::SharingLookout;

use super::{Analysis, Output};
use crate::{
    engine::{self, Keys, Lookout, Owner, Owners, Sliced},
    events::{ObjectKey, Wants},
    outside::Scouted,
    subject::Subject,
};

/// Each write to a shared line looks through that line's history.
const MAX_LINE: u64 = 4096;

pub struct Sharing {
    /// Whether stores must be followed into an io_uring.
    has_rings: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    /// By the two accesses, and the objects of the miss and of the write.
    misses: FxHashMap<(Pair, [ObjectKey; 2]), Example>,
    /// By object, and who first touched the page, if that is known.
    pages: FxHashMap<(ObjectKey, Option<Toucher>), Figures>,
}

impl Found {
    fn add(&mut self, other: Self, key: impl Fn(ObjectKey) -> ObjectKey) {
        for ((pair, objects), example) in other.misses {
            self.misses.entry((pair, objects.map(&key))).or_default().add(example);
        }
        for ((object, first), figures) in other.pages {
            self.pages.entry((key(object), first)).or_default().add(figures);
        }
    }
}

impl engine::Counts for Found {
    fn merge(&mut self, other: Self) {
        self.add(other, |object| object);
    }

    fn translate(&mut self, keys: &Keys) {
        let found = std::mem::take(self);
        self.add(found, |object| keys.object(object));
    }
}

impl Sliced for Sharing {
    const INTERLEAVED: bool = true;
    type Counts = Found;
    type Edges = Letter;

    fn want(&self, wants: &mut Wants) {
        wants.accesses = true;
        wants.runs = true;
        wants.objects = true;
        wants.offsets = true;
        Scouted::want(self.has_rings, wants);
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Found, Letter> + 'a> {
        Box::new(SharingLookout::new(subject))
    }

    fn owners<'a>(&'a self, subject: &'a Subject, room: Option<u64>) -> Owners<'a, Found, Letter> {
        let share = room.map(|room| room / OWNERS as u64);
        let owner = |_| SharingOwner {
            lines: joiner::Joiner::new(
                subject.options.line_size.ilog2(),
                share.map(|it| it - it / 4),
            ),
            pages: pages::FirstTouches::new(share.map(|it| it / 4)),
            found: Found::default(),
        };
        (0..OWNERS).map(owner).map(|owner| Box::new(owner) as _).collect()
    }
}

struct SharingOwner {
    lines: joiner::Joiner,
    pages: pages::FirstTouches,
    found: Found,
}

impl Owner<Found, Letter> for SharingOwner {
    fn join(&mut self, letter: Letter) -> io::Result<()> {
        self.lines.join(letter.lines, &mut self.found)?;
        letter.pages.into_iter().try_for_each(|edge| self.pages.join(edge, &mut self.found))
    }

    fn harvest(&mut self) -> Found {
        std::mem::take(&mut self.found)
    }

    fn finish(self: Box<Self>) -> io::Result<Found> {
        self.pages.finish(self.found)
    }
}

impl Analysis for Sharing {
    const NAME: &'static str = "sharing";
    const BY_DEFAULT: &'static [&'static str] = &[];

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        (subject.options.line_size > MAX_LINE).then_some("it needs a --line-size of at most 4K")
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self { has_rings: subject.has_rings }
    }

    fn write(&self, found: Found, output: &mut Output) -> Result<(), TableError> {
        let columns = output.site_columns();
        let objects = output.objects;
        let mut misses = BTreeMap::<_, Example>::new();
        for ((pair, keys), example) in found.misses {
            misses.entry((pair, keys.map(|key| objects.name(key)))).or_default().add(example);
        }
        output.tables.write(misses.into_iter().map(
            |((pair, [object, other_object]), example)| {
                let other = columns(pair.writer);
                let (offset, address, other_offset) = example.lowest;
                let line_start = address - u64::from(pair.position);
                SharingRow {
                    kind: if pair.is_true { "true_sharing" } else { "false_sharing" }.into(),
                    site: columns(pair.site),
                    object: object.map(String::from),
                    offset: object.map(|_| offset as i64),
                    last_offset: object.map(|_| example.last_offset as i64),
                    address: address as i64,
                    size: pair.size.into(),
                    other_site_id: other.site_id,
                    other_function: other.function.as_deref().map(Into::into),
                    other_file: other.file.as_deref().map(Into::into),
                    other_line: other.line,
                    other_object: other_object.map(String::from),
                    other_offset: other_object.map(|_| other_offset as i64),
                    other_address: (line_start + u64::from(pair.written_position)) as i64,
                    count: example.count as i64,
                }
            },
        ))?;

        let mut pages = BTreeMap::<_, Figures>::new();
        for ((object, first), figures) in found.pages {
            pages.entry((objects.name(object), first)).or_default().add(figures);
        }
        output.tables.write(pages.into_iter().map(|((object, first), figures)| NumaRow {
            object: object.map(String::from),
            site: first.map(|first| columns(first.site)).unwrap_or_default(),
            thread: first.map(|first| first.thread.0.into()),
            pages: figures.pages,
            accesses: figures.accesses,
            remote_accesses: first.map(|_| figures.remote),
            avoidable_accesses: first.map(|_| figures.avoidable),
        }))
    }
}
