//! The parts of a run's home that last from one run to the next.
//!
//! They are in Postern's state folder, apart from the agent's settings in the user's real home.
//! Each working directory has its own, so a run in one project can neither read the history of
//! another nor leave a hook for it.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{kept_files::KeptFile, spec::FileSpec};
use crate::{files, sandbox::Substitute, text::sha256};

/// A login shell reads this after `/etc/profile`, which on Debian resets `PATH`.
const LOGIN_SCRIPT: &str = ".profile";
/// Leaves room in a file's name for the digest.
const MAX_NAME_CHARACTERS: usize = 40;

/// One profile's kept files for one working directory.
pub struct KeptHome {
    /// Laid out like the home. The run sees only the parts of it in `substitutes`.
    root: PathBuf,
    home: PathBuf,
    pub substitutes: Vec<Substitute>,
}

impl KeptHome {
    pub fn open(state_folder: &Path, profile: &str, project: &Path, home: &Path) -> Result<Self> {
        let root = state_folder.join("projects").join(folder_name(project));
        let root = root.join(profile);
        files::create_private_dir(&root)?;
        Ok(Self {
            root: root.canonicalize()?,
            home: home.to_owned(),
            substitutes: Vec::new(),
        })
    }

    /// Mounts the kept folder at `path` in the run's home.
    pub fn keep(&mut self, path: &Path) -> Result<()> {
        // This makes the folder. It refuses a link, which a run could have planted there while an
        // earlier version of the profile kept a folder above it.
        let inside = path.join("file");
        KeptFile::at(&self.root, &inside).with_context(|| self.cannot_write(path))?;
        self.mount(path);
        Ok(())
    }

    pub fn apply(&self, path: &Path, changes: &[FileSpec]) -> Result<()> {
        KeptFile::at(&self.root, path)
            .and_then(|file| file.apply(changes))
            .with_context(|| self.cannot_write(path))
    }

    pub fn replace(&self, path: &Path, content: &[u8]) -> Result<()> {
        KeptFile::at(&self.root, path)
            .and_then(|file| file.replace(content))
            .with_context(|| self.cannot_write(path))
    }

    /// Gives the run's login shells, in which some agents run their tools, this `PATH`.
    pub fn set_login_path(&mut self, search_path: &OsStr) -> Result<()> {
        let quoted = search_path.to_string_lossy().replace('\'', r"'\''");
        let path = Path::new(LOGIN_SCRIPT);
        self.replace(path, format!("export PATH='{quoted}'\n").as_bytes())?;
        self.mount(path);
        Ok(())
    }

    fn mount(&mut self, path: &Path) {
        self.substitutes.push(Substitute {
            source: self.root.join(path),
            target: self.home.join(path),
            writable: true,
        });
    }

    fn cannot_write(&self, path: &Path) -> String {
        let path = self.root.join(path);
        format!("cannot write {}, which you can remove", path.display())
    }
}

/// A name that stands for `path`: its last part, for people, and a digest of all of it.
pub fn folder_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let plain = name.chars().filter(char::is_ascii_alphanumeric);
    let name: String = plain.take(MAX_NAME_CHARACTERS).collect();
    let digest = hex::encode(sha256(path.as_os_str().as_bytes()));
    format!("{name}-{digest:.32}")
}
