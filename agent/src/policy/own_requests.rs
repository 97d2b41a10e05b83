//! Judging what no client has just sent: a declared tool's request, and a stream that began under
//! an earlier policy.

use std::sync::Arc;

use http::Method;

use super::{
    bound::BoundPolicy,
    permit::{MatchedRule, Permit, PolicyDenial},
    service::{Service, Transport},
    verdict::Verdict,
};
use crate::{
    error::ErrorCode,
    http_tools::HttpTool,
    protocols::{GatewayEndpoint, Protocol},
    rules::{RequestLine, Target},
    text::quoted,
};

impl BoundPolicy {
    /// The declared tool of this name, if the run may call it.
    pub fn tool(&self, name: &str) -> Result<&HttpTool, ErrorCode> {
        let tools = &self.compiled.tools;
        let tool = tools
            .iter()
            .find(|tool| tool.name == name)
            .ok_or(ErrorCode::ToolNotAllowed)?;
        tool.access.check(&self.parameters)?;
        Ok(tool)
    }

    /// The declared tools that the run may call.
    pub fn usable_tools(&self) -> impl Iterator<Item = &Arc<HttpTool>> {
        self.compiled
            .tools
            .iter()
            .filter(|tool| tool.access.check(&self.parameters).is_ok())
    }

    /// The tool takes the place of `allow`. Deny rules and the credential's bounds hold as they do
    /// for any request.
    pub fn decide_tool(&self, tool: &HttpTool, line: &RequestLine) -> Result<Permit, PolicyDenial> {
        let service = self
            .service(tool.service.as_str())
            .ok_or(ErrorCode::ToolNotAllowed)?;
        self.permit_by_tool(tool, service, line)
    }

    /// A redirect is a GET that the rules allow. A service without rules takes one too, unless that
    /// would bring a second credential into the call.
    pub fn decide_redirect(
        &self,
        tool: &HttpTool,
        line: &RequestLine,
    ) -> Result<Permit, PolicyDenial> {
        let permit = match self.decide(line) {
            Ok(Verdict::Permit(permit)) => permit,
            Ok(Verdict::NeedsBody(_)) => return Err(ErrorCode::RequestNotAllowed.into()),
            Err(denial) if denial.code == ErrorCode::RequestNotAllowed => {
                let own_service = self.service(tool.service.as_str());
                let service = match (own_service, &denial.service) {
                    (Some(own), _) if line.authority == tool.authority && own.allow.is_empty() => {
                        own
                    }
                    (_, Some(other)) if other.allow.is_empty() && !other.has_credential() => other,
                    _ => return Err(ErrorCode::RequestNotAllowed.into()),
                };
                self.permit_by_tool(tool, service, line)?
            }
            Err(denial) => return Err(denial),
        };
        // A person approves a call, and never where its origin sends it.
        if self.needs_approval(&permit) {
            return Err(ErrorCode::RequestNotAllowed.into());
        }
        Ok(permit)
    }

    /// Permits a request that no allow rule need list. `service` is the tool's own, or has no
    /// rules.
    fn permit_by_tool(
        &self,
        tool: &HttpTool,
        service: &Arc<Service>,
        line: &RequestLine,
    ) -> Result<Permit, PolicyDenial> {
        let is_protocols_path = match self.decide(line) {
            Ok(Verdict::Permit(_)) => false,
            Ok(Verdict::NeedsBody(_)) => true,
            Err(denial) if denial.is_off_protocol_routes => true,
            Err(denial) => match denial.code {
                ErrorCode::RequestNotAllowed | ErrorCode::CredentialConflict => false,
                _ => return Err(denial),
            },
        };
        let rule = MatchedRule {
            service,
            text: &format!("tool {}", tool.name).into(),
        };
        // Only the policy's author may lead a tool to a path that a protocol governs.
        let is_authors_choice =
            tool.has_fixed_path() && line.authority == tool.authority && line.method == tool.method;
        if is_protocols_path && !is_authors_choice {
            return Err(PolicyDenial::by_rule(ErrorCode::RequestNotAllowed, rule));
        }
        let permit = Permit::for_request(line, rule, [])?.granted_by_tool(&tool.name);
        Ok(permit.with_response_rules(self.response_rules(line)))
    }

    /// The permit under which a stream from an earlier policy goes on, if it may.
    pub fn renew(&self, earlier: &Permit) -> Option<Permit> {
        let earlier_service = earlier.service();
        let renewed = match (earlier.request_line(), earlier.tool()) {
            (None, _) => self.decide_tunnel(earlier.authority()).ok()?,
            (Some(line), None) => self.decide_with_body(&line, earlier.body()).ok()?,
            (Some(line), Some(tool)) => {
                let service = self.service(earlier_service.name.as_str())?;
                if service.authority() != earlier_service.authority() {
                    return None;
                }
                self.permit_by_tool(self.tool(tool).ok()?, service, &line)
                    .ok()?
            }
        };
        // An open WebSocket or response cannot change the way in which it is read.
        let is_read_the_same = renewed.judges_messages() == earlier.judges_messages()
            && renewed.response_rules() == earlier.response_rules();
        let is_sent_the_same =
            renewed.service().continues(earlier_service) && renewed.uses_credentials_like(earlier);
        // The messages of a WebSocket leave only for the service that opened it, by its name.
        let strands_messages =
            earlier.judges_messages() && renewed.service().name != earlier_service.name;
        let needs_look_ups = !renewed.look_ups().is_empty();
        (is_read_the_same && is_sent_the_same && !strands_messages && !needs_look_ups)
            .then_some(renewed)
    }

    /// Whether `permit` is for a stream that only listens to a gateway, and the gateway's rules are
    /// not those of `earlier`. The stream would go on being filtered by the old ones.
    pub fn outdates_listener(&self, permit: &Permit, earlier: &Self) -> bool {
        let Some(line) = permit.request_line() else {
            return false;
        };
        let name = permit.service().name.as_str();
        let [now, then] = [self, earlier].map(|policy| policy.compiled.expanded.get(name));
        line.method == Method::GET
            && self.gateway_route(&line).is_some()
            && now.map(|spec| &spec.protocols) != then.map(|spec| &spec.protocols)
    }

    /// The server behind a service's gateway, for an operator's own calls to it. `target` gives the
    /// gateway's path from the service's key. The error is for a person.
    pub fn gateway_endpoint<P: Protocol>(
        &self,
        name: &str,
        target: impl Fn(&P::Compiled) -> Option<Target>,
    ) -> Result<GatewayEndpoint, String> {
        let line = self.service(name).and_then(|service| {
            Some(RequestLine {
                tls: service.transport == Transport::Https,
                authority: service.authority()?,
                method: Method::POST,
                target: target(service.protocol::<P>()?)?,
            })
        });
        let line = line.ok_or_else(|| {
            format!(
                "no service {} has one host and an `{}` key",
                quoted(name),
                P::KEY
            )
        })?;
        match self.decide(&line) {
            Ok(Verdict::NeedsBody(route)) => Ok(route.gateway_endpoint()),
            Ok(Verdict::Permit(_)) => Err("its path is not the gateway's".into()),
            Err(denial) => Err(denial.code.to_string()),
        }
    }

    pub fn service(&self, name: &str) -> Option<&Arc<Service>> {
        self.compiled
            .services
            .iter()
            .find(|service| service.name.as_str() == name)
    }
}
