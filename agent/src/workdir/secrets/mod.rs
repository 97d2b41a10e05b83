//! Finding the secrets that lie in a working directory, and keeping them from the run.

mod inert;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use inert::Format;
use tempfile::TempDir;

use super::{
    folder::{Folder, read_file},
    git::{
        self, Checkout, Masks, Repositories,
        format::{
            config::{CONFIG_FILES, Config},
            index::{Index, MAX_INDEX_BYTES},
        },
        without_credentials,
    },
    notice::list_of,
    walk::Survey,
    writable::Writable,
};
use crate::sandbox::{MountPlan, Substitute};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub type HoldsSecret<'a> = &'a (dyn Fn(&[u8]) -> bool + Sync);

/// The secrets that a run would be able to read.
#[derive(Default)]
pub struct Secrets {
    /// By path, with no symbolic link in it.
    files: BTreeMap<PathBuf, SecretFile>,
    /// The git configuration files that hold credentials.
    git_configs: BTreeSet<PathBuf>,
    /// By git folder, the settings that hold one of the policy's secrets.
    secret_keys: BTreeMap<PathBuf, BTreeSet<String>>,
    /// The files that hold one of the policy's secrets, and are committed with it.
    committed: Vec<PathBuf>,
}

struct SecretFile {
    content: Vec<u8>,
    inert: Vec<u8>,
    checkout: Option<Checkout>,
}

impl Secrets {
    pub fn find(
        surveys: &[&Survey],
        repositories: &Repositories,
        mounts: &MountPlan,
        holds_secret: HoldsSecret,
    ) -> Self {
        let mut secrets = Self::default();
        for (folder, entries) in surveys.iter().flat_map(|survey| &survey.folders) {
            for entry in entries.iter().filter(|entry| !entry.is_folder()) {
                if let Some(format) = Format::of(&entry.name)
                    && let Ok(path) = folder.join(&entry.name).canonicalize()
                    && path.to_str().is_some()
                    && !mounts.hidden.iter().any(|hidden| path.starts_with(hidden))
                    && let Ok(Some(content)) = read_file(&path, MAX_FILE_BYTES)
                {
                    let file = SecretFile {
                        inert: format.inert_version(&content, holds_secret),
                        content,
                        checkout: repositories.checkout_of(&path).cloned(),
                    };
                    if file.inert != file.content {
                        secrets.files.insert(path, file);
                    }
                }
            }
        }
        for checkout in &repositories.checkouts {
            secrets.leave_out_committed(checkout, holds_secret);
        }
        for repository in &repositories.git_dirs {
            let nested = Folder::open(repository).and_then(|it| git::nested_git_dirs(&it));
            secrets.find_in_git_config(repository, holds_secret);
            for name in nested.unwrap_or_default() {
                secrets.find_in_git_config(&repository.join(name), holds_secret);
            }
        }
        secrets
    }

    /// The run can read a committed file from the history, so hiding it would only break tests.
    fn leave_out_committed(&mut self, checkout: &Checkout, holds_secret: HoldsSecret) {
        if !self
            .files
            .keys()
            .any(|it| it.starts_with(&checkout.work_tree))
        {
            return;
        }
        let Ok(Some(bytes)) = read_file(&checkout.git_dir.join("index"), MAX_INDEX_BYTES) else {
            return;
        };
        let id_length = git::id_length(&checkout.git_dir).ok();
        let index = id_length.and_then(|length| Index::parse(&bytes, length));
        let entries = index.unwrap_or_default().entries;
        self.files.retain(|path, file| {
            let Ok(relative) = path.strip_prefix(&checkout.work_tree) else {
                return true;
            };
            let name = relative.as_os_str().as_encoded_bytes();
            let position = entries.binary_search_by(|entry| (*entry.name).cmp(name));
            let is_committed = position.is_ok_and(|it| entries[it].has_content(&file.content));
            if is_committed && holds_secret(&file.content) {
                self.committed.push(path.clone());
            }
            !is_committed
        });
    }

    fn find_in_git_config(&mut self, git_dir: &Path, holds_secret: HoldsSecret) {
        for file in CONFIG_FILES {
            let config = Folder::open(git_dir).and_then(|folder| Config::read(&folder, file));
            for (key, value) in config.unwrap_or_default().settings() {
                let shown = without_credentials(key, value);
                let setting = shown.as_ref().map(|shown| format!("{key} {shown}"));
                let is_still_secret = setting.is_some_and(|it| holds_secret(it.as_bytes()));
                if is_still_secret {
                    let keys = self.secret_keys.entry(git_dir.to_owned()).or_default();
                    keys.insert(key.into());
                }
                if is_still_secret || shown.as_deref() != Some(value) {
                    self.git_configs.insert(git_dir.join(file));
                }
            }
        }
    }

    /// What the private copy of `git_dir` has to mask.
    pub fn masks_of(&self, git_dir: &Path) -> Masks {
        let mut files = Vec::new();
        for (path, file) in &self.files {
            if let Some(checkout) = &file.checkout
                && (checkout.git_dir == git_dir || checkout.common_dir == git_dir)
                && let Ok(relative) = path.strip_prefix(&checkout.work_tree)
            {
                files.push(relative.to_owned());
            }
        }
        Masks {
            files,
            hides_credentials: true,
            secret_keys: self.secret_keys.get(git_dir).cloned().unwrap_or_default(),
            ..Masks::default()
        }
    }

    /// Covers each file with its inert version. Those are in the returned folder, which has to
    /// outlive the run. `is_copied` says whether the run has a private copy of a git folder.
    pub fn hide(
        &self,
        surveys: &[&Survey],
        is_copied: impl Fn(&Path) -> bool,
        mounts: &mut MountPlan,
    ) -> Result<Option<TempDir>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let folder = tempfile::Builder::new()
            .prefix("postern-inert-")
            .tempdir()
            .context("cannot make a folder for inert files")?;
        for (number, (path, file)) in self.files.iter().enumerate() {
            // Only a private copy can keep an inert value out of a commit.
            let could_be_committed = file
                .checkout
                .as_ref()
                .is_some_and(|it| !is_copied(&it.git_dir));
            // A link may lead to a place that the run has no other reason to see.
            let is_surveyed = |it: &&Survey| path.ancestors().any(|up| it.folders.contains_key(up));
            if could_be_committed || !surveys.iter().any(is_surveyed) {
                mounts.hidden.push(path.clone());
                continue;
            }
            let source = folder.path().canonicalize()?.join(number.to_string());
            fs::write(&source, &file.inert)?;
            mounts.substitutes.push(Substitute {
                source,
                target: path.clone(),
                writable: false,
            });
        }
        Ok(Some(folder))
    }

    /// Tells what is hidden, and warns of the rest.
    pub fn notices(
        &self,
        is_hiding: bool,
        is_copied: impl Fn(&Path) -> bool,
        writable: &Writable,
    ) -> Vec<String> {
        let mut hidden = Vec::new();
        let mut readable = Vec::new();
        let files = self.files.keys().map(|path| (path, is_hiding));
        let configs = self
            .git_configs
            .iter()
            .map(|it| (it, is_hiding && is_copied(it)));
        let committed = self.committed.iter().map(|path| (path, false));
        for (path, is_hidden) in files.chain(configs).chain(committed) {
            let list = if is_hidden {
                &mut hidden
            } else {
                &mut readable
            };
            list.push(writable.show(path));
        }
        let mut notices = Vec::new();
        if !hidden.is_empty() {
            notices.push(format!("hid the secrets in {}", list_of(&hidden)));
        }
        if !readable.is_empty() {
            notices.push(format!(
                "warning: the command can read what look like secrets in {}",
                list_of(&readable)
            ));
        }
        notices
    }
}
