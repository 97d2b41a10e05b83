//! What a run may ask for, and where a secret may go.
//!
//! A [`PolicySpec`] is the document. [`Policy`] is a spec without mistakes. [`Scope`] is a policy with one
//! run's parameters filled in, and the only maker of a [`Permit`].

mod compile;
mod credential;
pub mod effects;
mod hosts;
mod parameters;
mod path;
mod route;
mod rule;
mod ruleset;
mod scope;
mod service;
pub mod spec;
#[cfg(test)]
mod tests;

pub use compile::{Context, Policy, check_version};
pub use credential::*;
pub use hosts::INTERNAL_HOST;
pub use parameters::{BadParameters, Parameters};
pub use path::{ESCAPED_IN_QUERY, Target, query_name_is};
pub use route::{Route, parse_certificates, parse_range};
pub use scope::{Denial, Permit, Scope};
pub use service::{Service, Transport};
pub use spec::PolicySpec;

/// A mistake that does not yet know its place: the problem, and the remedy.
type Flaw = (String, &'static str);
