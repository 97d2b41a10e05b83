//! A protocol's compiled key and its rules, with the protocol's own types hidden, so that a policy
//! can hold those of any protocol side by side.

use std::{any::Any, sync::Arc};

use http::HeaderName;
use serde_json::Value;

use super::{
    body_format::{BodyFormat, UnreadableBody},
    parsed_body::ParsedBody,
    protocol::{Conditions, Protocol, RefusalFormat, RouteGroup, Routes},
};
use crate::{
    document::ValueError,
    error::{ErrorBody, ErrorCode, ProxyError},
    rules::{Target, parameters::Parameters},
};

/// One protocol's key of one service, once it is checked.
pub struct CompiledKey(Box<dyn AnyKey>);

/// One rule of some protocol, with a run's parameters filled in.
pub struct ProtocolRule(Box<dyn AnyRule>);

impl CompiledKey {
    pub fn new<P: Protocol>(compiled: P::Compiled) -> Self {
        Self(Box::new(KeyOf::<P>(compiled)))
    }

    /// `None` if the key is another protocol's.
    pub fn downcast<P: Protocol>(&self) -> Option<&P::Compiled> {
        let key: &dyn Any = &*self.0;
        key.downcast_ref::<KeyOf<P>>().map(|key| &key.0)
    }

    pub fn name(&self) -> &'static str {
        self.0.name()
    }

    /// See [`Protocol::routes`].
    pub fn routes(&self, parameters: &Parameters) -> Result<Routes<ProtocolRule>, ValueError> {
        self.0.routes(parameters)
    }

    /// See [`Protocol::describe`].
    pub fn describe(&self, parameters: &Parameters) -> Option<Value> {
        self.0.describe(parameters)
    }

    /// See [`Protocol::removes_header`].
    pub fn removes_header(&self, name: &HeaderName) -> bool {
        self.0.removes_header(name)
    }

    /// See [`Protocol::refusal_format`].
    pub fn refusal_format(&self) -> Option<RefusalFormat> {
        self.0.refusal_format()
    }
}

impl ProtocolRule {
    /// See [`Protocol::read_body`].
    pub fn read_body(&self, target: &Target, body: &[u8]) -> Result<ParsedBody, UnreadableBody> {
        self.0.read_body(target, body)
    }

    /// See [`Protocol::judge`]. This rule says which protocol judges.
    pub fn judge(&self, rules: &[&Self], body: &ParsedBody) -> Result<Conditions, ProxyError> {
        self.0.judge(rules, body)
    }

    /// See [`Protocol::body_error`].
    pub fn body_error(
        &self,
        rules: &[&Self],
        body: &ParsedBody,
        code: ErrorCode,
    ) -> Option<ErrorBody> {
        self.0.body_error(rules, body, code)
    }

    /// See [`Protocol::requirement`].
    pub fn requirement(&self, format: &BodyFormat) -> String {
        self.0.requirement(format)
    }

    /// The protocol's own [`Rule`](Protocol::Rule), to hand back to its gateway.
    pub fn inner(&self) -> Arc<dyn Any + Send + Sync> {
        self.0.inner()
    }
}

/// [`CompiledKey`]'s methods, as a trait object can have them.
trait AnyKey: Any + Send + Sync {
    fn name(&self) -> &'static str;
    fn routes(&self, parameters: &Parameters) -> Result<Routes<ProtocolRule>, ValueError>;
    fn describe(&self, parameters: &Parameters) -> Option<Value>;
    fn removes_header(&self, name: &HeaderName) -> bool;
    fn refusal_format(&self) -> Option<RefusalFormat>;
}

/// [`ProtocolRule`]'s methods, as a trait object can have them.
trait AnyRule: Any + Send + Sync {
    fn read_body(&self, target: &Target, body: &[u8]) -> Result<ParsedBody, UnreadableBody>;
    fn judge(&self, rules: &[&ProtocolRule], body: &ParsedBody) -> Result<Conditions, ProxyError>;
    fn body_error(
        &self,
        rules: &[&ProtocolRule],
        body: &ParsedBody,
        code: ErrorCode,
    ) -> Option<ErrorBody>;
    fn requirement(&self, format: &BodyFormat) -> String;
    fn inner(&self) -> Arc<dyn Any + Send + Sync>;
}

/// A compiled key of the protocol `P`.
struct KeyOf<P: Protocol>(P::Compiled);

/// A rule of the protocol `P`.
struct RuleOf<P: Protocol>(Arc<P::Rule>);

impl<P: Protocol> AnyKey for KeyOf<P> {
    fn name(&self) -> &'static str {
        P::KEY
    }

    fn routes(&self, parameters: &Parameters) -> Result<Routes<ProtocolRule>, ValueError> {
        let routes = P::routes(&self.0, parameters)?;
        let erase = |group: RouteGroup<P::Rule>| RouteGroup {
            name: group.name,
            rule: ProtocolRule(Box::new(RuleOf::<P>(Arc::new(group.rule)))),
            routes: group.routes,
        };
        Ok(Routes {
            governed: routes.governed,
            closed_code: routes.closed_code,
            caution: routes.caution,
            open: routes.open.into_iter().map(erase).collect(),
        })
    }

    fn describe(&self, parameters: &Parameters) -> Option<Value> {
        P::describe(&self.0, parameters)
    }

    fn removes_header(&self, name: &HeaderName) -> bool {
        P::removes_header(&self.0, name)
    }

    fn refusal_format(&self) -> Option<RefusalFormat> {
        P::refusal_format(&self.0)
    }
}

impl<P: Protocol> AnyRule for RuleOf<P> {
    fn read_body(&self, target: &Target, body: &[u8]) -> Result<ParsedBody, UnreadableBody> {
        P::read_body(&self.0, target, body).map(ParsedBody::new)
    }

    fn judge(&self, rules: &[&ProtocolRule], body: &ParsedBody) -> Result<Conditions, ProxyError> {
        let Some(body) = body.downcast() else {
            return Err(ProxyError::unreadable("it was read as another protocol"));
        };
        P::judge(&rules_of::<P>(rules), body)
    }

    fn body_error(
        &self,
        rules: &[&ProtocolRule],
        body: &ParsedBody,
        code: ErrorCode,
    ) -> Option<ErrorBody> {
        P::body_error(&rules_of::<P>(rules), body.downcast()?, code)
    }

    fn requirement(&self, format: &BodyFormat) -> String {
        P::requirement(&self.0, format)
    }

    fn inner(&self) -> Arc<dyn Any + Send + Sync> {
        self.0.clone()
    }
}

/// Leaves out the rules of other protocols. Rules only ever allow, so that is safe.
fn rules_of<'a, P: Protocol>(rules: &[&'a ProtocolRule]) -> Vec<&'a P::Rule> {
    let downcast = |rule: &&'a ProtocolRule| {
        let rule: &'a dyn Any = &*rule.0;
        rule.downcast_ref::<RuleOf<P>>().map(|rule| &*rule.0)
    };
    rules.iter().filter_map(downcast).collect()
}
