//! A session with a PostgreSQL server, or a request to cancel a statement of one.

mod server;

use std::{net::IpAddr, sync::Arc, time::Instant};

use bytes::Bytes;
use serde_json::json;
use server::{log_in, own_error, secure, send};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout_at,
};

use super::{relay, tunnel::authorize_unread};
use crate::{
    address::Authority,
    audit::{Record, RecordKind},
    error::{ErrorCode, ProxyError, Refusal},
    policy::{Permit, Transport},
    postgres::{self, CancelKey, LoginError, Settings, Startup},
    proxy::{
        approvals::ApprovalRequest,
        context::RunContext,
        exchange::{Exchange, Stage},
        http::{GracefulClose, Io},
        limiter::RequestSize,
        pipeline::{NoPermit, Parsed, Pipeline, Recorded, Request},
        records,
        request_credentials::RequestCredentials,
        run_proxy::RunProxy,
        snapshot::PolicySnapshot,
    },
    read_ahead::ReadAhead,
};

/// SQLSTATE `invalid_password`.
const WRONG_PASSWORD: &str = "28P01";

/// What a client has asked of a `postgres` service.
pub enum Asked {
    Session(Startup),
    Cancel(CancelKey),
}

/// That request on its way through the pipeline.
struct PostgresRequest<'a> {
    proxy: &'a RunProxy,
    authority: &'a Authority,
    asked: &'a Asked,
    /// For a session, what the server is told.
    settings: Settings,
    /// For a cancellation, where its session is.
    address: Option<IpAddr>,
}

/// Why a client gets no session.
enum Failure {
    Own(Refusal),
    /// The server's error message, masked.
    Servers(Bytes),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Own(refusal)
    }
}

/// Takes the request through the pipeline, and carries a session until it ends.
pub async fn serve(
    proxy: &RunProxy,
    mut client: Box<dyn Io>,
    close: &GracefulClose,
    authority: &Authority,
    asked: Asked,
) {
    let request = PostgresRequest {
        proxy,
        authority,
        asked: &asked,
        settings: Settings::default(),
        address: None,
    };
    let parsed = Parsed::new(request, proxy.snapshot(), Instant::now());
    let recorded = Box::pin(proxy.pipeline.run(parsed)).await;
    let last_words = match &asked {
        Asked::Session(startup) => match Box::pin(open_session(recorded, startup)).await {
            Ok(session) => return session.carry(proxy, client).await,
            Err(Failure::Own(refusal)) => postgres::error_response(&refusal).freeze(),
            Err(Failure::Servers(message)) => message,
        },
        // A server answers none, and the outcome is on record.
        Asked::Cancel(key) => {
            let _ = Box::pin(cancel(recorded, key)).await;
            Bytes::new()
        }
    };
    close.allow();
    // The client may have gone.
    let _ = client.write_all(&last_words).await;
    let _ = client.shutdown().await;
}

/// A session that the server has accepted.
struct Session {
    exchange: Arc<Exchange>,
    /// It starts with all that the client has yet to be told.
    server: ReadAhead<Box<dyn Io>>,
    cancel_key: Option<CancelKey>,
}

impl Session {
    async fn carry(self, proxy: &RunProxy, client: Box<dyn Io>) {
        let exchange = &self.exchange;
        let _open = self.cancel_key.map(|key| {
            exchange.set_about(json!({"backendPid": key.process_id()}));
            let authority = exchange.permit.authority();
            proxy
                .postgres_sessions
                .open(authority, key, exchange.address())
        });
        relay::postgres(exchange, client, Box::new(self.server)).await;
    }
}

async fn open_session(
    recorded: Result<Recorded<PostgresRequest<'_>>, Refusal>,
    startup: &Startup,
) -> Result<Session, Failure> {
    let recorded = recorded?;
    let exchange = recorded.exchange().clone();
    let settings = recorded.request().settings.clone();
    let fail = |error| exchange.fail(error);
    let credentials = RequestCredentials::prepare(&exchange).await.map_err(fail)?;
    let (_, stream) = recorded.dial(None).await?;

    let logging_in = async {
        let mut server = secure(&exchange, &credentials, stream).await?;
        let login = log_in(&mut server, &credentials, &settings).await;
        Ok((server, login))
    };
    let (server, login) = in_time(&exchange, logging_in).await.map_err(fail)?;
    let (greeting, cancel_key) = login.map_err(|error| failure(&exchange, &credentials, error))?;

    let mut unsent = postgres::negotiate_version(startup);
    unsent.extend_from_slice(&greeting);
    Ok(Session {
        exchange: exchange.clone(),
        server: ReadAhead::with_buffered(unsent, server),
        cancel_key,
    })
}

async fn cancel(
    recorded: Result<Recorded<PostgresRequest<'_>>, Refusal>,
    key: &CancelKey,
) -> Result<(), Refusal> {
    let recorded = recorded?;
    let address = recorded.request().address;
    let (exchange, stream) = recorded.dial(address).await?;
    exchange.set_about(json!({"cancels": key.process_id()}));
    let sending = async {
        let credentials = RequestCredentials::prepare(&exchange).await?;
        let mut server = secure(&exchange, &credentials, stream).await?;
        send(&mut server, &key.to_packet())
            .await
            .map_err(own_error)?;
        // The server closes once it has acted. Until then, the client must start no new statement.
        let _ = server.read_u8().await;
        Ok(())
    };
    in_time(&exchange, sending)
        .await
        .map_err(|error| exchange.fail(error))?;
    exchange.set_stage(Stage::Complete);
    Ok(())
}

async fn in_time<T>(
    exchange: &Exchange,
    work: impl Future<Output = Result<T, ProxyError>>,
) -> Result<T, ProxyError> {
    let finished = timeout_at(exchange.response_deadline().into(), work).await;
    finished.map_err(|_| ErrorCode::OriginTimeout)?
}

/// Records the outcome of a login that failed.
fn failure(exchange: &Exchange, credentials: &RequestCredentials, error: LoginError) -> Failure {
    let mut servers_words = None;
    if let LoginError::Refused { message, state } = &error {
        if state.as_deref() == Some(WRONG_PASSWORD) {
            credentials.invalidate();
        }
        let masked = exchange.snapshot.keyring.needles().mask(message);
        servers_words = Some(masked.map_or(message.clone(), |(masked, _)| masked.into()));
    }
    let refusal = exchange.fail(own_error(error));
    servers_words.map_or(Failure::Own(refusal), Failure::Servers)
}

impl PostgresRequest<'_> {
    fn judge(&mut self, permit: &Permit) -> Result<(), ProxyError> {
        match self.asked {
            Asked::Session(startup) => {
                let login = permit.postgres_login();
                let login = login.ok_or(ErrorCode::CredentialUnavailable)?;
                self.settings = Settings::of(startup, &login.database)?;
            }
            Asked::Cancel(key) => {
                let Some(server) = self.proxy.postgres_sessions.find(self.authority, key) else {
                    let cause = "it would cancel a session that is not one of this run's";
                    return Err(ProxyError::explained(ErrorCode::LoginNotAllowed, cause));
                };
                self.address = server.address;
            }
        }
        Ok(())
    }
}

impl Request for PostgresRequest<'_> {
    async fn authorize(
        &mut self,
        pipeline: &Pipeline,
        snapshot: &Arc<PolicySnapshot>,
    ) -> Result<Permit, NoPermit> {
        let permit = authorize_unread(pipeline, snapshot, self.authority, &[Transport::Postgres])?;
        let Err(error) = self.judge(&permit) else {
            return Ok(permit);
        };
        let cause = error.cause_for_run();
        let record = Record {
            protocol: Some("postgres".into()),
            detail: cause.map(|cause| records::loggable_text(snapshot, cause)),
            ..Record::new(RecordKind::Connection)
                .with_service(permit.service())
                .with_authority(self.authority)
        };
        Err(pipeline.run.refuse(record, error).into())
    }

    /// A policy cannot have an `approve` rule on a database, as there is nothing to show.
    async fn approval_request(
        &mut self,
        _run: &RunContext,
        _permit: &Permit,
    ) -> Result<Option<ApprovalRequest>, ProxyError> {
        Err(ErrorCode::TunnelOnly.into())
    }

    fn size(&self, _permit: &Permit) -> RequestSize {
        RequestSize {
            head_bytes: self.settings.size() as u64,
            declared_body_bytes: 0,
        }
    }
}
