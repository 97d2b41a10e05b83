//! Generating the two custom resource definitions from the policy's own types.

use serde_json::{Map, Value, json};

use super::kinds::{CREDENTIALS, Kind, POLICIES};
use crate::{
    document::schema_of,
    policy::spec::{CredentialSpec, PolicySpec},
};

/// The keys that a policy file may have, and a resource may not.
const FILE_ONLY_KEYS: &[&str] = &["credentials", "caFile", "sandbox"];
/// The only source that a resource's `secret` may have.
const SECRET_SOURCE: &str = "kubernetes";
const PRESERVE_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// The definitions of `EgressPolicy` and `EgressCredential`, as a Kubernetes list.
pub fn definitions() -> Value {
    let items = [
        definition(POLICIES, structural("", &schema_of::<PolicySpec>())),
        definition(CREDENTIALS, credential_schema()),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn credential_schema() -> Value {
    let mut schema = structural("", &schema_of::<CredentialSpec>());
    if let Some(sources) = schema["properties"]["secret"]["properties"].as_object_mut() {
        sources.retain(|source, _| source == SECRET_SOURCE);
    }
    schema["properties"]["namespaces"] = json!({
        "description": "Those whose policies may use it.",
        "type": "array",
        "items": {"type": "string"},
    });
    schema
}

fn definition(kind: Kind, spec_schema: Value) -> Value {
    let valid_condition = |field| format!(".status.conditions[?(@.type==\"Valid\")].{field}");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", kind.plural, kind.group)},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.to_lowercase(),
            },
            "versions": [{
                "name": kind.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    {"name": "Valid", "type": "string", "jsonPath": valid_condition("status")},
                    {"name": "Message", "type": "string", "jsonPath": valid_condition("message")},
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "required": ["spec"],
                    "properties": {
                        "spec": spec_schema,
                        "status": {"type": "object", PRESERVE_UNKNOWN: true},
                    },
                }},
            }],
        },
    })
}

/// Converts the JSON Schema of the value under `key` to a Kubernetes structural schema.
///
/// Kubernetes allows one type for each value, so a value that may have several is left unchecked.
pub(super) fn structural(key: &str, schema: &Value) -> Value {
    let alternatives = alternatives_of(schema);
    let mut types: Vec<Option<&str>> = alternatives.iter().copied().flat_map(types_of).collect();
    types.dedup();
    let only_type = match types[..] {
        [only] => only,
        _ => None,
    };
    let only_alternative = match alternatives[..] {
        [only] => Some(only),
        _ => None,
    };

    let mut converted = match (only_type, only_alternative) {
        (Some("object"), Some(map)) if is_map(map) => {
            let values = structural("", &map["additionalProperties"]);
            json!({"type": "object", "additionalProperties": values})
        }
        // Unknown keys are kept, so that a misspelt `deny` is reported in the status and not
        // pruned in silence.
        (Some("object"), _) => {
            let properties = merged_properties(&alternatives);
            json!({"type": "object", "properties": properties, PRESERVE_UNKNOWN: true})
        }
        (Some("array"), Some(list)) => {
            json!({"type": "array", "items": structural("", &list["items"])})
        }
        _ if key.ends_with("Bytes") => json!({"x-kubernetes-int-or-string": true}),
        (Some(scalar), _) if scalar != "array" => json!({"type": scalar}),
        // Without `nullable`, a `null` that is meant would be pruned.
        _ => json!({PRESERVE_UNKNOWN: true, "nullable": true}),
    };
    let description = schema
        .get("description")
        .or_else(|| only_alternative?.get("description"));
    if let Some(description) = description {
        converted["description"] = description.clone();
    }
    converted
}

/// Whether an object has keys of the user's choosing, and no fixed keys.
fn is_map(schema: &Value) -> bool {
    schema["additionalProperties"].is_object() && schema["properties"].is_null()
}

/// The properties of all alternatives. A property on which they disagree is left unchecked.
fn merged_properties(alternatives: &[&Value]) -> Map<String, Value> {
    let mut merged = Map::new();
    for alternative in alternatives {
        let Some(properties) = alternative["properties"].as_object() else {
            continue;
        };
        for (key, schema) in properties {
            if FILE_ONLY_KEYS.contains(&key.as_str()) {
                continue;
            }
            let mut converted = structural(key, schema);
            if merged.get(key).is_some_and(|other| *other != converted) {
                converted = json!({PRESERVE_UNKNOWN: true});
            }
            merged.insert(key.clone(), converted);
        }
    }
    merged
}

/// The schemas that a value may match, with `anyOf` and `oneOf` flattened and null left out.
fn alternatives_of(schema: &Value) -> Vec<&Value> {
    match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        Some(alternatives) => alternatives
            .iter()
            .filter(|alternative| alternative["type"] != "null")
            .flat_map(alternatives_of)
            .collect(),
        None => vec![schema],
    }
}

/// The types that a schema allows, other than null. `None` stands for any type.
fn types_of(schema: &Value) -> Vec<Option<&str>> {
    match &schema["type"] {
        Value::Array(names) => names
            .iter()
            .filter(|name| *name != "null")
            .map(Value::as_str)
            .collect(),
        name => vec![name.as_str()],
    }
}
