//! One connection to a published port, from its record to its outcome.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::run_network::RunNetwork;
use crate::{
    audit::{Decision, PUBLISHED_PROTOCOL, Record, RecordKind},
    error::ErrorCode,
    limits::Direction,
    memory::Reservation,
    policy::PortMapping,
    proxy::run_proxy::RunProxy,
};

/// The size of the buffer for each direction.
const BUFFER_BYTES: usize = 16 << 10;
/// Loopback answers at once, unless the server's backlog is full.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Serves a listener on the machine's loopback. Each connection is a task of the run, and so ends
/// with it.
pub async fn serve_published(
    proxy: Arc<RunProxy>,
    listener: TcpListener,
    network: Arc<RunNetwork>,
    mapping: PortMapping,
) {
    loop {
        let client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        match Connection::admit(&proxy, client, mapping) {
            Ok(connection) => proxy.run().tasks.spawn(connection.serve(network.clone())),
            Err(code) => {
                let record = new_record(RecordKind::Connection, mapping);
                proxy.run().refuse(record, code);
            }
        }
    }
}

/// A connection that is on record. Its outcome is recorded when it is dropped.
struct Connection {
    client: TcpStream,
    mapping: PortMapping,
    audit_id: u64,
    traffic: Traffic,
    started_at: Instant,
    /// `None` if it was dropped before it came to an end.
    result: Option<Result<(), ErrorCode>>,
    _buffers: Reservation,
}

/// The bytes of one connection. As everywhere, "sent" is what leaves the run.
struct Traffic {
    proxy: Arc<RunProxy>,
    sent_bytes: AtomicU64,
    received_bytes: AtomicU64,
    last_active_at: Mutex<Instant>,
}

impl Connection {
    /// Applies the run's limits, and records the connection.
    fn admit(
        proxy: &Arc<RunProxy>,
        client: TcpStream,
        mapping: PortMapping,
    ) -> Result<Self, ErrorCode> {
        let run = proxy.run();
        let open_connections = proxy.open_connections.load(Relaxed);
        run.limiter
            .check_inbound_connection(&run.limits(), open_connections)?;
        let buffers = run.memory.reserve(2 * BUFFER_BYTES);
        let buffers = buffers.map_err(|_| ErrorCode::TooManyConnections)?;

        let mut record = new_record(RecordKind::Connection, mapping);
        record.decision = Some(Decision::Allowed);
        let audit_id = run.audit.record(&record);
        let audit_id = audit_id.ok_or(ErrorCode::AuditUnavailable)?;

        proxy.open_connections.fetch_add(1, Relaxed);
        Ok(Self {
            client,
            mapping,
            audit_id,
            traffic: Traffic {
                proxy: proxy.clone(),
                sent_bytes: AtomicU64::new(0),
                received_bytes: AtomicU64::new(0),
                last_active_at: Mutex::new(Instant::now()),
            },
            started_at: Instant::now(),
            result: None,
            _buffers: buffers,
        })
    }

    async fn serve(mut self, network: Arc<RunNetwork>) {
        self.result = Some(self.relay(&network).await);
    }

    async fn relay(&mut self, network: &RunNetwork) -> Result<(), ErrorCode> {
        let connecting = network.connect(self.mapping.run_port);
        let connected = timeout(CONNECT_TIMEOUT, connecting).await;
        let connected = connected.map_err(|_| ErrorCode::ConnectTimeout)?;
        let mut server = connected.map_err(|_| ErrorCode::ConnectFailed)?;
        let _ = server.set_nodelay(true);
        let _ = self.client.set_nodelay(true);

        let (from_client, to_client) = self.client.split();
        let (from_server, to_server) = server.split();
        let traffic = &self.traffic;
        let inward = traffic.copy(Direction::Received, from_client, to_server);
        let outward = traffic.copy(Direction::Sent, from_server, to_client);
        tokio::select! {
            copied = async { tokio::try_join!(inward, outward) } => copied.map(drop),
            () = traffic.idled_out() => Err(ErrorCode::IdleTimeout),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let proxy = &self.traffic.proxy;
        proxy.open_connections.fetch_sub(1, Relaxed);
        let mut record = Record {
            request: Some(self.audit_id),
            sent_bytes: Some(self.traffic.sent_bytes.load(Relaxed)),
            received_bytes: Some(self.traffic.received_bytes.load(Relaxed)),
            duration_ms: Some(self.started_at.elapsed().as_millis() as u64),
            ..new_record(RecordKind::Outcome, self.mapping)
        };
        let closed_with = proxy.closed_with.get().copied();
        let cut_short = Err(closed_with.unwrap_or(ErrorCode::Cancelled));
        if let Err(code) = self.result.unwrap_or(cut_short) {
            record = record.with_error(code);
            // A reset, so that nothing which was cut short looks complete.
            let _ = rustix::net::sockopt::set_socket_linger(&self.client, Some(Duration::ZERO));
        }
        proxy.audit().record(&record);
    }
}

impl Traffic {
    async fn copy(
        &self,
        direction: Direction,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> Result<(), ErrorCode> {
        let broke_off = |_| ErrorCode::Cancelled;
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = from.read(&mut buffer).await.map_err(broke_off)?;
            if length == 0 {
                // The other side may have gone altogether, which its own direction will find.
                let _ = to.shutdown().await;
                return Ok(());
            }
            self.count_bytes(direction, length as u64)?;
            to.write_all(&buffer[..length]).await.map_err(broke_off)?;
        }
    }

    /// Counts bytes before they are passed on. A piece that does not fit is not passed on at all.
    fn count_bytes(&self, direction: Direction, bytes: u64) -> Result<(), ErrorCode> {
        let run = self.proxy.run();
        let limits = run.limits();
        let total = match direction {
            Direction::Sent => &self.sent_bytes,
            Direction::Received => &self.received_bytes,
        };
        if total.load(Relaxed).saturating_add(bytes) > limits.stream.cap(direction) {
            return Err(direction.too_large());
        }
        run.limiter.check_budget(&limits, direction, bytes)?;
        let budget = limits.budget(direction);
        if run.limiter.usage.spend(direction, bytes, budget)? < bytes {
            return Err(direction.budget_spent());
        }
        total.fetch_add(bytes, Relaxed);
        *self.last_active_at.lock() = Instant::now();
        Ok(())
    }

    /// Returns once both directions have been silent for the run's `idleTimeout`.
    async fn idled_out(&self) {
        loop {
            let allowed = self.proxy.run().limits().stream.idle_timeout();
            let silent_for = self.last_active_at.lock().elapsed();
            if silent_for >= allowed {
                return;
            }
            sleep(allowed - silent_for).await;
        }
    }
}

/// The host and the port are the server's, inside the run.
fn new_record(kind: RecordKind, mapping: PortMapping) -> Record<'static> {
    Record {
        protocol: Some(PUBLISHED_PROTOCOL.into()),
        host: Some("localhost".into()),
        port: Some(mapping.run_port),
        ..Record::new(kind)
    }
}
