//! The `upstream` key in the policy document: how a server is found and trusted.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct UpstreamSpec {
    /// In place of DNS. The address table still judges them.
    pub addresses: Vec<String>,
    /// Opens part of the address table for this service alone.
    pub allow_addresses: Vec<String>,
    /// The PEM certificates to trust in place of the public roots, relative to the policy.
    pub ca_file: Option<PathBuf>,
    /// The same, inline.
    pub ca: Option<String>,
    /// The host is another container on one of the run's own networks, such as a Compose service.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub neighbour: bool,
}

impl UpstreamSpec {
    pub fn is_neighbour(upstream: &Option<Self>) -> bool {
        upstream.as_ref().is_some_and(|upstream| upstream.neighbour)
    }
}
