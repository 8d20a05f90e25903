//! pprof's format: the message `Profile` of its `profile.proto`, compressed with gzip.
//!
//! It needs only two of Protocol Buffers' wire types, which are written here directly: a
//! library's code generator would lengthen every cold build.

use std::{
    io::{self, BufWriter, Write},
    iter,
};

use flate2::{Compression, write::GzEncoder};

use super::{Interned, Profile};

/// A sample repeats its whole stack, so deeper ones lose their outer frames.
const MAX_DEPTH: usize = 1024;

/// The fields of `Profile`.
mod field {
    pub const SAMPLE_TYPE: u64 = 1;
    pub const SAMPLE: u64 = 2;
    pub const MAPPING: u64 = 3;
    pub const LOCATION: u64 = 4;
    pub const FUNCTION: u64 = 5;
    pub const STRING_TABLE: u64 = 6;
    pub const COMMENT: u64 = 13;
    pub const DEFAULT_SAMPLE_TYPE: u64 = 14;
}

impl Profile {
    /// Writes it in pprof's format.
    pub fn write_pprof(&self, out: &mut impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
        let mut put = |field, bytes: &[u8]| out.write_all(&Message::new().bytes(field, bytes).0);
        let mut strings: Vec<&str> = self.names.values.iter().map(String::as_str).collect();
        let mut string = |text| {
            strings.push(text);
            strings.len() as u64 - 1
        };

        let mut default = 0;
        for (index, metric) in self.metrics.iter().enumerate() {
            let name = string(metric.name);
            let unit = string(if metric.unit == "bytes" { "bytes" } else { "count" });
            put(field::SAMPLE_TYPE, &Message::new().number(1, name).number(2, unit).0)?;
            default = if index == self.main_metric { name } else { default };
        }
        let comments: Vec<_> =
            [&self.command].into_iter().chain(&self.warnings).map(|text| string(text)).collect();

        let mut amounts = self.amounts.iter().peekable();
        while let Some(&(&(node, _), _)) = amounts.peek() {
            let mut values = vec![0; self.metrics.len()];
            while let Some((&(_, metric), &amount)) = amounts.next_if(|(key, _)| key.0 == node) {
                values[metric] = amount as u64;
            }
            let stack = iter::successors(Some(node), |&node| self.nodes.values[node].parent);
            let locations = stack.take(MAX_DEPTH).map(|node| id(self.nodes.values[node].frame));
            put(field::SAMPLE, &Message::new().numbers(1, locations).numbers(2, values).0)?;
        }

        let mut modules = Interned::default();
        let mut functions = Interned::default();
        for (index, frame) in self.frames.values.iter().enumerate() {
            let function = id(functions.index(frame.function));
            let location = (Message::new().number(1, id(index)))
                .number(2, id(modules.index(frame.function.module)))
                .number(3, frame.address)
                .bytes(4, &Message::new().number(1, function).number(2, frame.line).0);
            put(field::LOCATION, &location.0)?;
        }
        for (index, &module) in modules.values.iter().enumerate() {
            let mapping = Message::new().number(1, id(index)).number(5, module as u64);
            // It has functions, files, lines and inline frames, so pprof looks for no binary.
            put(field::MAPPING, &(7..=10).fold(mapping, |mapping, has| mapping.number(has, 1)).0)?;
        }
        for (index, function) in functions.values.iter().enumerate() {
            // With no mangled name beside it, pprof leaves the name as it is.
            let message = Message::new().number(1, id(index)).number(2, function.name as u64);
            put(field::FUNCTION, &message.number(4, function.file as u64).0)?;
        }
        for text in strings {
            put(field::STRING_TABLE, text.as_bytes())?;
        }
        let rest = comments
            .into_iter()
            .fold(Message::new(), |rest, text| rest.number(field::COMMENT, text));
        out.write_all(&rest.number(field::DEFAULT_SAMPLE_TYPE, default).0)?;
        out.into_inner()?.finish().map(drop)
    }
}

/// An id must not be 0.
fn id(index: usize) -> u64 {
    index as u64 + 1
}

/// The encoded fields of a message.
struct Message(Vec<u8>);

impl Message {
    fn new() -> Self {
        Self(Vec::new())
    }

    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn numbers(self, field: u64, values: impl IntoIterator<Item = u64>) -> Self {
        self.bytes(field, &values.into_iter().fold(Self::new(), Self::varint).0)
    }

    fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        self = self.varint(field << 3 | 2).varint(bytes.len() as u64);
        self.0.extend(bytes);
        self
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}
