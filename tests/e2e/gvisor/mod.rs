//! Sandboxes of the real runsc.

mod gate;
mod host_network;
mod netstack;
