//! A flat form of a trace, without checksums or compression, in which any change reaches the parsers.
//!
//! It is a list of items: a kind of one byte, a length of two, and the content. An item is a frame's
//! unpacked content, but for the kinds named here.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use rewake_formats::trace::*;

pub const CODE: u8 = 7;
const LAYOUT: u8 = 8;
/// A chunk's header. The four items that follow are its columns.
const CHUNK: u8 = 12;
/// Bits to flip in the index, which ends the file.
const INDEX: u8 = 13;
const TRAILER: u8 = 14;
/// Bare instructions, which become a frame of code through [`code_of`].
pub const MACHINE_CODE: u8 = 0x7f;

pub const START: u64 = 0x40_0000;
const PREAMBLE: &[u8] = b"\x89REWAKE\n\x01\0\0\0";

pub type Item = (u8, Vec<u8>);

/// Instructions at [`START`]. A system call captures `rax`; others without a model capture nothing.
pub fn code_of(bytes: &[u8]) -> CodeRuns {
    let mut run = CodeRun { address: START, module: Some((ModuleId(0), 0)), ..CodeRun::default() };
    for instruction in Decoder::new(64, bytes, DecoderOptions::NONE) {
        let general = u16::from(instruction.mnemonic() == Mnemonic::Syscall);
        let capture = Capture { general, ..Capture::default() };
        let encoding = &bytes[instruction.ip() as usize..][..instruction.len()];
        run.push(encoding, (!rewake_isa::is_modelled(&instruction)).then_some(capture));
    }
    CodeRuns { space: SpaceId(0), runs: vec![run] }
}

/// The items of a sound trace file.
pub fn unpack(file: &[u8]) -> Vec<Item> {
    let content = |packed: &[u8]| match packed {
        [] => Vec::new(),
        _ => zstd::decode_all(packed).unwrap(),
    };
    let (mut items, mut rest) = (Vec::new(), &file[PREAMBLE.len()..]);
    loop {
        let kind = rest[0] | rest[3] & 0x80;
        let length = u32::from_le_bytes(rest[4..8].try_into().unwrap());
        let payload;
        (payload, rest) = rest[12..].split_at(length as usize);
        match kind {
            INDEX => return [items, vec![(INDEX, Vec::new())]].concat(),
            CHUNK => {
                let (header, columns): (ChunkHeader, [&[u8]; 4]) =
                    postcard::from_bytes(payload).unwrap();
                items.push((CHUNK, postcard::to_stdvec(&header).unwrap()));
                items.extend(columns.map(|column| (0, content(column))));
            }
            _ => items.push((kind, content(payload))),
        }
    }
}

/// The flat form of items.
pub fn join(items: &[Item]) -> Vec<u8> {
    let item =
        |(kind, bytes): &Item| [&[*kind], &(bytes.len() as u16).to_le_bytes()[..], bytes].concat();
    items.iter().flat_map(item).collect()
}

/// The items in any bytes.
pub fn split(mut flat: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[kind, low, high], rest) = flat.split_first_chunk()?;
        let content;
        (content, flat) = rest.split_at(rest.len().min(u16::from_le_bytes([low, high]).into()));
        Some((kind, content))
    })
}

/// A file whose checksums and compression are right, whatever the flat form holds.
pub fn pack(flat: &[u8]) -> Vec<u8> {
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    let mut packed = |bytes: &[u8]| compressor.compress(bytes).unwrap();
    let (mut file, mut entries, mut count) = (PREAMBLE.to_vec(), Vec::new(), 0usize);
    let mut items = split(flat);
    while let Some((kind, content)) = items.next() {
        let (kind, payload, summary) = match kind {
            INDEX => {
                let mut index = postcard::to_extend(&count, Vec::new()).unwrap();
                index.extend(entries);
                // There is no earlier piece.
                index.push(0);
                index.iter_mut().zip(content).for_each(|(byte, flip)| *byte ^= flip);
                let offset = file.len() as u64;
                append(&mut file, INDEX, &packed(&index));
                append(&mut file, TRAILER, &offset.to_le_bytes());
                break;
            }
            CHUNK => {
                let mut payload = content.to_vec();
                for (_, column) in items.by_ref().take(4) {
                    payload = postcard::to_extend(&packed(column), payload).unwrap();
                }
                (kind, payload, [&[1], content].concat())
            }
            LAYOUT => {
                let key: (u32, u32) = postcard::from_bytes(content).unwrap_or_default();
                (kind, packed(content), postcard::to_extend(&key, vec![2]).unwrap())
            }
            MACHINE_CODE => {
                (CODE, packed(&postcard::to_stdvec(&code_of(content)).unwrap()), vec![0])
            }
            _ => (kind, packed(content), vec![0]),
        };
        let entry = (file.len(), wide_kind(kind), append(&mut file, kind, &payload));
        entries = postcard::to_extend(&entry, entries).unwrap();
        entries.extend(summary);
        count += 1;
    }
    file
}

/// The top bit marks an optional frame.
fn wide_kind(kind: u8) -> u32 {
    u32::from(kind & 0x7f) | u32::from(kind >> 7) << 31
}

/// Adds a frame, and returns its checksum.
fn append(file: &mut Vec<u8>, kind: u8, payload: &[u8]) -> u32 {
    let head = [wide_kind(kind), payload.len() as u32].map(u32::to_le_bytes);
    let checksum = crc32fast::hash(&[head.as_flattened(), payload].concat());
    file.extend([head.as_flattened(), &checksum.to_le_bytes(), payload].concat());
    checksum
}
