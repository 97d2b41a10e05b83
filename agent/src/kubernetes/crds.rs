//! The two custom resource definitions, from the policy's own types.

use serde_json::{Map, Value, json};

use super::{
    GROUP,
    mirror::{CREDENTIALS, Kind, POLICIES},
};
use crate::{
    document::schema_of,
    policy::{PolicySpec, spec::CredentialSpec},
};

/// What only a policy file may have.
const FILE_ONLY: &[&str] = &["credentials", "caFile"];

pub fn definitions() -> Value {
    let mut credential = structural("", &schema_of::<CredentialSpec>());
    credential["properties"]["namespaces"] = json!({"description": "Those whose policies may use it.", "type": "array", "items": {"type": "string"}});
    let items = [
        definition(POLICIES, structural("", &schema_of::<PolicySpec>())),
        definition(CREDENTIALS, credential),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn definition(Kind(_, version, kind, plural): Kind, spec: Value) -> Value {
    let valid = |field| format!(".status.conditions[?(@.type==\"Valid\")].{field}");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "singular": kind.to_lowercase()},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    {"name": "Valid", "type": "string", "jsonPath": valid("status")},
                    {"name": "Message", "type": "string", "jsonPath": valid("message")},
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "required": ["spec"],
                    "properties": {"spec": spec, "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }},
            }],
        },
    })
}

/// Kubernetes takes one type for each node. Unknown keys are kept, so that a misspelt `deny` is reported
/// in the status and not pruned in silence.
fn structural(key: &str, schema: &Value) -> Value {
    let mut out = match (schema["anyOf"].get(0), schema["type"].as_str().or(schema["type"][0].as_str())) {
        (Some(unless_null), _) => structural(key, unless_null),
        (_, Some("object")) if schema["additionalProperties"].is_object() => {
            json!({"type": "object", "additionalProperties": structural("", &schema["additionalProperties"])})
        }
        (_, Some("object")) => {
            let members = schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| !FILE_ONLY.contains(&key.as_str()));
            let members: Map<_, _> =
                members.map(|(key, member)| (key.clone(), structural(key, member))).collect();
            json!({"type": "object", "properties": members, "x-kubernetes-preserve-unknown-fields": true})
        }
        (_, Some("array")) => json!({"type": "array", "items": structural("", &schema["items"])}),
        _ if key.ends_with("Bytes") => json!({"x-kubernetes-int-or-string": true}),
        (_, Some(scalar)) => json!({"type": scalar}),
        (_, None) => json!({"x-kubernetes-preserve-unknown-fields": true}),
    };
    if let Some(description) = schema.get("description") {
        out["description"] = description.clone();
    }
    out
}
