//! Telling the user what a run does: while it lasts, and when it has ended.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use http::Method;

use super::server::Server;
use crate::{
    audit::{ChangedFile, Entry, Observer},
    cli::{hints::Hints, notices::Notices, output::print_notice},
    config::Config,
    daemon::api::Finish,
    policy::{BoundPolicy, PortMapping},
    runs::Ending,
    sandbox::Screen,
};

/// How often to ask the daemon for new lines of the run's audit log.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// What decides how much is printed, and when.
pub struct Audience {
    pub has_profile: bool,
    /// `None` if the command has no terminal.
    pub screen: Option<Screen>,
}

/// The messages about one run.
pub struct Report {
    notices: Arc<Notices>,
}

impl Report {
    pub fn start(policy: &BoundPolicy, audience: Audience, config: &Config) -> Result<Self> {
        let _holds_back = audience.has_profile || audience.screen.is_some();
        let notices = Notices::start_with_approvals(Hints::new(policy), config)?;
        Ok(Self {
            notices: Arc::new(notices),
        })
    }

    /// What a run that is served in this process gives its records to.
    pub fn observer(&self) -> Arc<dyn Observer> {
        self.notices.clone()
    }

    /// Reads the records of a run that the daemon serves. Once the sender of `stopped` is dropped,
    /// it reads to the end of the log and returns.
    pub fn follow(&self, server: &Server, stopped: &Receiver<()>) {
        let Server::Daemon { client, created } = server else {
            return;
        };
        let mut offset = 0;
        loop {
            let is_last = stopped.recv_timeout(FOLLOW_INTERVAL) != Err(RecvTimeoutError::Timeout);
            // A daemon that is restarting is asked again the next time round.
            while let Ok(lines) = client.audit_lines(&created.id, &mut offset)
                && !lines.is_empty()
            {
                for line in &lines {
                    if let Ok(entry) = serde_json::from_str::<Entry>(line) {
                        self.notices.event(&entry.record);
                    }
                }
            }
            if is_last {
                return;
            }
        }
    }

    /// Ends the run, whose processes are all dead. `exit_status` is `None` if the command did not
    /// start.
    pub fn finish(self, server: &Server, exit_status: Option<u8>, _changed: Vec<ChangedFile>) {
        match server {
            Server::InProcess { node, run } => {
                let ending = Ending {
                    note: exit_status.map(|status| format!("exit status {status}")),
                    ..Ending::now("finished")
                };
                node.reconciler.finish(run, ending);
                if !run.audit.is_sealed() {
                    print_notice("the audit log could not be sealed");
                }
            }
            Server::Daemon { client, created } => {
                // If the daemon is away, it ends the run when it next finds the cgroup gone.
                let path = format!("/v1/runs/{}/finish", created.id);
                let _ = client.call::<Ending>(Method::POST, &path, &Finish { exit_status });
            }
        }
        self.notices.finish();
    }
}

/// Shows the run's ports on the machine's loopback. Called before the command starts.
pub fn publish(_server: &Server, ports: &[PortMapping]) -> Result<()> {
    ensure!(ports.is_empty(), "ports cannot be published");
    Ok(())
}
