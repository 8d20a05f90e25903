//! Works out from the first lines what the columns of headerless text hold, or asks.
//!
//! Simulators agree on a kind and an address. A number beside those may be a size, a thread, a time or
//! a count of instructions, so it is taken for a size only if it looks like nothing else.

use super::fields::{Fields, MAX_WORDS, is_annotation, value};
use crate::exchange::import::{
    Format, Result,
    columns::{Column, kind_of},
    lines::{MAX_TITLE, Sample, after_prefix, digits, number},
    quoted, refuse,
};

/// How many lines are looked at.
const SAMPLED: usize = 4096;
/// No instruction lies in the first page, so a number below this before the kind is something else.
const FIRST_PAGE: u64 = 0x1000;

/// What each word without a label holds. `None` is not used.
pub type Roles = Vec<Option<Column>>;

struct Record<'a> {
    number: u64,
    line: &'a [u8],
    fields: Fields<'a>,
}

/// The first records of a file.
pub struct Survey<'a> {
    records: Vec<Record<'a>>,
    /// The place of their kind.
    kind: usize,
    is_from_valgrind: bool,
}

impl<'a> Survey<'a> {
    /// Finds nothing unless most lines below a title are records.
    pub fn new(sample: &'a Sample) -> Option<Self> {
        let lines = sample.lines.iter().take(SAMPLED).filter(|(_, line)| !is_annotation(line));
        let lines =
            lines.map(|(number, line)| Record { number: *number, line, fields: Fields::new(line) });
        let mut records = Vec::from_iter(lines);
        let has_digits = records.iter().all(|record| record.fields.kind_place().is_none());
        let place = |record: &Record| match has_digits {
            true => digit_kind_place(&record.fields),
            false => record.fields.kind_place(),
        };
        let count = |kind| records.iter().filter(|record| place(record) == Some(kind)).count();
        let kind = (0..MAX_WORDS).rev().max_by_key(|&kind| count(kind))?;
        let title =
            records.iter().take(MAX_TITLE + 1).position(|record| place(record) == Some(kind))?;
        let below_title = records.len() - title;
        records.retain(|record| place(record) == Some(kind));
        // Without a 0, such digits may as well be sizes.
        let is_kind = !has_digits || records.iter().any(|record| record.fields.word(kind) == b"0");
        let survey = Self { records, kind, is_from_valgrind: sample.is_from_valgrind };
        (is_kind && 2 * survey.records.len() >= below_title).then_some(survey)
    }

    /// Whether the line with this number is among the records.
    pub fn has_line(&self, number: u64) -> bool {
        self.records.iter().any(|record| record.number == number)
    }

    /// Whether a listing of this format would read the records as they are meant.
    pub fn agrees_with(&self, format: Format) -> bool {
        if self.has_labels() {
            return false;
        }
        let has_fetches = self.column(self.kind).any(|word| kind_of(word) == Some(None));
        match format {
            Format::Lackey
                if self.has_only_letters(0, b"ilsm") && self.column(2).next().is_some() =>
            {
                let is_native = |record: &Record| {
                    let is_indented = matches!(record.line, [b' ', b'L' | b'S' | b'M', b' ', ..]);
                    let mut parts = record.line.trim_ascii().split(|&byte| byte == b',');
                    let has_space = parts.next().is_some_and(|first| first.contains(&b' '));
                    is_indented || has_space && parts.count() == 1
                };
                // Courses that count instructions in the third column write `l 0x7ffc10 1`.
                let is_spelled_so = |record: &Record| {
                    record.fields.word(0)[0].is_ascii_uppercase()
                        && after_prefix(record.fields.word(1)).is_none()
                };
                has_fetches
                    || self.is_from_valgrind
                    || self.records.iter().all(is_native)
                    || self.records.iter().all(is_spelled_so) && self.may_be_size(2, 10)
                    || self.is_surely_size(2)
            }
            Format::Dinero if self.has_only_letters(0, b"rwim") => {
                let has_sizes = self.column(2).next().is_some();
                self.may_be_size(2, 16) || has_fetches && has_sizes && !self.may_be_size(2, 10)
            }
            // A comment after Dinero's own label may say the same in words.
            Format::Dinero => {
                self.kind > 1
                    && self.records.iter().all(|record| {
                        let label = super::spelled_kind(record.fields.word(0));
                        kind_of(label) == kind_of(record.fields.word(self.kind))
                    })
            }
            Format::Pinatrace if self.has_only_letters(1, b"rw") => {
                self.starts_with_ip()
                    && (self.column(3).next().is_none() || self.may_be_size(3, 10))
            }
            _ => false,
        }
    }

    pub fn roles(&self) -> Result<Roles> {
        let width = self.records.iter().map(|record| record.fields.plain().len()).max();
        let mut roles = vec![None; width.unwrap_or_default()];
        roles[self.kind] = Some(Column::Kind);
        let mut known = self.kind + 1;
        if !self.has_label(Column::Address) {
            let address = self.address_place(roles.len());
            roles.resize(roles.len().max(address + 1), None);
            roles[address] = Some(Column::Address);
            known = known.max(address + 1);
        }
        if self.starts_with_ip() {
            roles[0] = Some(Column::Ip);
        }
        let is_from_pin = roles[0] == Some(Column::Ip) || self.has_label(Column::Ip);
        let may_be_size = self.may_be_size(known, 10);
        let is_dinero_like = self.kind == 0 && self.has_only_letters(0, b"rwi");
        let has_size = self.is_surely_size(known) || may_be_size && (is_from_pin || is_dinero_like);
        if has_size && !self.has_label(Column::Size) {
            roles[known] = Some(Column::Size);
            known += 1;
        }
        // Pin's example prints the value after the size.
        let value_place = (is_from_pin && has_size).then_some(known);
        let is_unclear = |place: usize| {
            let is_number = self.column(place).any(|word| word[0].is_ascii_digit());
            roles[place].is_none() && Some(place) != value_place && (place < known || is_number)
        };
        match (0..roles.len()).find(|&place| is_unclear(place)) {
            Some(place) => self.ask(&roles, place),
            None => Ok(roles),
        }
    }

    fn ask(&self, roles: &Roles, place: usize) -> Result<Roles> {
        let mut records = self.records.iter();
        let found = records.find(|record| !record.fields.word(place).is_empty());
        let record = found.unwrap_or(&self.records[0]);
        let with = |name: &'static str| {
            let role = |(at, role): (usize, &Option<Column>)| match role {
                _ if at == place => name,
                Some(column) => column.name(),
                None => "skip",
            };
            Vec::from_iter(roles.iter().enumerate().map(role)).join(",")
        };
        let guess = if place < self.kind { "thread" } else { "size" };
        let is_dinero_like = place == 2 && self.has_only_letters(0, b"rwim");
        let dinero =
            if is_dinero_like { "; for hexadecimal sizes, pass --format dinero" } else { "" };
        refuse(format!(
            "line {}: column {}, {}, may be a size, a thread, a time, an instruction's address or a count; \
             say which, as in --columns {}, or leave it out with --columns {}{dinero}",
            record.number,
            place + 1,
            quoted(record.fields.word(place)),
            with(guess),
            with("skip"),
        ))
    }

    /// The words at a place, in the records that have one.
    fn column(&self, place: usize) -> impl Iterator<Item = &'a [u8]> {
        self.records
            .iter()
            .map(move |record| record.fields.word(place))
            .filter(|word| !word.is_empty())
    }

    pub fn has_labels(&self) -> bool {
        Column::ALL.into_iter().any(|column| self.has_label(column))
    }

    fn has_label(&self, column: Column) -> bool {
        self.records.iter().any(|record| record.fields.has_label(column))
    }

    fn has_only_letters(&self, place: usize, letters: &[u8]) -> bool {
        let is_one =
            |word: &[u8]| word.len() == 1 && letters.contains(&word[0].to_ascii_lowercase());
        self.kind == place && self.column(place).all(is_one)
    }

    fn largest(&self, place: usize) -> Option<u64> {
        self.column(place).filter_map(value).max()
    }

    /// Whether a column has `0x` or letters, which counts and times do not.
    fn is_hexadecimal(&self, place: usize) -> bool {
        self.column(place).any(|word| value(word).is_some() && digits(word, 10).is_none())
    }

    /// Whether the records start as Pin's do: `0x401110: R 0x604040`.
    fn starts_with_ip(&self) -> bool {
        let has_colon = |record: &Record| {
            let line = record.line.trim_ascii_start();
            line.iter().find(|byte| !byte.is_ascii_alphanumeric()) == Some(&b':')
        };
        let is_large = |place| self.largest(place) >= Some(FIRST_PAGE);
        let is_address = |place| self.is_hexadecimal(place) && is_large(place);
        let is_possible =
            self.kind == 1 && self.largest(2).is_some() && !self.has_label(Column::Ip);
        is_possible
            && match self.records.iter().all(has_colon) {
                true => self.is_hexadecimal(0) || is_large(0),
                false => is_address(0) && is_address(2),
            }
    }

    /// The column that looks most like addresses. Among equals, that is the one after the kind.
    fn address_place(&self, width: usize) -> usize {
        let after = self.kind + 1;
        let rank = |&place: &usize| {
            let is_large = self.largest(place) >= Some(FIRST_PAGE);
            let is_hexadecimal = self.is_hexadecimal(place);
            (
                is_large && is_hexadecimal,
                is_large,
                is_hexadecimal,
                place == after,
                place + 1 == self.kind,
            )
        };
        let numbers =
            (0..width).filter(|&place| place != self.kind && self.largest(place).is_some());
        numbers.max_by_key(rank).filter(|_| !self.starts_with_ip()).unwrap_or(after)
    }

    /// What the accesses have at a place, read as sizes.
    fn sizes(&self, place: usize, radix: u32) -> Vec<u64> {
        let is_access = |record: &&Record| kind_of(record.fields.word(self.kind)) != Some(None);
        let words = self.records.iter().filter(is_access).map(|record| record.fields.word(place));
        let size = |word| number(word, radix, "").unwrap_or(0);
        words.filter(|word| !word.is_empty()).map(size).collect()
    }

    /// Sizes are never 0, and nearly always a power of two that fits in a register.
    fn may_be_size(&self, place: usize, radix: u32) -> bool {
        let sizes = self.sizes(place, radix);
        let usual = sizes.iter().filter(|&&size| size.is_power_of_two() && size <= 64).count();
        !sizes.is_empty() && !sizes.contains(&0) && 10 * usual >= 9 * sizes.len()
    }

    /// A few threads or short gaps can pass for sizes too, but are mostly below 4.
    fn is_surely_size(&self, place: usize) -> bool {
        let sizes = self.sizes(place, 10);
        let large = sizes.iter().filter(|&&size| size >= 4).count();
        self.may_be_size(place, 10) && 2 * large > sizes.len()
    }
}

/// The place of the kind in a line such as `0x7ffc10 1`. With the digit first, the line is Dinero's.
fn digit_kind_place(fields: &Fields) -> Option<usize> {
    match fields.plain() {
        [address, b"0" | b"1" | b"2"] if address.len() > 2 && value(address).is_some() => Some(1),
        _ => None,
    }
}
