//! A shard's file: a line with the release, and then checksummed sections. Only that release reads it.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{self, Path, PathBuf},
};

use rewake_formats::{files::Unfinished, trace::Trace};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use super::Shard;
use crate::{Options, contexts::Paths, objects::Description};

pub const EXTENSION: &str = "shard";
const MAGIC: &str = "rewake shard ";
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
    /// The jobs that are cut in time. All shards must agree, or some work is done twice or never.
    pub cut_jobs: Vec<usize>,
}

impl Manifest {
    pub fn new(
        trace: &Trace,
        path: &Path,
        options: &Options,
        shard: Shard,
        cut_jobs: Vec<usize>,
    ) -> Self {
        let path = path::absolute(path).unwrap_or_else(|_| path.into()).to_string_lossy().into();
        Self { identity: trace.identity(), path, options: options.for_results(), shard, cut_jobs }
    }
}

/// What one run in a shard found, with what its keys mean.
pub struct Part {
    pub paths: Paths,
    pub objects: Vec<Description>,
    pub warnings: Vec<String>,
    /// Each state with the index of its job.
    pub states: Vec<(usize, Vec<u8>)>,
}

/// Gives the file its name only when it is whole.
pub struct Writer {
    file: Unfinished,
    path: PathBuf,
    force: bool,
}

impl Writer {
    /// It fails now, before any long work, if the file cannot be made.
    pub fn create(path: &Path, force: bool) -> Result<Self, ShardError> {
        if !force && path.symlink_metadata().is_ok() {
            return Err(ShardError::Exists(path.into()));
        }
        let directory = path.parent().unwrap_or(Path::new("."));
        let file = fs::create_dir_all(directory)
            .and_then(|()| Unfinished::create_in(directory))
            .map_err(|error| ShardError::Io(directory.into(), error))?;
        Ok(Self { file, path: path.into(), force })
    }

    pub fn finish(mut self, manifest: &Manifest, parts: &[Part]) -> Result<(), ShardError> {
        let written = self.write(manifest, parts).and_then(|()| self.file.file().sync_all());
        let Self { file, path, force } = self;
        written
            .and_then(|()| file.finish(&path, force))
            .map_err(|error| ShardError::Io(path, error))
    }

    fn write(&mut self, manifest: &Manifest, parts: &[Part]) -> io::Result<()> {
        writeln!(self.file, "{MAGIC}{RELEASE}")?;
        self.value(&(manifest, parts.len()))?;
        for Part { paths, objects, warnings, states } in parts {
            self.value(&(
                paths,
                objects,
                warnings,
                Vec::from_iter(states.iter().map(|state| state.0)),
            ))?;
            states.iter().try_for_each(|(_, bytes)| self.section(bytes))?;
        }
        Ok(())
    }

    fn value(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.section(&postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    fn section(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file
            .write_all([bytes.len() as u64, xxh3_64(bytes)].map(u64::to_le_bytes).as_flattened())?;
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

    pub(super) fn parts(&self) -> Result<Vec<Part>, ShardError> {
        let (mut reader, _, count) = Reader::open(&self.path)?;
        let mut part = |_| {
            let (paths, objects, warnings, jobs): (_, _, _, Vec<usize>) = reader.value()?;
            let states = jobs.into_iter().map(|job| Ok((job, reader.section()?)));
            Ok(Part {
                paths,
                objects,
                warnings,
                states: states.collect::<Result<_, ShardError>>()?,
            })
        };
        (0..count).map(&mut part).collect()
    }
}

struct Reader<'a> {
    file: BufReader<File>,
    path: &'a Path,
}

impl<'a> Reader<'a> {
    fn open(path: &'a Path) -> Result<(Self, Manifest, usize), ShardError> {
        let file = File::open(path).map_err(|error| ShardError::Io(path.into(), error))?;
        let (mut reader, mut line) = (Self { file: BufReader::new(file), path }, String::new());
        (&mut reader.file).take(64).read_line(&mut line).map_err(|error| reader.failure(error))?;
        match line.strip_prefix(MAGIC).and_then(|rest| rest.strip_suffix('\n')) {
            Some(RELEASE) => {}
            Some(other) => return Err(ShardError::OtherRelease(path.into(), other.into())),
            None => return Err(ShardError::Damaged(path.into())),
        }
        let (manifest, parts): (Manifest, _) = reader.value()?;
        if manifest.shard.to_string().parse::<Shard>().is_err() || manifest.options.check().is_err()
        {
            return Err(ShardError::Damaged(path.into()));
        }
        Ok((reader, manifest, parts))
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<T, ShardError> {
        postcard::from_bytes(&self.section()?).map_err(|_| ShardError::Damaged(self.path.into()))
    }

    fn section(&mut self) -> Result<Vec<u8>, ShardError> {
        let (mut head, mut bytes) = ([[0; 8]; 2], Vec::new());
        self.file.read_exact(head.as_flattened_mut()).map_err(|error| self.failure(error))?;
        let [length, checksum] = head.map(u64::from_le_bytes);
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
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => {
                ShardError::Damaged(self.path.into())
            }
            _ => ShardError::Io(self.path.into(), error),
        }
    }
}
