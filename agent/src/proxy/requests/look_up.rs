//! A request by which Postern asks an origin whom an id belongs to, before it lets a run use that id.

use std::{sync::Arc, time::Instant};

use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT},
};
use http_body_util::BodyExt;

use crate::{
    error::{ErrorCode, ProxyError, Refusal},
    policy::{BoundPolicy, Permit},
    protocols::LookUp,
    proxy::{
        approvals::ApprovalRequest,
        context::RunContext,
        exchange::Exchange,
        http::ResponseReader,
        limiter::RequestSize,
        outbound::Outbound,
        pipeline::{HttpRequest, NoPermit, Parsed, Pipeline, Request},
        records,
        snapshot::PolicySnapshot,
    },
};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A [`LookUp`] in the pipeline.
struct LookUpRequest<'a> {
    look_up: &'a LookUp,
    /// The permit of the run's request that waits for it.
    waiting: &'a Permit,
    /// What gave that permit. It is good under no other.
    snapshot: &'a Arc<PolicySnapshot>,
}

/// The first permit whose look-ups the origin all confirms, or else the error of one that it did
/// not. The outer error is for a look-up that could not be made.
pub async fn first_confirmed(
    pipeline: &Pipeline,
    snapshot: &Arc<PolicySnapshot>,
    permits: Vec<Permit>,
) -> Result<Result<Permit, ProxyError>, NoPermit> {
    let mut error = ErrorCode::RequestNotAllowed.into();
    'permits: for permit in permits {
        for look_up in permit.look_ups() {
            match confirms(pipeline, snapshot, &permit, look_up).await {
                Ok(true) => {}
                Ok(false) => {
                    error = look_up.error();
                    continue 'permits;
                }
                Err(_) if !pipeline.run.is_current(snapshot) => {
                    return Err(NoPermit::PolicyReplaced);
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        return Ok(Ok(permit));
    }
    Ok(Err(error))
}

async fn confirms(
    pipeline: &Pipeline,
    snapshot: &Arc<PolicySnapshot>,
    waiting: &Permit,
    look_up: &LookUp,
) -> Result<bool, Refusal> {
    let request = LookUpRequest {
        look_up,
        waiting,
        snapshot,
    };
    let recorded = pipeline
        .run(Parsed::new(request, snapshot.clone(), Instant::now()))
        .await?;
    let exchange = recorded.exchange().clone();
    let response = recorded
        .send(pipeline)
        .await?
        .into_response(ResponseReader::Postern)?;
    let (head, mut body) = response.into_parts();
    let mut answer = pipeline.run.memory.buffer();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|code| exchange.fail(code.into()))?;
        let chunk = frame.into_data().unwrap_or_default();
        if answer.as_ref().len() + chunk.len() > MAX_ANSWER_BYTES {
            return Err(exchange.fail(ErrorCode::ResponseTooLarge.into()));
        }
        answer
            .extend(&chunk)
            .map_err(|limit| exchange.fail(limit.into()))?;
    }
    if head.status == StatusCode::NOT_FOUND {
        return Ok(false);
    }
    if !head.status.is_success() {
        let cause = format!("a look-up was answered with {}", head.status.as_u16());
        return Err(exchange.fail(ProxyError::in_own_message(ErrorCode::OriginFailed, cause)));
    }
    Ok(look_up.is_confirmed_by(answer.as_ref()))
}

impl Request for LookUpRequest<'_> {
    async fn authorize(
        &mut self,
        pipeline: &Pipeline,
        snapshot: &Arc<PolicySnapshot>,
    ) -> Result<Permit, NoPermit> {
        // This needs no record, as the request that waits is then judged again.
        if !Arc::ptr_eq(snapshot, self.snapshot) {
            return Err(Refusal::new(&ErrorCode::ScopeNarrowed.into(), None).into());
        }
        let permit = self.waiting.for_look_up(self.look_up);
        permit.map_err(|denial| {
            let record = records::of_permit(snapshot, self.waiting);
            pipeline.run.refuse(record, denial.code).into()
        })
    }

    /// The policy's author wrote it, and it changes nothing.
    fn needs_approval(&self, _policy: &BoundPolicy, _permit: &Permit) -> bool {
        false
    }

    async fn approval_request(
        &mut self,
        _run: &RunContext,
        _permit: &Permit,
    ) -> Result<Option<ApprovalRequest>, ProxyError> {
        Err(ErrorCode::ApprovalDenied.into())
    }

    fn size(&self, permit: &Permit) -> RequestSize {
        RequestSize {
            head_bytes: permit.line_bytes() as u64,
            declared_body_bytes: self.look_up.body.len() as u64,
        }
    }
}

impl HttpRequest for LookUpRequest<'_> {
    fn into_outbound(self, exchange: &Exchange) -> Result<Outbound, ProxyError> {
        let mut headers = HeaderMap::new();
        // GitHub refuses a request without one.
        headers.insert(USER_AGENT, HeaderValue::from_static("postern"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if !self.look_up.body.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        Outbound::new(exchange, headers, self.look_up.body.clone().into())
    }
}
