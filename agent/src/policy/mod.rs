//! What a run may ask for, and where a secret may go.
//!
//! A [`PolicySpec`](spec::PolicySpec) is the document. A [`Policy`] is a document without mistakes.
//! A [`BoundPolicy`] is a policy with one run's parameters filled in, which gives each request a
//! [`Verdict`].

mod advice;
mod allowance;
mod bound;
mod ceiling;
pub mod cluster;
mod compile;
mod credential;
mod destination;
pub mod effects;
mod follow;
mod hosts;
mod inbound;
mod logged;
mod loopback;
mod model_advice;
mod neighbour;
mod own_requests;
mod permit;
mod preset;
mod preset_outline;
mod protocol_routes;
mod quiet;
mod response_keys;
mod response_rules;
mod route;
mod sandbox;
mod service;
mod service_credentials;
pub mod spec;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;
mod warnings;

pub use advice::advice;
pub use allowance::{Allowance, NotAllowable, Wanted, literal_pattern};
pub use bound::BoundPolicy;
pub use ceiling::{BoundsSpec, Ceiling, CeilingSpec, Ceilings};
pub use compile::{CompileContext, Policy, check_version};
pub use credential::{
    AwsRole, Credential, DEFAULT_PLACEHOLDER, EndpointSpec, EntraIdentity, FieldName,
    GOOGLE_CLOUD_SCOPE, GitHubApp, GoogleIdentity, Impersonation, Injection, Mint, PathPlace,
    Provider, RemoteSource, SecretCommand, SecretManager, SecretTemplate, SigV4, Source, TokenCall,
    TokenEndpoint, Vault, VaultKubernetesAuth, check_for_pasted_token, read_name, token_refresh,
};
pub use destination::Destination;
pub use hosts::INTERNAL_HOST;
pub use logged::logged_policy;
pub use neighbour::{check_shared_credential, neighbour_field};
pub use permit::{Permit, PolicyDenial, is_link_or_look_up};
pub use preset::{wider_uses, written_out};
pub use preset_outline::preset_outline;
pub use quiet::QuietRules;
pub use route::{Route, ServiceRoute, parse_certificates, parse_range};
pub use sandbox::{PortMapping, parse_git_setting};
pub use service::{Service, Transport};
pub use verdict::{NeedsBody, Verdict};
pub use warnings::warnings;
