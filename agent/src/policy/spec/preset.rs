//! A service's `preset` key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::protocols::model::{ModelSpec, ProviderToolSpec};

/// Ready-made rules for a provider. `postern check --expand` prints them. Each preset takes only some of
/// the keys after `parts`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PresetSpec {
    /// With its version, such as `github@1`.
    pub name: Option<String>,
    /// `read` by default.
    pub access: Option<Access>,
    /// Only these parts of it, such as `git`. All by default.
    pub parts: Option<Vec<String>>,
    /// The repository, such as `acme/site` or `${repo}`.
    pub repo: Option<String>,
    /// The one issue or pull request that may be commented on.
    pub number: Option<String>,
    /// The branches that may be pushed.
    pub branches: Option<Vec<String>>,
    /// Whether the logs of CI jobs may be read.
    pub logs: Option<bool>,
    /// Where on its host a registry's index is.
    pub index: Option<String>,
    /// Where on its host a registry's files are.
    pub files: Option<Vec<String>>,
    /// Where on its host a registry takes uploads.
    pub upload: Option<String>,
    /// The packages that may be published.
    pub packages: Option<Vec<String>>,
    /// The starts of the Go module paths that may be fetched, such as `example.com/team`.
    pub modules: Option<Vec<String>>,
    /// The host of Go's checksum database.
    pub checksum_host: Option<String>,
    /// Other hosts that serve downloads. They get no credential.
    pub download_hosts: Option<Vec<String>>,
    /// The one Google Cloud project that requests may name.
    pub project: Option<String>,
    /// The models that may be called, such as `claude-sonnet-*`. All by default.
    pub models: Option<Vec<String>>,
    /// What a model's provider may do for the run, such as `web_search`. Nothing by default.
    pub provider_tools: Option<BTreeMap<String, ProviderToolSpec>>,
}

impl PresetSpec {
    /// What it adds to the preset's `model` key, if anything.
    pub fn model_choices(&self) -> Option<ModelSpec> {
        (self.models.is_some() || self.provider_tools.is_some()).then(|| ModelSpec {
            models: self.models.clone(),
            provider_tools: self.provider_tools.clone().unwrap_or_default(),
            ..ModelSpec::default()
        })
    }
}

/// Each includes those before it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Access {
    #[default]
    Read,
    Comment,
    Write,
}
