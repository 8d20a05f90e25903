//! A shard's file. Only the release that wrote it reads it.
//!
//! It has a line with that release, and then checksummed sections: the manifest, the edges in the order
//! in which they were made, and the contents with a label for each. It ends in the offset of those.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{self, Path, PathBuf},
};

use parking_lot::Mutex;
use rewake_formats::{files::Unfinished, trace::Trace};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use super::Shard;
use crate::{Options, contexts::Paths, objects::Description};

pub const EXTENSION: &str = "shard";
const MAGIC: &str = "rewake shard ";
/// Few sections are longer than this.
const USUAL_SECTION: u64 = 32 << 20;
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Why shards cannot be saved or merged.
#[derive(Debug, thiserror::Error)]
pub enum ShardError {
    /// The file system refused.
    #[error("{0:?}: {1}; check the path, its permissions and the free space")]
    Io(PathBuf, io::Error),
    /// Writing would replace a file.
    #[error("{0:?} already exists; choose another directory, or pass --force to replace it")]
    Exists(PathBuf),
    /// A file is cut, changed, or no shard.
    #[error("{0:?} is not a sound shard; analyze that shard again")]
    Damaged(PathBuf),
    /// Another release wrote it.
    #[error("{0:?} comes from rewake {1:?}; merge it with that release, or analyze it again")]
    OtherRelease(PathBuf, String),
    /// A set lacks some shards.
    #[error("{0:?} belongs to a set that lacks {1}; make each with `rewake analyze --shard`")]
    Missing(PathBuf, String),
    /// Two files hold the same shard.
    #[error("{0:?} and {1:?} both hold shard {2}; leave one out")]
    Repeated(PathBuf, PathBuf, Shard),
    /// A shard does not go with another.
    #[error("{0:?} does not go with {1:?}: it has {2}; leave it out, or analyze it again")]
    Foreign(PathBuf, PathBuf, &'static str),
    /// The shards are of another trace than the one at hand.
    #[error("{0:?} is a shard of another trace; name its trace with --trace")]
    OtherTrace(PathBuf),
}

/// What a shard is a part of.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub identity: String,
    pub path: String,
    pub options: Options,
    pub shard: Shard,
}

impl Manifest {
    pub fn new(trace: &Trace, path: &Path, options: &Options, shard: Shard) -> Self {
        let path = path::absolute(path).unwrap_or_else(|_| path.into()).to_string_lossy().into();
        Self { identity: trace.identity(), path, options: options.for_results(), shard }
    }
}

/// What a shard counted, with what its keys mean.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub paths: Paths,
    pub objects: Vec<Description>,
    pub warnings: Vec<String>,
    /// By job.
    pub counts: Vec<Vec<u8>>,
}

/// Whom a section of edges is for. Labels sort into the order in which each owner must take them.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Label {
    pub job: usize,
    pub owner: usize,
    /// That of the task that made them.
    pub first_slice: usize,
    pub offset: u64,
}

/// Gives the file its name only when it is whole.
pub struct Writer {
    sections: Mutex<Sections>,
    path: PathBuf,
    force: bool,
}

struct Sections {
    file: Unfinished,
    size: u64,
    labels: Vec<Label>,
}

impl Writer {
    /// It fails now, before any long work, if the file cannot be made.
    pub fn create(path: &Path, manifest: &Manifest, force: bool) -> Result<Self, ShardError> {
        if !force && path.symlink_metadata().is_ok() {
            return Err(ShardError::Exists(path.into()));
        }
        let directory = path.parent().unwrap_or(Path::new("."));
        let start = || {
            fs::create_dir_all(directory)?;
            let file = Unfinished::create_in(directory)?;
            let mut sections = Sections { file, size: 0, labels: Vec::new() };
            sections.write(format!("{MAGIC}{RELEASE}\n").as_bytes())?;
            sections.value(manifest)?;
            Ok(Self { sections: Mutex::new(sections), path: path.into(), force })
        };
        start().map_err(|error| ShardError::Io(directory.into(), error))
    }

    pub fn edges(
        &self,
        first_slice: usize,
        job: usize,
        owner: usize,
        bytes: &[u8],
    ) -> io::Result<()> {
        let mut sections = self.sections.lock();
        let offset = sections.section(bytes)?;
        sections.labels.push(Label { job, owner, first_slice, offset });
        Ok(())
    }

    pub fn failure(&self, error: io::Error) -> ShardError {
        ShardError::Io(self.path.clone(), error)
    }

    pub fn finish(self, contents: &Contents) -> Result<(), ShardError> {
        let mut sections = self.sections.into_inner();
        let labels = std::mem::take(&mut sections.labels);
        let finish = || {
            let offset = sections.value(&(contents, labels))?;
            sections.write(&offset.to_le_bytes())?;
            sections.file.file().sync_all()?;
            sections.file.finish(&self.path, self.force)
        };
        finish().map_err(|error| ShardError::Io(self.path, error))
    }
}

impl Sections {
    fn value(&mut self, value: &impl Serialize) -> io::Result<u64> {
        self.section(&postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    /// Returns its offset.
    fn section(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let offset = self.size;
        self.write([bytes.len() as u64, xxh3_64(bytes)].map(u64::to_le_bytes).as_flattened())?;
        self.write(bytes)?;
        Ok(offset)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len() as u64;
        self.file.write_all(bytes)
    }
}

/// A shard on disk.
pub struct ShardFile {
    pub(super) path: PathBuf,
    pub(super) manifest: Manifest,
}

impl ShardFile {
    /// The shards in a directory, by name.
    pub fn list(directory: &Path) -> Result<Vec<Self>, ShardError> {
        let entries = fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> =
            entries.map_err(|error| ShardError::Io(directory.into(), error))?;
        paths.retain(|path| {
            path.extension().is_some_and(|extension| extension == EXTENSION) && path.is_file()
        });
        paths.sort();
        let open = |path: PathBuf| Ok(Self { manifest: Reader::open(&path)?.1, path });
        paths.into_iter().map(open).collect()
    }

    /// Where its trace was when it was made.
    pub fn trace_path(&self) -> &Path {
        Path::new(&self.manifest.path)
    }

    /// That trace's identity.
    pub fn trace_identity(&self) -> &str {
        &self.manifest.identity
    }

    pub(super) fn reader(&self) -> Result<Reader<'_>, ShardError> {
        Ok(Reader::open(&self.path)?.0)
    }

    pub(super) fn contents(&self) -> Result<(Contents, Vec<Label>), ShardError> {
        let mut reader = self.reader()?;
        let mut offset = [0; 8];
        let read =
            reader.file.seek(SeekFrom::End(-8)).and_then(|_| reader.file.read_exact(&mut offset));
        read.map_err(|error| reader.failure(error))?;
        reader.go_to(u64::from_le_bytes(offset))?;
        reader.value()
    }
}

pub struct Reader<'a> {
    file: BufReader<File>,
    path: &'a Path,
}

impl<'a> Reader<'a> {
    fn open(path: &'a Path) -> Result<(Self, Manifest), ShardError> {
        let file = File::open(path).map_err(|error| ShardError::Io(path.into(), error))?;
        let mut reader = Self { file: BufReader::new(file), path };
        let mut line = String::new();
        (&mut reader.file).take(64).read_line(&mut line).map_err(|error| reader.failure(error))?;
        match line.strip_prefix(MAGIC).and_then(|rest| rest.strip_suffix('\n')) {
            Some(RELEASE) => {}
            Some(other) => return Err(ShardError::OtherRelease(path.into(), other.into())),
            None => return Err(ShardError::Damaged(path.into())),
        }
        let manifest: Manifest = reader.value()?;
        if manifest.shard.to_string().parse::<Shard>().is_err() || manifest.options.check().is_err()
        {
            return Err(ShardError::Damaged(path.into()));
        }
        Ok((reader, manifest))
    }

    pub fn section_at(&mut self, offset: u64) -> Result<Vec<u8>, ShardError> {
        self.go_to(offset)?;
        self.section()
    }

    fn go_to(&mut self, offset: u64) -> Result<(), ShardError> {
        self.file.seek(SeekFrom::Start(offset)).map(drop).map_err(|error| self.failure(error))
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<T, ShardError> {
        postcard::from_bytes(&self.section()?).map_err(|_| ShardError::Damaged(self.path.into()))
    }

    fn section(&mut self) -> Result<Vec<u8>, ShardError> {
        let mut head = [[0; 8]; 2];
        self.file.read_exact(head.as_flattened_mut()).map_err(|error| self.failure(error))?;
        let [length, checksum] = head.map(u64::from_le_bytes);
        // The length is not believed yet.
        let mut bytes = Vec::with_capacity(length.min(USUAL_SECTION) as usize);
        (&mut self.file)
            .take(length)
            .read_to_end(&mut bytes)
            .map_err(|error| self.failure(error))?;
        if xxh3_64(&bytes) == checksum {
            Ok(bytes)
        } else {
            Err(ShardError::Damaged(self.path.into()))
        }
    }

    fn failure(&self, error: io::Error) -> ShardError {
        match error.kind() {
            io::ErrorKind::UnexpectedEof
            | io::ErrorKind::InvalidData
            | io::ErrorKind::InvalidInput => ShardError::Damaged(self.path.into()),
            _ => ShardError::Io(self.path.into(), error),
        }
    }
}
