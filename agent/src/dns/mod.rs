//! The DNS stub. It answers from the run's scope, and asks nobody.

mod datagram;
mod names;
mod question;
mod stub;

pub use names::Names;
pub use stub::DnsStub;
