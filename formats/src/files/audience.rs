//! Who may read what this process writes: only those who may read every source that it has opened.

use std::{fs::File, io, path::Path};

#[cfg(unix)]
use unix::narrow_to;
#[cfg(unix)]
pub(super) use unix::{admit, create_private};

/// Opens a trace, a table or another file whose data may go into the files that are written later.
pub fn open_source(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    narrow_to(&file)?;
    Ok(file)
}

#[cfg(unix)]
mod unix {
    use std::{
        fs::{File, Permissions},
        io,
        os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
        path::Path,
    };

    use parking_lot::Mutex;

    static SOURCES: Mutex<Vec<Rights>> = Mutex::new(Vec::new());

    /// What users other than its owner may do with a file.
    #[derive(Clone, PartialEq)]
    struct Rights {
        mode: u32,
        group: Group,
    }

    /// Whom the middle three bits of a mode are for.
    #[derive(Clone, PartialEq)]
    struct Group {
        id: u32,
        /// If the file has an access control list, those bits are also for everyone on it.
        list: Vec<u8>,
    }

    impl Rights {
        fn of(file: &File) -> io::Result<Self> {
            let metadata = file.metadata()?;
            let group = Group { id: metadata.gid(), list: access_list(file) };
            Ok(Self { mode: metadata.mode() & 0o777, group })
        }

        /// The widest mode that lets nobody else into a file of `group`.
        fn allowed_for(&self, group: &Group) -> u32 {
            if *group == self.group {
                return 0o700 | self.mode;
            }
            // Anyone may be in one group and not in the other.
            let for_all = self.mode & (self.mode >> 3) & 0o7;
            0o700 | for_all << 3 | for_all
        }
    }

    /// It is empty if the file has none, or if its file system knows no such lists.
    fn access_list(file: &File) -> Vec<u8> {
        let mut list = [0; 4096];
        let length = rustix::fs::fgetxattr(file, "system.posix_acl_access", &mut list);
        list[..length.unwrap_or(0)].to_vec()
    }

    pub fn narrow_to(source: &File) -> io::Result<()> {
        let rights = Rights::of(source)?;
        let mut sources = SOURCES.lock();
        if !sources.contains(&rights) {
            sources.push(rights);
        }
        Ok(())
    }

    pub fn create_private(path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
    }

    /// Gives a private file the rights of `usual`, a new file beside it, as far as the sources allow.
    pub fn admit(file: &File, usual: &File) -> io::Result<()> {
        let usual = Rights::of(usual)?;
        let narrowed = |mode, source: &Rights| mode & source.allowed_for(&usual.group);
        let mode = SOURCES.lock().iter().fold(usual.mode, narrowed);
        // Some file systems have no modes to set. The file is no less private for that.
        let _ = file.set_permissions(Permissions::from_mode(mode));
        Ok(())
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn another_group_gets_only_what_everyone_has() {
            let group = |id, list: &[u8]| Group { id, list: list.into() };
            for (mode, same, other) in
                [(0o600, 0, 0), (0o640, 0o40, 0), (0o664, 0o64, 0o44), (0o604, 0o04, 0)]
            {
                let source = Rights { mode, group: group(7, &[]) };
                let groups = [group(7, &[]), group(8, &[]), group(7, &[1])];
                let allowed = groups.map(|group| source.allowed_for(&group) & 0o77);
                assert_eq!(allowed, [same, other, other], "{mode:o}");
            }
        }
    }
}

#[cfg(not(unix))]
fn narrow_to(_: &File) -> io::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn create_private(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

#[cfg(not(unix))]
pub(super) fn admit(_: &File, _: &File) -> io::Result<()> {
    Ok(())
}
