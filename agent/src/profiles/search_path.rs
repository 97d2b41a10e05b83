//! The folders in which the user's commands are found, even after sudo has reset `PATH`.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::user_paths;

const SYSTEM_FOLDERS: &str = "/usr/local/bin:/usr/bin:/bin";
/// Where installers put commands, in the home.
const USUAL_FOLDERS: &[&str] = &[
    ".local/bin",
    "bin",
    ".npm-global/bin",
    ".volta/bin",
    ".bun/bin",
    ".local/share/pnpm",
    ".yarn/bin",
    ".claude/local",
    ".opencode/bin",
    ".cargo/bin",
    "go/bin",
    ".asdf/shims",
    ".pyenv/shims",
];
/// Folders with one installation of Node.js for each version, and where its commands are in that.
const NODE_MANAGERS: &[(&str, &str)] = &[
    (".nvm/versions/node", "bin"),
    (".local/share/fnm/node-versions", "installation/bin"),
];
const MISE_INSTALLS: &str = ".local/share/mise/installs";
/// These need mise's settings, which may hold secrets. The run gets the tools themselves.
const MISE_SHIMS: &str = ".local/share/mise/shims";

/// The run's `PATH`. No folder in it is relative, or is behind a link that the run cannot see.
pub struct SearchPath {
    pub folders: Vec<PathBuf>,
}

impl SearchPath {
    /// The caller's `PATH`, with the usual folders in front if it may lack the user's own.
    pub fn of_user(home: &Path, program: &OsStr, writable: &[PathBuf]) -> Self {
        let variable = env::var_os("PATH").unwrap_or_else(|| SYSTEM_FOLDERS.into());
        let mut inherited = Vec::new();
        for folder in env::split_paths(&variable) {
            if folder == home.join(MISE_SHIMS) {
                inherited.extend(mise_folders(home, program));
            } else {
                inherited.push(folder);
            }
        }
        let path = Self::of_folders(inherited, writable);
        if user_paths::variable("SUDO_UID").is_none() && path.find(program).is_some() {
            return path;
        }
        Self::of_folders(
            [usual_folders(home, program), path.folders].concat(),
            writable,
        )
    }

    fn of_folders(candidates: Vec<PathBuf>, writable: &[PathBuf]) -> Self {
        let mut folders = Vec::new();
        for candidate in candidates {
            if candidate.is_absolute()
                && let Some(folder) = resolve(&candidate, writable)
                && !folders.contains(&folder)
            {
                folders.push(folder);
            }
        }
        Self { folders }
    }

    pub fn find(&self, command: &OsStr) -> Option<PathBuf> {
        let mut candidates = self.folders.iter().map(|folder| folder.join(command));
        candidates.find(|path| is_program(path))
    }

    pub fn to_variable(&self) -> Result<OsString> {
        env::join_paths(&self.folders).context("a folder of commands has a colon in its path")
    }
}

/// Resolves the links in `folder`, but not those in a `writable` folder, which a run may have made.
fn resolve(folder: &Path, writable: &[PathBuf]) -> Option<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in folder.components() {
        let is_writable = writable.iter().any(|top| resolved.starts_with(top));
        resolved.push(component);
        if !is_writable {
            resolved = resolved.canonicalize().ok()?;
        }
    }
    Some(resolved)
}

/// Whether `path` is an executable file, or a link to one.
pub fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

fn usual_folders(home: &Path, program: &OsStr) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for (versions, commands) in NODE_MANAGERS {
        folders.extend(best_version(&home.join(versions), commands, program));
    }
    folders.extend(mise_folders(home, program));
    folders.extend(npm_prefix(home).map(|prefix| prefix.join("bin")));
    folders.extend(USUAL_FOLDERS.iter().map(|folder| home.join(folder)));
    folders
}

fn mise_folders(home: &Path, program: &OsStr) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for tool in entries(&home.join(MISE_INSTALLS)) {
        let in_bin = best_version(&tool, "bin", program);
        folders.extend(in_bin.or_else(|| best_version(&tool, "", program)));
    }
    folders
}

/// The commands of the newest version that has `program`, or else of the newest.
fn best_version(versions: &Path, commands: &str, program: &OsStr) -> Option<PathBuf> {
    let mut candidates = entries(versions);
    candidates.retain(|version| version.join(commands).is_dir());
    let best = candidates.into_iter().max_by_key(|version| {
        let has_program = is_program(&version.join(commands).join(program));
        (has_program, version_numbers(version))
    })?;
    Some(best.join(commands))
}

fn version_numbers(folder: &Path) -> Vec<u64> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let parts = name.split(|character: char| !character.is_ascii_digit());
    parts.filter_map(|part| part.parse().ok()).collect()
}

/// What `npm config set prefix` has stored.
fn npm_prefix(home: &Path) -> Option<PathBuf> {
    let settings = fs::read_to_string(home.join(".npmrc")).ok()?;
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.rfind(|(key, _)| key.trim() == "prefix")?;
    let value = value.trim().replace("${HOME}", "~");
    Some(user_paths::expand(&value, home))
}

/// The paths in a folder, sorted. A folder that cannot be read has none.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
