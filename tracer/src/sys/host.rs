//! The recording machine: its CPU, clock and memory.

use std::{
    arch::x86_64::{__cpuid_count, __rdtscp},
    ffi::CString,
    fs,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
    sync::LazyLock,
    time::SystemTime,
};

use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        statvfs::{FsFlags, statvfs},
    },
    unistd::geteuid,
};
use rewake_formats::trace::{ClockTie, Cpu, CpuCache};

/// Stamps drop the counter's low bits, which are noise and would not compress.
pub const CLOCK_SHIFT: u32 = 4;
/// Linux keeps the CPU's number in these bits of what `rdtscp` gives.
pub const CPU_NUMBER_MASK: u32 = 0xfff;

/// What generated code must know of the CPU.
pub struct Features {
    /// Whether it has all that generated code uses.
    pub sufficient: bool,
    pub avx512: bool,
    pub xsave_size: usize,
    /// Where the upper halves of zmm0 to zmm15 lie in an `xsave` image.
    pub zmm_high: usize,
}

pub fn features() -> &'static Features {
    static FEATURES: LazyLock<Features> = LazyLock::new(|| Features {
        sufficient: is_x86_feature_detected!("avx2")
            && __cpuid_count(0x8000_0001, 0).edx & (1 << 27) != 0,
        avx512: is_x86_feature_detected!("avx512f"),
        xsave_size: (__cpuid_count(0xd, 0).ecx as usize).next_multiple_of(64),
        zmm_high: __cpuid_count(0xd, 6).ebx as usize,
    });
    &FEATURES
}

/// The clock that stamps use.
pub fn now() -> u64 {
    // SAFETY: recording starts only if the CPU has `rdtscp`.
    unsafe { __rdtscp(&mut 0) >> CLOCK_SHIFT }
}

pub fn clock_tie() -> ClockTie {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    ClockTie { time: now(), unix_nanos: wall.as_nanos() as u64 }
}

pub fn describe_cpu(native_features: bool) -> Cpu {
    let brand: Vec<u8> = (0x8000_0002..=0x8000_0004)
        .map(|leaf| __cpuid_count(leaf, 0))
        .flat_map(|part| [part.eax, part.ebx, part.ecx, part.edx])
        .flat_map(u32::to_le_bytes)
        .collect();
    Cpu {
        name: String::from_utf8_lossy(&brand).trim_matches(['\0', ' ']).to_owned(),
        count: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
        native_features,
        caches: (0..8).filter_map(describe_cache).collect(),
    }
}

fn describe_cache(index: u32) -> Option<CpuCache> {
    let read = |name: &str| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok()
    };
    let number = |name: &str| read(name)?.trim().trim_end_matches('K').parse::<u32>().ok();
    let sharers = read("shared_cpu_map")?;
    (read("type")?.trim() != "Instruction").then_some(CpuCache {
        level: number("level")?,
        size: u64::from(number("size")?) << 10,
        ways: number("ways_of_associativity")?,
        line: number("coherency_line_size")?,
        shared_by: sharers
            .chars()
            .filter_map(|digit| digit.to_digit(16))
            .map(u32::count_ones)
            .sum(),
    })
}

/// Whether running the file grants capabilities.
pub fn has_capabilities(file: &Path) -> bool {
    let Ok(path) = CString::new(file.as_os_str().as_bytes()) else { return false };
    // SAFETY: both strings end in a zero, and with a size of 0 nothing is written.
    unsafe {
        libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), ptr::null_mut(), 0) > 0
    }
}

/// Whether the file is on a mount that ignores set-uid bits and capabilities.
pub fn ignores_rights(file: &Path) -> bool {
    statvfs(file).is_ok_and(|disk| disk.flags().contains(FsFlags::ST_NOSUID))
}

/// The user that this process acts as.
pub fn effective_user() -> u32 {
    geteuid().as_raw()
}

/// Under a tight limit on address space, keeps glibc from reserving 64 MiB for each thread's heap.
#[cfg(target_env = "gnu")]
pub fn share_heap_if_confined() {
    use super::{limits::Limits, ptrace::Tid};
    const TIGHT: i64 = 1 << 30;
    let own = Tid(std::process::id() as i32);
    if Limits::of(own).room(own).address_space < TIGHT {
        // SAFETY: the call takes plain numbers.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// Lets this process open as many files as it may: it holds two for each address space.
pub fn raise_file_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
