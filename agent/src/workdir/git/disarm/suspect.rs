//! A folder in which a run may have left something for git to execute.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    files::{if_present, random_bytes},
    workdir::{
        folder::Folder,
        git::{report::Report, scope::Scope},
        writable::Writable,
    },
};

/// No hook, ref or file of git's can have this in its name.
pub const DISARMED_SUFFIX: &str = "~disarmed";

/// One such folder, with what is needed to judge it.
pub struct Suspect<'a> {
    pub folder: Folder,
    /// Where git will find the folder.
    pub path: &'a Path,
    /// Where it is now, which differs for a submodule that is yet to be moved into place.
    pub real_path: &'a Path,
    pub has_run_ended: bool,
    pub scope: &'a Scope,
    pub writable: &'a Writable,
    pub report: &'a mut Report,
}

impl Suspect<'_> {
    /// Renames a file so that git overlooks it. Nothing is deleted, as it may be the user's.
    pub fn set_aside(&mut self, file: &Path) -> io::Result<()> {
        self.open_parents(file)?;
        let rename = |name: &Path| if_present(self.folder.rename(file, &self.folder, name));
        if rename(&disarmed_name(file)).is_err() {
            // The name is taken, or too long.
            let random = hex::encode(random_bytes::<8>().map_err(io::Error::other)?);
            rename(&disarmed_name(&file.with_file_name(random)))?;
        }
        self.report_file(file);
        Ok(())
    }

    /// Replaces a file with its harmless part, and keeps the first original beside it.
    pub fn rewrite(&mut self, file: &Path, original: &[u8], harmless: &[u8]) -> io::Result<()> {
        self.open_parents(file)?;
        self.folder.replace(file, harmless)?;
        // The harmless version must not wait for this, nor depend on it.
        let _ = self.folder.create(disarmed_name(file), original);
        self.report_file(file);
        Ok(())
    }

    fn report_file(&mut self, file: &Path) {
        let shown = self.writable.show(&self.path.join(file));
        self.report.disarmed.add(shown);
    }

    fn open_parents(&self, file: &Path) -> io::Result<()> {
        self.folder.grant_owner_access()?;
        let parent = file.parent().unwrap_or(file);
        self.folder.subfolder(parent)?.grant_owner_access()
    }
}

pub fn disarmed_name(file: &Path) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(DISARMED_SUFFIX);
    name.into()
}

pub fn is_disarmed(file: &Path) -> bool {
    let has_suffix = |name: &[u8]| name.ends_with(DISARMED_SUFFIX.as_bytes());
    file.iter().any(|name| has_suffix(name.as_encoded_bytes()))
}
