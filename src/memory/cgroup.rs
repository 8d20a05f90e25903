//! The memory limit of this process's control group, in either version of the interface.

use std::{fs, path::Path};

/// The lowest limit of the group and those above it.
pub fn memory_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    lowest_limit(&groups, &String::from_utf8_lossy(&mounts))
}

fn lowest_limit(groups: &str, mounts: &str) -> Option<u64> {
    mounts.lines().filter_map(|mount| limit_under(mount, groups)).min()
}

/// The limit that one line of `mountinfo` leads to.
fn limit_under(mount: &str, groups: &str) -> Option<u64> {
    let (place, system) = mount.split_once(" - ")?;
    let has = |list: &str, wanted: &str| list.split(',').any(|item| item == wanted);
    let (controller, file) = match system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => ("", "memory.max"),
        ["cgroup", _, options] if has(options, "memory") => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        has(controllers, controller).then_some(group)
    })?;
    // In a container, the mount's root is a group far down the hierarchy.
    let mut paths = place.split(' ').skip(3).map(unescape);
    let root = paths.next()?;
    let mount_point = paths.next()?;
    let below_root = Path::new(group).strip_prefix(root).ok()?;
    let limit = |folder: &Path| {
        let path = Path::new(&mount_point).join(folder).join(file);
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    below_root.ancestors().filter_map(limit).min()
}

fn unescape(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\134", r"\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_the_lowest_limit_on_the_way_up() {
        let top = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("v1/memory.limit_in_bytes", "9223372036854771712\n"),
            ("v1/slurm/memory.limit_in_bytes", "3000\n"),
            ("v1/slurm/job/memory.limit_in_bytes", "5000\n"),
            ("v 2/user/memory.max", "7000\n"),
            ("v 2/user/shell/memory.max", "max\n"),
        ] {
            let path = top.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let top = top.path().display();
        let first = format!("40 36 0:36 / {top}/v1 rw shared:9 - cgroup cgroup rw,cpu,memory\n");
        let second = format!("46 36 0:42 / {top}/v\\0402 rw - cgroup2 cgroup2 rw\n");
        let container = format!("9 8 0:36 /docker/a {top}/v1/slurm/job ro - cgroup none rw,memory");
        let groups = "5:pids:/other\n4:cpu,memory:/slurm/job\n0::/user/shell\n";
        assert_eq!(lowest_limit(groups, &first), Some(3000));
        assert_eq!(lowest_limit(groups, &second), Some(7000));
        assert_eq!(lowest_limit(groups, &(second.clone() + &first)), Some(3000));
        assert_eq!(lowest_limit("4:memory:/docker/a\n", &container), Some(5000));
        assert_eq!(lowest_limit("0::/\n", &second), None);
    }
}
