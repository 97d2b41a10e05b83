//! Finding the files outside a git folder from which git takes settings and hooks.

use std::{
    env, fs,
    path::{Component, Path, PathBuf},
};

use super::format::config::{Config, MAX_CONFIG_BYTES};
use crate::workdir::folder::read_file;

const MAX_CONFIG_FILES: usize = 100;
/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// The paths that a repository's settings name, as they are written.
#[derive(Default)]
pub struct Sources {
    /// Included files. They need not exist, and their conditions need not hold today.
    pub included: Vec<PathBuf>,
    /// The values of `core.hooksPath`. A relative one starts at the work tree.
    pub hook_folders: Vec<PathBuf>,
    /// The programs in `core.fsmonitor`, which is a hook by another name.
    pub monitors: Vec<PathBuf>,
}

/// The configuration files that apply to every repository.
pub fn global_config_files(home: &Path) -> Vec<PathBuf> {
    let mut files = vec![
        "/etc/gitconfig".into(),
        home.join(".gitconfig"),
        home.join(".config/git/config"),
    ];
    let named = |variable| env::var_os(variable).map(PathBuf::from);
    files.extend(named("XDG_CONFIG_HOME").map(|folder| folder.join("git/config")));
    files.extend(named("GIT_CONFIG_GLOBAL"));
    files.extend(named("GIT_CONFIG_SYSTEM"));
    files.retain(|file| file.is_absolute());
    files
}

/// The configuration files that apply to a checkout.
pub fn config_files(git_dir: &Path, common_dir: &Path, home: &Path) -> Vec<PathBuf> {
    let mut files = global_config_files(home);
    files.push(common_dir.join("config"));
    files.push(git_dir.join("config.worktree"));
    files
}

impl Sources {
    pub fn of(mut waiting: Vec<PathBuf>, home: &Path) -> Self {
        let mut sources = Self::default();
        for _ in 0..MAX_CONFIG_FILES {
            let Some(file) = waiting.pop() else {
                break;
            };
            for (key, value) in read_config(&file).unwrap_or_default().settings() {
                let path = match value.strip_prefix("~/") {
                    Some(rest) => home.join(rest),
                    None => PathBuf::from(value),
                };
                let is_conditional = key.starts_with("includeif.") && key.ends_with(".path");
                if key == "include.path" || is_conditional {
                    let included = file.parent().unwrap_or(&file).join(path);
                    waiting.push(included.clone());
                    sources.included.push(included);
                } else if key == "core.hookspath" && !value.is_empty() {
                    sources.hook_folders.push(with_husky_scripts(path));
                } else if key == "core.fsmonitor" && value.contains('/') {
                    sources.monitors.push(path);
                }
            }
        }
        sources
    }
}

/// Husky's hooks are in `.husky/_`, and each runs the script of the same name in `.husky`.
fn with_husky_scripts(mut folder: PathBuf) -> PathBuf {
    if folder.ends_with("_") && folder.parent().and_then(Path::file_name).is_some() {
        folder.pop();
    }
    folder
}

fn read_config(file: &Path) -> Option<Config> {
    let bytes = read_file(&file.canonicalize().ok()?, MAX_CONFIG_BYTES).ok()??;
    Config::parse(&bytes)
}

/// Where a path leads, whether or not anything is there.
pub struct Trace {
    pub target: PathBuf,
    /// The symbolic links on the way.
    pub links: Vec<PathBuf>,
}

impl Trace {
    /// `path` is absolute.
    pub fn of(path: &Path) -> Self {
        let mut trace = Self {
            target: PathBuf::new(),
            links: Vec::new(),
        };
        trace.follow(path);
        trace
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => continue,
                Component::ParentDir => drop(self.target.pop()),
                other => self.target.push(other),
            }
            if self.links.len() < MAX_LINKS
                && let Ok(destination) = fs::read_link(&self.target)
            {
                self.links.push(self.target.clone());
                self.target.pop();
                self.follow(&destination);
            }
        }
    }
}
