//! Which of the machine's paths a run can write to.

use std::path::{Component, Path, PathBuf};

use crate::{sandbox::MountPlan, text::quoted};

/// The working directory and the `--write` paths, less what is protected inside them.
#[derive(Clone)]
pub struct Writable {
    /// The outermost writable paths.
    pub roots: Vec<PathBuf>,
    /// Every writable path that the sandbox mounts, even one inside another.
    pub shares: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    pub working_dir: PathBuf,
}

impl Writable {
    pub fn of(mounts: &MountPlan) -> Self {
        let working_dir = mounts.working_dir.clone().unwrap_or_else(|| "/".into());
        let mut shares = Vec::new();
        let mut protected = [&mounts.hidden[..], &mounts.read_only[..]].concat();
        if working_dir.parent().is_some() {
            shares.push(working_dir.clone());
        }
        for share in &mounts.shares {
            if share.writable {
                shares.push(share.path.clone());
            } else {
                protected.push(share.path.clone());
            }
        }
        Self {
            roots: outermost(shares.clone()),
            shares,
            protected,
            working_dir,
        }
    }

    /// The innermost mount above `path` decides. In a tie, the path counts as writable.
    pub fn contains(&self, path: &Path) -> bool {
        let innermost = |mounts: &[PathBuf]| {
            let above = mounts.iter().filter(|mount| path.starts_with(mount));
            above.map(|mount| mount.iter().count()).max()
        };
        let share = innermost(&self.shares);
        share.is_some() && share >= innermost(&self.protected)
    }

    /// Whether `path` is in a root, even if it is protected there.
    pub fn surrounds(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// `path` from the working directory, if it is in there.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        match path.strip_prefix(&self.working_dir) {
            Ok(relative) if !relative.as_os_str().is_empty() => relative,
            _ => path,
        }
    }

    /// `path`, quoted for a notice.
    pub fn show(&self, path: &Path) -> String {
        quoted(&self.relative(path).to_string_lossy())
    }
}

/// Leaves out each path that is inside another.
pub fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    paths
}

/// Joins `path` to `base`, if the result can mean only one place: it passes through no symbolic
/// link, and has `..` only at its start. The place need not exist.
pub fn resolve_plainly(base: &Path, path: &Path) -> Option<PathBuf> {
    let mut resolved = base.to_owned();
    let mut has_descended = false;
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if has_descended => return None,
            Component::ParentDir => drop(resolved.pop()),
            other => {
                resolved.push(other);
                has_descended = true;
                if resolved.is_symlink() {
                    return None;
                }
            }
        }
    }
    Some(resolved)
}
