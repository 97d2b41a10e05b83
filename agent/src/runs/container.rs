//! The container of an engine such as Docker, which gets a new cgroup each time that it starts.

use std::{io, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A container whose run lasts until its engine removes it, however often it stops and starts.
#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub engine: Engine,
    /// The engine's whole id for the container.
    pub id: String,
    /// The container's name when it first started.
    pub name: Option<String>,
    /// The image, as it was named when the container was made.
    pub image: Option<String>,
    pub image_id: Option<String>,
    /// A folder that exists for as long as the container does.
    pub folder: PathBuf,
}

/// The program that manages a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Docker,
    Podman,
    Other,
}

impl Container {
    /// Whether the engine has removed the container. Any doubt gives false, as this ends the run.
    pub fn is_removed(&self) -> bool {
        let is_missing = self
            .folder
            .symlink_metadata()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        match self.engine {
            // The folder would also be missing if the engine's disk were not mounted yet.
            Engine::Docker | Engine::Podman => {
                is_missing && self.folder.parent().is_some_and(|all| all.exists())
            }
            Engine::Other => is_missing,
        }
    }
}
