//! A policy's yes and its no. Only this folder can make a [`Permit`].

use std::sync::Arc;

use http::Method;
use smallvec::SmallVec;

use super::{
    credential::{Credential, CredentialUse, FieldName, Injection},
    service::{Service, Transport},
    spec::PostgresSpec,
};
use crate::{
    address::Authority,
    error::{ErrorCode, ProxyError},
    links::ResponseRules,
    protocols::{Conditions, LookUp, ParsedBody},
    rules::{RequestLine, Target},
};

/// How the audit log's name for the rule of a request that follows a link starts.
pub(super) const LINK_RULE: &str = "link from ";
/// How the audit log's name for the rule of a look-up starts.
const LOOK_UP_RULE: &str = "look-up of ";

/// Whether a request with this rule followed a link, or was Postern's own look-up.
pub fn is_link_or_look_up(rule: &str) -> bool {
    rule.starts_with(LINK_RULE) || rule.starts_with(LOOK_UP_RULE)
}

/// Proof that the policy allows one request or one tunnel.
pub struct Permit {
    service: Arc<Service>,
    authority: Authority,
    /// One for each of the service's credentials.
    credential_uses: SmallVec<[CredentialUse; 4]>,
    /// `None` for a tunnel.
    request: Option<PermittedRequest>,
}

/// The part of a [`Permit`] that a tunnel does not have.
struct PermittedRequest {
    method: Method,
    target: Target,
    rule: Arc<str>,
    /// What was judged of the body, if a protocol read it.
    body: Option<ParsedBody>,
    /// Whether each message of a WebSocket that it opens has to be judged as a request.
    judges_messages: bool,
    response: Option<Arc<ResponseRules>>,
    /// What the origin must confirm before the request may leave.
    look_ups: Vec<LookUp>,
    /// The declared tool that allows the request, in place of a rule.
    tool: Option<Arc<str>>,
}

/// A rule that matches a request, and the service that has it.
#[derive(Clone, Copy)]
pub(super) struct MatchedRule<'a> {
    pub service: &'a Arc<Service>,
    /// The rule as the audit log names it.
    pub text: &'a Arc<str>,
}

impl Permit {
    pub(super) fn for_tunnel(service: Arc<Service>, authority: &Authority) -> Self {
        Self {
            credential_uses: SmallVec::from_elem(
                CredentialUse::Injected,
                service.credentials.len(),
            ),
            service,
            authority: authority.clone(),
            request: None,
        }
    }

    /// Permits a request under the `first` rule that allows it, if the `others` that do agree with
    /// that one on the credential.
    pub(super) fn for_request<'a>(
        line: &RequestLine,
        first: MatchedRule<'a>,
        others: impl IntoIterator<Item = MatchedRule<'a>>,
    ) -> Result<Self, PolicyDenial> {
        for other in others {
            if !other.service.names_same_credentials(first.service) {
                return Err(PolicyDenial::by_rule(ErrorCode::CredentialConflict, other));
            }
        }
        let mut credential_uses = SmallVec::new();
        for credential in &first.service.credentials {
            let used = credential.use_in(&line.method, &line.target);
            credential_uses.push(used.map_err(|code| PolicyDenial::by_rule(code, first))?);
        }
        let request = PermittedRequest {
            method: line.method.clone(),
            target: line.target.clone(),
            rule: first.text.clone(),
            body: None,
            judges_messages: false,
            response: None,
            look_ups: Vec::new(),
            tool: None,
        };
        Ok(Self {
            service: first.service.clone(),
            authority: line.authority.clone(),
            credential_uses,
            request: Some(request),
        })
    }

    pub(super) fn granted_by_tool(mut self, name: &str) -> Self {
        if let Some(request) = &mut self.request {
            request.tool = Some(name.into());
        }
        self
    }

    pub(super) fn with_response_rules(mut self, response: Option<Arc<ResponseRules>>) -> Self {
        if let Some(request) = &mut self.request {
            request.response = response;
        }
        self
    }

    pub(super) fn with_body(mut self, body: ParsedBody, conditions: Conditions) -> Self {
        if let Some(request) = &mut self.request {
            request.body = Some(body);
            request.look_ups = conditions.look_ups;
            if !conditions.hidden_paths.is_empty() {
                let response = Arc::make_mut(request.response.get_or_insert_default());
                response.hidden.paths.extend(conditions.hidden_paths);
            }
        }
        self
    }

    /// Whether the response may name URLs that the run can then follow.
    pub fn gives_links(&self) -> bool {
        self.response_rules()
            .is_some_and(|rules| !rules.links.is_empty())
    }

    pub fn response_rules(&self) -> Option<&ResponseRules> {
        self.request.as_ref()?.response.as_deref()
    }

    /// What the origin must confirm before the request may leave.
    pub fn look_ups(&self) -> &[LookUp] {
        self.request
            .as_ref()
            .map_or(&[], |request| &request.look_ups)
    }

    /// The permit for one of [`Self::look_ups`], which goes to the same service.
    pub fn for_look_up(&self, look_up: &LookUp) -> Result<Self, PolicyDenial> {
        let own = self.request_line().ok_or(ErrorCode::RequestNotAllowed)?;
        let line = match &look_up.get {
            Some(target) => RequestLine {
                method: Method::GET,
                target: target.clone(),
                ..own
            },
            None => own,
        };
        let rule = MatchedRule {
            service: &self.service,
            text: &format!("{LOOK_UP_RULE}{}", look_up.name()).into(),
        };
        Self::for_request(&line, rule, [])
    }

    /// Whether it was made by [`Self::for_look_up`].
    pub fn is_for_look_up(&self) -> bool {
        self.rule()
            .is_some_and(|rule| rule.starts_with(LOOK_UP_RULE))
    }

    /// Whether it rests on what an origin said, and so cannot be judged again by the policy alone.
    pub fn rests_on_origin(&self) -> bool {
        self.request.as_ref().is_some_and(|request| {
            is_link_or_look_up(&request.rule) || !request.look_ups.is_empty()
        })
    }

    pub(super) fn require_judged_messages(&mut self) {
        if let Some(request) = &mut self.request {
            request.judges_messages = true;
        }
    }

    /// Whether each message of a WebSocket that it opens has to be judged as a request.
    pub fn judges_messages(&self) -> bool {
        self.request
            .as_ref()
            .is_some_and(|request| request.judges_messages)
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// Those of the service's credentials that go with this request.
    pub fn credentials(&self) -> impl Iterator<Item = &Arc<Credential>> {
        let uses = self.service.credentials.iter().zip(&self.credential_uses);
        uses.filter(|(_, used)| **used == CredentialUse::Injected)
            .map(|(credential, _)| credential)
    }

    /// The role and the database, if this is for a `postgres` service.
    pub fn postgres_login(&self) -> Option<&PostgresSpec> {
        self.credentials().find_map(|it| match &it.injection {
            Injection::Postgres(login) => Some(login),
            _ => None,
        })
    }

    /// Whether the credential headers that the run attaches go to the origin.
    pub fn keeps_client_credentials(&self) -> bool {
        self.service.keep_client_credentials || self.is_excepted()
    }

    /// The fields to remove from the request's body.
    pub fn stripped_fields(&self) -> &[FieldName] {
        if self.is_excepted() {
            return &[];
        }
        &self.service.stripped_fields
    }

    /// Whether a credential's owner has left this request to a token of the run's own.
    fn is_excepted(&self) -> bool {
        self.credential_uses.contains(&CredentialUse::Excepted)
    }

    pub(super) fn uses_credentials_like(&self, other: &Self) -> bool {
        self.credential_uses == other.credential_uses
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The method and the target. `None` for a tunnel.
    pub fn request(&self) -> Option<(&Method, &Target)> {
        self.request
            .as_ref()
            .map(|request| (&request.method, &request.target))
    }

    /// The request as it was judged. `None` for a tunnel.
    pub fn request_line(&self) -> Option<RequestLine> {
        let request = self.request.as_ref()?;
        Some(RequestLine {
            tls: self.service.transport == Transport::Https,
            authority: self.authority.clone(),
            method: request.method.clone(),
            target: request.target.clone(),
        })
    }

    /// The size of the method and the target.
    pub fn line_bytes(&self) -> usize {
        self.request().map_or(0, |(method, target)| {
            method.as_str().len() + target.as_str().len()
        })
    }

    pub fn rule(&self) -> Option<&str> {
        Some(&self.request.as_ref()?.rule)
    }

    /// What was judged of the body, if a protocol read it.
    pub fn body(&self) -> Option<&ParsedBody> {
        self.request.as_ref()?.body.as_ref()
    }

    pub(super) fn tool(&self) -> Option<&str> {
        self.request.as_ref()?.tool.as_deref()
    }
}

/// A policy's no, with what the audit log says of it.
pub struct PolicyDenial {
    pub code: ErrorCode,
    pub service: Option<Arc<Service>>,
    pub rule: Option<Arc<str>>,
    /// For the log. It may hold the run's own text.
    pub detail: Option<String>,
    /// Whether the run may be told `detail`.
    pub(super) is_detail_for_run: bool,
    /// Whether the path is a protocol's, and the request took none of its routes.
    pub(super) is_off_protocol_routes: bool,
}

impl PolicyDenial {
    /// The error that the run is told of.
    pub fn to_error(&self) -> ProxyError {
        match &self.detail {
            Some(cause) if self.is_detail_for_run => {
                ProxyError::in_own_message(self.code, cause.clone())
            }
            _ => self.code.into(),
        }
    }

    pub(super) fn by_service(code: ErrorCode, service: &Arc<Service>) -> Self {
        Self {
            service: Some(service.clone()),
            ..code.into()
        }
    }

    pub(super) fn by_rule(code: ErrorCode, rule: MatchedRule) -> Self {
        Self {
            rule: Some(rule.text.clone()),
            ..Self::by_service(code, rule.service)
        }
    }
}

impl From<ErrorCode> for PolicyDenial {
    fn from(code: ErrorCode) -> Self {
        Self {
            code,
            service: None,
            rule: None,
            detail: None,
            is_detail_for_run: false,
            is_off_protocol_routes: false,
        }
    }
}
