//! The filters on the veth between the node and a run's gateway. They join the gateway to one
//! sandbox, and to nothing else.

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_NETNS, bpf_sock},
    helpers::{bpf_sk_assign, bpf_sk_release, bpf_skc_lookup_tcp},
    macros::classifier,
    programs::TcContext,
};
use postern_common::GATEWAY_PORT;

use super::{
    frame::{self, GATEWAY_MAC, Packet},
    maps::{self, REDIRECTS},
    verdict::{self, DROP, PASS},
};
use crate::{IPPROTO_TCP, IPPROTO_UDP};

/// On the node's end: whoever reaches the gateway acts as the run, so the node sends it nothing.
#[classifier]
fn to_gateway(_: TcContext) -> i32 {
    DROP
}

/// On the node's end: hands the listeners' packets to the sandbox, whatever their addresses.
#[classifier]
fn from_gateway(frame: TcContext) -> i32 {
    if let Some(sandbox) = REDIRECTS.get_ifindex(frame::ifindex(&frame))
        && let Some(veth) = maps::veth(sandbox)
        && let Some(packet) = Packet::read(&frame)
        && matches!(packet.protocol, IPPROTO_TCP | IPPROTO_UDP)
        && frame::set_macs(&frame, GATEWAY_MAC, veth.sandbox_mac).is_some()
    {
        return verdict::deliver_across(&frame, sandbox);
    }
    DROP
}

/// Inside the gateway: gives a new connection to the proxy's listener, whatever its port. The
/// accepted socket's own address is then the one that the client asked for.
#[classifier]
fn in_gateway(frame: TcContext) -> i32 {
    let Some(packet) = Packet::read(&frame) else {
        return DROP;
    };
    if packet.protocol != IPPROTO_TCP {
        return PASS;
    }
    let source = packet.source.address;
    let destination = packet.destination.address;
    let ports = [packet.source.port, packet.destination.port].map(|port| (port as u16).to_be());
    if packet.source.as_v4().is_some() {
        let addresses = [source[3], destination[3]];
        assign_listener(&frame, Tuple { addresses, ports })
    } else {
        let addresses = [source, destination];
        assign_listener(&frame, Tuple { addresses, ports })
    }
}

/// One half of `struct bpf_sock_tuple`. Each pair is the source and then the destination.
#[repr(C)]
struct Tuple<A> {
    addresses: [A; 2],
    ports: [u16; 2],
}

#[inline(always)]
fn assign_listener<A>(frame: &TcContext, mut tuple: Tuple<A>) -> i32 {
    let connection = find_socket(frame, &mut tuple);
    if !connection.is_null() {
        // SAFETY: the look-up took a reference.
        unsafe { bpf_sk_release(connection.cast()) };
        return PASS;
    }
    // No connection comes from the port 0, so only the listener can match.
    tuple.ports = [0, GATEWAY_PORT.to_be()];
    let listener = find_socket(frame, &mut tuple);
    if listener.is_null() {
        return DROP;
    }
    // SAFETY: the context is valid, and the look-up took a reference.
    let result = unsafe {
        let result = bpf_sk_assign(frame.skb.skb.cast(), listener.cast(), 0);
        bpf_sk_release(listener.cast());
        result
    };
    if result == 0 { PASS } else { DROP }
}

/// Null, or a socket that the caller must release.
#[inline(always)]
fn find_socket<A>(frame: &TcContext, tuple: &mut Tuple<A>) -> *mut bpf_sock {
    let size = size_of::<Tuple<A>>() as u32;
    let namespace = BPF_F_CURRENT_NETNS as u64;
    let tuple = core::ptr::from_mut(tuple).cast();
    // SAFETY: the context is valid, and `size` bytes of the tuple are readable.
    unsafe { bpf_skc_lookup_tcp(frame.skb.skb.cast(), tuple, size, namespace, 0) }
}
