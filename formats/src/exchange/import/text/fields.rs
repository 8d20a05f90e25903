//! Splits a line of headerless text into its fields.

use crate::exchange::import::{
    columns::{Cell, Column, Row, kind_of},
    lines::{after_prefix, digits, words},
};

/// Later words of a line are ignored.
pub const MAX_WORDS: usize = 16;

/// What Pin tools write before the name of the code that the next accesses come from.
const ANNOTATIONS: [&str; 9] =
    ["rtn", "routine", "func", "function", "img", "image", "sec", "bbl", "trace"];

pub struct Fields<'a> {
    words: [&'a [u8]; MAX_WORDS],
    count: usize,
    /// The values that follow their column's name, as in `TID: 7` or `size=8`.
    pub labelled: Row<'a>,
}

/// A number's value if it is read as hexadecimal, or at least that it is large.
pub fn value(word: &[u8]) -> Option<u64> {
    let long_decimal = || digits(word, 10);
    digits(after_prefix(word).unwrap_or(word), 16).or_else(long_decimal)
}

/// Whether a line is one such as `RTN: main`.
pub fn is_annotation(line: &[u8]) -> bool {
    let first = words(line).next().unwrap_or_default();
    ANNOTATIONS.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(first))
}

impl<'a> Fields<'a> {
    pub fn new(line: &'a [u8]) -> Self {
        let mut fields = Self { words: [&[]; MAX_WORDS], count: 0, labelled: Row::default() };
        let mut words = words(line).take(MAX_WORDS).peekable();
        while let Some(word) = words.next() {
            // `ea` is a number as well as a name.
            let may_be_label =
                word.len() > 1 && word[0].is_ascii_alphabetic() && value(word).is_none();
            let label = may_be_label.then(|| Column::named(word)).flatten();
            if let Some(column) = label.filter(|_| kind_of(word).is_none())
                && let Some(next) = words.next_if(|next| Column::named(next).is_none())
            {
                // The kind is found by its spelling, with or without a label.
                if matches!(column, Column::Kind) {
                    fields.push(next);
                } else {
                    fields.labelled[column as usize] = Cell::text(next);
                }
            } else {
                fields.push(if word.eq_ignore_ascii_case(b"(nil)") { b"0x0" } else { word });
            }
        }
        fields
    }

    fn push(&mut self, word: &'a [u8]) {
        self.words[self.count] = word;
        self.count += 1;
    }

    /// The words without a label.
    pub fn plain(&self) -> &[&'a [u8]] {
        &self.words[..self.count]
    }

    /// One of those, or nothing.
    pub fn word(&self, place: usize) -> &'a [u8] {
        self.words.get(place).copied().unwrap_or_default()
    }

    pub fn has_label(&self, column: Column) -> bool {
        !self.labelled[column as usize].is_empty()
    }

    /// Where the kind is, if the line looks like a record: it has a kind and a number.
    pub fn kind_place(&self) -> Option<usize> {
        let is_number = |word: &[u8]| value(word).is_some() && word.iter().any(u8::is_ascii_digit);
        let has_number = self.plain().iter().any(|word| is_number(word))
            || matches!(self.labelled[Column::Address as usize], Cell::Text(word) if is_number(word));
        self.plain().iter().position(|word| kind_of(word).is_some()).filter(|_| has_number)
    }
}
