//! Takes open votes back to the last writes of their places in one epoch, and tags only around those.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    plan::Plans,
    snapshots::{Moment, Snapshot},
    tagger::Mode,
    votes::{Ballots, Pending, Votes},
    watched::Watched,
};
use crate::events::SourceError;

/// The ballots of an epoch, by where their places were last written.
struct Located {
    /// The start of the epoch, and then the end of each piece.
    bounds: Vec<Moment>,
    /// By the index of that piece's end.
    written: BTreeMap<usize, Ballots>,
    untouched: Votes,
}

/// What becomes of the ballots at some moments after a snapshot. Those that stay open come with the
/// earlier moment that they have reached. `piece` is as in [`Scale`](super::Scale).
pub fn leap<'a>(
    start: &Snapshot<'a>,
    pending: &Pending,
    plans: &Arc<Plans<'a>>,
    piece: u64,
) -> Result<Vec<(Moment, Votes)>, SourceError> {
    let Located { bounds, written, untouched } = locate(start, pending, plans, piece)?;
    let mut found = vec![(bounds[0], untouched)];
    let mut tagging = start.resume(Mode::Tag(plans.clone()));
    let mut since = tagging.now;
    for (end, ballots) in written {
        let lead_in = bounds[end.saturating_sub(2)];
        if tagging.now < lead_in {
            tagging.tagger.restart(Mode::Skim);
            tagging.run_to(lead_in)?;
            tagging.tagger.restart(Mode::Tag(plans.clone()));
            since = lead_in;
        }
        tagging.run_to(bounds[end])?;
        let mut votes = Votes::default();
        tagging.tagger.follow(&ballots, &mut votes);
        found.push((since, votes));
    }
    Ok(found)
}

fn locate<'a>(
    start: &Snapshot<'a>,
    pending: &Pending,
    plans: &Arc<Plans<'a>>,
    piece: u64,
) -> Result<Located, SourceError> {
    let mut watched = Watched::new(pending.values().flatten().map(|(ballot, _)| ballot.place));
    let mode = if watched.has_registers() { Mode::Glance(plans.clone()) } else { Mode::Skim };
    let mut replay = start.resume(mode);
    let mut bounds = vec![replay.now];
    let mut written = BTreeMap::<usize, Ballots>::new();
    let mut untouched = Votes::default();
    for (&moment, ballots) in pending {
        while replay.now < moment {
            let end = moment.min(replay.now.after(piece));
            while let Some(steps) = replay.next(end)? {
                watched.note(&steps, replay.tagger.changes(), bounds.len());
            }
            bounds.push(replay.now);
            if replay.now < end {
                return Err("the run ends before a moment that it had".into());
            }
        }
        for (&ballot, &weight) in ballots {
            match watched.last_write(ballot.place) {
                Some(end) => *written.entry(end).or_default().entry(ballot).or_default() += weight,
                None => untouched.keep_open(ballot, weight),
            }
        }
    }
    Ok(Located { bounds, written, untouched })
}
