//! The kinds of packet that both the cgroup's filter and the veth's tell apart.

/// Whether a TCP segment with these flags is anything but the SYN that opens a connection.
#[inline(always)]
pub fn is_reply(flags: u32) -> bool {
    const SYN: u32 = 0x02;
    const ACK: u32 = 0x10;
    flags & (SYN | ACK) != SYN
}

/// Whether this is a network stack's own neighbour discovery or multicast report. `first_byte` is
/// the one after the IP header.
#[inline(always)]
pub fn is_discovery(protocol: u32, first_byte: u32) -> bool {
    const HOP_BY_HOP: u32 = 0;
    const IGMP: u32 = 2;
    const ICMPV6: u32 = 58;
    matches!(
        (protocol, first_byte),
        (IGMP, _) | (ICMPV6, 130..=143) | (HOP_BY_HOP, ICMPV6)
    )
}
