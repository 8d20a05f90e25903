//! Turns bytes into numbered lines, however they were saved, and words into numbers.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Result, input::unreadable, quoted, refuse};

pub const MAX_LINE: usize = 1 << 16;
/// The most bytes in a row, in blank lines and comments, that may hold no record.
const MAX_IDLE: usize = 4 << 20;
/// The most lines that may stand above the first record or the header, comments aside.
pub const MAX_TITLE: usize = 32;

/// What spreadsheets write after a `#` in place of a value.
const CELL_ERRORS: [&str; 8] =
    ["N/A", "VALUE!", "DIV/0!", "REF!", "NAME?", "NUM!", "NULL!", "SPILL!"];

/// Text from a web page has these. No number or kind has either byte.
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

pub struct Lines<'a> {
    bytes: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
    /// That of the current line, from 1.
    pub number: u64,
    after_return: bool,
    idle: usize,
}

impl<'a> Lines<'a> {
    pub fn new(bytes: impl Read + 'a) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.utf8_passthru(true).strip_bom(true).build(bytes);
        let bytes = Box::new(BufReader::with_capacity(1 << 16, text));
        Self { bytes, line: Vec::new(), number: 0, after_return: false, idle: 0 }
    }

    /// The current line, without its end.
    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// Says that the current line held a record.
    pub fn used(&mut self) {
        self.idle = 0;
    }

    /// Moves to the next line, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.idle += self.line.len() + 1;
        self.line.clear();
        self.number += 1;
        let number = self.number;
        if self.idle > MAX_IDLE {
            return refuse(format!(
                "line {number}: no record for {MAX_IDLE} bytes; check the file"
            ));
        }
        loop {
            let bytes = self.bytes.fill_buf().map_err(unreadable)?;
            if bytes.is_empty() {
                return Ok(!self.line.is_empty());
            }
            let start = usize::from(std::mem::take(&mut self.after_return) && bytes[0] == b'\n');
            let bytes = &bytes[start..];
            let end = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            self.line.extend(&bytes[..end.unwrap_or(bytes.len())]);
            self.after_return = end.is_some_and(|end| bytes[end] == b'\r');
            let size = start + end.map_or(bytes.len(), |end| end + 1);
            self.bytes.consume(size);
            if self.line.len() > MAX_LINE {
                return refuse(format!(
                    "line {number}: it has over {MAX_LINE} bytes; check the format"
                ));
            } else if end.is_some() {
                return Ok(true);
            }
        }
    }
}

/// Whether a line is blank or a comment. Valgrind's own lines, such as `==12== text`, count as those.
#[inline]
pub fn is_comment(line: &[u8]) -> bool {
    match line.trim_ascii_start() {
        [b'#', rest @ ..] => !CELL_ERRORS.iter().any(|error| rest.starts_with(error.as_bytes())),
        // Ctrl-Z ends some files from DOS.
        [] | [0x1a] | [b'/', b'/', ..] => true,
        [b'=', b'=', next, ..] | [b'-', b'-', next, ..] | [b'*', b'*', next, ..] => {
            next.is_ascii_digit()
        }
        _ => false,
    }
}

/// The words of a line with a fixed record, less any comment.
#[inline]
pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_separator = |byte: &u8| {
        matches!(byte, b' ' | b'\t' | b',' | b';' | b':' | b'"' | b'=' | b'|' | b'[' | b']')
            || NO_BREAK_SPACE.contains(byte)
    };
    let words = line.split(is_separator).filter(|word| !word.is_empty());
    words.take_while(|word| !matches!(word, [b'#', ..] | [b'/', b'/', ..])).fuse()
}

/// Whether a line ends in a hexadecimal address and a number, as a record does and a title does not.
pub fn ends_like_record(line: &[u8]) -> bool {
    let is_address = |word: &[u8]| {
        let has_both = word.iter().any(u8::is_ascii_digit) && digits(word, 10).is_none();
        word.len() > 4 && has_both && number(word, 16, "").is_ok()
    };
    let words = Vec::from_iter(words(line));
    matches!(words[..], [.., address, last] if is_address(address) && digits(last, 10).is_some())
}

/// The first lines, with their numbers.
#[derive(Default)]
pub struct Sample {
    /// Those that are no comments.
    pub lines: Vec<(u64, Vec<u8>)>,
    /// The last comment above them, less its `#`. NumPy writes a header so.
    pub heading: Option<(u64, Vec<u8>)>,
    /// Whether Valgrind's own lines are among them.
    pub is_from_valgrind: bool,
}

impl Sample {
    /// Whatever is wrong with the lines comes to light when they are read in earnest.
    pub fn new(head: &[u8]) -> Self {
        let mut lines = Lines::new(head);
        let mut all = Self::default();
        while lines.advance().unwrap_or(false) {
            if !is_comment(lines.line()) {
                all.lines.push((lines.number, lines.line().to_vec()));
            } else if let ([], [b'#', text @ ..]) = (&all.lines[..], lines.line()) {
                all.heading = Some((lines.number, text.to_vec()));
            } else if lines.line().starts_with(b"==") {
                all.is_from_valgrind = true;
            }
        }
        all
    }
}

/// The digits after `0x`, if it starts so.
#[inline]
pub fn after_prefix(word: &[u8]) -> Option<&[u8]> {
    word.strip_prefix(b"0x").or(word.strip_prefix(b"0X"))
}

#[inline]
pub fn digits(word: &[u8], radix: u32) -> Option<u64> {
    let add = |sum: u64, &byte: &u8| {
        sum.checked_mul(radix.into())?.checked_add(char::from(byte).to_digit(radix)?.into())
    };
    word.iter().try_fold(0, add).filter(|_| !word.is_empty())
}

/// A number in the given radix, or in hexadecimal after `0x`. `what` names it in a message.
#[inline]
pub fn number(word: &[u8], radix: u32, what: &str) -> Result<u64> {
    let (bare, radix) = after_prefix(word).map_or((word, radix), |bare| (bare, 16));
    // Programs that keep numbers as floats end whole ones with ".0". Large ones have lost digits.
    let from_float = || {
        let point = bare.iter().position(|&byte| byte == b'.').filter(|_| radix == 10)?;
        let fraction = &bare[point + 1..];
        // To some, 1.000 is a thousand.
        let is_whole = fraction.len() != 3 && fraction.iter().all(|&byte| byte == b'0');
        digits(&bare[..point], 10).filter(|&whole| is_whole && whole <= 1 << f64::MANTISSA_DIGITS)
    };
    match digits(bare, radix).or_else(from_float) {
        Some(number) => Ok(number),
        None if word.is_empty() => {
            refuse(format!("the {what} is missing; add it or remove the line"))
        }
        None => {
            let radix = if radix == 16 { "hexadecimal" } else { "decimal" };
            let word = quoted(word);
            refuse(format!(
                "the {what} {word} is no whole {radix} number of 64 bits; write it in full"
            ))
        }
    }
}
