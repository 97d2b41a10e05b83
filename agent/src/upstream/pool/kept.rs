//! The table of a run's connections that may take another request.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    address::Authority,
    text::Name,
    upstream::{
        body::OutboundBody,
        connection::{Connection, HttpVersionPreference, Sender},
        http2::Http2Connection,
        peer::Peer,
        window::Window,
    },
};

/// Below the idle limits of common servers and load balancers, so that they seldom close first.
const IDLE_LIFETIME: Duration = Duration::from_secs(50);
/// For each version of HTTP.
const MAX_IDLE: usize = 128;

/// What two requests must have in common to share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub service: Name,
    pub authority: Authority,
    pub version: HttpVersionPreference,
}

/// The right to open the next connection to an origin that speaks HTTP/2.
pub type DialTurn = tokio::sync::OwnedMutexGuard<()>;

/// HTTP/1 connections between requests, and HTTP/2 connections at any time.
pub struct KeptConnections<B> {
    origins: HashMap<PoolKey, Origin<B>>,
    idle_http1: usize,
}

/// The connections that are kept under one key.
struct Origin<B> {
    http1: Vec<IdleHttp1<B>>,
    http2: Vec<SharedHttp2>,
    /// Present while the origin is known to speak HTTP/2.
    turns: Option<Arc<tokio::sync::Mutex<()>>>,
}

/// An HTTP/1 connection between two requests.
struct IdleHttp1<B> {
    connection: Connection<B>,
    expires_at: Instant,
}

/// An HTTP/2 connection, with any number of streams.
struct SharedHttp2 {
    connection: Http2Connection,
    peer: Arc<Peer>,
    window: Arc<Window>,
    last_used_at: Instant,
}

impl<B: OutboundBody> KeptConnections<B> {
    pub fn new() -> Self {
        Self {
            origins: HashMap::new(),
            idle_http1: 0,
        }
    }

    fn origin(&mut self, key: PoolKey) -> &mut Origin<B> {
        self.origins.entry(key).or_insert_with(|| Origin {
            http1: Vec::new(),
            http2: Vec::new(),
            turns: None,
        })
    }

    /// Takes a stream of the oldest HTTP/2 connection that has room, or else the newest HTTP/1
    /// connection. Either way the others fall idle and expire.
    pub fn take(&mut self, key: &PoolKey, suits: impl Fn(&Peer) -> bool) -> Option<Connection<B>> {
        let origin = self.origins.get_mut(key)?;
        let now = Instant::now();
        for shared in &mut origin.http2 {
            if suits(&shared.peer)
                && let Some(slot) = shared.window.another_slot(shared.connection.max_streams())
            {
                shared.last_used_at = now;
                return Some(Connection {
                    peer: shared.peer.clone(),
                    sender: Sender::Http2(shared.connection.clone()),
                    window: shared.window.clone(),
                    slot: Arc::new(slot),
                });
            }
        }

        let index = origin.http1.iter().rposition(|idle| {
            let is_ready =
                matches!(&idle.connection.sender, Sender::Http1(http1) if http1.is_ready());
            is_ready && now < idle.expires_at && suits(&idle.connection.peer)
        })?;
        self.idle_http1 -= 1;
        Some(origin.http1.remove(index).connection)
    }

    /// Keeps an HTTP/1 connection whose response has ended. An HTTP/2 connection never left.
    pub fn put_back(&mut self, key: PoolKey, connection: Connection<B>) {
        let Sender::Http1(http1) = &connection.sender else {
            return;
        };
        let lifetime = http1.idle_limit.unwrap_or(IDLE_LIFETIME).min(IDLE_LIFETIME);
        if self.idle_http1 >= MAX_IDLE || http1.is_closed() || lifetime.is_zero() {
            return;
        }
        connection.window.reset();
        self.idle_http1 += 1;
        self.origin(key).http1.push(IdleHttp1 {
            connection,
            expires_at: Instant::now() + lifetime,
        });
    }

    pub fn add_http2(&mut self, key: &PoolKey, connection: &Connection<B>) {
        let Sender::Http2(http2) = &connection.sender else {
            return;
        };
        let shared = &mut self.origin(key.clone()).http2;
        shared.retain_mut(|shared| !shared.connection.is_retired());
        shared.push(SharedHttp2 {
            connection: http2.clone(),
            peer: connection.peer.clone(),
            window: connection.window.clone(),
            last_used_at: Instant::now(),
        });
    }

    pub fn turns(&self, key: &PoolKey) -> Option<Arc<tokio::sync::Mutex<()>>> {
        self.origins.get(key)?.turns.clone()
    }

    /// Says whether requests to an origin are to take turns in opening connections.
    pub fn take_turns(&mut self, key: &PoolKey, takes_turns: bool) {
        if takes_turns {
            self.origin(key.clone()).turns.get_or_insert_default();
        } else if let Some(origin) = self.origins.get_mut(key) {
            origin.turns = None;
        }
    }

    pub fn remove_stale(&mut self) {
        let now = Instant::now();
        let mut idle_http2 = 0;
        self.origins.retain(|_, origin| {
            origin.http1.retain(|idle| {
                let is_closed =
                    matches!(&idle.connection.sender, Sender::Http1(http1) if http1.is_closed());
                !is_closed && now < idle.expires_at && !idle.connection.peer.is_stranded()
            });
            origin.http2.retain_mut(|shared| {
                if shared.peer.is_stranded() {
                    return false;
                }
                if shared.window.open_streams() > 0 {
                    shared.last_used_at = now;
                    return !shared.connection.is_retired();
                }
                idle_http2 += 1;
                idle_http2 <= MAX_IDLE
                    && shared.connection.max_streams() > 0
                    && now - shared.last_used_at < IDLE_LIFETIME
            });
            let is_awaited = (origin.turns.as_ref()).is_some_and(|turns| turns.try_lock().is_err());
            is_awaited || !origin.http1.is_empty() || !origin.http2.is_empty()
        });
        self.idle_http1 = self.origins.values().map(|origin| origin.http1.len()).sum();
    }
}
