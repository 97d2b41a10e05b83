//! `tc`: the lock for a sandbox that has a network stack of its own, and writes whole frames to a
//! veth. No cgroup hook sees those frames.
//!
//! `sandbox.rs` has the filters on the node's end of that veth. They steer TCP and DNS, unchanged,
//! into the run's *gateway*: a network namespace that holds only the run's listeners. `gateway.rs`
//! has the filters on the gateway's own veth.

mod discovery;
mod frame;
mod gateway;
mod maps;
mod sandbox;
mod verdict;
