//! File operations that are safe in a folder which a run can change at any moment.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt},
        },
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use rustix::{
    fs::{self as calls, AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags},
    io::Errno,
};

use crate::files::{if_present, random_bytes};

const MAX_ENTRIES: usize = 1_000_000;
const OWNER_ALL: u32 = 0o700;

/// An open folder. No operation on it follows a symbolic link or leaves the folder.
pub struct Folder(OwnedFd);

/// A name in a folder.
pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
}

/// One of git's `NAME.lock` files, which is removed when this is dropped.
pub struct Lock {
    parent: Folder,
    name: OsString,
}

impl Folder {
    /// `path` is absolute.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::PATH | OFlags::CLOEXEC;
        let folder = calls::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        Ok(Self(folder))
    }

    pub fn subfolder(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        let folder = self.open_below(path.as_ref(), OFlags::DIRECTORY | OFlags::PATH)?;
        Ok(Self(folder.into()))
    }

    /// Opens a subfolder, after making whatever is missing on the way to it.
    pub fn make_subfolder(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        if let Some(folder) = if_present(self.subfolder(&path))? {
            return Ok(folder);
        }
        let mut folder = self.subfolder("")?;
        for name in path.as_ref() {
            match calls::mkdirat(&folder.0, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => folder = folder.subfolder(name)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(folder)
    }

    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in Dir::new(self.open_below(Path::new(""), OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if entries.len() == MAX_ENTRIES {
                return Err(unusable("the folder has too many entries"));
            }
            // Some filesystems leave the type out.
            let kind = match entry.file_type() {
                FileType::Unknown => match self.status(name)? {
                    Some(status) => FileType::from_raw_mode(status.mode()),
                    None => continue,
                },
                kind => kind,
            };
            let name = name.to_owned();
            entries.push(Entry { name, kind });
        }
        Ok(entries)
    }

    /// Describes a link itself, and not its target.
    pub fn status(&self, path: impl AsRef<Path>) -> io::Result<Option<Metadata>> {
        let file = self.open_if_present(path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)?;
        file.map(|file| file.metadata()).transpose()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        matches!(self.status(path), Ok(Some(_)))
    }

    /// Reads a regular file of at most `limit` bytes.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Option<Vec<u8>>> {
        // Opening a FIFO would otherwise wait for a writer.
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let Some(file) = self.open_if_present(path.as_ref(), flags)? else {
            return Ok(None);
        };
        let status = file.metadata()?;
        if !status.is_file() {
            return Err(unusable("it is not a regular file"));
        }
        if status.len() > limit {
            return Err(unusable("it is too large"));
        }
        let mut bytes = Vec::with_capacity(status.len() as usize);
        file.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            return Err(unusable("it is too large"));
        }
        Ok(Some(bytes))
    }

    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let (parent, name) = self.parent_of(path.as_ref())?;
        let target = calls::readlinkat(&parent.0, name, Vec::new())?;
        Ok(OsStr::from_bytes(target.as_bytes()).into())
    }

    /// Makes a file that must not exist yet, and the folders above it.
    pub fn create(&self, path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<File> {
        let (parent, name) = self.make_parent_of(path.as_ref())?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o666);
        let mut file = File::from(calls::openat(&parent.0, name, flags, mode)?);
        file.write_all(bytes)?;
        Ok(file)
    }

    pub fn create_link(&self, path: impl AsRef<Path>, target: &Path) -> io::Result<()> {
        let (parent, name) = self.make_parent_of(path.as_ref())?;
        Ok(calls::symlinkat(target, &parent.0, name)?)
    }

    /// Writes a file atomically. A file that was there passes on its permissions.
    pub fn replace(&self, path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        self.replace_dated(path, bytes, SystemTime::now())
    }

    pub fn replace_dated(
        &self,
        path: impl AsRef<Path>,
        bytes: &[u8],
        modified: SystemTime,
    ) -> io::Result<()> {
        let (parent, name) = self.make_parent_of(path.as_ref())?;
        // Git overlooks any name that ends in `.lock`.
        let random = random_bytes::<8>().map_err(io::Error::other)?;
        let temporary = format!("postern-{}.lock", hex::encode(random));
        let write = || {
            let mut file = parent.create(&temporary, b"")?;
            if let Some(old) = parent.status(name)?.filter(Metadata::is_file) {
                file.set_permissions(Permissions::from_mode(old.mode() & 0o666))?;
            }
            file.write_all(bytes)?;
            file.set_modified(modified)?;
            Ok(calls::renameat(&parent.0, &temporary, &parent.0, name)?)
        };
        write().inspect_err(|_| drop(parent.remove(&temporary)))
    }

    /// Removes a file if it is there.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        if let Some((parent, name)) = if_present(self.parent_of(path.as_ref()))? {
            if_present(calls::unlinkat(&parent.0, name, AtFlags::empty()).map_err(Into::into))?;
        }
        Ok(())
    }

    /// Removes a folder if it is empty, and says whether it did.
    pub fn remove_if_empty(&self, path: &Path) -> bool {
        self.parent_of(path)
            .is_ok_and(|(parent, name)| calls::unlinkat(parent.0, name, AtFlags::REMOVEDIR).is_ok())
    }

    /// Moves `from` to `to` in `destination`, where nothing may have that name yet.
    pub fn rename(&self, from: &Path, destination: &Folder, to: &Path) -> io::Result<()> {
        let (old_parent, old_name) = self.parent_of(from)?;
        let (new_parent, new_name) = destination.parent_of(to)?;
        if new_parent.has(new_name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        calls::renameat(old_parent.0, old_name, new_parent.0, new_name)?;
        Ok(())
    }

    /// Gives the regular file at `path` a second name, at the same path in `destination`.
    pub fn hard_link(&self, path: &Path, destination: &Folder) -> io::Result<()> {
        let file = self.open_below(path, OFlags::PATH | OFlags::NOFOLLOW)?;
        if !file.metadata()?.is_file() {
            return Err(unusable("it is not a regular file"));
        }
        let (parent, name) = destination.make_parent_of(path)?;
        let source = path_of_descriptor(&file);
        calls::linkat(CWD, source, &parent.0, name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(())
    }

    /// Takes git's lock on the file at `path`. It fails with [`busy`] if somebody holds it.
    pub fn lock(&self, path: impl AsRef<Path>) -> io::Result<Lock> {
        let (parent, name) = self.make_parent_of(path.as_ref())?;
        let mut name = name.to_owned();
        name.push(".lock");
        match parent.create(&name, b"") {
            Ok(_) => Ok(Lock { parent, name }),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(busy()),
            Err(error) => Err(error),
        }
    }

    /// Opens this folder in a way that `flock` accepts.
    pub fn open_for_locking(&self) -> io::Result<File> {
        self.open_below(Path::new(""), OFlags::DIRECTORY)
    }

    /// Gives the owner back every right to this folder, which a run can take away.
    pub fn grant_owner_access(&self) -> io::Result<()> {
        let mode = calls::fstat(&self.0)?.st_mode;
        if mode & OWNER_ALL == OWNER_ALL {
            return Ok(());
        }
        let permissions = Permissions::from_mode(mode | OWNER_ALL);
        fs::set_permissions(path_of_descriptor(&self.0), permissions)
    }

    fn parent_of<'a>(&self, path: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = split(path)?;
        Ok((self.subfolder(parent)?, name))
    }

    fn make_parent_of<'a>(&self, path: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = split(path)?;
        Ok((self.make_subfolder(parent)?, name))
    }

    fn open_if_present(&self, path: &Path, flags: OFlags) -> io::Result<Option<File>> {
        match self.open_below(path, flags) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(None),
            result => if_present(result),
        }
    }

    fn open_below(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let is_self = path.as_os_str().is_empty();
        let path = if is_self { Path::new(".") } else { path };
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
        let flags = flags | OFlags::CLOEXEC;
        match calls::openat2(&self.0, path, flags, Mode::empty(), resolve) {
            Err(Errno::LOOP) => Err(unusable("it is a symbolic link")),
            result => Ok(result?.into()),
        }
    }
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.parent.remove(&self.name);
    }
}

/// Reads the file at an absolute path, as [`Folder::read`] does.
pub fn read_file(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let (parent, name) = split(path)?;
    match if_present(Folder::open(parent))? {
        Some(parent) => parent.read(name, limit),
        None => Ok(None),
    }
}

/// The error for a file that somebody else is changing. Trying again later may work.
pub fn busy() -> io::Error {
    io::Error::new(ErrorKind::ResourceBusy, "git has locked it")
}

/// The error for a file that is not what its name promises. Trying again is no use.
pub fn unusable(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

/// Whether a file was in the way of a folder, or a folder in the way of a file.
pub fn is_name_taken(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotADirectory | ErrorKind::IsADirectory
    )
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    let parts = path.parent().zip(path.file_name());
    parts.ok_or_else(|| unusable("it names no file"))
}

fn path_of_descriptor(file: &impl AsFd) -> String {
    format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd())
}
