//! One run's memory account, and the reservations that are charged to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::node::{MemoryLimits, NodeMemory};
use crate::error::{ErrorCode, ProxyError};

/// The last quarter of the node's total is kept for runs that hold no more than this, so that a
/// few hungry runs cannot stop the quiet ones.
const SMALL_RUN_BYTES: usize = 2 << 20;
/// How long a request waits for the run's other requests to free some memory.
const WAIT_LIMIT: Duration = Duration::from_secs(10);
const WAIT_INTERVAL: Duration = Duration::from_millis(50);

/// The count of the bytes that are reserved for one run. Clones share the count.
#[derive(Clone)]
pub struct MemoryAccount(Arc<Account>);

/// The state that all clones of a [`MemoryAccount`] share.
struct Account {
    used: AtomicUsize,
    node: Arc<NodeMemory>,
}

/// A number of bytes that count against a [`MemoryAccount`] until this is dropped.
pub struct Reservation {
    account: MemoryAccount,
    bytes: usize,
}

/// The limit that a reservation would exceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutOfMemory {
    Run,
    Node,
}

impl OutOfMemory {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Run => "the run holds all the memory that it may (memory.perRun)",
            Self::Node => "the node's runs hold all the memory that they may (memory.total)",
        }
    }
}

impl From<OutOfMemory> for ProxyError {
    fn from(limit: OutOfMemory) -> Self {
        Self::explained(ErrorCode::TooManyConnections, limit.cause())
    }
}

impl Default for MemoryAccount {
    /// An account with the default share, which is part of no node's total.
    fn default() -> Self {
        Self::new(Arc::new(NodeMemory::new(MemoryLimits::default())))
    }
}

impl MemoryAccount {
    pub fn new(node: Arc<NodeMemory>) -> Self {
        Self(Arc::new(Account {
            used: AtomicUsize::new(0),
            node,
        }))
    }

    pub fn used_bytes(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// A reservation of nothing, which can grow.
    pub fn reservation(&self) -> Reservation {
        Reservation {
            account: self.clone(),
            bytes: 0,
        }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation, OutOfMemory> {
        let mut reservation = self.reservation();
        reservation.grow(bytes)?;
        Ok(reservation)
    }

    /// As [`Self::reserve`], but waits a while for room. Prefer this wherever the caller can wait
    /// and holds little itself, so that a run at its share is slowed before it is refused.
    pub async fn reserve_or_wait(&self, bytes: usize) -> Result<Reservation, OutOfMemory> {
        let mut deadline = None;
        loop {
            let limit = match self.reserve(bytes) {
                Ok(reservation) => return Ok(reservation),
                Err(limit) => limit,
            };
            let now = Instant::now();
            let can_never_fit = bytes > self.0.node.limits().per_run_bytes;
            if can_never_fit || now >= *deadline.get_or_insert(now + WAIT_LIMIT) {
                return Err(limit);
            }
            // Boxed, so that the future of a caller that never waits stays small.
            Box::pin(tokio::time::sleep(WAIT_INTERVAL)).await;
        }
    }

    fn charge(&self, bytes: usize, limits: MemoryLimits) -> Result<(), OutOfMemory> {
        let run_bytes =
            add_within(&self.0.used, bytes, limits.per_run_bytes).ok_or(OutOfMemory::Run)?;
        let node_limit = if run_bytes <= SMALL_RUN_BYTES {
            limits.total_bytes
        } else {
            limits.total_bytes / 4 * 3
        };
        if add_within(&self.0.node.used, bytes, node_limit).is_none() {
            self.0.used.fetch_sub(bytes, Relaxed);
            return Err(OutOfMemory::Node);
        }
        Ok(())
    }
}

/// Adds to `counter` unless the sum would exceed `limit`, and returns the sum.
fn add_within(counter: &AtomicUsize, bytes: usize, limit: usize) -> Option<usize> {
    let add = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= limit);
    let before = counter.try_update(Relaxed, Relaxed, add).ok()?;
    Some(before + bytes)
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        self.account.charge(bytes, self.account.0.node.limits())?;
        self.bytes += bytes;
        Ok(())
    }

    /// Grows only within the first half of the run's share and of the node's total. This is for
    /// memory that only buys speed, which must leave room for memory that a request needs.
    pub fn grow_if_plenty(&mut self, bytes: usize) -> bool {
        let limits = self.account.0.node.limits();
        let halves = MemoryLimits {
            per_run_bytes: limits.per_run_bytes / 2,
            total_bytes: limits.total_bytes / 2,
        };
        let has_grown = self.account.charge(bytes, halves).is_ok();
        if has_grown {
            self.bytes += bytes;
        }
        has_grown
    }

    /// Grows to `bytes`, up to an eighth past the limits. This is for reading from a client, as a
    /// run at its limit must still be able to cancel its requests, or hear why one is refused.
    pub fn overdraw_to(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let limits = self.account.0.node.limits();
        let with_overdraft = |limit: usize| limit.saturating_add(limit / 8);
        let raised = MemoryLimits {
            per_run_bytes: with_overdraft(limits.per_run_bytes),
            total_bytes: with_overdraft(limits.total_bytes),
        };
        self.account.charge(bytes - self.bytes, raised)?;
        self.bytes = bytes;
        Ok(())
    }

    /// Grows or shrinks to `bytes`.
    pub fn resize(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes > self.bytes {
            return self.grow(bytes - self.bytes);
        }
        self.shrink_to(bytes);
        Ok(())
    }

    /// Gives back whatever is reserved beyond `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        if freed > 0 {
            self.bytes = bytes;
            self.account.0.used.fetch_sub(freed, Relaxed);
            self.account.0.node.used.fetch_sub(freed, Relaxed);
        }
    }

    /// Makes `data` into bytes that keep this reservation until their last clone is dropped.
    pub fn attach(self, data: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Reserved {
            data,
            _reservation: self,
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Data, with the reservation that pays for it.
struct Reserved<T> {
    data: T,
    _reservation: Reservation,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Reserved<T> {
    fn as_ref(&self) -> &[u8] {
        self.data.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn node(per_run_mib: usize, total_mib: usize) -> Arc<NodeMemory> {
        Arc::new(NodeMemory::new(MemoryLimits {
            per_run_bytes: per_run_mib * MIB,
            total_bytes: total_mib * MIB,
        }))
    }

    #[test]
    fn a_run_has_its_share_and_gets_back_what_it_drops() {
        let node = node(8, 100);
        let run = MemoryAccount::new(node.clone());
        let bytes = run.reserve(8 * MIB).unwrap().attach(b"data");
        assert_eq!(run.reserve(1).err(), Some(OutOfMemory::Run));

        let slice = bytes.slice(1..);
        drop(bytes);
        assert_eq!(node.used_bytes(), 8 * MIB);
        drop(slice);
        assert_eq!([run.used_bytes(), node.used_bytes()], [0, 0]);
    }

    #[test]
    fn an_overdraft_ends_an_eighth_past_the_share() {
        let run = MemoryAccount::new(node(8, 100));
        let mut reservation = run.reservation();
        assert_eq!(reservation.overdraw_to(9 * MIB), Ok(()));
        assert_eq!(reservation.overdraw_to(9 * MIB + 1), Err(OutOfMemory::Run));
        assert_eq!(reservation.overdraw_to(MIB), Ok(()));
        assert_eq!(run.used_bytes(), 9 * MIB);
    }

    #[test]
    fn hungry_runs_leave_a_quarter_of_the_node_to_small_ones() {
        let node = node(100, 8);
        let [hungry, small, late] = [(); 3].map(|()| MemoryAccount::new(node.clone()));
        let _held = hungry.reserve(6 * MIB).unwrap();
        assert_eq!(hungry.reserve(1).err(), Some(OutOfMemory::Node));
        assert_eq!(hungry.used_bytes(), 6 * MIB);

        let _also_held = small.reserve(2 * MIB).unwrap();
        assert_eq!(late.reserve(1).err(), Some(OutOfMemory::Node));
    }

    #[test]
    fn a_buffer_cannot_grow_past_the_share() {
        let run = MemoryAccount::new(node(1, 100));
        let mut buffer = run.buffer();
        assert_eq!(buffer.extend(&vec![0; 2 * MIB]), Err(OutOfMemory::Run));
        assert!(buffer.as_ref().is_empty());
    }

    #[test]
    fn speed_may_take_only_half_of_a_share() {
        let run = MemoryAccount::new(node(8, 100));
        let mut reservation = run.reservation();
        assert!(reservation.grow_if_plenty(4 * MIB));
        assert!(!reservation.grow_if_plenty(1));
        assert_eq!(reservation.resize(8 * MIB), Ok(()));
    }

    #[tokio::test]
    async fn a_request_waits_for_memory_that_another_frees() {
        let run = MemoryAccount::new(node(8, 100));
        let held = run.reserve(8 * MIB).unwrap();
        let (waited, ()) = tokio::join!(biased; run.reserve_or_wait(MIB), async { drop(held) });
        assert_eq!(waited.unwrap().bytes(), MIB);
    }
}
