//! Whether two runs may be held to a threshold. Less waste can also mean that less was seen.

use super::Diff;
use crate::coverage;

impl Diff<'_> {
    /// Why the runs cannot show that waste grew by no more than `threshold`, with the fix.
    pub fn obstacle(&self, threshold: f64) -> Option<String> {
        let [old, new] = self.runs.map(|run| &run.results.info().coverage);
        for (side, coverage) in [("old", old), ("new", new)] {
            if let Some(cause) = coverage::partial(coverage) {
                return Some(format!("the {side} results are partial: {cause}; record it again"));
            }
        }
        let endings = [old, new].map(coverage::ending);
        if endings[0] != endings[1] {
            let [old, new] = endings.map(|how| how.unwrap_or_else(|| "ended well".into()));
            return Some(format!("the old program {old}, and the new one {new}; mend that first"));
        }
        if old.has_windows() != new.has_windows() || old.filtered != new.filtered {
            return Some("they cover different parts of their runs; record both alike".into());
        }
        self.skipped_kind().or_else(|| self.less_examined(threshold))
    }

    fn skipped_kind(&self) -> Option<String> {
        let [old, new] = self.runs;
        let is_compared = |name: &str| {
            let wanted = &old.filter.analyses;
            old.ran(name) && (wanted.is_empty() || wanted.iter().any(|other| other == name))
        };
        let mut skipped = new.results.info().skipped.iter();
        let (name, cause) = skipped.find(|(name, _)| is_compared(name))?;
        Some(format!("the new results lack {name}, since {cause}; leave it out with --only"))
    }

    pub(super) fn less_examined(&self, threshold: f64) -> Option<String> {
        let kind =
            self.kinds.iter().find(|kind| kind.unexamined[1] - kind.unexamined[0] > threshold)?;
        Some(format!(
            "{:.1}% of the new run could not be examined for {}, against {:.1}% of the old; leave that \
             kind out with --only",
            100.0 * kind.unexamined[1],
            kind.section.title.to_lowercase(),
            100.0 * kind.unexamined[0],
        ))
    }
}
