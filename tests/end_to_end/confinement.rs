//! Programs that come with rights keep them, however they are started.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
};

use crate::support::*;

const NOBODY: u32 = 65534;

fn allow(sandbox: &Sandbox, name: &str, mode: u32) {
    fs::set_permissions(sandbox.path(name), Permissions::from_mode(mode)).unwrap();
}

/// `grant` gives rights to a copy of `grep`, whose status then has `proof`.
fn check_each_way(grant: impl Fn(&Sandbox), proof: &str, kind: &str) {
    let sandbox = Sandbox::default();
    let include = format!("-I{}", source_path("").display());
    let program = sandbox.build("confinement/start_program.c", &[&include]);
    fs::copy(REWAKE, sandbox.path("rewake")).unwrap();
    fs::copy("/bin/grep", sandbox.path("privileged")).unwrap();
    if chown(sandbox.path("privileged"), Some(NOBODY - 1), None).is_err() {
        return skip("only root can give a file away");
    }
    grant(&sandbox);
    fs::write(sandbox.path("script"), "#! ./privileged -he^\\(Uid\\|CapPrm\\)\n").unwrap();
    allow(&sandbox, "script", 0o755);
    allow(&sandbox, ".", 0o777);
    let as_nobody = |words: &[&str]| run(sandbox.command(words).uid(NOBODY).gid(NOBODY)).success();
    if !as_nobody(&[&program, "execve"]).text().contains(proof) {
        return skip("this disk ignores the rights of programs");
    }

    for way in ["execve", "fexecve", "execveat", "link", "script"] {
        let trace = format!("{way}.rwk");
        let recorded = as_nobody(&["./rewake", "record", "-o", &trace, &program, way]);
        assert!(recorded.text().contains(proof), "{way}: {}", recorded.text());
        assert!(recorded.stderr.contains("ran on untraced"), "{way}: {}", recorded.stderr);
        assert!(recorded.stderr.contains(kind), "{way}: {}", recorded.stderr);
        assert_eq!(sandbox.info(&trace)["gaps"], 1);
    }
    let first = as_nobody(&["./rewake", "record", "-o", "first", "./privileged", "-V"]);
    assert!(first.stderr.contains(kind), "{}", first.stderr);
    assert!(first.stderr.contains("ran without those rights"), "{}", first.stderr);
}

#[test]
fn set_uid_survives_each_way_of_starting_needs_root() {
    let grant = |sandbox: &Sandbox| allow(sandbox, "privileged", 0o4755);
    check_each_way(grant, "Uid:\t65534\t65533", "set-uid");
}

#[test]
fn file_capabilities_survive_each_way_of_starting_needs_root() {
    if !installed("setcap") {
        return;
    }
    let grant = |sandbox: &Sandbox| {
        sandbox.native(&["setcap", "cap_net_bind_service=p", "privileged"]).success();
    };
    check_each_way(grant, "CapPrm:\t0000000000000400", "file capabilities");
}
