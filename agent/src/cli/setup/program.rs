//! Keeping this program where only root can change it. Whoever can replace a program that root
//! runs is root, so one in a user's home is copied.

use std::{
    env, fs,
    fs::Permissions,
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::files;

/// Where the systemd unit expects the program.
pub const INSTALLED_PROGRAM: &str = "/usr/local/bin/postern";
/// For a machine on which users can write in `/usr/local/bin`, such as a CI runner.
const PRIVATE_PROGRAM: &str = "/usr/libexec/postern/postern";

/// The place from which root is to run this program.
pub struct RootsProgram {
    pub path: PathBuf,
    /// This program's contents, if the place does not have them yet.
    to_copy: Option<Vec<u8>>,
}

impl RootsProgram {
    /// Changes nothing.
    pub fn choose() -> Result<Self> {
        let own = env::current_exe()?;
        // The path goes into the unit as it is.
        let is_plain_word = own.to_str().is_some_and(|path| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-./_".contains(&byte);
            path.bytes().all(is_plain)
        });
        if is_plain_word && is_roots_alone(&own) {
            return Ok(Self {
                path: own,
                to_copy: None,
            });
        }
        let mut places = [INSTALLED_PROGRAM, PRIVATE_PROGRAM]
            .map(Path::new)
            .into_iter();
        let place = places.find(|path| is_roots_alone(&path.with_file_name("")));
        let place =
            place.context("others than root can write in /usr: install Postern elsewhere")?;
        let bytes = fs::read("/proc/self/exe")?;
        let is_there =
            is_roots_alone(place) && files::if_present(fs::read(place))?.as_ref() == Some(&bytes);
        Ok(Self {
            path: place.to_owned(),
            to_copy: (!is_there).then_some(bytes),
        })
    }

    pub fn needs_copy(&self) -> bool {
        self.to_copy.is_some()
    }

    pub fn install(&self) -> Result<()> {
        let Some(bytes) = &self.to_copy else {
            return Ok(());
        };
        write_program(bytes, &self.path)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Whether only root can change `path` and the folders above it, as far as they exist.
fn is_roots_alone(path: &Path) -> bool {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    let mut existing = path.ancestors().filter_map(|path| path.metadata().ok());
    existing.all(|file| file.uid() == 0 && file.mode() & WRITABLE_BY_OTHERS == 0)
}

fn write_program(program: &[u8], path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let copy = NamedTempFile::new_in(folder)?.into_temp_path();
    fs::write(&copy, program)?;
    fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
    Ok(copy.persist(path)?)
}
