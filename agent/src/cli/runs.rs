//! `postern attach`, `postern runs` and `postern revoke`: manage the daemon's runs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use http::Method;

use super::{
    arguments::{FormatArguments, PolicyArguments, parse_name_value},
    client::Client,
    oci::is_generated_id,
    output::{print_json, print_line, print_notice},
    run_ids::act_on_run,
    run_warnings::warn_of_unavailable_credentials,
    trust_files,
};
use crate::{
    config::Config,
    daemon::api::{CreateRun, Nothing, ReplacePolicy, Revoke, RunInfo, RunPhase},
    policy::spec::PolicySpec,
    runs::Ending,
    sandbox::POSTERN_FOLDER,
    text::{Name, Printable},
};

/// The arguments of `postern attach`.
#[derive(Args)]
pub struct AttachArguments {
    /// The id of any process in the container
    #[arg(long)]
    pid: i32,
    #[command(flatten)]
    policy: PolicyArguments,
    /// The run's id. Repeating the command with the same id changes nothing
    #[arg(long)]
    id: Option<Name>,
    /// A label for the run, shown in the audit log and in listings
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    labels: Vec<(String, String)>,
    /// Write the CA bundle, the Java truststore and an `env` file here, for the container to mount
    #[arg(long, value_name = "DIR")]
    trust_dir: Option<PathBuf>,
    /// Where the container mounts the folder with the CA bundle
    #[arg(long, value_name = "DIR", default_value = POSTERN_FOLDER)]
    trust_mount: PathBuf,
    #[command(flatten)]
    format: FormatArguments,
}

/// The arguments of `postern runs`.
#[derive(Args)]
pub struct RunsArguments {
    /// Inspect this run
    id: Option<Name>,
    /// Replace the run's policy. Open streams that the new policy does not allow are cut
    #[arg(long, value_name = "FILE", requires = "id")]
    set_policy: Option<PathBuf>,
    /// Also list runs whose cgroup is gone
    #[arg(long, conflicts_with = "id")]
    all: bool,
    /// As root, look in this workspace, such as a user's `user-NAME`
    #[arg(long, value_name = "NAME")]
    workspace: Option<Name>,
    #[command(flatten)]
    format: FormatArguments,
}

/// The arguments of `postern revoke`.
#[derive(Args)]
pub struct RevokeArguments {
    /// The runs' ids, or their containers' ids or names
    #[arg(required = true)]
    ids: Vec<Name>,
    /// Your reason, which goes in the audit log
    #[arg(long)]
    reason: Option<String>,
    /// As root, look in this workspace, such as a user's `user-NAME`
    #[arg(long, value_name = "NAME")]
    workspace: Option<Name>,
}

pub fn attach(arguments: &AttachArguments, config: &Config) -> Result<()> {
    let client = Client::new(config);
    let parameters = arguments.policy.parameters()?;
    let make_request = |policy, folder| CreateRun {
        id: arguments.id.clone(),
        pid: arguments.pid,
        policy,
        folder,
        parameters,
        labels: arguments.labels.iter().cloned().collect(),
        command: None,
        secrets: Default::default(),
    };
    let file = &arguments.policy.policy;
    let run: RunInfo =
        client.send_document::<PolicySpec, _, _>(Method::POST, "/v1/runs", file, make_request)?;

    warn_of_unavailable_credentials(&run);
    if is_made_again_at_each_start(&run.cgroup) {
        print_notice(
            "warning: this container's engine gives it a new cgroup at each start, and that will \
             NOT be locked. Start it through `postern oci`, which `postern setup docker` or \
             `postern setup podman` registers",
        );
    }
    ensure!(
        run.state != RunPhase::Ended,
        "the run `{}` has already ended",
        run.id
    );
    if let Some(folder) = &arguments.trust_dir {
        let trust = client.trust(&run.id, &arguments.trust_mount)?;
        trust_files::write(&trust.decoded_files()?, &trust.environment, folder)?;
    }
    if arguments.format.json {
        print_json(&run)
    } else {
        print_line(&run.id)
    }
}

/// Such an engine names the cgroup after the container, as in `docker-ID.scope` or `libpod-ID`.
fn is_made_again_at_each_start(cgroup: &Path) -> bool {
    let path = cgroup.to_string_lossy();
    let mut words = path.split(|character: char| !character.is_ascii_alphanumeric());
    words.any(is_generated_id)
}

pub fn runs(arguments: &RunsArguments, client: Client) -> Result<()> {
    let client = client.in_workspace(arguments.workspace.clone());
    let Some(id) = &arguments.id else {
        return list(&client, arguments);
    };
    if let Some(file) = &arguments.set_policy {
        return act_on_run(&client, id, |id| replace_policy(&client, id, file));
    }
    let run: RunInfo = act_on_run(&client, id, |id| client.get(&format!("/v1/runs/{id}")))?;
    print_json(&run)
}

fn replace_policy(client: &Client, id: &Name, file: &Path) -> Result<()> {
    let path = format!("/v1/runs/{id}/policy");
    let make_request = |policy, folder| ReplacePolicy { policy, folder };
    let _: Nothing =
        client.send_document::<PolicySpec, _, _>(Method::PUT, &path, file, make_request)?;
    Ok(())
}

fn list(client: &Client, arguments: &RunsArguments) -> Result<()> {
    let runs: Vec<RunInfo> = client.get(&format!("/v1/runs?all={}", arguments.all))?;
    if arguments.format.json {
        print_json(&runs)
    } else {
        print_table(&runs)
    }
}

fn print_table(runs: &[RunInfo]) -> Result<()> {
    let id_width = runs
        .iter()
        .map(|run| run.id.as_str().len())
        .fold("ID".len(), usize::max);
    print_line(format_args!(
        "{:id_width$}  {:8}  {:24}  {:>10}  {:>10}  STREAMS  REFUSED  WHAT",
        "ID", "STATE", "CREATED", "SENT", "RECEIVED"
    ))?;
    for run in runs {
        let row = format!(
            "{:id_width$}  {:8}  {}  {:>10}  {:>10}  {:>7}  {:>7}  {}",
            run.id,
            state_label(run),
            run.created_at,
            ByteSize(run.sent_bytes).to_string(),
            ByteSize(run.received_bytes).to_string(),
            run.streams,
            run.refused,
            Printable(&remark(run)),
        );
        print_line(row.trim_end())?;
    }
    Ok(())
}

/// The run's pod, container or program, and then its problem if it has one.
fn remark(run: &RunInfo) -> String {
    let pod = run.labels.get("namespace").zip(run.labels.get("pod"));
    let pod = pod.map(|(namespace, pod)| format!("{namespace}/{pod}"));
    let container = run.container.as_ref().and_then(|it| it.name.clone());
    let program = run.command.as_ref().map(|it| it.program.clone());
    let parts = [container.or(program).or(pod), run.problem.clone()];
    Vec::from_iter(parts.into_iter().flatten()).join(": ")
}

/// A run that has ended shows why it ended.
fn state_label(run: &RunInfo) -> &str {
    match &run.ending {
        Some(ending) => &ending.cause,
        None if run.state == RunPhase::Held => "held",
        None if run.container.is_some() && !run.locked => "stopped",
        None => "active",
    }
}

/// Tries every id before it reports a failure.
pub fn revoke(arguments: &RevokeArguments, client: Client) -> Result<()> {
    let client = client.in_workspace(arguments.workspace.clone());
    let request = Revoke {
        reason: arguments.reason.clone(),
    };
    let mut failures = Vec::new();
    for id in &arguments.ids {
        if let Err(error) = act_on_run(&client, id, |id| revoke_one(&client, id, &request)) {
            failures.push(format!("{error:#}"));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn revoke_one(client: &Client, id: &Name, request: &Revoke) -> Result<()> {
    let ending: Ending = client.call(Method::POST, &format!("/v1/runs/{id}/revoke"), request)?;
    print_line(format_args!("{id}: {} at {}", ending.cause, ending.at))
}
