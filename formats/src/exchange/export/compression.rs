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

/// A buffered writer that must be finished.
pub struct Compressor<'w>(io::BufWriter<Box<dyn Encoder + 'w>>);

impl<'w> Compressor<'w> {
    /// Compresses for a name that ends in `.gz`, `.xz`, `.bz2`, `.zst`, `.lz4` or `.sz`.
    pub fn new(name: &Path, out: &'w mut (impl Write + Send)) -> io::Result<Self> {
        let encoder: Box<dyn Encoder> =
            match name.extension().unwrap_or_default().as_encoded_bytes() {
                b"gz" => Box::new(flate2::write::GzEncoder::new(out, flate2::Compression::new(3))),
                b"xz" => Box::new(lzma_rust2::XzWriter::new(
                    out,
                    lzma_rust2::XzOptions::with_preset(XZ_PRESET),
                )?),
                b"bz2" => Box::new(bzip2::write::BzEncoder::new(out, bzip2::Compression::fast())),
                b"zst" => Box::new(zstd::Encoder::new(out, 0)?),
                b"lz4" => Box::new(lz4_flex::frame::FrameEncoder::new(out)),
                b"sz" => Box::new(snap::write::FrameEncoder::new(out)),
                b"zip" => {
                    return Err(io::Error::other("cannot write zip archives; end the name in .gz"));
                }
                _ => Box::new(out),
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
