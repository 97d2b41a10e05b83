//! `cgroup_skb`: only the loopback interface passes, whatever the address and however old the socket.

use aya_ebpf::{macros::cgroup_skb, programs::SkBuffContext};
use postern_common::{Address, DropReason};

use crate::{ALLOW, IPPROTO_TCP, IPPROTO_UDP, REFUSE, drops, endpoint::Endpoint};

/// The same in every network namespace.
const LOOPBACK_INDEX: u32 = 1;

#[cgroup_skb(egress)]
fn egress(packet: SkBuffContext) -> i32 {
    // SAFETY: the context is valid while the program runs.
    if unsafe { (*packet.skb.skb).ifindex } == LOOPBACK_INDEX {
        return ALLOW;
    }
    if is_discovery(&packet).unwrap_or(false) {
        return REFUSE;
    }
    let (peer, protocol) = far_end::<true>(&packet).unwrap_or_default();
    drops::refuse(DropReason::Egress, peer, protocol)
}

#[cgroup_skb(ingress)]
fn ingress(packet: SkBuffContext) -> i32 {
    // SAFETY: the context is valid while the program runs.
    if unsafe { (*packet.skb.skb).ingress_ifindex } == LOOPBACK_INDEX {
        return ALLOW;
    }
    let (peer, protocol) = far_end::<false>(&packet).unwrap_or_default();
    drops::refuse(DropReason::Ingress, peer, protocol)
}

/// The kernel's own neighbour discovery and multicast reports count as the cgroup's, if the namespace was
/// made from within it. They are dropped too, but are no cause for alarm.
#[inline(always)]
fn is_discovery(packet: &SkBuffContext) -> Option<bool> {
    const IGMP: u8 = 2;
    const HOP_BY_HOP: u8 = 0;
    const ICMPV6: u8 = 58;
    let byte = |offset| packet.load::<u8>(offset).ok();
    if byte(0)? >> 4 == 4 {
        return Some(byte(9)? == IGMP);
    }
    Some(byte(6)? == HOP_BY_HOP || byte(6)? == ICMPV6 && (130..=143).contains(&byte(40)?))
}

/// For the record only: no verdict rests on it.
#[inline(always)]
fn far_end<const OUTBOUND: bool>(packet: &SkBuffContext) -> Option<(Endpoint, u32)> {
    let first: u8 = packet.load(0).ok()?;
    let (mut peer, protocol, header_length) = if first >> 4 == 4 {
        let address = packet.load(if OUTBOUND { 16 } else { 12 }).ok()?;
        (Endpoint::v4(address, 0), packet.load::<u8>(9).ok()?, usize::from(first & 0xf) * 4)
    } else {
        let address: Address = packet.load(if OUTBOUND { 24 } else { 8 }).ok()?;
        (Endpoint { address, port: 0 }, packet.load::<u8>(6).ok()?, 40)
    };
    if matches!(protocol.into(), IPPROTO_TCP | IPPROTO_UDP) {
        peer.port = u16::from_be(packet.load(header_length + if OUTBOUND { 2 } else { 0 }).ok()?).into();
    }
    Some((peer, protocol.into()))
}
