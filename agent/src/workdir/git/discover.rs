//! Finding the repositories that a run could change, before it starts.

use std::{
    collections::BTreeSet,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    format::{
        config::Config,
        index::{Index, MAX_INDEX_BYTES},
    },
    layout::{self, Checkout, MAX_POINTER_BYTES, common_dir_of, is_git_dir_at},
    sources::Trace,
};
use crate::{
    sandbox::User,
    workdir::{
        folder::{Folder, read_file},
        walk::{Survey, has_entry},
        writable::{Writable, outermost},
    },
};

/// The repositories around a run's writable paths.
#[derive(Default)]
pub struct Repositories {
    pub checkouts: Vec<Checkout>,
    /// The git folders that the run is to work with. None is inside another.
    pub git_dirs: Vec<PathBuf>,
    /// The top of the work tree, if the working directory is a subfolder and the run is to see it.
    pub top: Option<PathBuf>,
    /// The paths of gitlinks with no repository yet, each with the git folder of its index.
    pub empty_submodules: Vec<(PathBuf, PathBuf)>,
    /// The `.git` files, and the like, that must stay as they are.
    pub pointers: Vec<PathBuf>,
    /// The symbolic links through which git gets to those repositories.
    pub links: Vec<PathBuf>,
    pub notices: Vec<String>,
}

struct Discovery<'a> {
    user: &'a User,
    writable: &'a Writable,
    found: Repositories,
    visited: BTreeSet<PathBuf>,
    waiting: Vec<PathBuf>,
}

impl Repositories {
    pub fn find(user: &User, writable: &Writable, survey: &Survey) -> Self {
        let mut discovery = Discovery {
            user,
            writable,
            found: Self::default(),
            visited: BTreeSet::new(),
            waiting: Vec::new(),
        };
        for share in &writable.shares {
            let enclosing = share.ancestors().filter(|path| has_git_entry(path));
            discovery.waiting.extend(enclosing.map(Path::to_owned));
        }
        for (path, entries) in &survey.folders {
            // The others are left to the watcher, and so cannot keep a run from starting.
            let is_plain = || path.to_str().is_some() && !path.join(".git").is_symlink();
            if has_entry(entries, ".git") && is_plain() {
                discovery.waiting.push(path.clone());
            }
        }
        while let Some(work_tree) = discovery.waiting.pop() {
            if discovery.visited.insert(work_tree.clone()) {
                discovery.visit(&work_tree);
            }
        }
        for share in &writable.shares {
            discovery.share_repository_of(share);
        }
        let mut found = discovery.found;
        found.git_dirs = outermost(found.git_dirs);
        found
    }

    /// The innermost checkout that has `path` in its work tree.
    pub fn checkout_of(&self, path: &Path) -> Option<&Checkout> {
        let enclosing = self.checkouts.iter();
        enclosing
            .filter(|checkout| path.starts_with(&checkout.work_tree))
            .max_by_key(|checkout| &checkout.work_tree)
    }

    /// Refuses a writable path that would be mounted over a part of a private copy.
    pub fn check_shares(&self, writable: &Writable) -> Result<()> {
        for share in &writable.shares {
            let work_tree = self.checkout_of(share).map(|it| &it.work_tree);
            for folder in share.ancestors().skip(1).filter(|it| is_git_dir_at(it)) {
                // A worktree may lie in a bare repository.
                let is_in_work_tree = work_tree.is_some_and(|it| it.starts_with(folder));
                ensure!(
                    is_in_work_tree,
                    "{} is inside a git folder, so the command could plant hooks there: choose \
                     another path, or add --no-git-guard",
                    writable.show(share)
                );
            }
        }
        Ok(())
    }
}

impl Discovery<'_> {
    fn visit(&mut self, work_tree: &Path) {
        let git_entry = self.follow(&work_tree.join(".git"));
        let mut git_dir = git_entry.clone();
        if !git_entry.is_dir() {
            self.found.pointers.push(git_entry.clone());
            let content = read_file(&git_entry, MAX_POINTER_BYTES).ok().flatten();
            let Some(path) = content.as_deref().and_then(layout::parse_git_file) else {
                return;
            };
            git_dir = self.follow(&work_tree.join(path));
        }
        let common_dir = match layout::read_pointer(&git_dir.join("commondir")) {
            Some(path) => self.follow(&git_dir.join(path)),
            None => git_dir.clone(),
        };
        let is_usual = common_dir == git_dir || common_dir == common_dir_of(&git_dir);
        if !is_usual || !is_git_dir_at(&git_dir) || !is_git_dir_at(&common_dir) {
            // The run must not complete what git is already looking for.
            if git_dir == git_entry {
                self.found.pointers.push(git_dir);
            }
            return;
        }
        if self.writable.contains(&common_dir) && self.may_cover(&common_dir) {
            self.found.git_dirs.push(common_dir.clone());
        }
        let checkout = Checkout {
            work_tree: work_tree.to_owned(),
            git_dir,
            common_dir,
        };
        self.visit_submodules(&checkout);
        self.visit_worktrees(&checkout.common_dir);
        self.found.checkouts.push(checkout);
    }

    fn follow(&mut self, path: &Path) -> PathBuf {
        let trace = Trace::of(path);
        self.found.links.extend(trace.links);
        trace.target
    }

    /// A private copy keeps only git's files, so it must not cover a folder of the project.
    fn may_cover(&self, git_dir: &Path) -> bool {
        let has_usual_name = git_dir.iter().any(|name| {
            let name = name.as_encoded_bytes();
            name.ends_with(b".git") || name == b".bare"
        });
        let is_named_by_user = self.writable.shares.iter().any(|share| share == git_dir);
        (has_usual_name || is_named_by_user) && git_dir != self.writable.working_dir
    }

    fn visit_submodules(&mut self, checkout: &Checkout) {
        for gitlink in gitlinks(&checkout.git_dir).unwrap_or_default() {
            let path = checkout.work_tree.join(gitlink);
            if !self.writable.contains(&path) {
                continue;
            }
            if has_git_entry(&path) {
                self.waiting.push(path);
            } else if !self.writable.shares.iter().any(|it| it.starts_with(&path)) {
                let submodule = (path, checkout.git_dir.clone());
                self.found.empty_submodules.push(submodule);
            }
        }
    }

    fn visit_worktrees(&mut self, common_dir: &Path) {
        let container = common_dir.join("worktrees");
        let entries = Folder::open(&container).and_then(|folder| folder.entries());
        for entry in entries.unwrap_or_default() {
            let git_dir = container.join(entry.name);
            if let Some(git_file) = layout::read_pointer(&git_dir.join("gitdir"))
                && let Ok(git_file) = git_dir.join(git_file).canonicalize()
                && let Some(work_tree) = git_file.parent()
                && self.writable.contains(work_tree)
                && has_git_entry(work_tree)
            {
                self.waiting.push(work_tree.to_owned());
            }
        }
    }

    /// Lets the run use the repository of a writable path, even if that lies elsewhere.
    fn share_repository_of(&mut self, share: &Path) {
        let is_working_dir = share == self.writable.working_dir;
        if !is_working_dir && is_bare_repository(share) {
            self.found.git_dirs.push(share.to_owned());
        }
        let Some(checkout) = self.found.checkout_of(share).cloned() else {
            return;
        };
        let is_subfolder = checkout.work_tree != share;
        // Some people keep their whole home in a repository.
        let holds_home = self.user.home.starts_with(&checkout.work_tree);
        let is_own = |path: &Path| path.metadata().is_ok_and(|it| it.uid() == self.user.uid);
        if self.writable.surrounds(&checkout.common_dir)
            || (is_subfolder && (holds_home || !is_working_dir))
            || !is_own(&checkout.work_tree)
            || !is_own(&checkout.common_dir)
        {
            return;
        }
        let is_in_place = checkout.common_dir == checkout.work_tree.join(".git");
        if !is_in_place && !layout::links_back(&checkout.git_dir, &checkout.work_tree) {
            self.found.notices.push(format!(
                "`.git` leads to {}, which does not lead back here, so it is not shared",
                self.writable.show(&checkout.git_dir)
            ));
            return;
        }
        self.found.git_dirs.push(checkout.common_dir);
        if is_subfolder && !self.writable.surrounds(&checkout.work_tree) {
            self.found.top = Some(checkout.work_tree);
        }
    }
}

fn has_git_entry(folder: &Path) -> bool {
    Folder::open(folder).is_ok_and(|folder| folder.has(".git"))
}

fn is_bare_repository(path: &Path) -> bool {
    let config = Folder::open(path).and_then(|folder| Config::read(&folder, "config"));
    let says_bare = config.is_ok_and(|config| config.get("core.bare") == Some("true"));
    says_bare && is_git_dir_at(path) && !has_git_entry(path)
}

/// The paths of the submodules in a git folder's index, with the shared part of a split one.
fn gitlinks(git_dir: &Path) -> Result<BTreeSet<PathBuf>> {
    let folder = Folder::open(git_dir)?;
    let id_length = layout::id_length(git_dir)?;
    let mut paths = BTreeSet::new();
    for entry in folder.entries()? {
        let is_shared = entry.name.as_encoded_bytes().starts_with(b"sharedindex.");
        if (entry.name == "index" || is_shared)
            && let Some(bytes) = folder.read(&entry.name, MAX_INDEX_BYTES)?
            && let Some(index) = Index::parse(&bytes, id_length)
        {
            let entries = index.entries.iter();
            let gitlinks = entries.filter(|it| it.is_gitlink() && it.is_well_formed());
            paths.extend(gitlinks.map(|entry| entry.path().to_owned()));
        }
    }
    Ok(paths)
}
