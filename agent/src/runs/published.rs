//! The listeners on the machine's loopback that lead to a run's servers.

use std::{io, sync::Arc};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;

use super::{netns, state::RunState};
use crate::{
    policy::PortMapping,
    proxy::{RunNetwork, RunProxy, listen_on_loopback, serve_published},
    tasks::Tasks,
};

/// The error for a port of the machine's on which another program listens.
#[derive(Debug, thiserror::Error)]
#[error(
    "the port {} is in use on this machine: choose another, as in `--publish OTHER_PORT:{}`",
    .0.machine_port,
    .0.run_port
)]
pub struct PortInUse(PortMapping);

/// A port that is bound, and not yet served.
pub(super) struct BoundPort {
    pub mapping: PortMapping,
    listeners: Vec<TcpListener>,
    network: Arc<RunNetwork>,
}

impl BoundPort {
    pub fn bind(mapping: PortMapping, state: &RunState, proxy: &RunProxy) -> Result<Self> {
        let network = Arc::new(network_of(state)?);
        let bound = match listen_on_loopback(mapping.machine_port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(PortInUse(mapping))?,
            bound => bound.with_context(|| format!("cannot publish {mapping}"))?,
        };
        let _entered = proxy.runtime().enter();
        let listeners = bound.into_iter().map(TcpListener::from_std);
        Ok(Self {
            mapping,
            listeners: listeners.collect::<io::Result<_>>()?,
            network,
        })
    }

    /// Takes connections until `tasks` is closed.
    pub fn serve(self, proxy: &Arc<RunProxy>, tasks: &Tasks) {
        for listener in self.listeners {
            let network = self.network.clone();
            tasks.spawn(serve_published(
                proxy.clone(),
                listener,
                network,
                self.mapping,
            ));
        }
    }
}

fn network_of(state: &RunState) -> Result<RunNetwork> {
    ensure!(
        state.netns.stack.is_kernel(),
        "a port cannot be published from gVisor's own network stack: open it with `inbound`"
    );
    let cgroup = state.cgroup.as_ref().context("the run has no process")?;
    let threads = cgroup.threads()?;
    let thread = threads
        .iter()
        .find(|thread| netns::inode_of(thread) == Some(state.netns.inode))
        .context("the run has no process")?;
    Ok(RunNetwork {
        namespace: netns::open(thread)?,
        cookie: state.netns.cookie,
    })
}
