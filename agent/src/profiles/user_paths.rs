//! Paths in the user's home that an environment variable can move.

use std::{
    env,
    path::{Path, PathBuf},
};

const PROFILES_FOLDER: &str = "${XDG_CONFIG_HOME:-~/.config}/postern/profiles";
const STATE_FOLDER: &str = "${XDG_STATE_HOME:-~/.local/state}/postern";

/// Where the user's own profiles are.
pub fn profiles_folder(home: &Path) -> PathBuf {
    expand(PROFILES_FOLDER, home)
}

/// Where the kept folders of all the user's projects are.
pub fn state_folder(home: &Path) -> PathBuf {
    expand(STATE_FOLDER, home)
}

/// Where the audit logs of the calls that are made with a login, outside any run, are.
pub fn logins_folder(home: &Path) -> PathBuf {
    state_folder(home).join("logins")
}

/// Expands a leading `${VARIABLE:-DEFAULT}` or `~`. The result is never relative to the working
/// directory, whose files a cloned repository chooses.
pub fn expand(template: &str, home: &Path) -> PathBuf {
    let text = with_variable(template).unwrap_or_else(|| template.to_owned());
    match text.strip_prefix('~') {
        Some(rest) => home.join(rest.trim_start_matches('/')),
        None => home.join(text),
    }
}

fn with_variable(template: &str) -> Option<String> {
    let (inside, rest) = template.strip_prefix("${")?.split_once('}')?;
    let (name, default) = inside.split_once(":-")?;
    let value = variable(name).unwrap_or_else(|| default.to_owned());
    Some(format!("{}{rest}", value.trim_end_matches('/')))
}

/// The value of one of the user's environment variables. An empty one counts as not set.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
