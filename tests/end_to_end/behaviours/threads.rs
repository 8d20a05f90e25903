//! Threads, and other ways to have several stacks.

behaviours! {
    two = at_once.arguments(&["2"]).threads(2);
    sixteen = at_once.arguments(&["16"]).threads(16);
    sixteen_static = at_once.flags(&["-static"]).arguments(&["16"]).threads(16);
    many = at_once.arguments(&["256"]).threads(256).processes(1);
    openmp_two = openmp.flags(&["-fopenmp"]).arguments(&["2"]).threads(2);
    openmp_sixteen = openmp.flags(&["-fopenmp"]).arguments(&["16"]).threads(16);
    short_lived.threads(2001);
    almost_idle.threads(2);
    alive_at_exit.threads(5);
    alive_at_crash = alive_at_exit.arguments(&["abort"]).killed_by(libc::SIGABRT).threads(5);
    leader_exits_first.threads(2);
    data_race.threads(4);
    cmpxchg16b.flags(&["-mcx16"]).threads(4);
    atomics.threads(4);
    cancellation.threads(3);
    exceptions.cpp().threads(3);
    swapcontext.threads(1);
    map_concurrently.threads(4);
}
