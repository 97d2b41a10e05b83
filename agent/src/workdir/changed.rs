//! Noticing that a run has changed a file which other tools will execute.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::Value;

use super::{
    folder::{Entry, Folder},
    tree::{self, has_changed_since},
    walk::{Survey, Walk, is_project_folder},
    writable::Writable,
};
use crate::{audit::ChangedFile, config::USUAL_POLICY_FILE, stamp::Stamp, text::sha256};

const MAX_REPORTED: usize = 10_000;

const CI: &str = "CI workflow";
const SHELL: &str = "shell environment";
const EDITOR: &str = "editor settings";
const CONTAINER: &str = "dev container";
const PACKAGE: &str = "package scripts";
const PACKAGE_MANAGER: &str = "package manager settings";
const HOOK: &str = "git hook";
const POLICY: &str = "Postern policy";
const AGENT: &str = "agent settings";

/// Each kind of file, with the names that it has in any folder.
const FILES: [(&str, &[&str]); 9] = [
    (
        CI,
        &[
            ".gitlab-ci.yml",
            ".travis.yml",
            "Jenkinsfile",
            "azure-pipelines.yml",
            "bitbucket-pipelines.yml",
        ],
    ),
    (POLICY, &[USUAL_POLICY_FILE]),
    (SHELL, &[".envrc", "mise.toml", ".mise.toml"]),
    (EDITOR, &[".nvim.lua", ".exrc", ".dir-locals.el"]),
    (CONTAINER, &[".devcontainer.json"]),
    (PACKAGE, &["package.json"]),
    (PACKAGE_MANAGER, &[".pnpmfile.cjs", ".yarnrc.yml", ".npmrc"]),
    (
        HOOK,
        &[
            ".pre-commit-config.yaml",
            "lefthook.yml",
            ".lefthook.yml",
            "lefthook-local.yml",
        ],
    ),
    (
        AGENT,
        &[
            ".mcp.json",
            "opencode.json",
            "opencode.jsonc",
            ".aider.conf.yml",
        ],
    ),
];

/// A tool's folder, the start of the paths in it that count, and their kind.
const FOLDERS: [(&str, &str, &str); 23] = [
    (".github", "workflows", CI),
    (".github", "actions", CI),
    (".forgejo", "workflows", CI),
    (".gitea", "workflows", CI),
    (".circleci", "", CI),
    (".buildkite", "", CI),
    (".vscode", "tasks.json", EDITOR),
    (".vscode", "settings.json", EDITOR),
    (".vscode", "launch.json", EDITOR),
    (".vscode", "mcp.json", AGENT),
    (".idea", "runConfigurations", EDITOR),
    (".zed", "", EDITOR),
    (".devcontainer", "", CONTAINER),
    (".cargo", "config", PACKAGE_MANAGER),
    (".husky", "", HOOK),
    (".githooks", "", HOOK),
    (".claude", "settings", AGENT),
    (".claude", "hooks", AGENT),
    (".codex", "", AGENT),
    (".gemini", "", AGENT),
    (".opencode", "", AGENT),
    (".cursor", "mcp.json", AGENT),
    (".cursor", "hooks", AGENT),
];

/// Those files as they were before the run.
pub struct Snapshot {
    started: SystemTime,
    survey: Survey,
    digests: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Snapshot {
    pub fn take(survey: Survey, started: SystemTime) -> Self {
        let mut digests = BTreeMap::new();
        for (folder, entries) in &survey.folders {
            for (path, _) in executed_files(folder, entries) {
                digests.insert(path.clone(), digest(&path));
            }
        }
        Self {
            started,
            survey,
            digests,
        }
    }

    /// The files that are new or different now, nearest to the top first.
    pub fn changed_files(&self, writable: &Writable) -> Vec<ChangedFile> {
        let mut changed = Vec::new();
        let mut walk = Walk::new(&writable.roots, self.started);
        while changed.len() < MAX_REPORTED
            && let Some(folder) = walk.next_folder()
        {
            let mut entries = walk.list(&folder);
            entries.sort_by(|one, other| one.name.cmp(&other.name));
            walk.enter(&folder, &entries, is_project_folder);
            for (path, kind) in executed_files(&folder, &entries) {
                if self.has_changed(&path) {
                    changed.push(ChangedFile {
                        path: writable.relative(&path).to_string_lossy().into(),
                        kind: kind.into(),
                    });
                }
            }
        }
        changed.truncate(MAX_REPORTED);
        changed
    }

    fn has_changed(&self, path: &Path) -> bool {
        if let Some(old) = self.digests.get(path) {
            let new = digest(path);
            return new.is_some() && new != *old;
        }
        let is_new = self.survey.rules_out(path) || has_changed_since(path, self.started);
        is_new && digest(path).is_some()
    }
}

fn executed_files(folder: &Path, entries: &[Entry]) -> Vec<(PathBuf, &'static str)> {
    let is_in_tool_folder = folder.iter().any(is_tool_folder);
    let mut files = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.is_folder()) {
        let mut kind = kind_by_name(&entry.name);
        if kind.is_none() && (is_in_tool_folder || is_tool_folder(&entry.name)) {
            kind = kind_by_folder(&folder.join(&entry.name));
        }
        files.extend(kind.map(|kind| (folder.join(&entry.name), kind)));
    }
    files
}

fn is_tool_folder(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") && FOLDERS.iter().any(|(folder, ..)| name == *folder)
}

fn kind_by_name(name: &OsStr) -> Option<&'static str> {
    let name = name.to_str()?;
    let found = FILES.iter().find(|(_, names)| names.contains(&name));
    found.map(|(kind, _)| *kind)
}

/// Goes by the innermost tool's folder. A link in place of that folder counts too.
fn kind_by_folder(path: &Path) -> Option<&'static str> {
    let mut ancestors = path.ancestors();
    let tool_folder = ancestors.find(|it| it.file_name().is_some_and(is_tool_folder))?;
    let rest = path.strip_prefix(tool_folder).ok()?.to_string_lossy();
    // Agents keep whole checkouts here, whose files count only by their own names.
    if rest.starts_with("worktrees/") {
        return None;
    }
    let found = FOLDERS.iter().find(|(folder, start, _)| {
        tool_folder.ends_with(folder) && (rest.is_empty() || rest.starts_with(start))
    });
    found.map(|(.., kind)| *kind)
}

/// A digest of what a tool would execute. There is none for a `package.json` without scripts.
fn digest(path: &Path) -> Option<Vec<u8>> {
    let folder = Folder::open(path.parent()?).ok()?;
    let name = Path::new(path.file_name()?);
    let Some(mut content) = tree::content(&folder, name) else {
        // It is too large, or no regular file. Any change to it moves its ctime.
        let changed = Stamp::of(&folder.status(name).ok()??).changed;
        return Some(format!("{changed:?}").into());
    };
    if name == Path::new("package.json")
        && let Ok(package) = serde_json::from_slice::<Value>(&content)
    {
        let scripts = package.get("scripts")?.as_object()?;
        let sorted = BTreeMap::from_iter(scripts);
        content = serde_json::to_vec(&sorted).ok()?;
    }
    Some(sha256(&content).as_ref().to_vec())
}
