//! Reads the formats with a fixed record on each line: lackey, Dinero and pinatrace.

use super::{
    Format, Result,
    builder::Builder,
    input::Input,
    lines::{self, Lines, MAX_TITLE, Sample, ends_like_record, is_comment, number},
    quoted, refuse,
    text::{ANNOTATIONS_LEFT_OUT, is_annotation},
};
use crate::trace::AccessKind::{self, Load, Modify, Store};

/// How many lines decide the format.
const SAMPLED: usize = 256;

enum Line {
    Instruction { ip: u64, length: u64 },
    Access { ip: Option<u64>, kind: AccessKind, address: u64, size: Option<u64> },
    LeftOut(&'static str),
}

/// A line's first words, less any comment. Those that are missing are empty.
#[inline]
fn words(line: &[u8]) -> [&[u8]; 4] {
    let mut words = lines::words(line);
    std::array::from_fn(|_| words.next().unwrap_or_default())
}

fn letter(word: &[u8]) -> Option<u8> {
    word.first().filter(|_| word.len() == 1).map(u8::to_ascii_lowercase)
}

fn unknown<T>(label: &[u8], known: &str) -> Result<T> {
    refuse(format!("{} is not {known}; correct or remove the line", quoted(label)))
}

/// `I  0401ab70,3` or ` L 1fff0005f8,8`.
fn lackey([label, address, size, rest]: [&[u8]; 4]) -> Result<Line> {
    let kind = match letter(label) {
        Some(b'i') => None,
        Some(b'l') => Some(Load),
        Some(b's') => Some(Store),
        Some(b'm') => Some(Modify),
        _ if label.eq_ignore_ascii_case(b"sb") => {
            return Ok(Line::LeftOut("starts of superblocks were left out"));
        }
        _ => {
            let label = quoted(label);
            return refuse(format!(
                "{label} is not I, L, S or M; Valgrind's --log-file keeps the program's output apart"
            ));
        }
    };
    let address = number(address, 16, "address")?;
    let size = number(size, 10, "size")?;
    match kind {
        _ if !rest.is_empty() => unknown(rest, "expected after the size"),
        Some(kind) => Ok(Line::Access { ip: None, kind, address, size: Some(size) }),
        None => Ok(Line::Instruction { ip: address, length: size }),
    }
}

/// `2 401ab70` or `i 401ab70 3`. As in Dinero, the rest of the line is a comment.
fn dinero([label, address, size, _]: [&[u8]; 4]) -> Result<Line> {
    let kind = match letter(label) {
        Some(b'0' | b'r' | b'3' | b'm') => Some(Load),
        Some(b'1' | b'w') => Some(Store),
        Some(b'2' | b'i') => None,
        Some(b'4' | b'c' | b'5' | b'v') => return Ok(Line::LeftOut("flushes were left out")),
        _ => return unknown(label, "one of Dinero's labels, 0 to 5 or r, w, i, m, c, v"),
    };
    let address = number(address, 16, "address")?;
    let size = label[0].is_ascii_alphabetic().then(|| number(size, 16, "size")).transpose()?;
    Ok(match kind {
        Some(kind) => Line::Access { ip: None, kind, address, size },
        None => Line::Instruction { ip: address, length: size.unwrap_or(0) },
    })
}

/// `0x401ab73: W 0x1fff0005f8`, perhaps with a size and a value.
fn pinatrace([ip, label, address, size]: [&[u8]; 4]) -> Result<Line> {
    let pointer = |word: &[u8], what| {
        if word.eq_ignore_ascii_case(b"(nil)") { Ok(0) } else { number(word, 16, what) }
    };
    let ip = Some(pointer(ip, "instruction's address")?);
    let kind = match letter(label) {
        Some(b'r') => Load,
        Some(b'w') => Store,
        _ => return unknown(label, "R or W"),
    };
    let size = (!size.is_empty()).then(|| number(size, 10, "size")).transpose()?;
    Ok(Line::Access { ip, kind, address: pointer(address, "address")?, size })
}

#[inline]
fn parse(format: Format, words: [&[u8]; 4]) -> Result<Line> {
    match format {
        Format::Lackey => lackey(words),
        Format::Dinero => dinero(words),
        _ => pinatrace(words),
    }
}

/// The format that most of the first lines have.
pub fn detect(sample: &Sample) -> Option<Format> {
    let lines = || sample.lines.iter().take(SAMPLED).map(|(_, line)| line);
    // Lines of instructions alone fit both lackey and Dinero, but only lackey has commas.
    let has_commas = lines().any(|line| line.contains(&b','));
    let score = |format| {
        // Dinero ignores the rest of a line, so it would take most any table of numbers.
        let is_row = |line: &[u8], [label, _, third, _]: [&[u8]; 4]| {
            let has_fields = line.iter().filter(|byte| b",;".contains(byte)).count() > 1;
            format == Format::Dinero && has_fields && !third.is_empty() && label[0].is_ascii_digit()
        };
        let fits =
            |line: &&Vec<u8>| parse(format, words(line)).is_ok() && !is_row(line, words(line));
        let fitting = lines().filter(fits).count();
        (fitting, has_commas == (format == Format::Lackey))
    };
    let formats = [Format::Pinatrace, Format::Dinero, Format::Lackey].into_iter();
    formats.max_by_key(|&format| score(format)).filter(|&format| score(format).0 > 0)
}

/// Whether a line that comes before any record is words, and not a record gone wrong.
fn is_title(format: Format, line: &[u8]) -> bool {
    let [first, second, ..] = words(line);
    let is_number = |word| number(word, 16, "").is_ok();
    let label = if format == Format::Pinatrace { second } else { first };
    !first[0].is_ascii_digit()
        && !ends_like_record(line)
        && !(label.len() == 1 && (is_number(first) || is_number(second)))
}

pub fn read(format: Format, input: Input, builder: &mut Builder) -> Result<()> {
    let mut lines = Lines::new(input.bytes());
    let mut titles_left = MAX_TITLE;
    let mut lacks_sizes = false;
    while lines.advance()? {
        let words = words(lines.line());
        if words[0].is_empty() || is_comment(lines.line()) {
            continue;
        }
        let done = match parse(format, words) {
            Ok(Line::Instruction { ip, length }) => builder.instruction(ip, length),
            Ok(Line::Access { ip, kind, address, size }) => {
                lacks_sizes |= size.is_none();
                let placed = ip.map_or(Ok(()), |ip| builder.at(ip));
                // lackey says itself which accesses are read-modify-writes.
                let placed = placed.and_then(|()| match format {
                    Format::Lackey => builder.repeat(),
                    _ => Ok(()),
                });
                placed.and_then(|()| builder.access(kind, address, size.unwrap_or(1)))
            }
            Ok(Line::LeftOut(what)) => {
                builder.remark(what, 1);
                continue;
            }
            Err(_) if format == Format::Pinatrace && is_annotation(lines.line()) => {
                builder.remark(ANNOTATIONS_LEFT_OUT, 1);
                continue;
            }
            Err(_) if titles_left > 0 && is_title(format, lines.line()) => {
                titles_left -= 1;
                builder.remark("lines above the first record were taken as a title", 1);
                continue;
            }
            Err(error) => Err(error),
        };
        done.map_err(|error| error.at(format_args!("line {}", lines.number)))?;
        titles_left = 0;
        lines.used();
    }
    if lacks_sizes {
        builder.remark("the format has no sizes, so each access counts as 1 byte", 0);
    }
    Ok(())
}
