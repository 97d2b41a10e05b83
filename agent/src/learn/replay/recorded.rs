//! Recovers from an audit record what the run asked for, and what was decided at the time.

use http::Method;

use super::finding::{PolicyDecision, UnjudgedReason};
use crate::{address::Authority, audit::Record, error::ErrorCode, policy::Transport};

const HOST_NOT_LOGGED: UnjudgedReason = "it was counted in a flood, without its host";

pub fn host<'a>(record: &'a Record) -> Result<&'a str, UnjudgedReason> {
    record.host.as_deref().ok_or(HOST_NOT_LOGGED)
}

pub fn authority(record: &Record) -> Result<Authority, UnjudgedReason> {
    Ok(Authority {
        host: host(record)?.parse().map_err(|_| HOST_NOT_LOGGED)?,
        port: record.port.ok_or(HOST_NOT_LOGGED)?,
    })
}

/// The method of an HTTP request. `None` if the record is of a tunnel.
pub fn method(record: &Record) -> Option<Method> {
    let method: Method = record.method.as_deref()?.parse().ok()?;
    (method != Method::CONNECT).then_some(method)
}

/// A record has `auth` once the policy has allowed the request, even if a limit then stopped it.
pub fn was_allowed_by_policy(record: &Record) -> bool {
    record.auth.is_some()
}

/// What the policy decided at the time.
pub fn decision(record: &Record) -> PolicyDecision {
    match record.code {
        Some(code) if !was_allowed_by_policy(record) => PolicyDecision::refused(code),
        _ => PolicyDecision::Allowed {
            credential: record.credential.clone(),
        },
    }
}

/// Whether the request came over TLS. `transport` is what the policy now has for its host and port.
pub fn used_tls(record: &Record, port: u16, transport: Transport) -> bool {
    if record.protocol.as_deref() == Some("cleartext") {
        return false;
    }
    match record.code {
        Some(ErrorCode::CleartextNotAllowed) => return false,
        Some(ErrorCode::TlsNotExpected) => return true,
        _ => {}
    }
    match port {
        80 => false,
        443 => true,
        // A refusal's record does not say, so the request is taken to match its service.
        _ => was_allowed_by_policy(record) || transport != Transport::Http,
    }
}
