//! Signals from timers, from other threads and from the program's own instructions.

behaviours! {
    bad_return_frame.killed_by(libc::SIGSEGV);
    computing_at_1_khz = timer_while_computing.arguments(&["1000"]);
    computing_at_10_khz = timer_while_computing.arguments(&["100"]);
    computing_at_50_khz = timer_while_computing.arguments(&["20"]);
    calling_at_1_khz = timer_while_calling.arguments(&["1000"]);
    calling_at_10_khz = timer_while_calling.arguments(&["100"]);
    calling_at_50_khz = timer_while_calling.arguments(&["20"]);
    timer_in_new_code;
    nested;
    alternate_stack;
    stack_overflow;
    inside_rep_movs;
    inside_gather.flags(&["-mavx2"]);
    fault_inside_rep_movs;
    interrupted_calls;
    restarted_call;
    ignored_signal_in_call;
    suspend_with_mask;
    edit_context;
    longjmp_out;
    queued_in_order.processes(2);
    queued_among_calls = queued_in_order.arguments(&["mapping"]).processes(2);
    between_threads.threads(4);
    jump_to_bad_memory;
    bus_error;
    seccomp_trap;
    blocked_fault.killed_by(libc::SIGSEGV);
    single_step.untraced("single-steps");
}
