//! Suggests the change that would allow a refused request.
//!
//! A hint is for the person at the terminal, and is never sent to the run.

mod flags;
mod neighbours;
mod presets;

use std::collections::HashMap;

use presets::PresetService;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    address::{AddressRefusal, Host},
    audit::Record,
    document::Diagnostics,
    error::ErrorCode,
    policy::{BoundPolicy, CompileContext, Policy, literal_pattern},
    protocols,
    protocols::RefusedRequest,
    upstream::TlsCause,
};

/// The label of a run whose policy came from no file.
pub const FROM_FLAGS_LABEL: &str = "postern.fromFlags";

/// What hints need to know of the user's file. The default knows of no preset.
#[derive(Default)]
pub struct Hints {
    /// The name that the file has for each service.
    sources: HashMap<String, String>,
    presets: Vec<PresetService>,
    /// Whether the user gave no file, but only a profile and flags.
    is_from_flags: bool,
}

impl Hints {
    pub fn new(policy: &BoundPolicy) -> Self {
        let compiled = &policy.compiled;
        let with_source = |name: &String| (name.clone(), compiled.source_of(name).to_owned());
        Self {
            sources: compiled.expanded.keys().map(with_source).collect(),
            presets: PresetService::all(policy),
            is_from_flags: false,
        }
    }

    /// With true, a hint names a flag, or says how to get a file to edit.
    pub fn for_flags(self, is_from_flags: bool) -> Self {
        Self {
            is_from_flags,
            ..self
        }
    }

    /// The hints for a past run, from the `about` of its log's first record. `None` if that does
    /// not say which presets the run had, as a hint could then undo one.
    pub fn from_start_record(about: &Value) -> Option<Self> {
        let outline = Deserialize::deserialize(about.get("presets")?).ok()?;
        let parameters = Deserialize::deserialize(about.get("parameters")?).ok()?;
        let compiled = Policy::compile(outline, &CompileContext::default(), Diagnostics::default());
        let policy = BoundPolicy::new(compiled.ok()?, parameters).ok()?;
        let is_from_flags = about["labels"].get(FROM_FLAGS_LABEL).is_some();
        Some(Self::new(&policy).for_flags(is_from_flags))
    }

    /// `None` if the record is no refusal, or there is nothing to suggest.
    pub fn hint(&self, record: &Record) -> Option<String> {
        let hint = self.hint_for_file(record);
        if !self.is_from_flags {
            return neighbours::reword(hint, record);
        }
        Some(flags::reword(hint?, record, &self.presets))
    }

    fn hint_for_file(&self, record: &Record) -> Option<String> {
        let source = record.service.as_ref().map(|name| {
            let source = self.sources.get(name.as_str());
            source.map_or(name.as_str(), String::as_str)
        });
        let own_preset = self
            .presets
            .iter()
            .find(|preset| Some(preset.name.as_str()) == source);
        let on_host: Vec<_> = self
            .presets
            .iter()
            .filter(|preset| preset.is_on_host_of(record))
            .collect();
        let first_hint = || on_host.iter().find_map(|preset| preset.hint(record));

        match record.code? {
            ErrorCode::RequestDenied
                if let Some(preset) = own_preset
                    && !preset.has_own_deny_rule(record.rule.as_deref()?) =>
            {
                None
            }
            // With a detail, a protocol has a better hint.
            ErrorCode::RequestNotAllowed if record.detail.is_none() && !on_host.is_empty() => {
                first_hint()
            }
            ErrorCode::RefNotAllowed if let Some(preset) = own_preset => preset.hint(record),
            ErrorCode::RepositoryNotAllowed if own_preset.is_some() => first_hint(),
            // The record does not say which of several repositories a body was for.
            ErrorCode::OperationNotAllowed | ErrorCode::ArgumentNotAllowed
                if own_preset.is_some() && on_host.len() > 1 =>
            {
                None
            }
            ErrorCode::OperationNotAllowed if own_preset.is_some() => first_hint(),
            ErrorCode::ArgumentNotAllowed => own_preset?.argument_hint(record.detail.as_deref()?),
            ErrorCode::HostNotAllowed
                if self.presets.iter().any(PresetService::is_package_registry) =>
            {
                let hint = plain_hint(record, source)?;
                Some(format!(
                    "{hint} or, if it has a registry's files, list it in `downloadHosts` of that `preset`"
                ))
            }
            _ => plain_hint(record, source),
        }
    }
}

/// The hint for what no preset has decided. `service` is a name in the user's file.
fn plain_hint(record: &Record, service: Option<&str>) -> Option<String> {
    let host = record.host.as_deref().unwrap_or("HOST");
    let service = match service {
        Some(name) => format!("the service `{name}`"),
        None => "the service".into(),
    };
    let raise_run_limit = |key: &str| format!("raise `limits.{key}`");
    let raise_service_limit = |key: &str| format!("raise `limits.{key}` of {service}");

    let hint = match record.code? {
        // Services and their rules. A run can look up `*.example.com`, which is no host.
        ErrorCode::HostNotAllowed if host.parse::<Host>().is_err() => return None,
        ErrorCode::HostNotAllowed | ErrorCode::PortNotAllowed
            if let Some(port) = record.port
                && host.parse::<Host>().is_ok_and(|host| host.is_loopback()) =>
        {
            format!(
                "use the host as the policy writes it, or add a service with `host: \"{host}\"`, \
                 `port: {port}` and `upstream.allowAddresses`"
            )
        }
        ErrorCode::HostNotAllowed | ErrorCode::PortNotAllowed => match record.port {
            None | Some(443) => format!("add a service with `host: {host}`"),
            Some(port) => format!("add a service with `host: {host}` and `port: {port}`"),
        },
        // With a detail, a protocol has a better hint.
        ErrorCode::RequestNotAllowed if record.detail.is_none() => {
            let method = record.method.as_deref()?;
            let path = literal_pattern(record.path.as_deref().unwrap_or("/PATH"));
            let mut hint = format!("add `{method} {path}` to `allow` of {service}");
            if path.to_ascii_uppercase().contains("%2F") {
                hint += ". A `*` does not match an encoded slash, so write `*%2F*` for a segment that has one";
            }
            hint
        }
        ErrorCode::RequestDenied => {
            let rule = record.rule.as_deref()?;
            format!("narrow `{rule}` in `deny` of {service}")
        }

        ErrorCode::IngressBlocked if record.protocol.as_deref() == Some("tcp") => {
            format!("open the port {} in `inbound`", record.target.as_deref()?)
        }

        // Credentials.
        ErrorCode::CredentialConflict => "let only one of the host's services allow it".into(),
        ErrorCode::CredentialOutOfBounds => "its owner can widen `paths` of the credential".into(),
        ErrorCode::CredentialUnavailable => match &record.credential {
            Some(name) => format!("provide the secret of the credential `{name}`"),
            None => "provide the secret of the credential".into(),
        },

        // Connections.
        ErrorCode::CleartextNotAllowed => "use https, or set `cleartext: true`".into(),
        ErrorCode::TlsNotExpected => "use http, or remove `cleartext`".into(),
        ErrorCode::TunnelOnly => "send it through CONNECT, or without the proxy variable".into(),
        ErrorCode::AddressRefused
            if record
                .detail
                .as_deref()
                .is_some_and(AddressRefusal::says_denied) =>
        {
            "only the node's configuration can, and no policy".into()
        }
        ErrorCode::AddressRefused => {
            let address = record.address?;
            format!("if {address} is meant, list it in `upstream.allowAddresses`")
        }
        ErrorCode::WrongHost => {
            "connect by the name that the request carries, with no address pinned in the client"
                .into()
        }
        ErrorCode::HandshakeFailed => format!(
            "have the client trust $SSL_CERT_FILE or, if it pins certificates, give {host} \
             `tunnel: tls`"
        ),
        ErrorCode::TlsFailed => tls_hint(TlsCause::from_detail(record.detail.as_deref()?)?, host)?,
        // A reverse look-up has no host to give.
        ErrorCode::RecordTypeRefused if record.detail.as_deref() == Some("PTR") => return None,
        ErrorCode::RecordTypeRefused => {
            "look the record up outside the run, and give the client the result, such as the \
             server's host and port"
                .into()
        }
        ErrorCode::DatagramBlocked | ErrorCode::SocketBlocked | ErrorCode::EgressBlocked => {
            "only TCP can leave a run".into()
        }

        // Limits. With a detail, the limit that was reached is not one that a policy sets.
        ErrorCode::RequestTooLarge | ErrorCode::TooManyConnections if record.detail.is_some() => {
            return None;
        }
        ErrorCode::RequestTooLarge => raise_service_limit("requestBytes"),
        ErrorCode::ResponseTooLarge => raise_service_limit("responseBytes"),
        ErrorCode::OriginTimeout => raise_service_limit("responseTimeout"),
        ErrorCode::IdleTimeout => raise_service_limit("idleTimeout"),
        ErrorCode::SentBudgetSpent => raise_run_limit("sentBytes"),
        ErrorCode::ReceivedBudgetSpent => raise_run_limit("receivedBytes"),
        ErrorCode::InputTokensSpent => raise_run_limit("inputTokens"),
        ErrorCode::OutputTokensSpent => raise_run_limit("outputTokens"),
        ErrorCode::SpendLimitReached => raise_run_limit("spend"),
        ErrorCode::ModelUnpriced => "add the model to the `priceFile` of the configuration".into(),
        ErrorCode::CircuitOpen => "wait, or shorten `limits.breakerPause`".into(),
        ErrorCode::RateLimited => raise_run_limit("requestsPerSecond"),
        ErrorCode::TooManyConnections => raise_run_limit("connections"),

        // What no change of policy would fix.
        ErrorCode::AuditUnavailable => {
            "make room in the state folder, or raise `audit.maxBytes` in the configuration".into()
        }
        ErrorCode::AmbiguousPath => "send the path without dot segments or broken escapes".into(),
        ErrorCode::Override | ErrorCode::MethodRefused => {
            "send the method that is meant, in upper case".into()
        }

        code => protocols::hint(&RefusedRequest {
            code,
            service: &service,
            rule: record.rule.as_deref(),
            detail: record.detail.as_deref().unwrap_or_default(),
        })?,
    };
    Some(hint)
}

/// `None` if nothing in a policy would help.
fn tls_hint(cause: TlsCause, host: &str) -> Option<String> {
    let hint = match cause {
        TlsCause::UntrustedCertificate => {
            "give its CA's certificate, or its own if it is self-signed, in `upstream.caFile`"
                .into()
        }
        TlsCause::WrongName => "set `host` to one of the certificate's subject alternative names, \
                                and pin the address in `upstream.addresses` if need be"
            .into(),
        TlsCause::OutOfDate => "renew the certificate, or correct this machine's clock".into(),
        TlsCause::ClientCertificate => {
            format!(
                "give {host} a credential with `inject: clientCertificate`, or `tunnel: tls` so that \
                 the client presents its own certificate"
            )
        }
        TlsCause::CertificateRefused => {
            "use a certificate that the origin trusts, followed by its intermediates".into()
        }
        TlsCause::UnusableCertificate
        | TlsCause::Renegotiation
        | TlsCause::OldVersion
        | TlsCause::NoCommonCipher => format!(
            "change that on the origin, or give {host} `tunnel: tls`, so that the client makes \
             the TLS connection"
        ),
        TlsCause::UnknownName => "correct `host`, or the address in `upstream.addresses`".into(),
        TlsCause::NotTls => "correct `port` or, for plain HTTP, set `cleartext: true`".into(),
        TlsCause::Closed => return None,
    };
    Some(hint)
}
