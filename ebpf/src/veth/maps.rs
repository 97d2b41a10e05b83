//! The maps of the veth filters, and safe access to them.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    btf_maps::{DevMapHash, HashMap, LpmTrie, LruHashMap, lpm_trie::Key},
    macros::btf_map,
};
use postern_common::{Address, MAX_RUNS, MacAddress, Opening, VethConfig};

// The settings of each locked veth, by the index of its end on the node.
#[btf_map]
static VETHS: HashMap<u32, VethConfig, MAX_RUNS, { BPF_F_NO_PREALLOC as usize }> = HashMap::new();

// Each locked veth, under its own index. The kernel removes a deleted interface from a map of this
// type, so the daemon never takes a later interface with the same index for the veth.
#[btf_map]
static LIVE_VETHS: DevMapHash<MAX_RUNS> = DevMapHash::new();

// From a sandbox's veth to its gateway's, and back. A gateway goes when the daemon's sockets in it
// close, and the kernel then removes the way to it.
#[btf_map]
pub static REDIRECTS: DevMapHash<{ 2 * MAX_RUNS }> = DevMapHash::new();

// Each sandbox's own IP addresses, with the port 0.
#[btf_map]
static ADDRESSES: LpmTrie<Opening, u8, { 1 << 18 }> = LpmTrie::new();

/// A connection that a peer has made to an open port.
#[repr(C)]
pub struct Call {
    pub opening: Opening,
    /// Without it, the sandbox could connect from its open port to any port of a caller's.
    pub peer_port: u32,
}

// The hardware address from which each call last came. Every packet from the peer writes its entry
// again, so only a connection that has been idle for long is evicted.
#[btf_map]
pub static CALLERS: LruHashMap<Call, MacAddress, 16_384> = LruHashMap::new();

#[inline(always)]
pub fn veth(ifindex: u32) -> Option<VethConfig> {
    // SAFETY: the value is copied at once, and any bytes are a valid value.
    unsafe { VETHS.get(ifindex) }.copied()
}

#[inline(always)]
pub fn is_own_address(cgroup_id: u64, address: Address) -> bool {
    let entry = Opening {
        cgroup_id: cgroup_id.to_ne_bytes(),
        port: 0,
        peer: address,
    };
    let key = Key::new(Opening::FIXED_BITS + 128, entry);
    ADDRESSES.get(&key).is_some()
}

#[inline(always)]
pub fn caller(call: &Call) -> Option<MacAddress> {
    // SAFETY: the value is copied at once, and any bytes are a valid value.
    unsafe { CALLERS.get(call) }.copied()
}
