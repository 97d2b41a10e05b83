//! The context that every handler gets, and how a call appears in the operator log.

use std::sync::Arc;

use super::{
    auth::Peer,
    problem::{Problem, ProblemCode},
};
use crate::{
    audit::{AuditLog, Decision, Record, RecordKind},
    config::Operator,
    daemon::state::Daemon,
    runs::{Node, Run},
    text::{Name, holds_token, mask_token},
};

/// One API call by an authenticated operator.
pub struct Call<'a> {
    pub daemon: &'a Daemon,
    pub operator: &'a Operator,
    /// The `{name}` in the route's path, not yet checked.
    pub target: Option<&'a str>,
    /// For the record, if the call did not come as plain HTTP.
    pub protocol: Option<&'static str>,
}

impl Call<'_> {
    /// The uid as which the daemon would run a command that this call defines.
    pub fn command_owner(&self) -> Result<u32, Problem> {
        self.operator.uid.ok_or_else(|| {
            let message = "a secret's command runs as its owner, and this operator has no `uid`";
            ProblemCode::Forbidden.with_message(message)
        })
    }

    pub fn node(&self) -> &Node {
        &self.daemon.node
    }

    /// The operator's workspace, which is all that the call may see or change.
    pub fn workspace(&self) -> &Name {
        &self.operator.workspace
    }

    /// The runs of the operator's workspace that are locked now.
    pub fn workspace_runs(&self) -> Vec<Arc<Run>> {
        self.node().runs.in_workspace(self.workspace())
    }

    /// Makes the workspace's runs read their secrets and shared credentials again. Fails if any run
    /// is stuck, once all others have done so.
    pub fn refresh_workspace_runs(&self) -> Result<(), Problem> {
        let stuck = self.node().refresh(self.workspace_runs());
        if stuck > 0 {
            return Err(ProblemCode::Unavailable.with_message(format!(
                "the change is made, but reaches {stuck} run(s) only once their disk answers"
            )));
        }
        Ok(())
    }

    /// The name of the run, secret, credential or approval that the call is about.
    pub fn target_name(&self) -> Result<Name, Problem> {
        let text = self.target.unwrap_or_default();
        text.parse::<Name>()
            .map_err(|error| ProblemCode::Invalid.with_message(error))
    }

    /// As [`Self::target_name`], for a name under which something is to be stored.
    pub fn name_to_store(&self) -> Result<Name, Problem> {
        if self.target.is_some_and(holds_token) {
            return Err(ProblemCode::Invalid.with_message(
                "the name looks like the secret itself: choose a name such as `github`",
            ));
        }
        self.target_name()
    }

    /// Today's operator log for the workspace. `None` if it cannot be opened.
    pub fn operator_log(&self) -> Option<Arc<AuditLog>> {
        let logs = &self.daemon.operator_log;
        logs.current(self.workspace(), self.node())
    }

    /// A record of this call, with no decision.
    pub fn to_record(&self, action: &'static str) -> Record<'static> {
        let target = self.target.map(mask_token);
        Record {
            operator: Some(self.operator.name.clone()),
            action: Some(action.into()),
            target: target.map(|target| Record::truncate_text(target.to_owned().into())),
            protocol: self.protocol.map(Into::into),
            ..Record::new(RecordKind::Operator)
        }
    }

    /// A record that says that this call was refused, or failed.
    pub fn to_problem_record(&self, action: &'static str, problem: &Problem) -> Record<'static> {
        let decision = match problem.code {
            ProblemCode::Internal => Decision::Failed,
            _ => Decision::Refused,
        };
        Record {
            decision: Some(decision),
            detail: Some(Record::truncate_text(problem.message.clone().into())),
            ..self.to_record(action)
        }
    }

    /// Writes to the operator log that this call was refused before it began.
    pub fn record_refusal(&self, action: &'static str, problem: &Problem) {
        if let Some(log) = self.operator_log() {
            log.record(&self.to_problem_record(action, problem));
        }
    }
}

/// Records a call by somebody who is not an operator. Such a caller has no workspace, so the record
/// goes in the default workspace's log. Over TCP there is no `peer`.
pub fn record_unauthenticated(
    daemon: &Daemon,
    action: &str,
    peer: Option<&Peer>,
    problem: &Problem,
) {
    let uid = match peer.and_then(|peer| peer.uid) {
        Some(uid) => uid.to_string(),
        None => "unknown".into(),
    };
    let record = Record {
        decision: Some(Decision::Refused),
        action: Some(action.into()),
        detail: Some(format!("uid {uid}: {problem}").into()),
        ..Record::new(RecordKind::Operator)
    };
    let workspace = Name::default_workspace();
    if let Some(log) = daemon.operator_log.current(&workspace, &daemon.node) {
        log.record(&record);
    }
}
