//! A container's bundle: the folder with the `config.json` from which a runtime builds it.
//!
//! The file is changed as plain JSON. A typed copy would lose each key that its types do not know,
//! and such a key may be a restriction.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    mount_table::MountTable,
    process::{self, Process},
};
use crate::{
    enroll::trust::Environment,
    sandbox::{POSTERN_FOLDER, Share},
};

/// A JSON file that an engine has written.
#[derive(Clone)]
pub struct JsonFile {
    path: PathBuf,
    pub json: Value,
}

impl JsonFile {
    pub fn read(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let bytes = fs::read(path).with_context(cannot_read)?;
        Ok(Self {
            path: path.to_owned(),
            json: serde_json::from_slice(&bytes).with_context(cannot_read)?,
        })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.json).with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// Writes in place, so that the file keeps its owner and its mode.
    pub fn write(&self) -> Result<()> {
        fs::write(&self.path, self.json.to_string())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// A container as its engine has described it.
pub struct Bundle {
    pub folder: PathBuf,
    pub spec: Spec,
    /// The node's files and folders that the container sees, with symbolic links resolved. One
    /// that the node has mounted in several places is listed under each.
    pub shares: Vec<Share>,
    file: JsonFile,
}

/// The parts of `config.json` that Postern reads.
#[derive(Deserialize)]
pub struct Spec {
    pub process: Process,
    root: Root,
    #[serde(default)]
    mounts: Vec<Mount>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
    linux: Linux,
}

#[derive(Deserialize)]
struct Root {
    path: PathBuf,
    #[serde(default)]
    readonly: bool,
}

#[derive(Deserialize)]
struct Mount {
    #[serde(rename = "type")]
    kind: Option<String>,
    source: Option<PathBuf>,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Linux {
    #[serde(default)]
    namespaces: Vec<Namespace>,
    mount_label: Option<String>,
}

/// One of a container's namespaces.
#[derive(Deserialize)]
pub struct Namespace {
    #[serde(rename = "type")]
    kind: String,
    /// An existing namespace to join. Without it, the runtime makes a new one.
    pub path: Option<PathBuf>,
}

impl Spec {
    fn shares(&self, bundle: &Path) -> Result<Vec<Share>> {
        let root = Share {
            path: resolve(bundle, &self.root.path),
            writable: !self.root.readonly,
        };
        let mount_table = MountTable::read()?;
        let mounted = self
            .mounts
            .iter()
            .flat_map(|it| it.shares(bundle, &mount_table));
        let mut shares = Vec::new();
        for share in [root].into_iter().chain(mounted) {
            let writable = share.writable;
            let other_paths = mount_table.other_paths_to(&share.path);
            shares.push(share);
            shares.extend(other_paths.into_iter().map(|path| Share { path, writable }));
        }
        Ok(shares)
    }
}

impl Mount {
    fn has_option(&self, option: &str) -> bool {
        self.options.iter().any(|given| given == option)
    }

    /// What this mount shows of the node's files.
    fn shares(&self, bundle: &Path, mount_table: &MountTable) -> Vec<Share> {
        let is_bind = self.kind.as_deref() == Some("bind")
            || self.has_option("bind")
            || self.has_option("rbind");
        match &self.source {
            Some(source) if is_bind => self.bound_shares(resolve(bundle, source), mount_table),
            _ => self.overlay_shares(bundle),
        }
    }

    fn bound_shares(&self, path: PathBuf, mount_table: &MountTable) -> Vec<Share> {
        let is_all_read_only = self.has_option("rro");
        let writable = !is_all_read_only && (self.has_option("rw") || !self.has_option("ro"));
        let mut shares = vec![Share {
            path: path.clone(),
            writable,
        }];
        // `ro` leaves the mounts below the top as they are.
        if !writable && !is_all_read_only && self.has_option("rbind") {
            let below = mount_table.writable_mounts_below(&path);
            shares.extend(below.map(|mount_point| Share {
                path: mount_point.to_owned(),
                writable: true,
            }));
        }
        shares
    }

    /// The folders of an overlay, such as that of Podman's `-v FOLDER:PATH:O`. Any other kind of
    /// mount has none.
    fn overlay_shares(&self, bundle: &Path) -> Vec<Share> {
        let share = |folder: &str, writable| Share {
            path: resolve(bundle, Path::new(folder)),
            writable,
        };
        let mut shares = Vec::new();
        for option in &self.options {
            if let Some(folders) = option.strip_prefix("lowerdir=") {
                shares.extend(folders.split(':').map(|folder| share(folder, false)));
            } else if let Some(folder) = option.strip_prefix("upperdir=") {
                shares.push(share(folder, true));
            }
        }
        shares
    }
}

/// A path that does not exist is left as it is, and the runtime then reports it.
fn resolve(bundle: &Path, path: &Path) -> PathBuf {
    let path = bundle.join(path);
    path.canonicalize().unwrap_or(path)
}

impl Bundle {
    pub fn open(folder: &Path) -> Result<Self> {
        let file = JsonFile::read(&folder.join("config.json"))?;
        let folder = folder.canonicalize()?;
        let spec: Spec = file.parse()?;
        Ok(Self {
            shares: spec.shares(&folder)?,
            folder,
            spec,
            file,
        })
    }

    /// The folder that becomes the container's `/`.
    pub fn root(&self) -> PathBuf {
        self.folder.join(&self.spec.root.path)
    }

    /// `None` if the container shares the node's namespace of this kind.
    pub fn namespace(&self, kind: &str) -> Option<&Namespace> {
        let mut namespaces = self.spec.linux.namespaces.iter();
        namespaces.find(|namespace| namespace.kind == kind)
    }

    /// The SELinux label of the files that the container may read, if there is SELinux.
    pub fn mount_label(&self) -> Option<&str> {
        let label = self.spec.linux.mount_label.as_deref();
        label.filter(|label| !label.is_empty())
    }

    /// Prepares the container's first process, and mounts `trust_folder` after all other mounts.
    pub fn rewrite(&self, trust_folder: &Path, environment: &Environment) -> Result<()> {
        let mut file = self.file.clone();
        let spec = file.json.as_object_mut().context("it is not an object")?;
        process::prepare(spec.entry("process").or_insert(Value::Null), environment)?;

        let mounts = spec.entry("mounts").or_insert(json!([])).as_array_mut();
        let mounts = mounts.context("the container's mounts are not a list")?;
        mounts.retain(|mount| mount["destination"] != POSTERN_FOLDER);
        mounts.push(json!({
            "type": "bind",
            "source": trust_folder.to_str().context("the bundle's path is not UTF-8")?,
            "destination": POSTERN_FOLDER,
            "options": ["bind", "ro", "nosuid", "nodev", "noexec"],
        }));
        file.write()
    }
}
