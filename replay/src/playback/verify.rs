//! Replays a whole trace for the sake of its checks.

use std::{
    num::NonZeroUsize,
    sync::atomic::{AtomicU64, Ordering},
};

use rayon::prelude::*;
use rewake_formats::trace::{Segment, Trace};

use super::{ReplayError, blocks::ReplayPlan, player::Player};

/// Instructions between two reports of progress.
const STRIDE: u64 = 1 << 22;

/// Checks every frame's checksum, and replays every segment on up to `jobs` threads.
///
/// `progress` gets the number of instructions replayed so far. The error is the first in the
/// trace's order, however many jobs there are.
pub fn verify(
    trace: &Trace,
    jobs: NonZeroUsize,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(), ReplayError> {
    trace.check_frames()?;
    let done = AtomicU64::new(0);
    let replay = |segment: &Segment| {
        if trace.derivation().addresses_only {
            crate::playback::addresses::check(trace, segment)?;
            let count = segment.instructions();
            progress(done.fetch_add(count, Ordering::Relaxed) + count);
            return Ok(());
        }
        let mut player = Player::new(trace, segment, ReplayPlan::fastest())?;
        loop {
            let start = player.position;
            let more = player.play(start + STRIDE, &mut ())?;
            let count = player.position - start;
            progress(done.fetch_add(count, Ordering::Relaxed) + count);
            if !more {
                return Ok::<_, ReplayError>(());
            }
        }
    };
    let segments: Vec<_> = trace.segments().collect();
    let threads = jobs.get().min(segments.len()).max(1);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let each = segments.par_iter().with_max_len(1);
    match pool.install(|| each.find_map_first(|segment| replay(segment).err())) {
        Some(error) => Err(error),
        None if trace.complete() => Ok(()),
        None => {
            Err(ReplayError::Cut { size: trace.whole_size(), instructions: trace.instructions() })
        }
    }
}
