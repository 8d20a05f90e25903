//! The program finds its state, its terminal and its signals as they are without the recorder.

behaviours! {
    inherited_state;
    inherited_state_static = inherited_state.flags(&["-static"]);
    inherited_state_static_pie = inherited_state.flags(&["-static-pie"]);
    inherited_odd_state = inherited_state.under("with_odd_state", &[]);
    red_zone;
    return_addresses;
    signal_to_the_recorder = count_signals.under("send_signals", &["process"]);
    signal_to_the_group = count_signals.under("send_signals", &["group"]);
    ctrl_c = interactive.under("on_terminal", &["\x03"]).killed_by(libc::SIGINT);
    ctrl_c_caught = interactive.arguments(&["catch"]).under("on_terminal", &["\x03", "end\n"]);
    ctrl_z_then_fg = interactive.under("on_terminal", &["one\n", "\x1a", "two\n", "\x1a", "end\n"]);
    ctrl_z_caught = interactive.arguments(&["catch"]).under("on_terminal", &["\x1a", "end\n"]);
}
