//! `connect` and `sendmsg`: steer TCP to the proxy and UDP port 53 to the DNS stub, and refuse the
//! rest.

use aya_ebpf::{
    EbpfContext, helpers::bpf_get_netns_cookie, macros::cgroup_sock_addr, programs::SockAddrContext,
};
use aya_log_ebpf::debug;
use postern_common::DropReason;

use crate::{
    ALLOW, DNS_PORT, IPPROTO_TCP, IPPROTO_UDP, REFUSE, drops,
    endpoint::{Call, Endpoint},
    maps::{self, Steered},
};

#[cgroup_sock_addr(connect4)]
fn connect4(context: SockAddrContext) -> i32 {
    steer::<false, false>(Call(context))
}

#[cgroup_sock_addr(connect6)]
fn connect6(context: SockAddrContext) -> i32 {
    steer::<true, false>(Call(context))
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg4(context: SockAddrContext) -> i32 {
    steer::<false, true>(Call(context))
}

#[cgroup_sock_addr(sendmsg6)]
fn sendmsg6(context: SockAddrContext) -> i32 {
    steer::<true, true>(Call(context))
}

/// `SENDING` is true for `sendmsg`, and false for `connect`.
#[inline(always)]
fn steer<const V6: bool, const SENDING: bool>(call: Call<V6>) -> i32 {
    let run = maps::run();
    let asked = call.endpoint();
    let protocol = call.protocol();
    // A pod's gate retries until the listeners are up, so those refusals are not reported.
    let refuse = |reason| match reason {
        DropReason::Closed if asked.is_gate() => REFUSE,
        _ => drops::refuse(reason, asked, protocol),
    };

    // SAFETY: the context is valid while the program runs.
    if unsafe { bpf_get_netns_cookie(call.0.as_ptr()) } != run.netns_cookie {
        // Another namespace's loopback may be the node's.
        return refuse(DropReason::Closed);
    }
    if asked.port != DNS_PORT && asked.is_own_loopback() {
        let is_service = protocol == IPPROTO_TCP && maps::is_loopback_service(run.cgroup_id, asked);
        if !is_service {
            return ALLOW;
        }
    }

    let is_v4 = asked.as_v4().is_some();
    let (port4, port6) = match protocol {
        IPPROTO_TCP => (run.ports.tcp4, run.ports.tcp6),
        IPPROTO_UDP if asked.port == DNS_PORT => (run.ports.dns4, run.ports.dns6),
        // Resolvers sort their answers by connecting to each, and browsers try QUIC first. This is
        // not reported: nothing was sent, and the policy allows the name.
        _ if !SENDING && asked.is_synthetic() => return REFUSE,
        _ => return refuse(DropReason::Datagram),
    };
    let port = if is_v4 { port4 } else { port6 };
    if port == 0
        || !maps::store_steered(
            call.socket(),
            Steered {
                asked,
                given_port: port.into(),
            },
        )
    {
        return refuse(DropReason::Closed);
    }
    call.set_endpoint(Endpoint::loopback(is_v4, port));
    debug!(
        &call.0,
        "cgroup {}: steered port {} to {}", run.cgroup_id, asked.port, port
    );
    ALLOW
}
