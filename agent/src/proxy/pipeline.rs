//! The steps that every request takes on its way out, from top to bottom.
//!
//! ```text
//! Parsed -> Authorized -> Approved -> Admitted -> Recorded -> Sent
//!           policy        a person,   rate and    audit log   dial, inject, then
//!                         if needed   budgets                 redact and cap the response
//! ```
//!
//! Each type is the proof that its step was taken. Only this file can make one, each step takes
//! the one before by value, and none is `Clone`, so no step can be skipped or taken twice.
//! A plain request, a tunnel, an MCP message and a declared tool's call differ only in what their
//! [`Request`] does, in `requests/`.

use std::{net::IpAddr, sync::Arc, time::Instant};

use http::StatusCode;
use tokio::net::TcpStream;
use tracing::debug;

use super::{
    approvals::ApprovalRequest,
    context::RunContext,
    exchange::{Exchange, OpenExchanges, Stage},
    http::{RawResponse, RequestBody, ResponseBody, ResponseReader, WebSocketResponse},
    limiter::RequestSize,
    metering::Meter,
    outbound::{self, Outbound},
    records,
    snapshot::PolicySnapshot,
};
use crate::{
    audit::{Decision, Record, RecordKind},
    error::{ErrorCode, ProxyError, Refusal},
    policy::{BoundPolicy, Permit, Service},
    protocols::{self, CallInfo},
    upstream::{DialOptions, Pool},
};

/// What one kind of request brings to the pipeline.
pub trait Request: Send + Sync {
    /// Asks the policy. A protocol's rules may first need the body, or a look-up at the origin.
    fn authorize(
        &mut self,
        pipeline: &Pipeline,
        snapshot: &Arc<PolicySnapshot>,
    ) -> impl Future<Output = Result<Permit, NoPermit>> + Send;

    /// Whether the request has to wait for a person.
    fn needs_approval(&self, policy: &BoundPolicy, permit: &Permit) -> bool {
        policy.needs_approval(permit)
    }

    /// What that person is shown, which cannot change afterwards. `None` if whoever made the
    /// request is that person, and has approved it.
    fn approval_request(
        &mut self,
        run: &RunContext,
        permit: &Permit,
    ) -> impl Future<Output = Result<Option<ApprovalRequest>, ProxyError>> + Send;

    /// Called before the request is judged again by a policy with other terms. An error ends it.
    fn policy_changed(&mut self) -> Result<(), Refusal> {
        Ok(())
    }

    fn size(&self, permit: &Permit) -> RequestSize;

    /// The tool call or MCP message that the request is part of.
    fn call(&self) -> Option<&CallInfo> {
        None
    }

    /// The call, if it gets a record of its own just before the request's.
    fn call_to_record(&mut self) -> Option<&mut CallInfo> {
        None
    }
}

/// Why [`Request::authorize`] gave no permit.
pub enum NoPermit {
    Refused(Refusal),
    /// The policy was replaced before it had its answer, so the new one is to be asked.
    PolicyReplaced,
}

impl From<Refusal> for NoPermit {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A [`Request`] that is sent as HTTP.
pub trait HttpRequest: Request {
    /// Gives up the headers and the body. The method and the target are taken from the permit.
    fn into_outbound(self, exchange: &Exchange) -> Result<Outbound, ProxyError>;
}

/// The machinery that one run's requests pass through.
pub struct Pipeline {
    pub run: Arc<RunContext>,
    pub exchanges: Arc<OpenExchanges>,
    pub pool: Pool<RequestBody>,
}

impl Pipeline {
    pub fn new(run: RunContext) -> Self {
        Self {
            pool: Pool::new(run.tasks.clone(), run.memory.clone(), run.network.clone()),
            exchanges: Arc::default(),
            run: Arc::new(run),
        }
    }

    /// Takes a request through every step that comes before sending.
    pub async fn run<R: Request>(&self, mut parsed: Parsed<R>) -> Result<Recorded<R>, Refusal> {
        loop {
            parsed = match parsed.authorize(self).await? {
                Step::PolicyChanged(again) => again,
                Step::Taken(authorized) => match authorized.approve(self).await? {
                    Step::PolicyChanged(again) => again,
                    Step::Taken(approved) => match approved.admit(self).await? {
                        Step::PolicyChanged(again) => again,
                        Step::Taken(admitted) => return admitted.record(self).await,
                    },
                },
            };
        }
    }

    /// The steps of a request that Postern answers itself, at `postern.internal`. Every run may
    /// ask, and nothing leaves, so only the rate and the record apply.
    pub fn run_internal(
        &self,
        snapshot: &PolicySnapshot,
        call: &mut CallInfo,
    ) -> Result<(), Refusal> {
        if let Err(code) = self.run.limiter.check_internal_rate(&self.run.limits()) {
            return Err(self
                .run
                .refuse(records::of_call(snapshot, call, RecordKind::Tool), code));
        }
        debug!("admitted");
        self.record_call(snapshot, call)
    }

    /// How many requests and tunnels are open, or are about to be.
    pub fn open_streams(&self) -> usize {
        self.exchanges.count() + self.run.audit.waiting_requests()
    }

    fn record_call(&self, snapshot: &PolicySnapshot, call: &mut CallInfo) -> Result<(), Refusal> {
        let mut record = records::of_call(snapshot, call, RecordKind::Tool);
        record.decision = Some(Decision::Allowed);
        call.audit_id = self.run.audit.record(&record);
        debug!(audit_id = call.audit_id, "recorded the call");
        match call.audit_id {
            Some(_) => Ok(()),
            None => Err(Refusal::new(&ErrorCode::AuditUnavailable.into(), None)),
        }
    }
}

/// What comes of a step at which a request may find that its policy is no longer in force.
enum Step<Next, R> {
    Taken(Next),
    /// The policy was replaced while the request waited: for its body, a person or a budget.
    PolicyChanged(Parsed<R>),
}

/// A request that can be read in just one way.
pub struct Parsed<R> {
    request: R,
    /// The policy that judges it.
    snapshot: Arc<PolicySnapshot>,
    /// When Postern began its own work on it. A person's time does not count.
    started_at: Instant,
    /// The service for which a person approved it, if it is being judged again under the same
    /// terms.
    approved_for: Option<Arc<Service>>,
    /// Whether a person has been asked about it, under any policy.
    has_asked: bool,
}

impl<R: Request> Parsed<R> {
    pub fn new(request: R, snapshot: Arc<PolicySnapshot>, started_at: Instant) -> Self {
        Self {
            request,
            snapshot,
            started_at,
            approved_for: None,
            has_asked: false,
        }
    }

    /// Starts over, under the policy that is in force now.
    fn restart<Next>(mut self, run: &RunContext) -> Result<Step<Next, R>, Refusal> {
        debug!("the policy has changed, so the request is judged again");
        let earlier = std::mem::replace(&mut self.snapshot, run.snapshot());
        // An approval outlasts a new secret. Under other terms, the same request could mean
        // something else.
        if !self.snapshot.policy.has_same_terms(&earlier.policy) {
            self.approved_for = None;
            self.request.policy_changed()?;
        }
        Ok(Step::PolicyChanged(self))
    }

    async fn authorize(mut self, pipeline: &Pipeline) -> Result<Step<Authorized<R>, R>, Refusal> {
        let permit = match self.request.authorize(pipeline, &self.snapshot).await {
            Ok(permit) => permit,
            Err(NoPermit::Refused(refusal)) => return Err(refusal),
            Err(NoPermit::PolicyReplaced) => return self.restart(&pipeline.run),
        };
        debug!(service = %permit.service().name, rule = permit.rule(), "authorized");
        Ok(Step::Taken(Authorized {
            parsed: self,
            permit,
        }))
    }
}

/// A request that the policy allows.
struct Authorized<R> {
    parsed: Parsed<R>,
    permit: Permit,
}

impl<R: Request> Authorized<R> {
    async fn approve(self, pipeline: &Pipeline) -> Result<Step<Approved<R>, R>, Refusal> {
        let Self { mut parsed, permit } = self;
        let service = permit.service();
        let has_approval = parsed
            .approved_for
            .as_ref()
            .is_some_and(|approved| service.continues(approved));
        if !has_approval
            && parsed
                .request
                .needs_approval(&parsed.snapshot.policy, &permit)
        {
            // Boxed, so that the future of a request that needs no approval stays small.
            match Box::pin(ask_a_person(&pipeline.run, &mut parsed, &permit)).await? {
                Answer::Yes => {}
                Answer::Withdrawn => return parsed.restart(&pipeline.run),
            }
            debug!("approved");
            parsed.approved_for = Some(service.clone());
            parsed.started_at = Instant::now();
        }
        Ok(Step::Taken(Approved { parsed, permit }))
    }
}

/// How a wait for approval ends, unless it ends in a refusal.
enum Answer {
    Yes,
    /// The policy changed, so the person would be approving something that no longer applies.
    Withdrawn,
}

async fn ask_a_person<R: Request>(
    run: &RunContext,
    parsed: &mut Parsed<R>,
    permit: &Permit,
) -> Result<Answer, Refusal> {
    let Parsed {
        request,
        snapshot,
        has_asked,
        ..
    } = parsed;
    let asking = async {
        let Some(shown) = request.approval_request(run, permit).await? else {
            return Ok(Answer::Yes);
        };
        // Only an operator can make a request ask again.
        if !std::mem::replace(has_asked, true) {
            run.limiter.check_approval_rate(snapshot.limits())?;
        }
        let mut record = records::of_permit(snapshot, permit);
        record.tool = shown
            .tool
            .as_deref()
            .map(|tool| records::loggable_text(snapshot, tool));
        debug!("waiting for approval");
        let timeout = snapshot.limits().approval_timeout();
        tokio::select! {
            biased;
            () = run.terms_differ_from(snapshot) => return Ok(Answer::Withdrawn),
            decision = run.approvals.ask(shown, record, timeout) => decision?,
        }
        Ok(Answer::Yes)
    };
    let outcome: Result<Answer, ProxyError> = asking.await;
    outcome.map_err(|error| match request.call() {
        Some(call) => run.refuse(records::of_call_error(snapshot, call, &error), error),
        None => run.refuse(records::of_permit(snapshot, permit), error),
    })
}

/// A request that a person has approved, or that needs no approval.
struct Approved<R> {
    parsed: Parsed<R>,
    permit: Permit,
}

impl<R: Request> Approved<R> {
    async fn admit(self, pipeline: &Pipeline) -> Result<Step<Admitted<R>, R>, Refusal> {
        let Self { parsed, permit } = self;
        let run = &pipeline.run;
        let mut meter = None;
        if let Some(call) = permit.body().and_then(protocols::metered_call) {
            let policy = &parsed.snapshot.policy.compiled;
            // Boxed, so that the future of a plain request stays small.
            match Box::pin(Meter::start(call, policy, &run.limiter.models, &run.memory)).await {
                Ok(started) => meter = Some(Box::new(started)),
                Err(_) if !run.is_current(&parsed.snapshot) => {}
                Err(error) => {
                    let mut record = records::of_permit(&parsed.snapshot, &permit);
                    let loggable = |cause| records::loggable_text(&parsed.snapshot, cause);
                    record.detail = error.cause_for_run().map(loggable);
                    return Err(run.refuse(record, error));
                }
            }
        }
        if !run.is_current(&parsed.snapshot) {
            return parsed.restart(run);
        }

        let size = parsed.request.size(&permit);
        if let Err(code) =
            run.limiter
                .check_limits(&parsed.snapshot, &permit, size, pipeline.open_streams())
        {
            let mut record = records::of_permit(&parsed.snapshot, &permit);
            let tool = parsed.request.call().and_then(|call| call.tool.as_deref());
            record.tool = tool.map(|tool| records::loggable_text(&parsed.snapshot, tool));
            return Err(run.refuse(record, code));
        }
        debug!(size.head_bytes, size.declared_body_bytes, "admitted");
        Ok(Step::Taken(Admitted {
            parsed,
            permit,
            size,
            meter,
        }))
    }
}

/// A request that is within the run's rate and budgets.
struct Admitted<R> {
    parsed: Parsed<R>,
    permit: Permit,
    size: RequestSize,
    /// For a model call, its hold on the run's token budgets.
    meter: Option<Box<Meter>>,
}

impl<R: Request> Admitted<R> {
    async fn record(self, pipeline: &Pipeline) -> Result<Recorded<R>, Refusal> {
        let Parsed {
            mut request,
            snapshot,
            started_at,
            approved_for,
            ..
        } = self.parsed;
        let run = &pipeline.run;
        if let Some(call) = request.call_to_record() {
            pipeline.record_call(&snapshot, call)?;
        }
        let written = if pipeline.open_streams() == 0 {
            run.audit
                .allow(self.permit, |permit| records::of_permit(&snapshot, permit))
        } else {
            // The requests of a busy run share their writes.
            run.audit
                .allow_in_batch(self.permit, |permit| records::of_permit(&snapshot, permit))
                .await
        };
        let permit = written.map_err(|code| run.refuse(Record::new(RecordKind::Request), code))?;
        debug!(audit_id = permit.id(), "recorded");

        let exchange =
            pipeline
                .exchanges
                .open(run.clone(), snapshot, permit, self.meter, started_at);
        // A new policy may have come too late to judge this request, and too early to find its
        // exchange.
        let checked = exchange.check_still_allowed();
        checked.map_err(|error| exchange.fail(error))?;
        let reserved = exchange.reserve_memory(self.size.head_bytes).await;
        reserved.map_err(|error| exchange.fail(error))?;
        Ok(Recorded {
            request,
            exchange,
            was_approved: approved_for.is_some(),
        })
    }
}

/// A request whose decision is in the audit log. However it ends, its exchange records the outcome.
pub struct Recorded<R> {
    request: R,
    exchange: Arc<Exchange>,
    was_approved: bool,
}

impl<R: Request> Recorded<R> {
    pub fn request(&self) -> &R {
        &self.request
    }

    pub fn exchange(&self) -> &Arc<Exchange> {
        &self.exchange
    }

    /// Dials or reuses a connection, adds the credential, and waits for the response's head.
    pub async fn send(self, pipeline: &Pipeline) -> Result<Sent, Refusal>
    where
        R: HttpRequest,
    {
        let Self {
            request,
            exchange,
            was_approved,
        } = self;
        let mut outbound = request
            .into_outbound(&exchange)
            .map_err(|error| exchange.fail(error))?;
        // An approval covers one request, once.
        outbound.may_be_sent_twice = !was_approved;
        let response = outbound::send(&pipeline.pool, &exchange, outbound).await;
        let response = response.map_err(|error| exchange.fail(error))?;
        debug!(
            status = response.head.status.as_u16(),
            "the origin answered"
        );
        Ok(Sent { exchange, response })
    }

    /// The last step of a WebSocket's message, which leaves over the connection that `socket` opened.
    pub fn send_over(self, socket: &Exchange) -> Result<Arc<Exchange>, Refusal> {
        let exchange = self.exchange;
        // That connection carries the credential of its own service.
        if exchange.permit.service().name != socket.permit.service().name {
            return Err(exchange.fail(ErrorCode::CredentialConflict.into()));
        }
        let connected = exchange.set_connection(socket.address(), None);
        connected.map_err(|error| exchange.fail(error))?;
        exchange.set_stage(Stage::Streaming);
        Ok(exchange)
    }

    /// The last step of a tunnel or a database session, which has no head to send. See
    /// [`DialOptions`] for `only_address`.
    pub async fn dial(
        self,
        only_address: Option<IpAddr>,
    ) -> Result<(Arc<Exchange>, TcpStream), Refusal> {
        let exchange = self.exchange;
        let options = DialOptions {
            network: Some(exchange.run.network.clone()),
            only_address,
            ..DialOptions::default()
        };
        let dialled = Box::pin(exchange.snapshot.dialler.dial(&exchange.permit, &options)).await;
        let dialled = dialled.map_err(|error| exchange.fail(error))?;
        let connected = exchange.set_connection(dialled.path.address, None);
        connected.map_err(|error| exchange.fail(error))?;
        Ok((exchange, dialled.stream))
    }
}

/// A request that the origin has answered. Nothing of the response has been passed on.
pub struct Sent {
    exchange: Arc<Exchange>,
    response: RawResponse,
}

impl Sent {
    /// The head as the origin sent it, which may hold a secret.
    pub fn unfiltered_head(&self) -> &http::response::Parts {
        &self.response.head
    }

    pub fn is_upgrade(&self) -> bool {
        self.response.head.status == StatusCode::SWITCHING_PROTOCOLS
    }

    /// The response, with its head masked, and a body that is capped and masked as it streams.
    pub fn into_response(
        self,
        reader: ResponseReader,
    ) -> Result<http::Response<ResponseBody>, Refusal> {
        let Self { exchange, response } = self;
        response
            .filter(&exchange, reader)
            .map_err(|error| exchange.fail(error))
    }

    /// The same, for the response that opens a WebSocket.
    pub fn into_websocket(self, was_asked_for: bool) -> Result<WebSocketResponse, Refusal> {
        let Self { exchange, response } = self;
        response
            .filter_upgrade(&exchange, was_asked_for)
            .map_err(|error| exchange.fail(error))
    }
}
