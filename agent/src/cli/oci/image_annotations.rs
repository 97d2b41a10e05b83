//! Telling whether an annotation may have come from a container's image.
//!
//! Podman before 4.6 copies the annotations of an image's manifest to the container, and does not
//! mark them.

use std::{collections::BTreeSet, fs, path::Path, sync::LazyLock};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use regex::Regex;

use super::{
    engine::{AnnotationSource, EngineContainer},
    spec::Bundle,
};
use crate::{
    runs::Engine,
    text::{lazy_regex, quoted},
};

/// How the annotations start that runc, crun and runsc obey. Some run a program on the node.
const RUNTIME_PREFIXES: [&str; 5] = [
    "dev.gvisor.",
    "module.wasm.",
    "org.criu.",
    "org.systemd.",
    "run.oci.",
];

static JSON_STRING: LazyLock<Regex> = lazy_regex!(r#"(?s)"(?:[^"\\]|\\.)*""#);

/// Refuses a container whose image gives orders to the runtime, which is outside the lock.
pub fn check_image_directs_no_runtime(bundle: &Bundle, container: &EngineContainer) -> Result<()> {
    let is_for_runtime = |key: &&String| RUNTIME_PREFIXES.iter().any(|it| key.starts_with(it));
    let annotations = bundle.spec.annotations.keys();
    let keys: Vec<&String> = annotations.filter(is_for_runtime).collect();
    let Some(first_key) = keys.first() else {
        return Ok(());
    };
    let in_image = match &container.annotations {
        AnnotationSource::CreatorOrImage(folder) => strings_in_manifests(folder)?,
        AnnotationSource::Unknown if container.description.engine == Engine::Podman => bail!(
            "the annotation {} may come from the image, which must not direct the runtime",
            quoted(first_key)
        ),
        AnnotationSource::Unknown | AnnotationSource::Creator => return Ok(()),
    };
    if let Some(key) = keys.into_iter().find(|key| in_image.contains(*key)) {
        bail!(
            "the image has the annotation {}, and an image must not direct the runtime",
            quoted(key)
        );
    }
    Ok(())
}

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
