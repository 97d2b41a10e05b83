//! Finds out which operator is calling, and checks the operator's permissions.
//!
//! There is no service identity: every call is some operator's.

use axum::{extract::connect_info::Connected, serve::IncomingStream};
use http::{HeaderMap, header::AUTHORIZATION};
use procfs::{ProcError, process::Process};
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};

use super::problem::{Problem, ProblemCode};
use crate::{
    config::{Operator, Permission},
    runs::Node,
    text::{self, Name},
};

/// The HTTP header with which root names the workspace that it acts in.
pub const WORKSPACE_HEADER: &str = "postern-workspace";

/// The process at the other end of a Unix socket, as the kernel reports it.
#[derive(Clone)]
pub struct Peer {
    pub uid: Option<u32>,
    /// Zero if the process is outside the daemon's PID namespace.
    pid: Option<i32>,
}

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self::of(stream.io())
    }
}

impl Peer {
    pub fn of(stream: &UnixStream) -> Self {
        match stream.peer_cred() {
            Ok(credentials) => Self {
                uid: Some(credentials.uid()),
                pid: credentials.pid(),
            },
            Err(_) => Self {
                uid: None,
                pid: None,
            },
        }
    }
}

/// Identifies a caller on the Unix socket: by its token if it sends one, and otherwise by its uid.
pub fn authenticate(peer: &Peer, headers: &HeaderMap, node: &Node) -> Result<Operator, Problem> {
    require_outside_runs(peer, node)?;
    if headers.contains_key(AUTHORIZATION) {
        authenticate_token(headers, node)
    } else {
        authenticate_uid(peer, node)
    }
}

/// The operator as it acts in the workspace that `headers` name, if they name one. It may read the disk.
///
/// Root can read any workspace's files and kill its processes anyway. This lets it stop a run
/// cleanly, and on the record.
pub fn enter_workspace(
    operator: Operator,
    headers: &HeaderMap,
    node: &Node,
) -> Result<Operator, Problem> {
    let Some(header) = headers.get(WORKSPACE_HEADER) else {
        return Ok(operator);
    };
    let name = header.to_str().unwrap_or_default().parse::<Name>();
    let workspace = name.map_err(|error| ProblemCode::Invalid.with_message(error))?;
    if workspace == operator.workspace {
        return Ok(operator);
    }
    if operator.uid != Some(0) {
        return Err(ProblemCode::Forbidden.with_message("only root may name another workspace"));
    }
    if !node.stores.state_dir.all_workspaces()?.contains(&workspace) {
        let message = format!("the workspace `{workspace}` has had no run");
        return Err(ProblemCode::NotFound.with_message(message));
    }
    Ok(operator.into_auditor_of(workspace))
}

fn authenticate_uid(peer: &Peer, node: &Node) -> Result<Operator, Problem> {
    let config = node.config();
    let mut operators = config.operators.iter();
    operators
        .find(|operator| operator.uid.is_some() && operator.uid == peer.uid)
        .cloned()
        .ok_or_else(|| unauthenticated("this user is no operator, and gave no token"))
}

/// Identifies a caller by the bearer token in its `Authorization` header.
pub fn authenticate_token(headers: &HeaderMap, node: &Node) -> Result<Operator, Problem> {
    let token = bearer_token(headers).ok_or_else(|| unauthenticated("a bearer token is needed"))?;
    let hash = text::sha256(token.as_bytes());
    for operator in &node.config().operators {
        if let Some(known_hash) = operator.token_sha256
            && known_hash == hash.as_ref()
        {
            return Ok(operator.clone());
        }
    }
    Err(unauthenticated("the token is no operator's"))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Refuses a caller that is inside a run. Its uid proves nothing: a container's root may be the
/// node's root, and somebody may have mounted the socket into the container.
pub fn require_outside_runs(peer: &Peer, node: &Node) -> Result<(), Problem> {
    if is_outside_runs(peer, node) {
        Ok(())
    } else {
        Err(unauthenticated("a run cannot call the daemon"))
    }
}

fn is_outside_runs(peer: &Peer, node: &Node) -> bool {
    let Some(pid) = peer.pid else {
        return false;
    };
    // No run can be outside the daemon's PID namespace.
    if pid == 0 {
        return true;
    }
    let Ok(process) = Process::new(pid) else {
        return false;
    };
    match node.kernel.hierarchy.folder_of(&process) {
        Ok(cgroup) => !node.kernel.is_inside_a_run(&cgroup),
        Err(error) if error.is::<ProcError>() => false,
        // The cgroup is not in the daemon's hierarchy, as every run's is.
        Err(_) => true,
    }
}

pub fn require_permission(operator: &Operator, permission: Permission) -> Result<(), Problem> {
    if operator.has_permission(permission) {
        return Ok(());
    }
    Err(ProblemCode::Forbidden.with_message(format!(
        "the operator `{}` lacks the permission {}",
        operator.name,
        json!(permission)
    )))
}

pub fn unauthenticated(message: &str) -> Problem {
    ProblemCode::Unauthenticated.with_message(message)
}
