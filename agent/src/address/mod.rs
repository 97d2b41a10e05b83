//! Hosts, and which addresses may be dialled.

mod host;
mod table;

pub use host::{Authority, BadHost, DnsName, Host};
pub use table::{AddressRefusal, NodeAddresses, Ranges, is_metadata, judge};
