//! Accepting a run's connections, and finding out where each was going.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::net::{TcpListener, TcpStream};
use tracing::{Instrument, debug_span};

use super::{connection::serve_connection, explicit_proxy};
use crate::{
    address::{Authority, POSTERN_ADDRESS},
    audit::{Record, RecordKind},
    error::ErrorCode,
    lock,
    policy::INTERNAL_HOST,
    proxy::{
        gate::{CHALLENGE_ADDRESS, GATE_ADDRESS},
        http::ClientSocket,
        run_proxy::RunProxy,
    },
};

/// The address that `$POSTERN_PROXY` names.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(POSTERN_ADDRESS), 3128);
/// How many connections past the run's limit are kept long enough to be told so.
const OVERFLOW_CONNECTIONS: usize = 32;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Serves a listener inside a run's network namespace, to which the lock steers the run's TCP.
pub async fn listen(proxy: Arc<RunProxy>, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => start_serving(&proxy, stream),
            Err(error) => {
                // The process is out of descriptors, most likely. The connection waits in the
                // backlog.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

fn start_serving(proxy: &Arc<RunProxy>, stream: TcpStream) {
    let run = proxy.run();
    let destination = lock::original_destination(&stream);
    let _ = stream.set_nodelay(true);
    let socket = ClientSocket::new(
        stream,
        proxy.open_connections.clone(),
        run.memory.reservation(),
        run.audit.clone(),
    );
    let Some(destination) = destination else {
        run.refuse(Record::new(RecordKind::Connection), ErrorCode::Unsteered);
        return;
    };
    let authority = Authority {
        host: proxy.dns.names.host_at(destination.ip()),
        port: destination.port(),
    };
    let span = debug_span!("connection", run = %run.audit.name(), to = %authority);
    let _entered = span.enter();
    tracing::debug!("accepted");

    let max_connections = run.limits().connections();
    let is_over_limit = socket.open_before >= max_connections;
    let close = socket.close.clone();
    if socket.open_before >= max_connections + OVERFLOW_CONNECTIONS {
        run.refuse(
            Record::new(RecordKind::Connection).with_authority(&authority),
            ErrorCode::TooManyConnections,
        );
    } else if destination.port() == 53 {
        let dns = proxy.dns.clone();
        close.allow();
        run.tasks.spawn(async move { dns.serve_tcp(socket).await });
    } else if destination == GATE_ADDRESS {
        let answer = proxy.gate.load_full().unwrap_or_default();
        run.tasks.spawn(async move { answer.send(socket).await });
    } else if destination == CHALLENGE_ADDRESS {
        let answer = proxy.gate.load_full().unwrap_or_default();
        close.allow();
        run.tasks
            .spawn(async move { answer.send_signed(socket).await });
    } else if is_explicit_proxy(&authority) && !is_over_limit {
        let serving = explicit_proxy::serve(proxy.clone(), Box::new(socket), close);
        run.tasks.spawn(serving.instrument(span.clone()));
    } else {
        let refused = is_over_limit.then_some(ErrorCode::TooManyConnections);
        let serving = serve_connection(proxy.clone(), Box::new(socket), authority, close, refused);
        run.tasks.spawn(serving.instrument(span.clone()));
    }
}

/// Postern has two addresses in a run with a stand-in range of its own, so this goes by its name.
fn is_explicit_proxy(authority: &Authority) -> bool {
    authority.port == PROXY_ADDRESS.port() && authority.host.text() == INTERNAL_HOST
}
