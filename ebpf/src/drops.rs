//! Counting and reporting what the hooks refuse.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::helpers::bpf_ktime_get_ns;
use postern_common::{DropEvent, DropReason};

use crate::{
    REFUSE,
    endpoint::Endpoint,
    maps::{self, COUNTERS, DROPS},
};

/// Past this rate, a run's drops are only counted, so that one run cannot crowd another out of the
/// ring buffer.
const EVENTS_PER_SECOND: u64 = 64;

/// For a cgroup program: reports a drop, and returns the verdict that refuses it.
#[inline(always)]
pub fn refuse(reason: DropReason, peer: Endpoint, protocol: u32) -> i32 {
    report(maps::run().cgroup_id, reason, peer, protocol);
    REFUSE
}

/// Counts a drop for the run that has this cgroup, and describes it if the run's share allows.
#[inline(always)]
pub fn report(cgroup_id: u64, reason: DropReason, peer: Endpoint, protocol: u32) {
    count_and_describe(cgroup_id, reason, peer, protocol, 0);
}

/// As [`report`], for a packet that was sent to the run's `local_port`.
#[inline(always)]
pub fn report_ingress(cgroup_id: u64, peer: Endpoint, protocol: u32, local_port: u32) {
    count_and_describe(
        cgroup_id,
        DropReason::Ingress,
        peer,
        protocol,
        local_port as u16,
    );
}

#[inline(always)]
fn count_and_describe(
    cgroup_id: u64,
    reason: DropReason,
    peer: Endpoint,
    protocol: u32,
    local_port: u16,
) {
    let Some(counters) = COUNTERS.get_ptr_mut(cgroup_id) else {
        return;
    };
    // SAFETY: the pointer is to a map value. A race on the window costs at most a few extra
    // events.
    unsafe {
        let window = bpf_ktime_get_ns() / 1_000_000_000;
        if (*counters).window != window {
            (*counters).window = window;
            (*counters).events = 0;
        }
        if (*counters).events < EVENTS_PER_SECOND {
            (*counters).events += 1;
            let Endpoint { address, port } = peer;
            let port = port as u16;
            let protocol = protocol as u8;
            let reason = reason as u8;
            let _ = DROPS.output(
                DropEvent {
                    cgroup_id,
                    address,
                    port,
                    protocol,
                    reason,
                    local_port,
                    padding: 0,
                },
                0,
            );
        }
        // After the event, so that a total never includes an event that is still on its way.
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(
            &raw mut (*counters).totals[reason as usize],
            1,
        );
    }
}
