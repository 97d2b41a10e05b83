//! What a run may ask for, and where a secret may go.
//!
//! A [`PolicySpec`] is the document. [`Policy`] is a spec without mistakes. [`Scope`] is a policy with one
//! run's parameters filled in, which gives each request a [`Verdict`].

mod compile;
mod credential;
pub mod effects;
pub mod headers;
mod hosts;
mod parameters;
mod path;
mod preset;
pub mod protocol;
mod route;
mod rule;
mod ruleset;
mod scope;
mod service;
pub mod spec;
#[cfg(test)]
pub(crate) mod tests;
mod tools;
mod verdict;

pub use crate::text::ESCAPED_IN_QUERY;
pub use compile::{Context, Policy, check_version};
pub use credential::*;
pub use hosts::INTERNAL_HOST;
pub use parameters::{BadParameters, Parameters, WRITING_TOOLS, fill};
pub use path::{Target, query_name_is};
pub use preset::written_out;
pub use route::{Route, parse_certificates, parse_range};
pub use scope::{Beyond, Scope};
pub use service::{Service, Transport};
pub use spec::PolicySpec;
pub use tools::{Access, McpAsk, McpRules, McpTool, Tool};
pub use verdict::{Denial, Pending, Permit, Verdict};

/// A mistake that does not yet know its place: the problem, and the remedy.
type Flaw = (String, &'static str);
