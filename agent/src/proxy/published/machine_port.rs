//! Listening on the machine's loopback.

use std::{io, net::TcpListener};

use crate::address::LOCALHOST_ADDRESSES;

/// Listens on both of `localhost`'s addresses, or a client could reach another program's server on
/// the second.
pub fn listen_on_loopback(port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for address in LOCALHOST_ADDRESSES {
        match TcpListener::bind((address, port)) {
            Ok(listener) => {
                listener.set_nonblocking(true)?;
                listeners.push(listener);
            }
            Err(error) if address.is_ipv6() && is_missing_address(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(listeners)
}

/// Whether the machine has no such address, as when IPv6 is switched off.
fn is_missing_address(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)
    )
}
