//! Building the filesystem that the command sees: the machine's, read-only, with private folders and
//! shared paths mounted on top.

use std::{
    collections::BTreeMap,
    env, fs,
    fs::File,
    os::{fd::AsFd, unix::fs::symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::{
    fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx},
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
};

use super::{
    mount_calls::{
        DetachedMount, NO_SUID_OR_DEVICES, hide_file, hide_folder, make_read_only, mount_tmpfs,
    },
    mount_plan::{MountPlan, is_root},
    paths::POSTERN_FOLDER,
    user::User,
};
use crate::sys;

/// Sockets and other people's files live in these, so each is replaced by an empty folder with the
/// given options. It belongs to the user, unless they say otherwise.
const PRIVATE_FOLDERS: &[(&str, &str)] = &[
    ("/run", "mode=755"),
    ("/var/run", "mode=755"),
    ("/tmp", "mode=1777,uid=0,gid=0"),
    ("/var/tmp", "mode=1777,uid=0,gid=0"),
    ("/home", "mode=755"),
    ("/root", "mode=755"),
];
const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];
/// The provided files by name, still empty, and open for writing.
pub(super) type ProvidedFiles = BTreeMap<String, File>;

/// One mount on top of the read-only root.
struct Layer {
    target: PathBuf,
    content: LayerContent,
    /// Whether the folders above it are to be kept from being renamed.
    stays_in_place: bool,
}

enum LayerContent {
    Tmpfs { options: &'static str },
    Folder(DetachedMount),
    File(DetachedMount),
}

impl MountPlan {
    /// Makes the mounts. The caller must be in a new mount namespace, and have the user's ids.
    pub(super) fn build(&self, user: &User) -> Result<ProvidedFiles> {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount_change("/", private)?;
        // Everything that comes from the machine is taken before anything is covered.
        let layers = self.layers(user)?;
        let devices = take_devices()?;
        let read_only = true;
        sys::restrict_mounts(File::open("/")?.as_fd(), read_only)?;

        let proc_flags = NO_SUID_OR_DEVICES | MountFlags::NOEXEC;
        mount("proc", "/proc", "proc", proc_flags, None).context("cannot mount /proc")?;
        build_dev(devices).context("cannot build /dev")?;
        for layer in layers {
            if layer.stays_in_place {
                self.keep_in_place(&layer.target)?;
            }
            layer
                .mount()
                .with_context(|| format!("cannot mount {}", layer.target.display()))?;
        }
        let provided_files = self.create_provided_files()?;

        for path in self.read_only.iter().chain(&self.hidden) {
            self.protect_if_in_reach(path)
                .with_context(|| format!("cannot protect {}", path.display()))?;
        }
        let working_dir = self.working_dir.as_deref().unwrap_or(Path::new("/"));
        env::set_current_dir(working_dir)
            .with_context(|| format!("cannot enter {}", working_dir.display()))?;
        Ok(provided_files)
    }

    /// The private folders and the shares, each before the layers that lie on top of it.
    fn layers(&self, user: &User) -> Result<Vec<Layer>> {
        let mut tmpfs_options = BTreeMap::new();
        for (path, options) in PRIVATE_FOLDERS {
            if let Ok(path) = Path::new(path).canonicalize() {
                tmpfs_options.insert(path, *options);
            }
        }
        tmpfs_options.insert(user.home.clone(), "mode=700");
        for (_, path) in self.placed_private_files() {
            tmpfs_options.insert(path.with_file_name(""), "mode=700");
        }

        let mut share_layers = Vec::new();
        for share in self.all_shares() {
            // A folder on the way that the user cannot enter is replaced by an empty, open folder.
            if let Some(closed) = outermost_closed_ancestor(&share.path, user) {
                tmpfs_options.entry(closed.into()).or_insert("mode=755");
            }
            share_layers.push(Layer::of(&share.path, &share.path, share.writable)?);
        }
        for substitute in &self.substitutes {
            share_layers.push(Layer {
                stays_in_place: true,
                ..Layer::of(&substitute.source, &substitute.target, substitute.writable)?
            });
        }

        let mut layers = Vec::new();
        for (target, options) in tmpfs_options {
            layers.push(Layer::new(target, LayerContent::Tmpfs { options }));
        }
        layers.extend(share_layers);
        // The sort is stable, so a share goes on top of a private folder at the same path.
        layers.sort_by_key(|layer| layer.target.components().count());
        Ok(layers)
    }

    fn create_provided_files(&self) -> Result<ProvidedFiles> {
        fs::create_dir_all(POSTERN_FOLDER)?;
        let mut files = ProvidedFiles::new();
        for (name, replaced_files) in &self.provided_files {
            let path = Path::new(POSTERN_FOLDER).join(name);
            files.insert(name.clone(), File::create_new(&path)?);
            make_read_only(&path)?;
            for replaced in replaced_files {
                DetachedMount::of(&path)?
                    .attach_file(replaced)
                    .with_context(|| format!("cannot cover {}", replaced.display()))?;
            }
        }
        for (name, path) in self.placed_private_files() {
            files.insert(name.clone(), File::create_new(path)?);
        }
        Ok(files)
    }

    fn protect_if_in_reach(&self, path: &Path) -> Result<()> {
        match path.try_exists() {
            Ok(true) => self.protect(path),
            Ok(false) => Ok(()),
            // It is below something that is hidden already.
            Err(_) if self.is_below_hidden(path) => Ok(()),
            // In a writable share, the command may be able to open a closed folder again.
            Err(error) if self.is_in_writable_share(path) => Err(error.into()),
            Err(_) => Ok(()),
        }
    }

    /// Keeps the command from renaming any folder on the way to `path`.
    fn keep_in_place(&self, path: &Path) -> Result<()> {
        for share in self.all_shares() {
            if share.writable && path.starts_with(&share.path) {
                prevent_renaming_between(&share.path, path)?;
            }
        }
        Ok(())
    }

    /// Hides `path`, or makes it read-only.
    fn protect(&self, path: &Path) -> Result<()> {
        self.keep_in_place(path)?;
        let is_hidden = self.hidden.iter().any(|hidden| hidden == path);
        if !is_hidden {
            make_read_only(path)
        } else if path.is_dir() {
            hide_folder(path)
        } else {
            hide_file(path)
        }
    }
}

impl Layer {
    fn new(target: PathBuf, content: LayerContent) -> Self {
        Self {
            target,
            content,
            stays_in_place: false,
        }
    }

    /// Shows the machine's `source` at `target`.
    fn of(source: &Path, target: &Path, writable: bool) -> Result<Self> {
        let copy = DetachedMount::of(source)?;
        copy.restrict(!writable)?;
        let content = if copy.is_folder()? {
            LayerContent::Folder(copy)
        } else {
            LayerContent::File(copy)
        };
        Ok(Self::new(target.to_owned(), content))
    }

    fn mount(&self) -> Result<()> {
        match &self.content {
            LayerContent::Tmpfs { options } => mount_tmpfs(&self.target, options),
            LayerContent::Folder(source) => source.attach_folder(&self.target),
            LayerContent::File(source) => source.attach_file(&self.target),
        }
    }
}

fn outermost_closed_ancestor<'a>(path: &'a Path, user: &User) -> Option<&'a Path> {
    path.ancestors()
        .skip(1)
        .filter(|ancestor| !user.can_enter(ancestor) && !is_root(ancestor))
        .last()
}

/// Makes each folder between `share` and `path` a mount point, which cannot be renamed. Otherwise
/// the command could move a protected file's folder aside and plant another file in its place.
fn prevent_renaming_between(share: &Path, path: &Path) -> Result<()> {
    let innermost_first: Vec<&Path> = path
        .ancestors()
        .skip(1)
        .take_while(|folder| folder.starts_with(share) && *folder != share)
        .collect();
    for folder in innermost_first.into_iter().rev() {
        if !is_mount_point(folder)? {
            DetachedMount::of(folder)?.attach_folder(folder)?;
        }
    }
    Ok(())
}

fn is_mount_point(folder: &Path) -> Result<bool> {
    let status = statx(CWD, folder, AtFlags::empty(), StatxFlags::empty())
        .with_context(|| format!("cannot find {}", folder.display()))?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn take_devices() -> Result<Vec<Layer>> {
    let mut devices = Vec::new();
    for name in DEVICES {
        let target = Path::new("/dev").join(name);
        if target.exists() {
            let content = LayerContent::File(DetachedMount::of(&target)?);
            devices.push(Layer::new(target, content));
        }
    }
    Ok(devices)
}

fn build_dev(devices: Vec<Layer>) -> Result<()> {
    mount_tmpfs(Path::new("/dev"), "mode=755")?;
    mount_tmpfs(Path::new("/dev/shm"), "mode=1777")?;
    for device in devices {
        device.mount()?;
    }
    fs::create_dir("/dev/pts")?;
    mount(
        "devpts",
        "/dev/pts",
        "devpts",
        MountFlags::NOSUID | MountFlags::NOEXEC,
        c"newinstance,ptmxmode=666,mode=600",
    )?;
    symlink("pts/ptmx", "/dev/ptmx")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    Ok(())
}
