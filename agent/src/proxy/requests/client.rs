//! A client's request that is forwarded as it came, but for some of its headers.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Version,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, EXPECT, SEC_WEBSOCKET_EXTENSIONS},
    request::Parts,
};
use hyper::{body::Body, upgrade::OnUpgrade};

use super::{inspect, look_up};
use crate::{
    error::{ErrorCode, ProxyError, Refusal},
    limits::Direction,
    policy::{NeedsBody, Permit, PolicyDenial, Verdict},
    protocols::{self, ParsedBody},
    proxy::{
        approvals::ApprovalRequest,
        asked::Asked,
        context::RunContext,
        exchange::Exchange,
        http::{ClientBody, ask_for_readable_response, headers, keep_only_known_headers},
        limiter::RequestSize,
        outbound::Outbound,
        pipeline::{HttpRequest, NoPermit, Pipeline, Request},
        records,
        snapshot::PolicySnapshot,
    },
    rules::RequestLine,
    upstream::HttpVersionPreference,
};

/// The limit on a body that waits for approval. A person is shown the whole of what they approve.
const MAX_APPROVED_BODY_BYTES: usize = 1 << 20;

/// An HTTP request that a run sent.
pub struct ClientRequest {
    pub line: RequestLine,
    pub head: Parts,
    pub body: ClientBody,
}

/// The extension of a request whose ranges are known to lie past the object's end. They are sent as
/// they are, and any bytes that come for them are refused.
#[derive(Clone)]
pub struct NotWidened;

impl ClientRequest {
    /// The request that one message of a WebSocket stands for.
    pub fn from_message(line: RequestLine, body: Bytes) -> Self {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = line.method.clone();
        head.uri = line.target.as_str().parse().unwrap_or_default();
        Self {
            line,
            head,
            body: body.into(),
        }
    }

    /// Any other upgrade is dropped, and the request goes on as plain HTTP.
    pub fn websocket_upgrade(&self) -> Option<&OnUpgrade> {
        let upgrade = self.head.extensions.get::<OnUpgrade>()?;
        let is_websocket =
            self.line.method == Method::GET && headers::is_websocket(&self.head.headers);
        is_websocket.then_some(upgrade)
    }

    async fn judge_body(
        &mut self,
        pipeline: &Pipeline,
        snapshot: &Arc<PolicySnapshot>,
        route: NeedsBody,
    ) -> Result<Permit, NoPermit> {
        let run = &pipeline.run;
        let body =
            match inspect::read_body(&route, &mut self.head.headers, &mut self.body, &run.memory)
                .await
            {
                Ok(body) => body,
                Err(error) => {
                    return Err(self.refuse(run, snapshot, &route.deny(&error), None).into());
                }
            };
        let denial = match route.permits(&body) {
            Ok(permits) => match look_up::first_confirmed(pipeline, snapshot, permits).await? {
                Ok(permit) => return Ok(permit),
                Err(error) => route.deny(&error),
            },
            Err(denial) => denial,
        };
        if !run.is_current(snapshot) {
            return Err(NoPermit::PolicyReplaced);
        }
        let refusal = self.refuse(run, snapshot, &denial, Some(&body));
        let error_body = route.error_body(&body, denial.code);
        if error_body.is_some() {
            // Git, for one, reads no response until it has written its whole request.
            let max_bytes = route.service().limits.cap(Direction::Sent);
            self.body.discard(max_bytes).await;
        }
        Err(refusal.with_body(error_body).into())
    }

    /// The verdict on a request that no rule allows, if it follows a link that an origin gave.
    fn follow_link(
        &self,
        snapshot: &PolicySnapshot,
        denial: PolicyDenial,
    ) -> Result<Verdict, PolicyDenial> {
        if denial.only_lacks_a_rule()
            && self.body.is_end_stream()
            && self.websocket_upgrade().is_none()
            && let Some(grant) = snapshot.links.get(&self.line, Instant::now())
        {
            return snapshot
                .policy
                .decide_link(&self.line, &grant)
                .map(Verdict::Permit);
        }
        Err(denial)
    }

    /// Some servers read parameters from the body of a GET, where they could choose a link's target.
    fn refuse_steering_body(&self, verdict: Verdict) -> Result<Verdict, PolicyDenial> {
        match &verdict {
            Verdict::Permit(permit)
                if permit.gives_links()
                    && self.line.method.is_safe()
                    && !self.body.is_end_stream() =>
            {
                Err(ErrorCode::UnreadableRequest.into())
            }
            _ => Ok(verdict),
        }
    }

    fn refuse(
        &self,
        run: &RunContext,
        snapshot: &PolicySnapshot,
        denial: &PolicyDenial,
        body: Option<&ParsedBody>,
    ) -> Refusal {
        let mut record = records::of_denial(
            snapshot,
            &self.head,
            Some(&self.line.authority),
            denial,
            body,
        );
        if !self.line.tls {
            records::note_cleartext(&mut record, denial.code);
        }
        run.refuse(record, denial.to_error())
    }
}

impl Request for ClientRequest {
    async fn authorize(
        &mut self,
        pipeline: &Pipeline,
        snapshot: &Arc<PolicySnapshot>,
    ) -> Result<Permit, NoPermit> {
        let verdict = match snapshot.policy_for_request(&self.line) {
            Ok(policy) => policy.decide(&self.line),
            Err(code) => Err(code.into()),
        };
        let verdict = verdict.or_else(|denial| self.follow_link(snapshot, denial));
        match verdict.and_then(|verdict| self.refuse_steering_body(verdict)) {
            Ok(Verdict::Permit(permit)) => Ok(permit),
            // Boxed, so that the future of a plain request stays small.
            Ok(Verdict::NeedsBody(route)) => {
                Box::pin(self.judge_body(pipeline, snapshot, route)).await
            }
            Err(denial) => {
                let refusal = self.refuse(&pipeline.run, snapshot, &denial, None);
                let error_body = protocols::head_error(&self.head, denial.code);
                Err(refusal.with_body(error_body).into())
            }
        }
    }

    /// The body is read first, so that it cannot change once it is approved.
    async fn approval_request(
        &mut self,
        run: &RunContext,
        permit: &Permit,
    ) -> Result<Option<ApprovalRequest>, ProxyError> {
        let shown = match permit.body().and_then(protocols::approval_summary) {
            Some(summary) => summary,
            None if self.head.headers.contains_key(CONTENT_ENCODING) => {
                return Err(ErrorCode::UnreadableRequest.into());
            }
            None => {
                let body = self
                    .body
                    .read_whole(&run.memory, MAX_APPROVED_BODY_BYTES)
                    .await?;
                String::from_utf8_lossy(&body).into_owned()
            }
        };
        self.head.headers.remove(EXPECT);

        let mut sent_headers = self.head.headers.clone();
        headers::strip_outbound(
            &mut sent_headers,
            permit.service(),
            permit.keeps_client_credentials(),
        );
        let mut request = ApprovalRequest::new(permit, shown);
        for (name, value) in &sent_headers {
            request
                .headers
                .push(format!("{name}: {}", value.as_bytes().escape_ascii()));
        }
        Ok(Some(request))
    }

    fn size(&self, permit: &Permit) -> RequestSize {
        RequestSize {
            head_bytes: (permit.line_bytes() + headers::size(&self.head.headers)) as u64,
            declared_body_bytes: self.body.declared_length(),
        }
    }
}

impl HttpRequest for ClientRequest {
    fn into_outbound(self, exchange: &Exchange) -> Result<Outbound, ProxyError> {
        let is_websocket = self.websocket_upgrade().is_some();
        let is_grpc = self.head.version == Version::HTTP_2 && headers::is_grpc(&self.head.headers);
        let run = &exchange.run;
        run.stripped_credentials
            .record(&self.head.headers, &exchange.permit, &run.audit);
        let accept_encoding = self.head.headers.get(ACCEPT_ENCODING).cloned();
        let keeps_ranges = self.head.extensions.get::<NotWidened>().is_some();
        let mut outbound = Outbound::new(exchange, self.head.headers, self.body)?;
        // hyper keeps the case of the headers' names among the extensions.
        outbound.head.extensions = self.head.extensions;
        outbound.head.extensions.remove::<OnUpgrade>();
        let keeps_credentials = exchange.permit.keeps_client_credentials();
        headers::prepare_outbound(
            &mut outbound.head.headers,
            exchange.permit.service(),
            keeps_credentials,
        );
        if exchange.permit.gives_links() {
            keep_only_known_headers(&mut outbound.head.headers);
        }
        if let Some(rules) = exchange.permit.response_rules() {
            ask_for_readable_response(&mut outbound.head.headers, rules);
        }
        if let Some(needles) = exchange.needles()
            && !keeps_ranges
        {
            let mut asked = Asked::widening_ranges(&mut outbound.head, needles);
            asked.accept_encoding = accept_encoding;
            exchange.asked.get_or_init(|| asked);
        }
        if exchange.is_metered {
            let identity = HeaderValue::from_static("identity");
            outbound.head.headers.insert(ACCEPT_ENCODING, identity);
            // It would let the run leave the output's count out of Google's response.
            outbound.head.headers.remove("x-goog-fieldmask");
        }
        if exchange.permit.judges_messages() {
            // An extension may compress the messages.
            outbound.head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        }
        if is_websocket {
            headers::mark_websocket(&mut outbound.head.headers);
            outbound.version = HttpVersionPreference::Http1;
        } else if is_grpc {
            outbound.version = HttpVersionPreference::Http2;
        }
        Ok(outbound)
    }
}
