//! Serves the routes for approvals and refusals, for a `postern run` that has no daemon.
//!
//! They are on a socket in the run's folder, which the run cannot see. They answer only to root,
//! which the run cannot be.

use std::{
    fs,
    fs::{File, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::{self, ConnectInfo, State},
    routing::{get, post},
};
use http::{HeaderMap, header::AUTHORIZATION};
use tokio::{
    net::UnixListener,
    runtime::Runtime,
    task::{JoinHandle, block_in_place},
};

use super::{
    approvals::{Approver, Choice},
    auth::{self, Peer, unauthenticated},
    problem::Problem,
    refusals::{self, AllowRefusal, AllowedRule, RunRefusals},
    types::{Approval, Decide},
};
use crate::{
    config::Operator,
    runs::{Node, Run},
    text::Name,
};

/// The HTTP header that names the operator behind sudo. Root is taken at its word, because it could
/// rewrite the configuration anyway.
pub const OPERATOR_HEADER: &str = "postern-operator";
const SOCKET_NAME: &str = "approvals.sock";
const CANNOT_LISTEN: &str = "cannot listen for approvals in the run's folder";

/// The address of a run's approval socket.
///
/// The path of a socket may have only 107 bytes, so this keeps the run's folder open and reaches
/// the socket through `/proc/self/fd`.
pub struct ApprovalServerAddress {
    run_folder: File,
}

impl ApprovalServerAddress {
    pub fn in_folder(run_folder: &Path) -> io::Result<Self> {
        Ok(Self {
            run_folder: File::open(run_folder)?,
        })
    }

    /// The path is valid only in this process, and only while `self` is alive.
    pub fn path(&self) -> PathBuf {
        let descriptor = self.run_folder.as_raw_fd();
        format!("/proc/self/fd/{descriptor}/{SOCKET_NAME}").into()
    }
}

/// The server for one run's approvals. It serves until it is dropped.
pub struct ApprovalServer {
    address: ApprovalServerAddress,
    task: JoinHandle<io::Result<()>>,
}

/// What the server's handlers share.
#[derive(Clone)]
struct ServerState {
    node: Arc<Node>,
    run: Arc<Run>,
}

impl ApprovalServer {
    pub fn open(node: &Arc<Node>, run: &Arc<Run>, runtime: &Runtime) -> Result<Self> {
        let folder = node.stores.state_dir.run(&run.workspace, &run.id);
        let address = ApprovalServerAddress::in_folder(&folder).context(CANNOT_LISTEN)?;
        let listener = bind_for_root(&address.path(), runtime).context(CANNOT_LISTEN)?;
        let state = ServerState {
            node: node.clone(),
            run: run.clone(),
        };
        let service = Router::new()
            .route("/v1/approvals", get(list))
            .route("/v1/approvals/{name}/approve", post(approve))
            .route("/v1/approvals/{name}/deny", post(deny))
            .route("/v1/refusals", get(list_refusals))
            .route("/v1/runs/{name}/allow", post(allow))
            .with_state(state)
            .into_make_service_with_connect_info::<Peer>();
        let task = runtime.spawn(axum::serve(listener, service).into_future());
        Ok(Self { address, task })
    }
}

impl Drop for ApprovalServer {
    fn drop(&mut self) {
        self.task.abort();
        let _ = fs::remove_file(self.address.path());
    }
}

fn bind_for_root(path: &Path, runtime: &Runtime) -> io::Result<UnixListener> {
    let _runtime_guard = runtime.enter();
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn list(
    State(state): State<ServerState>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
) -> Result<Json<Vec<Approval>>, Problem> {
    let operator = state.authenticate(&peer, &headers)?;
    block_in_place(|| state.approver(&operator).list()).map(Json)
}

async fn approve(
    State(state): State<ServerState>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
    extract::Path(id): extract::Path<Name>,
    Json(request): Json<Decide>,
) -> Result<Json<Approval>, Problem> {
    let operator = state.authenticate(&peer, &headers)?;
    let approver = state.approver(&operator);
    block_in_place(|| approver.decide(&id, Choice::Approve, request)).map(Json)
}

async fn deny(
    State(state): State<ServerState>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
    extract::Path(id): extract::Path<Name>,
    Json(request): Json<Decide>,
) -> Result<Json<Approval>, Problem> {
    let operator = state.authenticate(&peer, &headers)?;
    let approver = state.approver(&operator);
    block_in_place(|| approver.decide(&id, Choice::Deny, request)).map(Json)
}

async fn list_refusals(
    State(state): State<ServerState>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
) -> Result<Json<Vec<RunRefusals>>, Problem> {
    let operator = state.authenticate(&peer, &headers)?;
    let runs = state.approver(&operator).runs;
    block_in_place(|| refusals::list_among(&runs, &operator)).map(Json)
}

async fn allow(
    State(state): State<ServerState>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
    extract::Path(id): extract::Path<Name>,
    Json(request): Json<AllowRefusal>,
) -> Result<Json<AllowedRule>, Problem> {
    let operator = state.authenticate(&peer, &headers)?;
    let runs = state.approver(&operator).runs;
    block_in_place(|| refusals::allow_among(&runs, &operator, &id, request)).map(Json)
}

impl ServerState {
    /// The caller has to be root. It acts as the operator whose token it sends, or else as the one
    /// that it names, or else as itself.
    fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<Operator, Problem> {
        auth::require_outside_runs(peer, &self.node)?;
        if peer.uid != Some(0) {
            return Err(unauthenticated(
                "only root decides for a run that has no daemon",
            ));
        }
        if headers.contains_key(AUTHORIZATION) {
            return auth::authenticate_token(headers, &self.node);
        }
        let config = self.node.config();
        let operator = match headers.get(OPERATOR_HEADER) {
            Some(name) => config
                .operators
                .iter()
                .find(|operator| operator.name.as_str() == name)
                .cloned(),
            None => Operator::unlisted_root(),
        };
        operator.ok_or_else(|| unauthenticated("the run's configuration has no such operator"))
    }

    /// An operator of another workspace does not see the run.
    fn approver<'a>(&self, operator: &'a Operator) -> Approver<'a> {
        let mut runs = Vec::new();
        if operator.workspace == self.run.workspace {
            runs.push(self.run.clone());
        }
        Approver { operator, runs }
    }
}
