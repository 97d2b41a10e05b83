//! The evaluator, for the proxy, the DNS stub and `explain` alike.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use serde_json::Value;

use super::{
    compile::Policy,
    hosts::{HostMap, INTERNAL_HOST},
    permit::{MatchedRule, Permit, PolicyDenial},
    protocol_routes::ProtocolRoutes,
    response_rules::ResponseRuleSets,
    service::{Service, Transport},
    spec::PERSONAL,
    verdict::{NeedsBody, Verdict},
};
use crate::{
    address::{Authority, Host},
    error::ErrorCode,
    links::ResponseRules,
    protocols::{self, ParsedBody, RefusalFormat, mcp::PersonalValues},
    rules::{
        Effect, Entry, RequestLine, RuleSet, Target,
        parameters::{self, BadParameters, Parameters},
        rule::{Rule, check_method},
    },
};

/// The query parameters that servers take for the method: Rails, Laravel and Symfony the first, and
/// Google's APIs the second.
const METHOD_PARAMETERS: [&str; 2] = ["_method", "$httpMethod"];

/// A deny rule that every service of a pod has, so that no agent can approve its own call or edit
/// its own policy, with whatever credential. Some API servers are served below a prefix.
const POSTERNS_RESOURCES: &str = "POST,PUT,PATCH,DELETE /**/apis/postern.dev/**";

/// A policy with one run's parameters filled in. It judges that run's requests.
pub struct BoundPolicy {
    pub compiled: Policy,
    pub parameters: Parameters,
    pub personal: PersonalValues,
    hosts: HostMap<HashMap<u16, Endpoint>>,
    /// Each segment of each personal value, as deny rules compare it.
    personal_segments: Vec<Vec<u8>>,
    has_approve_rules: bool,
    has_gateways: bool,
    has_refusal_formats: bool,
}

/// The rules of all the services on one host pattern and port. A rule's owner is an index into the
/// policy's services.
struct Endpoint {
    /// All of them have its transport.
    first_service: Arc<Service>,
    /// False if any of them says so.
    log_paths: bool,
    /// Set if any of them is beyond a ceiling. Its deny rules may be what bounds the others.
    ceiling_problem: Option<String>,
    allow: RuleSet,
    deny: RuleSet,
    approve: RuleSet,
    protocols: ProtocolRoutes,
    responses: ResponseRuleSets,
}

impl Endpoint {
    fn new(first_service: &Arc<Service>) -> Self {
        Self {
            first_service: first_service.clone(),
            log_paths: true,
            ceiling_problem: None,
            allow: RuleSet::new(Effect::Allow),
            deny: RuleSet::new(Effect::Deny),
            // It matches in every spelling, as `deny` does.
            approve: RuleSet::new(Effect::Deny),
            protocols: ProtocolRoutes::default(),
            responses: ResponseRuleSets::default(),
        }
    }

    fn add(
        &mut self,
        owner: usize,
        service: &Arc<Service>,
        values: &Parameters,
    ) -> Result<(), BadParameters> {
        self.log_paths &= service.log_paths;
        if self.ceiling_problem.is_none() {
            self.ceiling_problem.clone_from(&service.ceiling_problem);
        }
        let added = self.protocols.add(service, values);
        added
            .and_then(|()| self.responses.add(service, values))
            .map_err(|error| {
                let name = &service.name;
                BadParameters(vec![format!(
                    "the parameters do not fit the service `{name}`: {}",
                    error.problem
                )])
            })?;
        add_rules(
            &mut self.allow,
            Effect::Allow,
            owner,
            &service.allow,
            values,
        )?;
        add_rules(&mut self.deny, Effect::Deny, owner, &service.deny, values)?;
        add_rules(
            &mut self.approve,
            Effect::Deny,
            owner,
            &service.approve,
            values,
        )
    }
}

fn add_rules(
    set: &mut RuleSet,
    effect: Effect,
    owner: usize,
    texts: &[Arc<str>],
    values: &Parameters,
) -> Result<(), BadParameters> {
    for text in texts {
        // Only an allow rule can use an optional parameter, and without a value it allows nothing.
        let Some(filled) = parameters::fill(text, values) else {
            continue;
        };
        let rule = Rule::parse(&filled, effect).map_err(|_| {
            BadParameters(vec![format!("the parameters do not fit the rule `{text}`")])
        })?;
        set.insert(owner, text.clone(), rule);
    }
    Ok(())
}

impl BoundPolicy {
    pub fn new(policy: Policy, parameters: Parameters) -> Result<Self, BadParameters> {
        policy.parameters.check(&parameters)?;
        let mut hosts = HostMap::<HashMap<u16, Endpoint>>::default();
        let mut has_gateways = false;
        let mut has_refusal_formats = false;
        for (owner, service) in policy.services.iter().enumerate() {
            let ports = hosts.entry(&service.canonical_host);
            let endpoint = ports
                .entry(service.port)
                .or_insert_with(|| Endpoint::new(service));
            endpoint.add(owner, service, &parameters)?;
            if policy.cluster.is_some() {
                let rules = [POSTERNS_RESOURCES.into()];
                add_rules(&mut endpoint.deny, Effect::Deny, owner, &rules, &parameters)?;
            }
            has_gateways |= endpoint.protocols.has_gateway();
            has_refusal_formats |= endpoint.protocols.has_refusal_format();
        }

        let personal_values: Vec<&str> = parameters
            .iter()
            .filter(|(name, _)| policy.spec.is_personal(name))
            .map(|(_, value)| value.as_str())
            .collect();
        let personal = PersonalValues::new(personal_values.iter().copied()).map_err(|_| {
            BadParameters(vec![
                "the personal parameters are too long to be masked".into(),
            ])
        })?;
        let personal_segments = personal_values
            .iter()
            .flat_map(|value| value.split('/'))
            .map(|segment| Effect::Deny.comparison_key(segment).into_owned())
            .collect();
        Ok(Self {
            has_approve_rules: policy
                .services
                .iter()
                .any(|service| !service.approve.is_empty()),
            has_gateways,
            has_refusal_formats,
            compiled: policy,
            parameters,
            personal,
            hosts,
            personal_segments,
        })
    }

    /// Whether this was made from the same document and parameters as `earlier`, and its services
    /// lead to the same places. A shared credential's `upstream` is not in the document.
    pub fn has_same_terms(&self, earlier: &Self) -> bool {
        // The usual case, which is asked for each link of a package index.
        if std::ptr::eq(self, earlier) {
            return true;
        }
        let mut services = self
            .compiled
            .services
            .iter()
            .zip(&earlier.compiled.services);
        self.compiled.spec == earlier.compiled.spec
            && self.parameters == earlier.parameters
            && self.compiled.ceilings == earlier.compiled.ceilings
            && services.all(|(now, earlier)| now.continues(earlier))
    }

    /// As [`Self::has_same_terms`], and what the node and the workspace add is the same too: the
    /// limits, and the shared credentials of `service`.
    pub fn has_same_terms_for(&self, service: &Service, earlier: &Self) -> bool {
        let [now, then] = [&self.compiled, &earlier.compiled];
        let mut services = now.services.iter().zip(&then.services);
        let mut names = service.credentials.iter().map(|it| it.name.as_str());
        self.has_same_terms(earlier)
            && services.all(|(now, then)| now.limits == then.limits)
            && names
                .all(|name| now.shared_credentials.get(name) == then.shared_credentials.get(name))
    }

    pub fn has_host(&self, host: &Host) -> bool {
        self.ports_of(host).next().is_some() || host.text() == INTERNAL_HOST
    }

    /// Whether the policy has `host` itself, and not only a wildcard over it.
    pub fn names_exactly(&self, host: &Host) -> bool {
        self.hosts.exactly(self.canonical(host)).is_some()
    }

    /// Whether a client that connects to `connected`, and then names `named`, is one whose resolver
    /// has added a search domain, or that has used a Service's address. It then means `named`.
    pub fn is_other_spelling(&self, connected: &Host, named: &Host) -> bool {
        let service_of = |host| Some(&self.compiled.spellings.get(host)?.canonical);
        let is_same_service =
            service_of(named).is_some_and(|named| Some(named) == service_of(connected));
        let has_search_domain = connected.text().starts_with(&format!("{named}."));
        is_same_service
            || (has_search_domain && self.names_exactly(connected) && self.names_exactly(named))
    }

    /// The one name of the Kubernetes Service that `host` stands for, or else `host`.
    fn canonical<'a>(&'a self, host: &'a Host) -> &'a Host {
        match self.compiled.spellings.get(host) {
            Some(service) if self.hosts.exactly(host).is_none() => &service.canonical,
            _ => host,
        }
    }

    /// The host that a ceiling judges. A Service's short name could also be a public host's, so
    /// what counts is where `service` leads.
    pub(super) fn host_reached<'a>(&'a self, host: &'a Host, service: &Service) -> &'a Host {
        match service.route.service {
            Some(_) => self.canonical(host),
            None => host,
        }
    }

    /// The endpoints of each pattern that matches `host`, by port, the closest pattern first.
    fn ports_of<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a HashMap<u16, Endpoint>> {
        let canonical = self.canonical(host);
        let of_service = (!std::ptr::eq(canonical, host)).then(|| self.hosts.exactly(canonical));
        of_service
            .flatten()
            .into_iter()
            .chain(self.hosts.matching(host))
    }

    /// Why a ceiling refuses all requests to `authority`, in a sentence that starts with its layer.
    pub fn ceiling_problem(&self, authority: &Authority) -> Option<String> {
        let ceilings = &self.compiled.ceilings;
        if ceilings.is_empty() {
            return None;
        }
        let endpoint = self.listed_endpoint(authority);
        let host = match endpoint {
            Some(endpoint) => self.host_reached(&authority.host, &endpoint.first_service),
            None => &authority.host,
        };
        ceilings
            .host_problem(host)
            .or_else(|| endpoint?.ceiling_problem.clone())
    }

    /// Whether some service is on this host and port.
    pub fn has_service_at(&self, authority: &Authority) -> bool {
        self.endpoint(authority).is_ok()
    }

    /// The first service on this host and port.
    pub fn service_at(&self, authority: &Authority) -> Option<&Arc<Service>> {
        Some(&self.endpoint(authority).ok()?.first_service)
    }

    pub(super) fn response_rules(&self, line: &RequestLine) -> Option<Arc<ResponseRules>> {
        self.endpoint(&line.authority)
            .ok()?
            .responses
            .matching(line)
    }

    fn endpoint(&self, authority: &Authority) -> Result<&Endpoint, ErrorCode> {
        if self.ceiling_problem(authority).is_some() {
            return Err(ErrorCode::AboveCeiling);
        }
        match self.listed_endpoint(authority) {
            Some(endpoint) => Ok(endpoint),
            None if self.has_host(&authority.host) => Err(ErrorCode::PortNotAllowed),
            None => Err(ErrorCode::HostNotAllowed),
        }
    }

    fn listed_endpoint(&self, authority: &Authority) -> Option<&Endpoint> {
        let mut matching_hosts = self.ports_of(&authority.host);
        matching_hosts.find_map(|ports| ports.get(&authority.port))
    }

    /// How a connection to this host and port is served.
    pub fn transport(&self, authority: &Authority) -> Result<Transport, ErrorCode> {
        if authority.host.text() == INTERNAL_HOST {
            return if authority.port == 80 {
                Ok(Transport::Http)
            } else {
                Err(ErrorCode::PortNotAllowed)
            };
        }
        Ok(self.endpoint(authority)?.first_service.transport)
    }

    /// Judges a connection whose bytes no rule reads: a tunnel, or a database session.
    pub fn decide_tunnel(&self, authority: &Authority) -> Result<Permit, ErrorCode> {
        let service = &self.endpoint(authority)?.first_service;
        match service.transport {
            Transport::TlsTunnel | Transport::TcpTunnel | Transport::Postgres => {
                Ok(Permit::for_tunnel(service.clone(), authority))
            }
            Transport::Https | Transport::Http => Err(ErrorCode::RequestNotAllowed),
        }
    }

    /// Judges a request by its head: deny rules first, then protocols, then allow rules.
    pub fn decide(&self, line: &RequestLine) -> Result<Verdict, PolicyDenial> {
        let RequestLine {
            tls,
            authority,
            method,
            target,
        } = line;
        let endpoint = self.endpoint(authority)?;
        let deny = |code| PolicyDenial::by_service(code, &endpoint.first_service);
        match (endpoint.first_service.transport, tls) {
            (Transport::Https, true) | (Transport::Http, false) => {}
            (Transport::Https, false) => return Err(deny(ErrorCode::CleartextNotAllowed)),
            (Transport::Http, true) => return Err(deny(ErrorCode::TlsNotExpected)),
            (Transport::TlsTunnel | Transport::TcpTunnel | Transport::Postgres, _) => {
                return Err(deny(ErrorCode::TunnelOnly));
            }
        }
        check_method(method).map_err(deny)?;
        let is_in_query = |name| target.query_values(name).next().is_some();
        if METHOD_PARAMETERS.into_iter().any(is_in_query) {
            return Err(deny(ErrorCode::Override));
        }

        if let Some(entry) = endpoint.deny.matching(method, target).first() {
            return Err(PolicyDenial::by_rule(
                ErrorCode::RequestDenied,
                self.matched(entry),
            ));
        }
        let response = endpoint.responses.matching(line);
        if let Some(verdict) = endpoint.protocols.decide(line) {
            return Ok(verdict?.with_response_rules(response));
        }
        let entries = endpoint.allow.matching(method, target);
        let mut allowing = entries.into_iter().map(|entry| self.matched(entry));
        let Some(first) = allowing.next() else {
            let mut denial = deny(ErrorCode::RequestNotAllowed);
            denial.detail = endpoint.protocols.caution.map(Into::into);
            return Err(denial);
        };
        let permit = Permit::for_request(line, first, allowing)?;
        Ok(Verdict::Permit(permit).with_response_rules(response))
    }

    /// Judges a request whose body has been parsed already, if a protocol wanted it. A request
    /// whose body was not read, and now would have to be, is refused.
    pub fn decide_with_body(
        &self,
        line: &RequestLine,
        body: Option<&ParsedBody>,
    ) -> Result<Permit, PolicyDenial> {
        match (self.decide(line)?, body) {
            (Verdict::Permit(permit), _) => Ok(permit),
            (Verdict::NeedsBody(needs_body), Some(body)) => needs_body.judge(body),
            (Verdict::NeedsBody(_), None) => Err(ErrorCode::UnreadableRequest.into()),
        }
    }

    /// The route of a request that a protocol's gateway answers.
    pub fn gateway_route(&self, line: &RequestLine) -> Option<NeedsBody> {
        if !self.has_gateways || !self.endpoint(&line.authority).ok()?.protocols.has_gateway() {
            return None;
        }
        match self.decide(line) {
            Ok(Verdict::NeedsBody(route)) if route.format().is_gateway() => Some(route),
            _ => None,
        }
    }

    /// The form that any refusal of this request must take, if its host has one.
    pub fn refusal_format(&self, line: &RequestLine) -> Option<RefusalFormat> {
        if !self.has_refusal_formats {
            return None;
        }
        self.endpoint(&line.authority)
            .ok()?
            .protocols
            .refusal_format(line)
    }

    /// The layer whose ceiling holds the request for a person, if one does.
    pub fn ceiling_requiring_approval(&self, permit: &Permit) -> Option<&str> {
        let (method, target) = permit.request()?;
        let host = self.host_reached(&permit.authority().host, permit.service());
        self.compiled
            .ceilings
            .requiring_approval(host, method, target)
    }

    /// Whether an `approve` rule, or a ceiling, holds the request for a person.
    pub fn needs_approval(&self, permit: &Permit) -> bool {
        if self.ceiling_requiring_approval(permit).is_some() {
            return true;
        }
        if self.has_approve_rules
            && let Some((method, target)) = permit.request()
            && let Ok(endpoint) = self.endpoint(permit.authority())
        {
            return !endpoint.approve.matching(method, target).is_empty();
        }
        false
    }

    /// Judges a request by its audit record. The verdict is `NeedsBody` only if `about` does not
    /// say all that the body held.
    pub fn decide_recorded(
        &self,
        mut line: RequestLine,
        about: Option<&Value>,
    ) -> Result<Verdict, PolicyDenial> {
        let about = about.unwrap_or(&Value::Null);
        if let Some(query) = protocols::query_from_record(about) {
            line.target = Target::parse(line.target.path(), Some(&query))?;
        }
        let Some(body) = protocols::body_from_record(about) else {
            return self.decide(&line);
        };
        match self.decide_with_body(&line, Some(&body)) {
            // The rules need more of the body than its record has.
            Err(denial) if denial.code == ErrorCode::UnreadableRequest => self.decide(&line),
            verdict => verdict.map(Verdict::Permit),
        }
    }

    /// The path as the audit log may have it: without personal values, or not at all.
    pub fn loggable_path<'a>(
        &self,
        authority: Option<&Authority>,
        path: &'a str,
    ) -> Option<Cow<'a, str>> {
        if let Some(authority) = authority {
            let mut endpoints = self.ports_of(&authority.host).flat_map(HashMap::values);
            if endpoints.any(|endpoint| !endpoint.log_paths) {
                return None;
            }
        }
        if self.personal_segments.is_empty() {
            return Some(path.into());
        }
        let is_personal = |segment: &str| {
            let key = Effect::Deny.comparison_key(segment);
            self.personal_segments
                .iter()
                .any(|value| memchr::memmem::find(&key, value).is_some())
        };
        let segments: Vec<&str> = path
            .split('/')
            .map(|segment| {
                if is_personal(segment) {
                    PERSONAL
                } else {
                    segment
                }
            })
            .collect();
        Some(segments.join("/").into())
    }

    fn matched<'a>(&'a self, entry: &'a Entry) -> MatchedRule<'a> {
        MatchedRule {
            service: &self.compiled.services[entry.owner],
            text: &entry.text,
        }
    }
}
