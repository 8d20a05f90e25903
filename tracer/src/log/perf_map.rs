//! Reads the maps in which JIT compilers name their code: `START SIZE NAME` on each line, in hex.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    ops::Range,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rewake_formats::trace::{Symbol, SymbolKind};

/// What lies beyond this in a map is not read.
const MAX_SIZE: u64 = 256 << 20;
const MAX_NAME: usize = 1024;

/// File times are coarser than the clock.
const TIME_SLACK: Duration = Duration::from_millis(50);

pub struct Line {
    pub symbol: Symbol,
    /// The size of the map up to the end of this line.
    pub end: u64,
}

impl Line {
    pub fn range(&self) -> Range<u64> {
        self.symbol.address..self.symbol.address.saturating_add(self.symbol.size)
    }
}

pub fn path(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

/// The symbols of the map's [`lines`].
pub fn read(path: &Path, since: SystemTime) -> Vec<Symbol> {
    lines(path, since).into_iter().map(|line| line.symbol).collect()
}

/// A map that was last written before `since` is from an earlier process with the same id.
pub fn lines(path: &Path, since: SystemTime) -> Vec<Line> {
    // Anyone can put a pipe or a link in /tmp.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    let is_fresh = |file: &File| {
        file.metadata().is_ok_and(|status| {
            status.is_file() && status.modified().is_ok_and(|time| time + TIME_SLACK >= since)
        })
    };
    file.ok()
        .filter(is_fresh)
        .map_or_else(Vec::new, |file| parse(BufReader::new(file.take(MAX_SIZE))))
}

/// A runtime that is killed leaves half a line, so lines that make no sense are passed over.
fn parse(text: impl BufRead) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut start = 0;
    for text in text.split(b'\n').map_while(Result::ok) {
        let end = start + text.len() as u64;
        lines
            .extend(parse_line(&String::from_utf8_lossy(&text)).map(|symbol| Line { symbol, end }));
        start = end + 1;
    }
    lines
}

fn parse_line(line: &str) -> Option<Symbol> {
    let mut rest = line.trim_start_matches('\u{feff}').trim();
    let mut number = || {
        let (word, after) = rest.split_once(char::is_whitespace)?;
        rest = after.trim_start();
        u64::from_str_radix(word.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
    };
    let address = number()?;
    let size = number()?;
    let name = rest[..rest.floor_char_boundary(MAX_NAME)].to_owned();
    Some(Symbol { kind: SymbolKind::Function, address, size, name })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_the_spellings_of_different_runtimes() {
        let text = "\u{feff}7f00 1a LazyCompile:~f a.js:1\r\n\n0x00007F20\t0X10  void Main.run()\nhalf\n30 4";
        let found: Vec<_> = parse(text.as_bytes())
            .into_iter()
            .map(|line| line.symbol)
            .map(|s| (s.address, s.size, s.name))
            .collect();
        let expected = [
            (0x7f00, 0x1a, "LazyCompile:~f a.js:1".into()),
            (0x7f20, 0x10, "void Main.run()".into()),
        ];
        assert_eq!(found, expected);
    }
}
