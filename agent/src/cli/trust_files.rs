//! Writing a run's trust files into a folder that its container mounts.

use std::{
    fs,
    fs::{File, Permissions},
    io,
    io::Write,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};

use crate::enroll::trust::{Environment, Files};

/// The file that has a line `NAME=VALUE` for each of the run's environment variables.
pub const ENVIRONMENT_FILE: &str = "env";

pub fn write(files: &Files, environment: &Environment, folder: &Path) -> Result<()> {
    let cannot_write = || format!("cannot write to {}", folder.display());
    for (name, contents) in files {
        write_in_place(&folder.join(name), contents).with_context(cannot_write)?;
    }
    let env_file: String = environment
        .iter()
        .map(|(name, value)| format!("{name}={value}\n"))
        .collect();
    write_in_place(&folder.join(ENVIRONMENT_FILE), env_file.as_bytes()).with_context(cannot_write)
}

/// Overwrites the file and does not replace it, because the file itself may already be mounted in
/// the container. A symbolic link is never followed.
fn write_in_place(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(contents)
}
