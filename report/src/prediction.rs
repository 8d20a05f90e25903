//! The summary of what `rewake predict` wrote. It has no sites, and so no findings.

use std::fmt::Write;

use rewake_formats::tables::{ReuseAccuracyRow, ReuseCapacityRow, ReuseCurveRow, TableError};

use crate::{
    coverage,
    run::{Run, total},
    sections::reuse::{CACHE_SIZES, rate},
    text::{escape, plural, size},
};

/// Tables of misses and capacities by core count; none unless the run is a prediction.
pub fn prediction(run: &Run) -> Result<Option<String>, TableError> {
    if !run.ran("predict") {
        return Ok(None);
    }
    let info = run.results.info();
    let results = run.results;
    let curves = results.read::<ReuseCurveRow>()?.unwrap_or_default();
    let capacities = results.read::<ReuseCapacityRow>()?.unwrap_or_default();
    let at_size = info.options.get("to-size").map(|size| format!(" at size {size}"));
    let mut text =
        escape(&format!("Predicted for {}{}", info.command.join(" "), at_size.unwrap_or_default()));
    text.push('\n');
    text.extend(coverage::sentences(&info.coverage).iter().map(|line| escape(line) + "\n"));
    let mut table = |title: &str,
                     heading: &[String],
                     cells: &dyn Fn(&ReuseCapacityRow) -> Vec<String>| {
        let row = |label: &str, cells: &[String]| {
            cells.iter().fold(format!("{label:>8}"), |line, cell| format!("{line}{cell:>10}"))
                + "\n"
        };
        text += &format!("\n{title}\n{}", row("cores", heading));
        text.extend(capacities.iter().map(|cores| row(&cores.cores.to_string(), &cells(cores))));
    };
    for (profile, caches) in
        [("crd", "one shared cache (CRD)"), ("prd", "a private cache for each core (PRD)")]
    {
        let misses = |of: &ReuseCapacityRow| {
            let curve =
                curves.iter().filter(|point| point.profile == profile && point.cores == of.cores);
            // A curve ends where it turns flat.
            let at = |cache| curve.clone().rfind(|point| total([point.capacity]) <= cache);
            CACHE_SIZES
                .map(|cache| at(cache).and_then(|point| point.mpki).map_or("-".into(), rate))
                .into()
        };
        table(
            &format!("Misses per thousand instructions in {caches}"),
            &CACHE_SIZES.map(size),
            &misses,
        );
    }
    let sizes = |of: &ReuseCapacityRow| {
        let shown = |bytes: Option<i64>| bytes.map_or("-".into(), |bytes| size(total([bytes])));
        [Some(of.cmax), of.ccore, of.cshare].map(shown).into()
    };
    table("Capacities of a shared cache", &["Cmax", "Ccore", "Cshare"].map(Into::into), &sizes);
    text += "Cmax holds every reuse. From Ccore on, the added cores add no misses.\n\
             From Cshare on, it beats private caches of the same total.\n";

    let estimates = crate::sections::estimate::sentences(run)?;
    if !estimates.is_empty() {
        text += &format!("\n{}\n", estimates.join("\n"));
    }

    let checks = results.read::<ReuseAccuracyRow>()?.unwrap_or_default();
    text += if checks.is_empty() {
        "\nTo check the prediction, name one more measured profile.\n"
    } else {
        "\n"
    };
    for check in checks {
        let _ = writeln!(
            text,
            "{} against {}{}: profile accuracy {:.1}%, performance accuracy {:.1}%",
            escape(&check.profile.to_uppercase()),
            plural(total([check.cores]), "measured core"),
            check.size.map(|size| format!(" at size {size}")).unwrap_or_default(),
            100.0 * check.profile_accuracy,
            100.0 * check.performance_accuracy,
        );
    }
    Ok(Some(text))
}
