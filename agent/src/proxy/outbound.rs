//! Sending a recorded request: getting its credential and a connection, and waiting for the head of
//! the response.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderMap, Response, header::EXPECT, request::Parts};
use hyper::body::Body;
use tracing::debug;

use super::{
    body_fields,
    exchange::Exchange,
    http::{ClientBody, RawResponse, RequestBody, Upload},
    request_credentials::RequestCredentials,
    retry::{FailedAttempt, Retries},
};
use crate::{
    credentials::{PreparedCredential, Signer, Unsignable},
    error::{ErrorCode, ProxyError},
    memory::MemoryAccount,
    upstream::{
        ClientIdentity, Connection, HttpVersionPreference, InboundBody, OriginBody, Pool, SendError,
    },
};

/// The limit on a body whose hash has to be signed before it leaves. A model's request with images
/// may be 25 MB.
const MAX_HASHED_BYTES: usize = 32 << 20;

/// A request as it leaves, but for its credential.
pub struct Outbound {
    pub head: Parts,
    pub body: ClientBody,
    pub version: HttpVersionPreference,
    /// Whether an idempotent request goes again, even if the origin may have processed it.
    pub may_be_sent_twice: bool,
}

impl Outbound {
    /// The method and the target are those of the recorded permit.
    pub fn new(
        exchange: &Exchange,
        headers: HeaderMap,
        body: ClientBody,
    ) -> Result<Self, ProxyError> {
        Ok(Self {
            head: exchange.permit.request_head(headers)?,
            body,
            version: HttpVersionPreference::Either,
            may_be_sent_twice: false,
        })
    }
}

/// What has to wait until a request's connection is known.
struct ConnectionAuth<'a> {
    identity: Option<&'a ClientIdentity>,
    /// With what stands for the body in the signature.
    signer: Option<(&'a Signer, String)>,
}

/// What came of writing a request to one connection.
type Attempt = Result<Response<InboundBody>, SendError>;

pub async fn send(
    pool: &Pool<RequestBody>,
    exchange: &Arc<Exchange>,
    mut outbound: Outbound,
) -> Result<RawResponse, ProxyError> {
    let own_time = exchange.started_at.elapsed();
    let credentials = RequestCredentials::prepare(exchange).await?;
    credentials.inject(&mut outbound.head)?;
    // The rare steps are boxed, so that the future of a plain request stays small.
    if body_fields::edits_body(&exchange.permit) {
        let Outbound { head, body, .. } = &mut outbound;
        Box::pin(body_fields::edit_body(exchange, &credentials, head, body)).await?;
    }
    let mut auth = ConnectionAuth {
        identity: credentials.each(PreparedCredential::client_identity).next(),
        signer: None,
    };
    if let Some(signer) = credentials.each(PreparedCredential::signer).next() {
        let payload_hash = Box::pin(hash_payload(signer, &mut outbound, &exchange.run.memory));
        auth.signer = Some((signer, payload_hash.await?));
    }

    let response = deliver(pool, exchange, &auth, outbound, own_time).await?;
    credentials.on_response(&response.head);
    Ok(response)
}

/// What stands for the body in a signature. The body is read only if the client did not state that.
async fn hash_payload(
    signer: &Signer,
    outbound: &mut Outbound,
    memory: &MemoryAccount,
) -> Result<String, ProxyError> {
    let has_body = !outbound.body.is_end_stream();
    if let Some(stated) = signer
        .prepare(&mut outbound.head, has_body)
        .map_err(unsignable)?
    {
        return Ok(stated);
    }
    let body = outbound.body.read_whole(memory, MAX_HASHED_BYTES).await?;
    outbound.head.headers.remove(EXPECT);
    Ok(Signer::hash(&body))
}

fn unsignable(reason: Unsignable) -> ProxyError {
    ProxyError::because(ErrorCode::UnsignableRequest, reason)
}

async fn deliver(
    pool: &Pool<RequestBody>,
    exchange: &Arc<Exchange>,
    auth: &ConnectionAuth<'_>,
    outbound: Outbound,
    own_time: Duration,
) -> Result<RawResponse, ProxyError> {
    let Outbound {
        head,
        body,
        version,
        may_be_sent_twice,
    } = outbound;
    let dialler = &exchange.snapshot.dialler;
    let upload = Upload::new(body, exchange).await?;
    let is_repeatable = may_be_sent_twice && upload.is_empty() && head.method.is_idempotent();
    let mut retries = Retries::new(version, is_repeatable);
    retries.needs.identity = auth.identity.cloned();

    let mut error = ProxyError::from(ErrorCode::OriginFailed);
    while let Some(body) = upload.rewind() {
        let body = RequestBody::new(body);
        let mut pooled = pool
            .checkout(dialler, &exchange.permit, &retries.needs)
            .await?;
        let failure =
            match attempt(exchange, auth, &mut pooled.connection, head.clone(), body).await? {
                Ok(response) => {
                    let response = response.map(|body| OriginBody::new(body, pooled));
                    return Ok(RawResponse::new(response, own_time));
                }
                Err(failure) => failure,
            };
        debug!(delivery = ?failure.delivery, "the origin did not answer");
        error = failure.error;
        if !retries.should_retry(FailedAttempt::on(&pooled, failure.delivery)) {
            break;
        }
        exchange.leave_connection();
    }
    Err(error)
}

async fn attempt(
    exchange: &Exchange,
    auth: &ConnectionAuth<'_>,
    connection: &mut Connection<RequestBody>,
    mut head: Parts,
    mut body: RequestBody,
) -> Result<Attempt, ProxyError> {
    exchange.set_connection(connection.peer.address, Some(connection.peer.id))?;
    if let Some((signer, payload_hash)) = &auth.signer {
        let chunk_signer = signer
            .sign(&mut head, &connection.peer.host, payload_hash)
            .map_err(unsignable)?;
        if let Some(mut chunk_signer) = chunk_signer {
            body.rewrite_with(Box::new(move |chunk| {
                chunk_signer
                    .push(&chunk)
                    .map_err(|_| ErrorCode::UnsignableRequest)
            }));
        }
    }
    if connection.is_http2() {
        // An HTTP/2 origin can stop an upload by itself, so the client is told to go on at once.
        head.headers.remove(EXPECT);
    }
    let head = body.await_continue(head);

    // The deadline moves for as long as the body is being sent.
    let mut sending = pin!(connection.send(head, body));
    loop {
        let deadline = exchange.response_deadline();
        if let Ok(attempt) = tokio::time::timeout_at(deadline.into(), &mut sending).await {
            return Ok(attempt);
        }
        if exchange.response_deadline() <= Instant::now() {
            return Err(ErrorCode::OriginTimeout.into());
        }
    }
}
