//! Gathers miss-ratio curves from several results, measured and predicted, to draw them together.

use std::collections::{BTreeMap, BTreeSet};

use rewake_formats::tables::{
    Results, ReuseAccuracyRow, ReuseCapacityRow, ReuseCurveRow, TableError,
};
use serde_json::{Value, json};

use super::{
    plot::{Axes, COLOURS, Line},
    tables::table,
};
use crate::text::plural;

/// Each profile's name in the tables, its plot's caption, and its horizontal axis.
const PROFILES: [(&str, &str, &str); 2] = [
    ("crd", "One shared cache (CRD)", "Size of the cache"),
    ("prd", "A private cache for each core (PRD)", "Size of each cache"),
];

/// The miss-ratio curves that the page draws.
#[derive(Default)]
pub struct Curves {
    series: Vec<Series>,
    accuracies: Vec<ReuseAccuracyRow>,
}

/// The curves of one result directory at one core count.
struct Series {
    origin: String,
    cores: i64,
    is_predicted: bool,
    /// By profile: capacities with their miss ratios.
    points: [Vec<(i64, f64)>; 2],
    capacities: Option<ReuseCapacityRow>,
}

impl Curves {
    /// Adds the curves of some results, and says whether they have any. `origin` names them.
    pub fn add(&mut self, results: &Results, origin: &str) -> Result<bool, TableError> {
        let mut by_cores = BTreeMap::<i64, [Vec<_>; 2]>::new();
        results.visit(|row: ReuseCurveRow| {
            if let Some(profile) = PROFILES.iter().position(|profile| profile.0 == row.profile) {
                by_cores.entry(row.cores).or_default()[profile]
                    .push((row.capacity, row.miss_ratio));
            }
        })?;
        let capacities = results.read::<ReuseCapacityRow>()?.unwrap_or_default();
        self.accuracies.extend(results.read()?.unwrap_or_default());
        let has_any = !by_cores.is_empty();
        self.series.extend(by_cores.into_iter().map(|(cores, points)| Series {
            origin: origin.into(),
            cores,
            is_predicted: results.info().analyses.iter().any(|name| name == "predict"),
            points,
            capacities: capacities.iter().find(|row| row.cores == cores).cloned(),
        }));
        self.series.sort_by_key(|series| (series.cores, series.is_predicted));
        Ok(has_any)
    }

    /// Each series' label and CSS classes. A prediction has the colour of what it predicts.
    fn legend(&self) -> Vec<(String, String)> {
        let alike = |a: &Series, b: &Series| (a.cores, a.is_predicted) == (b.cores, b.is_predicted);
        let mut colours = BTreeSet::new();
        let mut legend = Vec::new();
        for group in self.series.chunk_by(alike) {
            for (copy, series) in group.iter().enumerate() {
                colours.insert((series.cores, copy));
                let colour = colours.range(..(series.cores, copy)).count() % COLOURS;
                let how = if series.is_predicted { "predicted" } else { "measured" };
                let mut label = format!("{}, {how}", plural(series.cores as u64, "core"));
                if group.len() > 1 {
                    label += &format!(" ({})", series.origin);
                }
                legend.push((label, format!("curve colour-{colour} {how}")));
            }
        }
        legend
    }

    /// The plots, as an element for the script to copy.
    pub(super) fn plots(&self) -> String {
        let axes =
            Axes::around(self.series.iter().flat_map(|series| series.points.iter().flatten()));
        let legend = self.legend();
        let mut figures = String::new();
        for (index, (_, caption, x_title)) in PROFILES.into_iter().enumerate() {
            let lines = (self.series.iter().zip(&legend))
                .map(|(series, (_, style))| Line { style, points: &series.points[index] });
            let svg = axes.plot(x_title, &lines.collect::<Vec<_>>());
            figures += &format!("<figure><figcaption>{caption}</figcaption>{svg}</figure>");
        }
        format!("<template id=\"plots\">{figures}</template>")
    }

    /// The legend, and the figures that go with the plots.
    pub(super) fn describe(&self) -> Value {
        let legend = self.legend();
        let capacities: Vec<_> = (self.series.iter().zip(&legend))
            .filter_map(|(series, (label, _))| Some((label, series.capacities.as_ref()?)))
            .collect();
        let capacities = table(
            "Capacities",
            "The cache sizes at which the curves change.",
            &capacities,
            &[
                ("Curve", "text", &|row| json!(row.0)),
                ("Every reuse hits a shared cache (Cmax)", "size", &|row| json!(row.1.cmax)),
                ("Every reuse hits private caches", "size", &|row| json!(row.1.cmax_private)),
                ("More cores add no misses (Ccore)", "size", &|row| json!(row.1.ccore)),
                ("Sharing beats private caches (Cshare)", "size", &|row| json!(row.1.cshare)),
            ],
        );
        let accuracies = table(
            "Accuracy of the prediction",
            "Against measured profiles that it was not made from.",
            &self.accuracies,
            &[
                ("Profile", "text", &|row| json!(row.profile.to_uppercase())),
                ("Cores", "count", &|row| json!(row.cores)),
                ("Problem size", "count", &|row| json!(row.size)),
                ("Histogram", "share", &|row| json!(row.profile_accuracy)),
                ("Miss counts", "share", &|row| json!(row.performance_accuracy)),
            ],
        );
        let series = legend.iter().map(|(label, style)| json!({ "label": label, "style": style }));
        json!({
            "series": series.collect::<Value>(),
            "tables": capacities.into_iter().chain(accuracies).collect::<Value>(),
        })
    }
}
