//! Reads the maps in which JIT compilers name their code: `START SIZE NAME` on each line, in hex.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::SystemTime,
};

use rewake_formats::trace::{Symbol, SymbolKind};

/// What lies beyond this in a map is not read.
const MAX_SIZE: u64 = 256 << 20;
const MAX_NAME: usize = 1024;

/// The map's symbols. One last written before `since` is from an earlier process with the same id.
pub fn read(path: &Path, since: SystemTime) -> Vec<Symbol> {
    // Anyone can put a pipe or a link in /tmp.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    let is_fresh = |file: &File| {
        file.metadata().is_ok_and(|status| {
            status.is_file() && status.modified().is_ok_and(|time| time >= since)
        })
    };
    file.ok()
        .filter(is_fresh)
        .map_or_else(Vec::new, |file| parse(BufReader::new(file.take(MAX_SIZE))))
}

/// A runtime that is killed leaves half a line, so lines that make no sense are passed over.
fn parse(text: impl BufRead) -> Vec<Symbol> {
    let lines = text.split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| parse_line(&String::from_utf8_lossy(&line))).collect()
}

fn parse_line(line: &str) -> Option<Symbol> {
    let mut rest = line.trim_start_matches('\u{feff}').trim();
    let mut number = || {
        let (word, after) = rest.split_once(char::is_whitespace)?;
        rest = after.trim_start();
        u64::from_str_radix(word.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
    };
    let (address, size) = (number()?, number()?);
    let name = rest[..rest.floor_char_boundary(MAX_NAME)].to_owned();
    Some(Symbol { kind: SymbolKind::Function, address, size, name })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_the_spellings_of_different_runtimes() {
        let text = "\u{feff}7f00 1a LazyCompile:~f a.js:1\r\n\n0x00007F20\t0X10  void Main.run()\nhalf\n30 4";
        let found: Vec<_> =
            parse(text.as_bytes()).into_iter().map(|s| (s.address, s.size, s.name)).collect();
        let expected = [
            (0x7f00, 0x1a, "LazyCompile:~f a.js:1".into()),
            (0x7f20, 0x10, "void Main.run()".into()),
        ];
        assert_eq!(found, expected);
    }
}
