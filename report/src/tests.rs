//! Writes small result tables, and compares their summaries with the text that they must give.

use rewake_formats::tables::*;

use crate::{Filter, Run, SourceOptions, Sources, SummaryOptions, json, sections, summary};

const WIDE: SummaryOptions = SummaryOptions { top: None, width: 100, color: false };

/// The rows in each group of the table `redundancy`.
const GROUP_ROWS: usize = 3;

/// Sites 0 and 1 share a line, 2 is inlined, 3 is stripped, and 4 is in the loader.
fn site(id: i64) -> SiteColumns {
    let (module, inner, outer) = match id {
        0 | 1 => ("demo", Some(("scale", "/src/demo.c", 12)), None),
        2 => ("demo", Some(("put", "/src/grid.h", 4)), Some(("main", "/src/demo.c", 30))),
        3 => ("libz.so.1", None, None),
        _ => ("ld-linux-x86-64.so.2", None, None),
    };
    let outer = outer.or(inner);
    SiteColumns {
        site_id: Some(id),
        module: Some(module.into()),
        function: inner.map(|frame| frame.0.into()),
        file: inner.map(|frame| frame.1.into()),
        line: inner.map(|frame| frame.2),
        outer_function: outer.map(|frame| frame.0.into()),
        outer_file: outer.map(|frame| frame.1.into()),
        outer_line: outer.map(|frame| frame.2),
    }
}

#[derive(Default)]
struct Tables {
    info: RunInfo,
    threads: i64,
    triviality: Vec<TrivialityRow>,
    redundancy: Vec<RedundancyRow>,
    reuse: Vec<ReuseRow>,
    reuse_sites: Vec<ReuseSiteRow>,
    estimates: Vec<EstimateRow>,
}

impl Tables {
    fn of(analyses: &[&str]) -> Self {
        let analyses = analyses.iter().map(|&name| name.into()).collect();
        let info = RunInfo { command: vec!["./demo".into()], analyses, ..RunInfo::default() };
        Self { info, threads: 1, ..Self::default() }
    }

    fn trivial(mut self, id: i64, trivial: i64, branch_benefit: i64) -> Self {
        self.triviality.push(TrivialityRow {
            site: site(id),
            kind: "absorbing".into(),
            operation: "multiply".into(),
            condition: "factor xmm1 == 0".into(),
            executions: 50_000,
            trivial,
            expected_benefit: 50 * trivial,
            branch_benefit,
            parts: BenefitParts { sliced_benefit: 40 * trivial, ..BenefitParts::default() },
            guard_cost: 2,
            dead_work: (id == 1).then(|| "1 division, 2 loads".into()),
            dead_lines: (id == 1).then(|| "11, 12".into()),
            ..TrivialityRow::default()
        });
        self
    }

    fn redundant(mut self, kind: &str, class: &str, id: i64, other: i64, count: i64) -> Self {
        self.redundancy.push(RedundancyRow {
            kind: kind.into(),
            class: class.into(),
            exact: true,
            site: site(id),
            other_site_id: Some(other),
            count,
            bytes: count.saturating_mul(8),
            ..RedundancyRow::default()
        });
        self
    }

    fn reuse(
        mut self,
        profile: &str,
        outcome: &str,
        distance_min: Option<i64>,
        count: i64,
    ) -> Self {
        let profile = profile.to_owned();
        let outcome = outcome.to_owned();
        let bin = ReuseRow { profile, outcome, distance_min, count, ..ReuseRow::default() };
        self.reuse.push(bin.clone());
        let ReuseRow { profile, outcome, .. } = bin;
        let [profile, outcome] = [profile, outcome].map(Into::into);
        let row = ReuseSiteRow { profile, outcome, distance_min, count, ..ReuseSiteRow::default() };
        self.reuse_sites.push(ReuseSiteRow { site: site(0), ..row });
        self
    }

    fn summary(&self, options: SummaryOptions) -> String {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = ResultWriter::create(folder.path(), "test", false).unwrap();
        let metrics = [
            (metric::INSTRUCTIONS, 1_000_000),
            (metric::LOADS, 100_000),
            (metric::STORES, 100_000),
            (metric::BYTES_LOADED, 800_000),
            (metric::BYTES_STORED, 800_000),
            (metric::TOTAL_COST, 10_000_000),
            (metric::REFERENCES, 200_000),
            (metric::LINE_SIZE, 64),
            (metric::THREADS, self.threads),
        ];
        writer.write(metrics.map(|(name, value)| MetricRow { name: name.into(), value })).unwrap();
        let sites = (0..5).map(|id| SiteRow {
            site: site(id),
            address: 0x1000 + id,
            disassembly: format!("instruction {id}"),
            executions: 50_000,
            loader: id == 4,
        });
        writer.write(sites).unwrap();
        writer.write::<RedundancyRow>([]).unwrap();
        for rows in self.redundancy.chunks(GROUP_ROWS) {
            let group = writer.encoder()(&mut rows.iter().cloned()).unwrap();
            writer.write_encoded(group).unwrap();
        }
        if !self.triviality.is_empty() {
            writer.write(self.triviality.clone()).unwrap();
        }
        if !self.reuse.is_empty() {
            writer.write(self.reuse.clone()).unwrap();
            writer.write(self.reuse_sites.clone()).unwrap();
        }
        if !self.estimates.is_empty() {
            writer.write(self.estimates.clone()).unwrap();
        }
        writer.finish(self.info.clone()).unwrap();
        let results = Results::open(folder.path()).unwrap();
        let run = Run::read(&results, Filter::default()).unwrap();
        let sources = Sources::new(&run, SourceOptions::default()).unwrap();
        let [brief, full] = [options.top.unwrap_or(0), usize::MAX].map(|listed| {
            let sections = sections(&run, listed).unwrap();
            (summary(&run, &sections, &sources, options), json(&run, &sections, options.top))
        });
        assert_eq!(brief, full, "what is not listed changes nothing");
        brief.0
    }
}

#[track_caller]
fn check(summary: &str, snapshot: &str) {
    assert!(summary == snapshot, "the summary is now:\n{summary}");
}

fn wasteful() -> Tables {
    Tables::of(&["triviality", "dead_store", "silent_store", "redundant_load"])
        .trivial(0, 40_000, 1_900_000)
        .trivial(1, 45_000, 2_100_000)
        .trivial(3, 5_000, -1)
        .trivial(4, 50_000, 1)
        .redundant("dead_store", "data", 2, 0, 30_000)
        .redundant("dead_store", "data", 2, 3, 10_000)
        .redundant("silent_store", "first_touch", 2, 2, 50_000)
        .redundant("redundant_load", "data", 3, 3, 20_000)
        .redundant("redundant_load", "data", 2, 2, 100)
        .redundant("redundant_load", "linkage", 0, 0, 30_000)
        .redundant("redundant_load", "data", 4, 4, 30_000)
}

#[test]
fn findings_are_merged_ranked_and_folded() {
    check(&wasteful().summary(WIDE), include_str!("snapshots/wasteful.txt"));
}

#[test]
fn a_summary_does_not_depend_on_the_order_of_the_rows() {
    let mut random = fastrand::Rng::with_seed(1);
    for top in [None, Some(1), Some(2)].repeat(10) {
        let kinds = ["dead_store", "silent_store", "redundant_load"];
        let mut tables = Tables::of(&kinds);
        for _ in 0..random.usize(..30) {
            let class = if random.u8(..4) == 0 { "linkage" } else { "data" };
            let most = 10 << random.u8(..12);
            let kind = kinds[random.usize(..kinds.len())];
            tables = tables.redundant(kind, class, random.i64(0..5), 3, random.i64(1..most));
        }
        let options = SummaryOptions { top, ..WIDE };
        let first = tables.summary(options);
        random.shuffle(&mut tables.redundancy);
        assert_eq!(tables.summary(options), first);
    }
}

#[test]
fn a_test_that_does_not_pay_says_so_and_ranks_last() {
    let mut tables =
        Tables::of(&["triviality"]).trivial(0, 40_000, 60_000).trivial(2, 5_000, 9_000);
    let order = |tables: &Tables| {
        let text = tables.summary(WIDE);
        let place = |words| text.find(words);
        (place("demo.c:12") < place("grid.h:4"), place("costs more than it saves").is_some())
    };
    assert_eq!(order(&tables), (true, false));
    // Now it is tested 30,000 times in other contexts too, where it never holds.
    tables.triviality[0].executions = 20_000;
    assert_eq!(order(&tables), (false, true));
}

#[test]
fn loads_of_an_iteration_are_those_of_one_loop() {
    // Sites 0 and 1 are two loops on one line, with 50,000 iterations each.
    let mut tables = Tables::of(&["redundant_load"]);
    for (scope, count) in [(0, 350_000), (1, 200_000)] {
        tables = tables.redundant("redundant_load", "data", 2, 2, count);
        tables.redundancy.last_mut().unwrap().scope_site_id = Some(scope);
    }
    let text = tables.summary(WIDE);
    assert!(text.contains("each iteration repeats about 7 loads"), "{text}");
}

#[test]
fn a_heap_object_is_called_memory() {
    for (object, words) in [
        ("malloc in f (a.c:1)", "on memory from malloc in f"),
        ("new by libstdc++.so.6 in f (a.cc:1)", "on memory from new by"),
        ("alloc (in demo)", "on alloc (in demo)"),
        ("stack of thread 0", "on stack of thread 0"),
    ] {
        let mut tables = Tables::of(&["dead_store"]).redundant("dead_store", "data", 0, 1, 30_000);
        tables.redundancy[0].object = Some(object.into());
        let text = tables.summary(WIDE);
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_clean_program_has_nothing_worth_acting_on() {
    let tables = Tables::of(&["dead_store", "redundant_load"])
        .redundant("dead_store", "data", 0, 1, 20)
        .redundant("redundant_load", "data", 4, 4, 90_000);
    check(&tables.summary(WIDE), include_str!("snapshots/clean.txt"));
}

#[test]
fn threads_get_both_profiles() {
    let tables = Tables { threads: 2, ..Tables::of(&["reuse"]) }
        .reuse("crd", "cold", None, 20_000)
        .reuse("crd", "reuse", Some(511), 80_000)
        .reuse("crd", "reuse", Some(16_384), 100_000)
        .reuse("prd", "cold", None, 20_000)
        .reuse("prd", "coherence", None, 10_000)
        .reuse("prd", "reuse", Some(512), 130_000)
        .reuse("prd", "reuse", Some(16_384), 40_000);
    check(&tables.summary(WIDE), include_str!("snapshots/threads.txt"));
}

#[test]
fn partial_results_and_skipped_analyses_are_said() {
    let mut tables = Tables::of(&[]);
    tables.info.partial = true;
    tables.info.skipped.insert("triviality".into(), "the trace has no values".into());
    let text = tables.summary(WIDE);
    assert!(text.contains("Partial results"), "{text}");
    assert!(text.contains("Skipped triviality: the trace has no values"), "{text}");
    assert!(!text.contains("nothing worth"), "{text}");
}

#[test]
fn estimates_show_their_intervals_and_clear_nothing_that_those_leave_open() {
    let row =
        |figure: &str, id: Option<i64>, [estimate, low, high, unknown]: [i64; 4]| EstimateRow {
            figure: figure.into(),
            part: Some(estimate::DATA.into()),
            site: id.map(site).unwrap_or_default(),
            estimate,
            low,
            high,
            unknown,
        };
    // Half of the silent stores are the loader's, which the section leaves out.
    let estimates = vec![
        row("silent_store", None, [320_000, 288_000, 360_000, 8_000]),
        row("silent_store", Some(0), [160_000, 120_000, 200_000, 0]),
        row("dead_store", None, [0, 0, 400_000, 400_000]),
        row("redundant_load", None, [0, 0, 80, 80]),
    ];
    let tables = Tables::of(&["dead_store", "silent_store", "redundant_load"])
        .redundant("silent_store", "data", 0, 1, 20_000)
        .redundant("silent_store", "data", 4, 4, 20_000);
    let text = Tables { estimates, ..tables }.summary(SummaryOptions { width: 200, ..WIDE });
    for expected in [
        "Silent stores: worth a look, 20% of the bytes stored (18% to 23%)",
        "Its share is 15% to 25%.",
        "Dead stores: inconclusive, 0% of the bytes stored (0% to 50%); the samples cannot rule out",
        "Redundant loads: negligible, 0% of the bytes loaded (0% to <0.1%)",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn top_lists_that_many_of_each_analysis_however_small() {
    let listed = |top| wasteful().summary(SummaryOptions { top, ..WIDE }).matches("Try:").count();
    assert_eq!([None, Some(0), Some(1), Some(9)].map(listed), [4, 0, 3, 5]);
}

#[test]
fn lines_fit_and_only_our_own_escapes_pass() {
    let mut tables = wasteful().reuse("crd", "cold", None, 1);
    tables.info.command.push(format!("\x1b[2J{}", "long".repeat(500)));
    tables.triviality[1].condition = "\x1b]0;title\x07".into();
    for width in [30, 41, 80] {
        let text = tables.summary(SummaryOptions { width, ..WIDE });
        assert!(text.lines().all(|line| line.len() <= width && !line.contains(char::is_control)));
    }
    let colored = tables.summary(SummaryOptions { color: true, ..WIDE });
    assert!(colored.contains("\x1b[1m") && !colored.contains("\x1b[2J"));
}

#[test]
fn impossible_counts_do_not_panic() {
    let tables = Tables::of(&["dead_store"])
        .redundant("dead_store", "data", 0, 99, i64::MAX)
        .redundant("dead_store", "data", 1, 99, i64::MAX)
        .redundant("dead_store", "data", 99, 0, i64::MIN);
    assert!(tables.summary(WIDE).contains("demo.c:12"));
}
