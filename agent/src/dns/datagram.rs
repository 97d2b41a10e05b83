//! Receiving a datagram, and replying from the address that it was sent to.
//!
//! A gateway's socket takes queries for every address, and a client drops a reply that comes from
//! another address than the one it asked.

use std::{
    io::{self, IoSlice, IoSliceMut},
    os::fd::AsRawFd,
};

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
};
use tokio::{io::Interest, net::UdpSocket};

/// The two ends of a datagram that was received.
pub struct ReturnPath {
    client: SockaddrStorage,
    /// `None` if the socket is bound to one address, and so does not report it.
    server: Option<ServerAddress>,
}

enum ServerAddress {
    V4(libc::in_pktinfo),
    V6(libc::in6_pktinfo),
}

/// Returns the datagram's length, and the way back.
pub async fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<(usize, ReturnPath)> {
    let try_receive = || {
        let mut parts = [IoSliceMut::new(buffer)];
        let mut control = nix::cmsg_space!(libc::in6_pktinfo);
        let flags = MsgFlags::empty();
        let message = recvmsg(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
        let path = ReturnPath {
            client: message.address.ok_or(io::ErrorKind::InvalidData)?,
            server: message.cmsgs()?.find_map(ServerAddress::from_control),
        };
        Ok((message.bytes, path))
    };
    socket.async_io(Interest::READABLE, try_receive).await
}

pub async fn reply(socket: &UdpSocket, bytes: &[u8], path: &ReturnPath) -> io::Result<()> {
    let try_send = || {
        let control = path.server.as_ref().map(ServerAddress::to_control);
        let parts = [IoSlice::new(bytes)];
        let flags = MsgFlags::empty();
        let client = Some(&path.client);
        sendmsg(
            socket.as_raw_fd(),
            &parts,
            control.as_slice(),
            flags,
            client,
        )?;
        Ok(())
    };
    socket.async_io(Interest::WRITABLE, try_send).await
}

impl ServerAddress {
    fn from_control(message: ControlMessageOwned) -> Option<Self> {
        match message {
            ControlMessageOwned::Ipv4PacketInfo(info) => Some(Self::V4(info)),
            ControlMessageOwned::Ipv6PacketInfo(info) => Some(Self::V6(info)),
            _ => None,
        }
    }

    fn to_control(&self) -> ControlMessage<'_> {
        match self {
            Self::V4(info) => ControlMessage::Ipv4PacketInfo(info),
            Self::V6(info) => ControlMessage::Ipv6PacketInfo(info),
        }
    }
}
