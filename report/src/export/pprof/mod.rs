//! pprof's format: the message `Profile` of its `profile.proto`, compressed with gzip.

mod proto;

use std::{
    io::{self, BufWriter, Write},
    iter,
};

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use super::{Interned, Profile};

/// A sample repeats its whole stack, so deeper ones lose their outer frames.
const MAX_DEPTH: usize = 1024;

impl Profile {
    /// Writes it in pprof's format.
    pub fn write_pprof(&self, out: &mut impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
        // A reader merges consecutive messages, so the samples need not all be in memory.
        for sample in self.samples() {
            let part = proto::Profile { sample: vec![sample], ..Default::default() };
            out.write_all(&part.encode_to_vec())?;
        }
        let mut rest =
            proto::Profile { string_table: self.names.values.clone(), ..Default::default() };
        self.describe_run(&mut rest);
        self.describe_code(&mut rest);
        out.write_all(&rest.encode_to_vec())?;
        out.into_inner()?.finish().map(drop)
    }

    /// One for each node that has amounts.
    fn samples(&self) -> impl Iterator<Item = proto::Sample> {
        let mut amounts = self.amounts.iter().peekable();
        iter::from_fn(move || {
            let &(&(node, _), _) = amounts.peek()?;
            let mut value = vec![0; self.metrics.len()];
            while let Some((&(_, metric), &amount)) = amounts.next_if(|(key, _)| key.0 == node) {
                value[metric] = amount;
            }
            let stack = iter::successors(Some(node), |&node| self.nodes.values[node].parent);
            let locations = stack.take(MAX_DEPTH).map(|node| id(self.nodes.values[node].frame));
            Some(proto::Sample { location_id: locations.collect(), value })
        })
    }

    /// Adds the metrics, the command and the warnings.
    fn describe_run(&self, message: &mut proto::Profile) {
        let mut string = |text: &str| {
            message.string_table.push(text.to_owned());
            message.string_table.len() as i64 - 1
        };
        for (index, metric) in self.metrics.iter().enumerate() {
            let name = string(metric.name);
            let unit = string(if metric.unit == "bytes" { "bytes" } else { "count" });
            message.sample_type.push(proto::ValueType { r#type: name, unit });
            if index == self.main_metric {
                message.default_sample_type = name;
            }
        }
        let comments = iter::once(&self.command).chain(&self.warnings);
        message.comment = comments.map(|text| string(text)).collect();
    }

    /// Adds the frames, with their modules and functions.
    fn describe_code(&self, message: &mut proto::Profile) {
        let mut modules = Interned::default();
        let mut functions = Interned::default();
        for (index, frame) in self.frames.values.iter().enumerate() {
            let function_id = id(functions.index(frame.function));
            message.location.push(proto::Location {
                id: id(index),
                mapping_id: id(modules.index(frame.function.module)),
                address: frame.address,
                line: vec![proto::Line { function_id, line: frame.line as i64 }],
            });
        }
        for (index, &module) in modules.values.iter().enumerate() {
            // With all of these, pprof looks for no binary.
            message.mapping.push(proto::Mapping {
                id: id(index),
                filename: module as i64,
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            });
        }
        for (index, function) in functions.values.iter().enumerate() {
            // With no mangled name beside it, pprof leaves the name as it is.
            message.function.push(proto::Function {
                id: id(index),
                name: function.name as i64,
                filename: function.file as i64,
            });
        }
    }
}

/// An id must not be 0.
fn id(index: usize) -> u64 {
    index as u64 + 1
}
