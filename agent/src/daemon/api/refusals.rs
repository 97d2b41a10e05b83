//! The handlers behind `postern allow`, which list the recent refusals of live runs and lift one.
//!
//! The names and doc comments of the types are published in `docs/openapi.json`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    auth::require_permission,
    call::Call,
    problem::{Problem, ProblemCode},
    types::Nothing,
};
use crate::{
    audit::RecentRefusal,
    config::{Operator, Permission},
    policy::Allowance,
    runs::{AllowError, Run},
    text::Name,
};

/// The latest refusals of one live run, the oldest first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunRefusals {
    pub run: Name,
    pub refusals: Vec<RefusalInfo>,
}

/// One refusal, with its repeats.
#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RefusalInfo {
    /// The id of its first audit record. It never comes to mean another refusal.
    pub number: u64,
    pub count: u64,
    /// What the run asked for.
    pub subject: String,
    pub code: String,
    /// What allowing it would add to the policy.
    pub allows: Option<AllowedRule>,
    /// Why it cannot be allowed during the run.
    pub cannot_allow: Option<String>,
}

/// One allow rule for one host and port.
#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AllowedRule {
    /// Such as `GET /items on https://example.com:443`.
    pub rule: String,
    /// The credential that the host already has, and that the request then carries.
    pub credential: Option<Name>,
}

/// A request to allow what a run was refused, until that run ends.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AllowRefusal {
    /// The refusal's number.
    pub number: u64,
}

pub fn list(call: &Call, _: Nothing) -> Result<Vec<RunRefusals>, Problem> {
    list_among(&call.workspace_runs(), call.operator)
}

pub fn allow(call: &Call, request: AllowRefusal) -> Result<AllowedRule, Problem> {
    let id = call.target_name()?;
    allow_among(&call.workspace_runs(), call.operator, &id, request)
}

/// `runs` are those of the operator's workspace.
pub fn list_among(runs: &[Arc<Run>], operator: &Operator) -> Result<Vec<RunRefusals>, Problem> {
    require_permission(operator, Permission::ReadAudit)?;
    let mut listed = Vec::new();
    for run in runs {
        if run.proxy().is_none() || is_another_users(run, operator) {
            continue;
        }
        let recent = run.audit.recent_refusals();
        listed.push(RunRefusals {
            run: run.id.clone(),
            refusals: recent.iter().map(|one| describe(one, run)).collect(),
        });
    }
    listed.sort_by(|left, right| left.run.cmp(&right.run));
    Ok(listed)
}

pub fn allow_among(
    runs: &[Arc<Run>],
    operator: &Operator,
    id: &Name,
    request: AllowRefusal,
) -> Result<AllowedRule, Problem> {
    require_permission(operator, Permission::UpdateRuns)?;
    let Some(run) = runs.iter().find(|run| run.id == *id) else {
        return Err(ProblemCode::NotFound.with_message(format!("there is no live run `{id}`")));
    };
    if is_another_users(run, operator) {
        let message = "only the user who started the run may allow it more";
        return Err(ProblemCode::Forbidden.with_message(message));
    }
    let number = request.number;
    let error = match run.allow(number, &operator.name) {
        Ok(allowance) => return Ok(allowance.into()),
        Err(error) => error,
    };
    let code = match error {
        AllowError::Failed(error) => return Err(error.into()),
        AllowError::NoSuchRefusal => ProblemCode::NotFound,
        _ => ProblemCode::Conflict,
    };
    Err(code.with_message(format!("cannot allow {number}: {error}")))
}

/// Whether the operator has to leave the run alone. The secrets that a run's creator brought are
/// the creator's alone to aim.
fn is_another_users(run: &Run, operator: &Operator) -> bool {
    let state = run.state();
    if state.operator.as_ref() == Some(&operator.name) {
        return false;
    }
    let is_admin = operator.has_permission(Permission::WriteCredentials);
    state.caller_secrets.is_some() || (state.sandbox_owner.is_some() && !is_admin)
}

fn describe(refusal: &RecentRefusal, run: &Run) -> RefusalInfo {
    let allowance = run.allowance_for(refusal);
    RefusalInfo {
        number: refusal.number,
        count: refusal.count,
        subject: refusal.attempt.subject(),
        code: refusal.code.code().into(),
        cannot_allow: allowance.as_ref().err().map(ToString::to_string),
        allows: allowance.ok().map(Into::into),
    }
}

impl From<Allowance> for AllowedRule {
    fn from(allowance: Allowance) -> Self {
        Self {
            rule: allowance.to_string(),
            credential: allowance.credential,
        }
    }
}
