//! Hints for a run that has no policy file to edit.

use super::presets::PresetService;
use crate::{address::Host, audit::Record, error::ErrorCode};

/// The refusals whose hint is about the client or the machine, and not about the policy.
const NOT_ABOUT_THE_POLICY: [ErrorCode; 13] = [
    ErrorCode::AmbiguousPath,
    ErrorCode::AuditUnavailable,
    ErrorCode::CredentialUnavailable,
    ErrorCode::DatagramBlocked,
    ErrorCode::EgressBlocked,
    ErrorCode::HandshakeFailed,
    ErrorCode::MethodRefused,
    ErrorCode::ModelUnpriced,
    ErrorCode::Override,
    ErrorCode::RecordTypeRefused,
    ErrorCode::SocketBlocked,
    ErrorCode::TunnelOnly,
    ErrorCode::WrongHost,
];

/// `hint` is the one for a policy file.
pub fn reword(hint: String, record: &Record, presets: &[PresetService]) -> String {
    if record
        .code
        .is_some_and(|code| NOT_ABOUT_THE_POLICY.contains(&code))
    {
        return hint;
    }
    match flag_for(record, presets) {
        Some(flag) => format!("run again with `{flag}`"),
        None => format!("write the policy out with `postern init`, and {hint}"),
    }
}

fn flag_for(record: &Record, presets: &[PresetService]) -> Option<String> {
    let host: Host = record.host.as_deref()?.parse().ok()?;
    match record.code? {
        ErrorCode::HostNotAllowed | ErrorCode::PortNotAllowed if host.is_loopback() => {
            Some(format!("--host-port {}", record.port?))
        }
        ErrorCode::HostNotAllowed => match host.text().as_ref() {
            "github.com" | "api.github.com" => Some("--with github".into()),
            "gitlab.com" => Some("--with gitlab".into()),
            _ => None,
        },
        _ => presets
            .iter()
            .filter(|preset| preset.is_on_host_of(record))
            .find_map(|preset| preset.with_flag_for(record)),
    }
}
