//! Reaching every process that serves runs: the daemon, and each `postern run` that has none.

use std::{io, sync::Arc};

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;

use super::{client::Client, output::print_notice};
use crate::{
    config::Config, daemon::api::ApprovalServerAddress, files, runs::StateDir, text::Name,
};

/// A process that serves runs.
#[derive(Clone)]
pub enum RunServer {
    Daemon,
    /// A `postern run` that serves its own run.
    Alone(Arc<ApprovalServerAddress>),
}

impl RunServer {
    /// The client works only for as long as `self` is alive.
    pub fn client(&self, config: &Config) -> Client {
        match self {
            Self::Daemon => Client::new(config),
            Self::Alone(address) => Client::for_approval_server(address, config),
        }
    }
}

/// Sends one request to the daemon and to each run that serves itself. Returns a result for each
/// server that is running, with the daemon's last.
pub fn query_all_servers<T>(
    config: &Config,
    query: impl Fn(Client) -> Result<T>,
) -> Result<Vec<(RunServer, Result<T>)>> {
    let state = StateDir(config.state_dir.clone());
    let workspace = Name::default_workspace();
    let run_ids = files::names_in(&state.runs(&workspace));

    let from_daemon = query(Client::new(config));
    let mut results = Vec::new();
    for id in run_ids.as_deref().unwrap_or_default() {
        if let Ok(address) = ApprovalServerAddress::in_folder(&state.run(&workspace, id))
            && address.path().exists()
        {
            let server = RunServer::Alone(Arc::new(address));
            let result = query(server.client(config));
            results.push((server, result));
        }
    }
    results.push((RunServer::Daemon, from_daemon));
    results.retain(|(_, result)| !result.as_ref().is_err_and(is_not_running));

    if results.is_empty()
        && let Err(error) = run_ids
    {
        let state_dir = state.0.display();
        bail!("no daemon is running, and the runs in {state_dir} need root: {error}");
    }
    Ok(results)
}

/// Gets a list from each server. It fails only if every server does. `items` says what the lists
/// hold, for the notice about a server that failed.
pub fn ask_all_servers<T: DeserializeOwned>(
    config: &Config,
    path: &str,
    items: &str,
) -> Result<Vec<(RunServer, Vec<T>)>> {
    let results = query_all_servers(config, |client| client.get::<Vec<T>>(path))?;
    let any_succeeded = results.iter().any(|(_, result)| result.is_ok());
    let mut answers = Vec::new();
    for (server, result) in results {
        match result {
            Ok(list) => answers.push((server, list)),
            Err(error) if any_succeeded => {
                print_notice(&format!("some {items} may be missing: {error:#}"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(answers)
}

fn is_not_running(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(
        kind,
        Some(io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
    )
}
