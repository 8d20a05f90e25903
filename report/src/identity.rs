//! Gives each finding a name that outlives edits elsewhere in the program.

use std::collections::HashMap;

use rewake_formats::tables::{SiteColumns, Text};

use crate::{model::Section, places::tail, run::Run};

/// A function in a file.
type Frame<'s> = (&'s Option<Text>, &'s Option<Text>);

/// Sets each finding's id: its kind, and a hash of where it is within its function.
pub(crate) fn assign(run: &Run, sections: &mut [Section]) {
    let mut first_lines = HashMap::<Frame, i64>::new();
    for (frame, line) in run.sites().flat_map(|row| frames(&row.site)) {
        first_lines.entry(frame).and_modify(|first| *first = line.min(*first)).or_insert(line);
    }
    for section in sections {
        let mut taken = HashMap::<u32, usize>::new();
        for finding in &mut section.findings {
            let key = match finding.site {
                None => finding.object.clone().unwrap_or_default(),
                Some(row) if row.site.line.is_none() => {
                    format!("{} {}", text(&row.site.module), row.address)
                }
                Some(row) => (frames(&row.site))
                    .map(|(frame @ (function, file), line)| {
                        let within = line.wrapping_sub(*first_lines.get(&frame).unwrap_or(&line));
                        format!("{} {} {within} ", text(function), tail(text(file), 1))
                    })
                    .collect(),
            };
            let hash = crc32fast::hash(key.as_bytes());
            finding.id = match taken.entry(hash).and_modify(|count| *count += 1).or_insert(1) {
                1 => format!("{}-{hash:08x}", section.kind),
                count => format!("{}-{hash:08x}-{count}", section.kind),
            };
        }
    }
}

/// The frames that tell a place from others, as in `Place::of`.
fn frames(site: &SiteColumns) -> impl Iterator<Item = (Frame<'_>, i64)> {
    let inner = site.line.map(|line| ((&site.function, &site.file), line));
    let outer = site.outer_line.map(|line| ((&site.outer_function, &site.outer_file), line));
    inner.into_iter().chain(outer.filter(|_| site.outer_file != site.file))
}

fn text(name: &Option<Text>) -> &str {
    name.as_deref().unwrap_or_default()
}
