//! Answering the API server's admission reviews.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, api::PostParams};
use serde_json::{Value, json};

use super::{
    gvisor::GvisorClasses,
    kinds::{ACCESS_REVIEWS, CREDENTIALS},
    mutate, pod,
    resources::{Resources, parse_credential},
    validate,
};
use crate::{policy::CompileContext, text::quoted};

/// A review holds two copies of an object, each of up to 3 MiB.
const MAX_REVIEW_BYTES: usize = 7 << 20;

/// The state that the mutating and the validating webhook share.
pub struct Webhooks {
    pub client: Client,
    pub resources: Arc<Resources>,
    pub context: Arc<CompileContext>,
    pub gate_image: String,
    pub gvisor_classes: GvisorClasses,
}

impl Webhooks {
    pub fn into_router(self) -> Router {
        Router::new()
            .route("/mutate", post(handle_mutate))
            .route("/validate", post(handle_validate))
            .route("/readyz", get(handle_ready))
            .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
            .with_state(Arc::new(self))
    }

    /// The environment variables for which the pod's policy wants a placeholder value.
    fn placeholders_for(&self, pod: &Value, namespace: &str) -> Vec<String> {
        let Some(name) = pod::policy_name(pod) else {
            return Vec::new();
        };
        let Ok(policy) = self.resources.policy(namespace, name, &self.context) else {
            return Vec::new();
        };
        policy
            .credentials
            .iter()
            .flat_map(|credential| credential.placeholders())
            .map(Into::into)
            .collect()
    }

    /// Whoever says where a secret goes can have it sent to themselves. So only a user who may read
    /// the Secret may write an `EgressCredential` for it.
    async fn check_credential(&self, request: &Value) -> Result<(), String> {
        let own_namespace = &self.resources.own_namespace;
        if request["namespace"] != own_namespace.as_str() {
            return Err(format!(
                "an EgressCredential belongs in Postern's namespace, {own_namespace}"
            ));
        }
        // A resource that this release cannot parse may mean something to the next release, and so
        // could name any Secret.
        let secret_name = match parse_credential(request["object"]["spec"].clone()) {
            Ok(parsed) => parsed.spec.cluster_secret(),
            Err(_) => None,
        };
        let may_read = self
            .may_read_secret(&request["userInfo"], secret_name.as_deref())
            .await
            .map_err(|error| format!("access to the Secret could not be checked: {error}"))?;
        if may_read {
            return Ok(());
        }
        Err(match secret_name {
            Some(name) => format!(
                "you may not read the Secret {}, and so may not say where it goes",
                quoted(&name)
            ),
            None => {
                "it names no Secret: write `secret: {kubernetes: {name: NAME, key: KEY}}`".into()
            }
        })
    }

    /// Asks the API server. With no `name`, it asks about every Secret in Postern's namespace.
    async fn may_read_secret(&self, user: &Value, name: Option<&str>) -> kube::Result<bool> {
        let review = ACCESS_REVIEWS.new_object(json!({"spec": {
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "resourceAttributes": {
                "namespace": self.resources.own_namespace,
                "verb": "get",
                "resource": "secrets",
                "name": name,
            },
        }}));
        let api = ACCESS_REVIEWS.api(&self.client, None);
        let answered = api.create(&PostParams::default(), &review).await?;
        Ok(answered.data["status"]["allowed"] == true)
    }
}

async fn handle_ready(State(webhooks): State<Arc<Webhooks>>) -> StatusCode {
    if webhooks.resources.has_synced() {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

async fn handle_mutate(
    State(webhooks): State<Arc<Webhooks>>,
    Json(review): Json<Value>,
) -> Json<Value> {
    let request = &review["request"];
    let original = &request["object"];
    // Anyone in the cluster can post here, and `mutate` takes a pod's types for granted.
    if !is_pod(original) {
        return Json(review_response(request, &["this is not a pod".into()]));
    }
    let namespace = request["namespace"].as_str().unwrap_or_default();
    let placeholders = webhooks.placeholders_for(original, namespace);

    let mut mutated = original.clone();
    if request["operation"] == "CREATE" {
        mutate::new_pod(&mut mutated, &webhooks.gate_image, &placeholders);
        if let Err(error) = webhooks.gvisor_classes.add_gate_key(&mut mutated) {
            return Json(review_response(request, &[error.to_string()]));
        }
    } else {
        mutate::new_ephemeral_containers(&mut mutated, &request["oldObject"], &placeholders);
    }
    let patch = json_patch::diff(original, &mutated).to_string();
    let mut answer = review_response(request, &[]);
    answer["response"]["patchType"] = "JSONPatch".into();
    answer["response"]["patch"] = BASE64_STANDARD.encode(patch).into();
    Json(answer)
}

async fn handle_validate(
    State(webhooks): State<Arc<Webhooks>>,
    Json(review): Json<Value>,
) -> Json<Value> {
    let request = &review["request"];
    let problems = if request["kind"]["kind"] == CREDENTIALS.name {
        match webhooks.check_credential(request).await {
            Ok(()) => Vec::new(),
            Err(problem) => vec![problem],
        }
    } else if request["operation"] == "CREATE" {
        let pod = &request["object"];
        let mut problems = validate::new_pod(pod, Some(&webhooks.gate_image));
        problems.extend(webhooks.gvisor_classes.gate_key_problem(pod));
        problems
    } else {
        validate::update(&request["object"], &request["oldObject"])
    };
    Json(review_response(request, &problems))
}

fn is_pod(object: &Value) -> bool {
    serde_json::from_value::<Pod>(object.clone()).is_ok() && object["spec"].is_object()
}

/// The `AdmissionReview` that allows `request` if there are no problems, and otherwise refuses it.
fn review_response(request: &Value, problems: &[String]) -> Value {
    let mut response = json!({"uid": request["uid"], "allowed": problems.is_empty()});
    if !problems.is_empty() {
        response["status"] =
            json!({"code": 403, "reason": "Forbidden", "message": problems.join("; ")});
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
