//! Predicts reuse profiles for other core counts and problem sizes, from result tables alone.

mod accuracy;
mod inputs;
mod profile;
mod scaling;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use accuracy::profile_accuracy;
use inputs::Measured;
use profile::Profile;
use rewake_formats::tables::{
    MetricRow, ResultWriter, ReuseAccuracyRow, RunInfo, TableError, metric,
};
use scaling::{Axis, Scale};

use crate::analyses::reuse::{Curves, PROFILES};

/// What a prediction has in place of the names of analyses.
const NAME: &str = "predict";
const MAX_CORES: u64 = 1 << 20;

/// What to predict.
#[derive(Clone, Debug, Default)]
pub struct Prediction {
    /// Core counts; none for those that were measured.
    pub cores: Vec<u64>,
    /// The problem size of each input, and the size to predict.
    pub sizes: Option<(Vec<u64>, u64)>,
    /// Whether to replace earlier results.
    pub force: bool,
}

/// Why there is no prediction.
#[derive(Debug, thiserror::Error)]
pub enum PredictError {
    /// The request makes no sense, whatever the profiles hold.
    #[error("{0}")]
    Request(String),
    /// The profiles cannot give it.
    #[error("{0}")]
    Profiles(String),
    /// Tables could not be read or written.
    #[error(transparent)]
    Tables(#[from] TableError),
}

fn refuse<T>(reason: String) -> Result<T, PredictError> {
    Err(PredictError::Profiles(reason))
}

impl Prediction {
    fn check(&self, inputs: usize) -> Result<(), String> {
        if inputs < 2 {
            return Err(
                "name at least two result directories, such as those of 2 and 4 threads".into()
            );
        }
        if self.cores.iter().any(|cores| !(1..=MAX_CORES).contains(cores)) {
            return Err(format!("each core count must be from 1 to {MAX_CORES}"));
        }
        match &self.sizes {
            None if self.cores.is_empty() => Err("pass --cores, or --sizes and --to-size".into()),
            Some((sizes, _)) if sizes.len() != inputs => Err(format!(
                "--sizes has {} for {inputs} directories; give one size for each",
                sizes.len()
            )),
            Some((sizes, target)) if sizes.iter().chain([target]).any(|&size| size as i64 <= 0) => {
                Err("each size must be at least 1 and below 2^63".into())
            }
            _ => Ok(()),
        }
    }
}

/// The profiles that predictions are made from: at one or two core counts, each with one size or two.
struct Model<'m>(Vec<Vec<&'m Measured<'m>>>);

impl<'m> Model<'m> {
    /// Takes the fewest cores and the least sizes.
    fn new(measured: &'m [Measured]) -> Result<Self, PredictError> {
        let sizes = if measured[0].size.is_some() { 2 } else { 1 };
        let mut by_cores = BTreeMap::<_, Vec<_>>::new();
        measured.iter().for_each(|run| by_cores.entry(run.cores).or_default().push(run));
        let complete = by_cores.into_values().filter(|runs| runs.len() >= sizes).map(|mut runs| {
            runs.sort_by_key(|run| run.size);
            runs.truncate(sizes);
            runs
        });
        let model = Self(complete.take(2).collect());
        if model.0.is_empty() {
            return refuse(
                "no two profiles have the same cores; record two sizes with one OMP_NUM_THREADS"
                    .into(),
            );
        }
        Ok(model)
    }

    fn uses(&self, run: &Measured) -> bool {
        self.0.iter().flatten().any(|used| std::ptr::eq(*used, run))
    }

    /// None for other cores than the only ones that it has.
    fn predict(&self, cores: u64, size: Option<u64>) -> Option<Profile> {
        let scale = |axis, measured: [u64; 2], target: u64| Scale {
            axis,
            measured: measured.map(|point| point as f64),
            target: target as f64,
        };
        let sized = |runs: &[&Measured]| match runs {
            [small, large] => {
                let scale = scale(Axis::Size, [small.size?, large.size?], size?);
                Some(scale.apply([&small.profile, &large.profile]))
            }
            _ => Some(runs[0].profile.clone()),
        };
        match &self.0[..] {
            [few, more] => {
                let scale = scale(Axis::Cores, [few[0].cores, more[0].cores], cores);
                Some(scale.apply([&sized(few)?, &sized(more)?]))
            }
            only => sized(&only[0]).filter(|_| cores == only[0][0].cores),
        }
    }
}

/// Predicts from the result directories `inputs`, and writes the tables into the directory `output`.
/// Inputs beyond those that it needs are compared with what it predicts for them.
pub fn predict(
    inputs: &[PathBuf],
    prediction: &Prediction,
    output: &Path,
) -> Result<RunInfo, PredictError> {
    prediction.check(inputs.len()).map_err(PredictError::Request)?;
    let size_of = |index: usize| prediction.sizes.as_ref().map(|(sizes, _)| sizes[index]);
    let read = inputs.iter().enumerate().map(|(index, path)| Measured::read(path, size_of(index)));
    let mut measured = read.collect::<Result<Vec<_>, _>>()?;
    measured.sort_by_key(|run| (run.cores, run.size));
    let place = |path: &Path| path.canonicalize().ok();
    if place(output)
        .is_some_and(|output| inputs.iter().any(|input| place(input).as_ref() == Some(&output)))
    {
        return refuse(format!(
            "{output:?} holds one of the measured profiles; choose another directory"
        ));
    }
    let mut warnings: Vec<_> = measured.iter().flat_map(Measured::warnings).collect();
    for (earlier, later) in measured.iter().zip(&measured[1..]) {
        warnings.extend(earlier.compare(later)?);
    }
    let model = Model::new(&measured)?;
    let first = model.0[0][0];
    let size = prediction.sizes.as_ref().map(|sizes| sizes.1);

    let mut targets = prediction.cores.clone();
    if targets.is_empty() {
        targets.extend(model.0.iter().map(|runs| runs[0].cores));
    }
    targets.sort_unstable();
    targets.dedup();
    if model.0.len() < 2 && targets != [first.cores] {
        return refuse(format!(
            "only {} cores have two sizes; record both sizes with another OMP_NUM_THREADS too, or leave out --cores",
            first.cores
        ));
    }

    let mut info = describe(&model, &targets, size);
    let mut tables = ResultWriter::create(output, &info.trace, prediction.force)?;
    let curves =
        |profile: &Profile, cores| Curves::new(&profile.rows(cores), cores as i64, first.line_size);
    let base = model.predict(first.cores, size).unwrap_or_default();
    let metrics = [
        (metric::INSTRUCTIONS, base.instructions as i64),
        (metric::LINE_SIZE, first.line_size as i64),
    ];
    tables.write(metrics.map(|(name, value)| MetricRow { name: name.into(), value }))?;
    let base = curves(&base, first.cores);
    for &cores in &targets {
        let profile = model.predict(cores, size).unwrap_or_default();
        curves(&profile, cores).write(profile.instructions as u64, Some(&base), &mut tables)?;
        tables.write(profile.rows(cores))?;
    }
    tables.write::<ReuseAccuracyRow>([])?;
    for run in measured.iter().filter(|run| !model.uses(run)) {
        match model.predict(run.cores, run.size) {
            Some(predicted) => tables.write(accuracies(&predicted, run))?,
            None => {
                warnings.push(format!("{:?} is not used: its cores have no second size", run.path))
            }
        }
    }
    for warning in warnings {
        if !info.warnings.contains(&warning) {
            info.warnings.push(warning);
        }
    }
    Ok(tables.finish(info)?)
}

fn accuracies(predicted: &Profile, run: &Measured) -> [ReuseAccuracyRow; 2] {
    let rows = [predicted, &run.profile].map(|profile| profile.rows(run.cores));
    let cores = run.cores as i64;
    let [predicted, measured] =
        rows.each_ref().map(|rows| Curves::new(rows, cores, run.line_size).curves);
    [0, 1].map(|index| ReuseAccuracyRow {
        profile: PROFILES[index].into(),
        cores,
        size: run.size.map(|size| size as i64),
        profile_accuracy: profile_accuracy([&rows[0], &rows[1]], PROFILES[index]),
        performance_accuracy: accuracy::performance_accuracy(&predicted[index], &measured[index]),
    })
}

/// A prediction is named after the last run that it is made from.
fn describe(model: &Model, cores: &[u64], size: Option<u64>) -> RunInfo {
    let runs: Vec<_> = model.0.iter().flatten().collect();
    let last = &runs[runs.len() - 1].info;
    let list = |words: Vec<String>| words.join(",");
    let mut options = last.options.clone();
    options.retain(|name, _| ["interleave", "line-size"].contains(&name.as_str()));
    options.insert("from".into(), list(runs.iter().map(|run| run.info.trace.clone()).collect()));
    options.insert("cores".into(), list(cores.iter().map(u64::to_string).collect()));
    options.extend(size.map(|size| ("to-size".into(), size.to_string())));
    let partial = runs.iter().map(|run| &run.info).find(|info| info.partial);
    RunInfo {
        partial: partial.is_some(),
        coverage: partial.unwrap_or(last).coverage.clone(),
        trace: format!("{}-predicted", last.trace),
        command: last.command.clone(),
        options,
        analyses: vec![NAME.into()],
        ..RunInfo::default()
    }
}
