//! The daemon from start to stop: bind, restore the runs, serve, reload on SIGHUP, and drain.

use std::{
    fs,
    fs::File,
    io,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
};

use super::{
    api, approval_webhook, maintenance, monitoring,
    reload::{ReloadOutcome, reload},
    sockets,
    source::RunSource,
    state::Daemon,
};
use crate::{
    config::Config,
    files, lock,
    runs::{RUN_TIMEOUT, Run},
};

const STATE_LOCK_ATTEMPTS: usize = 100;
const STATE_LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// What the last uploads get, even if open streams have used up the time for draining.
const MIN_EXPORT_TIME: Duration = Duration::from_secs(5);

/// Serves until SIGTERM or SIGINT. `load_config` is called at the start and on each SIGHUP.
pub fn serve(
    runtime: &Runtime,
    load_config: impl Fn() -> Result<Config>,
    source: Option<Arc<dyn RunSource>>,
) -> Result<()> {
    let config = load_config()?;
    lock::check_root()?;
    lock::check_kernel()?;
    let _runtime_guard = runtime.enter();
    let mut signals = Signals::install()?;

    let _state_dir_lock = lock_state_dir(&config.state_dir)?;
    let control_socket = sockets::bind_unix(&config.socket, &config)?;
    let sandbox_socket = sockets::bind_unix(&config.sandbox_socket(), &config);
    let monitoring_port = sockets::bind_tcp(config.metrics, "metrics", runtime)?;
    let assistant_port = sockets::bind_tcp(config.assistant.listen, "assistants", runtime)?;
    let daemon = Daemon::start(config.clone(), runtime, source)?;

    match sandbox_socket {
        Ok(listener) => drop(runtime.spawn(api::serve_sandboxes(daemon.clone(), listener))),
        // A node that has only containers can do without.
        Err(error) => tracing::warn!("runs will need sudo: {error:#}"),
    }
    runtime.spawn(api::serve(daemon.clone(), control_socket, assistant_port));
    if let Some(listener) = monitoring_port {
        runtime.spawn(monitoring::serve(daemon.clone(), listener));
    }
    runtime.spawn(approval_webhook::announce_waiting_calls(daemon.clone()));
    maintenance::spawn(&daemon)?;
    let runs = daemon.node.runs.all().len();
    tracing::info!(socket = %config.socket.display(), runs, "serving");

    while runtime.block_on(signals.next()) == SignalAction::Reload {
        reload(&daemon, load_config());
    }

    drain(&daemon);
    fs::remove_file(&config.socket)?;
    files::if_present(fs::remove_file(config.sandbox_socket()))?;
    files::if_present(fs::remove_file(ReloadOutcome::path(&config)))?;
    Ok(())
}

/// The Unix signals that the daemon handles.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

/// What a signal asks the daemon to do.
#[derive(PartialEq, Eq)]
enum SignalAction {
    Reload,
    Stop,
}

impl Signals {
    fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    async fn next(&mut self) -> SignalAction {
        tokio::select! {
            _ = self.hangup.recv() => SignalAction::Reload,
            _ = self.terminate.recv() => SignalAction::Stop,
            _ = self.interrupt.recv() => SignalAction::Stop,
        }
    }
}

/// Makes this the only daemon that uses `folder`, for as long as the returned file is open.
fn lock_state_dir(folder: &Path) -> Result<File> {
    files::create_private_dir(folder)?;
    let file = File::create(folder.join("daemon.lock"))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    // A daemon that was killed holds the file's lock until the kernel has finished with it.
    for _ in 0..STATE_LOCK_ATTEMPTS {
        if file.try_lock().is_ok() {
            return Ok(file);
        }
        thread::sleep(STATE_LOCK_RETRY_INTERVAL);
    }
    bail!("another daemon is using {}", folder.display())
}

/// Gives open streams time to finish, and then stops serving. Every run stays locked, for the next
/// daemon to take over.
fn drain(daemon: &Daemon) {
    daemon.set_draining();
    let _changes_guard = daemon.node.changes.lock();
    let workers = &daemon.node.workers;
    let runs = daemon.node.runs.durable();
    let deadline = Instant::now() + daemon.node.config().drain;
    workers.map(runs.clone(), |run| run.drain());
    tracing::info!(streams = open_streams(&runs), "draining");
    loop {
        let is_idle = open_streams(&runs) == 0;
        // Also after the last stream, whose final bytes may still be on their way to the client.
        thread::sleep(DRAIN_POLL_INTERVAL);
        if is_idle || Instant::now() >= deadline {
            break;
        }
    }
    workers.map(runs.clone(), |run| run.suspend());
    Run::wait_for_revocations(&runs);
    workers.map(runs, |run| run.audit.checkpoint());
    daemon.operator_log.checkpoint();
    daemon.audit_sinks.flush();
    daemon
        .exports
        .finish(deadline.max(Instant::now() + MIN_EXPORT_TIME));
    wait_for_canary(daemon);
}

/// Gives a running canary time to remove its cgroup, which would otherwise stay until the next one.
fn wait_for_canary(daemon: &Daemon) {
    let deadline = Instant::now() + RUN_TIMEOUT;
    while daemon.canary_started_at.lock().is_some() && Instant::now() < deadline {
        thread::sleep(DRAIN_POLL_INTERVAL);
    }
}

fn open_streams(runs: &[Arc<Run>]) -> usize {
    runs.iter()
        .filter_map(|run| run.proxy())
        .map(|proxy| proxy.streams())
        .sum()
}
