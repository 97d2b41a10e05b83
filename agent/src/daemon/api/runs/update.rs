//! The handlers that change a run: replacing its policy, and ending it.

use super::{
    lookup::{active_run, find_run, locked_run, run_folder},
    policy::{PolicyChange, check_no_secret_is_mounted, check_secrets, parse_policy},
};
use crate::{
    audit::Record,
    config::Permission,
    daemon::api::{
        call::Call,
        problem::{Problem, ProblemCode},
        types::{Finish, Nothing, RenewSecrets, ReplacePolicy, Revoke},
    },
    policy::effects,
    runs::{Ending, RunState},
};

pub fn replace_policy(call: &Call, request: ReplacePolicy) -> Result<Nothing, Problem> {
    let run = active_run(call)?;
    let mut draft = parse_policy(request.policy)?;
    // The sandbox is built already.
    draft.spec.sandbox = None;
    let _policy_guard = run
        .lock_policy()
        .map_err(|error| ProblemCode::Unavailable.with_message(error))?;
    let state = run.state();
    let may_update = call.operator.has_permission(Permission::UpdateRuns);
    if !may_update && !effects::only_narrows(&state.policy, &draft.spec) {
        let message = "without the permission \"runs.update\", a policy can only be narrowed";
        return Err(ProblemCode::Forbidden.with_message(message));
    }
    if !is_creator(call, &state)
        && state.caller_secrets.is_some()
        && !effects::only_narrows(&state.policy, &draft.spec)
    {
        let message = "the run has secrets of its creator's, so others can only narrow its policy";
        return Err(ProblemCode::Forbidden.with_message(message));
    }
    let change = PolicyChange {
        old: &state.policy,
        new: draft,
        folder: request.folder,
        parameters: state.parameters,
        run_operator: state.operator.as_ref(),
        sandbox_owner: state.sandbox_owner,
    };
    let policy = change.authorize_and_compile(call)?;
    if let Some(mounts) = &state.container_mounts {
        check_no_secret_is_mounted(call, &policy, mounts)?;
    }
    run.replace_policy(policy, Some(&call.operator.name))?;
    Ok(Nothing {})
}

pub fn renew_secrets(call: &Call, request: RenewSecrets) -> Result<Nothing, Problem> {
    let run = active_run(call)?;
    let state = run.state();
    if !is_creator(call, &state) {
        let message = "only a run's creator can give it secrets";
        return Err(ProblemCode::Forbidden.with_message(message));
    }
    check_secrets(&request.secrets, &state.policy)?;
    run.renew_caller_secrets(request.secrets)?;
    Ok(Nothing {})
}

fn is_creator(call: &Call, state: &RunState) -> bool {
    state.operator.as_ref() == Some(&call.operator.name)
}

pub fn revoke(call: &Call, request: Revoke) -> Result<Ending, Problem> {
    let note = request
        .reason
        .map(|reason| Record::truncate_text(reason.into()).into_owned());
    end(call, "revoked", note)
}

pub fn finish(call: &Call, request: Finish) -> Result<Ending, Problem> {
    if let Some(files) = &request.changed_files
        && let Some(run) = locked_run(call, &call.target_name()?)
    {
        run.record_changed_files(files, Some(&call.operator.name));
    }
    let note = request
        .exit_status
        .map(|status| format!("exit status {status}"));
    end(call, "finished", note)
}

/// Returns how the run ended. For a run that had already ended, that is its earlier ending.
fn end(call: &Call, cause: &str, note: Option<String>) -> Result<Ending, Problem> {
    let id = call.target_name()?;
    let ending = Ending {
        operator: Some(call.operator.name.clone()),
        note,
        ..Ending::now(cause)
    };
    let unreadable = &call.node().runs.unreadable;
    unreadable.end_when_restored(&run_folder(call, &id), &ending);
    if let Some(run) = locked_run(call, &id) {
        let is_saved = call.node().reconciler.finish_or_time_out(&run, ending);
        if !is_saved {
            return Err(ProblemCode::Unavailable.with_message(format!(
                "the run `{id}` is cut off, but a restart would undo that until its disk answers"
            )));
        }
    }
    find_run(call, &id)?.info.ending.ok_or_else(|| {
        let message = "the run could not be restored: it is locked, with no way out, and this daemon \
                       will not serve it";
        ProblemCode::Internal.with_message(message)
    })
}
