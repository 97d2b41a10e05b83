//! Finding a container's run by what its engine prints: its name, or its whole id.

use anyhow::{Result, ensure};

use super::client::Client;
use crate::{
    daemon::api::{Problem, ProblemCode, RunInfo},
    text::Name,
};

/// Calls `act` with `given` and, if no run has that id, with the id of the container's run.
pub fn act_on_run<T>(client: &Client, given: &Name, act: impl Fn(&Name) -> Result<T>) -> Result<T> {
    match act(given) {
        Err(error) if is_not_found(&error) => match run_of_container(client, given)? {
            Some(id) => act(&id),
            None => Err(error),
        },
        result => result,
    }
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    let problem = error.downcast_ref::<Problem>();
    problem.is_some_and(|problem| problem.code == ProblemCode::NotFound)
}

/// `None` if no container has this id or name, or if the daemon cannot be asked.
pub fn run_of_container(client: &Client, given: &Name) -> Result<Option<Name>> {
    let mut runs: Vec<RunInfo> = client.get("/v1/runs?all=true").unwrap_or_default();
    let given = given.as_str();
    runs.retain(|run| {
        let container = run.container.as_ref();
        container.is_some_and(|it| it.id == given || it.name.as_deref() == Some(given))
    });
    // A name can also be that of containers that were removed, or of another engine's.
    if runs.iter().any(|run| run.ending.is_none()) {
        runs.retain(|run| run.ending.is_none());
        ensure!(
            runs.len() == 1,
            "several containers have had the name `{given}`: give an id from `postern runs`"
        );
    }
    // The newest run is the last.
    Ok(runs.pop().map(|run| run.id))
}
