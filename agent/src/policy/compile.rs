//! From a document to a policy, or to all of its mistakes.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use ipnet::IpNet;

use super::{
    ceiling::{Ceiling, Ceilings},
    cluster::{ClusterTerms, Spellings},
    credential::{Credential, check_for_pasted_token},
    inbound::{Inbound, InboundContext},
    loopback::{LoopbackServices, MAX_LOOPBACK_ENDPOINTS},
    neighbour, preset,
    quiet::QuietRules,
    sandbox,
    service::{Service, ServiceContext},
    service_credentials::{self, Credentials},
    spec::{CredentialSpec, PolicySpec, ServiceSpec},
};
use crate::{
    address::NodeAddresses,
    document::{Diagnostics, FieldPath, InvalidDocument, ValueError},
    http_tools::{HttpTool, ToolContext, compile_tools},
    limits::{Limits, PriceList},
    protocols::KeyContext,
    rules::{ToolPermissions, parameters::DeclaredParameters},
    text::quoted,
};

/// What a policy is compiled against: the node's configuration, its workspace, and for a pod
/// the cluster.
#[derive(Clone, Default, PartialEq)]
pub struct CompileContext {
    pub addresses: NodeAddresses,
    /// The strictest limits of the node and of the ceilings.
    pub max_limits: Limits,
    pub ceilings: Ceilings,
    /// `None` unless the policy is a pod's. Set it with [`Self::in_cluster`].
    pub cluster: Option<Arc<ClusterTerms>>,
    pub prices: Arc<PriceList>,
    pub inbound_ranges: BTreeMap<String, Vec<IpNet>>,
    pub permissions: ToolPermissions,
    /// Credentials that the workspace defines, for services to name.
    pub shared: BTreeMap<String, CredentialSpec>,
    /// Whether the policy is already in use. A shared credential that is gone, or that no longer
    /// reaches a service, is then no mistake: it refuses that service's requests. The same
    /// goes for a service that is beyond a ceiling.
    pub live: bool,
}

impl CompileContext {
    /// This context for a policy that was accepted earlier. The node's address rules may have
    /// changed since, and are left out here because the dialler applies them.
    pub fn for_policy_in_use(self) -> Self {
        Self {
            addresses: NodeAddresses::default(),
            live: true,
            ..self
        }
    }

    /// This context for a pod, with the cluster's ceilings added to the node's.
    pub fn in_cluster(mut self, terms: Arc<ClusterTerms>) -> Self {
        for (name, spec) in &terms.ceilings {
            let layer = format!("the ClusterEgressPolicy `{name}`");
            // Only a ceiling without mistakes becomes part of the terms.
            let ceiling = Ceiling::read(layer, spec, &terms.domain, &mut Diagnostics::default());
            self.max_limits = self.max_limits.within(&ceiling.limits);
            self.ceilings.0.push(Arc::new(ceiling));
        }
        self.cluster = Some(terms);
        self
    }
}

/// A policy document without mistakes. It has no run's parameters yet.
pub struct Policy {
    pub spec: PolicySpec,
    /// The services of `spec`, with their presets written out.
    pub expanded: BTreeMap<String, ServiceSpec>,
    /// For each of those, the service of `spec` that it comes from.
    sources: HashMap<String, String>,
    pub limits: Limits,
    pub prices: Arc<PriceList>,
    pub services: Vec<Arc<Service>>,
    pub loopback: LoopbackServices,
    /// Its own credentials, and the shared ones that it uses.
    pub credentials: Vec<Arc<Credential>>,
    /// The definitions of those shared ones.
    pub(super) shared_credentials: BTreeMap<String, CredentialSpec>,
    pub tools: Vec<Arc<HttpTool>>,
    pub inbound: Inbound,
    pub quiet: Arc<QuietRules>,
    pub parameters: DeclaredParameters,
    pub cluster: Option<Arc<ClusterTerms>>,
    pub(super) ceilings: Ceilings,
    pub(super) spellings: Spellings,
}

impl Policy {
    /// `diagnostics` holds what reading the document has already found.
    pub fn compile(
        spec: PolicySpec,
        context: &CompileContext,
        mut diagnostics: Diagnostics,
    ) -> Result<Self, InvalidDocument> {
        let policy = Self::read(spec, context, &mut diagnostics);
        diagnostics.finish(policy)
    }

    /// The files from which the credentials' secrets are read.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        let credentials = self.credentials.iter();
        let files = credentials.filter_map(|credential| credential.source.secret_file());
        files.map(PathBuf::from).collect()
    }

    /// The name that the document has for a service, which may be a part of a preset.
    pub fn source_of<'a>(&'a self, service: &'a str) -> &'a str {
        self.sources.get(service).map_or(service, String::as_str)
    }

    fn read(spec: PolicySpec, context: &CompileContext, diagnostics: &mut Diagnostics) -> Self {
        check_version(spec.version, diagnostics);
        if let Some(spec) = &spec.sandbox {
            sandbox::check(spec, &section("sandbox"), diagnostics);
        }
        let parameters =
            DeclaredParameters::read(&spec.parameters, &section("parameters"), diagnostics);
        let limits = Limits::from_spec(&spec.limits, &section("limits"), diagnostics);
        let shared_credentials = shared_credentials_of(&spec, context);
        let credentials = read_credentials(
            &spec,
            &shared_credentials,
            context,
            &parameters,
            diagnostics,
        );
        if !context.live {
            check_placeholders(&credentials, diagnostics);
        }

        let written_services = preset::expand(&spec, diagnostics);
        let hosts = written_services
            .values()
            .filter_map(|written| written.spec.host.as_deref());
        let spellings = match &context.cluster {
            Some(terms) => Spellings::of(hosts, terms),
            None => Spellings::default(),
        };

        let mut services = Vec::new();
        let mut expanded = BTreeMap::new();
        let mut sources = HashMap::new();
        let mut first_on_port = HashMap::new();
        for (name, mut written) in written_services {
            if context.live {
                context.ceilings.remove_provider_tools(&mut written.spec);
            }
            let field = section("services").key(written.source);
            let find_credentials = if context.live {
                service_credentials::for_live_policy
            } else {
                service_credentials::for_new_policy
            };
            let service_context = ServiceContext {
                credentials: find_credentials(&written.spec, &credentials, &field, diagnostics),
                keys: KeyContext {
                    parameters: &parameters,
                    permissions: &context.permissions,
                },
                default_limits: &limits.stream,
                max_limits: &context.max_limits.stream,
                node: &context.addresses,
                cluster: context.cluster.as_deref(),
                spellings: &spellings,
            };
            if let Some(mut service) =
                Service::read(&name, &written.spec, service_context, &field, diagnostics)
            {
                let ceilings = &context.ceilings;
                let mut tools = spec.tools.values();
                let has_tools = tools.any(|tool| tool.service.as_ref() == Some(&name));
                if context.live {
                    service.ceiling_problem =
                        ceilings.service_problem(&service, &written.spec, has_tools);
                } else {
                    ceilings.check_service(&service, &written.spec, has_tools, &field, diagnostics);
                }
                if !ceilings.is_empty()
                    && let Some(terms) = &context.cluster
                {
                    service.keep_in_cluster(&terms.domain);
                }
                let service = Arc::new(service);
                let first = first_on_port
                    .entry((service.canonical_host.clone(), service.port))
                    .or_insert_with(|| service.clone());
                diagnostics.check(&field, check_may_share_port(first, &service));
                services.push(service);
            }
            sources.insert(name.clone(), written.source.to_owned());
            expanded.insert(name, written.spec);
        }

        let tool_context = ToolContext {
            parameters: &spec.parameters,
            permissions: &context.permissions,
            find_service: &|name| {
                let service = services
                    .iter()
                    .find(|service| service.name.as_str() == name)?;
                Some(service.for_tools())
            },
        };
        let tools = compile_tools(&spec.tools, &tool_context, diagnostics);
        let inbound_context = InboundContext {
            named_ranges: &context.inbound_ranges,
            ceilings: &context.ceilings,
            cluster: context.cluster.as_deref(),
            is_live: context.live,
        };
        let inbound = Inbound::read(&spec.inbound, &inbound_context, diagnostics);
        let quiet = QuietRules::read(&spec.quiet, &section("quiet"), diagnostics);
        let loopback = LoopbackServices::of(&services);
        if loopback.is_over_limit && !context.live {
            let problem = format!(
                "there are more than {MAX_LOOPBACK_ENDPOINTS} pairs of a loopback address and a \
                 port"
            );
            diagnostics.add(&section("services"), problem, "name fewer");
        }
        Self {
            shared_credentials,
            spec,
            expanded,
            sources,
            limits: limits.within(&context.max_limits),
            prices: context.prices.clone(),
            services,
            loopback,
            credentials: credentials.into_values().flatten().collect(),
            tools,
            inbound,
            quiet: Arc::new(quiet),
            parameters,
            cluster: context.cluster.clone(),
            ceilings: context.ceilings.clone(),
            spellings,
        }
    }
}

fn section(key: &str) -> FieldPath {
    FieldPath::root().key(key)
}

/// The shared credentials that the services name. The policy's own definition of a name wins.
fn shared_credentials_of(
    spec: &PolicySpec,
    context: &CompileContext,
) -> BTreeMap<String, CredentialSpec> {
    spec.named_credentials()
        .filter(|name| !spec.credentials.contains_key(*name))
        .filter_map(|name| Some((name.clone(), context.shared.get(name)?.clone())))
        .collect()
}

/// Reads the policy's own credentials, and the shared ones that its services name.
fn read_credentials(
    spec: &PolicySpec,
    shared: &BTreeMap<String, CredentialSpec>,
    context: &CompileContext,
    parameters: &DeclaredParameters,
    diagnostics: &mut Diagnostics,
) -> Credentials {
    let definitions: BTreeMap<_, _> = shared.iter().chain(&spec.credentials).collect();

    let mut credentials = Credentials::new();
    for (name, definition) in definitions {
        let field = section("credentials").key(name);
        let credential =
            Credential::read(name, definition, &context.addresses, &field, diagnostics);
        if !spec.credentials.contains_key(name) {
            neighbour::check_shared_credential(definition, &field, diagnostics);
        }
        if !context.live {
            check_for_pasted_token(definition, &field, diagnostics);
        }
        // A shared credential may change under a live run, whose requests it then refuses.
        if !context.live
            && let Some(credential) = &credential
            && let Some(mint) = &credential.source.mint
        {
            for missing in mint
                .parameters()
                .filter(|name| parameters.get(name).is_none())
            {
                let problem = format!("the parameter {} is not declared", quoted(missing));
                diagnostics.add(&field.key("mint"), problem, "declare it under `parameters`");
            }
        }
        credentials.insert(name.clone(), credential.map(Arc::new));
    }
    credentials
}

/// Reports an environment variable that two credentials would fill with different values.
fn check_placeholders(credentials: &Credentials, diagnostics: &mut Diagnostics) {
    let mut values = HashMap::new();
    for credential in credentials.values().flatten() {
        for (variable, value) in credential.placeholders() {
            if *values.entry(variable).or_insert(value) != value {
                diagnostics.add(
                    &section("credentials").key(credential.name.as_str()),
                    format!("another credential gives `{variable}` a different placeholder"),
                    "give both the same `placeholder`",
                );
            }
        }
    }
}

/// Services may share a host and port only where rules can choose between them.
fn check_may_share_port(first: &Service, service: &Service) -> Result<(), ValueError> {
    let have_rules = first.transport == service.transport && service.transport.is_http();
    if first.name == service.name || have_rules {
        return Ok(());
    }
    Err(ValueError::new(
        format!(
            "`{}` has the same host and port, and no rule can tell the two apart",
            first.name
        ),
        "keep one, or make both HTTPS or both cleartext",
    ))
}

pub fn check_version(version: Option<u32>, diagnostics: &mut Diagnostics) {
    let field = section("version");
    match version {
        Some(1) => {}
        Some(other) => diagnostics.add(
            &field,
            format!("version {other} is unknown"),
            "write `version: 1`",
        ),
        None => diagnostics.add(
            &field,
            "the version is missing",
            "start the file with `version: 1`",
        ),
    }
}
