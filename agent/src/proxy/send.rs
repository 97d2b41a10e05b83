//! Dialling and injecting, for a request that is decided and on record.

use std::{sync::Arc, time::Instant};

use http::{Response, header::EXPECT, request::Parts};
use hyper::body::{Body, Incoming};

use super::{exchange::Exchange, request_body::RequestBody};
use crate::{
    refusal::Refusal,
    upstream::{Connection, Failure, SendError, Speak},
};

pub async fn send(
    exchange: &Arc<Exchange>,
    head: Parts,
    mut body: RequestBody,
    speak: Speak,
) -> Result<(Response<Incoming>, Connection<RequestBody>), Failure> {
    let (pool, permit) = (&exchange.mandate.pool, &exchange.permit);
    if let Some(mut connection) = pool.reuse(permit, speak) {
        // An origin may close a kept connection at any moment. What it cannot have acted on goes again.
        let (empty, idempotent) = (body.is_end_stream(), head.method.is_idempotent());
        body = match attempt(exchange, &mut connection, head.clone(), body).await? {
            Ok(response) => return Ok((response, connection)),
            Err(SendError { unsent: Some(body), .. }) => body,
            Err(SendError { error, .. }) if empty && idempotent && !error.is_parse() => {
                RequestBody::empty(exchange.clone())
            }
            Err(SendError { error, .. }) => return Err(Failure::because(Refusal::OriginFailed, error)),
        };
    }
    let mut connection = Box::pin(pool.connect(permit, speak)).await?;
    match attempt(exchange, &mut connection, head, body).await? {
        Ok(response) => Ok((response, connection)),
        Err(SendError { error, .. }) => Err(Failure::because(Refusal::OriginFailed, error)),
    }
}

async fn attempt(
    exchange: &Exchange,
    connection: &mut Connection<RequestBody>,
    mut head: Parts,
    mut body: RequestBody,
) -> Result<Result<Response<Incoming>, SendError<RequestBody>>, Refusal> {
    exchange.dialled(connection.address());
    if let Some(key) = exchange.mandate.keyring.key_for(&exchange.permit)? {
        key.inject(&exchange.permit, &mut head)?;
    }
    if connection.is_http2() {
        // hyper does not report HTTP/2's interim responses, so the client is told to go on at once.
        head.headers.remove(EXPECT);
    }
    let head = body.await_continue(head);

    let mut sending = std::pin::pin!(connection.send(head, body));
    loop {
        match tokio::time::timeout_at(exchange.answer_deadline().into(), &mut sending).await {
            Ok(result) => return Ok(result),
            Err(_) if exchange.answer_deadline() <= Instant::now() => return Err(Refusal::OriginTimeout),
            Err(_) => {}
        }
    }
}
