//! Recognises a package registry by the paths that a run asked it for, whatever its host.

use std::collections::BTreeSet;

use crate::policy::spec::PresetSpec;

const PYTHON: &str = "python@2";
const CARGO: &str = "cargo@2";
/// The most items that a preset's list may have.
const MAX_LIST_ITEMS: usize = 32;

/// The presets that the paths of one host's `GET` requests point to. The caller tries each.
pub fn candidate_presets(paths: &BTreeSet<String>) -> Vec<PresetSpec> {
    let mut candidates = Vec::new();
    if let Some(index) = first_prefix(paths, python_index) {
        let files = first_prefix(paths, python_files);
        candidates.push(PresetSpec {
            files: files.map(|files| vec![files.into()]),
            ..preset(PYTHON, index)
        });
    }
    if let Some(index) = first_prefix(paths, npm_index) {
        candidates.push(preset("npm@2", index));
    }
    if let Some(index) = first_prefix(paths, cargo_index) {
        candidates.push(preset(CARGO, index));
    }
    if let Some(index) = first_prefix(paths, |path| Some(go_module(path)?.0)) {
        candidates.push(PresetSpec {
            modules: Some(go_module_hosts(paths)),
            ..preset("go@1", index)
        });
    }
    if let Some(index) = first_prefix(paths, apt_index) {
        // Its default covers several archives on one host.
        candidates.push(preset("apt@1", ""));
        candidates.push(preset("apt@1", index));
    }
    candidates
}

/// Whether a host served nothing but the files of the registry that has this preset.
pub fn are_downloads_of(preset: &PresetSpec, paths: &BTreeSet<String>) -> bool {
    let is_file: fn(&String) -> bool = match preset.name.as_deref() {
        Some(PYTHON) => |path| python_files(path) == Some("/packages"),
        Some(CARGO) => |path| {
            path.starts_with("/crates/")
                && (path.ends_with(".crate") || path.ends_with("/download"))
        },
        _ => return false,
    };
    !paths.is_empty() && paths.iter().all(is_file)
}

fn preset(name: &str, index: &str) -> PresetSpec {
    PresetSpec {
        name: Some(name.into()),
        index: (!index.is_empty()).then(|| index.into()),
        ..PresetSpec::default()
    }
}

/// The first prefix that `prefix_of` finds, and that cannot be read as a pattern or a parameter.
fn first_prefix(
    paths: &BTreeSet<String>,
    prefix_of: impl Fn(&str) -> Option<&str>,
) -> Option<&str> {
    let mut prefixes = paths.iter().filter_map(|path| prefix_of(path));
    prefixes.find(|prefix| is_plain(prefix))
}

fn is_plain(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/._~+-".contains(&byte);
    text.bytes().all(is_allowed)
}

/// `INDEX/NAME/`, where the index ends in `/simple`.
fn python_index(path: &str) -> Option<&str> {
    let (index, _name) = path.strip_suffix('/')?.rsplit_once('/')?;
    index.ends_with("/simple").then_some(index)
}

/// `FILES/…/NAME.whl`, where the folder of files ends in `/packages`.
fn python_files(path: &str) -> Option<&str> {
    const FOLDER: &str = "/packages";
    let endings = [".whl", ".tar.gz", ".zip", ".metadata"];
    if !endings.iter().any(|ending| path.ends_with(ending)) {
        return None;
    }
    let start = path.find(&format!("{FOLDER}/"))?;
    path.get(..start + FOLDER.len())
}

/// `INDEX/NAME/-/FILE.tgz`, where the name may have a scope before it.
fn npm_index(path: &str) -> Option<&str> {
    let (package, _file) = path.strip_suffix(".tgz")?.split_once("/-/")?;
    let (before_name, _name) = package.rsplit_once('/')?;
    match before_name.rsplit_once('/') {
        Some((index, scope)) if scope.starts_with('@') => Some(index),
        _ => Some(before_name),
    }
}

/// `INDEX/se/rd/serde`, or `INDEX/3/s/syn`.
fn cargo_index(path: &str) -> Option<&str> {
    let (folder, name) = path.rsplit_once('/')?;
    let entry_folder = match name.len() {
        3 => format!("/3/{}", name.get(..1)?),
        _ => format!("/{}/{}", name.get(..2)?, name.get(2..4)?),
    };
    folder.strip_suffix(&entry_folder)
}

/// Splits `INDEX/HOST/…/@v/FILE` into the index and the module's host.
fn go_module(path: &str) -> Option<(&str, &str)> {
    let (module, _file) = path.split_once("/@v/")?;
    let first_dot = module.find('.')?;
    let host_start = module.get(..first_dot)?.rfind('/')?;
    let (index, rest) = module.split_at(host_start);
    Some((index, rest.split('/').nth(1)?))
}

fn go_module_hosts(paths: &BTreeSet<String>) -> Vec<String> {
    let hosts: BTreeSet<&str> = paths
        .iter()
        .filter_map(|path| Some(go_module(path)?.1))
        .filter(|host| is_plain(host))
        .collect();
    let listed = hosts.into_iter().take(MAX_LIST_ITEMS);
    listed.map(String::from).collect()
}

/// `INDEX/dists/SUITE/InRelease`, or `INDEX/pool/…/FILE.deb`.
fn apt_index(path: &str) -> Option<&str> {
    let folder = if path.ends_with("/InRelease") {
        "/dists/"
    } else if path.ends_with(".deb") {
        "/pool/"
    } else {
        return None;
    };
    Some(path.split_once(folder)?.0)
}
