//! A change to one file, which can be shown before it is made.

use std::{
    fmt, fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{cli::setup::readable_files, files, text::Printable};

/// New contents for a file.
pub struct FileChange {
    path: PathBuf,
    new_text: String,
    /// The mode that the file gets if it is new.
    mode: u32,
    /// The part of the file that differs, as it is. `None` if it is not there yet.
    old_part: Option<String>,
    /// That part as it will be.
    new_part: String,
}

impl FileChange {
    /// Replaces all of the file.
    pub fn whole(path: &Path, new_text: String, mode: u32) -> Result<Self> {
        let old_text = files::if_present(fs::read_to_string(path))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            path: destination(path)?,
            mode,
            old_part: old_text,
            new_part: new_text.clone(),
            new_text,
        })
    }

    /// Shows only one part of the file, as the rest means what it did and may hold passwords.
    pub fn of_part(
        path: &Path,
        new_text: String,
        old_part: Option<String>,
        new_part: String,
    ) -> Result<Self> {
        Ok(Self {
            path: destination(path)?,
            new_text,
            mode: readable_files::TEXT_MODE,
            old_part,
            new_part,
        })
    }

    pub fn is_needed(&self) -> bool {
        self.old_part.as_ref() != Some(&self.new_part)
    }

    pub fn make(&self) -> Result<()> {
        readable_files::write(&self.path, &self.new_text, self.mode)
    }
}

/// A symbolic link, as into a repository of configuration, stays a link.
fn destination(path: &Path) -> Result<PathBuf> {
    Ok(path.canonicalize().or_else(|_| path::absolute(path))?)
}

impl fmt::Display for FileChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "In {}:", self.path.display())?;
        for line in self.old_part.iter().flat_map(|part| part.lines()) {
            write!(out, "\n- {}", Printable(line))?;
        }
        for line in self.new_part.lines() {
            write!(out, "\n+ {}", Printable(line))?;
        }
        Ok(())
    }
}
