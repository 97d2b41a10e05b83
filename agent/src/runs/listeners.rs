//! Keeping a run's listeners open in the network namespace that its workload is in.

use std::{
    fs::File,
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, UdpSocket};

use super::{
    isolation::check_isolation,
    netns,
    published::BoundPort,
    services::RunServices,
    state::{Netns, RunState},
    storage::StateFile,
};
use crate::{
    lock::{Listeners, Ports},
    policy::PortMapping,
    proxy::{self, RunProxy},
    tasks::Tasks,
};

/// The TCP and DNS sockets to which the lock steers a run's traffic. The default is closed.
#[derive(Default)]
pub struct RunListeners(Option<OpenListeners>);

/// The tasks that own the sockets, and the sockets' ports.
struct OpenListeners {
    tasks: Tasks,
    ports: Ports,
    /// The ports on the machine's loopback that the tasks also serve.
    published: Vec<PortMapping>,
}

impl RunListeners {
    /// `None` while the listeners are closed.
    pub fn ports(&self) -> Option<Ports> {
        self.0.as_ref().map(|open| open.ports)
    }

    /// Listens in `namespace`, locks the cgroup, and steers its traffic to `proxy`. With
    /// `expected_cookie`, it fails unless the namespace has that cookie.
    pub fn open(
        &mut self,
        namespace: &File,
        expected_cookie: Option<u64>,
        proxy: &Arc<RunProxy>,
        file: &mut StateFile,
        services: &RunServices,
    ) -> Result<()> {
        let cgroup = file.state.cgroup.clone();
        let cgroup = cgroup.context("the run's container is stopped")?;
        let sockets = Listeners::open(namespace.as_fd())?;
        let cookie = sockets.netns_cookie;
        ensure!(
            expected_cookie.is_none_or(|expected| expected == cookie),
            "the network namespace is a new one"
        );
        let opened_in = Netns {
            inode: namespace.metadata()?.ino(),
            cookie,
        };
        // Saved first, so that no lock is ever without the state from which to restore it.
        if file.state.netns != opened_in {
            file.state.netns = opened_in;
            // A run that has a proxy has no ending.
            file.save(None)?;
        }
        let lock = &services.kernel.lock;
        lock.apply(&cgroup, cookie, sockets.ports)?;

        let tasks = Tasks::new(proxy.runtime().clone());
        let _entered = proxy.runtime().enter();
        self.0 = Some(OpenListeners {
            tasks: tasks.clone(),
            ports: sockets.ports,
            published: Vec::new(),
        });
        for listener in sockets.tcp {
            let listener = TcpListener::from_std(listener)?;
            tasks.spawn(proxy::listen(proxy.clone(), listener));
        }
        for socket in sockets.dns {
            let socket = UdpSocket::from_std(socket)?;
            tasks.spawn(proxy.dns.clone().serve_udp(socket));
        }
        Ok(())
    }

    /// Serves a published port until the listeners close.
    pub(super) fn serve_published(&mut self, port: BoundPort, proxy: &Arc<RunProxy>) -> Result<()> {
        let open = self.0.as_mut().context("the run has no network")?;
        open.published.push(port.mapping);
        port.serve(proxy, &open.tasks);
        Ok(())
    }

    /// Opens the published ports that closed with an earlier daemon or network namespace. A port
    /// that another program has taken meanwhile is tried again at the next check.
    pub fn republish(&mut self, proxy: &Arc<RunProxy>, state: &RunState) {
        for mapping in &state.published {
            let open = self.0.as_ref();
            if open.is_none_or(|open| open.published.contains(mapping)) {
                continue;
            }
            let served = BoundPort::bind(*mapping, state, proxy)
                .and_then(|port| self.serve_published(port, proxy));
            if let Err(error) = served {
                tracing::debug!(run = %state.id, "{error:#}");
            }
        }
    }

    /// Makes the lock refuse new connections, and then closes the sockets.
    pub fn close(&mut self, state: &RunState, services: &RunServices) {
        let Some(open) = self.0.take() else {
            return;
        };
        if let Some(cgroup) = &state.cgroup {
            let lock = &services.kernel.lock;
            // This fails only once the cgroup is gone.
            let _ = lock.steer(cgroup.id, state.netns.cookie, Ports::default());
        }
        open.tasks.close();
    }

    /// Opens or moves the listeners, as a workload that restarts may get a new namespace.
    pub fn follow_workload(
        &mut self,
        proxy: &Arc<RunProxy>,
        file: &mut StateFile,
        services: &RunServices,
    ) -> Result<()> {
        let Some(cgroup) = file.state.cgroup.clone() else {
            return Ok(());
        };
        let threads = cgroup.threads()?;
        let known = file.state.netns;
        let in_known_namespace = threads
            .iter()
            .find(|thread| netns::inode_of(thread) == Some(known.inode));
        if let Some(thread) = in_known_namespace {
            if self.0.is_some() {
                return Ok(());
            }
            // A new namespace can reuse an inode number, but not a cookie.
            let namespace = netns::open(thread)?;
            let reopened = self.open(&namespace, Some(known.cookie), proxy, file, services);
            if reopened.is_ok() {
                return Ok(());
            }
        }

        let is_pod = file.state.pod.is_some();
        // An empty cgroup may be between restarts.
        let Some((thread, mut namespace)) = find_namespace(&threads, is_pod) else {
            return Ok(());
        };
        self.close(&file.state, services);
        if !is_pod {
            namespace = check_isolation(&cgroup, thread, &services.kernel.hierarchy)?;
        }
        self.open(&namespace, None, proxy, file, services)
    }
}

/// The first of `threads` that is in the workload's network namespace, and that namespace.
fn find_namespace(threads: &[i32], is_pod: bool) -> Option<(i32, File)> {
    for &thread in threads {
        let Ok(namespace) = netns::open(thread) else {
            continue;
        };
        let Ok(metadata) = namespace.metadata() else {
            continue;
        };
        // A pod's cgroup also holds the container runtime's processes, in the host's namespace.
        if is_pod && netns::is_host(metadata.ino()) {
            continue;
        }
        return Some((thread, namespace));
    }
    None
}
