//! Writing configuration, which any user may read whatever root's umask.

use std::{
    fs,
    fs::Permissions,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::Path,
};

use anyhow::{Context, Result};

use crate::files::{self, Survive};

pub const TEXT_MODE: u32 = 0o644;
pub const PROGRAM_MODE: u32 = 0o755;

/// Replaces the file atomically. `mode` is for a new file: one that exists keeps its mode and owner.
pub fn write(path: &Path, text: &str, mode: u32) -> Result<()> {
    create_folder(path.parent().unwrap_or(path))?;
    let existing = files::if_present(path.metadata())?;
    files::write_atomically(path, text.as_bytes(), Survive::PowerLoss)?;
    let Some(existing) = existing else {
        return Ok(fs::set_permissions(path, Permissions::from_mode(mode))?);
    };
    chown(path, Some(existing.uid()), Some(existing.gid()))?;
    Ok(fs::set_permissions(path, existing.permissions())?)
}

/// A folder that exists keeps its mode.
fn create_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    if let Some(parent) = folder.parent() {
        create_folder(parent)?;
    }
    fs::create_dir(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(fs::set_permissions(folder, Permissions::from_mode(0o755))?)
}
