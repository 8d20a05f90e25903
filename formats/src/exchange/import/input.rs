//! Unpacks the input, whatever it is compressed with, and keeps that within limits.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek},
    rc::Rc,
};

use super::{ImportError, ImportOptions, Result, refuse, zip};

/// How much of the start is there to be looked at before reading.
const HEAD_SIZE: u64 = 1 << 18;
/// As in a zip archive of gzip files.
const MAX_LAYERS: usize = 2;
/// A file may unpack to this much, and so much more for each of its bytes. Real traces of tight loops
/// reach a tenth of that ratio with xz.
const FREE_SIZE: u64 = 64 << 20;
const SIZE_PER_BYTE: u64 = 50_000;
/// Four times the dictionary of `xz -9`.
const XZ_MEMORY_KIB: u32 = 257 << 10;

pub const PARQUET_MAGIC: &[u8] = b"PAR1";

/// A failure to read, as the user should see it.
pub fn unreadable(error: io::Error) -> ImportError {
    ImportError::Input(match error.kind() {
        ErrorKind::FileTooLarge => error.to_string(),
        _ => {
            let cause = error.to_string().replace(char::is_control, " ");
            format!("it is cut or damaged ({cause}); copy or make it again")
        }
    })
}

/// Refuses what has unpacked to more than is allowed for so many bytes of input.
pub fn check_size(unpacked: u64, packed: u64, max_size: Option<u64>) -> io::Result<()> {
    let limit = max_size.unwrap_or(packed.saturating_mul(SIZE_PER_BYTE).saturating_add(FREE_SIZE));
    if unpacked <= limit {
        return Ok(());
    }
    let what =
        format!("it unpacks to over {limit} bytes; if you trust it, pass a larger --max-size");
    Err(io::Error::new(ErrorKind::FileTooLarge, what))
}

/// Tells a function how many bytes have passed so far. That may refuse them.
struct Metered<R, F> {
    inner: R,
    count: u64,
    check: F,
}

impl<R: Read, F: Fn(u64) -> io::Result<()>> Read for Metered<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.inner.read(buffer)?;
        self.count += size as u64;
        (self.check)(self.count).map(|()| size)
    }
}

/// Unpacked bytes.
pub struct Input<'a> {
    head: Vec<u8>,
    rest: Box<dyn Read + 'a>,
    /// The file that holds exactly these bytes, if there is one.
    file: Option<File>,
}

impl<'a> Input<'a> {
    pub fn of_file(file: File, options: &ImportOptions) -> Result<Self> {
        let size = file.metadata().ok().filter(|data| data.is_file()).map(|data| data.len());
        let copy = size.and_then(|_| file.try_clone().ok());
        Self::unpack(file, copy, size.unwrap_or(0), options.max_size)
    }

    pub fn of_stream(stream: impl Read + 'a, options: &ImportOptions) -> Result<Self> {
        Self::unpack(stream, None, 0, options.max_size)
    }

    fn unpack(
        stream: impl Read + 'a,
        file: Option<File>,
        size: u64,
        max_size: Option<u64>,
    ) -> Result<Self> {
        let packed = Rc::new(Cell::new(size));
        let seen = packed.clone();
        let check = move |count: u64| {
            seen.set(count.max(size));
            Ok(())
        };
        let mut input = Self::new(Box::new(Metered { inner: stream, count: 0, check }), file)?;
        for _ in 0..=MAX_LAYERS {
            let inner: Box<dyn Read> = match input.head[..] {
                [0x1f, 0x8b, 8, ..] => {
                    Box::new(flate2::bufread::MultiGzDecoder::new(input.bytes()))
                }
                [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(
                    lzma_rust2::XzReader::new_mem_limit(input.bytes(), true, XZ_MEMORY_KIB),
                ),
                [b'B', b'Z', b'h', _, 0x31 | 0x17, 0x41 | 0x72, ..] => {
                    Box::new(bzip2::bufread::MultiBzDecoder::new(input.bytes()))
                }
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, 4, 0, 0, 0, ..] => {
                    Box::new(zstd::Decoder::with_buffer(input.bytes()).map_err(unreadable)?)
                }
                [0x04, 0x22, 0x4d, 0x18, ..] => {
                    Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(input.bytes())))
                }
                [0xff, 6, 0, 0, b's', b'N', ..] => {
                    Box::new(snap::read::FrameDecoder::new(input.bytes()))
                }
                [b'P', b'K', 3, 4, ..] => Box::new(zip::Members::new(input.into_file()?)?),
                _ => return Ok(input),
            };
            let packed = packed.clone();
            let check = move |count| check_size(count, packed.get(), max_size);
            input = Self::new(Box::new(Metered { inner, count: 0, check }), None)?;
        }
        refuse(format!("it is compressed more than {MAX_LAYERS} times over; unpack it first"))
    }

    fn new(mut rest: Box<dyn Read + 'a>, file: Option<File>) -> Result<Self> {
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_SIZE).read_to_end(&mut head).map_err(unreadable)?;
        if head.is_empty() {
            return refuse("it is empty; check the command that made it");
        }
        Ok(Self { head, rest, file })
    }

    /// Its first bytes.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// All its bytes.
    pub fn bytes(self) -> impl BufRead + 'a {
        BufReader::with_capacity(1 << 16, Cursor::new(self.head).chain(self.rest))
    }

    /// For formats that have their index last. What is no plain file goes to a temporary one.
    pub fn into_file(mut self) -> Result<File> {
        if let Some(file) = self.file.take() {
            return Ok(file);
        }
        let unwritable = |error| {
            ImportError::Input(format!("cannot keep a copy ({error}); set TMPDIR, or name a file"))
        };
        let mut file = tempfile::tempfile().map_err(unwritable)?;
        let mut bytes = self.bytes();
        while let some @ [_, ..] = bytes.fill_buf().map_err(unreadable)? {
            let size = some.len();
            io::Write::write_all(&mut file, some).map_err(unwritable)?;
            bytes.consume(size);
        }
        file.rewind().map_err(unwritable)?;
        Ok(file)
    }

    /// For a binary format whose records all have this size.
    pub fn records(self, size: usize) -> Records<'a> {
        let bytes = Box::new(Cursor::new(self.head).chain(self.rest));
        Records { bytes, size, buffer: Vec::new(), used: 0, passed: 0 }
    }
}

/// The records of a binary format, one at a time.
pub struct Records<'a> {
    bytes: Box<dyn Read + 'a>,
    size: usize,
    buffer: Vec<u8>,
    /// How much of the buffer has been given out, and how many bytes came before it.
    used: usize,
    passed: u64,
}

impl Records<'_> {
    #[inline]
    pub fn read(&mut self) -> Result<Option<&[u8]>> {
        if self.used == self.buffer.len() && !self.refill()? {
            return Ok(None);
        }
        let start = self.used;
        self.used += self.size;
        match self.buffer.get(start..self.used) {
            Some(record) => Ok(Some(record)),
            None => {
                Err(self
                    .locate(ImportError::Input("it is cut within a record; copy it again".into())))
            }
        }
    }

    /// Adds the last record's place to an error.
    pub fn locate(&self, error: ImportError) -> ImportError {
        let offset = (self.passed + self.used as u64).saturating_sub(self.size as u64);
        error.at(format_args!("byte {offset}"))
    }

    fn refill(&mut self) -> Result<bool> {
        self.passed += std::mem::take(&mut self.used) as u64;
        self.buffer.clear();
        let mut some = self.bytes.by_ref().take(4096 * self.size as u64);
        Ok(some.read_to_end(&mut self.buffer).map_err(unreadable)? > 0)
    }
}

/// The decoder reports an end after each frame, though more may follow.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let size = self.0.read(buffer)?;
            if size > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(size);
            }
        }
    }
}
