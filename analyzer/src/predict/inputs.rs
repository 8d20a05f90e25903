//! Reads the measured profiles, and checks that they belong together.

use std::{collections::BTreeMap, path::Path};

use rewake_formats::tables::{
    MetricRow, Results, ReuseRow, RunInfo, SiteRow, TableError, Text, metric,
};

use super::{PredictError, profile::Profile, refuse};
use crate::{Interleave, events::Region};

/// Runs are of different programs if more than this share of either is unknown to the other.
const FOREIGN: f64 = 0.5;
/// A share of unmatched regions that is worth a warning.
const NOTABLE: f64 = 0.01;
/// The same for the ratio of the references at two core counts.
const OTHER_WORK: f64 = 1.25;

/// An instruction, in terms that outlast a new build: its function, its file's name, and its text.
type Code = (Option<Text>, Option<Text>, String);

/// One result directory.
pub struct Measured<'p> {
    pub path: &'p Path,
    pub info: RunInfo,
    pub cores: u64,
    pub size: Option<u64>,
    pub line_size: u64,
    pub profile: Profile,
    /// Executions of the program's own instructions.
    code: BTreeMap<Code, f64>,
}

impl<'p> Measured<'p> {
    pub fn read(path: &'p Path, size: Option<u64>) -> Result<Self, PredictError> {
        let results = Results::open(path)?;
        let info = results.info().clone();
        if results.runs().len() > 1 {
            return refuse(format!(
                "{path:?} stacks several traces; analyze each into a directory of its own"
            ));
        }
        if info.analyses.iter().any(|name| name == super::NAME) {
            return refuse(format!("{path:?} is itself a prediction; name the measured profiles"));
        }
        let mut rows = results.read::<ReuseRow>()?.unwrap_or_default();
        rows.retain(|row| row.region != Region::WAITING);
        let Some(first) = rows.first() else {
            return refuse(format!(
                "{path:?} has no reuse profile; make one with `rewake analyze --only reuse --interleave uniform`"
            ));
        };
        let metrics = results.read::<MetricRow>()?.unwrap_or_default();
        let metric =
            |name| metrics.iter().find(|row| row.name == name).map_or(0, |row| row.value.max(0));
        let profile = Profile::new(&rows, metric(metric::PROFILED_INSTRUCTIONS) as f64);
        let is_sound = first.cores > 0 && rows.iter().all(|row| row.cores == first.cores);
        let Some(profile) = profile.filter(|_| is_sound) else {
            let what = "its profile has impossible rows".into();
            return Err(TableError::Damaged(path.join("reuse.parquet"), what).into());
        };
        // A build for another size has other constants.
        let code = own_code(&results, size.is_none())?;
        let cores = first.cores as u64;
        let line_size = metric(metric::LINE_SIZE) as u64;
        Ok(Self { path, info, cores, size, line_size, profile, code })
    }

    fn order(&self) -> &str {
        self.info.options.get("interleave").map_or("", String::as_str)
    }

    /// The share of its executions whose instructions never ran in another run.
    fn share_outside(&self, other: &Self) -> f64 {
        let own = self.code.iter().filter(|(code, _)| !other.code.contains_key(*code));
        own.map(|(_, count)| count).sum::<f64>() / self.code.values().sum::<f64>().max(1.0)
    }

    /// What a user should know of it alone.
    pub fn warnings(&self) -> Vec<String> {
        let path = self.path;
        let mut warnings = Vec::new();
        if self.cores > 1 {
            warnings.extend(self.info.warnings.iter().cloned());
        }
        if self.cores > 1 && self.order() != Interleave::Uniform.name() {
            warnings.push(format!(
                "{path:?} is in recorded order, which depends on the recording machine; analyze it with --interleave uniform"
            ));
        }
        if self.info.partial {
            warnings.push(format!("{path:?} holds partial results, so the prediction is partial"));
        } else if self.info.coverage.has_windows() || self.info.coverage.filtered.is_some() {
            warnings.push(format!("{path:?} covers only a part of its run"));
        }
        warnings
    }

    /// Refuses a run that is not of the same program, analyzed in the same way.
    pub fn compare(&self, other: &Self) -> Result<Vec<String>, PredictError> {
        let both = format!("{:?} and {:?}", self.path, other.path);
        if self.share_outside(other).max(other.share_outside(self)) > FOREIGN {
            return refuse(format!(
                "{both} are profiles of different programs; record one program each time"
            ));
        }
        if self.line_size != other.line_size {
            return refuse(format!(
                "{both} have different line sizes; analyze both with one --line-size"
            ));
        }
        if self.order() != other.order() {
            return refuse(format!(
                "{both} are in different orders; analyze both with --interleave uniform"
            ));
        }
        if (self.cores, self.size) == (other.cores, other.size) {
            let fix = match self.size {
                Some(_) => "give each its own in --sizes",
                None => "record with another OMP_NUM_THREADS, or pass --sizes and --to-size",
            };
            let what = if self.size.is_some() { " and the same size" } else { "" };
            return refuse(format!(
                "{both} have the same number of cores ({}){what}; {fix}",
                self.cores
            ));
        }
        let [own, others] = [&self.profile, &other.profile];
        let unmatched = own.share_outside(others).max(others.share_outside(own));
        let percent = (100.0 * unmatched).round();
        if unmatched > FOREIGN {
            return refuse(format!(
                "the regions of {both} do not match: {percent}% of the references are in regions that only one has; record one build of the program each time"
            ));
        }
        let mut warnings = Vec::new();
        if unmatched > NOTABLE {
            warnings.push(format!(
                "the regions of {both} do not all match: {percent}% of the references are in regions that only one has, and those cannot be scaled"
            ));
        }
        let ratio = own.references() / others.references();
        if self.size == other.size && ratio.max(ratio.recip()) > OTHER_WORK {
            warnings.push(format!(
                "{both} differ {:.1} times in their references, so the prediction lets the work change with the cores; if their inputs differ, record them with the same",
                ratio.max(ratio.recip())
            ));
        }
        Ok(warnings)
    }
}

/// Counts the instructions outside the loader and the libraries that any program has.
fn own_code(results: &Results, with_operands: bool) -> Result<BTreeMap<Code, f64>, TableError> {
    let mut code = BTreeMap::new();
    results.visit(|row: SiteRow| {
        let module = row.site.module.unwrap_or_default();
        let is_common =
            ["libc.", "libgomp", "libomp", "libiomp"].iter().any(|name| module.starts_with(name));
        if !row.loader && !is_common {
            let mut text = row.disassembly;
            // Addresses move with any change to a build.
            if !with_operands
                || text.starts_with(['j', 'c']) && !text.contains('%')
                || text.contains("%rip")
            {
                text.truncate(text.find(char::is_whitespace).unwrap_or(text.len()));
            }
            let file = row.site.outer_file.and_then(|path| path.rsplit('/').next().map(Into::into));
            *code.entry((row.site.outer_function, file, text)).or_default() +=
                row.executions as f64;
        }
    })?;
    Ok(code)
}
