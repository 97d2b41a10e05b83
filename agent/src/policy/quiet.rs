//! The `quiet` key: refusals that are expected, such as those of a client's telemetry.
//!
//! It allows nothing, and changes nothing that the audit log or the metrics count.

use http::Method;

use super::hosts::{HostMap, HostPattern};
use crate::{
    address::Host,
    document::{Diagnostics, FieldPath, ValueError},
    error::ErrorCode,
    rules::{Effect, RuleSet, Target, rule::Rule},
};

/// The refusals that say "no rule allows this". A spent budget or a missing secret always matters.
const QUIET_CODES: [ErrorCode; 9] = [
    ErrorCode::HostNotAllowed,
    ErrorCode::PortNotAllowed,
    ErrorCode::RecordTypeRefused,
    ErrorCode::CleartextNotAllowed,
    ErrorCode::RequestNotAllowed,
    ErrorCode::RequestDenied,
    ErrorCode::RepositoryNotAllowed,
    ErrorCode::OperationNotAllowed,
    ErrorCode::ModelRouteNotAllowed,
];

/// The hosts and paths whose refusals a person need not hear about.
#[derive(Default)]
pub struct QuietRules(HostMap<QuietHost>);

/// What is quiet on one host pattern.
struct QuietHost {
    is_whole_host: bool,
    paths: RuleSet,
}

impl Default for QuietHost {
    fn default() -> Self {
        Self {
            is_whole_host: false,
            paths: RuleSet::new(Effect::Allow),
        }
    }
}

impl QuietRules {
    pub(super) fn read(
        entries: &[String],
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let mut hosts = HostMap::<QuietHost>::default();
        for (pattern, rule) in diagnostics.parse_each(field, entries, parse_entry) {
            let host = hosts.entry(&pattern);
            match rule {
                Some(rule) => host.paths.insert(0, "quiet".into(), rule),
                None => host.is_whole_host = true,
            }
        }
        Self(hosts)
    }

    /// Whether a refusal is expected. One without a path, such as that of a name, matches only an
    /// entry for the whole host.
    pub fn matches(&self, code: ErrorCode, host: &str, path: Option<&str>) -> bool {
        if !QUIET_CODES.contains(&code) {
            return false;
        }
        let Ok(host) = host.parse::<Host>() else {
            return false;
        };
        self.0.matching(&host).any(|quiet| quiet.matches(path))
    }
}

impl QuietHost {
    fn matches(&self, path: Option<&str>) -> bool {
        if self.is_whole_host {
            return true;
        }
        let Some(Ok(target)) = path.map(|path| Target::parse(path, None)) else {
            return false;
        };
        // Each rule is for any method.
        !self.paths.matching(&Method::GET, &target).is_empty()
    }
}

/// Parses `HOST` or `HOST/path`.
fn parse_entry(text: &str) -> Result<(HostPattern, Option<Rule>), ValueError> {
    if text.contains("://") || text.contains('?') {
        return Err(ValueError::new(
            "this is a URL",
            "write a host, or a host and a path such as `example.com/events/**`",
        ));
    }
    let Some((host, path)) = text.split_once('/') else {
        return Ok((HostPattern::parse(text)?, None));
    };
    let pattern = HostPattern::parse(host)?;
    let rule = Rule::parse(&format!("* /{path}"), Effect::Allow)?;
    Ok((pattern, Some(rule)))
}
