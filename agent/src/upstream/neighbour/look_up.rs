//! Asking a container engine's DNS server for a neighbour's addresses.
//!
//! A container's root user can rewrite its `/etc/resolv.conf` and `/etc/hosts`, so neither is read.
//! The servers are found where the engines put them.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hickory_proto::{
    op::{Message, MessageType, Query, ResponseCode},
    rr::{Name, RData, RecordType},
};
use nix::sys::socket::{setsockopt, sockopt};
use postern_common::OUTSIDE_RUN_MARK;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream, UdpSocket},
    time::timeout,
};

use crate::{
    address::{DnsName, Neighbourhood},
    error::{ErrorCode, ProxyError},
};

const DNS_PORT: u16 = 53;
/// On a user-defined network, Docker answers here, on the container's own loopback.
const DOCKER_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 11), DNS_PORT);
/// The query has no EDNS option, so a datagram in reply is no longer than this.
const MAX_DATAGRAM_BYTES: usize = 512;
/// How long a datagram may go unanswered before it is sent again.
const RESEND_DELAY: Duration = Duration::from_secs(1);

/// The sockets for one look-up, in the container's network namespace.
pub(super) struct ResolverSockets {
    docker: TcpSocket,
    /// Podman answers at the node's address on each network, and only for that network.
    podman: Vec<std::net::UdpSocket>,
}

impl ResolverSockets {
    /// Makes the sockets in this thread's network namespace.
    #[expect(clippy::disallowed_methods, reason = "this is `upstream` resolving")]
    pub fn open(neighbourhood: &Neighbourhood) -> io::Result<Self> {
        // The run shares that loopback, and could pose as Docker. With the mark, it cannot accept
        // the connection. With TCP, it cannot slip in a reply.
        let docker = TcpSocket::new_v4()?;
        setsockopt(&docker, sockopt::Mark, &OUTSIDE_RUN_MARK)?;

        let mut podman = Vec::new();
        for server in neighbourhood.node_addresses_on_links() {
            let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.connect((server, DNS_PORT))?;
            socket.set_nonblocking(true)?;
            // Until it was connected, the run could send to it.
            while socket.recv(&mut [0]).is_ok() {}
            podman.push(socket);
        }
        Ok(Self { docker, podman })
    }

    /// Returns at least one address.
    pub async fn look_up(
        self,
        name: &DnsName,
        deadline: Duration,
    ) -> Result<Vec<Ipv4Addr>, ProxyError> {
        let asking = async { self.ask(&Question::new(name)?).await };
        match timeout(deadline, asking).await {
            Ok(Ok(addresses)) if addresses.is_empty() => Err(ProxyError::because(
                ErrorCode::DnsFailed,
                "no running container on the run's networks has this name",
            )),
            Ok(Ok(addresses)) => Ok(addresses),
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Err(ProxyError::because(
                    ErrorCode::DnsFailed,
                    "the run's network has no DNS server for its containers, as an engine's \
                     default network has none",
                ))
            }
            Ok(Err(error)) => Err(ProxyError::because(ErrorCode::DnsFailed, error)),
            Err(_elapsed) => Err(ErrorCode::DnsTimeout.into()),
        }
    }

    #[expect(clippy::disallowed_methods, reason = "this is `upstream` resolving")]
    async fn ask(self, question: &Question) -> io::Result<Vec<Ipv4Addr>> {
        let mut result = match self.docker.connect(SocketAddr::V4(DOCKER_SERVER)).await {
            Ok(stream) => return question.ask_over_tcp(stream).await,
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Err(error),
            Err(error) => return Err(error),
        };

        // Side by side, as a server that lacks the name may be slow to say so.
        let ask = |socket| question.ask_over_udp(socket);
        let mut answers: FuturesUnordered<_> = self.podman.into_iter().map(ask).collect();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(addresses) if !addresses.is_empty() => return Ok(addresses),
                answer => result = result.or(answer),
            }
        }
        result
    }
}

/// A query for the IPv4 addresses of one name.
struct Question {
    query: Message,
    bytes: Vec<u8>,
}

impl Question {
    fn new(name: &DnsName) -> io::Result<Self> {
        let name = Name::from_ascii(format!("{}.", name.as_str())).map_err(io::Error::other)?;
        // This has a random id, and does not ask for recursion.
        let mut query = Message::query();
        query.add_query(Query::query(name, RecordType::A));
        let bytes = query.to_vec().map_err(io::Error::other)?;
        Ok(Self { query, bytes })
    }

    async fn ask_over_tcp(&self, mut stream: TcpStream) -> io::Result<Vec<Ipv4Addr>> {
        let length = u16::try_from(self.bytes.len()).map_err(io::Error::other)?;
        let framed = [&length.to_be_bytes()[..], &self.bytes].concat();
        stream.write_all(&framed).await?;
        let mut reply = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut reply).await?;
        self.read_reply(&reply)
    }

    /// Asks until there is a reply, so the caller must set a deadline.
    async fn ask_over_udp(&self, socket: std::net::UdpSocket) -> io::Result<Vec<Ipv4Addr>> {
        let socket = UdpSocket::from_std(socket)?;
        let mut reply = [0; MAX_DATAGRAM_BYTES];
        loop {
            socket.send(&self.bytes).await?;
            if let Ok(received) = timeout(RESEND_DELAY, socket.recv(&mut reply)).await {
                return self.read_reply(&reply[..received?]);
            }
        }
    }

    /// Only the name's own records count. An engine gives no alias, so one comes from outside.
    fn read_reply(&self, bytes: &[u8]) -> io::Result<Vec<Ipv4Addr>> {
        let reply = Message::from_vec(bytes).map_err(io::Error::other)?;
        if reply.metadata.id != self.query.metadata.id
            || reply.metadata.message_type != MessageType::Response
        {
            return Err(io::Error::other("the reply is for another query"));
        }
        if reply.metadata.response_code != ResponseCode::NoError {
            return Ok(Vec::new());
        }
        let was_asked_for = |name| self.query.queries.iter().any(|query| query.name == name);
        let addresses = reply
            .answers
            .into_iter()
            .filter_map(|record| match record.data {
                RData::A(address) if was_asked_for(record.name) => Some(address.0),
                _ => None,
            });
        Ok(addresses.collect())
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::Record;

    use super::*;

    #[test]
    fn only_an_answer_to_the_question_gives_addresses() {
        let question = Question::new(&"db".parse().unwrap()).unwrap();
        assert!(!question.query.metadata.recursion_desired);
        let address = Ipv4Addr::new(172, 18, 0, 3);
        let read = |name: &str, change: fn(&mut Message)| {
            let mut reply = question.query.clone().into_response();
            let name = Name::from_ascii(name).unwrap();
            reply.add_answer(Record::from_rdata(name, 0, RData::A(address.into())));
            change(&mut reply);
            question.read_reply(&reply.to_vec().unwrap()).ok()
        };
        let fail = |reply: &mut Message| reply.metadata.response_code = ResponseCode::ServFail;

        assert_eq!(read("db.", |_| {}), Some(vec![address]));
        assert_eq!(read("other.", |_| {}), Some(vec![]));
        assert_eq!(read("db.", fail), Some(vec![]));
        assert_eq!(read("db.", |reply| reply.metadata.id ^= 1), None);
        assert!(question.read_reply(&question.bytes).is_err());
        assert!(question.read_reply(&[1, 2, 3]).is_err());
    }
}
