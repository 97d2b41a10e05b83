//! Hints for a request that a preset refused. They name only the keys of the preset itself, as a rule
//! beside it could undo what it promises.

use std::sync::OnceLock;

use crate::{
    address::Authority,
    audit::Record,
    document::Diagnostics,
    error::ErrorCode,
    policy::{
        BoundPolicy, CompileContext, Policy, Verdict,
        spec::{PolicySpec, PresetSpec, ServiceSpec},
        wider_uses,
    },
    rules::{RequestLine, Target, parameters::Parameters},
};

/// One service of the user's file that has a preset.
pub struct PresetService {
    pub name: String,
    /// A policy with only this service.
    alone: PolicySpec,
    parameters: Parameters,
    /// Its own `deny` rules, which its user can change.
    own_deny: Vec<String>,
    /// The hosts and ports of its parts.
    authorities: Vec<Authority>,
    /// Compiled on the first refusal.
    policies: OnceLock<Policies>,
}

/// What the preset allows as it is, and after each change that a hint could suggest.
struct Policies {
    current: Option<BoundPolicy>,
    wider: Vec<(String, BoundPolicy)>,
}

impl PresetService {
    pub fn all(policy: &BoundPolicy) -> Vec<Self> {
        let spec = &policy.compiled.spec;
        let mut all = Vec::new();
        for (name, service) in spec
            .services
            .iter()
            .filter(|(_, service)| service.preset.is_some())
        {
            let only_preset = ServiceSpec {
                host: service.host.clone(),
                port: service.port,
                preset: service.preset.clone(),
                ..ServiceSpec::default()
            };
            let parts = policy
                .compiled
                .services
                .iter()
                .filter(|part| policy.compiled.source_of(part.name.as_str()) == name);
            all.push(Self {
                name: name.clone(),
                alone: PolicySpec {
                    version: spec.version,
                    parameters: spec.parameters.clone(),
                    services: [(name.clone(), only_preset)].into(),
                    ..PolicySpec::default()
                },
                parameters: policy.parameters.clone(),
                own_deny: service.deny.clone(),
                authorities: parts.filter_map(|part| part.authority()).collect(),
                policies: OnceLock::new(),
            });
        }
        all
    }

    pub fn is_on_host_of(&self, record: &Record) -> bool {
        authority(record).is_some_and(|authority| self.authorities.contains(&authority))
    }

    pub fn has_own_deny_rule(&self, rule: &str) -> bool {
        self.own_deny.iter().any(|own| own == rule)
    }

    /// Whether its clients may download from a host that the policy does not name.
    pub fn is_package_registry(&self) -> bool {
        let name = self.preset().name.unwrap_or_default();
        ["cargo@", "npm@", "python@"]
            .iter()
            .any(|family| name.starts_with(family))
    }

    /// The hint for a refused argument, whose `detail` names it or its kind of id.
    pub fn argument_hint(&self, detail: &str) -> Option<String> {
        let mentions = |words: &[&str]| words.iter().any(|word| detail.contains(word));
        let change = if mentions(&[
            "`input.headRefName`",
            "`head`",
            "`source_branch`",
            "request of the run",
        ]) {
            "if it is a branch of this repository, add it to `branches`"
        } else if mentions(&["subject of comments", "review thread"])
            && self.preset().number.is_some()
        {
            "if it is in this repository, set another `number`"
        } else if mentions(&["`owner/name`"]) {
            "if it is the same repository, match its upper and lower case in `repo`"
        } else {
            return None;
        };
        Some(format!(
            "{change} in `preset` of the service `{}`",
            self.name
        ))
    }

    /// `None` if the preset leaves the request out at every level.
    pub fn hint(&self, record: &Record) -> Option<String> {
        let name = &self.name;
        if record.code == Some(ErrorCode::RefNotAllowed) {
            let is_branch = record.detail.as_deref()?.starts_with("push refs/heads/");
            return is_branch
                .then(|| format!("widen `branches` in `preset` of the service `{name}`"));
        }
        let keys = self.keys_that_allow(record)?;
        Some(format!("set {keys} in `preset` of the service `{name}`"))
    }

    /// The `--with` flag that would allow the request, if more access is all that it takes.
    pub fn with_flag_for(&self, record: &Record) -> Option<String> {
        let keys = self.keys_that_allow(record)?;
        let access = keys.strip_prefix("`access: ")?.strip_suffix('`')?;
        let name = self.preset().name?;
        let (family, _version) = name.split_once('@')?;
        // `--with` never lets a run publish packages.
        (!self.is_package_registry()).then(|| format!("--with {family}:{access}"))
    }

    fn keys_that_allow(&self, record: &Record) -> Option<&str> {
        let policies = self.policies.get_or_init(|| self.compile_all());
        // The record says too little of the body to tell what would allow it.
        if may_allow(policies.current.as_ref()?, record) {
            return None;
        }
        let (keys, _) = policies
            .wider
            .iter()
            .find(|(_, policy)| may_allow(policy, record))?;
        Some(keys)
    }

    fn preset(&self) -> PresetSpec {
        let mut services = self.alone.services.values();
        services
            .find_map(|service| service.preset.clone())
            .unwrap_or_default()
    }

    fn compile_all(&self) -> Policies {
        let preset = self.preset();
        let wider = wider_uses(&preset).into_iter();
        Policies {
            wider: wider
                .filter_map(|wider| Some((wider.keys, self.compile(wider.spec)?)))
                .collect(),
            current: self.compile(preset),
        }
    }

    fn compile(&self, preset: PresetSpec) -> Option<BoundPolicy> {
        let mut spec = self.alone.clone();
        spec.services.get_mut(&self.name)?.preset = Some(preset);
        let policy = Policy::compile(spec, &CompileContext::default(), Diagnostics::default());
        BoundPolicy::new(policy.ok()?, self.parameters.clone()).ok()
    }
}

fn authority(record: &Record) -> Option<Authority> {
    Authority::parse(record.host.as_deref()?, record.port?).ok()
}

fn may_allow(policy: &BoundPolicy, record: &Record) -> bool {
    decide(policy, record).is_some()
}

fn decide(policy: &BoundPolicy, record: &Record) -> Option<Verdict> {
    let authority = authority(record)?;
    let line = RequestLine {
        // Postern compiled this policy without `cleartext`.
        tls: authority.port != 80,
        authority,
        method: record.method.as_deref()?.parse().ok()?,
        target: Target::parse(record.path.as_deref()?, None).ok()?,
    };
    policy.decide_recorded(line, record.about.as_ref()).ok()
}
