//! Serves the socket at which an ordinary user asks for a sandbox.
//!
//! The connection carries descriptors, so it is not HTTP. The daemon only authenticates and records
//! the caller, and leaves the rest to a keeper.

use std::{
    collections::HashMap, os::unix::net::UnixStream, process::Child, sync::Arc, thread,
    time::Duration,
};

use anyhow::Context;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::net::UnixListener;

use super::{
    auth::{self, Peer},
    call::{Call, record_unauthenticated},
    problem::{Problem, ProblemCode},
    route::Route,
};
use crate::{
    config::Permission,
    daemon::state::Daemon,
    sandbox::{refuse_caller, spawn_keeper},
    text::Name,
};

const ACTION: &str = "start sandbox";
/// Each sandbox has a root process, which the caller's own limits do not count.
const MAX_SANDBOXES_PER_OPERATOR: usize = 128;
/// How long to wait after a failed `accept`, which means that descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// How many keepers each operator has.
type KeeperCounts = Arc<Mutex<HashMap<Name, usize>>>;

pub async fn serve_sandboxes(daemon: Arc<Daemon>, listener: UnixListener) {
    let counts = KeeperCounts::default();
    loop {
        let Ok((connection, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let peer = Peer::of(&connection);
        let Ok(connection) = connection.into_std() else {
            continue;
        };
        let daemon = daemon.clone();
        let counts = counts.clone();
        // One at a time, so that callers cannot use up the threads that the API needs.
        let served = tokio::task::spawn_blocking(move || {
            if let Err(problem) = serve_caller(&daemon, &peer, &connection, counts) {
                refuse_caller(&connection, &problem.message);
            }
        });
        let _ = served.await;
    }
}

fn serve_caller(
    daemon: &Daemon,
    peer: &Peer,
    connection: &UnixStream,
    counts: KeeperCounts,
) -> Result<(), Problem> {
    // A token would not say as whom the command is to run.
    let operator = match auth::authenticate(peer, &HeaderMap::new(), &daemon.node) {
        Ok(operator) => operator,
        Err(problem) => {
            record_unauthenticated(daemon, ACTION, Some(peer), &problem);
            let message = "the daemon does not know you: run `sudo postern setup` once";
            return Err(auth::unauthenticated(message));
        }
    };
    let call = Call {
        daemon,
        operator: &operator,
        target: None,
        protocol: None,
    };
    Route::change_run(ACTION, Some(Permission::CreateRuns)).perform(&call, || {
        let count = counts.lock().get(&operator.name).copied().unwrap_or(0);
        if count >= MAX_SANDBOXES_PER_OPERATOR {
            let message = format!("you have {count} runs already, which is the most: end one");
            return Err(ProblemCode::Unavailable.with_message(message));
        }
        connection.set_nonblocking(false)?;
        let keeper = spawn_keeper(connection).context("cannot start the sandbox's keeper")?;
        count_until_ended(keeper, operator.name.clone(), counts)
    })
}

fn count_until_ended(
    mut keeper: Child,
    operator: Name,
    counts: KeeperCounts,
) -> Result<(), Problem> {
    // Held until the keeper is counted, so that the thread cannot subtract it first.
    let mut guard = counts.lock();
    let name = operator.clone();
    let shared_counts = counts.clone();
    thread::Builder::new().spawn(move || {
        let _ = keeper.wait();
        if let Some(count) = shared_counts.lock().get_mut(&name) {
            *count -= 1;
        }
    })?;
    *guard.entry(operator).or_default() += 1;
    Ok(())
}
