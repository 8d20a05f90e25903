//! Results do not depend on the cores or the memory at hand.

use crate::support::{REWAKE, Sandbox, assert_same_tables};

fn with_threaded_trace() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.record_checked("t.rwk", &[&sandbox.build("two_sweeps.c", &["-O2", "-g", "-pthread"])]);
    sandbox
}

#[test]
fn tables_are_equal_for_any_number_of_jobs() {
    let sandbox = with_threaded_trace();
    let [one, two, five] =
        ["1", "2", "5"].map(|jobs| sandbox.analyze("t.rwk", jobs, &["-j", jobs]));
    assert_same_tables(&one, &two);
    assert_same_tables(&one, &five);
    let summary = sandbox.rewake(&["report", "1", "--top", "1"]).success().text();
    assert!(summary.contains("(CRD)") && summary.contains("(PRD)"), "{summary}");
}

#[test]
fn all_but_recording_works_in_4_gib() {
    let sandbox = with_threaded_trace();
    for limit in ["-d", "-v"] {
        let script = format!(
            r#"ulimit {limit} 4194304
            "$0" info t.rwk; "$0" verify t.rwk -j 4; "$0" dump t.rwk --limit 1000
            "$0" analyze t.rwk -o out --force --only all -j 4; "$0" report out"#
        );
        let output = sandbox.native(&["sh", "-ec", &script, REWAKE]).success().text();
        assert!(output.contains("Cache reuse"), "{output}");
    }
}
