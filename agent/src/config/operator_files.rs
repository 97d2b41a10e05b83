//! The files in `operators.d`, with which `postern setup` adds an operator without editing the
//! configuration file.

use std::{collections::BTreeMap, fs, io, path::Path};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    operators::{self, Operator},
    spec::OperatorSpec,
};
use crate::{document, files, policy};

/// One file as it is written.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct OperatorFile {
    version: Option<u32>,
    operators: BTreeMap<String, OperatorSpec>,
}

/// Adds the operators of every `.yaml` file in `folder`. `declared` are the node's
/// `toolPermissions`.
pub fn add_all(folder: &Path, declared: &[String], operators: &mut Vec<Operator>) -> Result<()> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) if is_absent(&error) => return Ok(()),
        Err(error) => return Err(error).with_context(|| cannot_read(folder)),
    };
    let mut paths = Vec::new();
    for entry in entries {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml"));
    paths.sort();

    for path in paths {
        let bytes = match files::read_bounded(&path, document::MAX_BYTES) {
            Err(error) if is_absent(&error) => continue,
            result => result.with_context(|| cannot_read(&path))?,
        };
        let (file, mut diagnostics) =
            document::from_yaml::<OperatorFile>(&bytes).map_err(|error| error.in_file(&path))?;
        policy::check_version(file.version, &mut diagnostics);
        let specs = file.operators.iter();
        let specs = specs.map(|(name, spec)| (name.as_str(), spec));
        operators::add(specs, declared, operators, &mut diagnostics);
        diagnostics
            .finish(())
            .map_err(|error| error.in_file(&path))?;
    }
    Ok(())
}

/// An ordinary user's command may be unable to read these. The daemon is what goes by them.
fn is_absent(error: &io::Error) -> bool {
    match error.kind() {
        io::ErrorKind::NotFound => true,
        io::ErrorKind::PermissionDenied => !rustix::process::geteuid().is_root(),
        _ => false,
    }
}
