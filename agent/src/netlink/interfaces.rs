//! Reading and changing the network interfaces of a namespace.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsRawFd, BorrowedFd},
};

use postern_common::MacAddress;

use super::socket::{self, Attributes, Body, CREATE, DUMP, EXCLUSIVE, Netlink};

/// The size of `struct ifinfomsg`.
const LINK_HEADER_BYTES: usize = 16;
/// The size of `struct ifaddrmsg`.
const ADDRESS_HEADER_BYTES: usize = 8;
const IFLA_XDP_ATTACHED: u16 = 2;
const VETH_INFO_PEER: u16 = 1;
const NETNSA_NSID: u16 = 1;
const NETNSA_FD: u16 = 3;

pub const LOOPBACK_INDEX: u32 = 1;

/// A network interface, as the kernel describes it.
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub is_up: bool,
    pub is_veth: bool,
    pub has_xdp_program: bool,
    pub mac: Option<MacAddress>,
    /// For a veth, the index of the other end in that end's namespace.
    pub peer_index: Option<u32>,
    /// The id that this interface's namespace has for the other end's, unless they are the same.
    pub peer_namespace: Option<u32>,
}

impl Interface {
    pub fn all(netlink: &mut Netlink) -> io::Result<Vec<Self>> {
        let answers = netlink.request(libc::RTM_GETLINK, DUMP, link_header(0, 0))?;
        let parsed = answers.iter().map(|answer| Self::parse(answer));
        parsed.collect::<Option<_>>().ok_or_else(socket::malformed)
    }

    pub fn at(netlink: &mut Netlink, index: u32) -> io::Result<Self> {
        let answers = netlink.request(libc::RTM_GETLINK, 0, link_header(index, 0))?;
        let parsed = answers.first().and_then(|answer| Self::parse(answer));
        parsed.ok_or_else(socket::malformed)
    }

    fn parse(answer: &[u8]) -> Option<Self> {
        let attributes = Attributes::after(LINK_HEADER_BYTES, answer);
        let name = attributes.bytes(libc::IFLA_IFNAME)?.strip_suffix(&[0])?;
        let details = attributes.nested(libc::IFLA_LINKINFO);
        let xdp_mode = attributes.nested(libc::IFLA_XDP).bytes(IFLA_XDP_ATTACHED);
        let mac = attributes.bytes(libc::IFLA_ADDRESS);
        Some(Self {
            index: socket::u32_at(answer, 4)?,
            name: String::from_utf8_lossy(name).into_owned(),
            is_up: socket::u32_at(answer, 8)? & libc::IFF_UP as u32 != 0,
            is_veth: details.text(libc::IFLA_INFO_KIND) == Some("veth"),
            has_xdp_program: xdp_mode.is_some_and(|mode| mode != [0]),
            mac: mac.and_then(|mac| mac.try_into().ok()),
            peer_index: attributes.number(libc::IFLA_LINK),
            peer_namespace: attributes.number(libc::IFLA_LINK_NETNSID),
        })
    }

    pub fn addresses(&self, netlink: &mut Netlink) -> io::Result<Vec<IpAddr>> {
        let request = Body::new(&[0; ADDRESS_HEADER_BYTES]);
        let answers = netlink.request(libc::RTM_GETADDR, DUMP, request)?;
        let addresses = answers
            .iter()
            .filter(|answer| socket::u32_at(answer, 4) == Some(self.index))
            .filter_map(|answer| parse_address(answer));
        Ok(addresses.collect())
    }
}

fn parse_address(answer: &[u8]) -> Option<IpAddr> {
    let attributes = Attributes::after(ADDRESS_HEADER_BYTES, answer);
    // If there are both, the second is the peer of a point-to-point link.
    let local = attributes.bytes(libc::IFA_LOCAL);
    let bytes = local.or(attributes.bytes(libc::IFA_ADDRESS))?;
    if let Ok(v4) = <[u8; 4]>::try_from(bytes) {
        return Some(v4.into());
    }
    Some(<[u8; 16]>::try_from(bytes).ok()?.into())
}

/// `struct ifinfomsg`. In a request for a change, it sets `flags` and leaves the other flags alone.
fn link_header(index: u32, flags: i32) -> Body {
    let family_and_type = 0;
    let flags = flags as u32;
    Body::new(bytemuck::bytes_of(&[family_and_type, index, flags, flags]))
}

/// Brings an interface up, and has it send to any address without first asking for a neighbour.
pub fn bring_up_without_arp(netlink: &mut Netlink, index: u32) -> io::Result<()> {
    let header = link_header(index, libc::IFF_UP | libc::IFF_NOARP);
    netlink.request(libc::RTM_SETLINK, 0, header)?;
    Ok(())
}

/// Makes a veth whose other end is in `peer_namespace`. The kernel puts a number for a `%d`.
pub fn add_veth(
    netlink: &mut Netlink,
    name: &str,
    peer_name: &str,
    peer_namespace: BorrowedFd,
) -> io::Result<()> {
    let peer = link_header(0, 0)
        .text(libc::IFLA_IFNAME, peer_name)
        .number(libc::IFLA_NET_NS_FD, peer_namespace.as_raw_fd() as u32);
    let veth = Body::default().nested(VETH_INFO_PEER, peer);
    let details = Body::default()
        .text(libc::IFLA_INFO_KIND, "veth")
        .nested(libc::IFLA_INFO_DATA, veth);
    let request = link_header(0, 0)
        .text(libc::IFLA_IFNAME, name)
        .nested(libc::IFLA_LINKINFO, details);
    netlink.request(libc::RTM_NEWLINK, CREATE | EXCLUSIVE, request)?;
    Ok(())
}

/// The id that the socket's namespace has for `other`, as in [`Interface::peer_namespace`].
pub fn namespace_id(netlink: &mut Netlink, other: BorrowedFd) -> io::Result<Option<u32>> {
    const HEADER: [u8; 4] = [0; 4];
    const NOT_ASSIGNED: u32 = u32::MAX;
    let request = Body::new(&HEADER).number(NETNSA_FD, other.as_raw_fd() as u32);
    let answers = netlink.request(libc::RTM_GETNSID, 0, request)?;
    let answer = answers.first().ok_or_else(socket::malformed)?;
    let id = Attributes::after(HEADER.len(), answer).number(NETNSA_NSID);
    Ok(id.filter(|id| *id != NOT_ASSIGNED))
}
