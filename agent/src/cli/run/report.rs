//! Telling the user what a run does: while it lasts, and when it has ended.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use anyhow::Result;
use http::Method;

use super::server::Server;
use crate::{
    audit::{ChangedFile, ChangedFiles, Entry, Observer, summary::RunSummary},
    cli::{
        hints::Hints,
        log_store::{DaemonLog, LogStore},
        notices::{Notices, RunSettings},
        output::print_notice,
        summary::{read_summary, summary_lines},
    },
    config::Config,
    daemon::api::{Finish, Nothing},
    policy::{BoundPolicy, PortMapping},
    runs::Ending,
    sandbox::Screen,
};

/// How often to ask the daemon for new lines of the run's audit log.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// What decides how much is printed, and when.
pub struct Audience {
    pub has_profile: bool,
    pub is_learning: bool,
    /// Whether the policy came from no file.
    pub is_from_flags: bool,
    /// `None` if the command has no terminal.
    pub screen: Option<Screen>,
}

/// The messages about one run.
pub struct Report {
    notices: Arc<Notices>,
    has_profile: bool,
    config: Config,
}

impl Report {
    pub fn start(policy: &BoundPolicy, audience: Audience, config: &Config) -> Result<Self> {
        let settings = RunSettings {
            config,
            screen: audience.screen,
            is_learning: audience.is_learning,
            has_profile: audience.has_profile,
        };
        let hints = Hints::new(policy).for_flags(audience.is_from_flags);
        Ok(Self {
            notices: Arc::new(Notices::start_for_run(hints, settings)?),
            has_profile: audience.has_profile,
            config: config.clone(),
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
    pub fn finish(self, server: &Server, exit_status: Option<u8>, changed: Vec<ChangedFile>) {
        let changed = ChangedFiles::new(&changed);
        end_run(server, exit_status, &changed);
        let has_held_back = self.notices.finish();
        if self.has_profile || has_held_back || !changed.is_empty() {
            self.print_summary(server, changed);
        }
    }

    fn print_summary(&self, server: &Server, changed: ChangedFiles) {
        let mut summary = self.read_summary(server).unwrap_or_else(|error| {
            print_notice(&format!("cannot say all that the run did: {error:#}"));
            RunSummary::default()
        });
        // The log lacks them if it was sealed early, or if the daemon is away.
        summary.changed_files = changed;
        for line in summary_lines(&summary) {
            print_notice(&line);
        }
    }

    fn read_summary(&self, server: &Server) -> Result<RunSummary> {
        match server {
            Server::InProcess { run, .. } => {
                let store = LogStore::in_folder(Some(&run.workspace), &self.config);
                read_summary(store.open(&run.id)?)
            }
            Server::Daemon { created, .. } => {
                read_summary(DaemonLog::open(&created.id, &self.config)?)
            }
        }
    }
}

/// Puts the changed files on record, and has the log sealed.
fn end_run(server: &Server, exit_status: Option<u8>, changed: &ChangedFiles) {
    match server {
        Server::InProcess { node, run } => {
            run.record_changed_files(changed, run.state().operator.as_ref());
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
            let request = Finish {
                exit_status,
                changed_files: (!changed.is_empty()).then(|| changed.clone()),
            };
            // If the daemon is away, it ends the run when it next finds the cgroup gone.
            let path = format!("/v1/runs/{}/finish", created.id);
            let _ = client.call::<Ending>(Method::POST, &path, &request);
        }
    }
}

/// Shows the run's ports on the machine's loopback. Called before the command starts.
pub fn publish(server: &Server, ports: &[PortMapping]) -> Result<()> {
    for mapping in ports {
        match server {
            Server::InProcess { run, .. } => {
                run.publish(*mapping, run.state().operator.as_ref())?;
            }
            Server::Daemon { client, created } => {
                let path = format!("/v1/runs/{}/publish", created.id);
                client.call::<Nothing>(Method::POST, &path, mapping)?;
            }
        }
    }
    Ok(())
}
