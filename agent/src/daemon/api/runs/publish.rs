//! The handler that shows a run's server on the machine's loopback.

use super::lookup::active_run;
use crate::{
    config::{Operator, Permission},
    daemon::api::{
        call::Call,
        problem::{Problem, ProblemCode},
        types::Nothing,
    },
    policy::PortMapping,
    runs::{PortInUse, Run},
};

/// Only root may listen below this port, and other programs rely on that.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

pub fn publish(call: &Call, mapping: PortMapping) -> Result<Nothing, Problem> {
    if mapping.machine_port == 0 || mapping.run_port == 0 {
        return Err(ProblemCode::Invalid.with_message("a port is from 1 to 65535"));
    }
    let run = active_run(call)?;
    authorize(call.operator, &run, mapping)?;
    match run.publish(mapping, Some(&call.operator.name)) {
        Ok(()) => Ok(Nothing {}),
        Err(error) if error.is::<PortInUse>() => Err(ProblemCode::Conflict.with_message(error)),
        Err(error) => Err(error.into()),
    }
}

/// The daemon listens as root, so it must do no more for a user than that user could.
fn authorize(operator: &Operator, run: &Run, mapping: PortMapping) -> Result<(), Problem> {
    let is_admin = operator.has_permission(Permission::WriteCredentials);
    if is_admin {
        return Ok(());
    }
    let owner = run.state().sandbox_owner;
    if owner.is_none() || owner != operator.uid {
        let message = "only the user who started the run, or an admin, may publish its ports";
        return Err(ProblemCode::Forbidden.with_message(message));
    }
    if mapping.machine_port < FIRST_UNPRIVILEGED_PORT {
        return Err(ProblemCode::Forbidden.with_message(format!(
            "only an admin may publish on a port below {FIRST_UNPRIVILEGED_PORT}: choose \
             another, as in `--publish 8080:{}`",
            mapping.run_port
        )));
    }
    Ok(())
}
