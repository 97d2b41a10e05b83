//! Connecting to a server on a run's own loopback.

use std::{
    fs::File,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
};

use tokio::net::{TcpSocket, TcpStream};

use crate::{address::LOCALHOST_ADDRESSES, network_namespace::in_network_namespace, sys};

/// A run's network namespace.
pub struct RunNetwork {
    pub namespace: File,
    /// The kernel's id for the namespace in which the run was locked.
    pub cookie: u64,
}

impl RunNetwork {
    /// Tries 127.0.0.1, and then ::1. A server that listens on all addresses answers on either.
    pub(super) async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let [ipv4, ipv6] = LOCALHOST_ADDRESSES;
        match self.connect_to(ipv4, port).await {
            Ok(stream) => Ok(stream),
            Err(error) => self.connect_to(ipv6, port).await.map_err(|_| error),
        }
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "this connects into the run, and nothing leaves the node"
    )]
    async fn connect_to(&self, address: IpAddr, port: u16) -> io::Result<TcpStream> {
        let socket = in_network_namespace(self.namespace.as_fd(), || match address {
            IpAddr::V4(_) => TcpSocket::new_v4(),
            IpAddr::V6(_) => TcpSocket::new_v6(),
        })?;
        // A socket of any other namespace could reach a server of the machine's.
        if sys::netns_cookie(&socket)? != self.cookie {
            return Err(io::Error::other("the network namespace is not the run's"));
        }
        socket.connect(SocketAddr::new(address, port)).await
    }
}
