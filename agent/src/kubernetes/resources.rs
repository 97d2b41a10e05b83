//! Compiling an `EgressPolicy`, and the `EgressCredential`s that it names, into a policy.

use std::sync::Arc;

use kube::{Client, api::DynamicObject, runtime::watcher};
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    kinds::{CREDENTIALS, POLICIES},
    reflector::Reflector,
};
use crate::{
    document::{self, Diagnostics, FieldPath, InvalidDocument},
    policy::{
        CompileContext, Credential, Policy, effects, neighbour_field,
        spec::{CredentialSpec, PolicySpec, UpstreamSpec},
    },
    text::quoted,
};

const MAX_DIAGNOSTICS_IN_MESSAGE: usize = 20;

/// The identity of one revision of a resource's spec. Writing the status does not change it.
#[derive(PartialEq, Eq, Hash)]
pub struct SpecVersion {
    uid: Option<String>,
    generation: Option<i64>,
}

impl SpecVersion {
    pub fn of(object: &DynamicObject) -> Self {
        Self {
            uid: object.metadata.uid.clone(),
            generation: object.metadata.generation,
        }
    }
}

/// The caches of Postern's two custom resources.
pub struct Resources {
    pub policies: Reflector,
    pub credentials: Reflector,
    /// The namespace that Postern runs in, which is the only one whose credentials count.
    pub own_namespace: String,
}

impl Resources {
    pub fn watch(client: &Client, changed: &Arc<Notify>) -> Self {
        let own_namespace = client.default_namespace();
        let watch = |kind, namespace| {
            Reflector::watch(kind, client, namespace, watcher::Config::default(), changed)
        };
        Self {
            policies: watch(POLICIES, None),
            credentials: watch(CREDENTIALS, Some(own_namespace)),
            own_namespace: own_namespace.to_owned(),
        }
    }

    pub fn has_synced(&self) -> bool {
        self.policies.has_synced() && self.credentials.has_synced()
    }

    /// The versions of all resources that [`Self::policy`] reads for this policy.
    pub fn policy_versions(&self, namespace: &str, name: &str) -> Vec<SpecVersion> {
        let Some(policy) = self.policies.get(Some(namespace), name) else {
            return Vec::new();
        };
        let mut versions = Vec::new();
        if let Some(services) = policy.data["spec"]["services"].as_object() {
            for name in services.values().filter_map(credential_name) {
                if let Some(credential) = self.credential(&name) {
                    versions.push(SpecVersion::of(&credential));
                }
            }
        }
        versions.push(SpecVersion::of(&policy));
        versions
    }

    /// Compiles an `EgressPolicy`. The error is a sentence for an Event or a status.
    pub fn policy(
        &self,
        namespace: &str,
        name: &str,
        context: &CompileContext,
    ) -> Result<Policy, String> {
        let Some(policy) = self.policies.get(Some(namespace), name) else {
            return Err(format!("there is no EgressPolicy {}", quoted(name)));
        };
        let find_credential = |name: &str| Some(self.credential(name)?.data["spec"].clone());
        compile_policy(
            policy.data["spec"].clone(),
            namespace,
            find_credential,
            context,
        )
        .map_err(|invalid| in_one_line(&invalid))
    }

    fn credential(&self, name: &str) -> Option<Arc<DynamicObject>> {
        self.credentials.get(Some(&self.own_namespace), name)
    }
}

/// The credential that a service names, read as the policy's parser reads it.
fn credential_name(service: &Value) -> Option<String> {
    match &service["credential"] {
        Value::String(name) => Some(name.trim().to_owned()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub fn in_one_line(invalid: &InvalidDocument) -> String {
    let mut sentences = Vec::new();
    for diagnostic in invalid.diagnostics.iter().take(MAX_DIAGNOSTICS_IN_MESSAGE) {
        sentences.push(format!(
            "spec.{}: {} ({})",
            diagnostic.place, diagnostic.problem, diagnostic.remedy
        ));
    }
    sentences.join("; ")
}

/// The spec of an `EgressCredential`, parsed but not checked.
pub struct ParsedCredential {
    pub spec: CredentialSpec,
    namespaces: Vec<String>,
    diagnostics: Diagnostics,
}

/// The spec of a valid `EgressCredential`.
pub struct CheckedCredential {
    spec: CredentialSpec,
    /// The namespaces whose policies may use the credential.
    namespaces: Vec<String>,
}

pub fn parse_credential(mut spec: Value) -> Result<ParsedCredential, InvalidDocument> {
    // This is the only key that a credential in a policy file does not have.
    let namespaces = spec
        .as_object_mut()
        .and_then(|members| members.remove("namespaces"))
        .unwrap_or_default();
    let (spec, diagnostics) = document::from_json(spec)?;
    Ok(ParsedCredential {
        spec,
        namespaces: serde_json::from_value(namespaces).unwrap_or_default(),
        diagnostics,
    })
}

/// Applies the rules for any credential, and refuses one that would read from the node.
pub fn check_credential(
    name: &str,
    spec: Value,
    context: &CompileContext,
) -> Result<CheckedCredential, InvalidDocument> {
    let ParsedCredential {
        mut spec,
        namespaces,
        mut diagnostics,
    } = parse_credential(spec)?;
    let root = FieldPath::root();
    if namespaces.is_empty() {
        diagnostics.add(
            &root.key("namespaces"),
            "no namespace may use it",
            "list them, as in `namespaces: [agents]`",
        );
    }
    if spec.secret.is_some() && spec.cluster_secret().is_none() {
        diagnostics.add(
            &spec.local_source_field(&root),
            "a resource takes its secret only from a Secret",
            "write `{kubernetes: {name: NAME, key: KEY}}`",
        );
    }
    for (parent_field, upstream) in spec.upstreams_mut(&root) {
        if let Some(upstream) = upstream
            && upstream.ca_file.take().is_some()
        {
            diagnostics.add(
                &parent_field.key("upstream").key("caFile"),
                "a resource cannot read the node's files",
                "put the CA inline, under `ca`",
            );
        }
    }
    refuse_neighbour(&spec.upstream, &root, &mut diagnostics);
    Credential::read(name, &spec, &context.addresses, &root, &mut diagnostics);
    diagnostics.finish(CheckedCredential { spec, namespaces })
}

/// Compiles the spec of an `EgressPolicy` in `namespace`. Its author has none of an admin's rights.
pub fn compile_policy(
    spec: Value,
    namespace: &str,
    find_credential: impl Fn(&str) -> Option<Value>,
    context: &CompileContext,
) -> Result<Policy, InvalidDocument> {
    let (mut spec, mut diagnostics) = document::from_json::<PolicySpec>(spec)?;
    // The resource's `apiVersion` already gives the version.
    spec.version.get_or_insert(1);
    refuse_container_keys(&mut spec, &mut diagnostics);
    refuse_admin_effects(&spec, &mut diagnostics);
    if spec.sandbox.is_some() {
        let field = FieldPath::root().key("sandbox");
        diagnostics.add(&field, "only `postern run` reads this key", "remove it");
    }

    spec.credentials.clear();
    for (service_name, service) in &spec.services {
        let Some(name) = &service.credential else {
            continue;
        };
        if let Some(resource) = find_credential(name)
            && let Ok(credential) = check_credential(name, resource, context)
            && credential
                .namespaces
                .iter()
                .any(|listed| listed == namespace)
        {
            spec.credentials.insert(name.clone(), credential.spec);
            continue;
        }
        // One sentence for all causes, so that a namespace learns nothing of others' credentials.
        let service_field = FieldPath::root().key("services").key(service_name);
        diagnostics.add_and_suppress(
            &service_field.key("credential"),
            format!(
                "no valid EgressCredential {} lists this namespace",
                quoted(name)
            ),
            "ask its owner",
        );
    }
    Policy::compile(spec, context, diagnostics)
}

/// Reports the keys that rest on a container engine's networks. It takes out each port that has
/// `peers`, so that the port is not reported again as an admin's effect.
fn refuse_container_keys(spec: &mut PolicySpec, diagnostics: &mut Diagnostics) {
    for (name, service) in &spec.services {
        let field = FieldPath::root().key("services").key(name);
        refuse_neighbour(&service.upstream, &field, diagnostics);
    }
    for (index, inbound) in spec.inbound.iter().enumerate() {
        if !inbound.peers.is_empty() {
            diagnostics.add(
                &FieldPath::root().key("inbound").item(index).key("peers"),
                "a pod's port opens only to the ranges that the chart names",
                "write `from`, with a name from `config.inboundRanges`",
            );
        }
    }
    spec.inbound.retain(|inbound| inbound.peers.is_empty());
}

fn refuse_neighbour(
    upstream: &Option<UpstreamSpec>,
    parent: &FieldPath,
    diagnostics: &mut Diagnostics,
) {
    if UpstreamSpec::is_neighbour(upstream) {
        diagnostics.add(
            &neighbour_field(parent),
            "a pod has no neighbours: this key is for Docker and Podman",
            "write the Service's full name as the host, and open its address in `allowAddresses`",
        );
    }
}

fn refuse_admin_effects(spec: &PolicySpec, diagnostics: &mut Diagnostics) {
    // In a cluster, the node's configuration always bounds the ranges that a policy can open.
    let ranges_bounded = true;
    let Some(effect) = effects::admin_effect(&PolicySpec::default(), spec, ranges_bounded) else {
        return;
    };
    let key = if spec.credentials.is_empty() {
        "services"
    } else {
        "credentials"
    };
    diagnostics.add(
        &FieldPath::root().key(key),
        format!("an EgressPolicy may not {effect}"),
        "remove that: name an EgressCredential for a secret, and put a CA inline under `ca`",
    );
}
