//! What the columns of a table mean, be it text or Parquet.

use rustc_hash::FxHashMap;

use super::{
    Radix, Result,
    builder::{Builder, MAX_THREADS},
    lines::{after_prefix, digits, number},
    quoted, refuse,
};
use crate::trace::AccessKind;

/// The longest name of a thread or process.
const MAX_LABEL: usize = 256;
/// Keeps the numbers that stand for names apart from others.
const NAMED: u64 = 1 << 63;
/// The most unknown columns that a remark names.
const NAMED_COLUMNS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Address,
    Ip,
    Kind,
    Size,
    Thread,
    Process,
    Time,
    Position,
}

impl Column {
    pub const ALL: [Self; NAMES.len()] = {
        use Column::*;
        [Address, Ip, Kind, Size, Thread, Process, Time, Position]
    };

    pub fn name(self) -> &'static str {
        NAMES[self as usize][0]
    }

    /// The one that has this among its names.
    pub fn named(word: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|&column| is_among(word, NAMES[column as usize]))
    }
}

/// Whether a word is one of some that are in lower case. Its own case and underscores do not matter.
#[inline]
fn is_among(word: &[u8], known: &[&str]) -> bool {
    let letters = || word.iter().filter(|&&byte| byte != b'_').map(u8::to_ascii_lowercase);
    known.iter().any(|known| known.len() <= word.len() && known.bytes().eq(letters()))
}

/// Each column's names, in the order of the enum. The first is our own.
const NAMES: [&[&str]; 8] = [
    &["address", "addr", "vaddr", "ea", "memoryaddress", "dataaddress"],
    &["ip", "pc", "rip"],
    &["kind", "type", "op", "operation", "rw", "access", "accesstype"],
    &["size", "bytes", "length", "len"],
    &["thread", "tid", "threadid"],
    &["process", "pid", "processid"],
    &["time", "timestamp", "cycle", "tick"],
    &["position"],
];

#[derive(Clone, Copy, Default)]
pub enum Cell<'a> {
    #[default]
    Empty,
    Number(u64),
    Text(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub fn text(text: &'a [u8]) -> Self {
        match text.trim_ascii() {
            b"" | b"NA" | b"N/A" | b"NaN" | b"nan" | b"NULL" | b"null" | b"None" => Self::Empty,
            // A spreadsheet keeps digits as text if an apostrophe leads them.
            [b'\'', text @ ..] | text => Self::Text(text),
        }
    }
}

/// A row's cells, by [`Column`].
pub type Row<'a> = [Cell<'a>; NAMES.len()];

/// Where the known columns are among a table's.
pub struct Header {
    /// By [`Column`].
    pub places: [Option<usize>; NAMES.len()],
    unknown: Vec<String>,
    repeated: Option<&'static str>,
}

impl Header {
    /// Case, punctuation and a unit in brackets do not matter. Our own name wins over another.
    pub fn new<'a>(names: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let simplify = |name: &[u8]| -> String {
            let name = name.iter().take_while(|byte| !matches!(byte, b'(' | b'['));
            let name = name.filter(|byte| byte.is_ascii_alphanumeric());
            name.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
        };
        let simple = names.clone().map(simplify).collect::<Vec<_>>();
        let mut repeated = None;
        let places = NAMES.map(|known| {
            let found = known.iter().find(|name| simple.iter().any(|other| other == *name))?;
            let mut places = (0..simple.len()).filter(|&place| simple[place] == *found);
            let first = places.next();
            repeated = repeated.or(places.next().map(|_| *found));
            first
        });
        let is_unknown = |&(place, name): &(usize, &[u8])| {
            !places.contains(&Some(place)) && !name.trim_ascii().is_empty()
        };
        let unknown = names.enumerate().filter(is_unknown).take(NAMED_COLUMNS + 1);
        Self { places, unknown: unknown.map(|(_, name)| quoted(name)).collect(), repeated }
    }

    pub fn has(&self, column: Column) -> bool {
        self.places[column as usize].is_some()
    }
}

/// What the addresses seen so far say of their radix.
#[derive(Default)]
pub struct Evidence {
    has_letters: bool,
    is_decimal: bool,
}

impl Evidence {
    pub fn add(&mut self, cell: Cell) {
        let Cell::Text(word) = cell else { return };
        if after_prefix(word).is_none() {
            let decimal = number(word, 10, "").is_ok();
            let hexadecimal = digits(word, 16).is_some();
            self.has_letters |= hexadecimal && !decimal;
            self.is_decimal |= decimal && !hexadecimal;
        }
    }

    pub fn radix(&self) -> Option<Radix> {
        match (self.has_letters, self.is_decimal) {
            (true, false) => Some(Radix::Hexadecimal),
            (false, true) => Some(Radix::Decimal),
            _ => None,
        }
    }
}

/// Turns rows into steps.
pub struct Rows {
    has_kinds: bool,
    has_threads: bool,
    has_times: bool,
    radix: Option<Radix>,
    /// The numbers that stand for names of threads and processes.
    labels: FxHashMap<Vec<u8>, u64>,
    are_named: Option<bool>,
    position: Option<u64>,
}

impl Rows {
    pub fn new(header: &Header, radix: Option<Radix>, builder: &mut Builder) -> Result<Self> {
        if !header.has(Column::Address) {
            return refuse("it has no column `address`; name one so");
        } else if let Some(name) = header.repeated {
            return refuse(format!("it has two columns `{name}`; rename one"));
        }
        if !header.unknown.is_empty() {
            let mut names = header.unknown.clone();
            names.iter_mut().skip(NAMED_COLUMNS).for_each(|name| *name = "more".into());
            builder.remark(&format!("these columns were not used: {}", names.join(", ")), 0);
        }
        if !header.has(Column::Kind) {
            builder.remark("there is no column `kind`, so each access counts as a load", 0);
        }
        Ok(Self {
            has_kinds: header.has(Column::Kind),
            has_threads: header.has(Column::Thread),
            has_times: header.has(Column::Time),
            radix,
            labels: FxHashMap::default(),
            are_named: None,
            position: None,
        })
    }

    /// Takes a radix that the rows suggest, unless the user has named one.
    pub fn assume(&mut self, radix: Option<Radix>) {
        self.radix = self.radix.or(radix);
    }

    pub fn take(&mut self, row: Row, builder: &mut Builder) -> Result<()> {
        let [address, ip, kind, size, thread, process, time, position] = row;
        let missing = |what| refuse(format!("the {what} is missing; add it or remove the row"));
        let thread = match self.label(thread)? {
            None if self.has_threads => missing("thread")?,
            thread => thread.unwrap_or(0),
        };
        // A stray word among numbers would be one more thread.
        let is_named = thread & NAMED != 0 && !self.labels.is_empty();
        if self.are_named.replace(is_named) == Some(!is_named) {
            return refuse(
                "one thread has a name and another a number; give all the one or the other",
            );
        }
        builder.switch(self.label(process)?.unwrap_or(0), thread);
        if self.has_times {
            builder.happen_at(decimal(time, "time")?.map_or_else(|| missing("time"), Ok)?)?;
        }
        let address = self.address(address, "address")?;
        let ip = self.address(ip, "ip")?;
        let size = decimal(size, "size")?;
        let position = decimal(position, "position")?;
        let is_later = std::mem::replace(&mut self.position, position) != position;
        let kind = if self.has_kinds { access_kind(kind)? } else { Some(AccessKind::Load) };
        let Some(kind) = kind else {
            let ip = ip.or(address).map_or_else(|| missing("address"), Ok)?;
            return builder.instruction(ip, size.unwrap_or(0));
        };
        let address = address.map_or_else(|| missing("address"), Ok)?;
        if is_later {
            builder.repeat()?;
        }
        ip.map_or(Ok(()), |ip| builder.at(ip))?;
        if size.is_none() {
            builder.remark("accesses have no size, and count as 1 byte", 1);
        }
        builder.access(kind, address, size.unwrap_or(1))
    }

    #[inline]
    fn address(&self, cell: Cell, what: &str) -> Result<Option<u64>> {
        let Cell::Text(word) = cell else { return decimal(cell, what) };
        let radix = match (self.radix, digits(word, 10), digits(word, 16)) {
            (Some(Radix::Decimal), ..) => 10,
            (Some(Radix::Hexadecimal), ..) => 16,
            (None, Some(decimal), Some(hexadecimal)) if decimal != hexadecimal => {
                let word = quoted(word);
                return refuse(format!(
                    "the {what} {word} may be decimal or hexadecimal; pass --radix 10 or --radix 16"
                ));
            }
            (None, _, Some(_)) => 16,
            (None, _, None) => 10,
        };
        number(word, radix, what).map(Some)
    }

    fn label(&mut self, cell: Cell) -> Result<Option<u64>> {
        let Cell::Text(word) = cell else { return decimal(cell, "") };
        if let Some(number) = digits(word, 10).or_else(|| self.labels.get(word).copied()) {
            return Ok(Some(number));
        } else if word.len() > MAX_LABEL || self.labels.len() > 2 * MAX_THREADS {
            return refuse(format!("the name {} is too long; number the threads", quoted(word)));
        }
        let next = number(word, 10, "").unwrap_or(NAMED | self.labels.len() as u64);
        Ok(Some(*self.labels.entry(word.into()).or_insert(next)))
    }
}

#[inline]
fn decimal(cell: Cell, what: &str) -> Result<Option<u64>> {
    match cell {
        Cell::Empty => Ok(None),
        Cell::Number(number) => Ok(Some(number)),
        Cell::Text(word) => number(word, 10, what).map(Some),
    }
}

/// The kind that a word stands for, if any. The inner `None` is an instruction.
#[inline]
pub fn kind_of(word: &[u8]) -> Option<Option<AccessKind>> {
    const LOADS: &[&str] =
        &["load", "r", "l", "read", "ld", "rd", "lw", "ldr", "memread", "readreq", "pmemrd"];
    const STORES: &[&str] =
        &["store", "w", "s", "write", "st", "wr", "sw", "str", "memwrite", "writereq", "pmemwr"];
    const FETCHES: &[&str] =
        &["instruction", "i", "instr", "inst", "insn", "fetch", "ifetch", "pfetch"];
    const WORDS: [(Option<AccessKind>, &[&str]); 4] = [
        (Some(AccessKind::Load), LOADS),
        (Some(AccessKind::Store), STORES),
        (None, FETCHES),
        (Some(AccessKind::Modify), &["modify", "m", "rmw", "rw"]),
    ];
    WORDS.iter().find(|(_, words)| is_among(word, words)).map(|&(kind, _)| kind)
}

/// None for an instruction.
fn access_kind(cell: Cell) -> Result<Option<AccessKind>> {
    let shown = match cell {
        Cell::Empty => "missing".into(),
        Cell::Number(number) => number.to_string(),
        Cell::Text(word) if let Some(kind) = kind_of(word) => return Ok(kind),
        Cell::Text(word) => quoted(word),
    };
    refuse(format!("the kind is {shown}; write instruction, load, store or modify"))
}
