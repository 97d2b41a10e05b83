//! Sandboxes of the real runsc.

mod host_network;
