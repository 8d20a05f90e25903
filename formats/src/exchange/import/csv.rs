//! Reads a table as text: finds its header and its separator, and splits its rows.

use std::cmp::Reverse;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::{
    Radix, Result,
    builder::Builder,
    columns::{Cell, Column, Evidence, Header, Row, Rows},
    input::Input,
    lines::{Lines, MAX_LINE, MAX_TITLE, Sample, is_comment, number},
    quoted, refuse,
};

/// A space stands for any run of blanks.
const SEPARATORS: [u8; 5] = *b",;\t| ";

/// Splits lines into fields. A quoted field may go on in the next line.
struct Splitter {
    reader: Reader,
    separator: u8,
    squeezed: Vec<u8>,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// How much of `text` and `ends` is in use, and whether that is a whole row.
    size: usize,
    count: usize,
    is_whole: bool,
}

impl Splitter {
    fn new(separator: u8) -> Self {
        Self {
            reader: ReaderBuilder::new().delimiter(separator).build(),
            separator,
            squeezed: Vec::new(),
            text: vec![0; MAX_LINE + 1],
            ends: vec![0; MAX_LINE + 2],
            size: 0,
            count: 0,
            is_whole: true,
        }
    }

    fn push(&mut self, line: &[u8]) -> Result<()> {
        let squeezed = &mut self.squeezed;
        let mut line = line;
        if self.is_whole {
            self.size = 0;
            self.count = 0;
        }
        if self.separator == b' ' {
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            *squeezed = words.collect::<Vec<_>>().join(&b' ');
            line = squeezed;
        }
        // An empty part would mean the end of the file.
        for part in [line, b"\n"].into_iter().filter(|part| !part.is_empty()) {
            let text = &mut self.text[self.size..];
            let ends = &mut self.ends[self.count..];
            let (result, _, size, count) = self.reader.read_record(part, text, ends);
            self.size += size;
            self.count += count;
            self.is_whole = result == ReadRecordResult::Record;
            if !self.is_whole && result != ReadRecordResult::InputEmpty {
                return refuse(format!("its row has over {MAX_LINE} bytes; close the open quote"));
            }
        }
        Ok(())
    }

    /// Splits a line by itself, and says whether it is a whole row.
    fn split(&mut self, line: &[u8]) -> bool {
        self.reader.reset();
        self.is_whole = true;
        self.push(line).is_ok() && self.is_whole
    }

    #[inline]
    fn field(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |last| self.ends[last]);
        let field = self.text[start..self.ends[index]].trim_ascii();
        // Quotes after a blank are none of the reader's concern.
        field.strip_prefix(b"\"").and_then(|field| field.strip_suffix(b"\"")).unwrap_or(field)
    }

    fn fields(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.count).map(|index| self.field(index))
    }

    fn row(&self, header: &Header) -> Row<'_> {
        let cell = |place| Cell::text(self.field(place));
        header.places.map(|place| place.filter(|&at| at < self.count).map_or(Cell::Empty, cell))
    }
}

/// How a table is written.
pub struct Layout {
    separator: u8,
    line: u64,
    names: Vec<Vec<u8>>,
    header: Header,
}

impl Layout {
    /// Takes the first of the top lines that names the most known columns, `address` among them.
    pub fn find(sample: &Sample) -> Option<Self> {
        let mut candidates = Vec::new();
        for separator in SEPARATORS {
            let mut splitter = Splitter::new(separator);
            let (_, first) = sample.lines.first()?;
            let width = splitter.split(first).then_some(splitter.count);
            let lines = sample.lines.iter().take(MAX_TITLE).map(|line| (line, false));
            for ((line, text), is_comment) in lines.chain(sample.heading.iter().map(|l| (l, true)))
            {
                if splitter.split(text) && (!is_comment || width == Some(splitter.count)) {
                    let names = splitter.fields().map(Vec::from).collect();
                    let header = Header::new(splitter.fields());
                    candidates.push((is_comment, Self { separator, line: *line, names, header }));
                }
            }
        }
        let known = |layout: &Self| layout.header.places.iter().flatten().count();
        // A table that lacks the column should be told so, and not be taken for something else.
        candidates.retain(|(is_comment, layout)| {
            layout.header.has(Column::Address)
                || !is_comment && known(layout) > 1 && layout.is_certain()
        });
        let rank = |(is_comment, layout): &(bool, Self)| {
            let fit = (layout.header.has(Column::Address), known(layout), !is_comment);
            (Reverse(fit), layout.separator == b' ', layout.line, Reverse(layout.names.len()))
        };
        candidates.into_iter().min_by_key(rank).map(|(_, layout)| layout).or_else(|| {
            number(sample.lines.first()?.1.trim_ascii(), 16, "").ok()?;
            let header = Header::new([&b"address"[..]].into_iter());
            Some(Self { separator: b',', line: 0, names: vec![b"address".into()], header })
        })
    }

    /// The header's line; 0 for a bare list of addresses.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Whether its header names both the kind and the address.
    pub fn names_references(&self) -> bool {
        self.header.has(Column::Kind) && self.header.has(Column::Address)
    }

    /// Whether nothing but a table would start so.
    pub fn is_certain(&self) -> bool {
        // A listing with a heading would start with its label or its instruction.
        let places = self.header.places;
        let leads = |column: Column| places[column as usize] == Some(0);
        let is_table = places.iter().flatten().count() > 1 && places.contains(&Some(0));
        let lacks_listing = [Column::Thread, Column::Process, Column::Time];
        self.separator != b' ' && self.names.len() > 1
            || self.names_references()
                && lacks_listing.iter().any(|&column| self.header.has(column))
            || is_table && !leads(Column::Kind) && !leads(Column::Ip)
    }

    /// What the first rows say of the radix.
    fn radix(&self, sample: &Sample) -> Option<Radix> {
        let mut splitter = Splitter::new(self.separator);
        let mut evidence = Evidence::default();
        for (_, text) in sample.lines.iter().filter(|(line, _)| *line > self.line) {
            if splitter.split(text) && !self.is_repeated(&splitter) {
                let row = splitter.row(&self.header);
                evidence.add(row[Column::Address as usize]);
                evidence.add(row[Column::Ip as usize]);
            }
        }
        evidence.radix()
    }

    /// Files that were joined have the header again.
    fn is_repeated(&self, splitter: &Splitter) -> bool {
        splitter.fields().eq(self.names.iter().map(Vec::as_slice))
    }

    fn take(&self, splitter: &Splitter, rows: &mut Rows, builder: &mut Builder) -> Result<()> {
        if let Some(extra) = splitter.fields().skip(self.names.len()).find(|f| !f.is_empty()) {
            let extra = quoted(extra);
            return refuse(format!(
                "{extra} is in no column; quote fields that hold the separator"
            ));
        }
        rows.take(splitter.row(&self.header), builder)
    }
}

pub fn read(input: Input, radix: Option<Radix>, builder: &mut Builder) -> Result<()> {
    let sample = Sample::new(input.head());
    let Some(layout) = Layout::find(&sample) else {
        return refuse(format!(
            "none of its first {MAX_TITLE} lines names a column `address`; add a header"
        ));
    };
    let mut rows = Rows::new(&layout.header, radix, builder)?;
    rows.assume(layout.radix(&sample));
    let mut lines = Lines::new(input.bytes());
    let mut splitter = Splitter::new(layout.separator);
    let mut start = 0;
    while lines.advance()? {
        if splitter.is_whole {
            start = lines.number;
            if start == layout.line || is_comment(lines.line()) {
                continue;
            } else if start < layout.line {
                builder.remark("lines above the header were taken as a title", 1);
                continue;
            }
        }
        let at_line = |error: super::ImportError| error.at(format_args!("line {start}"));
        splitter.push(lines.line()).map_err(at_line)?;
        let is_blank = splitter.fields().all(<[u8]>::is_empty);
        if splitter.is_whole && !is_blank && !layout.is_repeated(&splitter) {
            layout.take(&splitter, &mut rows, builder).map_err(at_line)?;
            lines.used();
        }
    }
    if !splitter.is_whole {
        return refuse(format!("line {start}: a quote is never closed; close it"));
    }
    Ok(())
}
