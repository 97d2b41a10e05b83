//! The addresses of network interfaces.

use std::{
    io,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use parking_lot::Mutex;

/// Listing the node's addresses takes a millisecond on a node with many pods.
const OWN_ADDRESSES_CACHE_TIME: Duration = Duration::from_secs(1);

/// The node's addresses, as they were last listed.
struct CachedAddresses {
    listed_at: Instant,
    addresses: Arc<[IpAddr]>,
}

/// The addresses of the node's own network interfaces.
pub fn own_addresses() -> io::Result<Arc<[IpAddr]>> {
    static CACHE: Mutex<Option<CachedAddresses>> = Mutex::new(None);
    let mut cache = CACHE.lock();
    if let Some(cached) = &*cache
        && cached.listed_at.elapsed() < OWN_ADDRESSES_CACHE_TIME
    {
        return Ok(cached.addresses.clone());
    }
    let addresses: Arc<[IpAddr]> = list_addresses()?.into();
    *cache = Some(CachedAddresses {
        listed_at: Instant::now(),
        addresses: addresses.clone(),
    });
    Ok(addresses)
}

/// The addresses of the interfaces in this thread's network namespace, at this moment.
pub(super) fn list_addresses() -> io::Result<Vec<IpAddr>> {
    Ok(getifaddrs()?.filter_map(ip_address_of).collect())
}

fn ip_address_of(interface: InterfaceAddress) -> Option<IpAddr> {
    let address = interface.address?;
    if let Some(ipv4) = address.as_sockaddr_in() {
        return Some(ipv4.ip().into());
    }
    Some(address.as_sockaddr_in6()?.ip().into())
}
