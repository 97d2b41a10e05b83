//! What a filter can do with a frame.

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC},
    helpers::bpf_redirect_peer,
    programs::TcContext,
};

pub const DROP: i32 = TC_ACT_SHOT;
/// Lets the frame go on to the interface's other filters, such as those of a network policy.
pub const PASS: i32 = TC_ACT_UNSPEC;

const PACKET_HOST: u32 = 0;

/// Has the kernel take the frame for its own, whatever hardware address the frame arrived with.
#[inline(always)]
pub fn mark_as_received(frame: &TcContext) -> Option<()> {
    frame.change_type(PACKET_HOST).ok()
}

/// Delivers the frame at the far end of the veth `ifindex`. The filters on the near end do not
/// run, so they can drop everything that comes any other way.
#[inline(always)]
pub fn deliver_across(frame: &TcContext, ifindex: u32) -> i32 {
    if mark_as_received(frame).is_none() {
        return DROP;
    }
    // SAFETY: the helper takes only integers.
    unsafe { bpf_redirect_peer(ifindex, 0) as i32 }
}
