//! Adding a runtime to Podman's configuration, which Podman reads anew for each command.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::change::FileChange;
use crate::{cli::setup::readable_files::TEXT_MODE, text::Name};

pub const DEFAULT_FOLDER: &str = "/etc/containers/containers.conf.d";

/// Each runtime has a file of its own, and Podman merges their tables.
pub fn add_runtime(folder: &Path, name: &Name, script: &Path) -> Result<FileChange> {
    // A list of strings in JSON is also one in TOML.
    let paths = json!([script.to_string_lossy()]);
    let text = format!("# Written by `postern setup`.\n[engine.runtimes]\n\"{name}\" = {paths}\n");
    FileChange::whole(
        &folder.join(format!("runtime-{name}.conf")),
        text,
        TEXT_MODE,
    )
}
