//! Mounts over the parts of a work tree that git treats as its own: `.git` files, empty
//! submodules, included settings and folders of hooks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;

use super::{
    discover::Repositories,
    sources::{Sources, Trace, config_files, global_config_files},
    state::Purpose,
    store::Store,
};
use crate::{
    sandbox::{MountPlan, Substitute},
    workdir::{folder::Folder, tree, writable::Writable},
};

/// Adds those mounts to a plan.
pub struct Protector<'a> {
    pub writable: &'a Writable,
    pub home: &'a Path,
    pub stores: &'a mut [Store],
    pub mounts: &'a mut MountPlan,
    /// The paths that a mount already covers.
    pub covered: Vec<PathBuf>,
}

impl Protector<'_> {
    pub fn protect(&mut self, repositories: &Repositories) -> Result<()> {
        for (path, git_dir) in &repositories.empty_submodules {
            self.protect_empty_submodule(path, git_dir)?;
        }
        let mut hook_folders = Vec::new();
        let mut existing_files = global_config_files(self.home);
        let mut included_files = Sources::of(existing_files.clone(), self.home).included;
        for checkout in &repositories.checkouts {
            let files = config_files(&checkout.git_dir, &checkout.common_dir, self.home);
            let sources = Sources::of(files.clone(), self.home);
            let from_work_tree = |path: &PathBuf| checkout.work_tree.join(path);
            let mut folders = Vec::from_iter(sources.hook_folders.iter().map(from_work_tree));
            folders.push(checkout.common_dir.join("hooks"));
            for folder in &folders {
                self.protect_hook_folder(folder, &checkout.git_dir)?;
            }
            hook_folders.extend(folders);
            existing_files.extend(files);
            existing_files.extend(sources.monitors.iter().map(from_work_tree));
            included_files.extend(sources.included);
        }
        existing_files.extend_from_slice(&repositories.pointers);
        existing_files.retain(|file| file.exists());
        // Git would use these as soon as they were there, so the missing ones count too.
        let linked_hooks = hook_folders.iter().flat_map(|folder| links_in(folder));
        for file in linked_hooks.chain(included_files).chain(existing_files) {
            self.protect_file(&file)?;
        }
        self.check_links(&repositories.links)
    }

    /// `git status` would run git in any repository that appeared here. The run gets a folder of
    /// its own, whose content is moved into place at the end.
    fn protect_empty_submodule(&mut self, path: &Path, git_dir: &Path) -> Result<()> {
        let trace = Trace::of(path);
        self.check_links(&trace.links)?;
        if !self.is_exposed(&trace.target) || !make_folder(&trace.target) {
            return self.protect_file(path);
        }
        let is_empty = Folder::open(&trace.target)?.entries()?.is_empty();
        if !is_empty
            || self
                .substitute(&trace.target, git_dir, Purpose::EmptySubmodule)?
                .is_none()
        {
            self.make_read_only(trace.target);
        }
        Ok(())
    }

    /// The run gets a copy that it can write to, because `npm install` rewrites husky's folder.
    fn protect_hook_folder(&mut self, path: &Path, git_dir: &Path) -> Result<()> {
        let trace = Trace::of(path);
        self.check_links(&trace.links)?;
        let folder = trace.target;
        if !self.is_exposed(&folder) {
            return Ok(());
        }
        ensure!(
            !self
                .writable
                .shares
                .iter()
                .any(|it| it.starts_with(&folder)),
            "git runs hooks from {}, where the command has to write: set core.hooksPath to a \
             subfolder, or add --no-git-guard",
            self.writable.show(&folder)
        );
        if !make_folder(&folder) {
            return self.protect_file(&folder);
        }
        let Some(copy) = self.substitute(&folder, git_dir, Purpose::Hooks)? else {
            self.make_read_only(folder);
            return Ok(());
        };
        tree::copy(&Folder::open(&folder)?, &Folder::open(&copy)?)
            .with_context(|| format!("cannot copy the hooks in {}", self.writable.show(&folder)))
    }

    /// Makes a file read-only. A mount needs something to lie on, so a missing file is made empty.
    fn protect_file(&mut self, path: &Path) -> Result<()> {
        let trace = Trace::of(path);
        self.check_links(&trace.links)?;
        let file = trace.target;
        if !self.is_exposed(&file) {
            return Ok(());
        }
        if !file.exists() && file.parent().is_some_and(make_folder) {
            let _ = fs::File::create_new(&file);
        }
        // If it could not be made, the run could still change the permissions that were in the way.
        if let Some(existing) = file.ancestors().find(|path| path.exists()) {
            self.make_read_only(existing.to_owned());
        }
        Ok(())
    }

    /// No mount keeps a symbolic link from being replaced.
    fn check_links(&self, links: &[PathBuf]) -> Result<()> {
        for link in links {
            ensure!(
                !self.is_exposed(link),
                "git follows the symbolic link {}, which the command could replace: put the real \
                 file or folder there, or add --no-git-guard",
                self.writable.show(link)
            );
        }
        Ok(())
    }

    /// Shows the run a new folder at `target`, and returns its real path. There is none if the
    /// repository of `git_dir` has no store.
    fn substitute(
        &mut self,
        target: &Path,
        git_dir: &Path,
        purpose: Purpose,
    ) -> Result<Option<PathBuf>> {
        let mut stores = self.stores.iter_mut();
        let Some(store) = stores.find(|store| git_dir.starts_with(&store.repository)) else {
            return Ok(None);
        };
        let source = store.add_folder(target, purpose)?;
        self.mounts.substitutes.push(Substitute {
            source: source.clone(),
            target: target.to_owned(),
            writable: true,
        });
        self.covered.push(target.to_owned());
        Ok(Some(source))
    }

    fn make_read_only(&mut self, path: PathBuf) {
        self.mounts.read_only.push(path.clone());
        self.covered.push(path);
    }

    fn is_exposed(&self, path: &Path) -> bool {
        // A worktree inside a bare repository is mounted on top of the repository's cover.
        let is_on_top = |cover: &Path| {
            let mut between = path
                .ancestors()
                .skip(1)
                .take_while(|it| it.starts_with(cover) && *it != cover);
            between.any(|folder| folder.join(".git").is_file())
        };
        let mut covers = self.covered.iter();
        self.writable.contains(path) && !covers.any(|it| path.starts_with(it) && !is_on_top(it))
    }
}

/// Says whether a folder is at `path` now. It is left there after the run, because removing it
/// would take away the mount of any other run.
fn make_folder(path: &Path) -> bool {
    fs::create_dir_all(path).is_ok()
}

/// The symbolic links in a folder of hooks, and in its subfolders.
fn links_in(folder: &Path) -> Vec<PathBuf> {
    let folder = Trace::of(folder).target;
    let listing = Folder::open(&folder).and_then(|folder| tree::list(&folder, |_| true));
    let links = listing.unwrap_or_default().into_iter();
    links
        .filter(|(_, stamp)| stamp.kind == FileType::Symlink)
        .map(|(path, _)| folder.join(path))
        .collect()
}
