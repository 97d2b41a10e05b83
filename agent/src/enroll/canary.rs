//! Proving that this node enforces, with a real run that tries to get out.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::source::enroll;
use crate::{
    audit::{LogSettings, NoObserver},
    config::PolicyDraft,
    policy::{BoundPolicy, CompileContext},
    runs::{Ending, NewRun, Node, Persistence, RunStorage},
    sandbox::{
        Blueprint, CgroupGuard, CommandEvent, Job, MountPlan, PROBE_HOST, ProbeResult, Sandbox,
        User,
    },
};

/// Longer than the probe takes if each of its checks times out.
const PROBE_TIMEOUT: Duration = Duration::from_secs(90);

/// Runs the probe in a locked sandbox, and returns the result of each of its checks.
pub fn run(node: &Node) -> Result<Vec<ProbeResult>> {
    let policy = canary_policy()?;
    let cgroup_guard = CgroupGuard::new(&node.kernel.hierarchy)?;
    let null = File::open("/dev/null")?;
    let (output_reader, output_writer) = UnixStream::pair()?;
    output_reader.set_read_timeout(Some(PROBE_TIMEOUT))?;
    let blueprint = Blueprint {
        user: User::nobody()?,
        mounts: MountPlan::default(),
        job: Job::Probe,
    };
    let streams = [null.as_fd(), output_writer.as_fd(), output_writer.as_fd()];
    let sandbox = Sandbox::create(&cgroup_guard, blueprint, streams)?;
    drop(output_writer);

    let storage = RunStorage {
        folder: cgroup_guard.scratch().join("canary"),
        log_settings: LogSettings {
            // The canary's refusals are no cause for alarm.
            observer: Arc::new(NoObserver),
            ..node.log_settings()
        },
        persistence: Persistence::UntilExit,
    };
    let run = enroll(
        node,
        &sandbox,
        NewRun::new("canary".parse()?, policy, storage),
    )?;

    let output = run_probe(&sandbox, output_reader);
    drop(sandbox);
    node.reconciler.finish(&run, Ending::now("finished"));
    node.reconciler.release(&run);
    Ok(serde_json::from_str(&output?)?)
}

/// A policy with one service and no rule that allows anything, so nothing is ever dialled.
fn canary_policy() -> Result<BoundPolicy> {
    let yaml =
        format!("{{version: 1, services: {{canary: {{host: {PROBE_HOST}, cleartext: true}}}}}}");
    let compiled = PolicyDraft::from_yaml(yaml.as_bytes())?.compile(&CompileContext::default())?;
    Ok(BoundPolicy::new(compiled, BTreeMap::new())?)
}

/// Starts the probe, and returns what it printed.
fn run_probe(sandbox: &Sandbox, mut output_reader: UnixStream) -> Result<String> {
    let events = sandbox.start(BTreeMap::new(), BTreeMap::new())?;
    let mut output = String::new();
    output_reader
        .read_to_string(&mut output)
        .context("the canary gave no result")?;
    let has_finished = matches!(events.wait(), CommandEvent::Ended(Ok(0)));
    ensure!(has_finished, "the canary did not finish");
    Ok(output)
}
