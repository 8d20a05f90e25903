//! Sharing against lists of the writes that each thread has missed, and first touches against a list
//! of each page's accesses.

use std::collections::{BTreeMap, HashMap, HashSet};

use rewake_formats::{
    tables::{NumaRow, SharingRow},
    trace::AccessKind::{Load, Store},
};

use super::{
    processes::{self, Files, assert_cuts_change_nothing},
    script::{Item, Script, only, stamp, touch},
    streams::{self, Happening, PAGE, READ, happenings, syscall},
};
use crate::{Options, events::Event};

/// The kind, both sites, the size, and both positions in their line.
type Pair = (String, i64, i64, i64, i64, i64);

/// The addresses of each pair's misses.
fn naive_misses(script: &Script, line_size: u64) -> BTreeMap<Pair, Vec<i64>> {
    // By space and line, and then by thread: the others' writes since its last touch.
    let mut lines = HashMap::<(u32, u64), HashMap<usize, Vec<(u32, Vec<u64>)>>>::new();
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let mut files = Files::default();
    for (thread, space, happening) in happenings(script) {
        let Happening::Touch(touch) = happening else {
            let is_gone = files.follow(space, &happening, line_size);
            lines.retain(|line, _| !is_gone(line));
            continue;
        };
        for (line, bytes) in touch.pieces(line_size) {
            let threads = lines.entry(files.home((space, line), line_size)).or_default();
            let address = bytes[0] as i64;
            let bytes = Vec::from_iter(bytes.iter().map(|byte| byte % line_size));
            let missed = threads.remove(&thread).unwrap_or_default();
            let writer = |byte| missed.iter().rfind(|write| write.1.contains(byte));
            let needed =
                bytes.iter().find_map(|byte| Some(("true_sharing", writer(byte)?.0, *byte)));
            let last = missed.last().map(|write| ("false_sharing", write.0, write.1[0]));
            if let Some((kind, writer, written)) = needed.or(last) {
                let [position, written] = [bytes[0], written].map(|at| at as i64);
                let size = bytes.len() as i64;
                let pair = (kind.into(), touch.site.into(), writer.into(), size, position, written);
                found.entry(pair).or_default().push(address);
            }
            for writes in threads.values_mut().filter(|_| touch.kind != Load) {
                writes.push((touch.site, bytes.clone()));
            }
            threads.insert(thread, Vec::new());
        }
    }
    found
}

/// A site and a thread, unless they are unknown.
type Toucher = Option<(i64, i64)>;

/// The pages, accesses, remote accesses and avoidable ones of each first toucher.
fn naive_pages(script: &Script) -> BTreeMap<Toucher, [i64; 4]> {
    let mut pages = HashMap::<(u32, u64), (Toucher, Vec<i64>)>::new();
    let (mut done, mut after_gap, mut mapped_anew) = (Vec::new(), HashSet::new(), HashSet::new());
    let mut files = Files::default();
    for (thread, space, happening) in happenings(script) {
        if !matches!(happening, Happening::Touch(_)) {
            let is_gone = files.follow(space, &happening, PAGE);
            done.extend(pages.extract_if(|page, _| is_gone(page)).map(|(_, page)| page));
        }
        let mut reach = |page: u64, site: u32, counts: bool| {
            let is_known = !after_gap.contains(&space) || mapped_anew.contains(&(space, page));
            let first = is_known.then_some((site.into(), thread as i64));
            let (_, users) =
                pages.entry(files.home((space, page), PAGE)).or_insert((first, Vec::new()));
            users.extend(counts.then_some(thread as i64));
        };
        match happening {
            Happening::Touch(touch) => {
                touch.pieces(PAGE).iter().for_each(|piece| reach(piece.0, touch.site, true));
            }
            Happening::Event(Event::Syscall(call)) if call.number == READ => {
                let bytes = call.arguments[1]..call.arguments[1] + call.result.unwrap();
                bytes.for_each(|byte| reach(byte / PAGE, call.site.0, false));
            }
            Happening::Event(event) => {
                let bytes = event.remapped().unwrap_or_default();
                mapped_anew.extend(bytes.step_by(PAGE as usize).map(|byte| (space, byte / PAGE)));
            }
            Happening::Window => {
                after_gap.insert(space);
                mapped_anew.retain(|page| page.0 != space);
            }
            Happening::SpaceEnd => {}
        }
    }
    let mut found = BTreeMap::<_, [i64; 4]>::new();
    for (first, users) in done.into_iter().filter(|page| !page.1.is_empty()) {
        let by = |thread: i64| users.iter().filter(|&&user| user == thread).count() as i64;
        let most = (0..script.threads.len() as i64).map(by).max().unwrap();
        let all = users.len() as i64;
        let (remote, avoidable) = first.map_or((0, 0), |(_, t)| (all - by(t), most - by(t)));
        let sums = found.entry(first).or_default();
        *sums = [sums[0] + 1, sums[1] + all, sums[2] + remote, sums[3] + avoidable];
    }
    found
}

fn check(script: &Script, line_size: u64, jobs: &[usize]) -> (Vec<Pair>, Vec<Toucher>) {
    let (misses, pages) = (naive_misses(script, line_size), naive_pages(script));
    for &jobs in jobs {
        let tables = script.analyze(jobs, &Options { line_size, ..only(&["sharing"]) });
        let mut found = BTreeMap::<_, usize>::new();
        for row in tables.rows::<SharingRow>() {
            let [position, written] =
                [row.address, row.other_address].map(|at| at % line_size as i64);
            assert_eq!(row.address - position, row.other_address - written);
            let (site, writer) = (row.site.site_id.unwrap(), row.other_site_id.unwrap());
            let pair = (row.kind, site, writer, row.size, position, written);
            let addresses = &misses[&pair];
            assert!(addresses.contains(&row.address) && row.offset <= row.last_offset);
            if row.object.is_none() && row.count == addresses.len() as i64 {
                assert_eq!(Some(&row.address), addresses.iter().min());
            }
            *found.entry(pair).or_default() += row.count as usize;
        }
        assert_eq!(found, misses.iter().map(|(pair, all)| (pair.clone(), all.len())).collect());
        let mut found = BTreeMap::<_, [i64; 4]>::new();
        for row in tables.rows::<NumaRow>() {
            let [remote, avoidable] =
                [row.remote_accesses, row.avoidable_accesses].map(|n| n.unwrap_or(0));
            let sums = found.entry(row.site.site_id.zip(row.thread)).or_default();
            *sums = [
                sums[0] + row.pages,
                sums[1] + row.accesses,
                sums[2] + remote,
                sums[3] + avoidable,
            ];
        }
        assert_eq!(found, pages);
    }
    (misses.into_keys().collect(), pages.into_keys().collect())
}

#[test]
fn misses_and_first_touches_equal_naive_ones() {
    let (mut kinds, mut touchers) = (HashSet::new(), HashSet::new());
    for seed in 0..24 {
        let mut script = streams::random(seed, [2, 3, 1, 5][seed as usize % 4], 2000, 1 + seed % 7);
        script.lacks_values = seed % 2 == 0;
        let (pairs, firsts) = check(&script, [64, 16, 256][seed as usize % 3], &[1, 2, 5]);
        kinds.extend(pairs.into_iter().map(|pair| pair.0));
        touchers.extend(firsts.into_iter().map(|first| first.map(|(site, _)| site)));
    }
    assert_eq!(kinds.len(), 2);
    assert!(touchers.contains(&None) && touchers.contains(&Some(7)), "gaps and the kernel");
}

#[test]
fn processes_that_map_a_file_share_its_lines_and_pages() {
    for seed in 0..12 {
        let script = processes::random(seed, 2 + seed as usize % 4, 1500, 1 + seed % 3);
        let (pairs, _) = check(&script, [64, 16, 4096][seed as usize % 3], &[2]);
        assert!(!pairs.is_empty());
    }
}

#[test]
fn cuts_change_nothing() {
    assert_cuts_change_nothing::<SharingRow, NumaRow>(&only(&["sharing"]));
}

#[test]
fn more_threads_than_bits_in_a_word_are_told_apart() {
    check(&streams::random(3, 150, 6000, 1), 64, &[3]);
}

#[test]
fn many_pages_are_counted() {
    check(&streams::random(5, 3, 12_000, 3000), 4096, &[2]);
}

#[test]
fn a_huge_read_costs_no_more_than_the_pages_that_are_used() {
    let read = Item::Event(syscall(READ, PAGE, 1 << 60, 1 << 60));
    let user = vec![stamp(10), touch(0, Store, 1 << 50, 8, 0, 0), stamp(20)];
    let rows = Script::of([vec![read, stamp(5)], user]).analyze(1, &only(&["sharing"])).rows();
    let figures = |row: &NumaRow| (row.site.site_id, row.thread, row.pages, row.remote_accesses);
    assert_eq!(Vec::from_iter(rows.iter().map(figures)), [(Some(7), Some(0), 1, Some(1))]);
}
