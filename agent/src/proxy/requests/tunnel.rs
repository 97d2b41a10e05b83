//! A connection whose bytes are carried unread.

use std::{sync::Arc, time::Instant};

use super::relay;
use crate::{
    address::Authority,
    audit::{Record, RecordKind},
    error::{ErrorCode, ProxyError, Refusal},
    policy::{Permit, Transport},
    proxy::{
        approvals::ApprovalRequest,
        context::RunContext,
        http::Io,
        limiter::RequestSize,
        pipeline::{NoPermit, Parsed, Pipeline, Request},
        snapshot::PolicySnapshot,
    },
};

/// A request to open a tunnel to a host and port.
struct Tunnel<'a>(&'a Authority);

/// Takes a connection through the pipeline, and carries it until it ends. A refusal is on record,
/// and the client can only be reset.
pub async fn serve(pipeline: &Pipeline, client: Box<dyn Io>, authority: &Authority) {
    let parsed = Parsed::new(Tunnel(authority), pipeline.run.snapshot(), Instant::now());
    if let Ok(recorded) = Box::pin(pipeline.run(parsed)).await
        && let Ok((exchange, origin)) = recorded.dial(None).await
    {
        relay::tunnel(&exchange, client, Box::new(origin)).await;
    }
}

/// Judges a connection that no rule reads. The policy may have changed since the connection was
/// taken for one of `transports`, so that is checked again.
pub(super) fn authorize_unread(
    pipeline: &Pipeline,
    snapshot: &PolicySnapshot,
    authority: &Authority,
    transports: &[Transport],
) -> Result<Permit, Refusal> {
    let permit = snapshot
        .policy_for(authority, None)
        .and_then(|policy| policy.decide_tunnel(authority));
    let code = match permit {
        Ok(permit) if transports.contains(&permit.service().transport) => return Ok(permit),
        Ok(_) => ErrorCode::ScopeNarrowed,
        Err(code) => code,
    };
    let record = Record::new(RecordKind::Connection).with_authority(authority);
    Err(pipeline.run.refuse(record, code))
}

impl Request for Tunnel<'_> {
    async fn authorize(
        &mut self,
        pipeline: &Pipeline,
        snapshot: &Arc<PolicySnapshot>,
    ) -> Result<Permit, NoPermit> {
        let transports = [Transport::TlsTunnel, Transport::TcpTunnel];
        Ok(authorize_unread(pipeline, snapshot, self.0, &transports)?)
    }

    /// A policy cannot have an `approve` rule on a tunnel, as there is nothing to show.
    async fn approval_request(
        &mut self,
        _run: &RunContext,
        _permit: &Permit,
    ) -> Result<Option<ApprovalRequest>, ProxyError> {
        Err(ErrorCode::TunnelOnly.into())
    }

    fn size(&self, _permit: &Permit) -> RequestSize {
        RequestSize::default()
    }
}
