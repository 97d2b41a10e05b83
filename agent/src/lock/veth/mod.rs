//! The lock for a sandbox that has a network stack of its own: filters on the node's end of its
//! veth, which steer its TCP and DNS into the run's gateway. `ebpf/src/veth` has the programs.

mod filters;
mod gateway;
mod sandbox;
mod table;
mod veth_lock;

pub use sandbox::{SandboxVeth, UnsupportedNetwork};
pub use veth_lock::VethLock;
