//! Who may read what is made from a trace, and what it leaves out.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rewake_formats::tables::{Results, TraceRow};

use crate::support::*;

/// Commands that each make `made` from `t.rwk`, or from what was made of that.
const MAKERS: [&str; 13] = [
    "analyze t.rwk --only dead_store -o results",
    "report results --html page.html",
    "export results --format callgrind -o callgrind.out",
    "export results --format pprof -o profile.pb.gz",
    "export t.rwk --format dinero -o t.din",
    "export t.rwk --format drmemtrace -o threads/",
    "export t.rwk --format parquet -o t.parquet",
    "import t.din -o imported.rwk",
    "slice t.rwk --limit 100 -o slice.rwk",
    "slice t.rwk --addresses-only -o addresses.rwk",
    "analyze t.rwk --only dead_store --shard 0/1 -o shards",
    "merge shards -o merged",
    "batch t.rwk --only dead_store -o dataset",
];

fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn with_small_trace() -> Sandbox {
    let sandbox = Sandbox::default();
    let program = sandbox.build("counts/stack.s", &[]);
    sandbox.record("t.rwk", &[&program]);
    fs::remove_file(sandbox.path(&program)).unwrap();
    sandbox
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

fn make(sandbox: &Sandbox, umask: &str, command: &str) {
    sandbox
        .native(&["sh", "-c", &format!("umask {umask}; exec \"$0\" {command}"), REWAKE])
        .success();
}

#[test]
fn what_is_made_from_a_trace_has_no_more_readers() {
    for (trace, umask, expected) in
        [(0o600, "000", 0o600), (0o640, "022", 0o640), (0o644, "022", 0o644), (0o666, "077", 0o600)]
    {
        let sandbox = with_small_trace();
        fs::set_permissions(sandbox.path("t.rwk"), Permissions::from_mode(trace)).unwrap();
        MAKERS.iter().for_each(|command| make(&sandbox, umask, command));
        let mut made = files(&sandbox.path(""));
        // A batch's logs hold its plan, and nothing of a trace.
        made.retain(|path| {
            !path.ends_with("t.rwk") && !path.starts_with(sandbox.path("dataset/logs"))
        });
        assert!(made.len() > 2 * MAKERS.len());
        for path in made {
            assert_eq!(mode(&path), expected, "{path:?} from {trace:o} under umask {umask}");
        }
    }
}

#[test]
fn a_dataset_is_as_private_as_its_most_private_trace() {
    let sandbox = with_small_trace();
    make(&sandbox, "022", "slice t.rwk --limit 5 -o open.rwk");
    fs::set_permissions(sandbox.path("open.rwk"), Permissions::from_mode(0o644)).unwrap();
    make(&sandbox, "022", "analyze t.rwk -o private");
    make(&sandbox, "022", "analyze open.rwk -o open");
    make(&sandbox, "022", "merge open private -o both");
    let modes =
        || ["private", "open", "both"].map(|name| mode(&sandbox.path(name).join("sites.parquet")));
    assert_eq!(modes(), [0o600, 0o644, 0o600]);
    // What is replaced has no say.
    make(&sandbox, "022", "analyze t.rwk -o open --force");
    make(&sandbox, "022", "analyze open.rwk -o private --force");
    assert_eq!(modes(), [0o644, 0o600, 0o600]);
}

#[test]
fn results_mask_secret_arguments() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("counts/stack.s", &[]);
    let command =
        [&program, "--password", "hunter2", "--api-key=hunter3", "pg://me:hunter4@db", "-n"];
    let masked = format!("{program} --password *** --api-key=*** pg://me:***@db -n");
    assert!(
        sandbox
            .rewake(&[&["run", "-o", "out", "--"], &command[..]].concat())
            .stderr
            .contains(&masked)
    );
    for command in [
        "batch out/trace.rwk -o dataset",
        "report out --html page.html",
        "export out --format callgrind -o callgrind.out",
    ] {
        make(&sandbox, "022", command);
    }
    let dataset = Results::open(&sandbox.path("dataset")).unwrap();
    assert_eq!(rows::<TraceRow>(&dataset)[0].command, masked);
    for path in files(&sandbox.path("")) {
        let bytes = fs::read(&path).unwrap();
        let has_secret = bytes.windows(6).any(|word| word == b"hunter");
        assert!(!has_secret || path.ends_with("trace.rwk"), "{path:?}");
    }
}
