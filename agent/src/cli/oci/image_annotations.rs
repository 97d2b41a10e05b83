//! Telling whether an annotation may have come from a container's image.
//!
//! Podman copies the annotations of an image's manifest to the container, and does not mark them.

use std::{collections::BTreeSet, fs, path::Path, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;

use crate::text::lazy_regex;

static JSON_STRING: LazyLock<Regex> = lazy_regex!(r#"(?s)"(?:[^"\\]|\\.)*""#);

/// Every string in the manifests that Podman keeps in `image_folder`.
///
/// The manifests are not parsed, as their author could write one that Podman reads differently: it
/// takes a key in any case, and merges a key that is repeated.
pub fn strings_in_manifests(image_folder: &Path) -> Result<BTreeSet<String>> {
    read_strings(image_folder).with_context(|| {
        format!(
            "cannot tell whether the container's annotations come from its image, in {}",
            image_folder.display()
        )
    })
}

fn read_strings(image_folder: &Path) -> Result<BTreeSet<String>> {
    let mut strings = BTreeSet::new();
    // One image can have come under several manifests.
    for entry in fs::read_dir(image_folder)? {
        let entry = entry?;
        if is_manifest(&entry.file_name().to_string_lossy()) {
            let manifest = fs::read(entry.path())?;
            strings.extend(json_strings(&String::from_utf8_lossy(&manifest)));
        }
    }
    ensure!(!strings.is_empty(), "there is no manifest");
    Ok(strings)
}

/// A file's name is `manifest`, or `=` and the base64 of `manifest-DIGEST`.
fn is_manifest(file_name: &str) -> bool {
    let encoded = file_name.strip_prefix('=');
    let decoded = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    let key = decoded.as_deref().unwrap_or(file_name.as_bytes());
    key.starts_with(b"manifest")
}

/// A string that is not Unicode is left out. It cannot name a policy or one of its parameters.
fn json_strings(json: &str) -> impl Iterator<Item = String> {
    let literals = JSON_STRING.find_iter(json);
    literals.filter_map(|literal| serde_json::from_str(literal.as_str()).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_however_its_manifest_hides_it() {
        for manifest in [
            r#"{"annotations": {"postern.dev/policy": "wide"}}"#,
            r#"{"ANNOTATIONS": {"\u0070ostern.dev\/policy": "wide"}, "annotations": {}}"#,
            r#"{"annotations": {"a\\": "\"", "\ud800": "", "postern.dev/policy": "wide"}}"#,
        ] {
            let is_found = json_strings(manifest).any(|string| string == "postern.dev/policy");
            assert!(is_found, "{manifest}");
        }
    }
}
