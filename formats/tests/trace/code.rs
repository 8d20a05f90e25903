//! Finding instructions by space, address and version.

use super::*;

const VERSIONS: u32 = 14;

/// Address, version and the one byte of each instruction, oldest first. A fork copies the list.
type List = Vec<(u64, u32, u8)>;

fn look_up(list: &List, address: u64, version: u32) -> Option<(u32, u8)> {
    let found = list.iter().rfind(|entry| entry.0 == address && entry.1 <= version)?;
    Some((found.1, found.2))
}

fn one_instruction(space: usize, address: u64, version: u32, byte: u8) -> Metadata {
    let mut run = CodeRun { address, version, ..CodeRun::default() };
    run.push(&[byte], None);
    Metadata::Code(CodeRuns { space: SpaceId(space as u32), runs: vec![run] })
}

#[test]
fn find_agrees_with_a_list_that_each_fork_copies() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut writer = writer();
        let mut lists = vec![List::new()];
        for byte in 0..50 {
            let space = rng.usize(..lists.len());
            let address = rng.u64(..4);
            if rng.u8(..3) == 0 {
                let copy_of = (rng.u8(..8) > 0).then_some(SpaceId(space as u32));
                writer.metadata(&Metadata::Space(SpaceStart { copy_of })).unwrap();
                lists.push(copy_of.map_or(List::new(), |_| lists[space].clone()));
            } else {
                let last = look_up(&lists[space], address, u32::MAX);
                let version = last.map_or(0, |last| last.0 + 1) + rng.u32(..3);
                writer.metadata(&one_instruction(space, address, version, byte)).unwrap();
                lists[space].push((address, version, byte));
            }
        }
        let trace = Trace::from_bytes(writer.finish().unwrap()).unwrap();
        let queries =
            (0..5).flat_map(|address| (0..VERSIONS).map(move |version| (address, version)));
        for (space, list) in (0..).map(SpaceId).zip(&lists) {
            for (address, version) in queries.clone() {
                let expected = look_up(list, address, version).map(|(first, byte)| {
                    let later = list.iter().find(|entry| entry.0 == address && entry.1 > version);
                    (byte, first..=later.map_or(u32::MAX, |entry| entry.1 - 1))
                });
                let found = trace.code().find(space, address, version).map(|placed| {
                    (trace.code().sites()[placed.site.index()].bytes()[0], placed.versions)
                });
                assert_eq!(found, expected, "seed {seed}: {space:?} {address} {version}");
            }
        }
    }
}

#[test]
fn a_replacement_needs_a_higher_version() {
    let mut writer = writer();
    writer.metadata(&one_instruction(0, 5, 1, 0x90)).unwrap();
    writer.metadata(&one_instruction(0, 5, 1, 0xc3)).unwrap();
    assert_refused(writer.finish().unwrap(), "without a higher code version");
}
