//! The policy's `sandbox` key.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// What `postern run` gives its command. Each key does what the flag of that name does.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SandboxSpec {
    /// The agent's profile. Its services are not added: the policy has to list them.
    pub profile: Option<String>,
    /// Paths to show read-only. A path starts from the policy's folder, or with `~/`.
    pub read: Vec<PathBuf>,
    /// Paths to make writable.
    pub write: Vec<PathBuf>,
    /// Paths that cannot be opened.
    pub hide: Vec<PathBuf>,
    /// Environment variables, as `NAME` to pass one on or `NAME=VALUE` to set one.
    pub env: Vec<String>,
    /// Settings for git inside the run, as `KEY=VALUE`.
    pub git_config: Vec<String>,
    /// The run's ports to show on the machine's loopback, as `PORT` or `MACHINE_PORT:RUN_PORT`.
    pub publish: Vec<String>,
    /// How long the command may take, such as `30m`.
    pub timeout: Option<String>,
    /// False lets the command write git's hooks and settings, which then run outside.
    pub git_guard: Option<bool>,
}

impl SandboxSpec {
    /// Adds the lists of `later`, whose other keys win.
    pub fn extend(&mut self, later: Self) {
        self.read.extend(later.read);
        self.write.extend(later.write);
        self.hide.extend(later.hide);
        self.env.extend(later.env);
        self.git_config.extend(later.git_config);
        self.publish.extend(later.publish);
        self.profile = later.profile.or(self.profile.take());
        self.timeout = later.timeout.or(self.timeout.take());
        self.git_guard = later.git_guard.or(self.git_guard);
    }

    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let shared = self.read.iter_mut().chain(&mut self.write);
        shared.chain(&mut self.hide)
    }
}
