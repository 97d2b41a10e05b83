//! Taking up a changed configuration, and telling `postern setup` how that went.

use std::{fs, path::PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{sockets, state::Daemon};
use crate::{
    config::Config,
    files::{self, Survive},
};

/// How a reload went. A signal has no answer, so the daemon leaves this in a file beside its socket.
/// Only the same program reads that file, so it has no version.
#[derive(Serialize, Deserialize)]
pub enum ReloadOutcome {
    Reloaded,
    NeedsRestart,
    Failed(String),
}

impl ReloadOutcome {
    /// Removes the outcome of the last reload, and returns it.
    pub fn take(config: &Config) -> Result<Option<Self>> {
        let path = Self::path(config);
        let Some(bytes) = files::if_present(fs::read(&path))? else {
            return Ok(None);
        };
        fs::remove_file(path)?;
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    fn save(&self, config: &Config) -> Result<()> {
        let bytes = serde_json::to_vec(self)?;
        files::write_atomically(&Self::path(config), &bytes, Survive::Crash)
    }

    pub(super) fn path(config: &Config) -> PathBuf {
        config.socket.with_added_extension("reload")
    }
}

/// `new` is the configuration as it was just read, or why it could not be.
pub fn reload(daemon: &Daemon, new: Result<Config>) {
    let applied = new.and_then(|config| apply(daemon, config));
    let outcome = applied.unwrap_or_else(|error| ReloadOutcome::Failed(format!("{error:#}")));
    let is_loaded = matches!(outcome, ReloadOutcome::Reloaded);
    daemon.metrics.config_loaded.set(is_loaded.into());
    if let Err(error) = outcome.save(&daemon.node.config()) {
        tracing::warn!("cannot save how the reload went: {error:#}");
    }
    match outcome {
        ReloadOutcome::Reloaded => tracing::info!("the configuration is reloaded"),
        ReloadOutcome::NeedsRestart => tracing::error!(
            "the old configuration stays: stateDir, socket, masterKeyFile, metrics, \
             maxPolicyMetrics, dns.standInRange, assistant.listen, audit.stdout and \
             audit.checkpointFile change only with a restart"
        ),
        ReloadOutcome::Failed(cause) => tracing::error!("the old configuration stays: {cause}"),
    }
}

fn apply(daemon: &Daemon, new: Config) -> Result<ReloadOutcome> {
    let node = &daemon.node;
    let _changes_guard = node.changes.lock();
    if needs_restart(&node.config(), &new) {
        return Ok(ReloadOutcome::NeedsRestart);
    }
    node.reconfigure(new)?;
    let config = node.config();
    sockets::set_permissions(&config.socket, &config)?;
    files::if_present(sockets::set_permissions(&config.sandbox_socket(), &config))?;
    Ok(ReloadOutcome::Reloaded)
}

fn needs_restart(old: &Config, new: &Config) -> bool {
    old.state_dir != new.state_dir
        || old.socket != new.socket
        || old.master_key_file != new.master_key_file
        || old.metrics != new.metrics
        || old.max_policy_metrics != new.max_policy_metrics
        || old.stand_ins != new.stand_ins
        || old.assistant.listen != new.assistant.listen
        || old.audit.stdout != new.audit.stdout
        || old.audit.checkpoint_file != new.audit.checkpoint_file
}
