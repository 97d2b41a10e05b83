//! The evaluator, for the proxy, the DNS stub and `explain` alike.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use http::Method;

use super::{
    compile::Policy,
    hosts::HostMap,
    parameters::{self, BadParameters, Parameters},
    path::{Effect, Target},
    rule::{self, Rule},
    ruleset::RuleSet,
    service::{Service, Transport},
    spec::PERSONAL,
};
use crate::{
    address::{Authority, Host},
    refusal::Refusal,
};

/// Proof that the scope allows one request or tunnel.
#[derive(Clone)]
pub struct Permit {
    service: Arc<Service>,
    authority: Authority,
    /// `None` for a tunnel.
    request: Option<(Method, Target, Arc<str>)>,
}

impl Permit {
    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn request(&self) -> Option<(&Method, &Target)> {
        self.request.as_ref().map(|(method, target, _)| (method, target))
    }

    pub fn rule(&self) -> Option<&str> {
        self.request.as_ref().map(|(.., rule)| &**rule)
    }
}

pub struct Denial {
    pub refusal: Refusal,
    pub service: Option<Arc<Service>>,
    pub rule: Option<Arc<str>>,
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, service: None, rule: None }
    }
}

pub struct Scope {
    pub policy: Policy,
    pub parameters: Parameters,
    hosts: HostMap<HashMap<u16, Endpoint>>,
    /// Each segment of each personal value, as deny rules compare it.
    personal: Vec<Vec<u8>>,
}

/// The services on one host pattern and port.
struct Endpoint {
    first: Arc<Service>,
    /// False if any of them says so.
    log_paths: bool,
    allow: RuleSet,
    deny: RuleSet,
}

impl Scope {
    pub fn new(policy: Policy, parameters: Parameters) -> Result<Self, BadParameters> {
        policy.parameters.check(&parameters)?;
        let mut hosts = HostMap::<HashMap<u16, Endpoint>>::default();
        for (owner, service) in policy.services.iter().enumerate() {
            let Endpoint { allow, deny, log_paths, .. } =
                hosts.entry(&service.host).entry(service.port).or_insert_with(|| Endpoint {
                    first: service.clone(),
                    log_paths: true,
                    allow: RuleSet::new(Effect::Allow),
                    deny: RuleSet::new(Effect::Deny),
                });
            *log_paths &= service.log_paths;
            for (set, texts, effect) in
                [(allow, &service.allow, Effect::Allow), (deny, &service.deny, Effect::Deny)]
            {
                for text in texts {
                    let Some(filled) = parameters::fill(text, &parameters) else { continue };
                    let unfit =
                        |_| BadParameters(vec![format!("the parameters do not fit the rule `{text}`")]);
                    set.insert(owner, text.clone(), Rule::parse(&filled, effect).map_err(unfit)?);
                }
            }
        }
        let personal = parameters.iter().filter(|(name, _)| policy.spec.is_personal(name));
        let personal = personal
            .flat_map(|(_, value)| value.split('/'))
            .map(|piece| Effect::Deny.key(piece).into_owned());
        Ok(Self { personal: personal.collect(), policy, parameters, hosts })
    }

    pub fn has_host(&self, host: &Host) -> bool {
        self.hosts.matching(host).next().is_some()
    }

    fn endpoint(&self, authority: &Authority) -> Result<&Endpoint, Refusal> {
        match self.hosts.matching(&authority.host).find_map(|ports| ports.get(&authority.port)) {
            Some(endpoint) => Ok(endpoint),
            None if self.has_host(&authority.host) => Err(Refusal::PortNotAllowed),
            None => Err(Refusal::HostNotAllowed),
        }
    }

    pub fn transport(&self, authority: &Authority) -> Result<Transport, Refusal> {
        self.endpoint(authority).map(|endpoint| endpoint.first.transport)
    }

    pub fn decide_tunnel(&self, authority: &Authority) -> Result<Permit, Refusal> {
        let service = self.endpoint(authority)?.first.clone();
        match service.transport {
            Transport::TlsTunnel | Transport::TcpTunnel => {
                Ok(Permit { service, authority: authority.clone(), request: None })
            }
            Transport::Https | Transport::Http => Err(Refusal::RequestNotAllowed),
        }
    }

    pub fn decide(
        &self,
        tls: bool,
        authority: &Authority,
        method: &Method,
        target: Target,
    ) -> Result<Permit, Denial> {
        let endpoint = self.endpoint(authority)?;
        let refuse = |refusal| Denial { refusal, service: Some(endpoint.first.clone()), rule: None };
        match (endpoint.first.transport, tls) {
            (Transport::Https, true) | (Transport::Http, false) => {}
            (Transport::Https, false) => return Err(refuse(Refusal::CleartextNotAllowed)),
            (Transport::Http, true) => return Err(refuse(Refusal::TlsNotExpected)),
            (Transport::TlsTunnel | Transport::TcpTunnel, _) => return Err(refuse(Refusal::TunnelOnly)),
        }
        rule::check_method(method).map_err(refuse)?;
        // Rails, Laravel and Symfony take this parameter for the method.
        if target.query_values("_method").next().is_some() {
            return Err(refuse(Refusal::Override));
        }

        let services = &self.policy.services;
        let by = |refusal, entry: &super::ruleset::Entry| Denial {
            refusal,
            service: Some(services[entry.owner].clone()),
            rule: Some(entry.text.clone()),
        };
        if let Some(entry) = endpoint.deny.matching(method, &target).first() {
            return Err(by(Refusal::RequestDenied, entry));
        }
        let allowing = endpoint.allow.matching(method, &target);
        let chosen = allowing.first().ok_or_else(|| refuse(Refusal::RequestNotAllowed))?;
        let credential_of = |owner: usize| services[owner].credential.as_ref();
        let name_of = |owner| credential_of(owner).map(|credential| &credential.name);
        if let Some(rival) = allowing.iter().find(|entry| name_of(entry.owner) != name_of(chosen.owner)) {
            return Err(by(Refusal::CredentialConflict, rival));
        }
        if credential_of(chosen.owner).is_some_and(|credential| !credential.bounds_hold(method, &target)) {
            return Err(by(Refusal::CredentialOutOfBounds, chosen));
        }
        let request = Some((method.clone(), target, chosen.text.clone()));
        Ok(Permit { service: services[chosen.owner].clone(), authority: authority.clone(), request })
    }

    /// The permit under which a stream from an earlier scope goes on, if it may.
    pub fn renew(&self, earlier: &Permit) -> Option<Permit> {
        let Permit { service, authority, request } = earlier;
        let renewed = match request {
            None => self.decide_tunnel(authority).ok()?,
            Some((method, target, _)) => {
                self.decide(service.transport == Transport::Https, authority, method, target.clone()).ok()?
            }
        };
        (renewed.service.transport == service.transport && renewed.service.continues(service))
            .then_some(renewed)
    }

    /// The path as the audit log may have it.
    pub fn loggable_path<'a>(&self, authority: Option<&Authority>, path: &'a str) -> Option<Cow<'a, str>> {
        let mut endpoints =
            authority.into_iter().flat_map(|it| self.hosts.matching(&it.host)).flat_map(HashMap::values);
        if endpoints.any(|endpoint| !endpoint.log_paths) {
            return None;
        }
        if self.personal.is_empty() {
            return Some(path.into());
        }
        let is_personal = |segment: &str| {
            let key = Effect::Deny.key(segment);
            self.personal.iter().any(|value| memchr::memmem::find(&key, value).is_some())
        };
        let segments = path.split('/').map(|segment| if is_personal(segment) { PERSONAL } else { segment });
        Some(segments.collect::<Vec<_>>().join("/").into())
    }
}
