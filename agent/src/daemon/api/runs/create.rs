//! The handler that creates a run for an existing container.

use std::{mem, time::SystemTime};

use super::{
    lookup::{describe_locked, find_run},
    policy::{PolicyChange, check_secrets, parse_first_policy},
};
use crate::{
    audit::Command,
    daemon::api::{
        call::Call,
        problem::{Problem, ProblemCode},
        types::{CreateRun, RunInfo},
    },
    enroll::{self, ProcessRefused, ProcessSource},
    files,
    policy::spec::PolicySpec,
    runs::{self, NewRun, Persistence, UnsupportedWorkload},
    text::{self, Name},
};

/// Room for two paths and a user's name.
const MAX_COMMAND_BYTES: usize = 12 << 10;

pub fn create(call: &Call, mut request: CreateRun) -> Result<RunInfo, Problem> {
    let node = call.node();
    let operator = call.operator;
    // The fingerprint is stored in the clear, so it must not depend on a secret.
    let caller_secrets = mem::take(&mut request.secrets);
    let fingerprint = fingerprint_of(&request);
    let id = match request.id {
        Some(id) => id,
        None => {
            let random = files::random_bytes()?;
            Name::for_run(SystemTime::now(), random)
        }
    };
    runs::check_run_id(&id).map_err(|error| ProblemCode::Invalid.with_message(error))?;
    runs::check_labels(&request.labels)
        .map_err(|error| ProblemCode::Invalid.with_message(error))?;
    request.command.iter().try_for_each(check_command)?;

    let storage = node.run_storage(&operator.workspace, &id, Persistence::Durable);
    if storage.folder.exists() {
        return existing_run(call, &id, &fingerprint);
    }

    let draft = parse_first_policy(request.policy)?;
    check_secrets(&caller_secrets, &draft.spec)?;
    let source = ProcessSource::new(request.pid, operator, &node.kernel);
    let sandbox_owner = source.sandbox_owner();
    let change = PolicyChange {
        old: &PolicySpec::default(),
        new: draft,
        folder: request.folder,
        parameters: request.parameters,
        run_operator: Some(&operator.name),
        sandbox_owner,
    };
    let policy = change.authorize_and_compile(call)?;
    let new_run = NewRun {
        id,
        workspace: operator.workspace.clone(),
        operator: Some(operator.name.clone()),
        policy,
        learning: None,
        caller_secrets,
        sandbox_owner,
        labels: request.labels,
        command: request.command,
        fingerprint,
        storage,
    };
    let run = enroll::enroll(node, source, new_run).map_err(enroll_problem)?;
    Ok(describe_locked(&run))
}

/// A hash of the whole request, by which a repeat of it is recognised.
fn fingerprint_of(request: &CreateRun) -> String {
    let json = serde_json::to_vec(request).unwrap_or_default();
    hex::encode(text::sha256(&json))
}

fn check_command(command: &Command) -> Result<(), Problem> {
    if command.user.len() + command.folder.len() + command.program.len() > MAX_COMMAND_BYTES {
        return Err(ProblemCode::Invalid.with_message("the command is larger than 12 KiB"));
    }
    Ok(())
}

/// The id is taken. A repeat of the request that created that run succeeds, and changes nothing.
fn existing_run(call: &Call, id: &Name, fingerprint: &str) -> Result<RunInfo, Problem> {
    if let Ok(found) = find_run(call, id)
        && found.fingerprint == fingerprint
    {
        return Ok(found.info);
    }
    let message = format!("there is already a different run `{id}`: choose another id");
    Err(ProblemCode::Conflict.with_message(message))
}

/// The answer to a call whose process could not be enrolled.
pub fn enroll_problem(error: anyhow::Error) -> Problem {
    if error.is::<UnsupportedWorkload>() {
        return ProblemCode::Unfit.with_message(error);
    }
    match error.downcast_ref() {
        Some(ProcessRefused::OutsideAllowedCgroups) => ProblemCode::Forbidden.with_message(error),
        Some(ProcessRefused::AlreadyLocked) => ProblemCode::Conflict.with_message(error),
        None => error.into(),
    }
}
