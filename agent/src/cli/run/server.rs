//! The two processes that can be a run's proxy: this one, or the daemon.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result};
use http::Method;
use tokio::runtime::Runtime;

use crate::{
    audit::Observer,
    cli::client::Client,
    config::Config,
    credentials::CallerSecrets,
    daemon::api::{ApprovalServer, CreateRun, Nothing, RenewSecrets, RunInfo},
    enroll::{enroll, trust},
    runs::{NewRun, Node, Persistence, Run, RunStorage},
    sandbox::{CgroupGuard, POSTERN_FOLDER, Sandbox},
    text::Name,
};

/// The process that serves a locked run.
pub enum Server {
    InProcess {
        node: Arc<Node>,
        run: Arc<Run>,
    },
    Daemon {
        client: Client,
        /// The run as the daemon described it at the start.
        created: Box<RunInfo>,
    },
}

impl Server {
    /// Locks the sandbox, and serves it from this process. `describe` makes the run, given the
    /// place where it is to be stored.
    pub fn in_process(
        sandbox: &Sandbox,
        cgroup_guard: &CgroupGuard,
        config: &Config,
        observer: Arc<dyn Observer>,
        runtime: &Runtime,
        id: &Name,
        describe: impl FnOnce(RunStorage) -> NewRun,
    ) -> Result<Self> {
        let pins = cgroup_guard.pins.clone();
        let node = Node::start(config.clone(), pins, observer, runtime.handle().clone())?;
        let storage = node.run_storage(&Name::default_workspace(), id, Persistence::UntilExit);
        let run = enroll(&node, sandbox, describe(storage))?;
        Ok(Self::InProcess { node, run })
    }

    /// Has the daemon lock the sandbox and serve it.
    pub fn daemon(request: &CreateRun, config: &Config) -> Result<Self> {
        let client = Client::new(config);
        let created = client.call(Method::POST, "/v1/runs", request)?;
        Ok(Self::Daemon { client, created })
    }

    /// The files and environment variables that make the command trust the run's CA.
    pub fn trust(&self) -> Result<(trust::Files, trust::Environment)> {
        let folder = Path::new(POSTERN_FOLDER);
        match self {
            Self::InProcess { node, run } => {
                let proxy = run.proxy();
                let proxy = proxy.context("the run's time was up before it began")?;
                Ok(trust::provide(node, &proxy, folder))
            }
            Self::Daemon { client, created } => {
                let trust = client.trust(&created.id, folder)?;
                Ok((trust.decoded_files()?, trust.environment))
            }
        }
    }

    /// The credentials that had no usable secret at the start, each with the reason.
    pub fn unavailable_credentials(&self) -> BTreeMap<Name, String> {
        match self {
            Self::InProcess { run, .. } => match run.proxy() {
                Some(proxy) => proxy.snapshot().keyring.unavailable_reasons(),
                None => BTreeMap::new(),
            },
            Self::Daemon { created, .. } => created.unavailable_credentials.clone(),
        }
    }

    /// Lets another terminal reach the run. `None` for the daemon, whose API does that.
    pub fn open_socket(&self, runtime: &Runtime) -> Result<Option<ApprovalServer>> {
        match self {
            Self::InProcess { node, run } => ApprovalServer::open(node, run, runtime).map(Some),
            Self::Daemon { .. } => Ok(None),
        }
    }

    pub fn renew_secrets(&self, secrets: CallerSecrets) -> Result<()> {
        match self {
            Self::InProcess { run, .. } => run.renew_caller_secrets(secrets),
            Self::Daemon { client, created } => {
                let path = format!("/v1/runs/{}/secrets", created.id);
                client.call::<Nothing>(Method::PUT, &path, &RenewSecrets { secrets })?;
                Ok(())
            }
        }
    }
}
