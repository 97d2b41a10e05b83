//! Answering ARP and IPv6 neighbour solicitations, so that neither ever crosses the veth.
//!
//! A question that left would tell the link an address of the workload's choosing, and an answer
//! that left could claim a neighbour's address. Each function turns the frame into its answer.

use aya_ebpf::programs::TcContext;
use postern_common::{Address, MacAddress};

use super::frame::{self, ETHERNET_BYTES, IPPROTO_ICMPV6, IPV6_BYTES, Packet};
use crate::endpoint::Endpoint;

/// The start of an ARP message about IPv4 on Ethernet, up to and with the operation.
const ARP_REQUEST: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 1];
const ARP_REPLY: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 2];

const SOLICITATION: u32 = 135;
const ADVERTISEMENT: u8 = 136;

#[repr(C)]
struct Arp {
    start: [u8; 8],
    sender_mac: MacAddress,
    sender: [u8; 4],
    target_mac: MacAddress,
    target: [u8; 4],
}

/// A neighbour advertisement with its one option, from the IPv6 header's addresses on.
#[repr(C)]
struct Advertisement {
    source: Address,
    destination: Address,
    kind: u8,
    code: u8,
    checksum: u16,
    flags: [u8; 4],
    target: Address,
    option: [u8; 2],
    mac: MacAddress,
}

/// The length of the ICMPv6 part of an [`Advertisement`], and of a solicitation with one option.
const MESSAGE_BYTES: u16 = 32;

/// Answers an ARP request with `mac`, if `is_answered` holds for the address that it asks about.
#[inline(always)]
pub fn answer_arp(
    frame: &TcContext,
    mac: MacAddress,
    is_answered: impl Fn(Address) -> bool,
) -> Option<()> {
    let request: Arp = frame.load(ETHERNET_BYTES).ok()?;
    let sender = u32::from_ne_bytes(request.sender);
    let target = u32::from_ne_bytes(request.target);
    let is_request = u64::from_ne_bytes(request.start) == u64::from_ne_bytes(ARP_REQUEST);
    // A host that probes for its own address, or announces it, must not hear that it is taken.
    let is_about_sender = sender == 0 || sender == target;
    if !is_request || is_about_sender || !is_answered(Endpoint::v4(target, 0).address) {
        return None;
    }
    let reply = Arp {
        start: ARP_REPLY,
        sender_mac: mac,
        sender: request.target,
        target_mac: request.sender_mac,
        target: request.sender,
    };
    frame.store(ETHERNET_BYTES, &reply, 0).ok()?;
    frame::set_macs(frame, mac, request.sender_mac)
}

#[inline(always)]
pub fn is_solicitation(packet: &Packet) -> bool {
    packet.protocol == IPPROTO_ICMPV6 && packet.flags_or_type == SOLICITATION
}

/// As [`answer_arp`], for a `packet` that is a solicitation.
#[inline(always)]
pub fn answer_solicitation(
    frame: &TcContext,
    packet: &Packet,
    mac: MacAddress,
    is_answered: impl Fn(Address) -> bool,
) -> Option<()> {
    const PAYLOAD_LENGTH_OFFSET: usize = ETHERNET_BYTES + 4;
    const ADDRESSES_OFFSET: usize = ETHERNET_BYTES + 8;
    const TARGET_OFFSET: usize = ETHERNET_BYTES + IPV6_BYTES + 8;
    const ROUTER_SOLICITED_OVERRIDE: u8 = 0xe0;
    const TARGET_MAC_OPTION: [u8; 2] = [2, 1];

    let length = u16::from_be(frame.load(PAYLOAD_LENGTH_OFFSET).ok()?);
    let target: Address = frame.load(TARGET_OFFSET).ok()?;
    let [a, b, c, d] = packet.source.address;
    let is_probe = a | b | c | d == 0;
    let is_v6 = packet.source.as_v4().is_none();
    if !is_v6 || length != MESSAGE_BYTES || is_probe || !is_answered(target) {
        return None;
    }
    let mut answer = Advertisement {
        source: target,
        destination: packet.source.address,
        kind: ADVERTISEMENT,
        code: 0,
        checksum: 0,
        flags: [ROUTER_SOLICITED_OVERRIDE, 0, 0, 0],
        target,
        option: TARGET_MAC_OPTION,
        mac,
    };
    answer.checksum = checksum(&answer);
    let asker = frame::source_mac(frame)?;
    frame.store(ADDRESSES_OFFSET, &answer, 0).ok()?;
    frame::set_macs(frame, mac, asker)
}

/// ICMPv6's checksum covers the addresses, the length, the protocol and the message.
#[inline(always)]
fn checksum(answer: &Advertisement) -> u16 {
    const WORDS: usize = size_of::<Advertisement>() / 2;
    // SAFETY: the type has no padding, and is aligned for `u16`.
    let words = unsafe { &*core::ptr::from_ref(answer).cast::<[u16; WORDS]>() };
    let mut sum = u32::from(MESSAGE_BYTES.to_be()) + u32::from((IPPROTO_ICMPV6 as u16).to_be());
    for word in words {
        sum += u32::from(*word);
    }
    sum = (sum & 0xffff) + (sum >> 16);
    sum = (sum & 0xffff) + (sum >> 16);
    !(sum as u16)
}
