//! Compresses an exported file as its name says, since other tools go by that.

use std::{
    io::{self, Write},
    path::Path,
};

/// Traces are so regular that higher levels cost much time for little gain.
const XZ_PRESET: u32 = 1;

trait Encoder: Write + Send {
    fn end(self: Box<Self>) -> io::Result<()>;
}

macro_rules! encoders {
    ($($type:ty),*) => {$(
        impl<W: Write + Send> Encoder for $type {
            fn end(self: Box<Self>) -> io::Result<()> {
                self.finish().map(drop).map_err(io::Error::other)
            }
        }
    )*};
}

encoders!(
    bzip2::write::BzEncoder<W>,
    flate2::write::GzEncoder<W>,
    lz4_flex::frame::FrameEncoder<W>,
    lzma_rust2::XzWriter<W>,
    zstd::Encoder<'_, W>
);

impl<W: Write + Send> Encoder for snap::write::FrameEncoder<W> {
    fn end(mut self: Box<Self>) -> io::Result<()> {
        self.flush()
    }
}

impl<W: Write + Send> Encoder for &mut W {
    fn end(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}

/// A way to compress a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// `.gz`
    Gzip,
    /// `.xz`
    Xz,
    /// `.bz2`
    Bzip2,
    /// `.zst`
    Zstd,
    /// `.lz4`
    Lz4,
    /// `.sz`
    Snappy,
}

/// Endings that promise a compression, but none that is written here under that name.
const OTHER_ENDINGS: [&str; 13] =
    ["7z", "br", "bzip2", "gzip", "lz", "lzma", "lzo", "snappy", "tgz", "txz", "z", "zip", "zstd"];

impl Compression {
    /// All of them.
    pub const ALL: [Self; 6] =
        [Self::Gzip, Self::Xz, Self::Bzip2, Self::Zstd, Self::Lz4, Self::Snappy];

    /// What a file's name ends in, after the dot.
    pub fn ending(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Xz => "xz",
            Self::Bzip2 => "bz2",
            Self::Zstd => "zst",
            Self::Lz4 => "lz4",
            Self::Snappy => "sz",
        }
    }

    /// The one that a name asks for, if any. It must be among the usable ones.
    pub fn of_name(name: &Path, usable: &[Self]) -> Result<Option<Self>, String> {
        let ending = name.extension().unwrap_or_default().to_string_lossy();
        let found = usable.iter().copied().find(|compression| compression.ending() == ending);
        let mut known = Self::ALL.map(Self::ending).into_iter().chain(OTHER_ENDINGS);
        if found.is_some() || !known.any(|known| known.eq_ignore_ascii_case(&ending)) {
            return Ok(found);
        }
        let endings = Vec::from_iter(usable.iter().map(|usable| format!(".{}", usable.ending())));
        let others = match &endings[..] {
            [] => String::new(),
            _ => format!(", or use one that works: {}", endings.join(", ")),
        };
        Err(format!("leave .{ending} out of the name{others}"))
    }
}

/// A buffered writer that must be finished.
pub struct Compressor<'w>(io::BufWriter<Box<dyn Encoder + 'w>>);

impl<'w> Compressor<'w> {
    /// Without a compression, it passes the bytes on as they are.
    pub fn new(how: Option<Compression>, out: &'w mut (impl Write + Send)) -> io::Result<Self> {
        use Compression::*;
        let encoder: Box<dyn Encoder> = match how {
            None => Box::new(out),
            Some(Gzip) => Box::new(flate2::write::GzEncoder::new(out, flate2::Compression::new(3))),
            Some(Xz) => Box::new(lzma_rust2::XzWriter::new(
                out,
                lzma_rust2::XzOptions::with_preset(XZ_PRESET),
            )?),
            Some(Bzip2) => Box::new(bzip2::write::BzEncoder::new(out, bzip2::Compression::fast())),
            Some(Zstd) => Box::new(zstd::Encoder::new(out, 0)?),
            Some(Lz4) => Box::new(lz4_flex::frame::FrameEncoder::new(out)),
            Some(Snappy) => Box::new(snap::write::FrameEncoder::new(out)),
        };
        Ok(Self(io::BufWriter::with_capacity(1 << 16, encoder)))
    }

    /// Writes what is left.
    pub fn finish(self) -> io::Result<()> {
        self.0.into_inner()?.end()
    }
}

impl Write for Compressor<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
