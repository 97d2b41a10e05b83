//! `cgroup_skb`: the packet filter behind the socket hooks.
//!
//! Only packets on the loopback interface pass, whatever the address and however old the socket.
//! The one exception is TCP that comes in to an open port, and the replies to it.

use aya_ebpf::{macros::cgroup_skb, programs::SkBuffContext};
use postern_common::{Address, DropReason, OUTSIDE_RUN_MARK, Opening};

use crate::{ALLOW, IPPROTO_TCP, IPPROTO_UDP, REFUSE, drops, endpoint::Endpoint, headers, maps};

/// The index of the loopback interface, which is the same in every network namespace.
const LOOPBACK_INDEX: u32 = 1;

#[cgroup_skb(egress)]
fn egress(packet: SkBuffContext) -> i32 {
    // SAFETY: the context is valid while the program runs.
    if unsafe { (*packet.skb.skb).ifindex } == LOOPBACK_INDEX {
        return ALLOW;
    }
    let headers = Headers::read::<true>(&packet).unwrap_or_default();
    if headers.is_reply() && headers.is_on_open_port() {
        ALLOW
    } else if headers.is_discovery() {
        REFUSE
    } else {
        drops::refuse(DropReason::Egress, headers.peer, headers.protocol)
    }
}

#[cgroup_skb(ingress)]
fn ingress(packet: SkBuffContext) -> i32 {
    // SAFETY: the context is valid while the program runs.
    if unsafe { (*packet.skb.skb).ingress_ifindex } == LOOPBACK_INDEX {
        // Postern asks Docker's DNS server on this loopback, and the run must not answer instead.
        // SAFETY: as above.
        if unsafe { (*packet.skb.skb).mark } == OUTSIDE_RUN_MARK {
            return REFUSE;
        }
        return ALLOW;
    }
    let headers = Headers::read::<false>(&packet).unwrap_or_default();
    if headers.is_on_open_port() {
        ALLOW
    } else if headers.is_discovery() {
        REFUSE
    } else {
        let cgroup_id = maps::run().cgroup_id;
        drops::report_ingress(
            cgroup_id,
            headers.peer,
            headers.protocol,
            headers.local_port,
        );
        REFUSE
    }
}

/// The fields of a packet's IP and transport headers that the filter needs.
#[derive(Default)]
struct Headers {
    peer: Endpoint,
    protocol: u32,
    /// The port at the run's end.
    local_port: u32,
    /// TCP's flags. For other protocols, the first byte after the IP header, such as ICMP's type.
    flags_or_type: u32,
}

impl Headers {
    #[inline(always)]
    fn read<const OUTBOUND: bool>(packet: &SkBuffContext) -> Option<Self> {
        let byte = |offset| packet.load::<u8>(offset).ok().map(u32::from);
        let port = |offset| {
            packet
                .load(offset)
                .ok()
                .map(|port| u32::from(u16::from_be(port)))
        };
        // The offsets are those of the IPv4 header, and of the fixed IPv6 header.
        let version_and_length = byte(0)?;
        let (mut peer, protocol, transport) = if version_and_length >> 4 == 4 {
            let address = packet.load(if OUTBOUND { 16 } else { 12 }).ok()?;
            (
                Endpoint::v4(address, 0),
                byte(9)?,
                (version_and_length & 0xf) as usize * 4,
            )
        } else {
            let address: Address = packet.load(if OUTBOUND { 24 } else { 8 }).ok()?;
            (Endpoint { address, port: 0 }, byte(6)?, 40)
        };
        let mut local_port = 0;
        if matches!(protocol, IPPROTO_TCP | IPPROTO_UDP) {
            let source = port(transport)?;
            let destination = port(transport + 2)?;
            (local_port, peer.port) = if OUTBOUND {
                (source, destination)
            } else {
                (destination, source)
            };
        }
        let flags_or_type = byte(if protocol == IPPROTO_TCP {
            transport + 13
        } else {
            transport
        })?;
        Some(Self {
            peer,
            protocol,
            local_port,
            flags_or_type,
        })
    }

    #[inline(always)]
    fn is_on_open_port(&self) -> bool {
        let cgroup_id = maps::run().cgroup_id.to_ne_bytes();
        let opening = Opening {
            cgroup_id,
            port: self.local_port,
            peer: self.peer.address,
        };
        self.protocol == IPPROTO_TCP && maps::is_open_port(opening)
    }

    /// Whether this is anything but the SYN that opens a connection.
    #[inline(always)]
    fn is_reply(&self) -> bool {
        headers::is_reply(self.flags_or_type)
    }

    /// Whether this is the kernel's own neighbour discovery or multicast report. Those count as the
    /// cgroup's packets if the namespace was made from within the cgroup. They are dropped like
    /// any other, but are not reported.
    #[inline(always)]
    fn is_discovery(&self) -> bool {
        headers::is_discovery(self.protocol, self.flags_or_type)
    }
}
