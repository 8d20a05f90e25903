//! Compares a module's code in the trace with its file on this machine.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use object::{Object, ObjectSegment, ReadCache, ReadRef, read::elf::ElfFile64};
use rewake_formats::trace::{Module, Site, Trace};

pub const VDSO: &[u8] = b"[vdso]";

/// What a module's file tells.
pub enum Original {
    /// It is older than the recording. The code differs from it at these addresses.
    Compared(Vec<u64>),
    /// It was written while the program ran.
    Written,
    /// It is gone, or is another file by now.
    Unknown,
}

pub fn compare(trace: &Trace, module: &Module, sites: &[&Site]) -> Original {
    let compared = |differing: Option<_>| differing.map_or(Original::Unknown, Original::Compared);
    if module.path == VDSO {
        return compared(own_vdso().and_then(|bytes| differences(&bytes[..], module, sites)));
    }
    if module.path.starts_with(b"/memfd:") {
        return Original::Written;
    }
    let Ok(path) = str::from_utf8(&module.path).map(Path::new) else { return Original::Unknown };
    // Checked before opening, which would block on a named pipe.
    let status = fs::metadata(path).ok().filter(|status| status.is_file());
    let Some(changed) = status.as_ref().and_then(last_change) else { return Original::Unknown };
    if changed < Duration::from_nanos(trace.header().clock.unix_nanos) {
        let file = File::open(path).ok().map(ReadCache::new);
        compared(file.and_then(|file| differences(&file, module, sites)))
    } else if changed <= Duration::from_nanos(trace.last_clock().unix_nanos) {
        Original::Written
    } else {
        Original::Unknown
    }
}

/// The latest time at which the file may have changed, since 1970.
fn last_change(status: &fs::Metadata) -> Option<Duration> {
    let time = status.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    // Unlike that of modification, this time cannot be set back.
    #[cfg(unix)]
    let time = {
        use std::os::unix::fs::MetadataExt;
        time.max(Duration::new(status.ctime().try_into().ok()?, status.ctime_nsec() as u32))
    };
    // Some disks keep only whole seconds.
    Some(if time.subsec_nanos() == 0 { time + Duration::from_secs(1) } else { time })
}

/// The addresses of the sites that the file does not have so, if it is the module's file.
fn differences<'d>(file: impl ReadRef<'d>, module: &Module, sites: &[&Site]) -> Option<Vec<u64>> {
    let elf = ElfFile64::<object::LittleEndian, _>::parse(file).ok()?;
    if elf.build_id().ok()?.unwrap_or_default() != module.build_id {
        return None;
    }
    let is_in_file = |site: &Site| {
        elf.segments().any(|segment| {
            let found = segment.data_range(site.address, site.bytes().len() as u64);
            found.is_ok_and(|found| found == Some(site.bytes()))
        })
    };
    Some(sites.iter().filter(|site| !is_in_file(site)).map(|site| site.address).collect())
}

/// The kernel gives every process the same one.
fn own_vdso() -> Option<Vec<u8>> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let line = maps.split(|&byte| byte == b'\n').find(|line| line.ends_with(VDSO))?;
    let (start, end) = str::from_utf8(line).ok()?.split(' ').next()?.split_once('-')?;
    let start = u64::from_str_radix(start, 16).ok()?;
    let end = u64::from_str_radix(end, 16).ok()?;
    let mut memory = File::open("/proc/self/mem").ok()?;
    memory.seek(SeekFrom::Start(start)).ok()?;
    let mut bytes = vec![0; end.checked_sub(start)? as usize];
    memory.read_exact(&mut bytes).ok().map(|()| bytes)
}
