//! The user's name and email address, as settings for git in the run.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

/// Git reads this before a repository's own settings, which therefore still win.
pub const FOLDER: &str = ".config/git";
pub const FILE: &str = ".config/git/config";
/// An identity in these wins over any setting.
pub const VARIABLES: [&str; 4] = [
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
];
/// Only the system's git is started. The user's `PATH` may have a folder that a run has written.
const SYSTEM_PATH: &str = "/usr/bin:/usr/local/bin:/bin:/run/current-system/sw/bin";

/// The content of [`FILE`], which has nothing else of the user's settings: they may hold tokens.
///
/// Git is asked in the project, as the user's settings may depend on the folder. Without git or an
/// identity, the run has none either.
pub fn settings(home: &Path, project: &Path) -> String {
    let mut git = Command::new("git");
    git.args(["config", "--null", "--global", "--includes"])
        .args(["--get-regexp", r"^user\.(name|email)$"])
        .current_dir(project)
        .stdin(Stdio::null())
        .env_clear()
        .env("PATH", SYSTEM_PATH)
        .env("HOME", home);
    for name in ["GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"] {
        git.envs(env::var_os(name).map(|value| (name, value)));
    }
    let listing = git.output().map(|output| output.stdout).unwrap_or_default();

    let mut settings = String::from("[user]\n");
    for entry in String::from_utf8_lossy(&listing).split('\0') {
        if let Some((key, value)) = entry.split_once('\n')
            && let Some(name) = key.strip_prefix("user.")
        {
            let escaped = value.replace('\\', r"\\").replace('"', "\\\"");
            settings += &format!("\t{name} = \"{}\"\n", escaped.replace('\n', r"\n"));
        }
    }
    settings
}
