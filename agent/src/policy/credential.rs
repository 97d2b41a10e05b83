//! The owner's half of a policy: where a secret may go, and in what form.

mod command;
mod endpoint;
mod field;
mod identity;
mod injection;
mod mint;
mod pasted_token;
mod path_place;
mod secret_manager;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod values;
mod vault;

use std::sync::Arc;

pub use command::SecretCommand;
pub use endpoint::{EndpointSpec, TokenCall, TokenEndpoint};
pub use field::FieldName;
use http::Method;
pub use identity::{AwsRole, EntraIdentity, GOOGLE_CLOUD_SCOPE, GoogleIdentity, Impersonation};
pub use injection::{Injection, SigV4};
pub use mint::{GitHubApp, Mint, Provider};
pub use pasted_token::check_for_pasted_token;
pub use path_place::PathPlace;
pub use secret_manager::SecretManager;
pub use source::{RemoteSource, Source, token_refresh};
pub use template::SecretTemplate;
use values::check_variable_name;
pub use vault::{Vault, VaultKubernetesAuth};

use super::{
    hosts::HostPattern,
    route::Route,
    spec::{CredentialSpec, InjectSpec, LocalSource, POSTGRES_PORT},
};
use crate::{
    address::{Authority, NodeAddresses},
    document::{Diagnostics, FieldPath, ValueError},
    error::ErrorCode,
    rules::{Effect, RuleSet, Target, rule::Rule},
    text::{Name, quoted},
};

/// What a run gets in place of a secret, unless the credential has `placeholder`.
pub const DEFAULT_PLACEHOLDER: &str = "postern-placeholder";
const MAX_PLACEHOLDER_BYTES: usize = 4096;
/// AWS's clients send nothing unless these environment variables are set.
const AWS_PLACEHOLDERS: &[&str] = &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];

/// A checked entry of `credentials`: where its secret comes from, where the secret may go, and how
/// it enters a request. The secret itself is not here.
pub struct Credential {
    pub name: Name,
    pub source: Source,
    pub injection: Injection,
    /// The inert value that the run has in place of the secret.
    pub placeholder: String,
    /// The environment variables that the run gets with that value.
    placeholder_env: Vec<String>,
    pub disabled: bool,
    /// Declared tools may write the secret into their requests.
    pub in_tools: bool,
    /// The secret may travel without TLS.
    pub(super) cleartext: bool,
    pub(super) route: Arc<Route>,
    /// Empty only for a withdrawn credential.
    hosts: Vec<AllowedHost>,
    /// `None` allows every path.
    paths: Option<RuleSet>,
    /// The requests that carry a token of their own.
    except: Option<RuleSet>,
    /// For a secret in the path, the paths that have any key in its place.
    paths_with_a_key: Option<RuleSet>,
}

/// What a credential does to one request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CredentialUse {
    Injected,
    /// The request has no place for the secret.
    NotNeeded,
    /// The request keeps the run's own token.
    Excepted,
}

/// An item of a credential's `hosts`.
struct AllowedHost {
    pattern: HostPattern,
    port: u16,
}

impl Credential {
    /// Reports every mistake in `spec`. Returns `None` if too little could be read to go on.
    pub fn read(
        name: &str,
        spec: &CredentialSpec,
        node: &NodeAddresses,
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let name = diagnostics.check(field, read_name(name));
        let hosts = read_hosts(spec, &field.key("hosts"), diagnostics);
        let paths = spec
            .paths
            .as_ref()
            .map(|paths| read_paths(paths, &field.key("paths"), diagnostics));
        let source = Source::read(spec, node, field, diagnostics);
        let except = (!spec.except.is_empty())
            .then(|| read_paths(&spec.except, &field.key("except"), diagnostics));
        let placeholder = spec.placeholder.as_deref().unwrap_or(DEFAULT_PLACEHOLDER);
        diagnostics.check(&field.key("placeholder"), check_placeholder(placeholder));
        let injection = read_injection(spec, placeholder, field, diagnostics);
        let paths_with_a_key = match &injection {
            Some(Injection::Path(place)) => {
                diagnostics.check(&field.key("inject"), place.any_key())
            }
            _ => None,
        };
        check_combinations(spec, field, diagnostics);
        for variable in spec.placeholder_env.iter() {
            diagnostics.check(&field.key("placeholderEnv"), check_variable_name(variable));
        }
        let upstream = spec.upstream.clone().unwrap_or_default();
        let route = Route::read(&upstream, node, &field.key("upstream"), diagnostics);
        Some(Self {
            name: name?,
            source: source?,
            injection: injection?,
            placeholder: placeholder.to_owned(),
            placeholder_env: spec.placeholder_env.to_vec(),
            disabled: spec.disabled,
            in_tools: spec.in_tools,
            cleartext: spec.cleartext,
            route: Arc::new(route),
            hosts: hosts?,
            paths,
            except,
            paths_with_a_key,
        })
    }

    /// Stands in for a credential that its owner took away. It has no secret and no keyring knows
    /// it, so the requests of its services are refused.
    pub(super) fn withdrawn(name: &str) -> Result<Self, ValueError> {
        Ok(Self {
            name: read_name(name)?,
            source: Source {
                local: LocalSource::Store(String::new()),
                remote: None,
                mint: None,
            },
            injection: Injection::Bearer,
            placeholder: DEFAULT_PLACEHOLDER.into(),
            placeholder_env: Vec::new(),
            disabled: true,
            in_tools: false,
            cleartext: false,
            route: Arc::default(),
            hosts: Vec::new(),
            paths: None,
            except: None,
            paths_with_a_key: None,
        })
    }

    pub fn is_withdrawn(&self) -> bool {
        self.hosts.is_empty()
    }

    /// The name and the inert value of each environment variable that a run gets.
    pub fn placeholders(&self) -> impl Iterator<Item = (&str, &str)> {
        let for_aws = match self.injection {
            Injection::SigV4(_) => AWS_PLACEHOLDERS,
            _ => &[],
        };
        let named = self.placeholder_env.iter().map(String::as_str);
        let names = named.chain(for_aws.iter().copied());
        names.map(|name| (name, self.placeholder.as_str()))
    }

    /// Whether the secret may go to `port` on every host that `host` matches.
    pub(super) fn allows_host(&self, host: &HostPattern, port: u16) -> bool {
        self.hosts
            .iter()
            .any(|allowed| allowed.port == port && allowed.pattern.covers(host))
    }

    /// Whether its owner has said which requests it goes with.
    pub(super) fn depends_on_path(&self) -> bool {
        self.paths.is_some() || self.except.is_some()
    }

    /// Whether the request gets the secret. An error refuses it.
    pub(super) fn use_in(
        &self,
        method: &Method,
        target: &Target,
    ) -> Result<CredentialUse, ErrorCode> {
        let matches = |rules: &RuleSet| !rules.matching(method, target).is_empty();
        if self.except.as_ref().is_some_and(matches) {
            return Ok(CredentialUse::Excepted);
        }
        if !self.paths.as_ref().is_none_or(matches) {
            return Err(ErrorCode::CredentialOutOfBounds);
        }
        match &self.injection {
            Injection::Path(place) if place.rest_of(target.path()).is_none() => {
                if self.paths_with_a_key.as_ref().is_some_and(matches) {
                    return Err(ErrorCode::PlaceholderExpected);
                }
                Ok(CredentialUse::NotNeeded)
            }
            _ => Ok(CredentialUse::Injected),
        }
    }

    /// Checks that one request can carry both. Neither owner may choose where the other's secret goes.
    pub(super) fn check_beside(&self, other: &Self) -> Result<(), ValueError> {
        let names = format!("`{}` and `{}`", self.name, other.name);
        if self.route != other.route || self.cleartext != other.cleartext {
            return Err(ValueError::new(
                format!("{names} reach the host in different ways"),
                "give both the same `upstream` and `cleartext`",
            ));
        }
        if self.injection.collides_with(&other.injection) {
            return Err(ValueError::new(
                format!("one request has no room for both {names}"),
                "give each a place of its own under `inject`",
            ));
        }
        let steers = |one: &Self, bounded: &Self| {
            matches!(one.injection, Injection::Path(_) | Injection::Query { .. })
                && bounded.paths.is_some()
        };
        if steers(self, other) || steers(other, self) {
            return Err(ValueError::new(
                format!("one of {names} would change the URL that the other's `paths` has judged"),
                "remove `paths`, and narrow the service's rules instead",
            ));
        }
        Ok(())
    }
}

/// Parses the name of a credential or a service.
pub fn read_name(text: &str) -> Result<Name, ValueError> {
    text.parse::<Name>().map_err(|error| {
        ValueError::new(format!("{} is not a name", quoted(text)), error.to_string())
    })
}

fn read_injection(
    spec: &CredentialSpec,
    placeholder: &str,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) -> Option<Injection> {
    let template = diagnostics.check(&field.key("template"), Injection::read_template(spec))?;
    diagnostics.check(
        &field.key("inject"),
        Injection::read(spec, template, placeholder),
    )
}

fn check_placeholder(text: &str) -> Result<(), ValueError> {
    if !(1..=MAX_PLACEHOLDER_BYTES).contains(&text.len()) || text.contains(char::is_control) {
        return Err(ValueError::new(
            "a placeholder is one line of 1 to 4,096 bytes",
            "make up a value of the secret's shape, like `xoxb-placeholder`",
        ));
    }
    Ok(())
}

/// Returns `None` unless there is a host, and every host is valid.
fn read_hosts(
    spec: &CredentialSpec,
    field: &FieldPath,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<AllowedHost>> {
    let texts = &spec.hosts;
    if texts.is_empty() {
        let remedy = "add `hosts: [api.example.com]`";
        diagnostics.add(field, "the secret may go nowhere", remedy);
        return None;
    }
    let default_port = match spec.inject {
        Some(InjectSpec::Postgres(_)) => POSTGRES_PORT,
        _ => 443,
    };
    let hosts = diagnostics.parse_each(field, texts, |text| parse_host(text, default_port));
    (hosts.len() == texts.len()).then_some(hosts)
}

fn parse_host(text: &str, default_port: u16) -> Result<AllowedHost, ValueError> {
    let (host, port) = Authority::split(text).map_err(|_| HostPattern::diagnose(text))?;
    Ok(AllowedHost {
        pattern: HostPattern::parse(host)?,
        port: port.unwrap_or(default_port),
    })
}

fn read_paths(paths: &[String], field: &FieldPath, diagnostics: &mut Diagnostics) -> RuleSet {
    // A rule set tells its rules' owners apart, and here there is only the credential.
    const OWNER: usize = 0;
    let mut rules = RuleSet::new(Effect::Allow);
    for (index, path) in paths.iter().enumerate() {
        if let Some(rule) = diagnostics.check(&field.item(index), parse_path_rule(path)) {
            rules.insert(OWNER, path.as_str().into(), rule);
        }
    }
    rules
}

/// Parses a rule, or a bare path, which stands for every method.
fn parse_path_rule(text: &str) -> Result<Rule, ValueError> {
    if text.contains("${") {
        return Err(ValueError::new(
            "a run's parameter cannot choose where a secret goes",
            "write the path out, or use `*`",
        ));
    }
    if text.starts_with('/') {
        Rule::parse(&format!("* {text}"), Effect::Allow)
    } else {
        Rule::parse(text, Effect::Allow)
    }
}

/// Reports keys that cannot be used together.
fn check_combinations(spec: &CredentialSpec, field: &FieldPath, diagnostics: &mut Diagnostics) {
    let mut refuse = |key, problem, remedy| diagnostics.add(&field.key(key), problem, remedy);
    let is_minted = spec.mint.is_some();
    let mints_aws_key = spec.mint.as_ref().is_some_and(|mint| mint.aws.is_some());
    let is_certificate = spec.inject == Some(InjectSpec::ClientCertificate);

    if spec.signs_requests() && is_minted && !mints_aws_key {
        refuse(
            "mint",
            "a minted token is no key for `sigv4`",
            "remove one of the two",
        );
    }
    if mints_aws_key && !spec.signs_requests() {
        refuse(
            "inject",
            "an AWS session can only sign",
            "write `inject: {sigv4: …}`",
        );
    }
    if is_certificate && is_minted {
        refuse(
            "mint",
            "a minted token is no certificate",
            "remove one of the two",
        );
    }
    if is_certificate && spec.cleartext {
        refuse("cleartext", "a client certificate needs TLS", "remove it");
    }
    let is_fetched = is_minted || spec.remote().is_some() || spec.command().is_some();
    if spec.in_tools && (is_fetched || spec.signs_requests() || is_certificate) {
        refuse(
            "inTools",
            "a tool cannot be given a secret that is minted, fetched or used to sign",
            "remove it: a tool's requests get the credential anyway",
        );
    }
}
