//! A run's listeners, on the loopback interface of its own network namespace.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket},
    os::fd::BorrowedFd,
};

use anyhow::{Context, Result};
use postern_common::Ports;

use crate::network_namespace::in_network_namespace;
use crate::sys;

/// The kernel lowers this to the namespace's own limit.
const BACKLOG: i32 = 4096;

/// The bound sockets to which the lock steers a run: TCP for the proxy, and UDP for the DNS stub.
pub struct Listeners {
    pub netns_cookie: u64,
    pub ports: Ports,
    pub tcp: Vec<TcpListener>,
    pub dns: Vec<UdpSocket>,
}

impl Listeners {
    pub fn open(netns: BorrowedFd) -> Result<Self> {
        in_network_namespace(netns, Self::bind)
            .context("cannot listen on the run's loopback interface: is it up?")
    }

    fn bind() -> io::Result<Self> {
        let (tcp, dns) = bind_pair(Ipv4Addr::LOCALHOST.into())?;
        let ports = Ports {
            tcp4: tcp.local_addr()?.port(),
            dns4: dns.local_addr()?.port(),
            ..Ports::default()
        };
        let mut listeners = Self {
            netns_cookie: sys::netns_cookie(&tcp)?,
            ports,
            tcp: vec![tcp],
            dns: vec![dns],
        };
        // If the namespace has no IPv6, those ports stay 0 and the lock refuses IPv6.
        if let Ok((tcp, dns)) = bind_pair(Ipv6Addr::LOCALHOST.into()) {
            listeners.ports.tcp6 = tcp.local_addr()?.port();
            listeners.ports.dns6 = dns.local_addr()?.port();
            listeners.tcp.push(tcp);
            listeners.dns.push(dns);
        }
        Ok(listeners)
    }
}

fn bind_pair(address: IpAddr) -> io::Result<(TcpListener, UdpSocket)> {
    let tcp = TcpListener::bind((address, 0))?;
    let dns = UdpSocket::bind((address, 0))?;
    sys::enable_save_syn(&tcp)?;
    listen(&tcp)?;
    dns.set_nonblocking(true)?;
    Ok((tcp, dns))
}

/// Makes a bound socket a listener for the proxy.
pub(super) fn listen(tcp: &TcpListener) -> io::Result<()> {
    rustix::net::listen(tcp, BACKLOG)?;
    // A link within the node never congests, and a node's default of BBR would pace it with timers.
    // Every kernel has Reno.
    rustix::net::sockopt::set_tcp_congestion(tcp, "reno")?;
    // The kernel would queue megabytes for each client that stops reading, at the daemon's expense.
    sys::limit_unsent_bytes(tcp, 128 << 10)?;
    tcp.set_nonblocking(true)
}
