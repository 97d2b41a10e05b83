//! What one `--with` flag adds to a run.

use std::{net::IpAddr, path::Path};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{config::Config, credentials::CallerSecrets, policy::spec::PolicySpec, sandbox::User};

const LOOPBACK_ADDRESSES: [&str; 2] = ["127.0.0.1", "::1"];
const PRIVATE_RANGES: [&str; 5] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "fc00::/7",
];

/// A part of a policy, with the secrets that were found for it outside the environment.
pub struct Part {
    pub spec: PolicySpec,
    pub secrets: CallerSecrets,
    pub notices: Vec<String>,
}

impl Part {
    /// `policy` has the form of a policy document.
    pub fn new(policy: Value) -> Result<Self> {
        Ok(Self {
            spec: serde_json::from_value(policy)?,
            secrets: CallerSecrets::default(),
            notices: Vec::new(),
        })
    }

    /// For a file or folder that may hold a token. The run has a home of its own, and can read the
    /// rest of the machine.
    pub fn hide_unless_in_home(&mut self, path: &Path, user: &User) {
        if let Ok(path) = path.canonicalize()
            && !path.starts_with(&user.home)
        {
            self.spec.sandbox.get_or_insert_default().hide.push(path);
        }
    }
}

/// The `upstream` key for a server that the user has configured, which may well be on the company's
/// network or on this machine.
pub fn upstream_for_own_server(host: &str, config: &Config) -> Value {
    let is_loopback = host
        .trim_matches(['[', ']'])
        .parse()
        .is_ok_and(|address: IpAddr| address.is_loopback());
    let ranges: Vec<String> = if is_loopback || host == "localhost" {
        LOOPBACK_ADDRESSES.map(String::from).into()
    } else if let Some(openable) = &config.addresses.openable {
        let remote = openable
            .0
            .iter()
            .filter(|range| !range.addr().is_loopback());
        remote.map(ToString::to_string).collect()
    } else {
        PRIVATE_RANGES.map(String::from).into()
    };
    json!({"allowAddresses": ranges})
}
