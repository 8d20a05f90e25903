//! A traced address space's memory, through /proc.

use std::{
    fs::File,
    io,
    ops::Range,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

use super::{check, ptrace::Tid};

pub const PAGE: u64 = 4096;

/// `struct pm_scan_arg` of Linux 6.7.
#[derive(Default)]
#[repr(C)]
struct ScanRequest {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    vec: u64,
    vec_len: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

const PAGEMAP_SCAN: libc::Ioctl = 0xc060_6610_u32 as libc::Ioctl;
const PAGE_IS_PRESENT: u64 = 1 << 3;
const PAGE_IS_SWAPPED: u64 = 1 << 4;
const PAGE_IS_PFNZERO: u64 = 1 << 5;

/// The files stay usable if the program later changes its user or makes itself undumpable.
pub struct Memory {
    bytes: File,
    pages: File,
}

impl Memory {
    pub fn open(thread: Tid) -> io::Result<Self> {
        let bytes =
            File::options().read(true).write(true).open(format!("/proc/{}/mem", thread.0))?;
        Ok(Self { bytes, pages: File::open(format!("/proc/{}/pagemap", thread.0))? })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.bytes.read_exact_at(bytes, address)
    }

    pub fn read_word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// Reads a path, less its closing zero.
    pub fn read_path(&self, address: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let size = self.bytes.read_at(&mut bytes, address)?;
        bytes.truncate(bytes[..size].iter().position(|&byte| byte == 0).unwrap_or(size));
        Ok(bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.bytes.write_all_at(bytes, address)
    }

    /// The parts of an anonymous range that may hold anything but zeros, ascending.
    pub fn written(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        self.scan_pages(range.clone()).or_else(|_| self.list_pages(range))
    }

    /// Skips empty page tables, but needs Linux 6.7.
    fn scan_pages(&self, mut range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        let mut found = Vec::new();
        let mut regions = [[0u64; 3]; 256];
        while !range.is_empty() {
            let mut request = ScanRequest {
                size: size_of::<ScanRequest>() as u64,
                start: range.start,
                end: range.end,
                vec: regions.as_mut_ptr() as u64,
                vec_len: regions.len() as u64,
                category_inverted: PAGE_IS_PFNZERO,
                category_mask: PAGE_IS_PFNZERO,
                category_anyof_mask: PAGE_IS_PRESENT | PAGE_IS_SWAPPED,
                return_mask: PAGE_IS_PFNZERO,
                ..ScanRequest::default()
            };
            // SAFETY: the kernel writes to `request`, and to at most `vec_len` of `regions`.
            let count =
                unsafe { libc::ioctl(self.pages.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) };
            found.extend(
                regions[..check(count)? as usize].iter().map(|&[start, end, _]| start..end),
            );
            let reached = found.last().map_or(0, |last| last.end).max(request.walk_end);
            if reached <= range.start {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            range.start = reached;
        }
        Ok(found)
    }

    fn list_pages(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const BATCH: u64 = 1 << 14;
        let mut found: Vec<Range<u64>> = Vec::new();
        let mut buffer = vec![[0u8; 8]; BATCH as usize];
        for first in (range.start / PAGE..range.end / PAGE).step_by(BATCH as usize) {
            let entries = &mut buffer[..BATCH.min(range.end / PAGE - first) as usize];
            self.pages.read_exact_at(entries.as_flattened_mut(), 8 * first)?;
            for (page, entry) in (first..).zip(entries) {
                if u64::from_le_bytes(*entry) & PRESENT_OR_SWAPPED != 0 {
                    match found.last_mut() {
                        Some(last) if last.end == page * PAGE => last.end += PAGE,
                        _ => found.push(page * PAGE..(page + 1) * PAGE),
                    }
                }
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_the_written_pages() {
        let mut block = vec![0u8; 64 << 20];
        let start = (block.as_ptr() as u64).next_multiple_of(2 << 20);
        let range = start..start + (60 << 20);
        // More separate runs than one scan returns.
        let touched: Vec<u64> = (0..600).map(|run| start + run * 3 * PAGE).collect();
        for address in &touched {
            let offset = address - block.as_ptr() as u64;
            block[offset as usize] = 1;
        }
        std::hint::black_box(&block);
        let memory = Memory::open(Tid(std::process::id() as i32)).unwrap();
        for found in [memory.written(range.clone()), memory.list_pages(range)] {
            let found = found.unwrap();
            assert!(touched.iter().all(|page| found.iter().any(|run| run.contains(page))));
            assert!(found.is_sorted_by(|a, b| a.end <= b.start));
            assert!(found.iter().map(|run| run.end - run.start).sum::<u64>() <= 8 << 20);
        }
    }
}
