//! Starting and replacing processes, and those that cannot be traced.

use super::*;

behaviours! {
    fork.processes(9).threads(9);
    fork_from_thread.processes(5);
    vfork.processes(4);
    clone3.processes(2);
    clone_shared_memory.processes(2);
    posix_spawn.processes(3);
    exec.processes(1);
    exec_static = exec.flags(&["-static"]).processes(1);
    exec_static_pie = exec.flags(&["-static-pie"]).processes(1);
    exec_fixed_address = exec.flags(&["-no-pie"]).processes(1);
    exec_fails.processes(1);
    exec_from_thread.processes(1);
    start_again.processes(8);
    start_again_fixed_address = start_again.flags(&["-no-pie"]).processes(8);
    start_again_small_cache = start_again.limited(&["-v 1000000"]).processes(8);
    daemon.processes(3);
    shared_memory.processes(2);
    close_all_descriptors.processes(2);
    stop_and_continue_child.processes(2);
    kill_busy_child.processes(9);
    kill_during_exec;
    exec_fails_too_late.processes(2);
    another_user_needs_root = drop_to_another_user.processes(3);
    set_uid_needs_root = set_uid.processes(1);
    child_of_32_bits.beside("processes/exit_32.s", &["-m32"]).untraced("32");
    ptrace_traceme.untraced("another program traces it");
    ptrace_attach.untraced("another program traces it");
    gs_by_system_call = uses_gs.untraced("gs");
    gs_by_instruction = uses_gs.arguments(&["wrgsbase"]).untraced("gs");
}

#[test]
fn shell_script_with_a_pipeline() {
    let sandbox = Sandbox::default();
    let script = source_path("processes/pipeline.sh");
    let ran = sandbox.record_checked(TRACE, &[script.to_str().unwrap()]);
    assert_eq!((ran.status, ran.text().as_str()), (3, "b\na\ny\n"));
    assert_eq!(sandbox.info(TRACE)["processes"], 6);
}

#[test]
fn parallel_make() {
    if !installed("make") {
        return;
    }
    let sandbox = Sandbox::default();
    let rules = source_path("processes/parallel.mk");
    let ran = sandbox.record_checked(TRACE, &["make", "-sBj3", "-f", rules.to_str().unwrap()]);
    assert_eq!(ran.success().text(), "a\nb\nc\n");
    assert_eq!(sandbox.info(TRACE)["processes"], 5);
}

#[test]
fn set_uid_program_under_an_unprivileged_recorder_needs_root() {
    use std::{
        fs::{self, Permissions},
        os::unix::{
            fs::{PermissionsExt, chown},
            process::CommandExt,
        },
    };
    let sandbox = Sandbox::default();
    let allow =
        |name, mode| fs::set_permissions(sandbox.path(name), Permissions::from_mode(mode)).unwrap();
    fs::copy(REWAKE, sandbox.path("rewake")).unwrap();
    fs::copy("/usr/bin/id", sandbox.path("id")).unwrap();
    if chown(sandbox.path("id"), Some(65533), None).is_err() {
        return skip("only root can give a file away");
    }
    allow("id", 0o4755);
    allow(".", 0o777);
    let as_nobody = |words: &[&str]| run(sandbox.command(words).uid(65534).gid(65534)).success();
    if as_nobody(&["./id", "-u"]).text() != "65533\n" {
        return skip("this disk ignores set-uid");
    }

    let child = as_nobody(&["./rewake", "record", "-o", TRACE, "sh", "-c", "./id -u; id -u"]);
    assert_eq!(child.text(), "65533\n65534\n");
    assert!(
        child.stderr.contains("ran on untraced, because it starts a set-uid"),
        "{}",
        child.stderr
    );
    sandbox.rewake(&["verify", TRACE]).success();
    assert_eq!(sandbox.info(TRACE)["gaps"], 1);

    let first = as_nobody(&["./rewake", "record", "-o", "first.rwk", "./id", "-u"]);
    assert_eq!(first.text(), "65534\n");
    assert!(first.stderr.contains("ran without those rights"), "{}", first.stderr);
}
