//! The interface between Postern and a protocol that it inspects.

use std::collections::HashSet;

use http::{HeaderName, request::Parts};
use serde_json::Value;

use super::{
    arguments::{Fill, LookUp},
    body_format::{BodyFormat, UnreadableBody},
    metering::MeteredCall,
};
use crate::{
    document::{Diagnostics, FieldPath, ValueError},
    error::{ErrorBody, ErrorCode, ProxyError, Refusal},
    rules::{
        Target, ToolPermissions,
        parameters::{DeclaredParameters, Parameters},
    },
};

/// A protocol: its key in a policy, its parser, its rules and the form of its errors.
///
/// The methods are in the order in which they are used. Those with a default are optional.
pub trait Protocol: 'static {
    /// The protocol's key under a service, such as `git`.
    const KEY: &'static str;
    /// Whether its routes have a [`BodyReader::Gateway`].
    const IS_GATEWAY: bool = false;

    /// The value of its key, as the policy's author wrote it.
    type Spec: Clone + PartialEq;
    /// That value once it is checked, before any run's parameters are known.
    type Compiled: Send + Sync + 'static;
    /// What one route allows, with a run's parameters filled in.
    type Rule: Send + Sync + 'static;
    /// All that a decision needs of a request's body.
    type Body: Send + Sync + 'static;

    // The policy key.

    /// Checks the key's value, and adds each mistake to `diagnostics`.
    fn compile(
        spec: &Self::Spec,
        context: &KeyContext,
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    ) -> Self::Compiled;

    /// Whether `new` allows nothing that `old` does not. Any operator may make such a change.
    fn only_narrows(old: &Self::Spec, new: &Self::Spec) -> bool;

    /// Adds `more` to what a preset has written for a service so far.
    fn merge(
        written: &mut Option<Self::Spec>,
        more: &Self::Spec,
        field: &FieldPath,
        diagnostics: &mut Diagnostics,
    );

    /// Fills in the `<key>` placeholders in a preset's use of the key. `fill` gives a text once for
    /// each value of its placeholders. `None` means that nothing is left.
    fn fill_preset(spec: &Self::Spec, _fill: Fill) -> Option<Self::Spec> {
        Some(spec.clone())
    }

    /// How many rules `postern check` counts in the key.
    fn rule_count(spec: &Self::Spec) -> usize;

    /// What `/scope` shows a run of the key, if not the key as it was written.
    fn describe(_compiled: &Self::Compiled, _parameters: &Parameters) -> Option<Value> {
        None
    }

    // The rules.

    /// The paths that the protocol takes over for one run, and the routes that it opens among them.
    fn routes(
        compiled: &Self::Compiled,
        parameters: &Parameters,
    ) -> Result<Routes<Self::Rule>, ValueError>;

    /// Parses a body whose format has the reader `ByRule`.
    fn read_body(
        _rule: &Self::Rule,
        _target: &Target,
        _body: &[u8],
    ) -> Result<Self::Body, UnreadableBody> {
        Err("its protocol has no reader for it")
    }

    /// Judges a body by those of one service's rules whose routes match the request. The rules add
    /// up.
    fn judge(rules: &[&Self::Rule], body: &Self::Body) -> Result<Conditions, ProxyError>;

    /// What a body must satisfy, in words for `postern explain`.
    fn requirement(rule: &Self::Rule, format: &BodyFormat) -> String;

    /// What a person is shown in place of the body, when the request waits for approval.
    fn approval_summary(_body: &Self::Body) -> Option<String> {
        None
    }

    /// Whether this header is removed from every request of the service, as it could overrule
    /// what was judged.
    fn removes_header(_compiled: &Self::Compiled, _name: &HeaderName) -> bool {
        false
    }

    /// What the request may use of the run's token budgets, if anything.
    fn metered_call(_body: &Self::Body) -> Option<&MeteredCall> {
        None
    }

    // The audit record.

    /// A record's `about`, for a request with this body. It must be of a bounded size.
    fn to_record(body: &Self::Body) -> Option<Value>;

    /// The reverse, for replaying a log. `None` unless `about` holds all that `judge` needs.
    fn from_record(about: &Value) -> Option<Self::Body>;

    /// A record's `about`, for a request whose query decides. The log keeps no query.
    fn query_to_record(_target: &Target) -> Option<Value> {
        None
    }

    /// The reverse, for replaying a log.
    fn query_from_record(_about: &Value) -> Option<String> {
        None
    }

    // Errors.

    /// The form of every refusal on the service's host, if its clients understand only that.
    fn refusal_format(_compiled: &Self::Compiled) -> Option<RefusalFormat> {
        None
    }

    /// The response to a request that was refused by its head, if the protocol has a form for that.
    fn head_error(_head: &Parts, _code: ErrorCode) -> Option<ErrorBody> {
        None
    }

    /// The response to a request that was refused by its body, if the protocol has a form for that.
    /// The rest of the body is read and dropped first.
    fn body_error(
        _rules: &[&Self::Rule],
        _body: &Self::Body,
        _code: ErrorCode,
    ) -> Option<ErrorBody> {
        None
    }

    /// How the policy's author could allow what the protocol's rules refused.
    fn hint(_refused: &RefusedRequest) -> Option<String> {
        None
    }
}

/// What else must hold for a request whose body the rules allow. By default, nothing.
#[derive(Default)]
pub struct Conditions {
    /// What the origin must confirm before the request may leave.
    pub look_ups: Vec<LookUp>,
    /// The members of the response that the run must not see, as paths of keys.
    pub hidden_paths: Vec<Vec<String>>,
}

/// What a protocol's key takes from the rest of its policy.
pub struct KeyContext<'a> {
    pub parameters: &'a DeclaredParameters,
    pub permissions: &'a ToolPermissions,
}

/// The part of a host that a protocol takes over. A service's `allow` rules have no say there.
pub struct Routes<R> {
    /// Path patterns, which match in every spelling, as deny rules do. Each may start with methods.
    pub governed: Vec<String>,
    /// The code for a request to a governed path that matches no route.
    pub closed_code: ErrorCode,
    /// The log's detail for any other request on the host that no rule allows, if allowing such a
    /// request could get around the protocol's rules.
    pub caution: Option<&'static str>,
    pub open: Vec<RouteGroup<R>>,
}

/// The routes that one rule opens.
pub struct RouteGroup<R> {
    /// The rule's name in the audit log, such as `git ${repo}`.
    pub name: String,
    pub rule: R,
    pub routes: Vec<ProtocolRoute>,
}

/// One kind of request that may pass.
pub struct ProtocolRoute {
    /// As in `allow`, such as `POST /graphql`.
    pub pattern: String,
    /// How the body is read, if the body has a say.
    pub body: Option<&'static BodyFormat>,
    /// The query that a request whose body is read may have.
    pub query: AllowedQuery,
    /// Whether each message of a WebSocket here is judged as the body of a POST to the same path.
    pub judges_messages: bool,
}

impl ProtocolRoute {
    /// A route that takes no query beside a body that is read.
    pub fn new(pattern: String, body: Option<&'static BodyFormat>) -> Self {
        Self {
            pattern,
            body,
            query: AllowedQuery::Exactly(String::new()),
            judges_messages: false,
        }
    }
}

/// The query that may stand beside a body. Frameworks merge the query into the body's parameters,
/// and many let the query win.
pub enum AllowedQuery {
    Exactly(String),
    /// Any of these parameters. A bare name may have any plain value.
    Names(Vec<String>),
}

impl AllowedQuery {
    pub fn allows(&self, query: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        match self {
            Self::Exactly(only) => query == only,
            Self::Names(names) => query.split_terminator('&').all(|pair| {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                let is_listed = |text: &str| names.iter().any(|listed| listed == text);
                is_listed(pair) || (is_listed(name) && value.bytes().all(is_plain))
            }),
        }
    }
}

/// How a protocol's clients are told of any refusal.
#[derive(Clone, Copy)]
pub struct RefusalFormat {
    pub body: fn(&Refusal) -> ErrorBody,
    /// The same, as a message on a WebSocket.
    pub message: fn(&Refusal) -> String,
}

/// What a refusal's record says, for a hint.
pub struct RefusedRequest<'a> {
    pub code: ErrorCode,
    /// The service, in words that fit into a sentence.
    pub service: &'a str,
    pub rule: Option<&'a str>,
    pub detail: &'a str,
}

/// The patterns that govern one endpoint. Express also routes what is below a path to its handler,
/// and Rails the path with a format after it.
pub fn endpoint_patterns(path: &str) -> Vec<String> {
    let stem = path.trim_end_matches('/');
    vec![
        format!("{stem}/**"),
        format!("/{}.*/**", stem.trim_start_matches('/')),
    ]
}

pub fn is_subset(some: &[String], all: &[String]) -> bool {
    let all: HashSet<_> = all.iter().collect();
    some.iter().all(|item| all.contains(item))
}
