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
    daemon.processes(3);
    shared_memory.processes(2);
    close_all_descriptors.processes(2);
    stop_and_continue_child.processes(2);
    kill_busy_child.processes(9);
    drop_to_another_user.processes(3);
    set_uid.processes(1);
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
