//! The owner's half of the document.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CredentialSpec {
    /// `host` or `host:port`, with 443 by default.
    pub hosts: Vec<String>,
    /// Bounds within the hosts, such as `/v1/**`.
    pub paths: Option<Vec<String>>,
    pub secret: Option<SecretSource>,
    pub inject: Option<InjectSpec>,
    /// Goes before the secret in a header, with a space between: `token`, say.
    pub scheme: Option<String>,
    /// A variable to fill with an inert value, for clients that demand a token.
    pub placeholder_env: Option<String>,
    /// The secret may travel without TLS, to any of its ports but 443.
    pub cleartext: bool,
    pub upstream: Option<UpstreamSpec>,
    /// Declared tools may also write the secret into their requests, as `${secret.NAME}`.
    pub in_tools: bool,
    /// Its requests are refused.
    pub disabled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum SecretSource {
    /// A variable in Postern's own environment.
    Env(String),
    /// A file, relative to the policy.
    File(PathBuf),
    /// A secret in the workspace's encrypted store.
    Store(String),
    /// For an `EgressCredential`: a key of a Secret in Postern's namespace.
    Kubernetes { name: String, key: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum InjectSpec {
    /// `Authorization: Bearer SECRET`.
    Bearer,
    /// The value of this header.
    Header(String),
    /// The password of this user.
    Basic(String),
    /// The value of this query parameter.
    Query(String),
}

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
}
