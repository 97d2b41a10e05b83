//! Who is calling. There is no service identity: every call is some operator's.

use axum::{extract::connect_info::Connected, serve::IncomingStream};
use http::{HeaderMap, header::AUTHORIZATION};
use procfs::process::Process;
use tokio::net::UnixListener;

use super::problem::{Problem, ProblemCode};
use crate::{config::Operator, run::Node, text};

/// What the kernel says of the process that connected.
#[derive(Clone)]
pub struct Peer {
    pub uid: Option<u32>,
    /// Zero where it is outside the daemon's PID namespace, as no run can be.
    pid: Option<i32>,
}

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        let credentials = stream.io().peer_cred().ok();
        Self { uid: credentials.map(|it| it.uid()), pid: credentials.and_then(|it| it.pid()) }
    }
}

/// By its token if it shows one, and otherwise by its uid.
pub fn identify(peer: &Peer, headers: &HeaderMap, node: &Node) -> Result<Operator, Problem> {
    // A container's root may be the node's, and somebody may have mounted the socket into it.
    let outside_runs = peer.pid.is_some_and(|pid| {
        let cgroup = Process::new(pid).map(|process| node.hierarchy.folder_of(&process));
        pid == 0 || cgroup.is_ok_and(|folder| !folder.is_ok_and(|folder| node.is_inside_a_run(&folder)))
    });
    if !outside_runs {
        return Err(ProblemCode::Unauthenticated.saying("a run cannot call the daemon"));
    }
    let hash = headers.get(AUTHORIZATION).map(|value| {
        let (_, token) = value
            .to_str()
            .ok()?
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        Some(text::sha256(token.trim().as_bytes()))
    });
    let is_caller = |operator: &&Operator| match &hash {
        Some(hash) => {
            operator.token_sha256.zip(hash.as_ref()).is_some_and(|(known, hash)| known == hash.as_ref())
        }
        None => operator.uid.is_some() && operator.uid == peer.uid,
    };
    let unknown = if hash.is_some() {
        "the token is no operator's"
    } else {
        "this user is no operator, and gave no token"
    };
    node.config()
        .operators
        .iter()
        .find(is_caller)
        .cloned()
        .ok_or_else(|| ProblemCode::Unauthenticated.saying(unknown))
}
