//! Valid traces, changed behind their checksums and compression, never make a command panic or
//! disagree with another. The modules are those of the fuzz target.

#[path = "../../fuzz/src/exercise.rs"]
mod exercise;
#[path = "../../fuzz/src/flat.rs"]
mod flat;
#[path = "../../fuzz/src/seeds.rs"]
mod seeds;

use exercise::{Verdict, exercise};
use fastrand::Rng;

#[test]
fn unchanged_traces_replay() {
    for seed in 0..40 {
        let file = flat::pack(&seeds::flat_trace(&mut Rng::with_seed(seed)));
        assert_eq!(exercise(file, true), Verdict::Replayed, "seed {seed}");
        let slice = flat::pack(&seeds::flat_slice(&mut Rng::with_seed(seed)));
        assert_eq!(exercise(slice, true), Verdict::Replayed, "seed {seed}");
    }
}

fn change(rng: &mut Rng, items: &mut Vec<flat::Item>) {
    let (index, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
    let bytes = &mut items[index].1;
    let at = rng.usize(..=bytes.len());
    let one = at..bytes.len().min(at + 1);
    match rng.u8(..12) {
        0 => items.swap(index, other),
        1 => items.insert(other, items[index].clone()),
        2 => drop(items.remove(index)),
        3 => bytes.truncate(at),
        4..7 => {
            let extreme = u64::MAX >> [0, 1, 17, 32, 48][rng.usize(..5)];
            bytes.splice(one, postcard::to_stdvec(&extreme).unwrap());
        }
        7..9 => drop(bytes.splice(one, [rng.u8(..4)])),
        _ => drop(bytes.splice(one, [rng.u8(..)])),
    }
}

#[test]
fn changed_traces_are_refused_or_replayed() {
    let mut verdicts = Vec::new();
    for seed in 0..3000 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let valid = if seed % 3 == 0 { seeds::flat_slice } else { seeds::flat_trace }(&mut rng);
        let mut items = flat::split(&valid).map(|(kind, bytes)| (kind, bytes.to_vec())).collect();
        (0..rng.u8(1..3)).for_each(|_| change(&mut rng, &mut items));
        verdicts.push(exercise(flat::pack(&flat::join(&items)), seed % 4 == 0));
    }
    for verdict in [Verdict::Unreadable, Verdict::Refused, Verdict::Replayed] {
        let count = verdicts.iter().filter(|&&found| found == verdict).count();
        assert!(count > 300, "only {count} are {verdict:?}");
    }
}
