//! The user's identity, and the few other global settings that decide what git commits.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::user_paths;
use crate::files;

/// Git reads this before a repository's own settings, which therefore still win.
pub const FOLDER: &str = ".config/git";
pub const FILE: &str = ".config/git/config";
/// The patterns of files that git ignores in every repository.
pub const IGNORE_FILE: &str = ".config/git/ignore";
/// An identity in these wins over any setting.
pub const VARIABLES: [&str; 4] = [
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
];
/// Only the system's git is started. The user's `PATH` may have a folder that a run has written.
const SYSTEM_PATH: &str = "/usr/bin:/usr/local/bin:/bin:/run/current-system/sw/bin";

/// No other setting is passed on, as it may hold a token. Without LFS's filter, a run would commit
/// a large file in place of its pointer.
const PASSED_KEYS: &str =
    r"^(user\.(name|email)|core\.(autocrlf|eol)|init\.defaultbranch|pull\.rebase|filter\.lfs\..*)$";
const MAX_IGNORE_BYTES: usize = 1 << 20;

/// The content of [`FILE`]. Without git, it is empty.
pub fn settings(home: &Path, project: &Path) -> String {
    let listing = ask_git(&["--get-regexp", PASSED_KEYS], home, project);
    let mut settings = String::new();
    for entry in listing.split('\0') {
        if let Some((key, value)) = entry.split_once('\n')
            && let Some((section, name)) = key.rsplit_once('.')
        {
            let escaped = value.replace('\\', r"\\").replace('"', "\\\"");
            let escaped = escaped.replace('\n', r"\n");
            settings += &format!("[{section}]\n\t{name} = \"{escaped}\"\n");
        }
    }
    settings
}

/// The content of [`IGNORE_FILE`].
pub fn ignored_patterns(home: &Path, project: &Path) -> Vec<u8> {
    let named = ask_git(
        &["--type=path", "--get", "core.excludesFile"],
        home,
        project,
    );
    let path = match named.trim_end_matches('\0') {
        "" => user_paths::expand("${XDG_CONFIG_HOME:-~/.config}/git/ignore", home),
        named => PathBuf::from(named),
    };
    // In the project, it could be a link that a run has planted.
    let is_in_project = |path: &Path| path.canonicalize().is_ok_and(|it| it.starts_with(project));
    if path.is_relative() || path.ancestors().any(is_in_project) {
        return Vec::new();
    }
    files::read_bounded(&path, MAX_IGNORE_BYTES).unwrap_or_default()
}

/// Reads the user's global settings. Git is asked in the project, as they may depend on the folder.
fn ask_git(query: &[&str], home: &Path, project: &Path) -> String {
    let mut git = Command::new("git");
    git.args(["config", "--null", "--global", "--includes"])
        .args(query)
        .current_dir(project)
        .stdin(Stdio::null())
        .env_clear()
        .env("PATH", SYSTEM_PATH)
        .env("HOME", home);
    for name in ["GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"] {
        git.envs(env::var_os(name).map(|value| (name, value)));
    }
    let answer = git.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&answer).into_owned()
}
