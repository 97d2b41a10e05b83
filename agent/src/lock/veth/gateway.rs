//! A run's gateway: a network namespace that holds only the run's listeners, and in which every
//! address is local.
//!
//! The namespace has no process and no name. The kernel removes it, together with its veth, once
//! the listeners and their connections have closed.

use std::{
    fs::File,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
    os::fd::{AsFd, OwnedFd},
};

use nix::sys::socket::{setsockopt, sockopt};
use postern_common::{GATEWAY_PORT, Ports};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::filters::{self, Classifier, Direction};
use crate::{
    lock::listeners::{self, Listeners},
    netlink::{
        self, Body, CREATE, EXCLUSIVE, Netlink,
        interfaces::{self, Interface, LOOPBACK_INDEX},
    },
    network_namespace::in_new_network_namespace,
};

const NODE_END_NAME: &str = "postern%d";
const INNER_END_NAME: &str = "gateway";
const DNS_PORT: u16 = 53;
/// The routing table for packets from the sandbox. The main table is for the replies.
const ARRIVALS_TABLE: u8 = 100;
const FR_ACT_TO_TBL: u8 = 1;
const FRA_IIFNAME: u16 = 3;

/// A gateway whose veth is still down.
pub struct Gateway {
    inside: Netlink,
    inner_index: u32,
    /// The index of the veth's end on the node.
    pub node_index: u32,
    listeners: Listeners,
}

impl Gateway {
    /// `netns_cookie` is that of the sandbox's namespace.
    pub fn create(node: &mut Netlink, netns_cookie: u64) -> io::Result<Self> {
        let (namespace, mut inside, listeners) = in_new_network_namespace(|| {
            let namespace = File::open("/proc/thread-self/ns/net")?;
            Ok((namespace, Netlink::open()?, bind(netns_cookie)?))
        })?;
        interfaces::add_veth(node, NODE_END_NAME, INNER_END_NAME, namespace.as_fd())?;
        let inner_end = Interface::all(&mut inside)?
            .into_iter()
            .find(|interface| interface.name == INNER_END_NAME)
            .ok_or_else(netlink::malformed)?;
        Ok(Self {
            inside,
            inner_index: inner_end.index,
            node_index: inner_end.peer_index.ok_or_else(netlink::malformed)?,
            listeners,
        })
    }

    /// Brings the veth up, so the node's end must have its filters. `program` is `in_gateway`.
    pub fn start(mut self, node: &mut Netlink, program: &Classifier) -> io::Result<Listeners> {
        let inside = &mut self.inside;
        filters::attach(inside, self.inner_index, Direction::Ingress, program)?;
        interfaces::bring_up_without_arp(inside, LOOPBACK_INDEX)?;
        // The end that comes up last has a carrier at once, and only the inner end sends.
        interfaces::bring_up_without_arp(node, self.node_index)?;
        interfaces::bring_up_without_arp(inside, self.inner_index)?;
        self.add_routes(libc::AF_INET as u8)?;
        // On a node that has turned IPv6 off, the sandbox's IPv6 gets no answer.
        if let Err(error) = self.add_routes(libc::AF_INET6 as u8) {
            tracing::debug!("the gateway has no IPv6: {error}");
        }
        Ok(self.listeners)
    }

    /// Makes every address local for a packet that arrives, and sends all replies to the veth.
    fn add_routes(&mut self, family: u8) -> io::Result<()> {
        let arrivals = route_header(family, ARRIVALS_TABLE, libc::RT_SCOPE_HOST, libc::RTN_LOCAL)
            .number(libc::RTA_OIF, LOOPBACK_INDEX);
        let main_table = libc::RT_TABLE_MAIN;
        let replies = route_header(family, main_table, libc::RT_SCOPE_LINK, libc::RTN_UNICAST)
            .number(libc::RTA_OIF, self.inner_index);
        // `struct fib_rule_hdr`.
        let rule = [
            family,
            0,
            0,
            0,
            ARRIVALS_TABLE,
            0,
            0,
            FR_ACT_TO_TBL,
            0,
            0,
            0,
            0,
        ];
        let rule = Body::new(&rule).text(FRA_IIFNAME, INNER_END_NAME);

        let flags = CREATE | EXCLUSIVE;
        self.inside.request(libc::RTM_NEWROUTE, flags, arrivals)?;
        self.inside.request(libc::RTM_NEWROUTE, flags, replies)?;
        self.inside.request(libc::RTM_NEWRULE, flags, rule)?;
        Ok(())
    }
}

/// `struct rtmsg`, for a default route.
fn route_header(family: u8, table: u8, scope: u8, kind: u8) -> Body {
    let origin = libc::RTPROT_STATIC;
    Body::new(&[family, 0, 0, 0, table, origin, scope, kind, 0, 0, 0, 0])
}

fn bind(netns_cookie: u64) -> io::Result<Listeners> {
    let (tcp, dns) = bind_pair(Ipv4Addr::UNSPECIFIED.into())?;
    let mut listeners = Listeners {
        netns_cookie,
        ports: Ports {
            tcp4: GATEWAY_PORT,
            dns4: DNS_PORT,
            ..Ports::default()
        },
        tcp: vec![tcp],
        dns: vec![dns],
    };
    if let Ok((tcp, dns)) = bind_pair(Ipv6Addr::UNSPECIFIED.into()) {
        listeners.ports.tcp6 = GATEWAY_PORT;
        listeners.ports.dns6 = DNS_PORT;
        listeners.tcp.push(tcp);
        listeners.dns.push(dns);
    }
    Ok(listeners)
}

fn bind_pair(address: IpAddr) -> io::Result<(TcpListener, UdpSocket)> {
    let tcp = bind_transparent((address, GATEWAY_PORT).into(), SocketType::STREAM)?;
    let tcp = TcpListener::from(tcp);
    listeners::listen(&tcp)?;

    let dns = bind_transparent((address, DNS_PORT).into(), SocketType::DGRAM)?;
    // The stub answers from the address that each query was sent to.
    match address {
        IpAddr::V4(_) => setsockopt(&dns, sockopt::Ipv4PacketInfo, &true)?,
        IpAddr::V6(_) => setsockopt(&dns, sockopt::Ipv6RecvPacketInfo, &true)?,
    }
    Ok((tcp, dns.into()))
}

/// A transparent socket may send from an address that no interface has.
fn bind_transparent(address: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, kind, flags, None)?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, true)?;
    }
    setsockopt(&socket, sockopt::IpTransparent, &true)?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}
