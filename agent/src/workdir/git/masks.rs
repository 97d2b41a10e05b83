//! How a private copy differs from the real git folder, so that secrets stay out of the run and
//! their inert stand-ins stay out of commits.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::format::config::Config;

/// The filter through which git reads a masked file. It gives the version in the index, so the
/// file never looks changed, and it fails for an untracked file, so that cannot be added.
const FILTER: [(&str, &str); 3] = [
    (
        "filter.postern-masked.clean",
        "cat >/dev/null && git cat-file blob :0:%f",
    ),
    ("filter.postern-masked.smudge", "cat"),
    ("filter.postern-masked.required", "true"),
];

/// The file that keeps git from pruning a worktree. Its content is the reason.
pub const LOCKED_FILE: &str = "locked";

/// These spread the index over several files, which could not be checked as one.
const PARTIAL_INDEX_KEYS: [&str; 2] = ["core.splitindex", "index.sparse"];

/// What is masked in one git folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Masks {
    /// The files that have inert stand-ins, from the top of the work tree.
    pub files: Vec<PathBuf>,
    pub hides_credentials: bool,
    /// The settings that hold one of the policy's secrets.
    pub secret_keys: BTreeSet<String>,
    /// Whether the folder is that of a worktree which the run may not see. Unless it is locked, git
    /// inside takes it for deleted, prunes it, and then lets its branch be deleted.
    pub locks_worktree: bool,
}

impl Masks {
    /// The configuration that the run sees in place of `real`.
    pub fn config(&self, real: &Config) -> Config {
        let mut shown = Config::default();
        for (key, value) in real.settings() {
            if PARTIAL_INDEX_KEYS.contains(&key) {
                shown.push(key, "false");
            } else if !self.hides_credentials {
                shown.push(key, value);
            } else if let Some(value) = without_credentials(key, value)
                && !self.secret_keys.contains(key)
            {
                shown.push(key, &value);
            }
        }
        if !self.files.is_empty() {
            for (key, value) in FILTER {
                shown.push(key, value);
            }
        }
        shown
    }

    /// The lines that go in front of the git folder's file at `path`.
    pub fn preamble(&self, path: &str) -> Vec<u8> {
        let suffix = match path {
            "info/exclude" => "",
            "info/attributes" => " filter=postern-masked -text -ident",
            LOCKED_FILE if self.locks_worktree => return b"it is outside this run\n".into(),
            _ => return Vec::new(),
        };
        // The two files quote differently, but in both `?` matches any one byte.
        let as_pattern = |byte: &u8| match byte {
            b'*' | b'[' | b'\\' => '?',
            byte if byte.is_ascii_graphic() => char::from(*byte),
            _ => '?',
        };
        let mut preamble = String::new();
        for file in &self.files {
            let bytes = file.as_os_str().as_encoded_bytes();
            let pattern: String = bytes.iter().map(as_pattern).collect();
            preamble.push_str(&format!("/{pattern}{suffix}\n"));
        }
        preamble.into()
    }
}

/// A setting's value less any credential, or `None` if the whole setting has to go.
pub fn without_credentials(key: &str, value: &str) -> Option<String> {
    let name = key.rsplit('.').next().unwrap_or(key);
    let is_secret_name = ["extraheader", "token", "password", "pass", "secret"]
        .iter()
        .any(|ending| name.ends_with(ending));
    let is_inline_helper = name == "helper" && value.contains("password=");
    if is_secret_name || is_inline_helper || without_login(key) != key {
        return None;
    }
    Some(without_login(value))
}

/// Removes `USER:PASSWORD@` from an HTTP URL. A token is often written as the user.
pub fn without_login(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else {
        return text.into();
    };
    let authority = rest.split('/').next().unwrap_or(rest);
    match authority.rfind('@') {
        Some(at) if scheme.ends_with("http") || scheme.ends_with("https") => {
            format!("{scheme}://{}", &rest[at + 1..])
        }
        _ => text.into(),
    }
}
