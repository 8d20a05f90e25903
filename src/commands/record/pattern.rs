//! Expands `%p`, `%h` and `%r` in an output path, so that each rank of a job gets its own.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    process,
};

use crate::messages;

/// A launcher that another one starts passes on that one's variables, which then number the nodes
/// and not the ranks. So those of the launchers that run inside others come first.
const RANK_VARIABLES: [&str; 9] = [
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    // Hydra, which MPICH and Intel MPI use, sets this in place of the next one under `-pmi-port`.
    "PMI_ID",
    // Slurm sets it too with `--mpi=pmi2`, and Hydra then replaces it.
    "PMI_RANK",
    "FLUX_TASK_RANK",
    // Slurm sets it with `--mpi=pmix`, and Hydra leaves it as it is.
    "PMIX_RANK",
    // Cray's `mpiexec` and `aprun`.
    "PALS_RANKID",
    "ALPS_APP_PE",
    "SLURM_PROCID",
];

/// The path with its placeholders filled in. `%%` is a percent sign.
pub fn expand(pattern: &Path) -> PathBuf {
    let mut path = Vec::new();
    let mut rest = pattern.as_os_str().as_bytes();
    while let Some((&byte, tail)) = rest.split_first() {
        if let Some(value) = tail.first().filter(|_| byte == b'%').and_then(value) {
            path.extend(value.bytes());
            rest = &tail[1..];
        } else {
            path.push(byte);
            rest = tail;
        }
    }
    OsString::from_vec(path).into()
}

fn value(letter: &u8) -> Option<String> {
    Some(match letter {
        b'p' => process::id().to_string(),
        b'h' => host(),
        b'r' => rank().to_string(),
        b'%' => "%".into(),
        _ => return None,
    })
}

fn host() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname");
    name.as_deref().unwrap_or("localhost").trim().replace('/', "_")
}

fn rank() -> u64 {
    RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok()).unwrap_or_else(|| {
        messages::note("warning: no MPI or Slurm rank is set, so %r is 0");
        0
    })
}
