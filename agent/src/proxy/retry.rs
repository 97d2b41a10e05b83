//! Deciding whether a request that got no response is sent again.

use std::net::IpAddr;

use crate::upstream::{ConnectionNeeds, Delivery, HttpVersionPreference, PooledConnection};

const MAX_ATTEMPTS: u32 = 8;
/// After this many, a request gets a connection of its own, on which it is the first stream. An
/// origin that sends GOAWAY often cannot then keep passing it over.
const MAX_SHARED_ATTEMPTS: u32 = 3;
/// An address that turns away the first request of this many new connections will not take it.
const MAX_FAILED_NEW_CONNECTIONS: u32 = 3;

/// One attempt that got no response.
#[derive(Clone, Copy)]
pub struct FailedAttempt {
    delivery: Delivery,
    is_new_connection: bool,
    address: Option<IpAddr>,
    /// Whether the host has an address that has not been tried.
    has_other_address: bool,
}

impl FailedAttempt {
    pub fn on<B>(pooled: &PooledConnection<B>, delivery: Delivery) -> Self {
        let peer = &pooled.connection.peer;
        Self {
            delivery,
            is_new_connection: pooled.is_new,
            address: peer.address,
            has_other_address: peer.has_other_address,
        }
    }
}

/// The attempts that one request has made.
pub struct Retries {
    /// What the next attempt needs of its connection.
    pub needs: ConnectionNeeds,
    /// Whether it does no harm if the origin processes the request twice.
    is_repeatable: bool,
    attempts: u32,
    failed_new_connections: u32,
}

impl Retries {
    pub fn new(version: HttpVersionPreference, is_repeatable: bool) -> Self {
        Self {
            needs: ConnectionNeeds::new(version),
            is_repeatable,
            attempts: 0,
            failed_new_connections: 0,
        }
    }

    /// Notes an attempt, and returns whether to make another.
    pub fn should_retry(&mut self, failed: FailedAttempt) -> bool {
        self.attempts += 1;
        if failed.is_new_connection && failed.delivery != Delivery::NeedsHttp1 {
            self.failed_new_connections += 1;
            self.needs.failed_addresses.extend(failed.address);
        }
        self.needs.must_be_new = self.attempts >= MAX_SHARED_ATTEMPTS;

        let is_worthwhile = match failed.delivery {
            Delivery::Unprocessed => {
                failed.has_other_address || self.failed_new_connections < MAX_FAILED_NEW_CONNECTIONS
            }
            Delivery::NeedsHttp1 => {
                let wanted =
                    std::mem::replace(&mut self.needs.version, HttpVersionPreference::Http1);
                wanted == HttpVersionPreference::Either
            }
            // An origin may close a kept connection at any moment, and its other kept ones with it.
            Delivery::Unknown => {
                self.needs.must_be_new = true;
                self.is_repeatable && (!failed.is_new_connection || failed.has_other_address)
            }
            Delivery::Rejected => false,
        };
        is_worthwhile && self.attempts < MAX_ATTEMPTS
    }
}

#[cfg(test)]
mod tests {
    use super::{
        Delivery::{NeedsHttp1, Rejected, Unknown, Unprocessed},
        *,
    };

    const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    fn failure(
        delivery: Delivery,
        is_new_connection: bool,
        has_other_address: bool,
    ) -> FailedAttempt {
        FailedAttempt {
            delivery,
            is_new_connection,
            address: Some(ADDRESS),
            has_other_address,
        }
    }

    #[test]
    fn a_request_that_always_fails_alike_is_sent_a_bounded_number_of_times() {
        for (delivery, is_repeatable, is_new_connection, has_other_address, attempts) in [
            (Unprocessed, false, false, false, 8),
            (Unprocessed, false, true, false, 3),
            (Unprocessed, false, true, true, 8),
            (NeedsHttp1, false, true, false, 2),
            (Unknown, false, false, true, 1),
            (Unknown, true, false, false, 8),
            (Unknown, true, true, false, 1),
            (Unknown, true, true, true, 8),
            (Rejected, true, false, true, 1),
        ] {
            let failed = failure(delivery, is_new_connection, has_other_address);
            let mut retries = Retries::new(HttpVersionPreference::Either, is_repeatable);
            let last = (1..100).find(|_| !retries.should_retry(failed));
            assert_eq!(
                last,
                Some(attempts),
                "{delivery:?} {is_repeatable} {is_new_connection} {has_other_address}"
            );
        }
    }

    #[test]
    fn an_address_is_passed_over_only_if_a_new_connection_to_it_failed() {
        for (delivery, is_new_connection, passed_over) in [
            (Unprocessed, true, &[ADDRESS][..]),
            (Unprocessed, false, &[]),
            (NeedsHttp1, true, &[]),
        ] {
            let mut retries = Retries::new(HttpVersionPreference::Either, false);
            assert!(retries.should_retry(failure(delivery, is_new_connection, true)));
            assert_eq!(retries.needs.failed_addresses, passed_over);
        }
    }
}
