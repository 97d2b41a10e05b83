//! Routing netlink: reading and changing the interfaces, routes and filters of a network namespace.

pub mod interfaces;
mod socket;

pub use socket::{Attributes, Body, CREATE, DUMP, EXCLUSIVE, Netlink, malformed, u32_at};
