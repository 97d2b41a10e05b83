//! Hints for a host that may be another container, as its name has no dot.

use crate::{
    address::{AddressRefusal, DnsName},
    audit::Record,
    error::ErrorCode,
    upstream::NO_ADDRESS,
};

const ADVICE: &str = "if it is another container, set `upstream: {neighbour: true}`";

/// `hint` is the one for any other host.
pub fn reword(hint: Option<String>, record: &Record) -> Option<String> {
    let name = record.host.as_deref().map(str::parse::<DnsName>);
    if !matches!(name, Some(Ok(name)) if name.could_be_neighbour()) {
        return hint;
    }
    let detail = record.detail.as_deref();
    let is_because = |reason: AddressRefusal| detail == Some(&reason.to_string());
    match record.code? {
        ErrorCode::HostNotAllowed => Some(format!("{} and, {ADVICE}", hint?)),
        ErrorCode::DnsFailed if detail == Some(NO_ADDRESS) => Some(ADVICE.into()),
        ErrorCode::AddressRefused if is_because(AddressRefusal::NotNeighbour) => {
            Some("start a container of this name on one of the run's networks".into())
        }
        ErrorCode::AddressRefused if is_because(AddressRefusal::NeighbourNotOpenable) => {
            Some("add the network's range to `allowAddresses` in the configuration".into())
        }
        _ => hint,
    }
}
