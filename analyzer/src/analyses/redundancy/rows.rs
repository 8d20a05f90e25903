//! Turns findings into rows of the `redundancy` table.

use rewake_formats::{
    tables::{RedundancyRow, TableError, Text},
    trace::SiteId,
};

use super::{
    Redundancy,
    findings::{Findings, Kind, Pair, Trait, ZeroMap},
};
use crate::{
    analyses::{Output, namer::Namer, sorted::Sorted},
    engine::Crew,
    facts::class::Class,
};

/// A site, and the id of its context.
type End = (SiteId, u32);

/// What tells rows apart.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Key {
    kind: Kind,
    point: End,
    other: Option<End>,
    class: Class,
    near: bool,
    object: Option<u32>,
    scope: Option<SiteId>,
}

impl Key {
    /// The bits for a site or an object, which leave room in half a word for other fields.
    const ID: u32 = 28;

    /// Words that sort by one field after another.
    fn packed(self) -> [u64; 3] {
        let word = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let optional = |id: Option<u32>| id.map_or(0, |id| id + 1);
        let traits = (self.class as u32) << 1 | u32::from(self.near);
        [
            word((self.kind as u32) << Self::ID | self.point.0.0, self.point.1),
            self.other.map_or(0, |(site, context)| word(site.0 + 1, context)),
            word(traits << Self::ID | optional(self.object), optional(self.scope.map(|it| it.0))),
        ]
    }

    fn unpacked(words: [u64; 3]) -> Self {
        let [point, other, rest] = words.map(|word| (word >> 32) as u32);
        let [context, other_context, scope] = words.map(|word| word as u32);
        let id = |half: u32| half % (1 << Self::ID);
        Self {
            kind: Kind::ALL[(point >> Self::ID) as usize],
            point: (SiteId(id(point)), context),
            other: other.checked_sub(1).map(|site| (SiteId(site), other_context)),
            class: Class::ALL[(rest >> Self::ID >> 1) as usize],
            near: rest >> Self::ID & 1 != 0,
            object: id(rest).checked_sub(1),
            scope: scope.checked_sub(1).map(SiteId),
        }
    }
}

pub fn write(
    analysis: &Redundancy,
    Findings { mut sums, sampled, zero_maps, .. }: Findings,
    output: &mut Output,
) -> Result<(), TableError> {
    sums.extend(sampled.into_runs());
    let Output { names, contexts, objects, .. } = *output;
    let key = |pair: Pair| {
        let class = analysis.class(pair, contexts.point(pair.point()).0);
        let end = |point| {
            let (site, context_id) = contexts.point(point);
            (site, if class == Class::Data { context_id as u32 } else { 0 })
        };
        Key {
            kind: pair.kind(),
            point: end(pair.point()),
            other: pair.other().map(end),
            class,
            near: pair.has(Trait::Near),
            object: objects.id(pair.object()).map(|id| id as u32),
            scope: analysis.loops.as_ref().and_then(|loops| loops.name(pair.scope())),
        }
    };
    let rekey = |words| {
        let pair = Pair::of_words(words);
        analysis.has(pair.kind()).then(|| key(pair).packed())
    };
    let sorted = Crew::within_task(output.timings, output.subject.options.jobs, |crew| {
        Sorted::new(sums, rekey, crew)
    });
    let zero_maps = &zero_maps;
    output.write_large(sorted.len(), |range| {
        let mut namer = Namer::new(names);
        let mut last_map = None;
        sorted.rows(range).map(move |(words, [count, bytes])| {
            let key = Key::unpacked(words);
            let site = key.point.0;
            let zero_map = (key.kind == Kind::RedundantZero).then(|| {
                last_map.take_if(|(known, _)| *known != site);
                last_map.get_or_insert_with(|| (site, zero_maps.get(&site).map(spell))).1.clone()
            });
            RedundancyRow {
                object: key.object.map(|id| namer.text(&objects.get(id as usize).name)),
                zero_map: zero_map.flatten(),
                count: count as i64,
                bytes: bytes as i64,
                ..describe(key, &mut namer)
            }
        })
    })
}

fn describe(key: Key, namer: &mut Namer) -> RedundancyRow {
    let mut name = |site| {
        let columns = namer.site(site);
        (columns.site_id, columns.function.clone(), columns.file.clone(), columns.line)
    };
    let (other_site_id, other_function, other_file, other_line) =
        key.other.map(|other| name(other.0)).unwrap_or_default();
    let (scope_site_id, scope_function, scope_file, scope_line) =
        key.scope.map(name).unwrap_or_default();
    RedundancyRow {
        kind: namer.text(key.kind.name()),
        class: namer.text(key.class.name()),
        exact: !key.near,
        site: namer.site(key.point.0).clone(),
        context_id: key.point.1.into(),
        other_site_id,
        other_function,
        other_file,
        other_line,
        other_context_id: key.other.map(|(_, context_id)| context_id.into()),
        scope_site_id,
        scope_function,
        scope_file,
        scope_line,
        ..RedundancyRow::default()
    }
}

fn spell(&ZeroMap { size, nonzero }: &ZeroMap) -> Text {
    let letters = (0..size).map(|byte| if nonzero >> byte & 1 == 0 { '0' } else { 'X' });
    String::from_iter(letters).into()
}
