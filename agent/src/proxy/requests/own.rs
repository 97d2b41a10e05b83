//! A request that Postern wrote for a run: an MCP message, or a declared tool's call.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, StatusCode, header::ACCEPT_ENCODING, response::Parts};
use http_body_util::BodyExt;
use tracing::{Instrument, debug_span};

use crate::{
    error::{ErrorCode, ProxyError, Refusal},
    memory::Reservation,
    policy::{BoundPolicy, Permit, PolicyDenial},
    protocols::{CallApprover, CallInfo, Grounds, OriginResponse, OwnRequest},
    proxy::{
        approvals::ApprovalRequest,
        asked::Asked,
        context::RunContext,
        exchange::{Exchange, Stage},
        http::{ResponseBody, ResponseReader, ask_for_readable_response, headers},
        limiter::RequestSize,
        outbound::Outbound,
        pipeline::{HttpRequest, NoPermit, Parsed, Pipeline, Request},
        records,
        snapshot::PolicySnapshot,
    },
};

/// An [`OwnRequest`] in the pipeline.
struct Own<'a> {
    request: OwnRequest,
    /// Set if the request is held back, as it was written under another policy than today's.
    met_other_policy: &'a AtomicBool,
    /// Pays for the copy of the arguments that a person is shown.
    shown_arguments: Option<Reservation>,
}

/// The origin's response to an [`OwnRequest`].
struct OwnRequestResponse {
    exchange: Arc<Exchange>,
    call: CallInfo,
    head: Parts,
    body: ResponseBody,
    deadline: Option<Instant>,
}

/// Takes a request through the pipeline, and gives the origin's response.
pub async fn send(
    pipeline: &Pipeline,
    snapshot: Arc<PolicySnapshot>,
    request: OwnRequest,
    met_other_policy: &AtomicBool,
) -> Result<Box<dyn OriginResponse>, Refusal> {
    let span = debug_span!(
        "own_request",
        action = &*records::loggable_text(&snapshot, &request.call.action)
    );
    let sending = async {
        let time_limit = request.time_limit;
        // Parsing and validating a call are part of the time that Postern adds.
        let started_at = if request.records_call {
            request.call.started_at
        } else {
            Instant::now()
        };
        let own = Own {
            request,
            met_other_policy,
            shown_arguments: None,
        };
        let parsed = Parsed::new(own, snapshot, started_at);
        let recorded = pipeline.run(parsed).await?;

        let deadline = time_limit.map(|limit| Instant::now() + limit);
        let exchange = recorded.exchange().clone();
        let call = recorded.request().request.call.clone();
        let sent = until(deadline, &exchange, recorded.send(pipeline)).await?;
        let (head, body) = sent.into_response(ResponseReader::Postern)?.into_parts();
        Ok(Box::new(OwnRequestResponse {
            exchange,
            call,
            head,
            body,
            deadline,
        }) as Box<dyn OriginResponse>)
    };
    sending.instrument(span).await
}

/// Fails the exchange if `work` is not done by the deadline.
async fn until<T>(
    deadline: Option<Instant>,
    exchange: &Exchange,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    let Some(deadline) = deadline else {
        return work.await;
    };
    // Pinned here, so that the timeout is the exchange's first error, before anything of it is
    // dropped.
    let mut work = pin!(work);
    match tokio::time::timeout_at(deadline.into(), &mut work).await {
        Ok(outcome) => outcome,
        Err(_) => Err(exchange.fail(ErrorCode::OriginTimeout.into())),
    }
}

impl Own<'_> {
    fn decide(&mut self, snapshot: &PolicySnapshot) -> Result<Permit, PolicyDenial> {
        let policy = &snapshot.policy;
        let line = &self.request.line;
        match &self.request.grounds {
            Grounds::Protocol(body) => policy.decide_with_body(line, Some(body)),
            Grounds::Tool(name) => policy.decide_tool(policy.tool(name)?, line),
            Grounds::Redirect {
                tool,
                headers_elsewhere,
            } => {
                let tool = policy.tool(tool)?;
                let permit = snapshot
                    .policy_for_request(line)?
                    .decide_redirect(tool, line)?;
                if permit.service().name != tool.service {
                    self.request.headers = headers_elsewhere.clone();
                }
                Ok(permit)
            }
        }
    }
}

impl Request for Own<'_> {
    async fn authorize(
        &mut self,
        pipeline: &Pipeline,
        snapshot: &Arc<PolicySnapshot>,
    ) -> Result<Permit, NoPermit> {
        self.decide(snapshot).map_err(|denial| {
            let error = denial.code.into();
            let record = records::of_call_error(snapshot, &self.request.call, &error);
            pipeline.run.refuse(record, error).into()
        })
    }

    fn needs_approval(&self, policy: &BoundPolicy, permit: &Permit) -> bool {
        let Some(approval) = &self.request.approval else {
            return false;
        };
        approval.access.needs_approval || policy.needs_approval(permit)
    }

    async fn approval_request(
        &mut self,
        run: &RunContext,
        permit: &Permit,
    ) -> Result<Option<ApprovalRequest>, ProxyError> {
        let approval = self
            .request
            .approval
            .as_ref()
            .ok_or(ErrorCode::ApprovalDenied)?;
        match approval.approver {
            CallApprover::Operator => {
                let arguments = (approval.show_arguments)().ok_or(ErrorCode::ApprovalDenied)?;
                self.shown_arguments = Some(run.memory.reserve(arguments.capacity())?);
                Ok(Some(ApprovalRequest {
                    tool: self.request.call.tool.clone(),
                    permission: approval.access.permission.clone(),
                    ..ApprovalRequest::new(permit, arguments)
                }))
            }
            CallApprover::Caller => Ok(None),
            CallApprover::Nobody => Err(ProxyError::explained(
                ErrorCode::ApprovalTimeout,
                "a trial needs --approve",
            )),
        }
    }

    /// The request's fixed arguments, its template and its need for approval all came from the old
    /// policy, so it has to be written again. Only a redirect has none of those, and its call has
    /// already reached the origin.
    fn policy_changed(&mut self) -> Result<(), Refusal> {
        if matches!(self.request.grounds, Grounds::Redirect { .. }) {
            return Ok(());
        }
        self.met_other_policy.store(true, Relaxed);
        Err(Refusal::new(&ErrorCode::ScopeNarrowed.into(), None))
    }

    fn size(&self, permit: &Permit) -> RequestSize {
        RequestSize {
            head_bytes: (permit.line_bytes() + headers::size(&self.request.headers)) as u64,
            declared_body_bytes: self.request.body.len() as u64,
        }
    }

    fn call(&self) -> Option<&CallInfo> {
        Some(&self.request.call)
    }

    fn call_to_record(&mut self) -> Option<&mut CallInfo> {
        self.request.records_call.then_some(&mut self.request.call)
    }
}

impl HttpRequest for Own<'_> {
    fn into_outbound(self, exchange: &Exchange) -> Result<Outbound, ProxyError> {
        let OwnRequest {
            headers,
            body,
            secret_template,
            ..
        } = self.request;
        let mut outbound = Outbound::new(exchange, headers, body.into())?;
        if let Some(template) = secret_template {
            let first = exchange.permit.service().credentials.first();
            let loaded = first.and_then(|first| exchange.snapshot.keyring.loaded(first).ok());
            let secret = loaded.and_then(|loaded| loaded.for_template(&exchange.permit));
            let with_secret = secret
                .and_then(template)
                .ok_or(ErrorCode::CredentialUnavailable)?;
            let (head, body) = with_secret.into_parts();
            outbound.head.uri = head.uri;
            outbound.head.headers = head.headers;
            outbound.body = body.into();
        }
        outbound
            .head
            .headers
            .insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(rules) = exchange.permit.response_rules() {
            ask_for_readable_response(&mut outbound.head.headers, rules);
        }
        if let Some(needles) = exchange.needles() {
            exchange
                .asked
                .get_or_init(|| Asked::widening_ranges(&mut outbound.head, needles));
        }
        Ok(outbound)
    }
}

impl OriginResponse for OwnRequestResponse {
    fn status(&self) -> StatusCode {
        self.head.status
    }

    fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    fn call(&self) -> &CallInfo {
        &self.call
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    fn next_chunk(&mut self) -> BoxFuture<'_, Result<Option<Bytes>, Refusal>> {
        let Self {
            exchange,
            body,
            deadline,
            ..
        } = self;
        Box::pin(until(*deadline, exchange, async {
            match body.frame().await {
                Some(Ok(frame)) => Ok(frame.into_data().ok()),
                Some(Err(code)) => Err(exchange.fail(code.into())),
                None => Ok(None),
            }
        }))
    }

    fn mark_complete(&self) {
        self.exchange.set_stage(Stage::Complete);
    }

    fn fail(&self, error: ProxyError) -> Refusal {
        self.exchange.fail(error)
    }
}
